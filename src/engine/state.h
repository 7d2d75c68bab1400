/* The engine's state, and what its files offer each other. Only the driver touches any of it, so
 * there are no locks.
 *
 * An op waits in its node's queue until there is room. It then joins a batch, which goes through
 * these states:
 *
 *     BUILDING -> PARKED -> SENT -> HELD -> finished
 *                   ^        |       |
 *                   +--------+-------+   after a refusal that may pass, or a lost connection
 *
 * A batch that needs no replica finishes without being held. The files are declared below from the
 * lowest up, and each calls only those before it.
 */
#ifndef TL_ENGINE_STATE_H
#define TL_ENGINE_STATE_H

#include <tallis/client.h>

#include "engine/metrics.h"
#include "engine/op.h"
#include "engine/order.h"
#include "route/dial.h"

typedef struct tl_batch tl_batch;
typedef struct tl_node tl_node;

enum {
    TL_WRITES = TL_ONCE | TL_AT_MOST_ONCE | TL_IDEMPOTENT,
    TL_SCRIPTS_MAX = 64, /* more than the library has */
    TL_KEY_BUCKETS = 2048,
    TL_OWN_RECEIPT_SLOTS = 64, /* the bits of a word */
    TL_SHARED_RECEIPT_WORDS = 64,

    /* With more ops under way than this, half are sent at a time, so that the server works on one
     * half while the client works on the other. */
    TL_BULK = 128
};

/* A first-in, first-out queue of ops. A zeroed one is empty. */
typedef struct tl_queue {
    tl_op *first;
    tl_op *last;
} tl_queue;

static inline void tl_queue_push(tl_queue *queue, tl_op *op)
{
    op->next = NULL;
    if (queue->first)
        queue->last->next = op;
    else
        queue->first = op;
    queue->last = op;
}

static inline void tl_queue_append(tl_queue *queue, tl_queue more)
{
    if (!more.first)
        return;
    *(queue->first ? &queue->last->next : &queue->first) = more.first;
    queue->last = more.last;
}

static inline tl_op *tl_queue_pop(tl_queue *queue)
{
    tl_op *op = queue->first;
    if (op)
        queue->first = op->next;
    return op;
}

/* Empties the queue and gives what it held. */
static inline tl_queue tl_queue_take(tl_queue *queue)
{
    tl_queue taken = *queue;
    *queue = (tl_queue){0};
    return taken;
}

/* How long a receipt lasts after its batch's deadline. That is far longer than the batch may run,
 * which allows for a replica whose clock differs taking over. */
#define TL_RECEIPT_LIFE (10 * TL_SECOND)

/* The receipts of a slot queue. Each batch that has one takes a *receipt slot*, which names a key.
 * A later batch that takes the same receipt slot overwrites that key. */
typedef struct tl_receipts {
    uint64_t taken;  /* a bit for each of its own receipt slots that is in use */
    uint64_t stored; /* a bit for each whose key is to be removed, and not before `kept_until` */
    tl_time kept_until;
    uint64_t removals; /* how often that has been done */

    /* While any is stored, the slot queue waits in a node's list until this time. */
    struct tl_slot_queue *next;
    tl_time check_at;
} tl_receipts;

/* The unfinished batches of one slot, or of the whole of a server that has no slots. They run in
 * order. */
typedef struct tl_slot_queue {
    tl_node *node;
    tl_batch *last;
    uint64_t stalled_in; /* the latest pass that left one of its batches parked */
    tl_receipts receipts;

    /* Its writes in flight: those with no receipt at index 0, and those with one at index 1. */
    uint32_t unanswered[2];
    uint32_t unanswered_barriers[2];

    /* For TL_RELAYED kinds: when the effects of its ops will have reached every node, and
     * when those of the ops that went to an earlier node will have. */
    tl_time spreads_until;
    tl_time settles_at;
} tl_slot_queue;

typedef enum tl_batch_state {
    TL_BATCH_BUILDING,
    TL_BATCH_PARKED, /* waiting to be sent, or sent again */
    TL_BATCH_SENT,
    TL_BATCH_HELD,     /* it has run, and its results are held back until a replica has it */
    TL_BATCH_ABANDONED /* its ops have finished, and its reply will be discarded */
} tl_batch_state;

/* Groups of one kind that travel as one request. Each time it is sent, that is another *copy*. */
struct tl_batch {
    const tl_kind *kind;
    tl_batch_state state;
    tl_slot_queue *slot_queue;
    tl_batch *before; /* in its slot queue */
    tl_batch *after;
    tl_batch *prev; /* in the engine's list */
    tl_batch *next;

    size_t weight;
    size_t payload;
    tl_time earliest; /* of its ops' deadlines */
    tl_time deadline; /* the latest of them */
    bool fails_fast;  /* as all its ops do */
    bool is_barrier;  /* one of its ops has several keys, so no op may pass it */

    uint64_t number;     /* 0 until it is first sent */
    uint64_t encoded_in; /* the engine's `pass` when it was encoded */
    unsigned receipt_slot;
    unsigned refusals;
    unsigned doubts; /* how many copies may have run, or may yet run */
    tl_time retry_at;
    bool with_source; /* the server lacked its script */
    tl_node *asked;   /* where an ASK sent it */
    tl_node *sent_to;

    /* Times by the server's clock, which lua/batch_once.lua explains. */
    int64_t last_chance_ms;
    int64_t stale_at_ms;
    int64_t known_placeholder;

    /* Its reply while it is held, and how many batches its node had held by then, or 0 if never. */
    tl_reply *reply;
    uint64_t hold_number;

    /* These keep their memory when the batch is used again. */
    tl_buffer groups;
    tl_request request;
};

typedef enum tl_expected {
    TL_EXPECT_BATCH,
    TL_EXPECT_PREAMBLE,
    TL_EXPECT_REMOVAL,
    TL_EXPECT_WAIT,
    TL_EXPECT_LOGIN,
    TL_EXPECT_FACTS
} tl_expected;

/* Something that was sent, and how many replies it will have. A *round* is all that leaves for a
 * node in one write. */
typedef struct tl_expectation {
    tl_expected what;
    bool ends_round;
    size_t replies;
    tl_batch *batch;
    tl_time sent_at;
} tl_expectation;

/* How a node's writes wait for its replicas. */
typedef struct tl_replicas {
    unsigned required;     /* how many a write waits for */
    bool listed;           /* the primary lists one, so TL_NEEDS_REPLICA waits even if that is 0 */
    unsigned acknowledged; /* as many as the last WAIT found */
    bool lowered;          /* writes have gone on without some */
    tl_time raises_at;     /* when they may wait for those again */
    tl_time probe_at;      /* when to look for them with a new connection, if INFO is denied */
    tl_time unconfirmed_since;
    bool overdue; /* a WAIT has failed after the grace period, so they may be gone */

    size_t held; /* batches */
    uint64_t last_hold_number;
    bool wait_wanted; /* a write that will be held has been sent since the last WAIT */
    unsigned waits;   /* in flight on the main connection */
    tl_time waited_at;

    /* While the replicas are slow, each WAIT goes on this second connection. */
    bool slow;
    tl_link side;
    unsigned side_owed;   /* replies */
    uint64_t side_covers; /* the hold_number of the latest batch that its WAIT confirms */
    tl_time side_timeout;
} tl_replicas;

/* A primary: its connection, the ops that wait for it, and the replies that it owes. */
struct tl_node {
    tl_address address;
    tl_node *prev;
    tl_node *next;
    bool mapped;              /* it is in the engine's map, or a redirect led to it */
    unsigned mapped_replicas; /* as the map has it */
    tl_queue waiting;
    tl_queue urgent;      /* the waiting ops that go first */
    tl_slot_queue pinned; /* for ops that name this node */

    /* The slot queues that have receipts to remove. */
    tl_slot_queue *first_with_receipts;
    tl_slot_queue *last_with_receipts;

    tl_link link;
    int64_t connection_number; /* no other connection of this client has had it */
    tl_dial_job dial;
    bool dialled;         /* at least once */
    bool lost;            /* a connection was lost, and has not been replaced */
    bool retiring;        /* the connection closes once its replies show what did not run */
    bool silent;          /* the connection gets no more requests, while another is dialled */
    bool down;            /* ops that fail fast do so, and it is dialled until it is back */
    bool defers;          /* it has said to try later or elsewhere, and nothing has succeeded */
    tallis_error trouble; /* the latest thing to go wrong, until something succeeds */

    tl_buffer expectations; /* oldest first, from the index `answered` on */
    size_t answered;
    tl_buffer replies; /* those that have come for the oldest expectation */
    size_t rounds;     /* in flight */
    bool round_open;
    bool is_streaming;  /* its latest batch was of asynchronous plain commands */
    uint64_t activity;  /* the connection's count, when it was last seen to change */
    tl_time active_at;  /* when that was, or when a reply became due if that is later */
    tl_time slow_until; /* a silent connection was replaced, but the link may only be slow */

    const tl_script *loaded[TL_SCRIPTS_MAX]; /* those that this connection has sent */
    bool writes_receipts; /* this connection has written one, so the ACL allows it */

    tl_time paused_until;   /* no round starts before this */
    tl_time refusing_until; /* it has just refused a write for good, and may well refuse more */
    tl_time inspect_at;     /* when to ask for its facts again */
    tl_replicas replicas;
};

/* How the engine reaches whoever owns it. These run on the driver, and must not block. */
typedef struct tl_engine_hooks {
    void (*log)(tl_engine *engine, tallis_log_level level, const char *message);

    /* Follows the ops that finished together, so that a thread is woken once for them all. */
    void (*finished)(tl_engine *engine);

    /* Whether callbacks are running that are likely to make new calls in a moment. */
    bool (*expects_calls)(tl_engine *engine);
} tl_engine_hooks;

struct tl_engine {
    /* Any thread may use these. */
    const tl_engine_hooks *hooks;
    char id[24]; /* random, and in the name of each receipt */
    struct tl_driver *driver;
    void (*before_close)(struct tl_driver *driver); /* if set, runs before a link is closed */
    const tl_settings *settings;
    tl_router *router;
    int wake;   /* an eventfd that wakes the driver */
    int cancel; /* an eventfd that ends the dial jobs */
    tl_listener listener;
    atomic_bool cluster;   /* or a sharded database: keys have slots */
    atomic_bool giving_up; /* every op is to fail as if its deadline had passed */

    alignas(TL_CACHE_LINE) tl_totals totals;
    _Atomic(tl_time) progressed_at; /* of the latest reply that brought a batch nearer its end */
    tl_time now;
    tl_time round_trip; /* about the shortest recent one */
    size_t active;      /* ops taken in and not yet finished */
    tl_queue ready;     /* to be routed, or to take their next step */
    tl_queue unrouted;  /* waiting for the first map */
    tl_order order;

    tl_map *map;
    unsigned map_version;
    unsigned login_version;     /* the latest that the connections have been told of */
    tl_slot_queue *slot_queues; /* one for each slot if keys have slots, and otherwise one */
    tl_node *nodes;
    size_t node_count;
    int64_t last_connection_number;
    struct pollfd *polled; /* two for each node, and one for the eventfd */
    tl_dial_job refresh;   /* gets a new map */
    tallis_error trouble;  /* why there is no map */
    bool down;             /* there is no map, and ops that fail fast do so */
    bool notes_outages; /* an op that fails fast has come, so it matters which servers are down */
    bool recovering;    /* a server is down, and is being dialled even if no op waits for it */

    tl_batch *batches; /* unfinished, oldest first */
    size_t parked;     /* how many of those are parked */
    bool is_costly;    /* the last one sent gives the server more work than it gave its callers */
    uint64_t pass;     /* counts the passes over them, each of which sends what can go */
    tl_batch *spares;
    size_t spare_count;
    struct tl_grouping *grouping;
    tl_buffer scratch;
    uint64_t last_number;
    bool may_have_evicted; /* on any server, since a new primary counts from 0 */
    bool may_not_delete;   /* the ACL denies DEL, so receipts are left to expire */
    tl_time horizon;       /* the latest deadline of any batch with a receipt */

    tl_time expires_at; /* no op's deadline is earlier */
    tl_time wakes_at;   /* when something else is due */
    tl_time polled_at;

    /* Receipt slots for any slot queue whose own are all taken, as when its writes wait for a slow
     * replica. */
    uint64_t shared_receipt_slots[TL_SHARED_RECEIPT_WORDS];

    /* Like a slot queue's `unanswered`, but counting groups by the hash of their key. */
    uint32_t unanswered[2][TL_KEY_BUCKETS];
};

/* state.c: small helpers for all the rest. */

static inline void tl_engine_wake_at(tl_engine *engine, tl_time time)
{
    engine->wakes_at = TL_MIN(engine->wakes_at, time);
}

static inline void tl_engine_note_progress(tl_engine *engine)
{
    atomic_store_explicit(&engine->progressed_at, engine->now, memory_order_relaxed);
}

/* The engine may not touch the op again. */
static inline void tl_engine_finish(tl_engine *engine, tl_op *op)
{
    engine->active--;
    tl_totals_count(&engine->totals, op, engine->now);
    op->finish(op);
}

/* Fails and finishes all the ops of a queue. */
void tl_engine_fail_all(tl_engine *engine, tl_queue *queue, const tallis_error *failure);

TL_PRINTF(3, 4)
void tl_engine_log(tl_engine *engine, tallis_log_level level, const char *format, ...);

/* Starts a dial job, unless it is running or backing off. */
void tl_engine_dial(tl_engine *engine, tl_dial_job *job, tl_dial_purpose purpose,
                    const tl_address *address);

/* Writes to the scratch buffer the name of a key of this client's own in the slot. */
void tl_engine_name_key(tl_engine *engine, const char *role, const tl_slot_queue *slot_queue);

/* Writes the scratch buffer and `rest` as one word of a command, and empties that buffer. */
void tl_engine_write_scratch(tl_engine *engine, tl_buffer *out, tl_slice rest);

tl_node *tl_node_find(const tl_engine *engine, const tl_address *address);

/* There must be a map, and a node for an op that is pinned. */
static inline tl_slot_queue *tl_slot_queue_of(const tl_engine *engine, const tl_op *op)
{
    if (op->pinned)
        return &tl_node_find(engine, op->pinned)->pinned;
    return &engine->slot_queues[tl_map_has_slots(engine->map) ? tl_slot_of(op->key) : 0];
}

static inline bool tl_node_is_usable(const tl_node *node)
{
    return node->link.connection && !node->retiring && !node->silent;
}

/* How many expectations it has yet to answer. */
static inline size_t tl_node_owed(const tl_node *node)
{
    return node->expectations.size / sizeof(tl_expectation) - node->answered;
}

/* Counts from the oldest. */
static inline tl_expectation *tl_node_expectation(const tl_node *node, size_t index)
{
    return (tl_expectation *)(void *)node->expectations.data + node->answered + index;
}

/* Records that replies are due. If there is no memory it returns false, and the connection fails at
 * its next flush. */
bool tl_node_expect(tl_engine *engine, tl_node *node, tl_expected what, size_t replies,
                    tl_batch *batch);

/* Forgets the oldest expectation. */
void tl_node_answered(tl_node *node);

/* receipts.c: the keys of receipts. */

/* Gives the batch a receipt slot, or returns false if none is free. */
bool tl_receipt_take(tl_engine *engine, tl_batch *batch);
void tl_receipt_release(tl_engine *engine, const tl_batch *batch);

void tl_receipt_write_key(tl_engine *engine, tl_buffer *out, const tl_slot_queue *slot_queue,
                          unsigned receipt_slot);

/* Follows a write to the node, and removes a few receipts that its slots no longer need. Otherwise
 * each client would keep one in every slot that it has written to in the last 15 s. */
void tl_receipts_remove_unused(tl_engine *engine, tl_node *node);

/* Leaves the node's receipts to expire. */
void tl_receipts_forget(tl_node *node);

/* batch.c: combining ops into batches, and a batch's life. */

static inline bool tl_batch_is_plain_write(const tl_batch *batch)
{
    return !batch->kind->script && batch->kind->flags & TL_WRITES;
}

/* How many groups it has. */
static inline size_t tl_batch_size(const tl_batch *batch)
{
    return batch->groups.size / sizeof(tl_group);
}

static inline tl_group *tl_batch_group(const tl_batch *batch, size_t index)
{
    return (tl_group *)(void *)batch->groups.data + index;
}

/* The latest earlier batch in its slot queue that has a receipt, unless that is known to have run.
 */
static inline const tl_batch *tl_batch_predecessor(const tl_batch *batch)
{
    const tl_batch *earlier = batch->before;
    while (earlier && !(earlier->kind->flags & TL_ONCE))
        earlier = earlier->before;
    return earlier && earlier->state != TL_BATCH_HELD ? earlier : NULL;
}

struct tl_grouping *tl_grouping_new(void); /* free() it */

/* Moves one round's worth of ops, up to `most`, from the queue into parked batches at the end of
 * the engine's list. Gives the first of those, or NULL. */
tl_batch *tl_batches_build(tl_engine *engine, tl_queue *queue, size_t most);

void tl_batch_set_state(tl_engine *engine, tl_batch *batch, tl_batch_state state);

/* Whether the batch must wait for the reply to a write on one of its keys. */
bool tl_batch_may_overtake(const tl_engine *engine, const tl_batch *batch);

/* Has the kind write the batch's request for this node. Returns false if the batch failed. */
bool tl_batch_encode(tl_engine *engine, tl_batch *batch, const tl_node *node);

/* Parks the batch until a pause that grows with each refusal has passed. */
void tl_batch_retry(tl_engine *engine, tl_batch *batch);

/* Replaces a batch that did not run with one for each of its groups, so that a key which the server
 * refuses fails no op on another. A group of ops with several keys is split up too. */
bool tl_batch_can_split(const tl_batch *batch);
void tl_batch_split(tl_engine *engine, tl_batch *batch);

/* Finishes the batch's ops as they stand. If its reply is still to come, it is abandoned until
 * then, and otherwise it is recycled. */
void tl_batch_finish(tl_engine *engine, tl_batch *batch);

/* The same with a failure, which becomes TALLIS_OUTCOME_UNKNOWN for a write that may have run. */
TL_PRINTF(4, 5)
void tl_batch_fail(tl_engine *engine, tl_batch *batch, tallis_status status, const char *format,
                   ...);

void tl_batch_recycle(tl_engine *engine, tl_batch *batch);
void tl_batch_free_spares(tl_engine *engine);

/* wire.c: a batch as bytes. */

/* How many commands, such as ASKING, go before the batch's own. Their replies are ignored. */
size_t tl_wire_preamble_size(const tl_batch *batch);

/* Appends the batch's request to the node's connection. */
void tl_wire_write(tl_engine *engine, tl_node *node, tl_batch *batch);

/* Appends a write to the receipt of a batch that has run, for another connection to the server. */
void tl_wire_write_confirmation(tl_engine *engine, tl_link *link, const tl_batch *batch);

/* Whether a script's reply is the one to this batch. */
bool tl_wire_matches(const tl_batch *batch, const tl_reply *reply);

/* Shares out a script's reply, which matches, among the batch's ops. */
void tl_wire_decode(const tl_batch *batch, const tl_reply *reply);

/* replicas.c: waiting for replicas. */

/* Whether the batch is held after it has run. */
static inline bool tl_replicas_apply(const tl_node *node, const tl_batch *batch)
{
    unsigned flags = batch->kind->flags;
    return (node->replicas.required > 0 && flags & TL_REPLICATED) ||
           (node->replicas.listed && flags & TL_NEEDS_REPLICA);
}

/* Counts the writes of a batch that finishes with no replica, if they are of a kind that needs one.
 */
static inline void tl_batch_count_unreplicated(tl_engine *engine, const tl_batch *batch)
{
    for (size_t i = 0; batch->kind->flags & TL_REPLICATED && i < tl_batch_size(batch); i++)
        tl_total_add(&engine->totals.unreplicated, tl_batch_group(batch, i)->count);
}

/* Takes in the facts of a new connection. */
void tl_replicas_connected(tl_engine *engine, tl_node *node);

/* Parks the batches that are held, to be sent again on the next connection. */
void tl_replicas_disconnected(tl_engine *engine, tl_node *node);

/* Takes in the result of a dial job that ran beside the node's connection. Returns true if the
 * job's connection must replace that one. */
bool tl_replicas_dialled(tl_engine *engine, tl_node *node);

/* Asks for the node's facts again, if that is due. */
void tl_replicas_inspect(tl_engine *engine, tl_node *node);

/* How long a WAIT may rightly keep the node silent. */
tl_time tl_replicas_delay(const tl_node *node);

/* Notes that a write has been sent which will be held. */
void tl_replicas_sent(tl_engine *engine, tl_node *node);

/* Keeps a batch that has run, and its reply, until a replica has it. */
void tl_replicas_hold(tl_engine *engine, tl_node *node, tl_batch *batch, tl_reply **reply);

/* At the end of a round, sends a WAIT if one is due. */
void tl_replicas_ask(tl_engine *engine, tl_node *node);

/* These two take replies from the main connection. They return false if the node is no longer a
 * primary. */
bool tl_replicas_inspected(tl_engine *engine, tl_node *node, tl_reply *const *replies,
                           tl_time asked_at);
bool tl_replicas_answered(tl_engine *engine, tl_node *node, const tl_reply *reply);

/* Closes the second connection, which is dialled again if the replicas are still slow. */
void tl_replicas_close_side(tl_engine *engine, tl_node *node);

/* Reads what the second connection has. */
void tl_replicas_receive(tl_engine *engine, tl_node *node);

/* Makes a missing confirmation the cause that ops give when they time out. */
void tl_replicas_note_trouble(tl_node *node);

/* nodes.c: the map of primaries, and a connection to each. */

/* Takes in a new map, and the results of the dial jobs that have ended. */
void tl_nodes_update(tl_engine *engine);

/* Takes in a new map, and gives the link to its node if that needs one. Otherwise it is closed. */
void tl_nodes_adopt(tl_engine *engine, tl_link *link);

/* Notices silence, starts the dial jobs that are needed, and frees the nodes that are not. */
void tl_nodes_maintain(tl_engine *engine);

/* Queues an op at its node, or fails it. There must be a map. */
void tl_nodes_enqueue(tl_engine *engine, tl_op *op);

/* Follows a MOVED, which is `lasting`, or an ASK that `source` gave for the batch. */
void tl_nodes_redirect(tl_engine *engine, tl_node *source, tl_batch *batch, tl_slice text,
                       bool lasting);

/* Closes the connection, and parks or fails the batches that were on it. */
TL_PRINTF(3, 4) void tl_node_disconnect(tl_engine *engine, tl_node *node, const char *format, ...);

/* No op or batch may be waiting for it, and its dial job must be over or cancelled. */
void tl_node_free(tl_engine *engine, tl_node *node);

/* pipeline.c: sending batches. */

bool tl_pipeline_has_room(const tl_engine *engine, const tl_node *node);

/* Sends the parked batches that can go, and new ones to each node that has room. */
void tl_pipeline_send(tl_engine *engine);

/* replies.c: deciding what each reply means. */

/* Reads what the node's connection has. */
void tl_node_receive(tl_engine *engine, tl_node *node);

#endif
