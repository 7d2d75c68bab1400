/* Takes that wait for room. Those with the same name and rules stand in a queue from their start.
 * A wait takes when it is the first, or when it is *cleared*: the latest take left room for it and
 * for all before it. Any other only peeks, to learn whether there can be room in time, and then
 * sleeps. So no wait takes an older one's room, and a permit costs about three calls however many
 * are waiting.
 *
 * When the first asks again, it also asks the server to keep room for it. Otherwise cheaper calls
 * would take each bit of room as it came free. */
#include <stdlib.h>
#include <uthash.h>
#include <utlist.h>

#include "base/arguments.h"
#include "features/limit/limit.h"
#include "runtime/service.h"
#include "runtime/wait.h"

/* A reservation lapses in 3 s (lua/limit_several.lua), so that a crashed waiter holds up nobody. */
#define RESERVATION_RENEWAL (2 * TL_SECOND)

typedef struct permit_wait permit_wait;

typedef struct wait_queue {
    UT_hash_handle hh;
    permit_wait *first;
    permit_wait *hopeful; /* the waits whose first peeks saw room, which others may use up */
    int64_t room;         /* what the latest take left */
    int64_t likely_room;  /* and what the next will probably find */
    int64_t cleared_cost; /* of the waits that are cleared */
    tl_buffer terms;
} wait_queue;

/* A client's queues, under its mutex. */
typedef struct wait_queues {
    tl_service service;
    wait_queue *by_terms;
} wait_queues;

struct permit_wait {
    tl_wait wait;
    tl_limit_check *model; /* of each try; it never runs itself */
    tallis_limit_decision decision;
    int64_t since_us;    /* when it began to wait for room, on the server's clock */
    tallis_error outage; /* why the decision is degraded, if it is */

    wait_queues *queues;
    wait_queue *queue; /* NULL until its first try */
    bool is_cleared;
    bool has_peeked;
    bool awaits_reply;
    tl_time asked_at;
    permit_wait *prev;
    permit_wait *next;
    permit_wait *prev_hopeful; /* NULL unless it is among the hopeful */
    permit_wait *next_hopeful;
};

static void free_queue(wait_queue *queue)
{
    tl_buffer_free(&queue->terms);
    free(queue);
}

/* Returns NULL if there is no memory. */
static wait_queue *queue_for(wait_queues *queues, const tl_limit_check *check)
{
    wait_queue *made = calloc(1, sizeof *made);
    if (!made)
        return NULL;
    tl_buffer *terms = &made->terms;
    tl_buffer_append(terms, check->op.key.data, check->op.key.size + 1);
    tl_buffer_append(terms, &check->algorithm, sizeof check->algorithm);
    tl_buffer_append(terms, tl_op_extra(&check->op), check->rule_count * sizeof(tallis_limit_rule));

    wait_queue *found = NULL;
    if (!terms->failed)
        HASH_FIND(hh, queues->by_terms, terms->data, (unsigned)terms->size, found);
    if (!terms->failed && !found)
        HASH_ADD_KEYPTR(hh, queues->by_terms, terms->data, (unsigned)terms->size, made);
    if (made->hh.tbl)
        return made;
    free_queue(made);
    return found;
}

static void set_cleared(permit_wait *self, bool is_cleared)
{
    if (self->is_cleared != is_cleared)
        self->queue->cleared_cost += is_cleared ? self->model->cost : -self->model->cost;
    self->is_cleared = is_cleared;
}

/* If room that was only likely is not there, a cheaper wait could pass while the one before it is
 * refused. So such a wait does not count on it. */
static bool fits(const permit_wait *self)
{
    const wait_queue *queue = self->queue;
    bool is_cheaper = self->model->cost < self->prev->model->cost;
    return queue->cleared_cost + self->model->cost <=
           (is_cheaper ? queue->room : queue->likely_room);
}

static void drop_hope(permit_wait *self)
{
    if (self->prev_hopeful)
        DL_DELETE2(self->queue->hopeful, self, prev_hopeful, next_hopeful);
    self->prev_hopeful = NULL;
}

/* Returns false if there is no memory. */
static bool join_queue(permit_wait *self)
{
    self->queue = queue_for(self->queues, self->model);
    if (!self->queue)
        return false;
    permit_wait *last = self->queue->first ? self->queue->first->prev : NULL;
    DL_APPEND(self->queue->first, self);
    set_cleared(self, !last || (last->is_cleared && fits(self)));
    return true;
}

/* Once the cleared waits at the front have gone, clears the first and all that fit behind it. */
static void leave_queue(permit_wait *self)
{
    wait_queue *queue = self->queue;
    bool was_first = queue->first == self;
    set_cleared(self, false);
    drop_hope(self);
    DL_DELETE(queue->first, self);
    if (!queue->first) {
        HASH_DELETE(hh, self->queues->by_terms, queue);
        free_queue(queue);
    } else if (was_first && !queue->first->is_cleared) {
        for (permit_wait *next = queue->first; next && (next == queue->first || fits(next));
             next = next->next) {
            set_cleared(next, true);
            tl_wait_sleep(&next->wait, tl_now());
        }
    }
}

/* A wait that is cancelled during a try keeps its place until any permit has been given back, so
 * that the next wait finds it there. */
static void ended(tl_wait *wait)
{
    permit_wait *self = (permit_wait *)wait;
    if (self->queue && !self->awaits_reply)
        leave_queue(self);
}

/* A last try may not be put off, so it takes wherever the wait stands. */
static bool may_take(const permit_wait *self)
{
    return self->queue->first == self || self->is_cleared || tl_now() >= self->wait.deadline ||
           tl_client_is_closing(self->wait.handle.client);
}

static tl_op *attempt(tl_wait *wait)
{
    permit_wait *self = (permit_wait *)wait;
    tl_limit_check *check = NULL;
    if (self->queue || join_queue(self))
        check = tl_limit_check_copy(self->model, may_take(self) ? TL_LIMIT_TAKE : TL_LIMIT_PEEK);
    if (!check) {
        tl_wait_fail(wait, TALLIS_NO_RESOURCES, "out of memory");
        return NULL;
    }
    drop_hope(self);
    self->awaits_reply = true;
    self->asked_at = tl_now();

    /* A peek names a first that still waits, so that the server does not expect the room kept for
     * it to lapse. */
    const permit_wait *first = self->queue->first;
    if (check->action == TL_LIMIT_PEEK)
        check->waiting_since_us = tl_wait_is_over(&first->wait) ? 0 : first->since_us;
    else if (first == self || self->is_cleared)
        check->waiting_since_us = self->since_us;
    check->reserves = first == self && self->since_us > 0;

    /* A wait that sleeps until there is room is keeping to the limit, so it locks nobody out. */
    if (self->since_us > 0)
        check->lockout_ms = 0;
    return &check->op;
}

static void finish_refund(tl_handle *handle, tl_op *refund)
{
    (void)refund;
    leave_queue((permit_wait *)handle);
}

/* Takes the reply to a cancelled wait's try, and gives back any permit before the wait leaves. */
static void judge_cancelled(permit_wait *self, const tl_limit_check *check)
{
    bool was_granted =
        check->action == TL_LIMIT_TAKE && check->op.status == TALLIS_OK && check->decision.allowed;
    tl_limit_check *refund = was_granted ? tl_limit_check_copy(check, TL_LIMIT_REFUND) : NULL;
    if (!refund) {
        leave_queue(self);
        return;
    }
    refund->taken_at_us = check->decision.decided_at_us;
    tl_handle_launch(&self->wait.handle, &refund->op, finish_refund);
}

static tl_time retry_time(const permit_wait *self)
{
    return tl_now() + self->decision.retry_after_ms * TL_MS;
}

static void note_refusal(permit_wait *self)
{
    if (self->since_us == 0)
        self->since_us = self->decision.decided_at_us;
}

/* A peek never gives the wait its result. If there will be no room in time, a last take does. */
static void judge_peek(permit_wait *self)
{
    permit_wait *first = self->queue->first;
    if (retry_time(self) > self->wait.deadline)
        self->wait.deadline = tl_now();
    else if (!self->decision.allowed)
        note_refusal(self);
    else if (!self->has_peeked)
        DL_APPEND2(self->queue->hopeful, self, prev_hopeful, next_hopeful);
    self->has_peeked = true;

    /* After a refund or a reset, the first may be asleep although there is room for it. */
    if (self->decision.remaining >= first->model->cost)
        tl_wait_sleep(&first->wait, tl_now());
}

/* The room that some waits saw is gone, so they must find out whether to go on waiting. Each does
 * so only once, since on a limiter that refills quickly every peek sees a little room. */
static void recheck_hopeful(wait_queue *queue)
{
    while (queue->hopeful) {
        tl_wait_sleep(&queue->hopeful->wait, tl_now());
        drop_hope(queue->hopeful);
    }
}

/* The room that the next take is likely to find. A bucket gains some during the round trip. */
static int64_t room_after(const permit_wait *self)
{
    int64_t remaining = self->decision.remaining;
    if (self->model->algorithm != TALLIS_LIMIT_BUCKET || !self->decision.allowed)
        return remaining;
    const tallis_limit_rule *rules = tl_op_extra(&self->model->op);
    double elapsed_ms = (double)(tl_now() - self->asked_at) / TL_MS;
    double room = TALLIS_LIMIT_MAX;
    for (size_t i = 0; i < self->model->rule_count; i++) {
        double gained = elapsed_ms * (double)rules[i].limit / (double)rules[i].period_ms;
        room = TL_MIN(room, TL_MIN((double)remaining + gained, (double)rules[i].burst));
    }
    return (int64_t)room;
}

/* A refusal ends the wait as soon as it is clear that there will be no room in time. */
static void judge_take(permit_wait *self, const tl_limit_check *take)
{
    bool is_first = self->queue->first == self;
    self->queue->room = self->decision.remaining;
    self->queue->likely_room = room_after(self);
    if (is_first && !self->decision.allowed)
        recheck_hopeful(self->queue);

    tl_time retry_at = retry_time(self);
    if (self->decision.allowed || retry_at > self->wait.deadline) {
        tl_wait_end(&self->wait, NULL);
        return;
    }
    note_refusal(self);
    set_cleared(self, false);
    if (self->model->cost > 1)
        retry_at = take->reserves ? TL_MIN(retry_at, tl_now() + RESERVATION_RENEWAL) : 0;
    if (is_first)
        tl_wait_sleep(&self->wait, retry_at);
}

static void judge(tl_wait *wait, tl_op *op)
{
    permit_wait *self = (permit_wait *)wait;
    const tl_limit_check *check = (const tl_limit_check *)op;
    bool is_take = check->action == TL_LIMIT_TAKE;
    self->awaits_reply = false;
    if (wait->has_ended) {
        judge_cancelled(self, check);
        return;
    }
    tallis_status status = tl_limit_check_result(check, &self->decision, &self->outage);
    if (self->decision.degraded && !is_take)
        tl_metrics_count_decision(wait->handle.client, self->decision.allowed, true);
    if (op->status != TALLIS_OK)
        tl_wait_end(wait, status == TALLIS_OK ? NULL : &self->outage);
    else if (is_take)
        judge_take(self, check);
    else
        judge_peek(self);
}

/* The deadline only brings on a last try, whose decision is the result. */
static void expire(tl_wait *wait)
{
    tl_wait_wake(wait);
}

static void notify(tl_wait *wait, const tallis_error *error)
{
    static const tallis_limit_decision none;
    ((tallis_limit_fn *)wait->callback)(wait->context, error,
                                        error ? &none : &((permit_wait *)wait)->decision);
}

static void destroy(tl_handle *handle)
{
    tl_op_free(&((permit_wait *)handle)->model->op);
}

static const tl_wait_type wait_type = {.handle.destroy = destroy,
                                       .attempt = attempt,
                                       .judge = judge,
                                       .expire = expire,
                                       .ended = ended,
                                       .notify = notify};

static permit_wait *new_wait(tallis_client *client, const char *name,
                             const tallis_limit_policy *policy, int64_t cost, int64_t wait_ms,
                             tallis_status *status, tallis_error *error)
{
    static const tl_service_type queues_type = {.size = sizeof(wait_queues)};
    permit_wait self = {0};
    *status = tl_wait_check(wait_ms, &self.wait.deadline, error);
    if (*status == TALLIS_OK)
        self.model = tl_limit_check_new(client, name, TL_LIMIT_TAKE, policy, cost, status, error);
    if (self.model)
        self.queues = tl_service_of(client, &queues_type, status, error);
    permit_wait *made = self.queues ? malloc(sizeof *made) : NULL;
    if (made)
        *made = self;
    else
        tl_op_free((tl_op *)self.model);
    if (!made && *status == TALLIS_OK)
        *status = tl_fail_memory(error);
    return made;
}

tallis_status tallis_limit_wait(tallis_client *client, const char *name,
                                const tallis_limit_policy *policy, int64_t cost, int64_t wait_ms,
                                tallis_limit_decision *decision, tallis_error *error)
{
    tallis_status status;
    permit_wait *made = new_wait(client, name, policy, cost, wait_ms, &status, error);
    if (decision)
        *decision = (tallis_limit_decision){0};
    if (!made || (status = tl_wait_block(&made->wait, client, &wait_type, error)) != TALLIS_OK)
        return status;
    if (decision)
        *decision = made->decision;
    if (made->decision.degraded)
        tl_fail_as(error, &made->outage);
    tl_handle_lock_and_free(&made->wait.handle);
    return TALLIS_OK;
}

tallis_status tallis_limit_wait_async(tallis_client *client, const char *name,
                                      const tallis_limit_policy *policy, int64_t cost,
                                      int64_t wait_ms, tallis_limit_fn *callback, void *context,
                                      tallis_error *error)
{
    tallis_status status;
    permit_wait *made = new_wait(client, name, policy, cost, wait_ms, &status, error);
    return made ? tl_wait_submit(&made->wait, client, &wait_type, (tl_callback *)callback, context,
                                 error)
                : status;
}
