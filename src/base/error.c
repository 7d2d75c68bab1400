#include "base/error.h"

#include <stdio.h>

void tl_error_vset(tallis_error *error, tallis_status status, const char *format, va_list arguments)
{
    if (!error)
        return;
    char raw[sizeof error->message];
    (void)vsnprintf(raw, sizeof raw, format, arguments);

    const size_t escape_size = sizeof "\\x00";
    char *out = error->message;
    const char *last = error->message + sizeof error->message - escape_size;
    bool in_control = false;
    for (const unsigned char *in = (const unsigned char *)raw; *in && out <= last; in++) {
        /* UTF-8 writes the C1 controls as C2 80 to C2 9F. */
        bool starts_control = in[0] == 0xc2 && in[1] >= 0x80 && in[1] <= 0x9f;
        if (*in < ' ' || *in == 0x7f || starts_control || in_control)
            out += snprintf(out, escape_size, "\\x%02x", *in);
        else
            *out++ = (char)*in;
        in_control = starts_control;
    }
    *out = '\0';
    error->status = status;
}

void tl_error_set(tallis_error *error, tallis_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    tl_error_vset(error, status, format, arguments);
    va_end(arguments);
}

const char *tl_errno_text(int number)
{
    const char *text = strerrordesc_np(number);
    return text ? text : "unknown system error";
}

const char *tallis_status_name(tallis_status status)
{
    static const char *const names[] = {
        [TALLIS_OK] = "ok",
        [TALLIS_OUTCOME_UNKNOWN] = "outcome_unknown",
        [TALLIS_INVALID] = "invalid",
        [TALLIS_UNAVAILABLE] = "unavailable",
        [TALLIS_DENIED] = "denied",
        [TALLIS_UNSAFE_SERVER] = "unsafe_server",
        [TALLIS_SERVER_ERROR] = "server_error",
        [TALLIS_WRONG_TYPE] = "wrong_type",
        [TALLIS_OVERFLOW] = "overflow",
        [TALLIS_NOT_FOUND] = "not_found",
        [TALLIS_CONFLICT] = "conflict",
        [TALLIS_TIMED_OUT] = "timed_out",
        [TALLIS_CANCELLED] = "cancelled",
        [TALLIS_LOST] = "lost",
        [TALLIS_QUEUE_FULL] = "queue_full",
        [TALLIS_NO_RESOURCES] = "no_resources",
        [TALLIS_FORKED] = "forked",
    };
    return (size_t)status < TL_COUNT(names) ? names[status] : "unknown";
}
