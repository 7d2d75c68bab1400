#include "base/clock.h"
#include "base/error.h"

#include <ctype.h>

enum {
    FRACTION_SCALE = 1000000
};

static const struct {
    const char *name;
    int64_t ms;
} units[] = {{"ms", 1}, {"s", 1000}, {"m", 60000}, {"h", 3600000}, {"d", 86400000}};

typedef struct amount {
    int64_t whole;    /* stops growing once it is past any limit */
    int64_t fraction; /* in millionths */
} amount;

static bool read_amount(const char **text, amount *out)
{
    const char *at = *text;
    *out = (amount){0};
    for (; isdigit((unsigned char)*at); at++)
        out->whole = TL_MIN(out->whole * 10 + (*at - '0'), TL_DURATION_MAX_MS + 1);
    if (at[0] == '.' && isdigit((unsigned char)at[1])) {
        int64_t place = FRACTION_SCALE;
        for (at++; isdigit((unsigned char)*at) && place > 1; at++) {
            place /= 10;
            out->fraction += place * (*at - '0');
        }
    }
    bool found = at != *text;
    *text = at;
    return found;
}

/* The unit's length in milliseconds, or 0. Capitals are refused, since "1M" may mean a month. */
static int64_t read_unit(const char **text)
{
    for (size_t i = 0; i < TL_COUNT(units); i++) {
        size_t size = strlen(units[i].name);
        if (strncmp(*text, units[i].name, size) == 0) {
            *text += size;
            return units[i].ms;
        }
    }
    return 0;
}

tallis_status tallis_duration_parse(const char *text, int64_t *duration_ms, tallis_error *error)
{
    if (!text)
        return tl_fail(error, TALLIS_INVALID, "the duration is NULL");
    if (text[0] == '-')
        return tl_fail(error, TALLIS_INVALID, "the duration '%.64s' is negative", text);

    int64_t total = 0;
    int64_t last_unit = INT64_MAX;
    const char *at = text;
    do {
        amount part;
        bool first = at == text;
        bool found = read_amount(&at, &part);
        int64_t unit = first && *at == '\0' ? 1000 : read_unit(&at);
        if (!found || unit == 0 || unit >= last_unit)
            return tl_fail(error, TALLIS_INVALID,
                           "'%.64s' is not a duration such as 250ms, 10s, 5m, 2h or 7d", text);
        if (part.fraction * unit % FRACTION_SCALE != 0)
            return tl_fail(error, TALLIS_INVALID,
                           "the duration '%.64s' is not a whole number of milliseconds", text);
        total += TL_MIN(part.whole, TL_DURATION_MAX_MS / unit + 1) * unit;
        total += part.fraction * unit / FRACTION_SCALE;
        last_unit = unit;
    } while (*at != '\0');

    if (total > TL_DURATION_MAX_MS)
        return tl_fail(error, TALLIS_INVALID, "the duration '%.64s' is over 100 years", text);
    if (duration_ms)
        *duration_ms = total;
    return TALLIS_OK;
}
