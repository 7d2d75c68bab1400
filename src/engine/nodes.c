/* The primaries: the connection to each, and the map that says which of them has a key. */
#include <stdlib.h>
#include <utlist.h>

#include "engine/state.h"
#include "route/cluster.h"

/* Connections. */

/* Finds the node or adds it. NULL if there is no memory. */
static tl_node *find_or_add_node(tl_engine *engine, const tl_address *address)
{
    tl_node *node = tl_node_find(engine, address);
    if (node)
        return node;
    struct pollfd *polled =
        reallocarray(engine->polled, 2 * engine->node_count + 3, sizeof *polled);
    if (!polled)
        return NULL;
    engine->polled = polled;
    node = calloc(1, sizeof *node);
    if (!node)
        return NULL;
    node->address = *address;
    node->pinned.node = node;
    DL_APPEND(engine->nodes, node);
    engine->node_count++;
    return node;
}

/* The batch's reply will never come. */
static void lose_reply(tl_engine *engine, const tl_node *node, tl_batch *batch)
{
    if (batch->state == TL_BATCH_ABANDONED) {
        tl_batch_recycle(engine, batch);
        return;
    }
    batch->doubts++;
    tl_batch_set_state(engine, batch, TL_BATCH_PARKED);
    if (batch->kind->flags & TL_AT_MOST_ONCE)
        tl_batch_fail(engine, batch, TALLIS_UNAVAILABLE, "%s", node->trouble.message);
}

static void drop_link(tl_engine *engine, tl_node *node)
{
    tl_total_add(&engine->totals.connections_closed, node->link.connection != NULL);
    if (engine->before_close)
        engine->before_close(engine->driver);
    tl_link_close(&node->link);
    tl_replicas_disconnected(engine, node);
    for (size_t i = 0; i < tl_node_owed(node); i++) {
        tl_batch *batch = tl_node_expectation(node, i)->batch;
        if (batch)
            lose_reply(engine, node, batch);
    }
    tl_replies_free((tl_reply **)(void *)node->replies.data, node->replies.size / sizeof(void *));
    tl_buffer_clear(&node->replies);
    tl_buffer_clear(&node->expectations);
    node->answered = 0;
    node->rounds = 0;
    node->round_open = false;
    node->retiring = false;
    node->silent = false;
}

void tl_node_free(tl_engine *engine, tl_node *node)
{
    tl_dial_abandon(&node->dial);
    drop_link(engine, node);
    tl_receipts_forget(node);
    tl_buffer_free(&node->expectations);
    tl_buffer_free(&node->replies);
    DL_DELETE(engine->nodes, node);
    engine->node_count--;
    free(node);
}

void tl_node_disconnect(tl_engine *engine, tl_node *node, const char *format, ...)
{
    if (!node->link.connection)
        return;
    tallis_error cause;
    va_list arguments;
    va_start(arguments, format);
    tl_error_vset(&cause, TALLIS_UNAVAILABLE, format, arguments);
    va_end(arguments);
    tl_error_set(&node->trouble, TALLIS_UNAVAILABLE, "lost the connection to %s: %s",
                 tl_address_show(&node->address).text, cause.message);
    tl_engine_log(engine, TALLIS_LOG_WARNING, "%s", node->trouble.message);
    drop_link(engine, node);
    node->lost = true;
    tl_dial_back_off(&node->dial, engine->now);
    tl_engine_wake_at(engine, engine->now);
}

/* Takes over a new connection, in place of any that the node has. */
static void connect_node(tl_engine *engine, tl_node *node, tl_link *link)
{
    tl_node_disconnect(engine, node, "%s",
                       node->silent ? "it is silent, and a new one works" : "it is being replaced");
    tl_total_add(&engine->totals.connections_made, 1);
    node->link = *link;
    link->connection = NULL;
    node->connection_number = ++engine->last_connection_number;
    node->dialled = true;
    node->down = false;
    node->activity = 0;
    node->writes_receipts = false;
    memset((void *)node->loaded, 0, sizeof node->loaded);
    engine->round_trip = TL_MIN(engine->round_trip, node->link.facts.round_trip);
    if (node->lost) {
        tl_total_add(&engine->totals.reconnects, 1);
        tl_engine_log(engine, TALLIS_LOG_INFO, "reconnected to %s",
                      tl_address_show(&node->address).text);
    }
    node->lost = false;
    tl_replicas_connected(engine, node);
}

/* Outages. */

/* What an op that fails fast is told of a server's trouble. */
static tallis_error outage_from(const tallis_error *trouble)
{
    tallis_error failure = *trouble;
    if (failure.status == TALLIS_OK || tl_dial_may_recover(failure.status))
        failure.status = TALLIS_UNAVAILABLE;
    return failure;
}

/* Fails those of the ops that fail fast. */
static void fail_fast(tl_engine *engine, tl_queue *queue, const tallis_error *failure)
{
    tl_queue failing = {0};
    tl_queue all = tl_queue_take(queue);
    for (tl_op *op = tl_queue_pop(&all); op; op = tl_queue_pop(&all))
        tl_queue_push(op->fails_fast ? &failing : queue, op);
    tl_engine_fail_all(engine, &failing, failure);
}

/* Whether the job has been running for longer than a server may be silent. */
static bool is_slow(tl_engine *engine, const tl_dial_job *job)
{
    tl_time slow_at = job->running ? job->started_at + engine->settings->patience : TL_NEVER;
    if (engine->now < slow_at)
        tl_engine_wake_at(engine, slow_at);
    return engine->now >= slow_at;
}

/* Fails all that waits to be sent to a node that has refused the login, or is unusable for good. */
static void fail_waiting(tl_engine *engine, tl_node *node)
{
    tl_engine_fail_all(engine, &node->urgent, &node->trouble);
    tl_engine_fail_all(engine, &node->waiting, &node->trouble);
    for (tl_batch *batch = engine->batches; batch;) {
        tl_batch *next = batch->next;
        if (batch->state == TL_BATCH_PARKED && batch->slot_queue->node == node)
            tl_batch_fail(engine, batch, node->trouble.status, "%s", node->trouble.message);
        batch = next;
    }
}

/* Notes that the node is down, and fails the ops that fail fast. Its `trouble` is the cause. */
static void go_down(tl_engine *engine, tl_node *node)
{
    if (node->down || !engine->notes_outages)
        return;
    node->down = true;
    tallis_error failure = outage_from(&node->trouble);
    fail_fast(engine, &node->urgent, &failure);
    fail_fast(engine, &node->waiting, &failure);
    for (tl_batch *batch = engine->batches; batch;) {
        tl_batch *next = batch->next;
        if (batch->fails_fast && batch->slot_queue->node == node) {
            batch->doubts += batch->state == TL_BATCH_SENT;
            tl_batch_fail(engine, batch, failure.status, "%s", failure.message);
        }
        batch = next;
    }
}

/* Dialling. */

/* How many times the usual patience a link gets that may be slow. A call can still outlast two
 * silent connections in a row. */
enum {
    SLOW_LINK_PATIENCE = 3
};

static bool is_still_silent(const tl_node *node)
{
    return node->silent && node->activity == node->link.connection->activity;
}

static void note_dial_failure(tl_engine *engine, tl_node *node)
{
    const tl_dial_job *job = &node->dial;
    if (strcmp(node->trouble.message, job->failure.message) != 0)
        tl_engine_log(engine, TALLIS_LOG_WARNING, "%s", job->failure.message);
    node->trouble = job->failure;
    if (tl_dial_is_fatal(job, engine->now))
        fail_waiting(engine, node);
    if (tl_dial_is_fresh(job, engine->now))
        go_down(engine, node);
}

/* Takes in the result of the node's dial job, if it has ended. */
static void collect_dial(tl_engine *engine, tl_node *node)
{
    tl_dial_job *job = &node->dial;
    if (!tl_dial_collect(job, engine->now))
        return;
    if (node->link.connection && is_still_silent(node) && job->link.connection)
        node->slow_until = engine->now + engine->settings->timeout;
    bool replaces =
        !node->link.connection || is_still_silent(node) || tl_replicas_dialled(engine, node);
    if (replaces && job->link.connection && node->mapped)
        connect_node(engine, node, &job->link);
    else if (replaces && job->failure.status != TALLIS_OK)
        note_dial_failure(engine, node);
    tl_link_close(&job->link);
}

/* Whether a user's own command is in flight. It may rightly take long, and it cannot be sent again,
 * so the connection does not count as silent until its deadline. */
static bool awaits_unrepeatable(const tl_node *node)
{
    for (size_t i = 0; i < tl_node_owed(node); i++) {
        const tl_batch *batch = tl_node_expectation(node, i)->batch;
        if (batch && batch->state == TL_BATCH_SENT && !batch->kind->script &&
            batch->kind->flags & TL_WRITES)
            return true;
    }
    return false;
}

/* A reply is not due while its request is still on its way. */
static bool is_overdue(const tl_engine *engine, tl_node *node, tl_time patience)
{
    if (tl_node_owed(node) == 0 || engine->now - node->active_at < patience)
        return false;
    tl_time sending_at = tl_connection_sending_at(node->link.connection);
    node->active_at = TL_MAX(node->active_at, sending_at);
    return engine->now - node->active_at >= patience;
}

/* A silent connection may be dead, or its server only busy, so it is kept until another works. That
 * one gets more patience at first, since a tunnel can hide that a batch is slowly crossing it. */
static void watch_for_silence(tl_engine *engine, tl_node *node)
{
    tl_time factor = engine->now < node->slow_until ? SLOW_LINK_PATIENCE : 1;
    tl_time patience = factor * engine->settings->patience + tl_replicas_delay(node);
    bool overdue = !node->silent && is_overdue(engine, node, patience);
    if (node->activity != node->link.connection->activity ||
        (overdue && awaits_unrepeatable(node))) {
        if (node->silent)
            tl_engine_wake_at(engine, engine->now);
        node->activity = node->link.connection->activity;
        node->active_at = engine->now;
        node->silent = node->down = false;
    } else if (overdue) {
        node->silent = true;
        tl_error_set(&node->trouble, TALLIS_UNAVAILABLE, "%s has been silent for %lld ms",
                     tl_address_show(&node->address).text,
                     (long long)((engine->now - node->active_at) / TL_MS));
        tl_engine_log(engine, TALLIS_LOG_WARNING, "%s", node->trouble.message);
    }
    if (node->silent)
        go_down(engine, node);
    else if (tl_node_owed(node) > 0)
        tl_engine_wake_at(engine, node->active_at + patience);
}

static void dial(tl_engine *engine, tl_node *node)
{
    tl_engine_dial(engine, &node->dial, node->dialled ? TL_DIAL_RECONNECT : TL_DIAL_CONNECT,
                   &node->address);
    node->dialled = true;
    if (!is_slow(engine, &node->dial))
        return;

    /* The job may wait much longer, and a Cluster may replace the node meanwhile. */
    engine->refresh.wanted |= engine->map->topology == TL_CLUSTER;
    if (node->trouble.status == TALLIS_OK)
        tl_error_set(&node->trouble, TALLIS_UNAVAILABLE, "no answer from %s",
                     tl_address_show(&node->address).text);
    go_down(engine, node);
}

static void maintain_node(tl_engine *engine, tl_node *node)
{
    if (node->link.connection)
        watch_for_silence(engine, node);
    bool wanted = node->dial.wanted || node->down || node->waiting.first || node->urgent.first;
    if (node->silent || (wanted && !node->link.connection))
        dial(engine, node);
    node->dial.wanted = false;
}

/* The map. */

/* A resharding moves slot after slot, and each move need not cost a refresh. */
#define REFRESH_INTERVAL (100 * TL_MS)

void tl_nodes_enqueue(tl_engine *engine, tl_op *op)
{
    tl_node *node =
        op->pinned ? tl_node_find(engine, op->pinned) : tl_slot_queue_of(engine, op)->node;
    engine->notes_outages |= op->fails_fast;
    if (!node || !node->mapped) {
        tl_op_fail(op, TALLIS_UNAVAILABLE, "%s is no longer a primary",
                   tl_address_show(op->pinned).text);
    } else if (node->down && op->fails_fast) {
        tallis_error failure = outage_from(&node->trouble);
        tl_op_fail(op, failure.status, "%s", failure.message);
    } else {
        tl_queue_push(op->goes_first ? &node->urgent : &node->waiting, op);
        return;
    }
    tl_engine_finish(engine, op);
}

/* A slot's ops all wait in one queue, so moving them keeps their order. */
static void requeue(tl_engine *engine, tl_node *node)
{
    tl_queue moving = tl_queue_take(&node->urgent);
    tl_queue_append(&moving, tl_queue_take(&node->waiting));
    for (tl_op *op = tl_queue_pop(&moving); op; op = tl_queue_pop(&moving))
        tl_nodes_enqueue(engine, op);
}

static bool make_nodes(tl_engine *engine, const tl_map *map)
{
    if (!engine->slot_queues)
        engine->slot_queues =
            calloc(tl_map_has_slots(map) ? TL_SLOTS : 1, sizeof *engine->slot_queues);
    bool made = engine->slot_queues != NULL;
    for (size_t i = 0; made && i < map->shard_count; i++)
        made = find_or_add_node(engine, &map->shards[i].address) != NULL;
    return made;
}

static void assign(tl_slot_queue *slot_queue, tl_node *node)
{
    if (slot_queue->node != node)
        slot_queue->settles_at = slot_queue->spreads_until;
    slot_queue->node = node;
}

static void assign_slots(tl_engine *engine, const tl_map *map)
{
    const tl_shard *shard = NULL;
    tl_node *node = NULL;
    for (size_t slot = 0; slot < (tl_map_has_slots(map) ? TL_SLOTS : 1); slot++) {
        if (shard != tl_map_shard_of(map, (uint16_t)slot)) {
            shard = tl_map_shard_of(map, (uint16_t)slot);
            node = tl_node_find(engine, &shard->address);
        }
        assign(&engine->slot_queues[slot], node);
    }
}

static void mark_nodes(tl_engine *engine, const tl_map *map)
{
    for (tl_node *node = engine->nodes; node; node = node->next) {
        const tl_shard *shard = tl_map_find(map, &node->address);
        if (shard && !node->mapped && engine->map) {
            tl_engine_log(engine, TALLIS_LOG_INFO, "%s is now a primary",
                          tl_address_show(&node->address).text);
            node->lost = !node->link.connection;
        }
        node->mapped = shard != NULL;
        node->mapped_replicas = shard ? shard->replicas : 0;
        if (!shard)
            tl_node_disconnect(engine, node, "it is no longer a primary");
    }
}

static void take_map(tl_engine *engine)
{
    unsigned version = engine->router->version;
    if (version == engine->map_version)
        return;
    tl_map *map = tl_router_map(engine->router);
    if (!make_nodes(engine, map)) {
        tl_map_release(map);
        tl_engine_wake_at(engine, engine->now + REFRESH_INTERVAL);
        return;
    }
    assign_slots(engine, map);
    mark_nodes(engine, map);
    tl_map_release(engine->map);
    engine->map = map;
    engine->down = false;
    engine->map_version = version;
    engine->cluster = tl_map_has_slots(map);

    for (tl_node *node = engine->nodes; node; node = node->next)
        requeue(engine, node);
    for (tl_batch *batch = engine->batches; batch; batch = batch->next)
        batch->asked = NULL;
    for (tl_op *op = tl_queue_pop(&engine->unrouted); op; op = tl_queue_pop(&engine->unrouted))
        tl_queue_push(&engine->ready, op);
}

void tl_nodes_adopt(tl_engine *engine, tl_link *link)
{
    take_map(engine);
    tl_node *node = link->connection ? tl_node_find(engine, &link->address) : NULL;
    if (node && node->mapped && !node->link.connection)
        connect_node(engine, node, link);
    tl_link_close(link);
}

static void collect_refresh(tl_engine *engine)
{
    tl_dial_job *refresh = &engine->refresh;
    if (!tl_dial_collect(refresh, engine->now))
        return;
    engine->trouble = refresh->failure;
    if (refresh->failure.status == TALLIS_OK) {
        refresh->failures = 0;
        refresh->not_before = engine->now + REFRESH_INTERVAL;
    }
    if (tl_dial_is_fatal(refresh, engine->now))
        tl_engine_fail_all(engine, &engine->unrouted, &refresh->failure);
    tl_nodes_adopt(engine, &refresh->link);
    engine->down |= !engine->map && engine->notes_outages && refresh->failure.status != TALLIS_OK &&
                    tl_dial_is_fresh(refresh, engine->now);
}

void tl_nodes_update(tl_engine *engine)
{
    collect_refresh(engine);
    take_map(engine);
    for (tl_node *node = engine->nodes; node; node = node->next)
        collect_dial(engine, node);
}

/* Until there is a map there are no nodes, so a slow or failed refresh is what shows an outage. */
static void await_first_map(tl_engine *engine)
{
    if (engine->notes_outages && is_slow(engine, &engine->refresh)) {
        engine->down = true;
        if (engine->trouble.status == TALLIS_OK)
            tl_error_set(&engine->trouble, TALLIS_UNAVAILABLE, "no answer from %s",
                         tl_address_show(engine->settings->seeds).text);
    }
    if (engine->down) {
        tallis_error failure = outage_from(&engine->trouble);
        fail_fast(engine, &engine->unrouted, &failure);
    }
}

void tl_nodes_maintain(tl_engine *engine)
{
    engine->recovering = false;
    for (tl_node *node = engine->nodes; node;) {
        tl_node *next = node->next;
        if (node->mapped) {
            maintain_node(engine, node);
            engine->recovering |= node->down;
        } else if (!node->dial.running && !node->pinned.last) {
            tl_node_free(engine, node);
        }
        node = next;
    }
    if (engine->refresh.wanted || engine->unrouted.first || engine->down)
        tl_engine_dial(engine, &engine->refresh, TL_DIAL_REFRESH, NULL);
    if (!engine->map)
        await_first_map(engine);
    engine->recovering |= engine->down;
}

void tl_nodes_redirect(tl_engine *engine, tl_node *source, tl_batch *batch, tl_slice text,
                       bool lasting)
{
    tl_address address;
    tl_node *target = NULL;
    if (engine->map->slot_shards && batch->slot_queue != &source->pinned &&
        tl_cluster_read_redirect(text, &source->address, &address))
        target = find_or_add_node(engine, &address);
    if (target)
        target->mapped = true;
    if (target && !lasting) {
        batch->asked = target;
        return;
    }
    engine->refresh.wanted = true;
    if (target && batch->slot_queue->node != target) {
        tl_node *previous = batch->slot_queue->node;
        assign(batch->slot_queue, target);
        requeue(engine, previous);
    }
}
