/* Deleting, in the background, the keys that expire without a TTL (engine/expiring.h). */
#include "base/random.h"
#include "engine/expiring.h"
#include "route/slot.h"
#include "runtime/call.h"
#include "runtime/handle.h"
#include "runtime/keys.h"
#include "runtime/service.h"

#define PAUSE (100 * TL_MS)

/* A client runs one cleanup at a time. Only the driver uses this. */
typedef struct cleaner {
    tl_service service;
    tl_time next_at; /* when the next may start, or TL_NEVER while one runs */
    bool has_begun;
    bool must_roam; /* the one that runs has been to no other slot yet */
} cleaner;

static cleaner *cleaner_of(tallis_client *client)
{
    static const tl_service_type type = {.size = sizeof(cleaner)};
    tallis_status status;
    return tl_service_of(client, &type, &status, NULL);
}

static void finish(tl_handle *handle, tl_op *op);

/* Needs the client's mutex. */
static void launch(cleaner *self, tallis_client *client, tl_slice key)
{
    tallis_status status;
    tl_op *op = tl_op_new_at(client, &tl_schedule_cleanup_kind, key, 0, &status, NULL);
    if (!op)
        return;
    op->fails_fast = true; /* a later cleanup will do as well, and closing waits for this one */
    if (!tl_client_is_closing(client) && tl_handle_launch_alone(op, finish))
        self->next_at = TL_NEVER;
    else
        tl_op_free(op);
}

/* A Cluster has a schedule in every slot, and a slot may never be written again. So a cleanup goes
 * on through slots at random, until one has no expired key. A client's first cleanup stays in its
 * own slot, so that a short-lived program needs no other node. */
static void finish(tl_handle *handle, tl_op *op)
{
    tallis_client *client = handle->client;
    cleaner *self = cleaner_of(client);
    if (!self)
        return;
    bool roams = self->has_begun && (self->must_roam || op->value > 0);
    self->must_roam = false;
    self->has_begun = true;
    self->next_at = tl_now() + PAUSE;
    if (!roams || !tl_client_is_cluster(client))
        return;
    tl_buffer key = {0};
    tl_key_in_slot(&key, client, "cleanup", (uint16_t)tl_random_below(TL_SLOTS));
    if (!key.failed)
        launch(self, client, tl_buffer_slice(&key));
    tl_buffer_free(&key);
}

void tl_clean_up_soon(const tl_op *op)
{
    tallis_client *client = tl_op_client(op);
    cleaner *self = cleaner_of(client);
    if (!self || tl_now() < self->next_at)
        return;
    self->must_roam = true;
    tl_client_lock(client);
    launch(self, client, op->key);
    tl_client_unlock(client);
}
