/* A sweep with no rule. SCAN itself frees the expired keys that match. That leaves the data that
 * Tallis expires without a TTL (engine/expiring.h), which otherwise goes only when more is written.
 * What one pass fails to remove, the next one does. */
#include <poll.h>

#include "engine/expiring.h"
#include "engine/kinds.h"
#include "runtime/call.h"
#include "runtime/keys.h"
#include "scripts.h"
#include "tools/sweep/sweep.h"

enum {
    TABLE_WEIGHT = 1000,
    FEW_KEYS = 1000 /* a cleanup that finds no more than these has caught up */
};

/* Its key is a table's hash, and its value says whether expired records may be left. */
static void encode(const tl_group *group, tl_request *request)
{
    const tl_op *op = group->first;
    tl_slice name = tl_op_name(op);
    tl_request_key(request, op->key);
    tl_buffer_put(&request->name, op->key);
    tl_buffer_put(&request->name, tl_text(":expiry"));
    tl_request_named_key(request);
    tl_pack_bool(&request->args, tl_slice_skip(&name, TL_OWN_KEYS "once:"));
}

static const tl_kind table_kind = {
    .size = sizeof(tl_op),
    .feature = TL_FEATURE_TTL,
    .flags = TL_IDEMPOTENT,
    .script = &tl_script_sweep_purge,
    .encode = encode,
    .decode = tl_decode_int,
};

/* The kind of op that cleans up the key with this name, or NULL. */
static const tl_kind *kind_for(tl_slice name)
{
    if (!tl_slice_skip(&name, TL_OWN_KEYS) || name.size == 0 || name.data[name.size - 1] != '}')
        return NULL;
    tl_slice role = tl_slice_cut(&name, ':');
    if (tl_slice_is(role, "expiring-keys"))
        return &tl_schedule_cleanup_kind;
    bool is_table = tl_slice_is(role, "once") || tl_slice_is(role, "counter-ttl") ||
                    tl_slice_is(role, "lock-runs");
    return is_table ? &table_kind : NULL;
}

static bool is_stopped(const tl_scan_connection *server)
{
    return poll(&(struct pollfd){.fd = server->wait.cancel, .events = POLLIN}, 1, 0) > 0;
}

tallis_status tl_purge(void *context, tl_scan_connection *server, tl_visits visits,
                       tallis_error *error)
{
    (void)context;
    tallis_status status = TALLIS_OK;
    TL_EACH_OPEN (visit, visits) {
        visit->verdict = TL_NOT_SELECTED;
        const tl_kind *kind = kind_for(visit->name);
        bool has_more = kind != NULL;
        while (has_more && status == TALLIS_OK && !is_stopped(server)) {
            tl_op *op = tl_op_new_at(server->client, kind, visit->key, 0, &status, error);
            if (op && kind == &table_kind)
                op->weight = TABLE_WEIGHT;
            has_more = op && tl_call(op, NULL) == TALLIS_OK &&
                       op->value > (kind == &table_kind ? 0 : FEW_KEYS);
            tl_op_free(op);
        }
    }
    return status;
}
