/* Whether a node's writes wait for a replica, and the waiting itself.
 *
 * A write that has run is held until a WAIT that was sent after it succeeds. WAIT holds up all
 * later commands on its connection, so on the main one it gets only a moment. If the replicas need
 * longer, the WAITs move to a second connection until they are quick again.
 *
 * A replica that has gone may have been promoted, so writes go on without one only after a grace
 * period, and after a fresh look has shown that the node is still the primary.
 *
 * Under Sentinel writes wait for every live replica. Sentinel promotes one while the others still
 * follow the old primary, so the word of those others proves nothing.
 */
#include "engine/state.h"

/* The longest that a WAIT is meant to hold up the main connection, and how many may be on it. */
#define QUICK_WAIT (20 * TL_MS)
enum {
    WAITS_MAX = 4
};

#define SERVER_TICK (100 * TL_MS) /* an idle server notices a timeout only this often */
#define GRACE (2 * TL_SECOND)
#define REDIAL_INTERVAL (200 * TL_MS)
#define INSPECT_INTERVAL TL_SECOND

/* Without INFO and ROLE, a replica that is a little behind shows only to a new connection, which
 * can afford to wait for it. */
#define PROBE_INTERVAL (5 * TL_SECOND)

/* A replica that was given up on may look alive and still not keep up. */
#define RAISE_PAUSE (30 * TL_SECOND)

/* Each held batch has a receipt of its own. As they pile up, rounds are spaced out a little, so
 * that more ops share a batch. */
#define PAUSE_PER_HELD (4 * TL_US)
#define LONGEST_PAUSE (8 * TL_MS)

/* How many replicas to wait for. */

static unsigned to_require(const tl_engine *engine, unsigned replicas)
{
    if (!engine->settings->waits_for_replica)
        return 0;
    return engine->settings->sentinel_name ? replicas : TL_MIN(replicas, 1U);
}

/* Without INFO a silent replica may go unseen, but Sentinel or the Cluster still lists it. */
static bool lists_replica(const tl_engine *engine, const tl_node *node, const tl_facts *facts)
{
    return engine->settings->waits_for_replica &&
           (facts->listed_replicas > 0 || (!facts->allows_info && node->mapped_replicas > 0));
}

static void take_facts(tl_engine *engine, tl_node *node, const tl_facts *facts)
{
    tl_replicas *replicas = &node->replicas;
    engine->may_have_evicted |= facts->may_have_evicted;
    replicas->listed |= lists_replica(engine, node, facts);
    unsigned required = to_require(engine, facts->replicas);
    if (required <= replicas->required || engine->now < replicas->raises_at)
        return;
    if (replicas->lowered)
        tl_engine_log(engine, TALLIS_LOG_INFO, "%s has a replica again, and writes wait for it",
                      tl_address_show(&node->address).text);
    replicas->required = required;
}

void tl_replicas_connected(tl_engine *engine, tl_node *node)
{
    /* A primary that is being replaced has already lost its replica. Sentinel or the Cluster still
     * lists that replica, so writes wait for as many as the map has. */
    tl_replicas *replicas = &node->replicas;
    unsigned expected = replicas->lowered ? 0 : to_require(engine, node->mapped_replicas);
    replicas->required = TL_MAX(replicas->required, expected);
    take_facts(engine, node, &node->link.facts);
    node->inspect_at = node->link.facts.asked_at + INSPECT_INTERVAL;
    replicas->probe_at = node->link.facts.asked_at + PROBE_INTERVAL;
}

void tl_replicas_inspect(tl_engine *engine, tl_node *node)
{
    if (engine->now < node->inspect_at)
        return;
    node->inspect_at = engine->now + INSPECT_INTERVAL;
    bool allows_info = node->link.facts.allows_info;
    if (tl_node_expect(engine, node, TL_EXPECT_FACTS, TL_INSPECTION_REPLIES, NULL))
        tl_facts_ask(&node->link.connection->out, allows_info);

    tl_replicas *replicas = &node->replicas;
    unsigned possible = to_require(engine, node->mapped_replicas + (replicas->required == 0));
    if (!allows_info && replicas->required < possible && engine->now >= replicas->probe_at) {
        replicas->probe_at = engine->now + PROBE_INTERVAL;
        tl_engine_dial(engine, &node->dial, TL_DIAL_PROBE, &node->address);
    }
}

bool tl_replicas_inspected(tl_engine *engine, tl_node *node, tl_reply *const *replies,
                           tl_time asked_at)
{
    tl_facts *facts = &node->link.facts;
    if (tl_facts_read(facts, replies, asked_at))
        take_facts(engine, node, facts);
    return facts->primary;
}

/* Holding writes. */

static bool is_held(const tl_batch *batch, const tl_node *node)
{
    return batch->state == TL_BATCH_HELD && batch->sent_to == node;
}

void tl_replicas_sent(tl_engine *engine, tl_node *node)
{
    tl_replicas *replicas = &node->replicas;
    replicas->wait_wanted = true;
    if (replicas->slow)
        node->paused_until =
            engine->now + TL_MIN((tl_time)replicas->held * PAUSE_PER_HELD, LONGEST_PAUSE);
}

void tl_replicas_hold(tl_engine *engine, tl_node *node, tl_batch *batch, tl_reply **reply)
{
    tl_batch_set_state(engine, batch, TL_BATCH_HELD);
    node->replicas.held++;
    batch->doubts++;
    batch->hold_number = ++node->replicas.last_hold_number;
    batch->reply = *reply;
    *reply = NULL;
}

/* Finishes the held batches whose hold_number is at most `confirmed`, and any that no longer need a
 * replica. */
static void release(tl_engine *engine, tl_node *node, uint64_t confirmed)
{
    for (tl_batch *batch = engine->batches; batch && node->replicas.held > 0;) {
        tl_batch *next = batch->next;
        if (is_held(batch, node) &&
            (batch->hold_number <= confirmed || !tl_replicas_apply(node, batch))) {
            if (batch->hold_number > confirmed)
                tl_batch_count_unreplicated(engine, batch);
            batch->doubts--; /* the copy that was held */
            tl_engine_note_progress(engine);
            tl_wire_decode(batch, batch->reply);
            tl_batch_finish(engine, batch);
        }
        batch = next;
    }
}

static void close_side(tl_replicas *replicas)
{
    tl_link_close(&replicas->side);
    replicas->side_owed = 0;
    replicas->slow = false;
}

void tl_replicas_disconnected(tl_engine *engine, tl_node *node)
{
    for (tl_batch *batch = engine->batches; batch; batch = batch->next) {
        if (is_held(batch, node))
            tl_batch_set_state(engine, batch, TL_BATCH_PARKED);
    }
    close_side(&node->replicas);
    node->replicas.wait_wanted = false;
    node->replicas.waits = 0;
}

void tl_replicas_note_trouble(tl_node *node)
{
    tl_error_set(&node->trouble, TALLIS_UNAVAILABLE, "no replica of %s has confirmed the write",
                 tl_address_show(&node->address).text);
}

/* Asking. */

static unsigned awaited(const tl_replicas *replicas)
{
    return TL_MAX(replicas->required, 1U);
}

static void write_wait(tl_buffer *out, const tl_replicas *replicas, tl_time timeout)
{
    tl_resp_array(out, 3);
    tl_resp_bulk(out, tl_text("WAIT"));
    tl_resp_int(out, awaited(replicas));
    tl_resp_int(out, timeout / TL_MS);
}

tl_time tl_replicas_delay(const tl_node *node)
{
    return node->replicas.waits > 0 ? QUICK_WAIT + SERVER_TICK : 0;
}

/* A WAIT covers all the writes before it, so a far server's are spread over its round trip. */
static void ask_on_main(tl_engine *engine, tl_node *node)
{
    tl_replicas *replicas = &node->replicas;
    if (replicas->waits > 0 && (!replicas->wait_wanted || replicas->waits == WAITS_MAX))
        return;
    tl_time due = replicas->waited_at + engine->round_trip / WAITS_MAX;
    if (replicas->waits > 1 && engine->now < due) {
        tl_engine_wake_at(engine, due);
    } else if (tl_node_expect(engine, node, TL_EXPECT_WAIT, 1, NULL)) {
        write_wait(&node->link.connection->out, replicas, QUICK_WAIT);
        replicas->wait_wanted = false;
        replicas->waits++;
        replicas->waited_at = engine->now;
    }
}

static const tl_batch *latest_held(const tl_engine *engine, const tl_node *node)
{
    const tl_batch *latest = NULL;
    for (const tl_batch *batch = engine->batches; batch; batch = batch->next) {
        if (is_held(batch, node) && (!latest || batch->hold_number > latest->hold_number))
            latest = batch;
    }
    return latest;
}

void tl_replicas_close_side(tl_engine *engine, tl_node *node)
{
    close_side(&node->replicas);
    node->dial.not_before = engine->now + REDIAL_INTERVAL;
    tl_engine_wake_at(engine, engine->now);
}

/* Rewrites the latest batch's receipt on the second connection, so that a WAIT there covers every
 * earlier write. On a sharded database that holds only within a shard, so each held batch gets a
 * write. Gives the number of writes. */
static unsigned write_confirmations(tl_engine *engine, tl_node *node, const tl_batch *latest)
{
    unsigned count = 0;
    for (const tl_batch *batch = engine->batches; batch; batch = batch->next) {
        if (batch == latest || (engine->map->sharded && is_held(batch, node))) {
            tl_wire_write_confirmation(engine, &node->replicas.side, batch);
            count++;
        }
    }
    return count;
}

static void ask_on_side(tl_engine *engine, tl_node *node)
{
    tl_replicas *replicas = &node->replicas;
    tl_connection *side = replicas->side.connection;
    const tl_batch *latest = replicas->side_owed == 0 ? latest_held(engine, node) : NULL;
    if (latest) {
        replicas->side_timeout = TL_MAX(replicas->side_timeout, GRACE);
        replicas->side_owed = write_confirmations(engine, node, latest) + 1;
        write_wait(&side->out, replicas, replicas->side_timeout);
        replicas->side_covers = latest->hold_number;
        replicas->waited_at = engine->now;
        if (replicas->unconfirmed_since == 0)
            replicas->unconfirmed_since = engine->now;
    }
    tl_time silent_at =
        replicas->waited_at + replicas->side_timeout + SERVER_TICK + engine->settings->patience;
    if (tl_connection_flush(side, NULL) != TALLIS_OK || engine->now >= silent_at)
        tl_replicas_close_side(engine, node);
    else
        tl_engine_wake_at(engine, silent_at);
}

void tl_replicas_ask(tl_engine *engine, tl_node *node)
{
    tl_replicas *replicas = &node->replicas;
    if (!tl_node_is_usable(node))
        return;
    if (!replicas->slow) {
        ask_on_main(engine, node);
    } else {
        replicas->wait_wanted = false;
        if (replicas->held > 0 && replicas->side.connection)
            ask_on_side(engine, node);
    }
    if (replicas->held > 0 && (replicas->overdue || (replicas->slow && !replicas->side.connection)))
        tl_engine_dial(engine, &node->dial, replicas->overdue ? TL_DIAL_VERIFY : TL_DIAL_PROBE,
                       &node->address);
}

/* Answers. */

/* Takes the reply to a WAIT that began at `since`, and covers the batches whose hold_number is at
 * most `covered`. Returns whether enough replicas have them. */
static bool take_count(tl_engine *engine, tl_node *node, const tl_reply *reply, uint64_t covered,
                       tl_time since)
{
    tl_replicas *replicas = &node->replicas;
    replicas->acknowledged = (unsigned)tl_reply_int(reply);
    bool confirmed = replicas->acknowledged >= awaited(replicas);
    replicas->slow =
        !confirmed || engine->now - since > QUICK_WAIT + 2 * node->link.facts.round_trip;
    if (confirmed) {
        replicas->unconfirmed_since = 0;
        replicas->overdue = false;
        release(engine, node, covered);
        return true;
    }
    tl_replicas_note_trouble(node);
    if (replicas->unconfirmed_since == 0)
        replicas->unconfirmed_since = engine->now;
    replicas->overdue = engine->now - replicas->unconfirmed_since >= GRACE;
    engine->refresh.wanted |= engine->map->topology != TL_SINGLE;
    return false;
}

bool tl_replicas_answered(tl_engine *engine, tl_node *node, const tl_reply *reply)
{
    node->replicas.waits--;
    if (tl_reply_is_error(reply))
        return false;
    take_count(engine, node, reply, node->replicas.last_hold_number, node->active_at);
    return true;
}

/* Returns false if the second connection must go. */
static bool take_side_reply(tl_engine *engine, tl_node *node, const tl_reply *reply)
{
    tl_replicas *replicas = &node->replicas;
    if (replicas->side_owed == 0 || tl_reply_is_error(reply))
        return false;
    if (--replicas->side_owed > 0)
        return true;

    /* Each WAIT starts afresh, so a replica that needs longer than the timeout would never pass. */
    if (!take_count(engine, node, reply, replicas->side_covers, replicas->waited_at))
        replicas->side_timeout = TL_MIN(2 * replicas->side_timeout, engine->settings->timeout);
    else if (!replicas->slow)
        replicas->side_timeout = 0;
    return true;
}

void tl_replicas_receive(tl_engine *engine, tl_node *node)
{
    tl_connection *side = node->replicas.side.connection;
    if (!side)
        return;
    bool usable = tl_connection_receive(side, NULL) == TALLIS_OK;
    while (usable) {
        tl_reply *reply = NULL;
        usable = tl_connection_next(side, &reply, NULL) == TALLIS_OK;
        if (!reply)
            break;
        usable = take_side_reply(engine, node, reply);
        tl_reply_free(reply);
    }
    if (!usable)
        tl_replicas_close_side(engine, node);
}

/* Going on without a replica. */

/* Stops waiting for replicas that have gone, and returns whether there were any. The node must be
 * sure to stay the primary, and `facts` must be fresh. */
static bool lower(tl_engine *engine, tl_node *node, const tl_facts *facts)
{
    tl_replicas *replicas = &node->replicas;
    bool fewer = replicas->acknowledged < replicas->required &&
                 (replicas->acknowledged > 0 || facts->replicas == 0 || !facts->allows_info);
    bool unlisted = replicas->listed && !lists_replica(engine, node, facts);
    if (unlisted)
        replicas->listed = false;
    if (fewer) {
        tl_engine_log(
            engine, TALLIS_LOG_WARNING, "%s has lost a replica but is still the primary: %s",
            tl_address_show(&node->address).text,
            replicas->acknowledged > 0 ? "writes wait for the rest" : "writes are unreplicated");
        replicas->required = replicas->acknowledged;
        replicas->lowered = true;
        if (facts->replicas > replicas->required)
            replicas->raises_at = engine->now + RAISE_PAUSE;
    }
    return fewer || unlisted;
}

/* Acts on a fresh look at a node whose replicas are overdue. Returns false if the node's connection
 * may lead to an old primary. */
static bool verify(tl_engine *engine, tl_node *node, tl_dial_job *job)
{
    tl_replicas *replicas = &node->replicas;
    const tl_facts *facts = &job->link.facts;
    bool lowered = job->confirmed && lower(engine, node, facts);
    if (lowered) {
        replicas->unconfirmed_since = 0;
        replicas->overdue = false;
        replicas->side_timeout = 0;
        close_side(replicas);
    }
    job->not_before = engine->now + (replicas->required > 0 ? REDIAL_INTERVAL : GRACE / 2);

    bool same = facts->allows_info && strcmp(facts->history, node->link.facts.history) == 0;
    if (same && lowered)
        release(engine, node, 0);
    return same;
}

bool tl_replicas_dialled(tl_engine *engine, tl_node *node)
{
    tl_dial_job *job = &node->dial;
    tl_replicas *replicas = &node->replicas;
    if (!job->link.connection) {
        replicas->slow = replicas->slow && replicas->side.connection;
        return false;
    }
    if (job->purpose == TL_DIAL_VERIFY && replicas->overdue && !verify(engine, node, job))
        return true;
    take_facts(engine, node, &job->link.facts);
    if (replicas->slow && !replicas->side.connection) {
        replicas->side = job->link;
        job->link.connection = NULL;
    }
    return false;
}
