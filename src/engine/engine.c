#include "engine/engine.h"

#include <stdlib.h>

#include "base/random.h"

/* A connection that has gone unwatched for this long is looked at before anything is sent. If the
 * server has closed it meanwhile, the next write then need not be in doubt. */
#define UNWATCHED_TIME (200 * TL_US)

static void choose_id(tl_engine *engine)
{
    static const char letters[] =
        "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz-_";
    unsigned char drawn[16];
    tl_random_fill(drawn, sizeof drawn);
    for (size_t i = 0; i < sizeof drawn; i++)
        engine->id[i] = letters[drawn[i] % (sizeof letters - 1)];
}

tallis_status tl_engine_init(tl_engine *engine, const tl_settings *settings, tl_router *router,
                             const tl_engine_hooks *hooks, tallis_error *error)
{
    *engine = (tl_engine){
        .hooks = hooks,
        .settings = settings,
        .router = router,
        .wake = -1,
        .cancel = -1,
        .round_trip = TL_SECOND,
        .polled = malloc(sizeof *engine->polled),
        .grouping = tl_grouping_new(),
        .expires_at = TL_NEVER,
        .wakes_at = TL_NEVER,
    };
    choose_id(engine);
    if (!engine->polled || !engine->grouping)
        return tl_fail_memory(error);
    tallis_status status = tl_eventfd_open(&engine->wake, error);
    if (status != TALLIS_OK)
        return status;
    engine->listener.wake = engine->wake;
    tl_router_listen(engine->router, &engine->listener);
    return tl_eventfd_open(&engine->cancel, error);
}

void tl_engine_destroy(tl_engine *engine)
{
    if (!engine->hooks)
        return;
    if (engine->cancel >= 0)
        tl_eventfd_signal(engine->cancel);
    if (engine->wake >= 0)
        tl_router_unlisten(engine->router, &engine->listener);
    tl_dial_abandon(&engine->refresh);
    while (engine->nodes)
        tl_node_free(engine, engine->nodes);
    tl_batch_free_spares(engine);
    tl_map_release(engine->map);
    tl_buffer_free(&engine->scratch);
    tl_eventfd_close(engine->wake);
    tl_eventfd_close(engine->cancel);
    free(engine->grouping);
    free(engine->slot_queues);
    free(engine->polled);
}

void tl_engine_adopt(tl_engine *engine, tl_link *link)
{
    engine->now = tl_now();
    tl_nodes_adopt(engine, link);
}

/* Taking ops in. */

static tl_op *reverse(tl_op *siblings)
{
    tl_op *reversed = NULL;
    while (siblings) {
        tl_op *rest = siblings->sibling;
        siblings->sibling = reversed;
        reversed = siblings;
        siblings = rest;
    }
    return reversed;
}

/* Whether a step after the one just taken may use the op's keys. */
static bool needs_keys_later(const tl_op *op)
{
    const tl_key_list *list = op->other_keys;
    if (list && list->spawned > 0 && list->spawned < list->count)
        return true;
    const tl_op *child = op->children;
    while (child && child->kind->flags & TL_FINAL)
        child = child->sibling;
    return child != NULL;
}

/* Runs a compound's next step, and then routes its new children or else finishes it. The recursion
 * is as deep as the library nests its compounds. */
static void step(tl_op *op, bool takes_keys)
{
    tl_engine *engine = op->engine;
    tl_op *finished = op->children;
    op->children = NULL;
    op->kind->step(op, finished);
    while (finished) {
        tl_op *rest = finished->sibling;
        tl_op_free(finished);
        finished = rest;
    }

    /* It may let go of its keys before its children are queued, because the ops that waited for
     * those keys start only after this step. */
    bool may_go = true;
    if (!needs_keys_later(op))
        tl_order_release(op);
    else if (takes_keys)
        may_go = tl_order_hold(op);
    if (!op->children) {
        tl_order_release(op);
        tl_engine_finish(engine, op);
        return;
    }

    op->children = reverse(op->children);
    engine->active += op->unfinished;
    for (tl_op *child = op->children; child; child = child->sibling) {
        engine->expires_at = TL_MIN(engine->expires_at, child->deadline);
        if (!may_go) {
            tl_op_fail_memory(child);
            tl_engine_finish(engine, child);
        } else if (child->kind->step) {
            step(child, false);
        } else {
            tl_nodes_enqueue(engine, child);
        }
    }
}

/* Starts an op, or takes its next step, unless it must wait for a map or for earlier ops. */
static void admit(tl_engine *engine, tl_op *op)
{
    engine->expires_at = TL_MIN(engine->expires_at, op->deadline);
    if (!engine->map) {
        engine->notes_outages |= op->fails_fast;
        tl_queue_push(&engine->unrouted, op);
        return;
    }
    if (!tl_order_is_empty(&engine->order) && !op->children && !tl_order_admit(op))
        return;
    if (op->kind->step) {
        step(op, !op->children);
        return;
    }
    if (op->holder)
        tl_order_release(op);
    tl_nodes_enqueue(engine, op);
}

static void admit_ready(tl_engine *engine)
{
    for (tl_op *op = tl_queue_pop(&engine->ready); op; op = tl_queue_pop(&engine->ready))
        admit(engine, op);
}

static void take_in(tl_engine *engine, tl_op *arrivals)
{
    size_t count = 0;
    admit_ready(engine);
    while (arrivals) {
        tl_op *op = arrivals;
        arrivals = op->next;
        count++;
        engine->active++;
        op->taken_in_at = engine->now;
        admit(engine, op);
    }
    tl_total_add(&engine->totals.operations, count);
}

/* Deadlines. */

/* In an outage ops expire one after another. To look through them all each time would take
 * quadratic time, so they are looked through at most this often. */
#define EXPIRY_INTERVAL (4 * TL_MS)

static tallis_error describe(const tl_engine *engine, const tl_node *node,
                             const tallis_error *trouble)
{
    tallis_error failure;
    if (trouble->status != TALLIS_OK)
        tl_error_set(&failure, TALLIS_UNAVAILABLE, "timed out: %s", trouble->message);
    else
        tl_error_set(&failure, TALLIS_UNAVAILABLE, "timed out: no answer from %s",
                     tl_address_show(node ? &node->address : engine->settings->seeds).text);
    return failure;
}

/* Each of these two gives the earliest deadline that is left. */
static tl_time expire_queue(tl_engine *engine, tl_queue *queue, const tl_node *node,
                            const tallis_error *trouble, tl_time limit)
{
    tl_time earliest = TL_NEVER;
    tl_queue expired = {0};
    tl_queue all = tl_queue_take(queue);
    for (tl_op *op = tl_queue_pop(&all); op; op = tl_queue_pop(&all)) {
        bool alive = op->deadline > limit;
        tl_queue_push(alive ? queue : &expired, op);
        earliest = alive ? TL_MIN(earliest, op->deadline) : earliest;
    }
    if (expired.first) {
        tallis_error failure = describe(engine, node, trouble);
        tl_engine_fail_all(engine, &expired, &failure);
    }
    return earliest;
}

static tl_time expire_batches(tl_engine *engine, tl_time limit)
{
    tl_time earliest = TL_NEVER;
    for (tl_batch *batch = engine->batches; batch;) {
        tl_batch *next = batch->next;
        if (batch->deadline > limit) {
            earliest = TL_MIN(earliest, batch->deadline);
        } else {
            tl_node *node = batch->slot_queue->node;
            if (batch->state == TL_BATCH_HELD)
                tl_replicas_note_trouble(node);
            batch->doubts += batch->state == TL_BATCH_SENT;
            tl_batch_fail(engine, batch, TALLIS_UNAVAILABLE, "%s",
                          describe(engine, node, &node->trouble).message);
        }
        batch = next;
    }
    return earliest;
}

/* Fails every op whose deadline is `limit` or earlier, and works out when the next is due. */
static void expire(tl_engine *engine, tl_time limit)
{
    tl_time earliest = expire_batches(engine, limit);
    tl_time in_queue = expire_queue(engine, &engine->unrouted, NULL, &engine->trouble, limit);
    earliest = TL_MIN(earliest, in_queue);
    for (tl_node *node = engine->nodes; node; node = node->next) {
        in_queue = expire_queue(engine, &node->urgent, node, &node->trouble, limit);
        earliest = TL_MIN(earliest, in_queue);
        in_queue = expire_queue(engine, &node->waiting, node, &node->trouble, limit);
        earliest = TL_MIN(earliest, in_queue);
    }
    in_queue = tl_order_expire(engine, limit);
    earliest = TL_MIN(earliest, in_queue);
    engine->expires_at = TL_MAX(earliest, engine->now + EXPIRY_INTERVAL);
}

/* Running. */

/* Returns whether anything happened. */
static bool poll_nodes(tl_engine *engine, tl_time until)
{
    struct pollfd *polled = engine->polled;
    size_t count = 0;
    for (const tl_node *node = engine->nodes; node; node = node->next) {
        polled[count++] = tl_connection_pollfd(node->link.connection);
        polled[count++] = tl_connection_pollfd(node->replicas.side.connection);
    }
    polled[count] = (struct pollfd){.fd = engine->wake, .events = POLLIN};
    int ready = tl_poll(polled, count + 1, until);
    engine->now = engine->polled_at = tl_now();
    if (polled[count].revents)
        tl_eventfd_clear(engine->wake);

    /* A reply may add a node, at the end of the list, and so move the array. */
    tl_node *node = engine->nodes;
    for (size_t i = 0; i < count && node; i += 2, node = node->next) {
        if (engine->polled[i].revents & ~POLLOUT)
            tl_node_receive(engine, node);
        if (engine->polled[i + 1].revents & ~POLLOUT)
            tl_replicas_receive(engine, node);
    }
    return ready > 0;
}

void tl_engine_send(tl_engine *engine, tl_op *arrivals)
{
    engine->now = tl_now();
    engine->wakes_at = TL_NEVER;
    tl_nodes_update(engine);
    if (engine->now - engine->polled_at > UNWATCHED_TIME && poll_nodes(engine, 0))
        tl_nodes_update(engine);
    take_in(engine, arrivals);
    if (engine->giving_up && atomic_exchange(&engine->giving_up, false))
        expire(engine, TL_NEVER);
    else if (engine->now >= engine->expires_at)
        expire(engine, engine->now);
    tl_pipeline_send(engine);
    tl_nodes_maintain(engine);
    engine->hooks->finished(engine);
}

/* With one connection to watch, to read it is quicker than to ask whether it can be read. */
static bool read_sole_node(tl_engine *engine, tl_node *node)
{
    uint64_t activity = node->link.connection->activity;
    engine->now = engine->polled_at = tl_now();
    tl_node_receive(engine, node);
    return !node->link.connection || node->link.connection->activity != activity;
}

bool tl_engine_receive(tl_engine *engine, tl_time until)
{
    tl_time due = engine->ready.first ? 0 : TL_MIN(engine->wakes_at, engine->expires_at);
    const tl_connection *only = engine->node_count == 1 && !engine->nodes->replicas.slow
                                    ? engine->nodes->link.connection
                                    : NULL;
    bool happened = until == 0 && only && tl_connection_events(only) == POLLIN
                        ? read_sole_node(engine, engine->nodes)
                        : poll_nodes(engine, TL_MIN(until, due));
    engine->hooks->finished(engine);
    return happened || engine->now >= due;
}

bool tl_engine_has_room(const tl_engine *engine)
{
    for (const tl_node *node = engine->nodes; node; node = node->next) {
        if (node->down || tl_pipeline_has_room(engine, node))
            return true;
    }
    return !engine->nodes;
}

int tl_engine_awaited_socket(const tl_engine *engine)
{
    if (engine->ready.first || engine->unrouted.first || engine->parked > 0)
        return -1;
    int awaited = -1;
    for (const tl_node *node = engine->nodes; node; node = node->next) {
        if (node->waiting.first || node->urgent.first || node->replicas.slow)
            return -1;
        if (tl_node_owed(node) == 0)
            continue;
        if (awaited >= 0 || !tl_node_is_usable(node) ||
            tl_connection_events(node->link.connection) != POLLIN)
            return -1;
        awaited = node->link.connection->fd;
    }
    return awaited;
}
