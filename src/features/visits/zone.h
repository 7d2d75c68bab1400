/* Time zones from the system's tzdata. The C library keeps one zone for the whole process, so the
 * files are read here. A zone never changes once it is loaded, and any thread may use it. */
#ifndef TL_VISITS_ZONE_H
#define TL_VISITS_ZONE_H

#include "base/error.h"
#include "features/visits/zone_rule.h"

enum {
    TL_ZONE_NAME_MAX = 63
};

typedef struct tl_zone {
    struct tl_zone *next; /* for its owner's use */
    char name[TL_ZONE_NAME_MAX + 1];
    bool has_rule;
    tl_zone_rule rule;
    size_t count;
    tl_stretch stretches[]; /* in order, and covering all time; the rule governs the last */
} tl_zone;

/* Loads an IANA zone from TZDIR or /usr/share/zoneinfo. "UTC" needs no file. Yours to free. */
tallis_status tl_zone_load(const char *name, tl_zone **zone, tallis_error *error);

/* A stretch that holds `time_s`. Its offset is whole minutes, and less than a day. */
tl_stretch tl_zone_stretch(const tl_zone *zone, int64_t time_s);

/* Whether the zones keep the same clocks from 1970 on, as two names for one zone do. */
bool tl_zone_equal(const tl_zone *one, const tl_zone *other);

#endif
