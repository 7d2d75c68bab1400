/* Running a user's command, transaction or script. None has a receipt, so whatever may write goes
 * between MULTI and EXEC, where the engine can have the server drop it if it comes too late. */

#include "base/number.h"
#include "base/random.h"
#include "engine/kinds.h"
#include "engine/once.h"
#include "engine/refusal.h"
#include "features/command/command.h"
#include "runtime/client.h"
#include "runtime/keys.h"
#include "runtime/many.h"
#include "scripts.h"

enum {
    KEYED_SCRIPT_WEIGHT = 16,
    MARKER_SPARE_MS = 1000 /* how long a marker outlasts the call's deadline */
};

typedef struct user_op {
    tl_op op;
    tl_draft draft;
    bool is_transaction;
    tallis_script *script; /* if the draft holds only its operands */

    bool by_hash;
    bool needs_source;   /* the attempt by hash did not run */
    bool goes_bare;      /* the server would not take the command after MULTI */
    bool was_dropped;    /* its EXEC ran nothing, though it came in time */
    uint64_t server_bit; /* in the script's `servers`, of the one that the attempt went to */
    tallis_reply *reply;

    /* To wait for a replica, the attempt also sets this key. A write that is replicated then
     * removes it, which shows that no failover came between the two. */
    tl_buffer marker;
} user_op;

static bool is_one_command(const user_op *run)
{
    return !run->is_transaction && !run->draft.runs_script;
}

/* A script can return any error after it has written, even one that reads as a redirect. Between
 * MULTI and EXEC its result comes within an array, apart from the server's own refusals. */
static bool uses_multi(const user_op *run)
{
    return !is_one_command(run) || (run->draft.effect == TL_MAY_WRITE && !run->goes_bare);
}

static void keep(user_op *run, tl_reply **whole, const tl_reply *part)
{
    run->reply = tl_result_new(*whole, part);
    if (run->reply)
        *whole = NULL;
    else
        tl_op_fail(&run->op, TALLIS_OUTCOME_UNKNOWN,
                   "it ran, but there is no memory for its reply");
}

static void fail_unrun(user_op *run, const tl_reply *reply)
{
    tl_slice text = tl_reply_text(reply);
    tl_slice plain = tl_refusal_text(text);
    tl_op_fail(&run->op, tl_refusal_status(text), "%.*s", TL_SHOW(plain));
}

static size_t first_error(tl_reply *const *replies, size_t count)
{
    size_t index = 0;
    while (index < count && !tl_reply_is_error(replies[index]))
        index++;
    return index;
}

static void judge_transaction(user_op *run, tl_reply **replies, size_t count)
{
    tl_reply **results = &replies[count - 1];
    if (tl_reply_is_error(replies[0])) {
        tl_op_fail(&run->op, TALLIS_OUTCOME_UNKNOWN,
                   "the server refused MULTI, so the commands may have run one by one: %s",
                   tl_reply_text(replies[0]).data);
        return;
    }
    if (tl_reply_is_error(*results)) {
        fail_unrun(run, replies[first_error(replies, count)]);
        return;
    }
    keep(run, results, *results);
    if (run->reply && run->marker.size > 0 && run->reply->count > 0)
        run->reply->count--;
    for (size_t i = 0; run->reply && i < run->reply->count; i++) {
        if (run->reply->items[i].type == TALLIS_REPLY_ERROR)
            tl_op_fail(&run->op, TALLIS_OUTCOME_UNKNOWN,
                       "command %zu of the transaction failed, and the others still ran: %s", i + 1,
                       run->reply->items[i].text);
    }
}

/* Whether the server refused the source itself, and so ran none of it. */
static bool is_refused_source(tl_slice text)
{
    static const char *const starts[] = {
        "ERR Error compiling script",
        "ERR Invalid script shebang",
        "ERR Unexpected engine in script",
        "ERR Unexpected flag in script",
        "ERR Could not find scripting engine",
        "ERR Unknown lua shebang option",
        "ERR Lua scripts without any input keys",
    };
    bool found = false;
    for (size_t i = 0; i < TL_COUNT(starts) && !found; i++)
        found = tl_slice_skip(&text, starts[i]);
    return found;
}

static void fail_script(user_op *run, tl_slice text)
{
    tl_op_fail(&run->op, TALLIS_OUTCOME_UNKNOWN,
               "the script failed, and anything that it wrote stays: %.*s", TL_SHOW(text));
}

/* The reply to the command that is `back` places before EXEC, where *whole is the reply that holds
 * it. An ACL that denies MULTI does not stop what was sent behind it. */
static const tl_reply *result_of(tl_reply **replies, size_t count, size_t back, tl_reply ***whole)
{
    bool was_queued = !tl_reply_is_error(replies[0]);
    *whole = &replies[count - 1 - (was_queued ? 0 : back)];
    return was_queued ? tl_reply_at(**whole, count - 2 - back) : **whole;
}

static bool was_aborted(tl_reply *const *replies, size_t count)
{
    return !tl_reply_is_error(replies[0]) && tl_reply_is_error(replies[count - 1]);
}

static void judge_script(user_op *run, tl_reply **replies, size_t count)
{
    if (was_aborted(replies, count)) {
        fail_unrun(run, replies[first_error(replies, count)]);
        return;
    }
    tl_reply **whole = NULL;
    const tl_reply *result = result_of(replies, count, 1 + (run->marker.size > 0), &whole);
    tl_slice text = tl_reply_text(result);
    if (!tl_reply_is_error(result)) {
        keep(run, whole, result);
    } else if (!run->by_hash && is_refused_source(text)) {
        tl_op_fail(&run->op, TALLIS_INVALID, "the script does not compile: %.*s",
                   TL_SHOW(tl_refusal_text(text)));
        return;
    } else {
        fail_script(run, text);
    }
    if (run->script)
        run->script->servers |= run->server_bit;
}

static void judge_command(user_op *run, tl_reply **replies, size_t count)
{
    tl_reply **whole = replies;
    const tl_reply *result = uses_multi(run) ? result_of(replies, count, 1, &whole) : *whole;
    if (tl_reply_is_error(result))
        fail_unrun(run, result);
    else
        keep(run, whole, result);
}

/* Whether an attempt by hash did not run for want of the source, or of leave to ask about it. */
static bool needs_source(user_op *run, tl_reply **replies, size_t count)
{
    if (tl_reply_is_error(replies[1])) {
        if (tl_refusal_status(tl_reply_text(replies[1])) == TALLIS_DENIED)
            run->script->uncheckable = true;
        return was_aborted(replies, count);
    }
    tl_reply **whole = NULL;
    const tl_reply *existence = result_of(replies, count, count - 2, &whole);
    return tl_reply_count(existence) == 1 && tl_reply_int(tl_reply_at(existence, 0)) == 0 &&
           tl_reply_is_error(result_of(replies, count, 1 + (run->marker.size > 0), &whole));
}

typedef struct attempt {
    tl_op op;
    user_op *run;
} attempt;

/* A script's first run on a server carries its source, so that no later call runs before it. SCRIPT
 * EXISTS tells a true NOSCRIPT from one that the script returns. */
static void write_script(user_op *run, tl_request *request)
{
    const tallis_script *script = run->script;
    run->server_bit = UINT64_C(1) << tl_slice_hash(tl_text(request->server->history)) % 64;
    run->by_hash = script->servers & run->server_bit && !script->uncheckable && !run->needs_source;
    if (run->by_hash) {
        TL_RESP_COMMAND(&request->resp, "SCRIPT", "EXISTS", script->sha1);
        request->commands++;
    }
    tl_resp_array(&request->resp, 2 + run->draft.words);
    tl_resp_bulk(&request->resp, tl_text(run->by_hash ? "EVALSHA" : "EVAL"));
    tl_resp_bulk(&request->resp,
                 run->by_hash ? tl_text(script->sha1) : (tl_slice){script->source, script->size});
}

static void write_marker(const user_op *run, tl_request *request)
{
    tl_buffer *out = tl_request_command(request, 5);
    tl_resp_bulk(out, tl_text("SET"));
    tl_resp_bulk(out, tl_buffer_slice(&run->marker));
    tl_resp_int(out, 1);
    tl_resp_bulk(out, tl_text("PX"));
    tl_resp_int(out, TL_MAX(run->op.deadline - tl_now(), 0) / TL_MS + MARKER_SPARE_MS);
}

static void encode(const tl_group *group, tl_request *request)
{
    user_op *run = ((const attempt *)group->first)->run;

    /* A server that is all but full may evict the watched key each time. */
    bool loses_key = run->was_dropped && request->server->eviction != TL_EVICTS_NOTHING;
    request->watches_deadline = uses_multi(run) && !loses_key;
    if (uses_multi(run))
        tl_resp_bulk(tl_request_command(request, 1), tl_text("MULTI"));
    if (run->script)
        write_script(run, request);
    tl_buffer_put(&request->resp, tl_buffer_slice(&run->draft.body));
    request->commands += run->draft.commands;
    if (run->marker.size > 0)
        write_marker(run, request);
    if (uses_multi(run))
        tl_resp_bulk(tl_request_command(request, 1), tl_text("EXEC"));
}

/* A server that is out of memory queues nothing after MULTI, though it would still delete. */
static bool asks_again(const tl_group *group, tl_reply **replies, size_t count)
{
    user_op *run = ((attempt *)group->first)->run;
    if (!uses_multi(run))
        return false;
    if (tl_reply_type_of(replies[count - 1]) == TL_REPLY_NIL) {
        run->was_dropped = true; /* the watched key was evicted, or the clock has jumped */
        return true;
    }
    if (is_one_command(run)) {
        run->goes_bare = tl_reply_is_error(replies[1]) || was_aborted(replies, count);
        return run->goes_bare;
    }
    if (!run->by_hash)
        return false;
    run->needs_source = needs_source(run, replies, count);
    return run->needs_source;
}

static void read_replies(const tl_group *group, tl_reply **replies, size_t count)
{
    user_op *run = ((attempt *)group->first)->run;
    if (run->is_transaction)
        judge_transaction(run, replies, count);
    else if (run->draft.runs_script)
        judge_script(run, replies, count);
    else
        judge_command(run, replies, count);
}

#define ATTEMPT_KIND(more_flags)                                                                   \
    {                                                                                              \
        .size = sizeof(attempt), .feature = TL_FEATURE_COMMAND,                                    \
        .flags = TL_FINAL | TL_ENCODED_ANEW | TL_TAKES_ONCE | (more_flags), .encode = encode,      \
        .asks_again = asks_again, .read = read_replies                                             \
    }

static const tl_kind read_kind = ATTEMPT_KIND(0);

/* By whether the call may be repeated, and then by whether it publishes. */
static const tl_kind write_kinds[2][2] = {
    {ATTEMPT_KIND(TL_AT_MOST_ONCE), ATTEMPT_KIND(TL_AT_MOST_ONCE | TL_RELAYED)},
    {ATTEMPT_KIND(TL_IDEMPOTENT), ATTEMPT_KIND(TL_IDEMPOTENT | TL_RELAYED)},
};

static void spawn_attempt(user_op *run)
{
    const tl_kind *kind = &write_kinds[run->draft.options.idempotent][run->draft.publishes];
    if (is_one_command(run) && run->draft.effect == TL_ONLY_READS)
        kind = &read_kind;
    attempt *child = tl_op_spawn(&run->op, kind, run->op.key);
    if (!child)
        return;
    child->run = run;
    child->op.takes_no_once = run->op.takes_no_once;
    child->op.caller = run->op.caller;
    child->op.other_keys = run->op.other_keys;
    child->op.weight = run->draft.commands;
    child->op.payload = run->op.payload;
}

static void encode_keyed(const tl_group *group, tl_request *request)
{
    const user_op *run = ((const attempt *)group->first)->run;
    const tl_key_list *keys = &run->draft.script_keys;
    tl_unpack packed = {.rest = tl_buffer_slice(&keys->packed)};
    for (size_t i = 0; i < keys->count; i++)
        tl_request_key(request, tl_unpack_bytes(&packed));
    tl_pack_array(&request->args, 3);
    tl_pack_int(&request->args, (int64_t)keys->count);
    tl_pack_bytes(&request->args, (tl_slice){run->script->source, run->script->size});
    tl_buffer_put(&request->args, tl_buffer_slice(&run->draft.script_arguments));
}

static void decode_keyed(const tl_group *group, tl_unpack *result)
{
    user_op *run = ((attempt *)group->first)->run;
    if (tl_unpack_peek(result) == TL_PACK_ARRAY) {
        tl_unpack_array(result);
        tl_unpack_bool(result);
        tl_slice text = tl_unpack_bytes(result);
        tl_op_fail(&run->op, TALLIS_INVALID, "the script does not compile: %.*s", TL_SHOW(text));
        return;
    }
    tl_reader *reader = tl_reader_new();
    tl_reply *reply = NULL;
    if (!reader || !tl_reader_feed(reader, tl_unpack_bytes(result)) ||
        !tl_reader_next(reader, &reply) || !reply)
        tl_op_fail(&run->op, TALLIS_OUTCOME_UNKNOWN, "it ran, but its reply cannot be read");
    else if (tl_reply_is_error(reply))
        fail_script(run, tl_reply_text(reply));
    else
        keep(run, &reply, reply);
    tl_reply_free(reply);
    tl_reader_free(reader);
}

static const tl_kind keyed_kind = {
    .size = sizeof(attempt),
    .feature = TL_FEATURE_COMMAND,
    .flags = TL_ONCE | TL_REPLICATED | TL_KEEPS_PERSISTENT | TL_TAKES_ONCE | TL_FINAL,
    .script = &tl_script_command_once,
    .encode = encode_keyed,
    .decode = decode_keyed,
};

static void spawn_keyed(user_op *run)
{
    attempt *child = tl_op_spawn(&run->op, &keyed_kind, run->op.key);
    if (!child)
        return;
    child->run = run;
    child->op.other_keys = run->op.other_keys;
    child->op.weight = KEYED_SCRIPT_WEIGHT;
    child->op.payload = run->op.payload + run->script->size;
    tl_once_pass(&run->op, &child->op);
}

static void decode_confirmation(const tl_group *group, tl_unpack *result)
{
    if (tl_unpack_int(result) == 0)
        tl_op_fail(group->first, TALLIS_LOST, "a failover or an eviction came between");
}

static const tl_kind confirm_kind = {
    .size = sizeof(tl_op),
    .feature = TL_FEATURE_COMMAND,
    .flags = TL_ONCE | TL_REPLICATED | TL_FINAL,
    .script = &tl_script_command_confirm,
    .encode = tl_encode_key,
    .decode = decode_confirmation,
};

/* The call has run, so no failure from here on may say that it was not applied. */
static void fail_unconfirmed(user_op *run, const tl_op *failed)
{
    tallis_error cause;
    if (tl_op_result(failed, &cause) == TALLIS_OK)
        return;
    tallis_reply_free(run->reply);
    run->reply = NULL;
    run->op.status = TALLIS_OK;
    tl_op_fail(&run->op, TALLIS_OUTCOME_UNKNOWN, "it ran, but no replica is known to have it: %s%s",
               cause.message, tl_once_advice(&run->op));
}

static void after_attempt(user_op *run, const tl_op *child)
{
    if (tl_op_fail_as_any(&run->op, child))
        return;
    if (run->marker.size > 0 &&
        !tl_op_spawn(&run->op, &confirm_kind, tl_buffer_slice(&run->marker)))
        fail_unconfirmed(run, &run->op);
}

/* A Cluster would redirect a transaction across slots from one node to the other without end. */
static void step(tl_op *op, tl_op *children)
{
    user_op *run = (user_op *)op;
    if (!children && !tl_op_check_slots(op, op->key))
        return;
    if (!children && op->once)
        spawn_keyed(run);
    else if (!children)
        spawn_attempt(run);
    else if (children->kind == &confirm_kind)
        fail_unconfirmed(run, children);
    else
        after_attempt(run, children);
}

static void notify(tl_op *op, const tallis_error *error)
{
    ((tallis_reply_fn *)op->callback)(op->context, error, ((user_op *)op)->reply);
}

static void give(tl_op *op, const tl_form *form)
{
    *(tallis_reply **)form->result = ((user_op *)op)->reply;
    ((user_op *)op)->reply = NULL;
}

static void release(tl_op *op)
{
    user_op *run = (user_op *)op;
    tl_draft_free(&run->draft);
    tl_buffer_free(&run->marker);
    tallis_script_free(run->script);
    tallis_reply_free(run->reply);
}

static const tl_kind user_kind = {.size = sizeof(user_op),
                                  .feature = TL_FEATURE_COMMAND,
                                  .flags = TL_TAKES_ONCE,
                                  .step = step,
                                  .notify = notify,
                                  .release = release};

static tallis_status name_marker(user_op *run, tallis_error *error)
{
    const tallis_client *client = tl_op_client(&run->op);
    tl_digits digits;
    tl_key_in_slot(&run->marker, client, "confirm", tl_slot_of(run->op.key));
    tl_buffer_put(&run->marker, tl_text(":"));
    tl_buffer_put(&run->marker, tl_client_id(client));
    tl_buffer_put(&run->marker, tl_text(":"));
    tl_buffer_put(&run->marker, tl_int_format((int64_t)tl_random_below(INT64_MAX), &digits));
    return run->marker.failed ? tl_fail_memory(error) : TALLIS_OK;
}

/* Applies the options `once` and `replicated`. */
static tallis_status make_durable(user_op *run, tallis_error *error)
{
    const tallis_command_options *options = &run->draft.options;
    run->op.takes_no_once = !run->script;
    if (options->once && !run->script)
        return tl_fail(error, TALLIS_INVALID,
                       "only a script takes a once key: put the commands in one");
    if (options->replicated && is_one_command(run))
        return tl_fail(error, TALLIS_INVALID,
                       "only a script or a transaction can wait for a replica");
    if (!options->once)
        return options->replicated ? name_marker(run, error) : TALLIS_OK;
    tallis_status status = tl_once_attach(&run->op, options->once, "script", error);
    tl_once_cover_bytes(&run->op, tl_text(run->script->sha1));
    tl_once_cover_bytes(&run->op, tl_buffer_slice(&run->draft.body));
    return status;
}

/* Runs a draft that was written with `status`, and always takes it over. `script` may be NULL. */
static tallis_status run_draft(tl_draft *draft, bool is_transaction, tallis_script *script,
                               tallis_status status, tl_form form)
{
    if (form.result)
        *(tallis_reply **)form.result = NULL;
    if (status == TALLIS_OK)
        status = tl_draft_finish(draft, form.error);
    user_op *run = NULL;
    if (status == TALLIS_OK)
        run = tl_op_new_at(draft->client, &user_kind, tl_buffer_slice(&draft->key), 0, &status,
                           form.error);
    if (!run) {
        tl_draft_free(draft);
        return status;
    }
    run->op.payload += draft->body.size + draft->other_keys.packed.size;
    run->draft = *draft;
    run->op.other_keys = draft->other_keys.count > 0 ? &run->draft.other_keys : NULL;
    run->is_transaction = is_transaction;
    run->script = script;
    if (script)
        script->holders++;
    return tl_perform(run, make_durable(run, form.error), &form);
}

static tallis_status run_commands(tallis_client *client, const tallis_words *commands, size_t count,
                                  bool is_transaction, const tallis_command_options *options,
                                  tl_form form)
{
    tl_draft draft;
    tallis_status status = tl_draft_init(&draft, client, options, form.error);
    if (status == TALLIS_OK && (!commands || count == 0))
        status = tl_fail(form.error, TALLIS_INVALID, "the transaction has no commands");
    for (size_t i = 0; status == TALLIS_OK && i < count; i++)
        status = tl_draft_add_command(&draft, commands[i], form.error);
    return run_draft(&draft, is_transaction, NULL, status, form);
}

static tallis_status run_script(tallis_client *client, tallis_script *script, tallis_words keys,
                                tallis_words arguments, const tallis_command_options *options,
                                tl_form form)
{
    tl_draft draft;
    tallis_status status = tl_draft_init(&draft, client, options, form.error);
    if (status == TALLIS_OK)
        status = script ? tl_draft_add_operands(&draft, keys, arguments, form.error)
                        : tl_fail(form.error, TALLIS_INVALID, "the script is NULL");
    return run_draft(&draft, false, script, status, form);
}

tallis_status tallis_command_run(tallis_client *client, tallis_words command,
                                 const tallis_command_options *options, tallis_reply **reply,
                                 tallis_error *error)
{
    return run_commands(client, &command, 1, false, options, tl_blocking_with(give, reply, error));
}

tallis_status tallis_command_run_async(tallis_client *client, tallis_words command,
                                       const tallis_command_options *options,
                                       tallis_reply_fn *callback, void *context,
                                       tallis_error *error)
{
    return run_commands(client, &command, 1, false, options, tl_async(callback, context, error));
}

tallis_status tallis_transaction_run(tallis_client *client, const tallis_words *commands,
                                     size_t count, const tallis_command_options *options,
                                     tallis_reply **reply, tallis_error *error)
{
    return run_commands(client, commands, count, true, options,
                        tl_blocking_with(give, reply, error));
}

tallis_status tallis_transaction_run_async(tallis_client *client, const tallis_words *commands,
                                           size_t count, const tallis_command_options *options,
                                           tallis_reply_fn *callback, void *context,
                                           tallis_error *error)
{
    return run_commands(client, commands, count, true, options, tl_async(callback, context, error));
}

tallis_status tallis_script_run(tallis_client *client, tallis_script *script, tallis_words keys,
                                tallis_words arguments, const tallis_command_options *options,
                                tallis_reply **reply, tallis_error *error)
{
    return run_script(client, script, keys, arguments, options,
                      tl_blocking_with(give, reply, error));
}

tallis_status tallis_script_run_async(tallis_client *client, tallis_script *script,
                                      tallis_words keys, tallis_words arguments,
                                      const tallis_command_options *options,
                                      tallis_reply_fn *callback, void *context, tallis_error *error)
{
    return run_script(client, script, keys, arguments, options, tl_async(callback, context, error));
}
