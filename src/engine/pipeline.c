/* Sending batches down each node's connection, and deciding what each reply means for its batch. */
#include "engine/refusal.h"
#include "engine/state.h"

/* Sending. */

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

static bool is_plain_write(const tl_batch *batch)
{
    return !batch->kind->script && batch->kind->flags & TL_WRITES;
}

/* A refused write that has no receipt may be sent again only if no later one has run. So it waits
 * for the replies to those that were already on their way, and fail_overtaken() decides. */
static bool may_be_overtaken(const tl_batch *batch)
{
    if (batch->number == 0 || !(is_plain_write(batch) || batch->kind->flags & TL_AT_MOST_ONCE))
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

/* Receiving. */

/* The estimate of the round trip falls at once, and rises by this share with each slower reply. */
enum {
    ROUND_TRIP_DRIFT = 64
};

/* A server that has refused a write for good is expected to refuse others for this long. */
#define REFUSING_TIME TL_SECOND

static tl_slice first_key(const tl_batch *batch)
{
    return tl_batch_group(batch, 0)->first->key;
}

static void retry_refused(tl_engine *engine, tl_node *node, tl_batch *batch, tl_refusal refusal,
                          tl_slice text)
{
    if (refusal == TL_REFUSAL_NO_SCRIPT)
        batch->with_source = true;
    else if (refusal == TL_REFUSAL_NO_RECEIPT)
        batch->known_placeholder = batch->stale_at_ms;
    else if (refusal == TL_REFUSAL_MOVED || refusal == TL_REFUSAL_ASK)
        tl_nodes_redirect(engine, node, batch, text, refusal == TL_REFUSAL_MOVED);
    if (refusal != TL_REFUSAL_NO_SCRIPT && refusal != TL_REFUSAL_NO_RECEIPT &&
        !tl_slice_has(text, "TALLISEARLY")) {
        node->defers |= refusal != TL_REFUSAL_LATE;
        tl_error_set(&node->trouble, TALLIS_UNAVAILABLE, "%s answered: %.*s",
                     tl_address_show(&node->address).text, TL_SHOW(text));
    }
    engine->refresh.wanted |= refusal == TL_REFUSAL_CLUSTER_DOWN;
    if (batch->fails_fast && (refusal == TL_REFUSAL_PASSING || refusal == TL_REFUSAL_CLUSTER_DOWN))
        tl_batch_fail(engine, batch, TALLIS_UNAVAILABLE, "%s", node->trouble.message);
    else
        tl_batch_retry(engine, batch);
}

/* Returns false if the connection must go. */
static bool handle_script_error(tl_engine *engine, tl_node *node, tl_batch *batch, tl_slice text)
{
    tl_refusal refusal = tl_refusal_of(text);
    tl_slice plain = tl_refusal_text(text);
    tl_slice key = first_key(batch);
    if (refusal == TL_REFUSAL_LATE && batch->doubts > 0) {
        tl_batch_fail(engine, batch, TALLIS_UNAVAILABLE,
                      "a reply was lost, and %s may have evicted or expired its receipt",
                      tl_address_show(&node->address).text);
    } else if (refusal >= TL_REFUSAL_LATE) {
        /* A batch that is late at its first try shows that the server's clock has jumped. A new
         * connection reads it again. */
        retry_refused(engine, node, batch, refusal, plain);
        return refusal != TL_REFUSAL_LATE && refusal != TL_REFUSAL_RECONNECT;
    } else if (refusal == TL_REFUSAL_FORBIDDEN && batch->doubts == 0 && tl_batch_can_split(batch)) {
        tl_batch_split(engine, batch);
    } else if (refusal == TL_REFUSAL_FORBIDDEN && tl_slice_has(text, "key")) {
        tl_batch_fail(engine, batch, TALLIS_DENIED,
                      "%.*s (it needs the key '%.*s' and the keys '%s" TL_OWN_KEYS "*')",
                      TL_SHOW(plain), TL_SHOW_NAME(key), engine->settings->prefix);
    } else {
        batch->doubts += refusal == TL_REFUSAL_NONE;
        if (batch->kind->flags & TL_ONCE)
            node->refusing_until = engine->now + REFUSING_TIME;
        tl_batch_fail(engine, batch, tl_refusal_status(text), "key '%.*s': %.*s", TL_SHOW_NAME(key),
                      TL_SHOW(plain));
    }
    return true;
}

/* Whether this is a read that ran before an earlier write, because that write was refused. */
static bool has_overtaken_write(const tl_batch *batch)
{
    if (batch->kind->flags & TL_WRITES)
        return false;
    for (const tl_batch *earlier = batch->before; earlier; earlier = earlier->before) {
        if (earlier->kind->flags & TL_WRITES && earlier->state != TL_BATCH_HELD)
            return true;
    }
    return false;
}

static void note_success(tl_node *node)
{
    node->dial.failures = 0;
    node->defers = false;
    if (node->replicas.unconfirmed_since == 0 && !node->retiring)
        node->trouble.status = TALLIS_OK;
}

static bool handle_script(tl_engine *engine, tl_node *node, tl_batch *batch, tl_reply **reply)
{
    if (tl_reply_is_error(*reply))
        return handle_script_error(engine, node, batch, tl_reply_text(*reply));
    note_success(node);
    node->writes_receipts |= (batch->kind->flags & TL_ONCE) != 0;
    if (has_overtaken_write(batch)) {
        tl_batch_retry(engine, batch);
    } else if (tl_replicas_apply(node, batch)) {
        tl_replicas_hold(engine, node, batch, reply);
    } else {
        tl_batch_count_unreplicated(engine, batch);
        tl_wire_decode(batch, *reply);
        tl_batch_finish(engine, batch);
    }
    return true;
}

/* Whether plain commands failed in a way that allows another try. A transaction's commands answer
 * with a status until its EXEC, so any other answer shows that something has run. */
static bool may_send_again(const tl_batch *batch, tl_reply *const *replies, size_t count)
{
    for (size_t i = 0; i < count && batch->kind->flags & TL_AT_MOST_ONCE; i++) {
        if (!tl_reply_is_error(replies[i]) && tl_reply_type_of(replies[i]) != TL_REPLY_STATUS)
            return false;
    }
    return tl_reply_is_error(replies[count - 1]);
}

/* At least one reply must be an error. Later ones may be mere consequences of the first. */
static tl_slice first_error(tl_reply *const *replies)
{
    while (!tl_reply_is_error(*replies))
        replies++;
    return tl_reply_text(*replies);
}

static tl_unpack other_keys_of(const tl_op *op)
{
    return (tl_unpack){.rest =
                           op->other_keys ? tl_buffer_slice(&op->other_keys->packed) : tl_text("")};
}

static bool uses_key(const tl_op *op, tl_slice key)
{
    bool uses = tl_slice_equal(op->key, key);
    for (tl_unpack others = other_keys_of(op); others.rest.size > 0 && !uses;)
        uses = tl_slice_equal(tl_unpack_bytes(&others), key);
    return uses;
}

/* Two long lists are not compared key by key. */
static bool may_share_key(const tl_op *one, const tl_op *other)
{
    enum {
        LONG_LIST = 64
    };
    bool shares = uses_key(other, one->key) ||
                  (one->other_keys && other->other_keys &&
                   TL_MIN(one->other_keys->count, other->other_keys->count) > LONG_LIST);
    for (tl_unpack keys = other_keys_of(one); keys.rest.size > 0 && !shares;)
        shares = uses_key(other, tl_unpack_bytes(&keys));
    return shares;
}

/* Whether `earlier` is a plain write that had to run before `later`. Calls from different threads
 * have no order to keep. */
static bool keeps_order_with(const tl_batch *earlier, const tl_batch *later)
{
    const tl_group *one = tl_batch_group(earlier, 0);
    const tl_group *other = tl_batch_group(later, 0);
    return is_plain_write(earlier) && earlier->kind->feature == later->kind->feature &&
           (one->count + other->count > 2 || tl_may_share_thread(one->first, other->first)) &&
           may_share_key(one->first, other->first);
}

/* This batch has run, and earlier ones on its keys were refused. To send them again would break
 * their order, so they fail. */
static void fail_overtaken(tl_engine *engine, const tl_node *node, const tl_batch *batch)
{
    tl_batch *earlier = engine->parked > 1 ? batch->before : NULL;
    while (earlier) {
        tl_batch *next = earlier->before;
        if (earlier->state == TL_BATCH_PARKED && keeps_order_with(earlier, batch))
            tl_batch_fail(engine, earlier, TALLIS_UNAVAILABLE,
                          "%s refused the call for a moment, and has run a later one since",
                          tl_address_show(&node->address).text);
        earlier = next;
    }
}

static bool handle_commands(tl_engine *engine, tl_node *node, tl_batch *batch, tl_reply **replies,
                            size_t count)
{
    bool repeatable = may_send_again(batch, replies, count);
    tl_slice text = repeatable ? first_error(replies) : tl_text("");
    tl_refusal refusal = repeatable ? tl_refusal_of(text) : TL_REFUSAL_NONE;
    if (refusal >= TL_REFUSAL_PASSING && refusal != TL_REFUSAL_NO_SCRIPT) {
        retry_refused(engine, node, batch, refusal, text);
        return refusal != TL_REFUSAL_RECONNECT;
    }
    note_success(node);
    const tl_kind *kind = batch->kind;
    if (has_overtaken_write(batch) ||
        (kind->asks_again && kind->asks_again(tl_batch_group(batch, 0), replies, count))) {
        tl_batch_retry(engine, batch);
    } else {
        if (is_plain_write(batch) && !repeatable)
            fail_overtaken(engine, node, batch);
        kind->read(tl_batch_group(batch, 0), replies, count);
        tl_batch_finish(engine, batch);
    }
    return true;
}

/* An error can be progress, as when a slow link delivers requests that have timed out. But a server
 * can defer new batches without end, or repeat the result of a write that no replica confirms. */
static bool is_progress(const tl_node *node, const tl_batch *batch, const tl_reply *reply)
{
    return tl_reply_is_error(reply) ? batch->refusals == 0 && !node->defers
                                    : batch->hold_number == 0;
}

static bool handle_batch(tl_engine *engine, tl_node *node, tl_batch *batch, tl_reply **replies,
                         size_t count)
{
    if (is_progress(node, batch, replies[0]))
        tl_engine_note_progress(engine);
    if (batch->state == TL_BATCH_ABANDONED) {
        tl_batch_recycle(engine, batch);
        return true;
    }
    tl_batch_set_state(engine, batch, TL_BATCH_PARKED);
    batch->retry_at = 0;
    return batch->kind->script ? handle_script(engine, node, batch, replies)
                               : handle_commands(engine, node, batch, replies, count);
}

static void measure_round_trip(tl_engine *engine, tl_time sample)
{
    engine->round_trip += engine->round_trip / ROUND_TRIP_DRIFT + 1;
    engine->round_trip = TL_MIN(engine->round_trip, sample);
}

/* The reply is not quoted, since it may repeat the password. */
static void handle_login(tl_engine *engine, tl_node *node, const tl_reply *reply)
{
    if (!tl_link_read_login(&node->link, reply))
        tl_engine_log(engine, TALLIS_LOG_WARNING, "%s has refused the new credentials",
                      tl_address_show(&node->address).text);
}

/* Handles the oldest expectation's replies. Returns false if the connection must go. */
static bool handle(tl_engine *engine, tl_node *node, tl_reply **replies)
{
    tl_expectation due = *tl_node_expectation(node, 0);
    tl_node_answered(node);
    if (due.ends_round)
        measure_round_trip(engine, engine->now - due.sent_at);

    switch (due.what) {
    case TL_EXPECT_BATCH:
        return handle_batch(engine, node, due.batch, replies, due.replies);
    case TL_EXPECT_REMOVAL:
        engine->may_not_delete |= tl_refusal_of(tl_reply_text(replies[0])) == TL_REFUSAL_FORBIDDEN;
        return true;
    case TL_EXPECT_WAIT:
        return tl_replicas_answered(engine, node, replies[0]);
    case TL_EXPECT_LOGIN:
        handle_login(engine, node, replies[0]);
        return true;
    case TL_EXPECT_FACTS:
        return tl_replicas_inspected(engine, node, replies, due.sent_at);
    default:
        return true;
    }
}

static bool is_out_of_step(const tl_batch *batch, const tl_reply *reply)
{
    return batch && batch->state == TL_BATCH_SENT && batch->kind->script &&
           !tl_reply_is_error(reply) && !tl_wire_matches(batch, reply);
}

static tallis_status take_reply(tl_engine *engine, tl_node *node, tl_reply *reply,
                                tallis_error *error)
{
    if (tl_node_owed(node) == 0 || !tl_buffer_reserve(&node->replies, sizeof(void *))) {
        tl_reply_free(reply);
        return tl_fail(error, TALLIS_UNAVAILABLE,
                       "one of its replies was not asked for, or found no memory");
    }
    tl_buffer_append(&node->replies, &reply, sizeof(void *));
    size_t count = node->replies.size / sizeof(void *);
    if (count < tl_node_expectation(node, 0)->replies)
        return TALLIS_OK;

    tl_reply **replies = (tl_reply **)(void *)node->replies.data;
    tallis_status status = TALLIS_OK;
    if (is_out_of_step(tl_node_expectation(node, 0)->batch, replies[0])) {
        status = tl_fail(error, TALLIS_UNAVAILABLE, "its replies are out of step");
    } else if (!handle(engine, node, replies) && !node->retiring) {
        node->retiring = true;
        tl_error_set(&node->trouble, TALLIS_UNAVAILABLE, "%s",
                     tl_reply_is_error(replies[0]) ? tl_reply_text(replies[0]).data
                                                   : "it has become a replica");
    }
    tl_replies_free(replies, count);
    tl_buffer_clear(&node->replies);
    return status;
}

/* The same reply would be too large again, so its batch is not sent again. */
static void fail_unreadable(tl_engine *engine, tl_node *node, const tallis_error *cause)
{
    tl_batch *batch = tl_node_owed(node) > 0 ? tl_node_expectation(node, 0)->batch : NULL;
    if (!batch || batch->state != TL_BATCH_SENT)
        return;
    batch->doubts++;
    tl_batch_fail(engine, batch, cause->status, "%s: %s", tl_address_show(&node->address).text,
                  cause->message);
}

void tl_pipeline_receive(tl_engine *engine, tl_node *node)
{
    tl_connection *connection = node->link.connection;
    if (!connection)
        return;
    tallis_error cause;
    tallis_status status = tl_connection_receive(connection, &cause);
    while (status == TALLIS_OK) {
        tl_reply *reply = NULL;
        status = tl_connection_next(connection, &reply, &cause);
        if (!reply)
            break;
        status = take_reply(engine, node, reply, &cause);
    }
    if (status == TALLIS_NO_RESOURCES)
        fail_unreadable(engine, node, &cause);
    if (status != TALLIS_OK)
        tl_node_disconnect(engine, node, "%s", cause.message);
    else if (node->retiring && tl_node_owed(node) == 0)
        tl_node_disconnect(engine, node, "%s", node->trouble.message);
}
