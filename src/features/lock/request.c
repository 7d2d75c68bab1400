/* The ops that change a lock on the server. lock_change.lua describes what they send. */
#include "features/lock/lock.h"

#include "base/arguments.h"
#include "engine/expiring.h"
#include "engine/kinds.h"
#include "runtime/keys.h"
#include "scripts.h"

enum {
    WEIGHT = 8 /* most requests take two commands, but one that meets a queue takes a dozen */
};

tallis_status tl_lock_key(tl_buffer *key, const tallis_client *client, const char *name,
                          tallis_error *error)
{
    tl_slice checked;
    *key = (tl_buffer){0};
    tallis_status status = tl_client_check(client, error);
    if (status == TALLIS_OK)
        status = tl_name_check(name, &checked, error);
    if (status != TALLIS_OK)
        return status;
    tl_key_named(key, client, tl_text(TL_LOCK_STEM));
    tl_buffer_put(key, checked);
    return key->failed ? tl_fail_memory(error) : TALLIS_OK;
}

tl_slice tl_lock_name_in(const tallis_client *client, tl_slice key)
{
    tl_slice_skip(&key, tl_client_settings(client)->prefix);
    tl_slice_skip(&key, TL_LOCK_STEM);
    return key;
}

void tl_lock_declare_state(tl_request *request, const tallis_client *client, tl_slice key)
{
    tl_request_key_beside(request, client, "lock", key);
}

static void declare_keys(tl_request *request, const tl_op *op)
{
    const tallis_client *client = tl_op_client(op);
    if (request->keys == 0) {
        tl_key_in_slot(&request->name, client, "lock-token",
                       tl_client_is_cluster(client) ? tl_slot_of(op->key) : 0);
        tl_request_named_key(request);
        tl_schedule_declare(request, op);
    }
    tl_request_key(request, op->key);
    tl_lock_declare_state(request, client, op->key);
}

static void encode(const tl_group *group, tl_request *request)
{
    tl_lock_request *asked = (tl_lock_request *)group->first;
    tl_buffer *args = &request->args;
    declare_keys(request, &asked->op);
    asked->may_evict = tl_request_may_evict(request);
    asked->has_no_replica = request->server->allows_info && request->server->listed_replicas == 0;
    if (asked->verb == TL_LOCK_LEAVE && asked->token == 0 && !asked->may_evict) {
        tl_pack_bytes(args, asked->id);
        return;
    }
    tl_pack_array(args, asked->may_evict ? 5 : 4);
    tl_pack_int(args, asked->verb);
    tl_pack_bytes(args, asked->id);
    if (asked->verb == TL_LOCK_LEAVE || asked->verb == TL_LOCK_RESIZE)
        tl_pack_decimal(args, asked->verb == TL_LOCK_LEAVE ? asked->token : asked->permits);
    else
        tl_pack_decimal(args, asked->lease_ms);
    tl_pack_int(args, asked->verb == TL_LOCK_RENEW ? asked->token : asked->queue_ms);
    if (asked->may_evict)
        tl_request_pack_stamp(request);
}

/* A plain grant is a bare token, and any other result an array that starts with the answer. */
static void decode_take(tl_lock_request *take, tl_unpack *result)
{
    if (tl_unpack_peek(result) == TL_PACK_ARRAY) {
        tl_unpack_array(result);
        take->answer = (tl_lock_answer)tl_unpack_int(result);
    }
    if (take->answer == TL_LOCK_GRANTED || take->answer == TL_LOCK_MAY_HAND_OVER)
        take->token = tl_unpack_int(result);
    if (take->answer != TL_LOCK_GRANTED)
        take->answer_ms = tl_unpack_int(result);
    if (take->answer == TL_LOCK_REFUSED)
        take->permits_in_use = tl_unpack_int(result);
    if (take->may_evict)
        tl_clean_up_soon(&take->op);
}

static void decode(const tl_group *group, tl_unpack *result)
{
    tl_lock_request *asked = (tl_lock_request *)group->first;
    tl_op *op = &asked->op;
    asked->is_answered = true;
    if (asked->verb <= TL_LOCK_TAKE_TO_HAND_OVER)
        decode_take(asked, result);
    else if (asked->verb == TL_LOCK_RESIZE && tl_unpack_peek(result) == TL_PACK_INT)
        tl_op_fail(op, TALLIS_CONFLICT, "lock '%.*s' is not held with a number of permits",
                   TL_SHOW_LOCK_KEY(tl_op_client(op), op->key));
    else if (tl_unpack_bool(result) || result->failed)
        return;
    else if (asked->verb == TL_LOCK_BREAK || asked->verb == TL_LOCK_RESIZE)
        tl_op_fail(op, TALLIS_NOT_FOUND, "lock '%.*s' is not held",
                   TL_SHOW_LOCK_KEY(tl_op_client(op), op->key));
    else
        tl_op_fail(op, TALLIS_LOST, "lock '%.*s' was lost: its key is gone or has another holder",
                   TL_SHOW_LOCK_KEY(tl_op_client(op), op->key));
}

static void release(tl_op *op)
{
    tl_lock_request *asked = (tl_lock_request *)op;
    if (asked->on_free)
        asked->on_free(asked);
}

/* If a replica lacked a grant or a renewal, a failover could let in a second holder. */
static const tl_kind hold_kind = {
    .size = sizeof(tl_lock_request),
    .feature = TL_FEATURE_LOCK,
    .flags = TL_ONCE | TL_REPLICATED | TL_NEEDS_REPLICA | TL_KEEPS_PERSISTENT,
    .script = &tl_script_lock_change,
    .encode = encode,
    .decode = decode,
    .notify = tl_notify_done,
    .release = release,
};

/* If a replica lacked a leave or a break, the lock would only stay until its lease ends. */
static const tl_kind give_up_kind = {
    .size = sizeof(tl_lock_request),
    .feature = TL_FEATURE_LOCK,
    .flags = TL_ONCE | TL_REPLICATED | TL_KEEPS_PERSISTENT,
    .script = &tl_script_lock_change,
    .encode = encode,
    .decode = decode,
    .notify = tl_notify_done,
    .release = release,
};

static tl_lock_request *new_request(tallis_client *client, const tl_kind *kind, tl_lock_verb verb,
                                    tl_slice key, tl_slice id, tallis_error *error)
{
    tallis_status status;
    tl_lock_request *made = tl_op_new_at(client, kind, key, id.size, &status, error);
    if (!made)
        return NULL;
    made->op.weight = WEIGHT;
    made->verb = verb;
    made->id = (tl_slice){memcpy(tl_op_extra(&made->op), id.data, id.size), id.size};
    made->made_at = tl_lease_now();
    return made;
}

tl_lock_request *tl_lock_request_new(tallis_client *client, tl_lock_verb verb, tl_slice key,
                                     tl_slice id, tallis_error *error)
{
    const tl_kind *kind =
        verb == TL_LOCK_LEAVE || verb == TL_LOCK_BREAK ? &give_up_kind : &hold_kind;
    return new_request(client, kind, verb, key, id, error);
}

/* Only ops of one kind share a batch. The two kinds differ only where there is a replica, so
 * elsewhere a leave uses the kind of the takes, and travels with them. */
tl_lock_request *tl_lock_leave_new(const tallis_lock *lock, tallis_error *error)
{
    return new_request(tl_lock_client(lock),
                       lock->grant.has_no_replica ? &hold_kind : &give_up_kind, TL_LOCK_LEAVE,
                       lock->key, tl_lock_id_of(lock), error);
}
