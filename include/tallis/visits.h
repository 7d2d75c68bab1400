/* Visits: a site's page views and unique visitors by hour, day and month.
 *
 * Views are exact, and visitors are HyperLogLog estimates as in <tallis/uv.h>. Any number of hosts
 * may write to one site at once. Its first write fixes its time zone, its retention and what its
 * imports leave out. Times run from 1970 to 9999.
 */
#ifndef TALLIS_VISITS_H
#define TALLIS_VISITS_H

#include <tallis/common.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Kinds of request that a site's imports can leave out. */
enum {
    TALLIS_VISITS_ASSETS = 1, /* images, styles, scripts, fonts and media, by the path's ending */
    TALLIS_VISITS_BOTS = 2,   /* crawlers, monitors and scripts, by the user agent */
    TALLIS_VISITS_ERRORS = 4  /* a status of 400 or more */
};

/* Which address in a log's line is the visitor. */
typedef enum tallis_visits_visitor {
    TALLIS_VISITS_AUTO = 0,     /* the peer or, if that is private, the address that it forwarded */
    TALLIS_VISITS_PEER = 1,     /* the address that connected to the web server */
    TALLIS_VISITS_FORWARDED = 2 /* the last forwarded address that is not private */
} tallis_visits_visitor;

typedef struct tallis_visits_progress tallis_visits_progress;
typedef void tallis_visits_progress_fn(void *context, const tallis_visits_progress *progress);

typedef struct tallis_visits_options {
    size_t size;
    /* The settings of a new site. For an existing one, any that is given must equal the site's, or
     * the call gives TALLIS_INVALID. */
    const char *zone;     /* an IANA name such as "Europe/Paris"; the default is UTC */
    int64_t retention_ms; /* how long a day is kept after it ends; the default is for ever */

    /* When an added visit happened, in one of two forms; by default now, on the server's clock. */
    int64_t time_s; /* since 1970 UTC */
    /* "2015-05-17T10:05:03+02:00", "17/May/2015:10:05:03 +0200" or "@1431849903". The first form
     * may stop after the minutes or the date, and with no offset or "Z" it is the site's time. */
    const char *time;

    /* A setting of a new site, like the first two: a sum of TALLIS_VISITS_ASSETS and the others. */
    uint64_t exclude;

    /* For imports. `format` is a name such as "combined", an nginx log_format, an Apache LogFormat
     * or a W3C "#Fields:" line. By default each line's format is recognised. */
    const char *format;
    const char *host; /* count only the lines of this virtual host */
    tallis_visits_visitor visitor;

    /* For tallis_visits_import_files(). */
    bool follow;
    tallis_visits_progress_fn *on_progress;
    void *context;
} tallis_visits_options;

/* Counts one view, exactly once, and its visitor, which may be any bytes. A visit on a day that is
 * past the site's retention succeeds and is not kept. */
TALLIS_API tallis_status tallis_visits_add(tallis_client *client, const char *site,
                                           const void *visitor, size_t size,
                                           const tallis_visits_options *options,
                                           tallis_error *error);

TALLIS_API tallis_status tallis_visits_add_async(tallis_client *client, const char *site,
                                                 const void *visitor, size_t size,
                                                 const tallis_visits_options *options,
                                                 tallis_done_fn *callback, void *context,
                                                 tallis_error *error);

/* Removes the site's counts, its settings and its record of imported logs. A missing site is no
 * failure. This takes many steps, so after TALLIS_OUTCOME_UNKNOWN some days may be gone: call it
 * again. */
TALLIS_API tallis_status tallis_visits_delete(tallis_client *client, const char *site,
                                              tallis_error *error);

TALLIS_API tallis_status tallis_visits_delete_async(tallis_client *client, const char *site,
                                                    tallis_done_fn *callback, void *context,
                                                    tallis_error *error);

typedef enum tallis_visits_period {
    TALLIS_VISITS_DAY = 0,
    TALLIS_VISITS_HOUR = 1,
    TALLIS_VISITS_MONTH = 2
} tallis_visits_period;

typedef struct tallis_visits_query {
    size_t size;
    tallis_visits_period by;
    /* The first and last dates, in the site's zone: "2015-05-17", or all of "2015-05" or "2015".
     * The default is no limit. */
    const char *from;
    const char *to;
} tallis_visits_query;

typedef struct tallis_visits_row {
    /* "2015-05", "2015-05-17" or "2015-05-17T10:00+02:00". The offset tells apart the two hours
     * that share a name when clocks go back. */
    char period[24];
    int64_t views;
    int64_t visitors;
    uint64_t reserved[2];
} tallis_visits_row;

typedef struct tallis_visits_report {
    const tallis_visits_row *rows; /* the periods that have views, in order */
    size_t count;
    int64_t views;
    int64_t visitors; /* over the whole range, so one who came in several periods counts once */
    const char *zone; /* NULL if the site does not exist */
    int64_t retention_ms;
    uint64_t exclude;
    uint64_t reserved[4];
} tallis_visits_report;

typedef void tallis_visits_report_fn(void *context, const tallis_error *error,
                                     const tallis_visits_report *report);

/* The report is yours to free; on failure *report is NULL. A missing site has no rows. The days are
 * read together but are not one snapshot. */
TALLIS_API tallis_status tallis_visits_report_get(tallis_client *client, const char *site,
                                                  const tallis_visits_query *query,
                                                  tallis_visits_report **report,
                                                  tallis_error *error);

TALLIS_API tallis_status tallis_visits_report_get_async(tallis_client *client, const char *site,
                                                        const tallis_visits_query *query,
                                                        tallis_visits_report_fn *callback,
                                                        void *context, tallis_error *error);

TALLIS_API void tallis_visits_report_free(tallis_visits_report *report); /* accepts NULL */

/* Importing access logs. Each line is a view, and its client is the visitor.
 *
 * A site recognises the lines that it has counted, wherever they occur in the input, whatever
 * became of earlier imports and whichever others are running. So after any failure, import the log
 * again. Input that overlaps what is counted in a way that cannot be worked out gives
 * TALLIS_INVALID. A failure's status tells of the step that
 * failed, and the totals tell what the earlier ones counted. docs/visits.md has the details.
 *
 * These calls may block for several round trips, each with the client's timeout. When the calling
 * thread's cancel token fires, they give TALLIS_CANCELLED. A site is created only when a line of
 * its log has been read. */

typedef struct tallis_visits_totals {
    size_t size;
    uint64_t lines;            /* that were read as views */
    uint64_t counted;          /* of them, by this import */
    uint64_t expired;          /* of them, left out as past the site's retention */
    uint64_t unreadable;       /* lines whose time or client could not be told */
    uint64_t first_unreadable; /* its line number, from 1 */

    /* Other lines that are not views. One that is of several kinds counts as the first. */
    uint64_t other_hosts;
    uint64_t assets;
    uint64_t bots;
    uint64_t errors;

    uint64_t unchecked; /* views that lacked the path, agent or status that `exclude` needs */

    /* Views that equal earlier lines of the same input, and may be a copy of them. They were taken
     * as requests of their own, since the log could have them by coincidence. */
    uint64_t doubtful;

    /* Most lines carry a forwarded address that was not used, as they do behind a CDN. */
    bool forwarded_unused;
} tallis_visits_totals;

/* How far one file has got. Everything in it is borrowed until the callback returns. */
struct tallis_visits_progress {
    size_t size;
    const char *name;   /* the path, or "standard input" */
    uint64_t position;  /* bytes taken from the file */
    uint64_t file_size; /* 0 for a pipe */
    const tallis_visits_totals *totals;
    bool ended;                /* this is the last report of this reading of the file */
    const tallis_error *error; /* what ended it early or what a follower is waiting out, or NULL */
};

/* Imports files, which may be gzipped or in UTF-16. The path "-" is standard input, and the lines
 * of a pipe are counted within a second. A bad file, such as one with lines but no readable one,
 * does not stop the others, and the call then fails as the last such file did. `totals` may be
 * NULL; otherwise set its size, and it gets the sum over all files even after a failure.
 * `on_progress` runs on the calling thread, several times a second unless a round trip takes
 * longer.
 *
 * With `follow`, the call goes on counting what is added to the files until it is cancelled. It
 * outlasts rotation and any outage of the server, and it catches up on rotated files beside each
 * path, such as access.log.1, if it missed some of their lines. */
TALLIS_API tallis_status tallis_visits_import_files(tallis_client *client, const char *site,
                                                    const char *const *paths, size_t count,
                                                    const tallis_visits_options *options,
                                                    tallis_visits_totals *totals,
                                                    tallis_error *error);

/* The import of one log whose text you supply. One thread may use it at a time. Once a call on it
 * has failed, the rest fail in the same way. */
typedef struct tallis_visits_import tallis_visits_import;

/* The import is yours to close, before or after the client; on failure *import is NULL. */
TALLIS_API tallis_status tallis_visits_import_open(tallis_client *client, const char *site,
                                                   const tallis_visits_options *options,
                                                   tallis_visits_import **import,
                                                   tallis_error *error);

/* Takes the next piece of the log, which may end anywhere. Lines are counted in large batches,
 * which go on in the background. */
TALLIS_API tallis_status tallis_visits_import_write(tallis_visits_import *import, const void *data,
                                                    size_t size, tallis_error *error);

/* Counts the whole lines so far, for a log that is still being written. The last few wait for more
 * if they may be ones that the site has counted. */
TALLIS_API tallis_status tallis_visits_import_flush(tallis_visits_import *import,
                                                    tallis_error *error);

/* Ends the log and counts the rest, including a last line with no newline. */
TALLIS_API tallis_status tallis_visits_import_finish(tallis_visits_import *import,
                                                     tallis_error *error);

/* Fills in the totals, which are up to date after a flush or the finish. Set totals->size first. */
TALLIS_API void tallis_visits_import_totals_get(const tallis_visits_import *import,
                                                tallis_visits_totals *totals);

/* Frees the import. Lines since the last flush may be left for a later one. NULL is accepted. */
TALLIS_API void tallis_visits_import_close(tallis_visits_import *import);

#ifdef __cplusplus
}
#endif

#endif
