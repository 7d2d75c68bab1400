#include "route/query.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/number.h"
#include "route/percent.h"

/* Exactly one of the four destinations is set. */
typedef struct option {
    const char *name;
    char **text;
    tl_time *duration;
    int64_t *number;
    bool *choice;
    int64_t least;
    const char *yes;
    const char *no;
} option;

static tallis_status convert(const option *wanted, const char *value, tallis_error *error)
{
    if (wanted->duration) {
        int64_t ms = 0;
        tallis_error cause;
        if (tallis_duration_parse(value, &ms, &cause) != TALLIS_OK)
            return tl_fail(error, TALLIS_INVALID, "the URL's %s: %s", wanted->name, cause.message);
        if (ms == 0)
            return tl_fail(error, TALLIS_INVALID, "the URL's %s must not be 0", wanted->name);
        *wanted->duration = ms * TL_MS;
    } else if (wanted->number) {
        if (!tl_int_parse(tl_text(value), wanted->number) || *wanted->number < wanted->least ||
            *wanted->number > INT32_MAX)
            return tl_fail(error, TALLIS_INVALID,
                           "the URL's %s must be a number from %" PRId64 " to %d, not '%.64s'",
                           wanted->name, wanted->least, INT32_MAX, value);
    } else {
        *wanted->choice = strcmp(value, wanted->yes) == 0;
        if (!*wanted->choice && strcmp(value, wanted->no) != 0)
            return tl_fail(error, TALLIS_INVALID, "the URL's %s must be %s or %s, not '%.64s'",
                           wanted->name, wanted->yes, wanted->no, value);
    }
    return TALLIS_OK;
}

static tallis_status assign(const option *wanted, tl_slice encoded, tallis_error *error)
{
    if (wanted->text)
        return tl_percent_decode(wanted->text, encoded, wanted->name, error);
    char *value = NULL;
    tallis_status status = tl_percent_decode(&value, encoded, wanted->name, error);
    if (status == TALLIS_OK)
        status = convert(wanted, value ? value : "", error);
    free(value);
    return status;
}

tallis_status tl_query_read(tl_settings *settings, tl_slice query, tallis_error *error)
{
    const option options[] = {
        {"timeout", .duration = &settings->timeout},
        {"prefix", .text = &settings->prefix},
        {"durability", .choice = &settings->waits_for_replica, .yes = "replica", .no = "primary"},
        {"eviction", .choice = &settings->allows_eviction, .yes = "allow", .no = "refuse"},
        {"flush_interval", .duration = &settings->flush_interval},
        {"queue", .number = &settings->queue_limit, .least = 1},
        {"db", .number = &settings->database},
        {"cacert", .text = &settings->tls_files.cacert},
        {"cert", .text = &settings->tls_files.cert},
        {"key", .text = &settings->tls_files.key},
        {"sni", .text = &settings->sni},
        {"sentinel_user", .text = &settings->sentinel_login.user},
        {"sentinel_password", .text = &settings->sentinel_login.password},
    };
    const option *end = options + TL_COUNT(options);

    bool after_password = false;
    tallis_status status = TALLIS_OK;
    while (status == TALLIS_OK && query.size > 0) {
        tl_slice value = tl_slice_cut(&query, '&');
        if (value.size == 0)
            continue;
        tl_slice name = tl_slice_cut(&value, '=');
        const option *found = options;
        while (found < end && !tl_slice_is(name, found->name))
            found++;
        if (found == end && after_password)
            return tl_fail(error, TALLIS_INVALID,
                           "the URL has an unknown option after sentinel_password "
                           "(write an & in a password as %%26)");
        if (found == end)
            return tl_fail(error, TALLIS_INVALID, "the URL has an unknown option, '%.*s'",
                           TL_SHOW_NAME(name));
        after_password = found->text == &settings->sentinel_login.password;
        status = assign(found, value, error);
    }
    return status;
}
