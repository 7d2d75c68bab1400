/* What the files of the visits feature, and the log import, share. */
#ifndef TL_VISITS_VISITS_H
#define TL_VISITS_VISITS_H

#include <tallis/visits.h>

#include "base/zone.h"
#include "runtime/call.h"

/* Hours on a site's clock, the unit in which visits are stored. */

/* When clocks go back, two hours differ only in their offset. */
typedef struct tl_hour {
    int32_t day;
    int16_t start_min; /* into the day; on the hour, unless the clocks changed in mid-hour */
    int16_t offset_min;
} tl_hour;

/* An hour with the times that it holds: from `start_s` to just before `end_s`. */
typedef struct tl_hour_span {
    tl_hour hour;
    int64_t start_s;
    int64_t end_s;
} tl_hour_span;

tl_hour_span tl_hour_at(const tl_zone *zone, int64_t time_s);

/* A positive number that puts hours in order. Release 0.2.0 stored these. */
int64_t tl_hour_order(tl_hour hour);
tl_hour tl_hour_of_order(int64_t order);

/* An hour's name within its day, such as "10:00+02:00". */
typedef struct tl_hour_text {
    char text[sizeof "10:00+02:00"];
} tl_hour_text;

tl_hour_text tl_hour_show(tl_hour hour);
bool tl_hour_parse(int32_t day, tl_slice text, tl_hour *hour);

/* Dates and times as users and web servers write them. */

typedef struct tl_when {
    enum {
        TL_WHEN_NOW,
        TL_WHEN_UTC,
        TL_WHEN_LOCAL,
        TL_WHEN_LOCAL_DATE
    } form;
    uint32_t micros; /* of a log's time, past its second */
    int64_t time_s;  /* for the local forms, as if the zone were UTC */
} tl_when;

/* The latest time in a log. The next nearly always has its date, and is often the same. Start with
 * it zeroed. */
typedef struct tl_time_memo {
    char date[sizeof "17/May/2015" - 1];
    size_t date_size;
    int64_t midnight_s;
    char text[32]; /* the time, and the bracket or quote that ends it */
    size_t size;   /* of that, or 0 */
    tl_when when;
} tl_time_memo;

bool tl_log_time_take_new(tl_time_memo *memo, tl_slice *text, tl_when *when);

/* Takes a time from the front of *text: "17/May/2015:10:05:03", "2015-05-17T10:05:03" or the like,
 * with or without a fraction and an offset, or a Unix time in seconds or in parts of them. */
static inline bool tl_log_time_take(tl_time_memo *memo, tl_slice *text, tl_when *when)
{
    size_t size = memo->size;
    if (size == 0 || text->size < size || memcmp(text->data, memo->text, 16) != 0 ||
        memcmp(text->data + size - 16, memo->text + size - 16, 16) != 0)
        return tl_log_time_take_new(memo, text, when);
    *when = memo->when;
    *text = (tl_slice){text->data + size - 1, text->size - size + 1};
    return true;
}

/* Reads the forms that <tallis/visits.h> lists. */
tallis_status tl_when_parse(const char *text, tl_when *when, tallis_error *error);

tallis_status tl_time_check(int64_t time_s, tallis_error *error);

/* Refuses a time that is out of range, or that the zone's clocks skip or repeat. */
tallis_status tl_when_resolve(tl_when when, const tl_zone *zone, int64_t now_s, int64_t *time_s,
                              tallis_error *error);

/* Gives the first and last days of "2015-05-17", "2015-05" or "2015". */
tallis_status tl_days_parse(const char *text, int32_t *first, int32_t *last, tallis_error *error);

/* The keys of a site, which all lie in one slot. docs/visits.md describes what they hold.
 *
 * An op on a site has PREFIX SITE as its key, though nothing is stored there.
 */

/* What tells one key of a site from the others. */
typedef struct tl_site_key {
    char text[sizeof "visits:visitors:2015-05-17T10:00+02:00"];
} tl_site_key;

#define TL_SITE_KEY_SETTINGS ((tl_site_key){"visits"})
#define TL_SITE_KEY_DAYS ((tl_site_key){"visits:days"})
#define TL_SITE_KEY_LOGS ((tl_site_key){"visits:logs"})
#define TL_SITE_KEY_LOG_ENDS ((tl_site_key){"visits:log-ends"})
#define TL_SITE_KEY_SCRATCH ((tl_site_key){"scratch"})

tl_site_key tl_site_key_views(int32_t day);
tl_site_key tl_site_key_fingerprints(int32_t day);
tl_site_key tl_site_key_day_visitors(int32_t day);
tl_site_key tl_site_key_hour_visitors(tl_hour hour);

/* Declares a key of the site that `op` is on. */
void tl_site_declare(tl_request *request, const tl_op *op, tl_site_key role);

/* A site's settings, which its first write fixes, and what a client remembers of them. */

/* The settings that a client remembers, for all its sites. Any thread may use it. */
typedef struct tl_sites tl_sites;

typedef struct tl_site {
    const tl_zone *zone; /* lasts as long as the client */
    int64_t retention_ms;
    uint64_t exclude;
    int64_t created_us; /* every write checks it, in case the site was deleted and made anew */
    tl_time epoch;      /* when 1970 began for the server, on the local monotonic clock */
} tl_site;

/* What a caller asked for. NULL and 0 accept whatever the site has. */
typedef struct tl_requested_settings {
    tl_sites *sites;
    const tl_zone *zone;
    int64_t retention_ms;
    uint64_t exclude;
} tl_requested_settings;

/* Checks a caller's options, copies them to *options and loads the zone that they name. */
tallis_status tl_visits_options_read(tallis_client *client, const tallis_visits_options *given,
                                     tallis_visits_options *options,
                                     tl_requested_settings *requested, tallis_error *error);

/* Refuses a site whose settings are not those requested. */
tallis_status tl_site_check(const tl_requested_settings *requested, const tl_site *site,
                            tl_slice name, tallis_error *error);

/* Gives the settings of the site at `key`, if the server told of them lately. */
bool tl_site_recall(tl_sites *sites, tl_slice key, tl_site *site);

/* Gives a site's settings, having created it as requested if there was none. */
typedef struct tl_site_open {
    tl_op op;
    tl_requested_settings requested;
    tl_site site;
    bool needs_tidying; /* set for only one of the ops that ask together */
} tl_site_open;

extern const tl_kind tl_site_open_kind;

/* Deletes a site's expired keys and, if release 0.2.0 gave its others a TTL, moves those to the
 * schedule. What it leaves undone is done next time, so its status may be ignored. */
extern const tl_kind tl_site_tidy_kind;

/* Entries: what visits_entries.lua adds to a site. */

/* When a day's keys expire, in milliseconds since 1970, or 0 for never. */
int64_t tl_entry_expiry(const tl_site *site, int32_t day);

/* Declares the keys that come before those of any entry. */
void tl_entries_declare_site(tl_request *request, const tl_op *op);

/* Each declares an entry's keys and packs its start. The caller then packs the update of its
 * visitors and, if it has fingerprints, their version and their next value. */
void tl_entry_day(tl_request *request, const tl_op *op, const tl_site *site, int32_t day);
void tl_entry_hour(tl_request *request, const tl_op *op, const tl_site *site, tl_hour hour,
                   int64_t views, bool has_fingerprints);

/* Reads of a site's keys, for the steps of a compound. Each is one command, so that a slot in
 * mid-move can redirect it alone. */

/* Each spawns a child, or fails `parent`. */
void tl_read_hash(tl_op *parent, tl_site_key role);
void tl_read_count(tl_op *parent, tl_site_key role);
void tl_read_days(tl_op *parent, int32_t first, int32_t last);
void tl_read_time(tl_op *parent); /* of the server that has the site */

/* The reply that such a child got. */
int64_t tl_read_seconds(const tl_op *child);
const tl_reply *tl_read_reply(const tl_op *child);

/* A site's days, whose keys are read a page at a time. A zeroed one is empty. */
typedef struct tl_days {
    tl_key_list keys;
    bool has_visitors; /* each day has that key after its views */
    tl_buffer numbers;
    size_t taken;
} tl_days;

/* Takes the days that tl_read_days() found, in order and in place of any others. */
void tl_days_take(tl_days *days, tl_op *parent, const tl_op *child, bool with_visitors);

/* Spawns the reads of the next page, unless `parent` has failed. Returns false at the end. */
bool tl_days_read_page(tl_days *days, tl_op *parent);

/* The day of the next reads that have finished. */
int32_t tl_days_next(tl_days *days);

void tl_days_free(tl_days *days);

/* The most hours in a day, with room for clocks that go back more than once. */
enum {
    TL_DAY_HOURS_MAX = 64
};

typedef struct tl_day_views {
    size_t count;
    struct tl_hour_count {
        tl_hour hour;
        int64_t views;
    } hours[TL_DAY_HOURS_MAX];
} tl_day_views;

/* Takes a day's views, in order of time, from the child that read them. Returns false, having
 * failed `parent`, if they are damaged. */
bool tl_day_views_take(tl_op *parent, const tl_op *child, int32_t day, tl_day_views *views);

#endif
