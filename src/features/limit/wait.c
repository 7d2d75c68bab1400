/* Takes that wait for room. Those with the same name and rules stand in a queue, in which only the
 * first asks the server again. A permit therefore costs about two calls however many are waiting.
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
    int64_t since_us; /* when it was first refused, on the server's clock */
    bool has_reserved;
    tallis_error outage; /* why the decision is degraded, if it is */

    wait_queues *queues;
    wait_queue *queue; /* NULL until it is first refused */
    permit_wait *prev;
    permit_wait *next;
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

static void sleep_in_queue(permit_wait *self, tl_time retry_at)
{
    if (!self->queue) {
        self->queue = queue_for(self->queues, self->model);
        if (!self->queue) {
            tl_wait_fail(&self->wait, TALLIS_NO_RESOURCES, "out of memory");
            return;
        }
        DL_APPEND(self->queue->first, self);
    }
    if (self->queue->first != self)
        return;
    if (self->model->cost > 1)
        retry_at = self->has_reserved ? TL_MIN(retry_at, tl_now() + RESERVATION_RENEWAL) : 0;
    tl_wait_sleep(&self->wait, retry_at);
}

/* Wakes the new first in the queue, and as many more as this wait saw room for. */
static void leave_queue(tl_wait *wait)
{
    permit_wait *self = (permit_wait *)wait;
    wait_queue *queue = self->queue;
    if (!queue)
        return;
    bool was_first = queue->first == self;
    DL_DELETE(queue->first, self);
    int64_t room = self->decision.remaining;
    for (permit_wait *next = was_first ? queue->first : NULL; next; next = next->next) {
        room -= next->model->cost;
        if (room < 0 && next != queue->first)
            break;
        tl_wait_sleep(&next->wait, 0);
    }
    if (!queue->first) {
        HASH_DELETE(hh, self->queues->by_terms, queue);
        free_queue(queue);
    }
}

static tl_op *attempt(tl_wait *wait)
{
    permit_wait *self = (permit_wait *)wait;
    tl_limit_check *take = tl_limit_check_copy(self->model, TL_LIMIT_TAKE);
    self->has_reserved = self->queue && self->queue->first == self;
    if (!take) {
        tl_wait_fail(wait, TALLIS_NO_RESOURCES, "out of memory");
        return NULL;
    }
    take->waiting_since_us = self->has_reserved ? self->since_us : 0;

    /* Only the first try is the caller's, so the later ones lock nobody out. */
    if (self->queue)
        take->lockout_ms = 0;
    return &take->op;
}

static void finish_refund(tl_handle *handle, tl_op *refund)
{
    (void)handle;
    (void)refund;
}

/* Gives back a permit that was granted after its wait was cancelled. */
static void refund(tl_wait *wait, const tl_limit_check *take)
{
    tl_limit_check *check = tl_limit_check_copy(take, TL_LIMIT_REFUND);
    if (!check)
        return;
    check->taken_at_us = take->decision.decided_at_us;
    tl_handle_launch(&wait->handle, &check->op, finish_refund);
}

/* A refusal ends the wait as soon as it is clear that there will be no room in time. */
static void judge(tl_wait *wait, tl_op *op)
{
    permit_wait *self = (permit_wait *)wait;
    const tl_limit_check *take = (const tl_limit_check *)op;
    if (wait->has_ended) {
        if (op->status == TALLIS_OK && take->decision.allowed)
            refund(wait, take);
        return;
    }
    tallis_status status = tl_limit_check_result(take, &self->decision, &self->outage);
    if (self->since_us == 0)
        self->since_us = self->decision.decided_at_us;
    tl_time retry_at = tl_now() + self->decision.retry_after_ms * TL_MS;
    if (op->status == TALLIS_OK && !self->decision.allowed && retry_at <= wait->deadline)
        sleep_in_queue(self, retry_at);
    else
        tl_wait_end(wait, status == TALLIS_OK ? NULL : &self->outage);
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
                                       .ended = leave_queue,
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
