/* What features need of the client, besides running ops. */
#ifndef TL_RUNTIME_CLIENT_H
#define TL_RUNTIME_CLIENT_H

#include <tallis/client.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/task.h"
#include "base/zone.h"
#include "route/router.h"
#include "runtime/callbacks.h"

/* Refuses a NULL client, one that was inherited through fork(), and one that has closed. */
tallis_status tl_client_check(const tallis_client *client, tallis_error *error);

const tl_settings *tl_client_settings(const tallis_client *client);

/* For a feature that lists the primaries or needs a connection of its own. */
tl_router *tl_client_router(const tallis_client *client);

/* Random, and unique to this client. */
tl_slice tl_client_id(const tallis_client *client);

/* Whether keys in different slots need separate ops, as on a Cluster or a sharded database. Known
 * by the time any kind's function runs. */
bool tl_client_is_cluster(const tallis_client *client);

/* Gives a time zone, which lasts until the client closes. NULL means UTC. Only the first call for a
 * name reads a file. */
tallis_status tl_client_zone(tallis_client *client, const char *name, const tl_zone **zone,
                             tallis_error *error);

/* Whether the program has an event loop, so that only a blocking call may block. */
bool tl_client_has_event_loop(const tallis_client *client);

/* Whether tallis_close() has begun. */
bool tl_client_is_closing(const tallis_client *client);

#define tl_fail_closing(error) tl_fail(error, TALLIS_CANCELLED, "the client is closing")

/* The client's one mutex, which guards its handles, waits and timers, and whatever features keep
 * with them. Ordinary calls never take it. Hold it briefly, and never around users' code or
 * tl_call(). Unlocking frees a client that is closed and has lost its last handle. */
void tl_client_lock(tallis_client *client);
void tl_client_unlock(tallis_client *client);

/* Wait on and signal the client's condition variable. The wait needs the mutex, and returns false
 * once the deadline has passed. */
bool tl_client_await(tallis_client *client, tl_time deadline);
void tl_client_signal(tallis_client *client);

/* Runs the task with the completions, after those that were posted before it. Any thread may call
 * this under any lock, on behalf of a handle that is open or an op that was submitted. */
void tl_task_post(tallis_client *client, tl_task *task);

/* Waits until the tasks that were posted have run, unless this thread would have to run them. */
void tl_tasks_await(tallis_client *client);

bool tl_on_callback_thread(const tallis_client *client);

/* Queues a line for the log hook. Any thread may call it under any lock, and it does not block. */
TL_PRINTF(3, 4) void tl_log(tallis_client *client, tallis_log_level level, const char *format, ...);

/* Counts a limiter's decision in the metrics if it is a refusal or degraded. Any thread may call
 * it. */
void tl_metrics_count_decision(tallis_client *client, bool allowed, bool degraded);

/* Logs a failure that no caller will see, and keeps it for the next flush to report. */
void tl_client_report(tallis_client *client, const tallis_error *failure);

#endif
