#include "engine/core/places.h"

#include <stdlib.h>
#include <uthash.h>
#include <utlist.h>

#include "engine/core/routing.h"
#include "engine/keys.h"
#include "engine/state.h"

struct tl_place_line {
    UT_hash_handle hh;
    tl_place *last;
    char key[];
};

const tl_kind tl_idle_kind = {.size = sizeof(tl_op)};

static tl_place *last_on(const tl_engine *engine, tl_slice key)
{
    tl_place_line *line = NULL;
    if (engine->lines)
        HASH_FIND_BYHASHVALUE(hh, engine->lines, key.data, (unsigned)key.size, tl_slice_hash(key),
                              line);
    return line ? line->last : NULL;
}

static tl_place_line *new_line(tl_engine *engine, tl_slice key)
{
    tl_place_line *line = calloc(1, sizeof *line + key.size);
    if (!line)
        return NULL;
    memcpy(line->key, key.data, key.size);
    uint32_t hash = tl_slice_hash(key);
    HASH_ADD_KEYPTR_BYHASHVALUE(hh, engine->lines, line->key, (unsigned)key.size, hash, line);
    if (line->hh.tbl)
        return line;
    free(line);
    return NULL;
}

/* Makes a place after `last`, which may be NULL, or else fails the op. */
static tl_place *new_place(tl_op *op, tl_slice key, tl_place *last, const void *owner)
{
    tl_engine *engine = &op->client->engine;
    tl_place *place = malloc(sizeof *place);
    tl_place_line *line = !place ? NULL : last ? last->line : new_line(engine, key);
    if (!line) {
        free(place);
        tl_op_fail_memory(op);
        return NULL;
    }
    *place = (tl_place){.line = line, .owner = owner, .before = last};
    if (last)
        last->after = place;
    line->last = place;
    DL_APPEND(engine->places, place);
    return place;
}

static bool keep(tl_op *op, const void *owner)
{
    tl_place *last = last_on(&op->client->engine, op->key);
    if (!last && !op->submitted)
        return true;
    bool shares = last && last->owner == owner && !last->behind.first;
    op->place = shares ? last : new_place(op, op->key, last, owner);
    if (op->place)
        op->place->keepers++;
    return op->place != NULL;
}

bool tl_op_keep_place(tl_op *op)
{
    return keep(op, op);
}

bool tl_op_share_place(tl_op *op)
{
    return keep(op, op->kind);
}

void tl_op_reserve(tl_op *op, tl_slice key)
{
    tl_place *last = last_on(&op->client->engine, key);
    if (op->status != TALLIS_OK || (last ? last->owner == op : !op->submitted))
        return;
    tl_place *place = new_place(op, key, last, op);
    if (!place)
        return;
    place->keepers = 1;
    LL_PREPEND2(op->reserved, place, also);
    if (last)
        tl_op_spawn(op, &tl_idle_kind, key);
}

void tl_op_reserve_named(tl_op *op, tl_slice name)
{
    if (!op->submitted && !tl_op_may_be_held(op))
        return;
    tl_buffer key = {0};
    tl_key_named(&key, op->client, name);
    if (key.failed)
        tl_op_fail_memory(op);
    else
        tl_op_reserve(op, tl_buffer_slice(&key));
    tl_buffer_free(&key);
}

bool tl_op_may_be_held(const tl_op *op)
{
    return op->client->engine.lines != NULL;
}

static void let_through(tl_engine *engine, tl_op *op)
{
    if (op->kind == &tl_idle_kind)
        tl_engine_finish(engine, op);
    else
        tl_routing_enqueue(engine, op);
}

static tl_place *ahead_of(const tl_engine *engine, tl_slice key, const tl_op *parent, bool is_new)
{
    const tl_place *own = parent ? parent->place : NULL;
    if (own && tl_slice_equal(key, parent->key))
        return own->before;
    tl_place *last = is_new ? last_on(engine, key) : NULL;
    return last && last->owner == parent ? last->before : last;
}

void tl_places_route(tl_engine *engine, tl_op *op, const tl_op *parent, bool is_new)
{
    tl_place *ahead = ahead_of(engine, op->key, parent, is_new);
    if (ahead)
        tl_queue_push(&ahead->behind, op);
    else
        let_through(engine, op);
}

static void leave(tl_engine *engine, tl_place *place)
{
    if (--place->keepers > 0)
        return;
    tl_place_line *line = place->line;
    tl_queue freed = place->behind;
    *(place->after ? &place->after->before : &line->last) = place->before;
    if (place->before) {
        place->before->after = place->after;
        tl_queue_append(&place->before->behind, tl_queue_take(&freed));
    }
    DL_DELETE(engine->places, place);
    free(place);
    if (!line->last) {
        HASH_DELETE(hh, engine->lines, line);
        free(line);
    }
    for (tl_op *op = tl_queue_pop(&freed); op; op = tl_queue_pop(&freed))
        let_through(engine, op);
}

void tl_places_leave(tl_engine *engine, tl_op *op)
{
    if (op->place)
        leave(engine, op->place);
    op->place = NULL;
    while (op->reserved) {
        tl_place *place = op->reserved;
        op->reserved = place->also;
        leave(engine, place);
    }
}
