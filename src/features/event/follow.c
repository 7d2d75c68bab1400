/* Following a counter: waiting until an event has been applied, and watching the value. Both read
 * again whenever a worker announces a step, and now and then in case an announcement is missed. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/arguments.h"
#include "features/event/event.h"
#include "runtime/wait.h"
#include "scripts.h"

/* While no worker announces a step, the pause between reads doubles from the first of these to the
 * second. */
#define FIRST_PAUSE (50 * TL_MS)
#define LONGEST_PAUSE TL_SECOND

/* What a wait and a watcher have in common. */
typedef struct follower {
    tl_wait wait;
    const char *name;
    tl_time pause;
    tl_time next_read;
    int64_t value;
    tallis_error failure; /* of the latest read */
} follower;

/* Makes a zeroed struct of `size` bytes that starts with a follower, and has the name after it. */
static void *follower_new(tallis_client *client, size_t size, const char *name,
                          tallis_status *status, tallis_error *error)
{
    tl_slice checked = {0};
    *status = tl_name_check(name, &checked, error);
    if (*status == TALLIS_OK)
        *status = tl_client_check(client, error);
    if (*status != TALLIS_OK)
        return NULL;
    follower *made = calloc(1, size + checked.size + 1);
    if (!made) {
        *status = tl_fail_memory(error);
        return NULL;
    }
    made->name = memcpy((char *)made + size, checked.data, checked.size);
    made->wait.deadline = TL_NEVER;
    return made;
}

static void sleep_until_next_read(follower *self)
{
    tl_time now = tl_now();
    if (now >= self->next_read)
        self->pause = TL_MIN(TL_MAX(2 * self->pause, FIRST_PAUSE), LONGEST_PAUSE);
    self->next_read = now + self->pause;
    tl_wait_sleep(&self->wait, self->next_read);
}

/* Workers announce their steps on a channel that is named like the stream. */
static void listen_and_sleep(follower *self, const tl_op *read)
{
    tl_buffer channel = {0};
    tl_event_key(&channel, tl_op_client(read), TL_EVENT_STREAM, read->key);
    if (!channel.failed)
        tl_wait_listen(&self->wait, tl_buffer_slice(&channel));
    tl_buffer_free(&channel);
    sleep_until_next_read(self);
}

/* Asking what became of an event. */

enum {
    FATE_WEIGHT = 6
};

/* The first four are the numbers of event_fate.lua. */
typedef enum fate {
    WAITING,   /* in the queue */
    TAKEN,     /* by a worker, which applied it */
    FORGOTTEN, /* taken, but so many were rejected since that it may have been too */
    MISSING,   /* neither queued nor taken */
    REJECTED   /* taken, and set aside */
} fate;

typedef struct fate_op {
    tl_op op;
    tallis_event_id id;
    fate fate;
    int64_t value;
} fate_op;

typedef struct id_text {
    char text[sizeof "18446744073709551615-18446744073709551615"];
} id_text;

static id_text show_entry(const tallis_event_id *id)
{
    id_text shown;
    snprintf(shown.text, sizeof shown.text, "%" PRIu64 "-%" PRIu64, id->time_ms, id->sequence);
    return shown;
}

static bool joins(const tl_group *group, const tl_op *op)
{
    const tallis_event_id *first = &((const fate_op *)group->first)->id;
    const tallis_event_id *id = &((const fate_op *)op)->id;
    return id->time_ms == first->time_ms && id->sequence == first->sequence;
}

static void encode(const tl_group *group, tl_request *request)
{
    id_text entry = show_entry(&((const fate_op *)group->first)->id);
    tl_event_declare(request, group->first, TL_EVENT_COUNTER, TL_EVENT_REJECTIONS);
    tl_pack_bytes(&request->args, tl_text(entry.text));
}

/* Whether the packed array has this index. */
static bool has_index(tl_unpack indexes, uint64_t index)
{
    for (size_t left = tl_unpack_array(&indexes); left > 0; left--) {
        if ((uint64_t)tl_unpack_int(&indexes) == index)
            return true;
    }
    return false;
}

static void decode(const tl_group *group, tl_unpack *result)
{
    tl_unpack_array(result);
    fate of_entry = (fate)tl_unpack_int(result);
    int64_t value = tl_unpack_int(result);
    tl_unpack rejected = tl_unpack_value(result);
    TL_EACH (fate_op, read, group) {
        read->fate = has_index(rejected, read->id.index) ? REJECTED : of_entry;
        read->value = value;
    }
}

static const tl_kind fate_kind = {
    .size = sizeof(fate_op),
    .feature = TL_FEATURE_EVENT,
    .flags = TL_KEEPS_PERSISTENT,
    .joins = joins,
    .script = &tl_script_event_fate,
    .encode = encode,
    .decode = decode,
};

/* Waiting for an event. */

typedef struct event_wait {
    follower follower;
    tallis_event_id id;
} event_wait;

static tl_op *ask_fate(tl_wait *wait)
{
    event_wait *self = (event_wait *)wait;
    tallis_status status;
    fate_op *read = tl_op_new(wait->handle.client, &fate_kind, self->follower.name, &status,
                              &self->follower.failure);
    if (!read) {
        sleep_until_next_read(&self->follower);
        return NULL;
    }
    read->id = self->id;
    read->op.weight = FATE_WEIGHT;
    return &read->op;
}

static tallis_status status_of_fate(const event_wait *self, fate found, tallis_error *error)
{
    static const struct {
        tallis_status status;
        const char *words;
    } failures[] = {
        [WAITING] = {TALLIS_TIMED_OUT, "is still queued; is a worker running?"},
        [FORGOTTEN] = {TALLIS_OUTCOME_UNKNOWN, "may be among rejections that are no longer kept"},
        [MISSING] = {TALLIS_LOST, "is not in the queue, and no worker took it"},
        [REJECTED] = {TALLIS_OVERFLOW,
                      "was rejected: the counter would overflow, or it was malformed"},
    };
    if (found == TAKEN || found >= TL_COUNT(failures))
        return TALLIS_OK;
    return tl_fail(error, failures[found].status, "event %s of '%.*s' %s",
                   show_entry(&self->id).text, TL_SHOW_NAME(tl_text(self->follower.name)),
                   failures[found].words);
}

static void judge_fate(tl_wait *wait, tl_op *op)
{
    follower *self = (follower *)wait;
    const fate_op *read = (const fate_op *)op;
    if (wait->has_ended)
        return;
    tallis_status status = tl_op_result(op, &self->failure);
    if (status == TALLIS_OK) {
        self->value = read->value;
        status = status_of_fate((event_wait *)wait, read->fate, &self->failure);
    }
    if (status != TALLIS_TIMED_OUT && status != TALLIS_UNAVAILABLE)
        tl_wait_end(wait, status == TALLIS_OK ? NULL : &self->failure);
    else if (tl_now() < wait->deadline)
        listen_and_sleep(self, op);
}

/* The wait fails for the reason that its latest read found: the event is still queued, or no server
 * answered. */
static void expire(tl_wait *wait)
{
    tl_wait_end(wait, &((follower *)wait)->failure);
}

static void notify(tl_wait *wait, const tallis_error *error)
{
    ((tallis_int_fn *)wait->callback)(wait->context, error, ((follower *)wait)->value);
}

static const tl_wait_type wait_type = {
    .attempt = ask_fate, .judge = judge_fate, .expire = expire, .notify = notify};

static follower *new_wait(tallis_client *client, const char *name, const tallis_event_id *id,
                          int64_t wait_ms, tallis_status *status, tallis_error *error)
{
    tl_time deadline = TL_NEVER;
    *status = id ? tl_wait_check(wait_ms, &deadline, error)
                 : tl_fail(error, TALLIS_INVALID, "the event's id is NULL");
    event_wait *made =
        *status == TALLIS_OK ? follower_new(client, sizeof *made, name, status, error) : NULL;
    if (!made)
        return NULL;
    made->id = *id;
    made->follower.wait.deadline = deadline;
    return &made->follower;
}

tallis_status tallis_event_wait(tallis_client *client, const char *name, const tallis_event_id *id,
                                int64_t wait_ms, int64_t *value, tallis_error *error)
{
    tallis_status status;
    follower *made = new_wait(client, name, id, wait_ms, &status, error);
    if (!made || (status = tl_wait_block(&made->wait, client, &wait_type, error)) != TALLIS_OK)
        return status;
    if (value)
        *value = made->value;
    tl_handle_lock_and_free(&made->wait.handle);
    return TALLIS_OK;
}

tallis_status tallis_event_wait_async(tallis_client *client, const char *name,
                                      const tallis_event_id *id, int64_t wait_ms,
                                      tallis_int_fn *callback, void *context, tallis_error *error)
{
    tallis_status status;
    follower *made = new_wait(client, name, id, wait_ms, &status, error);
    return made ? tl_wait_submit(&made->wait, client, &wait_type, (tl_callback *)callback, context,
                                 error)
                : status;
}

/* Watching the value. Only the latest news waits for the callback, so a slow one costs no memory.
 */

struct tallis_event_watcher {
    follower follower;
    tallis_int_fn *callback;
    void *context;
    bool has_read;
    bool has_news;
};

/* A value that was read before the watcher was opened is passed on at its first try. */
static tl_op *ask_value(tl_wait *wait)
{
    follower *self = (follower *)wait;
    if (((tallis_event_watcher *)wait)->has_news)
        tl_handle_notify(&wait->handle);
    tallis_status status;
    tl_event_status *read = tl_event_status_new(wait->handle.client, self->name, &status, NULL);
    if (!read)
        sleep_until_next_read(self);
    return (tl_op *)read;
}

static void judge_value(tl_wait *wait, tl_op *op)
{
    tallis_event_watcher *watcher = (tallis_event_watcher *)wait;
    follower *self = &watcher->follower;
    int64_t value = ((const tl_event_status *)op)->info.value;
    if (wait->has_ended)
        return;
    if (!watcher->has_read || op->status != self->failure.status ||
        (op->status == TALLIS_OK && value != self->value)) {
        self->failure.status = tl_op_result(op, &self->failure);
        self->value = value;
        watcher->has_read = watcher->has_news = true;
        tl_handle_notify(&wait->handle);
    }
    listen_and_sleep(self, op);
}

static bool deliver(tl_handle *handle)
{
    tallis_event_watcher *watcher = (tallis_event_watcher *)handle;
    tl_client_lock(handle->client);
    bool is_due = watcher->has_news && !watcher->follower.wait.has_ended;
    tallis_error failure = watcher->follower.failure;
    int64_t value = watcher->follower.value;
    watcher->has_news = false;
    tl_client_unlock(handle->client);
    if (is_due)
        watcher->callback(watcher->context, tl_failure_in(&failure), value);
    return is_due;
}

/* `first_value` is NULL unless the caller has already read the counter. */
static tallis_status watch(tallis_client *client, const char *name, const int64_t *first_value,
                           tallis_int_fn *callback, void *context, tallis_event_watcher **watcher,
                           tallis_error *error)
{
    static const tl_wait_type type = {
        .handle.deliver = deliver, .attempt = ask_value, .judge = judge_value};
    if (!watcher || !callback)
        return tl_fail(error, TALLIS_INVALID, "the callback or the watcher's pointer is NULL");

    /* The user has the handle before the first callback, which may already want to unwatch. */
    tallis_status status;
    tallis_event_watcher *made = *watcher =
        follower_new(client, sizeof *made, name, &status, error);
    if (!made)
        return status;
    made->callback = callback;
    made->context = context;
    made->has_read = made->has_news = first_value != NULL;
    made->follower.value = first_value ? *first_value : 0;
    status = tl_wait_follow(&made->follower.wait, client, &type, error);
    if (status != TALLIS_OK)
        *watcher = NULL;
    return status;
}

tallis_status tallis_event_watch(tallis_client *client, const char *name, tallis_int_fn *callback,
                                 void *context, tallis_event_watcher **watcher, tallis_error *error)
{
    if (watcher)
        *watcher = NULL;
    tallis_event_info info = {.size = sizeof info};
    tallis_status status = tallis_event_status(client, name, &info, error);
    return status == TALLIS_OK ? watch(client, name, &info.value, callback, context, watcher, error)
                               : status;
}

tallis_status tallis_event_watch_async(tallis_client *client, const char *name,
                                       tallis_int_fn *callback, void *context,
                                       tallis_event_watcher **watcher, tallis_error *error)
{
    if (watcher)
        *watcher = NULL;
    return watch(client, name, NULL, callback, context, watcher, error);
}

void tallis_event_unwatch(tallis_event_watcher *watcher)
{
    tl_handle *handle = (tl_handle *)watcher;
    if (!tl_handle_lock_to_free(handle))
        return;
    tallis_client *client = handle->client;
    tl_wait_end(&watcher->follower.wait, NULL);
    tl_handle_await_delivery(handle);
    tl_handle_free(handle);
    tl_client_unlock(client);
}
