#include "engine/core/places.h"

#include <stdlib.h>
#include <uthash.h>
#include <utlist.h>

#include "engine/core/routing.h"
#include "engine/state.h"

struct tl_place_line {
    UT_hash_handle hh;
    tl_place *places; /* oldest first */
    char key[];
};

const tl_kind tl_idle_kind = {.size = sizeof(tl_op)};

static tl_place_line *find_line(const tl_engine *engine, tl_slice key)
{
    tl_place_line *line = NULL;
    if (engine->lines)
        HASH_FIND_BYHASHVALUE(hh, engine->lines, key.data, (unsigned)key.size, tl_slice_hash(key),
                              line);
    return line;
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

static tl_place *new_place(tl_engine *engine, tl_place_line *line, tl_slice key,
                           const void *company)
{
    tl_place *place = malloc(sizeof *place);
    if (place && !line)
        line = new_line(engine, key);
    if (!place || !line) {
        free(place);
        return NULL;
    }
    *place = (tl_place){.line = line, .company = company};
    DL_APPEND(line->places, place);
    DL_APPEND2(engine->places, place, earlier, later);
    return place;
}

static tl_place *last_in(const tl_place_line *line)
{
    return line ? line->places->prev : NULL;
}

static tl_place *before(const tl_place *place)
{
    return place == place->line->places ? NULL : place->prev;
}

bool tl_op_keep_place(tl_op *op, const void *company)
{
    if (!op->submitted)
        return true;
    tl_engine *engine = &op->client->engine;
    tl_place_line *line = find_line(engine, op->key);
    tl_place *last = last_in(line);
    bool shares = last && last->company == company && !last->behind.first;
    op->place = shares ? last : new_place(engine, line, op->key, company);
    if (op->place)
        op->place->keepers++;
    else
        tl_op_fail_memory(op);
    return op->place != NULL;
}

static void put_behind(tl_engine *engine, tl_op *op, tl_place *ahead)
{
    if (ahead)
        tl_queue_push(&ahead->behind, op);
    else if (op->kind == &tl_idle_kind)
        tl_engine_finish(engine, op);
    else
        tl_routing_enqueue(engine, op);
}

void tl_places_route(tl_engine *engine, tl_op *op, const tl_place *own, bool is_new)
{
    if (own && tl_slice_equal(op->key, (tl_slice){own->line->key, own->line->hh.keylen}))
        put_behind(engine, op, before(own));
    else
        put_behind(engine, op, is_new ? last_in(find_line(engine, op->key)) : NULL);
}

void tl_places_leave(tl_engine *engine, tl_op *op)
{
    tl_place *place = op->place;
    op->place = NULL;
    if (!place || --place->keepers > 0)
        return;
    tl_place_line *line = place->line;
    tl_place *ahead = before(place);
    tl_queue behind = place->behind;
    DL_DELETE(line->places, place);
    DL_DELETE2(engine->places, place, earlier, later);
    free(place);
    if (!line->places) {
        HASH_DELETE(hh, engine->lines, line);
        free(line);
    }
    for (tl_op *next = tl_queue_pop(&behind); next; next = tl_queue_pop(&behind))
        put_behind(engine, next, ahead);
}
