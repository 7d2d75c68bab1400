/* Visits: a site's page views and unique visitors by hour, day and month.
 *
 * Views are exact, and visitors are HyperLogLog estimates as in <tallis/uv.h>. Any number of hosts
 * may feed one site at once. Its first write fixes its time zone and its retention. Times run from
 * 1970 to 9999.
 */
#ifndef TALLIS_VISITS_H
#define TALLIS_VISITS_H

#include <tallis/common.h>

#ifdef __cplusplus
extern "C" {
#endif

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
    TALLIS_VISITS_DAY,
    TALLIS_VISITS_HOUR,
    TALLIS_VISITS_MONTH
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
} tallis_visits_row;

typedef struct tallis_visits_report {
    const tallis_visits_row *rows; /* the periods that have views, in order */
    size_t count;
    int64_t views;
    int64_t visitors; /* over the whole range, so one who came in several periods counts once */
    const char *zone; /* NULL if the site does not exist */
    int64_t retention_ms;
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

/* The import of one access log in Common or Combined Log Format, read from its first line. Each
 * line is a view, and its client address is the visitor.
 *
 * The site knows logs by their content, and counts only the lines that it has not counted before,
 * whatever became of earlier imports and whichever others are running. So after any failure, import
 * the log again. A failure's status tells of the step that failed, and the totals tell what the
 * earlier ones counted. docs/visits.md has the details.
 *
 * One thread may use an import at a time. Its calls may block for several round trips, each with
 * the client's timeout. Once one has failed, the rest fail in the same way. */
typedef struct tallis_visits_import tallis_visits_import;

typedef struct tallis_visits_totals {
    size_t size;
    uint64_t lines;            /* that were read as views */
    uint64_t counted;          /* of them, by this import */
    uint64_t expired;          /* of them, left out as past the site's retention */
    uint64_t unreadable;       /* other lines, apart from blank ones */
    uint64_t first_unreadable; /* its line number, from 1 */
} tallis_visits_totals;

/* Of the options, `zone` and `retention_ms` apply. The site is created only when it gets a view.
 * The import is yours to close; on failure *import is NULL. */
TALLIS_API tallis_status tallis_visits_import_open(tallis_client *client, const char *site,
                                                   const tallis_visits_options *options,
                                                   tallis_visits_import **import,
                                                   tallis_error *error);

/* Takes the next piece of the log, which may end anywhere. Lines are counted in large batches,
 * which go on in the background. */
TALLIS_API tallis_status tallis_visits_import_write(tallis_visits_import *import, const void *data,
                                                    size_t size, tallis_error *error);

/* Counts the whole lines so far, for a log that is still being written. */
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
