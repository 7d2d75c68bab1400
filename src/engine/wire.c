/* A batch as bytes. lua/batch_once.lua and lua/batch_read.lua are the other end. */
#include "base/number.h"
#include "engine/once.h"
#include "engine/state.h"
#include "scripts.h"

enum {
    LAST_CHANCE_MS = 900, /* a batch may run until this long after its deadline */
    WATCH_COMMANDS = 3,   /* that write_watch() makes */
    EXPIRY_STEP_MS = 1000
};

/* What a request may take to be run, beyond a round trip, before it counts as stale. */
#define FRESH_TIME (50 * TL_MS)

/* A receipt must also refuse late copies of the earlier batches on its receipt slot, so it expires
 * after all their deadlines. Its expiry moves in steps, because a write that keeps the TTL costs
 * the server less. */
static void pack_expiry(tl_engine *engine, const tl_facts *facts, const tl_batch *batch)
{
    engine->horizon = TL_MAX(engine->horizon, batch->deadline);
    int64_t least = tl_facts_clock_ms(facts, engine->horizon + TL_RECEIPT_LIFE);
    tl_pack_decimal(&engine->scratch, least - least % EXPIRY_STEP_MS + EXPIRY_STEP_MS);
}

/* Where receipts can be evicted, a missing one does not show that the batch has not run. A copy may
 * then run without one only while it is fresh, and if its reply is lost, the next copy waits until
 * it is stale. Once evictions may have begun, even a fresh copy leaves a placeholder first, since
 * otherwise the loss of the request could not be told from the loss of its receipt. */
static void pack_eviction_terms(tl_engine *engine, const tl_node *node, tl_batch *batch)
{
    const tl_facts *facts = &node->link.facts;
    bool evictable = facts->eviction != TL_EVICTS_NOTHING;
    bool evicting = evictable && engine->may_have_evicted;
    bool guarded = evictable && !engine->settings->allows_eviction;
    if (guarded)
        batch->retry_at = engine->now + engine->round_trip + FRESH_TIME;
    batch->stale_at_ms =
        guarded ? tl_facts_clock_ms(facts, batch->retry_at) : batch->last_chance_ms;
    bool cautious = guarded && evicting;
    int64_t doubts = evictable ? batch->doubts : 0;

    tl_buffer *out = &engine->scratch;
    tl_pack_int(out, node->writes_receipts && !cautious && doubts == 0 ? batch->stale_at_ms : 0);
    tl_pack_int(out, batch->stale_at_ms);
    tl_pack_bool(out, cautious);
    tl_pack_bool(out, evicting);
    tl_pack_int(out, doubts);
    tl_pack_int(out, batch->known_placeholder);
}

/* lua/batch_once.lua describes these terms. */
static void pack_terms(tl_engine *engine, const tl_node *node, tl_batch *batch,
                       const tl_batch *predecessor)
{
    /* If the clock has jumped ahead since a copy left, that copy's receipt may have expired. */
    int64_t last_chance = tl_facts_clock_ms(&node->link.facts, batch->deadline) + LAST_CHANCE_MS;
    batch->last_chance_ms =
        batch->doubts > 0 ? TL_MIN(batch->last_chance_ms, last_chance) : last_chance;

    pack_expiry(engine, &node->link.facts, batch);
    tl_pack_int(&engine->scratch, batch->last_chance_ms);
    tl_pack_int(&engine->scratch, predecessor ? (int64_t)predecessor->number : 0);
    pack_eviction_terms(engine, node, batch);
}

/* A connection's first use of a script carries its source, so that a server which lacks it neither
 * costs a round trip nor lets a later batch run first. */
static bool is_first_use(tl_node *node, const tl_script *script)
{
    for (size_t i = 0; i < TL_SCRIPTS_MAX && node->loaded[i] != script; i++) {
        if (!node->loaded[i]) {
            node->loaded[i] = script;
            return true;
        }
    }
    return false;
}

static void write_script(tl_engine *engine, tl_node *node, tl_batch *batch)
{
    bool once = batch->kind->flags & TL_ONCE;
    const tl_batch *predecessor = once ? tl_batch_predecessor(batch) : NULL;

    tl_buffer *out = &node->link.connection->out;
    const tl_script *script = batch->kind->script;
    size_t keys = batch->request.keys + once + (predecessor != NULL);
    bool with_source = is_first_use(node, script) || batch->with_source;
    tl_resp_array(out, keys + 4 + batch->request.bulk_count);
    tl_resp_bulk(out, tl_text(with_source ? "EVAL" : "EVALSHA"));
    tl_resp_bulk(out, with_source ? script->source : tl_text(script->sha1));
    tl_resp_int(out, (int64_t)keys);
    tl_buffer_put(out, tl_buffer_slice(&batch->request.resp));
    if (predecessor)
        tl_receipt_write_key(engine, out, batch->slot_queue, predecessor->receipt_slot);
    if (once)
        tl_receipt_write_key(engine, out, batch->slot_queue, batch->receipt_slot);

    tl_pack_int(&engine->scratch, (int64_t)batch->number);
    if (once)
        pack_terms(engine, node, batch, predecessor);
    tl_engine_write_scratch(engine, out, tl_buffer_slice(&batch->request.args));
    if (batch->request.bulk_count > 0)
        tl_buffer_put(out, tl_buffer_slice(&batch->request.bulks));
}

/* Starts a command of `count` words on the key that a transaction watches. Each connection has its
 * own, or the writes on a new one would give more time to a request that is stuck on the old. */
static void start_watch_command(tl_engine *engine, const tl_node *node, const tl_batch *batch,
                                const char *command, size_t count)
{
    tl_buffer *out = &node->link.connection->out;
    tl_digits digits;
    tl_resp_array(out, count);
    tl_resp_bulk(out, tl_text(command));
    tl_engine_name_key(engine, "deadline", batch->slot_queue);
    tl_buffer_put(&engine->scratch, tl_text(":"));
    tl_engine_write_scratch(engine, out, tl_int_format(node->connection_number, &digits));
}

/* EXEC runs nothing if a watched key has expired or been written. So the transaction watches a key
 * that expires at its last chance. If that time has passed already, SET NX writes the key. */
static void write_watch(tl_engine *engine, const tl_node *node, const tl_batch *batch)
{
    tl_buffer *out = &node->link.connection->out;
    start_watch_command(engine, node, batch, "SET", 5);
    tl_resp_int(out, 1);
    tl_resp_bulk(out, tl_text("PXAT"));
    tl_resp_int(out, tl_facts_clock_ms(&node->link.facts, batch->deadline) + LAST_CHANCE_MS);
    start_watch_command(engine, node, batch, "WATCH", 2);
    start_watch_command(engine, node, batch, "SET", 6);
    tl_resp_int(out, 1);
    tl_resp_bulk(out, tl_text("NX"));
    tl_resp_bulk(out, tl_text("PX"));
    tl_resp_int(out, 1);
}

size_t tl_wire_preamble_size(const tl_batch *batch)
{
    if (batch->asked)
        return 1;
    return batch->request.watches_deadline ? WATCH_COMMANDS : 0;
}

void tl_wire_write(tl_engine *engine, tl_node *node, tl_batch *batch)
{
    tl_buffer *out = &node->link.connection->out;

    /* To write the watched key on a node that is importing it would make the migration fail. */
    if (batch->asked)
        TL_RESP_COMMAND(out, "ASKING");
    else if (batch->request.watches_deadline)
        write_watch(engine, node, batch);
    if (batch->kind->script)
        write_script(engine, node, batch);
    else
        tl_buffer_put(out, tl_buffer_slice(&batch->request.resp));
}

void tl_wire_write_confirmation(tl_engine *engine, tl_link *link, const tl_batch *batch)
{
    tl_buffer *out = &link->connection->out;
    tl_resp_array(out, 5);
    tl_resp_bulk(out, tl_text("EVAL"));
    tl_resp_bulk(out, tl_script_confirm.source);
    tl_resp_int(out, 1);
    tl_receipt_write_key(engine, out, batch->slot_queue, batch->receipt_slot);

    /* It has no chance to run, and no predecessor. */
    tl_pack_int(&engine->scratch, (int64_t)batch->number);
    pack_expiry(engine, &link->facts, batch);
    tl_pack_int(&engine->scratch, 0);
    tl_pack_int(&engine->scratch, 0);
    tl_engine_write_scratch(engine, out, tl_text(""));
}

static bool open_results(const tl_batch *batch, tl_unpack *in)
{
    uint64_t number = (uint64_t)tl_unpack_int(in);
    if (batch->kind->flags & TL_ONCE)
        tl_unpack_bytes(in); /* the receipt's expiry */
    return number == batch->number && tl_unpack_array(in) == tl_batch_size(batch) && !in->failed;
}

bool tl_wire_matches(const tl_batch *batch, const tl_reply *reply)
{
    return open_results(batch, &(tl_unpack){.rest = tl_reply_text(reply)});
}

void tl_wire_decode(const tl_batch *batch, const tl_reply *reply)
{
    tl_unpack in = {.rest = tl_reply_text(reply)};
    open_results(batch, &in);
    for (size_t i = 0; i < tl_batch_size(batch); i++) {
        const tl_group *group = tl_batch_group(batch, i);
        tl_unpack result = tl_unpack_value(&in);
        if (group->first->once && !tl_once_decode(group->first, &result))
            continue;
        tl_slice failure;
        if (tl_unpack_error(&result, &failure)) {
            TL_EACH (tl_op, op, group)
                tl_op_fail_reply(op, failure);
        } else {
            batch->kind->decode(group, &result);
        }
        if (!result.failed)
            continue;
        TL_EACH (tl_op, op, group)
            tl_op_fail(
                op, batch->kind->flags & TL_WRITES ? TALLIS_OUTCOME_UNKNOWN : TALLIS_SERVER_ERROR,
                "key '%.*s': the server's answer makes no sense", TL_SHOW_NAME(op->key));
    }
}
