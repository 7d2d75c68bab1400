#include "engine/replication.h"

#include "engine/client.h"
#include "engine/wire.h"

#define LONGEST_WAIT (400 * TL_MS)
#define SERVER_TICK (100 * TL_MS) /* an idle server notices a timeout only this often */
#define GRACE (2 * TL_SECOND)
#define VERIFY_INTERVAL (200 * TL_MS)
#define INSPECT_INTERVAL TL_SECOND

/* Without INFO only a new connection can count replicas, and it counts a frozen one too. */
#define PROBE_INTERVAL (5 * TL_SECOND)
#define PROBE_PAUSE (30 * TL_SECOND)

static void judge_facts(tl_engine *engine, tl_node *node)
{
    const tl_facts *facts = &node->link.facts;
    node->inspect_at = facts->asked_at + (facts->allows_info ? INSPECT_INTERVAL : PROBE_INTERVAL);
    if (facts->replicas == 0 || !engine->settings->waits_for_replica)
        return;
    if (node->unreplicated)
        tl_log(engine->client, TALLIS_LOG_INFO, "%s has a replica again, and writes wait for it",
               tl_address_show(&node->address).text);
    node->replicated = true;
    node->unreplicated = false;
}

void tl_replication_connected(tl_engine *engine, tl_node *node)
{
    /* An old primary has no replicas, but those who watch it know that it should. */
    if (node->mapped_replicas > 0 && !node->unreplicated)
        node->replicated = engine->settings->waits_for_replica;
    judge_facts(engine, node);
}

static void go_on_alone(tl_engine *engine, tl_node *node)
{
    tl_log(engine->client, TALLIS_LOG_WARNING,
           "%s has lost its replica but is still the primary: writes are unreplicated",
           tl_address_show(&node->address).text);
    node->replicated = false;
    node->unreplicated = true;
    node->unconfirmed_since = 0;
    if (!node->link.facts.allows_info)
        node->inspect_at = engine->now + PROBE_PAUSE;
}

void tl_replication_revisited(tl_engine *engine, tl_node *node)
{
    tl_errand *errand = &node->errand;
    tl_facts facts = errand->link.facts;
    bool verifying = errand->purpose == TL_ERRAND_VERIFY && node->unconfirmed_since != 0;
    bool may_have_moved =
        !facts.allows_info || strcmp(facts.history, node->link.facts.history) != 0;
    if (verifying && may_have_moved) {
        tl_node_connect(engine, node, &errand->link);
    } else {
        node->link.facts = facts;
        judge_facts(engine, node);
    }
    if (!verifying)
        return;
    errand->not_before = engine->now + VERIFY_INTERVAL;
    if (errand->confirmed && (facts.replicas == 0 || !facts.allows_info))
        go_on_alone(engine, node);
}

void tl_replication_inspect(tl_engine *engine, tl_node *node)
{
    if (engine->now < node->inspect_at)
        return;
    node->inspect_at = engine->now + PROBE_INTERVAL;
    if (node->link.facts.allows_info) {
        if (tl_node_expect(engine, node, TL_EXPECT_FACTS, TL_INSPECTION_REPLIES, NULL))
            tl_facts_ask(&node->link.connection->out);
    } else if (!node->replicated && engine->settings->waits_for_replica) {
        tl_errand_start(engine, &node->errand, TL_ERRAND_PROBE, &node->address);
    }
}

bool tl_replication_inspected(tl_engine *engine, tl_node *node, tl_reply *const *replies,
                              tl_time asked_at)
{
    if (tl_facts_read(&node->link.facts, replies, asked_at))
        judge_facts(engine, node);
    return node->link.facts.primary;
}

static tl_time wait_timeout(const tl_engine *engine)
{
    return TL_MIN(LONGEST_WAIT, engine->settings->patience / 2);
}

tl_time tl_replication_delay(const tl_engine *engine, const tl_node *node)
{
    return node->replicated ? wait_timeout(engine) + SERVER_TICK : 0;
}

void tl_replication_ask(tl_engine *engine, tl_node *node)
{
    node->needs_wait = false;
    if (!tl_node_expect(engine, node, TL_EXPECT_WAIT, 1, NULL))
        return;
    tl_buffer *out = &node->link.connection->out;
    tl_resp_array(out, 3);
    tl_resp_bulk(out, tl_text("WAIT"));
    tl_resp_int(out, 1);
    tl_resp_int(out, wait_timeout(engine) / TL_MS);
}

void tl_replication_hold(tl_engine *engine, tl_node *node, tl_batch *batch, tl_reply **reply)
{
    batch->in_doubt = true;

    /* If the replica came to light after the batch left, no WAIT follows it, and it goes again. */
    if (!batch->awaits_replica || !tl_buffer_reserve(&node->confirming, sizeof(void *)))
        return;
    tl_buffer_append(&node->confirming, &batch, sizeof(void *));
    tl_batch_set_state(engine, batch, TL_BATCH_CONFIRMING);
    batch->reply = *reply;
    *reply = NULL;
}

void tl_replication_settle(tl_engine *engine, tl_node *node, bool confirmed)
{
    tl_batch **held = (tl_batch **)(void *)node->confirming.data;
    for (size_t i = 0; i < node->confirming.size / sizeof(void *); i++) {
        tl_batch *batch = held[i];
        if (batch->state == TL_BATCH_ABANDONED) {
            tl_batch_recycle(engine, batch);
            continue;
        }
        if (confirmed)
            tl_wire_decode(batch, batch->reply);
        tl_batch_set_state(engine, batch, TL_BATCH_PARKED);
        if (confirmed)
            tl_batch_finish(engine, batch);
    }
    tl_buffer_clear(&node->confirming);
}

void tl_replication_note_trouble(tl_node *node)
{
    tl_error_set(&node->trouble, TALLIS_UNAVAILABLE, "no replica of %s has confirmed the write",
                 tl_address_show(&node->address).text);
}

bool tl_replication_answered(tl_engine *engine, tl_node *node, const tl_reply *reply)
{
    bool confirmed = tl_reply_int(reply) > 0;
    tl_replication_settle(engine, node, confirmed || !node->replicated);
    if (tl_reply_is_error(reply))
        return false;
    if (confirmed || !node->replicated) {
        node->unconfirmed_since = 0;
        return true;
    }

    tl_replication_note_trouble(node);
    if (node->unconfirmed_since == 0) {
        node->unconfirmed_since = engine->now;
        engine->survey.wanted |= engine->map->topology != TL_SINGLE;
    }
    if (engine->now - node->unconfirmed_since >= GRACE)
        tl_errand_start(engine, &node->errand, TL_ERRAND_VERIFY, &node->address);
    return true;
}
