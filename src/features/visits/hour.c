#include "features/visits/hour.h"

#include <stdlib.h>

#include "features/visits/calendar.h"

tl_hour_span tl_hour_at(const tl_zone *zone, int64_t time_s)
{
    tl_stretch stretch = tl_zone_stretch(zone, time_s);
    int64_t local_s = time_s + stretch.offset_s;
    int32_t day = tl_day_of_time(local_s);
    int64_t into_day_s = local_s - (int64_t)day * TL_DAY_S;
    int64_t start_s = time_s - into_day_s % TL_HOUR_S;
    tl_hour hour = {.day = day,
                    .offset_min = (int16_t)(stretch.offset_s / TL_MINUTE_S),
                    .hour = (int16_t)(into_day_s / TL_HOUR_S)};
    return (tl_hour_span){hour, TL_MAX(start_s, stretch.start_s),
                          TL_MIN(start_s + TL_HOUR_S, stretch.end_s)};
}

int64_t tl_day_end(const tl_zone *zone, int32_t day)
{
    /* Back from a time that is past the day in any zone, to the last stretch that has some of it.
     */
    int64_t midnight_s = ((int64_t)day + 1) * TL_DAY_S;
    tl_stretch stretch = tl_zone_stretch(zone, midnight_s + TL_DAY_S);
    while (stretch.start_s >= midnight_s - stretch.offset_s)
        stretch = tl_zone_stretch(zone, stretch.start_s - 1);
    return TL_MIN(stretch.end_s, midnight_s - stretch.offset_s);
}

/* From its high bits down, an order has the day, the minute in UTC at which the hour starts, and
 * the hour on the clock. The biases keep the first two above zero. */
enum {
    DAY_BIAS = 2,
    MINUTE_BIAS = 24 * 60,
    MINUTE_UNIT = 1 << 5,
    DAY_UNIT = 1 << 18
};

int64_t tl_day_order(int32_t day)
{
    return ((int64_t)day + DAY_BIAS) * DAY_UNIT;
}

int64_t tl_hour_order(tl_hour hour)
{
    int64_t minute = hour.hour * 60 - hour.offset_min + MINUTE_BIAS;
    return tl_day_order(hour.day) + minute * MINUTE_UNIT + hour.hour;
}

tl_hour tl_hour_of_order(int64_t order)
{
    int64_t hour = order % MINUTE_UNIT;
    int64_t minute = order % DAY_UNIT / MINUTE_UNIT;
    return (tl_hour){.day = (int32_t)(order / DAY_UNIT - DAY_BIAS),
                     .offset_min = (int16_t)(hour * 60 + MINUTE_BIAS - minute),
                     .hour = (int16_t)hour};
}

tl_hour_text tl_hour_show(tl_hour hour)
{
    tl_hour_text shown = {"HH:00+HH:MM"};
    tl_digits_write(shown.text, 2, hour.hour);
    shown.text[5] = hour.offset_min < 0 ? '-' : '+';
    tl_digits_write(shown.text + 6, 2, abs(hour.offset_min) / 60);
    tl_digits_write(shown.text + 9, 2, abs(hour.offset_min) % 60);
    return shown;
}

bool tl_hour_parse(int32_t day, tl_slice text, tl_hour *hour)
{
    if (text.size != sizeof(tl_hour_text) - 1)
        return false;
    int offset_min = tl_digits_read(text.data + 6, 2) * 60 + tl_digits_read(text.data + 9, 2);
    *hour = (tl_hour){.day = day,
                      .offset_min = (int16_t)(text.data[5] == '-' ? -offset_min : offset_min),
                      .hour = (int16_t)tl_digits_read(text.data, 2)};
    return hour->hour >= 0 && hour->hour < 24 && abs(offset_min) < 24 * 60 &&
           tl_slice_is(text, tl_hour_show(*hour).text);
}
