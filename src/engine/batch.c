/* A batch's life, and then how the ops of a queue are combined into batches. */
#include <stdlib.h>
#include <utlist.h>

#include "base/random.h"
#include "engine/once.h"
#include "engine/state.h"
#include "route/cluster.h"

enum {
    SPARES_MAX = 32,

    /* ElastiCache Serverless, which looks like a Cluster, takes 3,999 words in a request. */
    SLOT_KEYS_MAX = 3990
};

#define FIRST_PAUSE TL_MS
#define LONGEST_PAUSE (50 * TL_MS)

static void batch_free(tl_batch *batch)
{
    tl_buffer_free(&batch->groups);
    tl_request_free(&batch->request);
    free(batch);
}

void tl_batch_recycle(tl_engine *engine, tl_batch *batch)
{
    if (engine->spare_count == SPARES_MAX) {
        batch_free(batch);
        return;
    }
    tl_buffer_clear(&batch->groups);
    tl_request_clear(&batch->request);
    *batch = (tl_batch){
        .next = engine->spares,
        .groups = batch->groups,
        .request = batch->request,
    };
    engine->spares = batch;
    engine->spare_count++;
}

void tl_batch_free_spares(tl_engine *engine)
{
    while (engine->spares) {
        tl_batch *batch = engine->spares;
        engine->spares = batch->next;
        batch_free(batch);
    }
}

static tl_batch *allocate(tl_engine *engine, const tl_kind *kind, tl_slot_queue *slot_queue)
{
    tl_batch *batch = engine->spares ? engine->spares : calloc(1, sizeof *batch);
    if (!batch)
        return NULL;
    if (engine->spares) {
        engine->spares = batch->next;
        engine->spare_count--;
    }
    if (!tl_buffer_reserve(&batch->groups, sizeof(tl_group))) {
        batch_free(batch);
        return NULL;
    }
    batch->kind = kind;
    batch->slot_queue = slot_queue;
    batch->earliest = TL_NEVER;
    return batch;
}

/* `successor` is NULL for the end of the slot queue. */
static void link_before(tl_engine *engine, tl_batch *batch, tl_batch *successor)
{
    tl_batch **link = successor ? &successor->before : &batch->slot_queue->last;
    batch->before = *link;
    batch->after = successor;
    *link = batch;
    if (batch->before)
        batch->before->after = batch;
    DL_PREPEND_ELEM(engine->batches, successor, batch);
}

static void unlink_batch(tl_engine *engine, tl_batch *batch)
{
    *(batch->after ? &batch->after->before : &batch->slot_queue->last) = batch->before;
    if (batch->before)
        batch->before->after = batch->after;
    if (batch->number != 0 && batch->kind->flags & TL_ONCE)
        tl_receipt_release(engine, batch);
    DL_DELETE(engine->batches, batch);
}

/* Makes an empty batch with room for one group, at the end of its slot queue. */
static tl_batch *new_batch(tl_engine *engine, const tl_kind *kind, tl_slot_queue *slot_queue)
{
    tl_batch *batch = allocate(engine, kind, slot_queue);
    if (batch)
        link_before(engine, batch, NULL);
    return batch;
}

static size_t key_bucket(const tl_batch *batch, size_t index)
{
    return tl_batch_group(batch, index)->first->hash % TL_KEY_BUCKETS;
}

/* Counts a write as being in flight if `change` is 1, and as answered if it is -1U. */
static void count_unanswered(tl_engine *engine, const tl_batch *batch, uint32_t change)
{
    bool once = batch->kind->flags & TL_ONCE;
    batch->slot_queue->unanswered[once] += change;
    batch->slot_queue->unanswered_barriers[once] += batch->is_barrier ? change : 0;
    for (size_t i = 0; i < tl_batch_size(batch); i++)
        engine->unanswered[once][key_bucket(batch, i)] += change;
}

/* A write that is in flight may yet be refused and sent again. Receipts then keep later writes
 * behind it, but only if both have one. So where just one of the two has, the later one waits for
 * the earlier one's reply. Keys that share a bucket wait in vain, which does no harm. */
bool tl_batch_may_overtake(const tl_engine *engine, const tl_batch *batch)
{
    bool other = !(batch->kind->flags & TL_ONCE);
    if (!(batch->kind->flags & TL_WRITES) || batch->slot_queue->unanswered[other] == 0)
        return false;
    bool may = batch->is_barrier || batch->slot_queue->unanswered_barriers[other] > 0;
    for (size_t i = 0; i < tl_batch_size(batch) && !may; i++)
        may = engine->unanswered[other][key_bucket(batch, i)] > 0;
    return may;
}

void tl_batch_set_state(tl_engine *engine, tl_batch *batch, tl_batch_state state)
{
    if (batch->kind->flags & TL_WRITES && (batch->state == TL_BATCH_SENT || state == TL_BATCH_SENT))
        count_unanswered(engine, batch, state == TL_BATCH_SENT ? 1U : -1U);
    if (batch->state == TL_BATCH_HELD)
        batch->sent_to->replicas.held--;
    engine->parked -= batch->state == TL_BATCH_PARKED;
    engine->parked += state == TL_BATCH_PARKED;
    batch->state = state;
    if (state != TL_BATCH_HELD) {
        tl_reply_free(batch->reply);
        batch->reply = NULL;
    }
}

bool tl_batch_encode(tl_engine *engine, tl_batch *batch, const tl_node *node)
{
    tl_request *request = &batch->request;
    request->server = &node->link.facts;
    batch->encoded_in = engine->pass;
    if (batch->kind->script)
        tl_pack_array(&request->args, tl_batch_size(batch));
    if (tl_batch_group(batch, 0)->first->once) {
        tl_once_encode(tl_batch_group(batch, 0), tl_batch_size(batch), request);
    } else {
        for (size_t i = 0; i < tl_batch_size(batch); i++)
            batch->kind->encode(tl_batch_group(batch, i), request);
    }
    if (!tl_request_failed(request))
        return true;
    tl_batch_fail(engine, batch, TALLIS_NO_RESOURCES, "out of memory");
    return false;
}

/* Encodes the batch and parks it. It may fail or be split instead. */
static void seal(tl_engine *engine, tl_batch *batch)
{
    if (!tl_batch_encode(engine, batch, batch->slot_queue->node))
        return;
    if (batch->request.keys + batch->request.bulk_count > SLOT_KEYS_MAX && engine->cluster &&
        tl_batch_can_split(batch))
        tl_batch_split(engine, batch);
    else
        tl_batch_set_state(engine, batch, TL_BATCH_PARKED);
}

void tl_batch_retry(tl_engine *engine, tl_batch *batch)
{
    batch->retry_at = engine->now + tl_backoff(++batch->refusals, FIRST_PAUSE, LONGEST_PAUSE);
    tl_batch_set_state(engine, batch, TL_BATCH_PARKED);
}

static void finish_group(tl_engine *engine, const tl_group *group)
{
    for (tl_op *op = group->first; op;) {
        tl_op *next = op->next;
        tl_engine_finish(engine, op);
        op = next;
    }
}

/* Notes how long the batch's effects may take to reach a Cluster's other nodes. After a slot
 * moves, subscribers wait TL_RELAY_TIME before they subscribe again, so senders wait a little
 * longer in order to be heard. */
static void note_effects(const tl_engine *engine, const tl_batch *batch)
{
    tl_slot_queue *slot_queue = batch->slot_queue;
    slot_queue->spreads_until = engine->now + TL_RELAY_TIME + TL_RELAY_TIME / 4;
    if (batch->sent_to != slot_queue->node)
        slot_queue->settles_at = slot_queue->spreads_until;
}

void tl_batch_finish(tl_engine *engine, tl_batch *batch)
{
    if (batch->kind->flags & TL_RELAYED && batch->number != 0 && engine->cluster)
        note_effects(engine, batch);
    bool expected = batch->state == TL_BATCH_SENT;
    tl_batch_set_state(engine, batch, TL_BATCH_ABANDONED);
    unlink_batch(engine, batch);
    for (size_t i = 0; i < tl_batch_size(batch); i++)
        finish_group(engine, tl_batch_group(batch, i));
    if (!expected)
        tl_batch_recycle(engine, batch);
}

void tl_batch_fail(tl_engine *engine, tl_batch *batch, tallis_status status, const char *format,
                   ...)
{
    tallis_error failure;
    va_list arguments;
    va_start(arguments, format);
    tl_error_vset(&failure, status, format, arguments);
    va_end(arguments);
    bool is_unknown = batch->doubts > 0 && batch->kind->flags & TL_WRITES;
    if (is_unknown)
        tl_error_set(&failure, TALLIS_OUTCOME_UNKNOWN, "outcome unknown: %s", failure.message);

    for (size_t i = 0; i < tl_batch_size(batch); i++) {
        TL_EACH (tl_op, op, tl_batch_group(batch, i))
            tl_op_fail(op, failure.status, "%s%s", failure.message,
                       is_unknown ? tl_once_advice(op) : "");
    }
    tl_batch_finish(engine, batch);
}

/* Puts a batch with just this group before `batch`. */
static void split_off(tl_engine *engine, tl_batch *batch, const tl_group *group)
{
    tl_batch *single = allocate(engine, batch->kind, batch->slot_queue);
    if (!single) {
        TL_EACH (tl_op, op, group)
            tl_op_fail_memory(op);
        finish_group(engine, group);
        return;
    }
    link_before(engine, single, batch);
    tl_buffer_append(&single->groups, group, sizeof *group);
    single->deadline = batch->deadline;
    single->is_barrier = group->first->other_keys != NULL;
    single->fails_fast = batch->fails_fast;
    seal(engine, single);
}

bool tl_batch_can_split(const tl_batch *batch)
{
    const tl_group *group = tl_batch_group(batch, 0);
    return tl_batch_size(batch) > 1 || (group->first->other_keys && group->count > 1);
}

void tl_batch_split(tl_engine *engine, tl_batch *batch)
{
    for (size_t i = 0; i < tl_batch_size(batch); i++) {
        tl_group *group = tl_batch_group(batch, i);
        for (; group->first->other_keys && group->count > 1; group->count--) {
            tl_op *op = group->first;
            group->first = op->next;
            group->weight -= op->weight;
            op->next = NULL;
            split_off(engine, batch, &(tl_group){op, op, 1, op->weight});
        }
        split_off(engine, batch, group);
    }
    batch->groups.size = 0;
    tl_batch_finish(engine, batch);
}

/* Combining. */

enum {
    BATCH_WEIGHT_MAX = 1024,
    BATCH_PAYLOAD_MAX = 1024 * 1024,
    ROUND_WEIGHT_MAX = 2048,
    ROUND_PAYLOAD_MAX = 4 * BATCH_PAYLOAD_MAX,
    TABLE_SIZE = 2 * ROUND_WEIGHT_MAX
};

/* A batch expires as a whole, at its latest deadline, so no op waits longer past its own. */
#define DEADLINE_SPREAD (20 * TL_MS)

/* The latest group on a key. */
typedef struct entry {
    tl_batch *batch;
    uint32_t round; /* the entry is empty unless this is the current one */
    uint16_t index;
    uint16_t barriers; /* how many the round had before it */
} entry;

/* The keys of one round. It is emptied by starting the next, which a general table cannot do. */
struct tl_grouping {
    uint32_t round;
    uint16_t barriers;
    entry entries[TABLE_SIZE];
};

struct tl_grouping *tl_grouping_new(void)
{
    return calloc(1, sizeof(struct tl_grouping));
}

static tl_group *group_of(const entry *found)
{
    return tl_batch_group(found->batch, found->index);
}

static entry *find(struct tl_grouping *table, const tl_op *op, const tl_slot_queue *slot_queue)
{
    for (uint32_t at = op->hash;; at++) {
        entry *found = &table->entries[at % TABLE_SIZE];
        if (found->round != table->round)
            return found;
        const tl_op *first = group_of(found)->first;
        if (first->hash == op->hash && found->batch->slot_queue == slot_queue &&
            !((first->kind->flags ^ op->kind->flags) & TL_KEY_IS_LABEL) &&
            tl_name_equal(first->key, op->key))
            return found;
    }
}

static bool fits(const tl_batch *batch, const tl_op *op)
{
    return batch->kind == op->kind && batch->fails_fast == op->fails_fast &&
           batch->weight + op->weight <= BATCH_WEIGHT_MAX &&
           batch->payload + op->payload <= BATCH_PAYLOAD_MAX &&
           TL_MAX(batch->deadline, op->deadline) - TL_MIN(batch->earliest, op->deadline) <=
               DEADLINE_SPREAD &&
           tl_once_fits(tl_batch_group(batch, 0), tl_batch_size(batch), op);
}

/* A batch that can take a new group for the op, and is no earlier than the key's latest. */
static tl_batch *batch_for(tl_engine *engine, tl_slot_queue *slot_queue, const tl_op *op,
                           const tl_batch *latest)
{
    enum {
        LOOK_BACK = 8
    };
    tl_batch *batch = op->kind->script ? slot_queue->last : NULL;
    for (int i = 0; i < LOOK_BACK && batch && batch->state == TL_BATCH_BUILDING; i++) {
        if (fits(batch, op) && tl_buffer_reserve(&batch->groups, sizeof(tl_group)))
            return batch;
        batch = batch == latest || batch->is_barrier || op->other_keys ? NULL : batch->before;
    }
    return new_batch(engine, op->kind, slot_queue);
}

static void add_to_group(const entry *found, tl_op *op)
{
    tl_group *group = group_of(found);
    *(group->last ? &group->last->next : &group->first) = op;
    group->last = op;
    group->count++;
    group->weight += op->weight;

    tl_batch *batch = found->batch;
    batch->fails_fast = op->fails_fast;
    batch->weight += op->weight;
    batch->payload += op->payload;
    batch->earliest = TL_MIN(batch->earliest, op->deadline);
    batch->deadline = TL_MAX(batch->deadline, op->deadline);
}

/* The group that an op with several keys could join without passing any other, if there is one. */
static entry last_group(const struct tl_grouping *table, const tl_slot_queue *slot_queue)
{
    tl_batch *last = slot_queue->last;
    if (!last || last->state != TL_BATCH_BUILDING)
        return (entry){0};
    return (entry){last, table->round, (uint16_t)(tl_batch_size(last) - 1), table->barriers};
}

/* Returns false if there is no memory. The table knows only one key of each op, so an op that has
 * more is a barrier: it neither passes another op nor is passed. */
static bool add_to_batch(tl_engine *engine, tl_op *op)
{
    struct tl_grouping *table = engine->grouping;
    tl_slot_queue *slot_queue = tl_slot_queue_of(engine, op);
    entry last = op->other_keys ? last_group(table, slot_queue) : (entry){0};
    entry *found = op->other_keys ? &last : find(table, op, slot_queue);
    tl_batch *latest = found->round == table->round ? found->batch : NULL;
    if (!latest || !op->kind->joins || op->once || found->barriers != table->barriers ||
        !fits(latest, op) || !op->kind->joins(group_of(found), op)) {
        tl_batch *batch = batch_for(engine, slot_queue, op, latest);
        if (!batch)
            return false;
        *found = (entry){batch, table->round, (uint16_t)tl_batch_size(batch), table->barriers};
        tl_buffer_append(&batch->groups, &(tl_group){0}, sizeof(tl_group));
    }
    if (op->other_keys) {
        found->batch->is_barrier = true;
        table->barriers++;
    }
    add_to_group(found, op);
    return true;
}

tl_batch *tl_batches_build(tl_engine *engine, tl_queue *queue, size_t most)
{
    struct tl_grouping *table = engine->grouping;
    if (++table->round == 0)
        *table = (struct tl_grouping){.round = 1};

    tl_batch *previous = engine->batches ? engine->batches->prev : NULL;
    size_t weight = 0;
    size_t payload = 0;
    while (queue->first && most-- > 0 && weight < ROUND_WEIGHT_MAX && payload < ROUND_PAYLOAD_MAX) {
        tl_op *op = tl_queue_pop(queue);
        op->next = NULL;
        weight += TL_MAX(op->weight, (size_t)1);
        payload += op->payload;
        if (!add_to_batch(engine, op)) {
            tl_op_fail_memory(op);
            tl_engine_finish(engine, op);
        }
    }

    for (tl_batch *batch = previous ? previous->next : engine->batches, *next; batch;
         batch = next) {
        next = batch->next;
        seal(engine, batch);
    }
    return previous ? previous->next : engine->batches;
}
