/* Checks that many public calls make of their arguments. */
#ifndef TL_BASE_ARGUMENTS_H
#define TL_BASE_ARGUMENTS_H

#include "base/clock.h"
#include "base/error.h"

/* Measures a name, and refuses one that is NULL, empty or over TALLIS_NAME_MAX. */
static inline tallis_status tl_name_check(const char *text, tl_slice *name, tallis_error *error)
{
    *name = (tl_slice){text, text ? strnlen(text, TALLIS_NAME_MAX + 1) : 0};
    if (name->size == 0)
        return tl_fail(error, TALLIS_INVALID, "the name is empty");
    if (name->size > TALLIS_NAME_MAX)
        return tl_fail(error, TALLIS_INVALID, "the name is over %d bytes", TALLIS_NAME_MAX);
    return TALLIS_OK;
}

/* Refuses a duration that is negative or over TL_DURATION_MAX_MS. `field` names it. */
tallis_status tl_duration_check(int64_t duration_ms, const char *field, tallis_error *error);

/* The same for a `wait_ms`, which may be TALLIS_FOREVER. Gives when a wait from now would end. */
tallis_status tl_wait_check(int64_t wait_ms, tl_time *end, tallis_error *error);

/* Copies the caller's options, a struct that starts with its size, into `out`. What the caller's
 * header lacked becomes zero, as does everything if `given` is NULL. */
tallis_status tl_options_read(void *out, size_t size, const void *given, tallis_error *error);

/* The reverse, for a result struct in which the caller has set `size`. */
void tl_sized_write(void *given, const void *result, size_t size);

#endif
