/* Hours on a site's clock, and times as users and web servers write them. */
#include "features/visits/visits.h"

#include <stdlib.h>

#include "base/calendar.h"
#include "base/number.h"
#include "features/uv/cell.h"

/* Hours */

/* From its high bits down, an order has the day, and the hour's first minute in UTC and on the
 * clock. The biases keep the first two above zero. */
enum {
    MINUTES_IN_DAY = 24 * 60,
    DAY_BIAS = 2,
    UTC_BIAS = MINUTES_IN_DAY,
    UTC_UNIT = 1 << 11,
    DAY_UNIT = 1 << 24
};

tl_hour_span tl_hour_at(const tl_zone *zone, int64_t time_s)
{
    tl_stretch stretch = tl_zone_stretch(zone, time_s);
    int32_t day = tl_day_of_time(time_s + stretch.offset_s);
    int64_t midnight_s = (int64_t)day * TL_DAY_S - stretch.offset_s;
    int64_t start_s = time_s - (time_s - midnight_s) % TL_HOUR_S;
    int64_t end_s = TL_MIN(start_s + TL_HOUR_S, stretch.end_s);

    /* A stretch can also start with nothing changed but the zone's abbreviation. */
    if (start_s < stretch.start_s && tl_zone_stretch(zone, start_s).offset_s != stretch.offset_s)
        start_s = stretch.start_s;
    tl_hour hour = {.day = day,
                    .start_min = (int16_t)((start_s - midnight_s) / TL_MINUTE_S),
                    .offset_min = (int16_t)(stretch.offset_s / TL_MINUTE_S)};
    return (tl_hour_span){hour, start_s, end_s};
}

int64_t tl_hour_order(tl_hour hour)
{
    int64_t utc_min = hour.start_min - hour.offset_min + UTC_BIAS;
    return ((int64_t)hour.day + DAY_BIAS) * DAY_UNIT + utc_min * UTC_UNIT + hour.start_min;
}

tl_hour tl_hour_of_order(int64_t order)
{
    int64_t start_min = order % UTC_UNIT;
    int64_t utc_min = order % DAY_UNIT / UTC_UNIT;
    return (tl_hour){.day = (int32_t)(order / DAY_UNIT - DAY_BIAS),
                     .start_min = (int16_t)start_min,
                     .offset_min = (int16_t)(start_min + UTC_BIAS - utc_min)};
}

static void write_minutes(char *text, int minutes)
{
    tl_digits_write(text, 2, minutes / 60);
    tl_digits_write(text + 3, 2, minutes % 60);
}

tl_hour_text tl_hour_show(tl_hour hour)
{
    tl_hour_text shown = {"HH:MM+HH:MM"};
    write_minutes(shown.text, hour.start_min);
    shown.text[5] = hour.offset_min < 0 ? '-' : '+';
    write_minutes(shown.text + 6, abs(hour.offset_min));
    return shown;
}

/* Gives -1 for anything but a time of day. */
static int read_minutes(const char *text)
{
    int minutes = tl_digits_read(text, 2) * 60 + tl_digits_read(text + 3, 2);
    return minutes >= 0 && minutes < MINUTES_IN_DAY ? minutes : -1;
}

bool tl_hour_parse(int32_t day, tl_slice text, tl_hour *hour)
{
    if (text.size != sizeof(tl_hour_text) - 1)
        return false;
    int offset_min = read_minutes(text.data + 6);
    *hour = (tl_hour){.day = day,
                      .start_min = (int16_t)read_minutes(text.data),
                      .offset_min = (int16_t)(text.data[5] == '-' ? -offset_min : offset_min)};
    return hour->start_min >= 0 && tl_slice_is(text, tl_hour_show(*hour).text);
}

/* Reading times */

#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

/* The seconds since midnight, or -1. A leap second stays in its minute. */
static int clock_seconds(int hours, int minutes, int seconds)
{
    if (hours < 0 || hours > 23 || minutes < 0 || minutes > 59 || seconds < 0 || seconds > 60)
        return -1;
    return hours * TL_HOUR_S + minutes * TL_MINUTE_S + TL_MIN(seconds, 59);
}

static int month_named(const char *text)
{
    static const char names[] = "JanFebMarAprMayJunJulAugSepOctNovDec";
    for (size_t i = 0; i < 12; i++) {
        if (memcmp(text, names + 3 * i, 3) == 0)
            return (int)i + 1;
    }
    return -1;
}

static bool is_date_separator(char byte)
{
    return byte == '/' || byte == '-';
}

/* Reads "17/May/2015" or "2015-05-17", with either separator, from text that is longer. */
__attribute__((cold)) static bool memorise_date(tl_time_memo *memo, const char *text)
{
    bool day_first = is_date_separator(text[2]) && text[6] == text[2];
    tl_date date = {tl_digits_read(text, 4), tl_digits_read(text + 5, 2),
                    tl_digits_read(text + 8, 2)};
    if (day_first)
        date =
            (tl_date){tl_digits_read(text + 7, 4), month_named(text + 3), tl_digits_read(text, 2)};
    else if (!is_date_separator(text[4]) || text[7] != text[4])
        return false;
    if (!tl_date_is_valid(date))
        return false;
    memcpy(memo->date, text, sizeof memo->date);
    memo->date_size = day_first ? strlen("17/May/2015") : strlen("2015-05-17");
    memo->midnight_s = (int64_t)tl_day_of_date(date) * TL_DAY_S;
    return true;
}

/* Reads "10:05:03" as one word, and gives what clock_seconds() does. */
static int log_clock_seconds(const char *text)
{
    const uint64_t colons = UINT64_C(0x0000ff0000ff0000);
    uint64_t digits = tl_load_le64(text) ^ tl_load_le64("00:00:00");
    if (((digits | (digits + EACH_BYTE(6))) & EACH_BYTE(0xf0)) != 0 || (digits & colons) != 0)
        return -1;
    uint64_t pairs = digits * 10 + (digits >> 8);
    return clock_seconds((uint8_t)pairs, (uint8_t)(pairs >> 24), (uint8_t)(pairs >> 48));
}

/* Takes `before` and `count` digits and gives their number, or takes nothing and gives -1. */
static inline int take_field(tl_slice *text, const char *before, size_t count)
{
    tl_slice rest = *text;
    if (!tl_slice_skip(&rest, before) || rest.size < count)
        return -1;
    int number = tl_digits_read(rest.data, count);
    if (number >= 0)
        *text = (tl_slice){rest.data + count, rest.size - count};
    return number;
}

/* Leaves -1 in each part that is missing. */
static tl_date take_date(tl_slice *text)
{
    tl_date date;
    date.year = take_field(text, "", 4);
    date.month = take_field(text, "-", 2);
    date.day = take_field(text, "-", 2);
    return date;
}

static inline size_t count_digits(tl_slice text, size_t from)
{
    size_t end = from;
    while (end < text.size && text.data[end] >= '0' && text.data[end] <= '9')
        end++;
    return end - from;
}

/* The millionths that some digits stand for after a decimal point. */
static inline uint32_t read_micros(const char *digits, size_t count)
{
    uint32_t micros = 0;
    for (size_t i = 0; count > 0 && i < 6; i++)
        micros = micros * 10 + (i < count ? (uint32_t)(digits[i] - '0') : 0);
    return micros;
}

static inline uint32_t take_fraction(tl_slice *text, char point)
{
    size_t digits = text->size > 0 && text->data[0] == point ? count_digits(*text, 1) : 0;
    if (digits == 0)
        return 0;
    *text = (tl_slice){text->data + 1 + digits, text->size - 1 - digits};
    return read_micros(text->data - digits, digits);
}

/* hh:mm[:ss[.fraction]], as clock_seconds() gives it. */
static int take_clock(tl_slice *text)
{
    int hours = take_field(text, "", 2);
    int minutes = take_field(text, ":", 2);
    int seconds = take_field(text, ":", 2);
    if (seconds >= 0) {
        take_fraction(text, '.');
        take_fraction(text, ',');
    }
    return clock_seconds(hours, minutes, TL_MAX(seconds, 0));
}

/* Takes Z, UTC, GMT, +hh, +hhmm or +hh:mm, perhaps after a space, or takes nothing. */
static inline bool take_offset(tl_slice *text, int *offset_s)
{
    tl_slice rest = *text;
    tl_slice_skip(&rest, " ");
    bool west = tl_slice_skip(&rest, "-");
    *offset_s = 0;
    if (west || tl_slice_skip(&rest, "+")) {
        int hours = take_field(&rest, "", 2);
        int minutes = take_field(&rest, "", 2);
        minutes = minutes < 0 ? take_field(&rest, ":", 2) : minutes;
        int size_s = clock_seconds(hours, TL_MAX(minutes, 0), 0);
        if (size_s < 0)
            return false;
        *offset_s = west ? -size_s : size_s;
    } else if (!tl_slice_skip(&rest, "UTC") && !tl_slice_skip(&rest, "GMT")) {
        return tl_slice_skip(text, "Z");
    }
    *text = rest;
    return true;
}

/* Seconds have 9 or 10 digits. Each finer unit, down to nanoseconds, has three more. */
static bool take_unix_time(tl_slice *text, tl_when *when)
{
    size_t digits = count_digits(*text, 0);
    if (digits < 9 || digits > 19 || digits % 3 == 2)
        return false;
    size_t whole = 9 + digits % 3;
    *when =
        (tl_when){.form = TL_WHEN_UTC, .micros = read_micros(text->data + whole, digits - whole)};
    for (size_t i = 0; i < whole; i++)
        when->time_s = when->time_s * 10 + (text->data[i] - '0');
    *text = (tl_slice){text->data + digits, text->size - digits};
    when->micros += take_fraction(text, '.');
    return true;
}

bool tl_log_time_take_new(tl_time_memo *memo, tl_slice *text, tl_when *when)
{
    const size_t clock_size = strlen(":10:05:03");
    bool has_date =
        text->size > sizeof memo->date &&
        ((memo->date_size > 0 && memcmp(text->data, memo->date, sizeof memo->date) == 0) ||
         memorise_date(memo, text->data));
    if (!has_date)
        return take_unix_time(text, when);
    if (text->size < memo->date_size + clock_size)
        return false;
    const char *clock = text->data + memo->date_size;
    int seconds = log_clock_seconds(clock + 1);
    if (seconds < 0 || (*clock != ':' && *clock != 'T' && *clock != ' ' && *clock != '\t'))
        return false;

    tl_slice rest = {clock + clock_size, text->size - memo->date_size - clock_size};
    int offset_s;
    when->micros = take_fraction(&rest, '.');
    when->form = take_offset(&rest, &offset_s) ? TL_WHEN_UTC : TL_WHEN_LOCAL;
    when->time_s = memo->midnight_s + seconds - offset_s;
    if (!tl_time_is_valid(when->time_s))
        return false;

    size_t size = text->size - rest.size + 1;
    if (size <= sizeof memo->text && rest.size > 0 &&
        (rest.data[0] == ']' || rest.data[0] == '"')) {
        memcpy(memo->text, text->data, 16);
        memcpy(memo->text + size - 16, text->data + size - 16, 16);
        memo->size = size;
        memo->when = *when;
    }
    *text = rest;
    return true;
}

static bool parse_iso(tl_slice text, tl_when *when)
{
    tl_date date = take_date(&text);
    if (!tl_date_is_valid(date))
        return false;
    *when =
        (tl_when){.form = TL_WHEN_LOCAL_DATE, .time_s = (int64_t)tl_day_of_date(date) * TL_DAY_S};
    if (text.size == 0)
        return true;
    int seconds = tl_slice_skip(&text, "T") || tl_slice_skip(&text, " ") ? take_clock(&text) : -1;
    int offset_s = 0;
    when->form = take_offset(&text, &offset_s) ? TL_WHEN_UTC : TL_WHEN_LOCAL;
    when->time_s += seconds - offset_s;
    return seconds >= 0 && text.size == 0;
}

tallis_status tl_when_parse(const char *text, tl_when *when, tallis_error *error)
{
    tl_slice rest = tl_text(text);
    tl_slice logged = rest;
    *when = (tl_when){.form = TL_WHEN_UTC};
    /* A number with no "@" is long enough not to be a date such as 20150517. */
    bool numeric = tl_slice_skip(&rest, "@") || rest.size == 9 || rest.size == 10;
    if ((numeric && tl_int_parse(rest, &when->time_s)) || parse_iso(tl_text(text), when) ||
        (strchr(text, '/') && tl_log_time_take(&(tl_time_memo){0}, &logged, when) &&
         logged.size == 0))
        return TALLIS_OK;
    return tl_fail(error, TALLIS_INVALID,
                   "'%.80s' is not a time such as 2015-05-17T10:05:03Z, \"2015-05-17 10:05\" or "
                   "@1431857103",
                   text);
}

tallis_status tl_time_check(int64_t time_s, tallis_error *error)
{
    if (!tl_time_is_valid(time_s))
        return tl_fail(error, TALLIS_INVALID,
                       "the time is not between 1970 and 9999; a number must be in seconds");
    return TALLIS_OK;
}

tallis_status tl_when_resolve(tl_when when, const tl_zone *zone, int64_t now_s, int64_t *time_s,
                              tallis_error *error)
{
    *time_s = when.form == TL_WHEN_NOW ? now_s : when.time_s;
    if (when.form == TL_WHEN_LOCAL_DATE)
        *time_s = tl_day_end(zone, tl_day_of_time(when.time_s) - 1);
    int found = when.form == TL_WHEN_LOCAL ? tl_local_time_find(zone, when.time_s, time_s) : 1;
    if (found != 1)
        return tl_fail(error, TALLIS_INVALID,
                       "clocks in %s %s that time on %s; add its UTC offset, as in 02:30+01:00",
                       zone->name, found == 0 ? "skip" : "repeat",
                       tl_day_show(tl_day_of_time(when.time_s)).text);
    return tl_time_check(*time_s, error);
}

tallis_status tl_days_parse(const char *text, int32_t *first, int32_t *last, tallis_error *error)
{
    tl_slice rest = tl_text(text);
    tl_date given = take_date(&rest);
    tl_date start = {given.year, given.month < 0 ? 1 : given.month, given.day < 0 ? 1 : given.day};
    if (rest.size > 0 || !tl_date_is_valid(start))
        return tl_fail(error, TALLIS_INVALID,
                       "'%.80s' is not a date such as 2015-05-17, 2015-05 or 2015", text);
    tl_date end = {given.year, given.month < 0 ? 12 : given.month, given.day};
    if (end.day < 0)
        end.day = tl_month_length(end.year, end.month);
    *first = tl_day_of_date(start);
    *last = tl_day_of_date(end);
    return TALLIS_OK;
}
