/* Reading each node's replies, and deciding what each one means for its batch. */
#include "engine/refusal.h"
#include "engine/state.h"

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
    return tl_batch_is_plain_write(earlier) && earlier->kind->feature == later->kind->feature &&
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
        if (tl_batch_is_plain_write(batch) && !repeatable)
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

void tl_node_receive(tl_engine *engine, tl_node *node)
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
