/* Sending batches down each node's connection. */
#include "engine/state.h"

/* A node's *window* is how many rounds it may have in flight. Ops that find it full wait, and so
 * combine. A near server gets a small window and large batches. A far one gets a large window, so
 * that a call waits little more than its round trip. Asynchronous plain commands, such as
 * publishes, gain little by waiting, so they get a few more rounds to keep the server busy. Ops
 * that are many or costly get one more, since a round's fixed cost is small beside theirs. */
enum {
    WINDOW_MAX = 32,
    STREAMING_ROUNDS = 3
};
#define TIME_PER_ROUND (125 * TL_US)

/* A refused write leaves no receipt, so those in flight behind it must all be sent again. A server
 * that is refusing writes, as a full one does, therefore gets one at a time. */
static bool is_refusing(const tl_engine *engine, const tl_node *node)
{
    return engine->now < node->refusing_until;
}

bool tl_pipeline_has_room(const tl_engine *engine, const tl_node *node)
{
    if (engine->now < node->paused_until)
        return false;
    if (is_refusing(engine, node))
        return node->rounds == 0 && !node->round_open;
    size_t window = (size_t)TL_MIN(TL_MAX(engine->round_trip / TIME_PER_ROUND, 1), WINDOW_MAX);
    bool overlaps = engine->is_costly || engine->active > TL_BULK;
    return node->rounds < window + (node->is_streaming ? STREAMING_ROUNDS : (size_t)overlaps);
}

/* The most ops for one round. Many ops of scripts go half at a time (see TL_BULK). Plain commands
 * all go at once, since the server answers the first while it reads the rest. Ops that combine over
 * several keys each are so costly that fewer count as many. Half of `active` are their parents. */
static size_t round_size(const tl_engine *engine, const tl_node *node)
{
    const tl_op *first = node->waiting.first;
    if (!first->kind->script)
        return SIZE_MAX;
    if (first->other_keys && first->kind->joins)
        return TL_MAX(engine->active, (size_t)TL_BULK) / 4;
    return engine->active > TL_BULK ? engine->active / 2 + 1 : TL_BULK;
}

/* It judges by the first group. Ops that combine on one key cost little more than one. */
static bool is_costly(const tl_batch *batch)
{
    const tl_group *group = tl_batch_group(batch, 0);
    return group->first->weight > 1 && (group->count == 1 || group->first->other_keys);
}

static bool may_evict(const tl_engine *engine, const tl_node *node, const tl_kind *kind)
{
    return node->link.facts.eviction == TL_EVICTS_ANYTHING && kind->flags & TL_KEEPS_PERSISTENT &&
           !engine->settings->allows_eviction;
}

/* Fails a batch whose promises this server cannot keep. */
static bool refuse(tl_engine *engine, const tl_node *node, tl_batch *batch)
{
    if (may_evict(engine, node, batch->kind))
        tl_batch_fail(
            engine, batch, TALLIS_UNSAFE_SERVER,
            "%s may evict this data, since its maxmemory-policy is %s: set that to "
            "noeviction or volatile-lru, or accept the risk with eviction=allow in the URL",
            tl_address_show(&node->address).text, node->link.facts.policy);
    else if (tl_replicas_apply(node, batch) && node->link.facts.lacks_wait)
        tl_batch_fail(
            engine, batch, TALLIS_DENIED,
            "this server has no WAIT command, so no write can be confirmed as safe from a "
            "failover: accept that in the URL, as in %s://%s?durability=primary",
            engine->settings->tls ? "rediss" : "redis", tl_address_show(&node->address).text);
    else if (tl_replicas_apply(node, batch) && !node->link.facts.allows_wait)
        tl_batch_fail(engine, batch, TALLIS_DENIED,
                      "%s has a replica but denies the WAIT command: allow +wait, or accept "
                      "unreplicated writes with durability=primary in the URL",
                      tl_address_show(&node->address).text);
    else
        return false;
    return true;
}

/* A refused write that has no receipt may be sent again only if no later one has run. So it waits
 * for the replies to those that were already on their way, and replies.c then decides. */
static bool may_be_overtaken(const tl_batch *batch)
{
    if (batch->number == 0 ||
        !(tl_batch_is_plain_write(batch) || batch->kind->flags & TL_AT_MOST_ONCE))
        return false;
    const tl_batch *later = batch->after;
    while (later && later->state != TL_BATCH_SENT)
        later = later->after;
    return later != NULL;
}

/* A batch may leave only after all those before it, and by the same connection. One that was
 * refused may be parked while those between are still in flight. */
static bool is_next(const tl_engine *engine, const tl_batch *batch, const tl_node *node)
{
    if (batch->slot_queue->stalled_in == engine->pass)
        return false;
    const tl_batch *before = batch->before;
    return !before || (before->state != TL_BATCH_PARKED && before->sent_to == node);
}

static bool must_wait_for_reply(const tl_engine *engine, const tl_node *node, const tl_batch *batch)
{
    return may_be_overtaken(batch) || tl_batch_may_overtake(engine, batch) ||
           (is_refusing(engine, node) && batch->kind->flags & TL_ONCE &&
            tl_batch_predecessor(batch));
}

static void send_batch(tl_engine *engine, tl_node *node, tl_batch *batch)
{
    bool resend = batch->number != 0;
    bool takes_receipt = !resend && batch->kind->flags & TL_ONCE;
    if (takes_receipt && !tl_receipt_take(engine, batch))
        return;
    if (!resend)
        batch->number = ++engine->last_number;
    if (batch->kind->flags & TL_ENCODED_ANEW && batch->encoded_in != engine->pass) {
        tl_request_clear(&batch->request);
        if (!tl_batch_encode(engine, batch, node))
            return;
    }
    size_t preamble = tl_wire_preamble_size(batch);
    if ((preamble > 0 && !tl_node_expect(engine, node, TL_EXPECT_PREAMBLE, preamble, NULL)) ||
        !tl_node_expect(engine, node, TL_EXPECT_BATCH,
                        batch->kind->script ? 1 : batch->request.commands, batch))
        return;
    tl_wire_write(engine, node, batch);
    tl_batch_set_state(engine, batch, TL_BATCH_SENT);
    batch->sent_to = node;
    node->is_streaming = !batch->kind->script && tl_batch_group(batch, 0)->first->submitted;
    engine->is_costly = is_costly(batch);
    batch->asked = NULL;
    if (tl_replicas_apply(node, batch))
        tl_replicas_sent(engine, node);
    if (takes_receipt)
        tl_receipts_remove_unused(engine, node);
    tl_total_add(resend ? &engine->totals.retries : &engine->totals.batches, 1);
}

/* The earliest time at which the batch may be sent. */
static tl_time due_time(const tl_batch *batch)
{
    return TL_MAX(batch->retry_at,
                  batch->kind->flags & TL_RELAYED ? batch->slot_queue->settles_at : 0);
}

static void try_to_send(tl_engine *engine, tl_batch *batch)
{
    tl_node *node = batch->asked ? batch->asked : batch->slot_queue->node;
    if (!node->mapped) {
        tl_batch_fail(engine, batch, TALLIS_UNAVAILABLE, "%s is no longer a primary",
                      tl_address_show(&node->address).text);
    } else if (!tl_node_is_usable(node)) {
        node->dial.wanted = true;
    } else if (engine->now < due_time(batch)) {
        tl_engine_wake_at(engine, due_time(batch));
    } else if (is_next(engine, batch, node) && !must_wait_for_reply(engine, node, batch)) {
        tl_replicas_inspect(engine, node);
        if (!refuse(engine, node, batch))
            send_batch(engine, node, batch);
    }
}

static void send_from(tl_engine *engine, tl_batch *batch)
{
    while (batch && engine->parked > 0) {
        tl_batch *next = batch->next;
        if (batch->state == TL_BATCH_PARKED) {
            tl_slot_queue *slot_queue = batch->slot_queue;
            size_t parked = engine->parked;
            try_to_send(engine, batch);
            if (engine->parked == parked)
                slot_queue->stalled_in = engine->pass;
        }
        batch = next;
    }
}

static void end_round(tl_engine *engine, tl_node *node)
{
    if (node->replicas.wait_wanted || node->replicas.held > 0)
        tl_replicas_ask(engine, node);
    if (node->round_open) {
        tl_node_expectation(node, tl_node_owed(node) - 1)->ends_round = true;
        node->rounds++;
        node->round_open = false;
    }
    tallis_error cause;
    if (node->link.connection && tl_connection_flush(node->link.connection, &cause) != TALLIS_OK)
        tl_node_disconnect(engine, node, "%s", cause.message);
}

static bool can_start_round(const tl_engine *engine, const tl_node *node)
{
    return tl_node_is_usable(node) && node->waiting.first && tl_pipeline_has_room(engine, node);
}

/* Gives an open connection the latest credentials, before those that it has expire. */
static void log_in_again(tl_engine *engine, tl_node *node)
{
    if (engine->now < node->link.log_in_at) {
        tl_engine_wake_at(engine, node->link.log_in_at);
    } else if (tl_node_expect(engine, node, TL_EXPECT_LOGIN, 1, NULL)) {
        tl_link_write_login(&node->link);
        if (node->replicas.side.connection)
            tl_replicas_close_side(engine, node);
    }
}

void tl_pipeline_send(tl_engine *engine)
{
    engine->pass++;
    engine->login_version = engine->router->login.version;
    send_from(engine, engine->batches);
    for (tl_node *node = engine->nodes; node; node = node->next) {
        if (node->link.login_version < engine->login_version && tl_node_is_usable(node))
            log_in_again(engine, node);
        while (node->urgent.first && tl_node_is_usable(node))
            send_from(engine, tl_batches_build(engine, &node->urgent, SIZE_MAX));
        do {
            if (can_start_round(engine, node))
                send_from(engine,
                          tl_batches_build(engine, &node->waiting, round_size(engine, node)));
            end_round(engine, node);
        } while (can_start_round(engine, node));
        if (engine->now < node->paused_until)
            tl_engine_wake_at(engine, node->paused_until);
    }
}
