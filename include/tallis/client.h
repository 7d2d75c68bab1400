/* The client: one per process and server, shared by all threads. */
#ifndef TALLIS_CLIENT_H
#define TALLIS_CLIENT_H

#include <tallis/common.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tallis_log_level {
    TALLIS_LOG_INFO,    /* a recovery or a change of topology */
    TALLIS_LOG_WARNING, /* a fault that the client is working around */
    TALLIS_LOG_ERROR    /* a failure that no caller was there to see */
} tallis_log_level;

/* Runs on the callback thread, so it may block and may call the library. */
typedef void tallis_log_fn(void *context, tallis_log_level level, const char *message);

typedef struct tallis_options {
    size_t size;
    /* Credentials for a URL that has none. They default to the environment's TALLIS_USER,
     * TALLIS_PASSWORD and TALLIS_SENTINEL_PASSWORD. */
    const char *user;
    const char *password;
    const char *sentinel_password;
    int64_t timeout_ms; /* for a URL with no `timeout`; the default is 5000 */
    bool lazy;          /* connect at the first call, so that opening needs no server */
    tallis_log_fn *log;
    void *log_context;
} tallis_options;

typedef struct tallis_stats {
    size_t size;
    uint64_t operations; /* calls that went to a server or tried to */
    uint64_t batches;    /* requests that carried them */
    uint64_t retries;    /* batches sent again */
    uint64_t reconnects; /* connections that replaced a lost one */
} tallis_stats;

/* Connects to the server at `url`, which docs/deployment.md describes. The client is yours to
 * close; on failure *client is NULL. */
TALLIS_API tallis_status tallis_open(tallis_client **client, const char *url, tallis_error *error);

TALLIS_API tallis_status tallis_open_with(tallis_client **client, const char *url,
                                          const tallis_options *options, tallis_error *error);

/* Writes what is buffered, and waits until earlier asynchronous calls have called back (in a
 * callback it only writes). Fails if, since the last flush, a buffered write or a call with no
 * callback has failed. */
TALLIS_API tallis_status tallis_flush(tallis_client *client, tallis_error *error);

/* Flushes, closes the handles made from the client, and frees it even if the flush fails. No other
 * thread may be using it, and a callback may not close it. It waits for running callbacks and
 * handlers, whose own waits for a lock, a permit, an event, a message, a drain or a sweep end with
 * TALLIS_CANCELLED. NULL is accepted. In a forked child it does nothing, which leaves the parent's
 * connections and locks alone. */
TALLIS_API tallis_status tallis_close(tallis_client *client, tallis_error *error);

/* Fills in the totals since the client was opened. Set stats->size first. */
TALLIS_API void tallis_stats_get(const tallis_client *client, tallis_stats *stats);

#ifdef __cplusplus
}
#endif

#endif
