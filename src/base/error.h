/* Filling in a tallis_error. */
#ifndef TL_BASE_ERROR_H
#define TL_BASE_ERROR_H

#include <stdarg.h>
#include <tallis/common.h>

#include "base/bytes.h"

#define TL_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* The arguments of a "%.*s" for a name, cut short enough to leave room for the cause. */
#define TL_SHOW_NAME(slice) (int)TL_MIN((slice).size, (size_t)160), (slice).data

/* Describes a failure in *error, which may be NULL and may itself be among the arguments. Control
 * characters are escaped. */
TL_PRINTF(3, 4)
void tl_error_set(tallis_error *error, tallis_status status, const char *format, ...);

TL_PRINTF(3, 0)
void tl_error_vset(tallis_error *error, tallis_status status, const char *format,
                   va_list arguments);

/* Sets the error and evaluates to `status`. A macro lets the analyser see that it is a failure. */
#define tl_fail(error, status, ...)                                                                \
    (tl_error_set(error, status, __VA_ARGS__), (tallis_status)(status))

#define tl_fail_memory(error) tl_fail(error, TALLIS_NO_RESOURCES, "out of memory")

/* Hands on a failure that is already described. */
static inline tallis_status tl_fail_as(tallis_error *error, const tallis_error *cause)
{
    if (error)
        *error = *cause;
    return cause->status;
}

/* What a callback gets for a result that was kept: the result if it is a failure, or else NULL. */
static inline const tallis_error *tl_failure_in(const tallis_error *result)
{
    return result->status == TALLIS_OK ? NULL : result;
}

/* The static text of an errno value. */
const char *tl_errno_text(int number);

#endif
