#include "runtime/consumer.h"

#include <assert.h>
#include <stdlib.h>
#include <uthash.h>
#include <utlist.h>

#include "runtime/listing.h"

#define RETRY_PAUSE (500 * TL_MS)
#define LOG_INTERVAL TL_SECOND

/* Polling takes at most a tenth of the server's time, and slows down while it finds nothing, since
 * a rented server bills each command. With reports, a discovery is only a rare precaution. */
enum {
    POLLING_SHARE = 10,
    POLLS_BEFORE_BACKING_OFF = 5,
    PRECAUTION_FACTOR = 300
};
#define POLLING_PAUSE (200 * TL_MS)
#define LONGEST_POLLING_PAUSE (5 * TL_SECOND)
#define IDLE_STEP_COST (20 * TL_US)
#define PAUSE_AFTER_REFUSAL (30 * TL_SECOND)

typedef enum source_state {
    IDLE, /* until its key changes or its timer fires */
    READY,
    RUNNING,
    STALE, /* running, and its key has changed since the step began */
    GATHERING
} source_state;

struct tl_source {
    UT_hash_handle hh;
    tl_consumer *consumer;
    source_state state;
    bool is_logged; /* its present run of failures */
    tl_timer timer;
    tl_source *prev; /* among those that are ready, or gathering */
    tl_source *next;
    char key[];
};

/* A wait until the consumer has done all the work that was there when the wait began. It ends when
 * no step is running and a discovery that began after it has finished, so that no source can have
 * been missed. */
typedef struct tl_drain {
    tl_wait wait;
    uint64_t discovery;
    tallis_error failure; /* of one source, which does not keep the others from being drained */
} tl_drain;

static const tl_consumer_type *type_of(const tl_consumer *consumer)
{
    return (const tl_consumer_type *)consumer->handle.type;
}

static void proceed(tl_consumer *consumer);

/* Sources. */

static tl_source *find(const tl_consumer *consumer, tl_slice key)
{
    tl_source *source = NULL;
    HASH_FIND(hh, consumer->sources, key.data, (unsigned)key.size, source);
    return source;
}

static void make_ready(tl_source *source)
{
    tl_timer_stop(source->consumer->handle.client, &source->timer);
    source->state = READY;
    DL_APPEND(source->consumer->ready, source);
}

/* Notes that the source may have new work. */
static void mark(tl_source *source)
{
    if (source->state == IDLE)
        make_ready(source);
    else if (source->state == RUNNING)
        source->state = STALE;
}

static void on_due(void *context)
{
    tl_source *source = context;
    mark(source);
    proceed(source->consumer);
}

static tl_source *find_or_add(tl_consumer *consumer, tl_slice key)
{
    tl_source *source = find(consumer, key);
    if (source || !(source = malloc(sizeof *source + key.size)))
        return source;
    *source = (tl_source){.consumer = consumer, .timer = {.fire = on_due, .context = source}};
    memcpy(source->key, key.data, key.size);
    HASH_ADD_KEYPTR(hh, consumer->sources, source->key, (unsigned)key.size, source);
    if (source->hh.tbl)
        return source;
    free(source);
    return NULL;
}

static void rest(tl_source *source, tl_time due)
{
    tl_consumer *consumer = source->consumer;
    source->state = IDLE;
    if (due != 0) {
        tl_timer_start(consumer->handle.client, &source->timer, due);
    } else if (consumer->serves_all) {
        HASH_DELETE(hh, consumer->sources, source);
        free(source);
    }
}

/* A step costs the server about as much for one item as for a hundred. A quiet source is served at
 * once, but busy ones gather work for long enough to leave most of the server's time to producers.
 * They wait at most a quarter of a second, or up to a second if there are thousands of them. */
static tl_time gathering_time(int64_t sources)
{
    if (sources > 2500)
        return TL_MIN(sources * 100 * TL_US, TL_SECOND);
    return TL_MIN(TL_MAX(sources * 200 * TL_US, TL_MS), 250 * TL_MS);
}

static void gather(tl_source *source)
{
    tl_consumer *consumer = source->consumer;
    if (consumer->gathering.count++ == 0)
        consumer->gathering.since = tl_now();
    source->state = GATHERING;
    DL_APPEND(consumer->gathering.sources, source);
    tl_timer_start(consumer->handle.client, &consumer->gathering.timer,
                   consumer->gathering.since + gathering_time(consumer->gathering.count));
}

static void end_gathering(void *context)
{
    tl_consumer *consumer = context;
    for (tl_source *source = consumer->gathering.sources; source; source = source->next)
        source->state = READY;
    DL_CONCAT(consumer->ready, consumer->gathering.sources);
    consumer->gathering.sources = NULL;
    consumer->gathering.count = 0;
    proceed(consumer);
}

/* Steps. */

bool tl_consumer_may_log(tl_consumer *consumer)
{
    tl_time now = tl_now();
    if (now < consumer->quiet_until)
        return false;
    consumer->quiet_until = now + LOG_INTERVAL;
    return true;
}

/* Tells the drains of a failure, and logs it unless `is_logged`. Returns whether it has been logged
 * by now. */
static bool report(tl_consumer *consumer, const tallis_error *failure, bool is_logged)
{
    for (tl_wait *wait = consumer->drains.first, *next = NULL; wait; wait = next) {
        next = wait->next_waiter;
        ((tl_drain *)wait)->failure = *failure;
        if (failure->status != TALLIS_WRONG_TYPE && failure->status != TALLIS_LOST)
            tl_wait_end(wait, failure);
    }
    if (is_logged || !tl_consumer_may_log(consumer))
        return is_logged;
    tl_log(consumer->handle.client, TALLIS_LOG_WARNING, "%s are left waiting: %s",
           type_of(consumer)->work, failure->message);
    return true;
}

static void retry_later(tl_source *source, const tallis_error *failure)
{
    source->is_logged = report(source->consumer, failure, source->is_logged);
    rest(source, tl_now() + RETRY_PAUSE);
}

static const tallis_error out_of_memory = {TALLIS_NO_RESOURCES, "out of memory"};

static void schedule_next(tl_source *source, tl_step_outcome outcome)
{
    tl_consumer *consumer = source->consumer;
    source->is_logged = false;
    if (outcome.did_work)
        consumer->discovery.fruitless = 0;
    if (outcome.was_skipped) {
        source->state = READY;
        DL_PREPEND(consumer->ready, source);
    } else if (outcome.did_work && !outcome.has_more && !outcome.is_prompt &&
               !consumer->drains.first) {
        gather(source);
    } else if (outcome.has_more || source->state == STALE) {
        make_ready(source);
    } else {
        rest(source, outcome.due);
    }
}

static void finish_step(tl_handle *handle, tl_op *step)
{
    tl_consumer *consumer = (tl_consumer *)handle;
    tl_source *source = find(consumer, step->key);
    tallis_error failure;
    consumer->steps--;
    if (tl_op_result(step, &failure) == TALLIS_OK)
        schedule_next(source, type_of(consumer)->judge(consumer, step));
    else
        retry_later(source, &failure);
    if (consumer->has_stopped && consumer->steps == 0 && type_of(consumer)->stopped)
        type_of(consumer)->stopped(consumer);
    proceed(consumer);
}

/* Every change ends with this, which starts the steps that there is room for. */
static void proceed(tl_consumer *consumer)
{
    while (consumer->ready && consumer->steps < consumer->steps_max && !consumer->has_stopped) {
        tl_source *source = consumer->ready;
        assert(source->next || source->prev == source);
        DL_DELETE(consumer->ready, source);
        tl_time due = type_of(consumer)->next_step ? type_of(consumer)->next_step(consumer) : 0;
        if (due != 0 && due > tl_now()) {
            rest(source, due == TL_NEVER ? 0 : due);
            continue;
        }
        source->state = RUNNING;
        tl_op *step = type_of(consumer)->step(consumer, (tl_slice){source->key, source->hh.keylen});
        if (!step) {
            retry_later(source, &out_of_memory);
            continue;
        }
        consumer->steps++;
        tl_handle_launch(&consumer->handle, step, finish_step);
    }

    tl_drain *drain = NULL;
    while ((drain = (tl_drain *)consumer->drains.first) && consumer->steps == 0 &&
           drain->discovery <= consumer->discovery.finished)
        tl_wait_end(&drain->wait, tl_failure_in(&drain->failure));
}

void tl_consumer_wake(tl_consumer *consumer)
{
    for (tl_source *source = consumer->sources; source; source = source->hh.next)
        mark(source);
    proceed(consumer);
}

/* Reports of changed keys. These run without the mutex. */

static void want_discovery(void *context);

static void notice_key(void *context, tl_slice watched)
{
    tl_consumer *consumer = context;
    tallis_client *client = consumer->handle.client;
    tl_buffer key = {0};
    bool belongs = type_of(consumer)->source_of(&key, client, watched);
    tl_client_lock(client);
    tl_source *source = NULL;
    if (belongs && consumer->serves_all)
        source = find_or_add(consumer, tl_buffer_slice(&key));
    else if (belongs)
        source = find(consumer, tl_buffer_slice(&key));
    if (source)
        mark(source);
    else if (key.failed || (belongs && consumer->serves_all))
        report(consumer, &out_of_memory, false);
    proceed(consumer);
    tl_client_unlock(client);
    tl_buffer_free(&key);
}

static void on_changed_key(void *context, tl_slice key, tl_slice payload)
{
    (void)payload;
    notice_key(context, key);
}

/* Needs the mutex. */
static void unsubscribe(tl_consumer *consumer)
{
    if (consumer->reports.subscription)
        tl_unsubscribe(consumer->reports.subscription);
    consumer->reports.subscription = NULL;
}

static void on_notice(void *context, tl_notice notice, const tallis_error *cause)
{
    tl_consumer *consumer = context;
    tallis_client *client = consumer->handle.client;
    tl_client_lock(client);
    consumer->reports.is_heard = notice == TL_NOTICE_CONFIRMED || notice == TL_NOTICE_GAP;
    if (notice == TL_NOTICE_REFUSED) {
        if (consumer->reports.refused_at == 0)
            tl_log(client, TALLIS_LOG_WARNING,
                   "workers will poll for %s, since the server will not push them: %s",
                   type_of(consumer)->work, cause->message);
        consumer->reports.refused_at = tl_now();
        unsubscribe(consumer);
    }
    want_discovery(consumer);
    tl_client_unlock(client);
}

/* Discoveries. */

/* If this fails the consumer polls, and tries again at its next discovery. */
static void subscribe(tl_consumer *consumer)
{
    static const tl_subscription_type type = {
        .message = on_changed_key, .notice = on_notice, .ended = tl_handle_lock_and_release};
    tl_time refused_at = consumer->reports.refused_at;
    if (consumer->reports.subscription ||
        (refused_at != 0 && tl_now() < refused_at + PAUSE_AFTER_REFUSAL))
        return;
    tallis_status status;
    tl_subscriber *subscriber = tl_subscriber_of(consumer->handle.client, &status, NULL);
    if (subscriber &&
        tl_subscribe(subscriber, TL_CHANNEL_KEYS, tl_buffer_slice(&consumer->stem), &type, consumer,
                     &consumer->reports.subscription, NULL) == TALLIS_OK)
        tl_handle_retain(&consumer->handle);
}

static tl_time pause_before_discovery(const tl_consumer *consumer, bool has_failed)
{
    tl_time least = TL_MAX(POLLING_PAUSE, POLLING_SHARE * consumer->discovery.cost);
    if (consumer->reports.is_heard && !has_failed)
        return PRECAUTION_FACTOR * least;
    tl_time backed_off = POLLING_PAUSE * consumer->discovery.fruitless / POLLS_BEFORE_BACKING_OFF;
    return TL_MAX(least, TL_MIN(backed_off, LONGEST_POLLING_PAUSE));
}

static void finish_discovery(tl_consumer *consumer, const tallis_error *failure)
{
    consumer->discovery.finished++;
    if (consumer->has_stopped)
        return;
    if (failure)
        report(consumer, failure, false);
    tl_time pause =
        consumer->discovery.is_wanted ? 0 : pause_before_discovery(consumer, failure != NULL);
    tl_timer_start(consumer->handle.client, &consumer->discovery.timer, tl_now() + pause);
    proceed(consumer);
}

static bool on_key_found(void *context, tl_slice key)
{
    tl_consumer *consumer = context;
    if (key.size > 0)
        notice_key(consumer, key);
    tl_client_lock(consumer->handle.client);
    bool goes_on = !consumer->has_stopped;
    tl_client_unlock(consumer->handle.client);
    return goes_on;
}

static void scan_for_sources(tl_pool_task *pool_task)
{
    tl_consumer *consumer = (tl_consumer *)pool_task->handle;
    tallis_client *client = consumer->handle.client;
    tl_time began = tl_now();
    tallis_error failure;
    tallis_status status =
        tl_list_keys(client, tl_buffer_slice(&consumer->stem), on_key_found, consumer, &failure);
    tl_client_lock(client);
    if (status == TALLIS_OK)
        consumer->discovery.cost = tl_now() - began;
    finish_discovery(consumer, status == TALLIS_OK ? NULL : &failure);
    tl_client_unlock(client);
}

static void want_discovery(void *context)
{
    tl_consumer *consumer = context;
    consumer->discovery.is_wanted = consumer->discovery.begun > consumer->discovery.finished;
    if (consumer->discovery.is_wanted || consumer->has_stopped)
        return;
    tl_timer_stop(consumer->handle.client, &consumer->discovery.timer);
    consumer->discovery.begun++;
    consumer->discovery.fruitless++;
    subscribe(consumer);

    tallis_error failure;
    if (!consumer->serves_all) {
        for (tl_source *source = consumer->sources; source; source = source->hh.next)
            mark(source);
        consumer->discovery.cost = (tl_time)HASH_COUNT(consumer->sources) * IDLE_STEP_COST;
        finish_discovery(consumer, NULL);
    } else if (tl_pool_task_start(&consumer->discovery.pool_task, &consumer->handle,
                                  scan_for_sources, &failure) != TALLIS_OK) {
        finish_discovery(consumer, &failure);
    }
}

/* Drains. */

static tl_op *begin_drain(tl_wait *wait)
{
    tl_drain *drain = (tl_drain *)wait;
    tl_consumer *consumer = (tl_consumer *)wait->handle.subject;
    drain->discovery = consumer->discovery.begun + 1;
    if (consumer->has_stopped) {
        tl_wait_fail(wait, TALLIS_CANCELLED, "the workers were stopped");
        return NULL;
    }
    end_gathering(consumer);
    want_discovery(consumer);
    return NULL;
}

tallis_status tl_consumer_drain(tl_consumer *consumer, int64_t wait_ms, tl_form form)
{
    static const tl_wait_type type = {.size = sizeof(tl_drain),
                                      .attempt = begin_drain,
                                      .timeout = "the workers have not finished yet"};
    tl_time deadline = TL_NEVER;
    tallis_status status = tl_wait_lock((tl_handle *)consumer, wait_ms, &deadline, form.error);
    return status == TALLIS_OK
               ? tl_wait_on(&consumer->handle, &consumer->drains, &type, deadline, form)
               : status;
}

/* Starting and stopping. */

bool tl_consumer_add(tl_consumer *consumer, tl_slice source)
{
    return find_or_add(consumer, source) != NULL;
}

tallis_status tl_consumer_start(tl_consumer *consumer, tallis_client *client,
                                const tl_consumer_type *type, tallis_error *error)
{
    tallis_status status = tl_handle_open(&consumer->handle, client, &type->handle, error);
    if (status != TALLIS_OK)
        return status;
    consumer->serves_all = !consumer->sources;
    consumer->gathering.timer = (tl_timer){.fire = end_gathering, .context = consumer};
    consumer->discovery.timer = (tl_timer){.fire = want_discovery, .context = consumer};
    want_discovery(consumer);
    return TALLIS_OK;
}

void tl_consumer_stop(tl_consumer *consumer)
{
    if (consumer->has_stopped)
        return;
    consumer->has_stopped = true;
    unsubscribe(consumer);
    while (consumer->drains.first)
        tl_wait_fail(consumer->drains.first, TALLIS_CANCELLED, "the workers were stopped");
    if (consumer->steps == 0 && type_of(consumer)->stopped)
        type_of(consumer)->stopped(consumer);
}

void tl_consumer_destroy(tl_consumer *consumer)
{
    tallis_client *client = consumer->handle.client;
    tl_source *source = consumer->sources;
    HASH_CLEAR(hh, consumer->sources);
    for (tl_source *next = NULL; source; source = next) {
        next = source->hh.next;
        tl_timer_stop(client, &source->timer);
        free(source);
    }
    tl_timer_stop(client, &consumer->gathering.timer);
    tl_timer_stop(client, &consumer->discovery.timer);
    tl_buffer_free(&consumer->stem);
}
