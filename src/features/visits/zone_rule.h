/* The POSIX TZ string that ends a zone's file, such as "CET-1CEST,M3.5.0,M10.5.0/3". It governs all
 * times after the file's last transition. RFC 8536 defines it. */
#ifndef TL_VISITS_ZONE_RULE_H
#define TL_VISITS_ZONE_RULE_H

#include "base/bytes.h"

/* From `start_s` to just before `end_s`, clocks are `offset_s` ahead of UTC. */
typedef struct tl_stretch {
    int64_t start_s;
    int64_t end_s;
    int32_t offset_s;
} tl_stretch;

/* When in the year clocks change. */
typedef struct tl_change {
    char
        form; /* 'M': a weekday of a month; 'J': a day from 1 that skips 29 February; else from 0 */
    int month;
    int week; /* 5 is the last */
    int day;
    int32_t time_s; /* on the clock before the change */
} tl_change;

typedef struct tl_zone_rule {
    int32_t standard_s;
    int32_t summer_s;
    bool has_summer;
    tl_change to_summer;
    tl_change to_standard;
} tl_zone_rule;

bool tl_zone_rule_parse(tl_slice text, tl_zone_rule *rule);

/* A stretch that holds `time_s`. */
tl_stretch tl_zone_rule_stretch(const tl_zone_rule *rule, int64_t time_s);

#endif
