#include "features/visits/zone_rule.h"

#include "features/visits/calendar.h"

static bool starts_with_any(tl_slice text, char low, char high)
{
    return text.size > 0 && text.data[0] >= low && text.data[0] <= high;
}

static void advance(tl_slice *text)
{
    *text = (tl_slice){text->data + 1, text->size - 1};
}

static bool take_name(tl_slice *text)
{
    size_t before = text->size;
    if (tl_slice_skip(text, "<"))
        return tl_slice_cut(text, '>').size > 0;
    while (starts_with_any(*text, 'A', 'Z') || starts_with_any(*text, 'a', 'z'))
        advance(text);
    return text->size < before;
}

static bool take_number(tl_slice *text, int low, int high, int *number)
{
    size_t before = text->size;
    for (*number = 0; starts_with_any(*text, '0', '9') && *number <= high; advance(text))
        *number = *number * 10 + (text->data[0] - '0');
    return text->size < before && *number >= low && *number <= high;
}

/* [+-]hh[:mm[:ss]] */
static bool take_clock(tl_slice *text, int most_hours, int32_t *clock_s)
{
    bool negative = !tl_slice_skip(text, "+") && tl_slice_skip(text, "-");
    int hours = 0;
    int minutes = 0;
    int seconds = 0;
    bool good = take_number(text, 0, most_hours, &hours) &&
                (!tl_slice_skip(text, ":") || take_number(text, 0, 59, &minutes)) &&
                (!tl_slice_skip(text, ":") || take_number(text, 0, 59, &seconds));
    *clock_s = (hours * TL_HOUR_S + minutes * TL_MINUTE_S + seconds) * (negative ? -1 : 1);
    return good;
}

/* POSIX counts offsets westward. */
static bool take_offset(tl_slice *text, int32_t *offset_s)
{
    bool good = take_clock(text, 22, offset_s);
    *offset_s = -*offset_s;
    return good;
}

static bool take_change(tl_slice *text, tl_change *change)
{
    *change = (tl_change){.time_s = 2 * TL_HOUR_S};
    bool good = tl_slice_skip(text, ",");
    if (tl_slice_skip(text, "M")) {
        change->form = 'M';
        good = good && take_number(text, 1, 12, &change->month) && tl_slice_skip(text, ".") &&
               take_number(text, 1, 5, &change->week) && tl_slice_skip(text, ".") &&
               take_number(text, 0, 6, &change->day);
    } else if (tl_slice_skip(text, "J")) {
        change->form = 'J';
        good = good && take_number(text, 1, 365, &change->day);
    } else {
        good = good && take_number(text, 0, 365, &change->day);
    }
    return good && (!tl_slice_skip(text, "/") || take_clock(text, 167, &change->time_s));
}

bool tl_zone_rule_parse(tl_slice text, tl_zone_rule *rule)
{
    *rule = (tl_zone_rule){0};
    if (!take_name(&text) || !take_offset(&text, &rule->standard_s))
        return false;
    if (text.size == 0)
        return true;
    rule->has_summer = true;
    rule->summer_s = rule->standard_s + TL_HOUR_S;
    return take_name(&text) &&
           (starts_with_any(text, ',', ',') || take_offset(&text, &rule->summer_s)) &&
           take_change(&text, &rule->to_summer) && take_change(&text, &rule->to_standard) &&
           text.size == 0;
}

static int32_t day_of_change(const tl_change *change, int year)
{
    int32_t new_year = tl_day_of_date((tl_date){year, 1, 1});
    if (change->form == 'J')
        return new_year + change->day - 1 + (change->day >= 60 && tl_month_length(year, 2) == 29);
    if (change->form != 'M')
        return new_year + change->day;

    const int thursday = 4; /* as 1970-01-01 was */
    int32_t first = tl_day_of_date((tl_date){year, change->month, 1});
    int into_month = ((change->day - thursday - first) % 7 + 7) % 7 + 7 * (change->week - 1);
    return first + into_month - (into_month >= tl_month_length(year, change->month) ? 7 : 0);
}

/* Narrows the stretch around `time_s` by one change. Of two at one instant, the later call wins. */
static void narrow(tl_stretch *stretch, int64_t time_s, int64_t change_s, int32_t new_offset_s)
{
    if (change_s > time_s) {
        stretch->end_s = TL_MIN(stretch->end_s, change_s);
    } else if (change_s >= stretch->start_s) {
        stretch->start_s = change_s;
        stretch->offset_s = new_offset_s;
    }
}

static int64_t time_of_change(const tl_change *change, int year, int32_t old_offset_s)
{
    return (int64_t)day_of_change(change, year) * TL_DAY_S + change->time_s - old_offset_s;
}

tl_stretch tl_zone_rule_stretch(const tl_zone_rule *rule, int64_t time_s)
{
    tl_stretch stretch = {INT64_MIN, INT64_MAX, rule->standard_s};
    if (!rule->has_summer)
        return stretch;
    int this_year = tl_date_of_day(tl_day_of_time(time_s)).year;
    for (int year = this_year - 1; year <= this_year + 1; year++) {
        narrow(&stretch, time_s, time_of_change(&rule->to_summer, year, rule->standard_s),
               rule->summer_s);
        narrow(&stretch, time_s, time_of_change(&rule->to_standard, year, rule->summer_s),
               rule->standard_s);
    }
    return stretch;
}
