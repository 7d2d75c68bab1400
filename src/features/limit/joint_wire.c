/* Joint decisions on their way to limit_together.lua, and its results on their way back.
 *
 * Decisions with the same terms combine into one group, whichever limiters they name. Each is a
 * *row* with a *cell* for each limiter. The server reads and writes each key once for the whole
 * group, and its results are shared out here.
 */
#include "features/limit/limit.h"
#include "scripts.h"

enum {
    /* A new row is compared with each before it, which costs too much in a larger group. */
    ROWS_MAX = 32,
    CELLS_MAX = UINT8_MAX /* so that a byte holds a key's number */
};

typedef struct cell {
    tl_limit_check *check;
    struct cell *first; /* in its column that has the same key; it may be this one */

    /* Only in a first cell. */
    uint8_t number; /* of the key in the group, from 1 */
    tl_unpack result;
    int64_t room;
    int64_t total; /* that the group was charged */
    int64_t spent; /* by the rows that have had their decisions */
} cell;

/* Its cells are at tl_op_extra(). */
typedef struct row {
    tl_op op;
    size_t width;
    uint32_t hashes[TALLIS_LIMIT_JOINT_MAX]; /* of the keys, kept together for the searches */
    bool passes;
} row;

static cell *cell_at(const row *self, size_t column)
{
    return (cell *)tl_op_extra(&self->op) + column;
}

static bool have_same_key(const row *one, size_t column, const row *other, size_t other_column)
{
    return one->hashes[column] == other->hashes[other_column] &&
           tl_slice_equal(cell_at(one, column)->check->op.key,
                          cell_at(other, other_column)->check->op.key);
}

/* Whether the rows have one key in different columns. */
static bool cross(const row *one, const row *other)
{
    for (size_t i = 0; i < one->width; i++) {
        for (size_t j = 0; j < i; j++) {
            if (have_same_key(one, i, other, j) || have_same_key(one, j, other, i))
                return true;
        }
    }
    return false;
}

static bool joins(const tl_group *group, const tl_op *op)
{
    const row *first = (const row *)group->first;
    const row *next = (const row *)op;
    bool may = group->count < ROWS_MAX && first->width == next->width &&
               (group->count + 1) * next->width <= CELLS_MAX;
    for (size_t i = 0; may && i < next->width; i++)
        may = tl_limit_terms_equal(cell_at(first, i)->check, cell_at(next, i)->check);
    for (const tl_op *earlier = group->first; may && earlier; earlier = earlier->next)
        may = !cross((const row *)earlier, next);
    return may;
}

/* Declares a column's distinct keys after the group's first `count`, and gives the new count. */
static uint8_t declare_keys(const tl_group *group, size_t column, uint8_t count, uint8_t *calls,
                            tl_request *request)
{
    TL_EACH (const row, each, group) {
        const row *earliest = (const row *)group->first;
        while (!have_same_key(earliest, column, each, column))
            earliest = (const row *)earliest->op.next;
        cell *own = cell_at(each, column);
        *own = (cell){.check = own->check, .first = cell_at(earliest, column)};
        if (own->first == own) {
            own->number = ++count;
            tl_request_key(request, own->check->op.key);
        }
        calls[own->first->number - 1]++;
    }
    return count;
}

static void encode(const tl_group *group, tl_request *request)
{
    const row *first = (const row *)group->first;
    tl_buffer *args = &request->args;
    if (request->keys == 0)
        tl_limit_begin_writes(request, &first->op);

    uint8_t calls[CELLS_MAX] = {0};
    uint8_t keys = 0;
    tl_pack_array(args, 2 * first->width + 2);
    for (size_t column = 0; column < first->width; column++) {
        keys = declare_keys(group, column, keys, calls, request);
        tl_limit_put_terms(cell_at(first, column)->check, 1, request);
        tl_pack_int(args, keys);
    }
    tl_pack_bytes(args, (tl_slice){(const char *)calls, keys});
    tl_pack_bytes_header(args, group->count * first->width);
    TL_EACH (const row, each, group) {
        for (size_t column = 0; column < first->width; column++)
            tl_buffer_append(args, &cell_at(each, column)->first->number, 1);
    }
}

/* Gives each first cell its key's result, and fails the rows that name a key which has none. */
static void read_results(const tl_group *group, tl_unpack *results, int64_t now_us)
{
    for (size_t column = 0; column < ((const row *)group->first)->width; column++) {
        TL_EACH (row, each, group) {
            cell *own = cell_at(each, column);
            if (own->first == own)
                own->result = tl_unpack_value(results);
            tl_unpack result = own->first->result;
            tl_slice failure;
            if (tl_unpack_error(&result, &failure)) {
                tl_op_fail_reply(&each->op, failure);
            } else if (own->first == own) {
                tl_limit_outcome outcome;
                tl_limit_read_outcome(own->check, &result, now_us, &outcome);
                own->room = outcome.room;
                results->failed |= result.failed;
            }
        }
    }
}

/* The rows take the room in order, as they did in lua/limit_ration.lua. */
static void charge(row *self)
{
    self->passes = self->op.status == TALLIS_OK;
    for (size_t column = 0; column < self->width; column++) {
        const cell *key = cell_at(self, column)->first;
        self->passes &= key->room - key->total >= key->check->cost;
    }
    for (size_t column = 0; self->passes && column < self->width; column++) {
        cell *key = cell_at(self, column)->first;
        key->total += key->check->cost;
    }
}

static void decide(const row *self, int64_t now_us)
{
    for (size_t column = 0; column < self->width; column++) {
        const cell *own = cell_at(self, column);
        cell *key = own->first;
        tl_unpack result = key->result;
        tl_limit_outcome outcome;
        tl_limit_read_outcome(own->check, &result, now_us, &outcome);
        int64_t charged = self->passes ? own->check->cost : 0;
        tl_limit_decide(own->check, &outcome, key->spent, charged, key->total);
        key->spent += charged;
        if (!self->op.once)
            tl_limit_remember(own->check);
    }
}

static void decode(const tl_group *group, tl_unpack *result)
{
    tl_unpack_array(result);
    int64_t now_us = tl_unpack_int(result);
    read_results(group, result, now_us);
    TL_EACH (row, each, group)
        charge(each);
    TL_EACH (const row, each, group) {
        if (each->op.status == TALLIS_OK)
            decide(each, now_us);
    }
}

static const tl_kind row_kind = {
    .size = sizeof(row),
    .feature = TL_FEATURE_LIMIT,
    .flags = TL_ONCE | TL_FINAL | TL_TAKES_ONCE,
    .joins = joins,
    .script = &tl_script_limit_together,
    .encode = encode,
    .decode = decode,
};

static const tl_kind keyed_row_kind = {
    .size = sizeof(row),
    .feature = TL_FEATURE_LIMIT,
    .flags = TL_ONCE | TL_FINAL | TL_TAKES_ONCE | TL_REPLICATED | TL_KEEPS_PERSISTENT,
    .script = &tl_script_limit_together,
    .encode = encode,
    .decode = decode,
};

tl_op *tl_limit_spawn_row(tl_op *joint, tl_limit_check *const *checks, size_t count)
{
    row *self = (row *)tl_op_make(joint->engine, joint->once ? &keyed_row_kind : &row_kind,
                                  tl_text(""), tl_text(""), joint->key, count * sizeof(cell));
    if (!self) {
        tl_op_fail_memory(joint);
        return NULL;
    }
    self->width = count;
    for (size_t i = 0; i < count; i++) {
        cell_at(self, i)->check = checks[i];
        self->hashes[i] = checks[i]->op.hash;
    }
    tl_op_adopt(joint, &self->op);
    return &self->op;
}
