/* Takes, refunds, peeks and resets: their ops, and the calls that run them. */
#include "engine/expiring.h"
#include "engine/kinds.h"
#include "features/limit/limit.h"
#include "runtime/client.h"
#include "scripts.h"

enum {
    LONE_RULE_WEIGHT = 3,
    RULE_WEIGHT = 8
};

/* Whether the failure lies with the server or the way to it, and not with the call. */
static bool is_outage(tallis_status status)
{
    return status == TALLIS_UNAVAILABLE || status == TALLIS_OUTCOME_UNKNOWN ||
           status == TALLIS_DENIED || status == TALLIS_SERVER_ERROR || status == TALLIS_QUEUE_FULL;
}

tallis_status tl_limit_degrade(tallis_status failure, tallis_limit_outage on_outage,
                               tallis_limit_decision *decision)
{
    bool degraded = on_outage != TALLIS_LIMIT_FAIL && is_outage(failure);
    if (decision)
        *decision = (tallis_limit_decision){.allowed = degraded && on_outage == TALLIS_LIMIT_ALLOW,
                                            .degraded = degraded};
    return degraded ? TALLIS_OK : failure;
}

tallis_status tl_limit_check_result(const tl_limit_check *check, tallis_limit_decision *decision,
                                    tallis_error *error)
{
    /* A remembered refusal stands even if the client's queue had no room for its callback. */
    tallis_limit_decision result = check->decision;
    tallis_status status = result.remembered ? TALLIS_OK : tl_op_result(&check->op, error);
    if (status != TALLIS_OK)
        status = tl_limit_degrade(status, check->on_outage, &result);
    if (status == TALLIS_OK && check->action == TL_LIMIT_TAKE)
        tl_metrics_count_decision(tl_op_client(&check->op), result.allowed, result.degraded);
    if (decision)
        *decision = result;
    return status;
}

static void notify(tl_op *op, const tallis_error *error)
{
    tallis_limit_decision decision;
    bool failed = tl_limit_check_result((tl_limit_check *)op, &decision, NULL) != TALLIS_OK;
    ((tallis_limit_fn *)op->callback)(op->context, failed ? error : NULL, &decision);
}

static const tl_kind write_kind = {
    .size = sizeof(tl_limit_check),
    .feature = TL_FEATURE_LIMIT,
    .flags = TL_ONCE | TL_TAKES_ONCE,
    .joins = tl_limit_joins,
    .script = &tl_script_limit_take,
    .encode = tl_limit_encode,
    .decode = tl_limit_decode,
    .notify = notify,
};

static const tl_kind peek_kind = {
    .size = sizeof(tl_limit_check),
    .feature = TL_FEATURE_LIMIT,
    .joins = tl_limit_joins,
    .script = &tl_script_limit_peek,
    .encode = tl_limit_encode,
    .decode = tl_limit_decode,
    .notify = notify,
};

static void do_nothing(tl_op *op, tl_op *children)
{
    (void)op;
    (void)children;
}

/* A take that a remembered refusal has answered. It only has to call back. */
static const tl_kind answered_kind = {.size = sizeof(tl_limit_check),
                                      .feature = TL_FEATURE_LIMIT,
                                      .step = do_nothing,
                                      .notify = notify};

/* Fills in a check that has room for the policy's rules. */
static void set_terms(tl_limit_check *check, tl_limit_action action,
                      const tallis_limit_policy *policy, int64_t cost)
{
    check->action = action;
    check->algorithm = policy->algorithm;
    check->on_outage = action == TL_LIMIT_REFUND ? TALLIS_LIMIT_FAIL : policy->on_outage;
    check->rule_count = policy->rule_count;
    check->cost = cost;
    check->lockout_ms = action == TL_LIMIT_TAKE ? policy->lockout_ms : 0;
    check->remember_ms = policy->remember_refusals_ms;
    bool is_light = policy->rule_count == 1 && action != TL_LIMIT_REFUND && !check->lockout_ms;
    check->op.weight = is_light ? LONE_RULE_WEIGHT : RULE_WEIGHT * policy->rule_count;
    check->op.fails_fast = check->on_outage != TALLIS_LIMIT_FAIL;
    tallis_limit_rule *rules = tl_op_extra(&check->op);
    for (size_t i = 0; i < policy->rule_count; i++)
        rules[i] = tl_limit_rule_complete(policy->rules[i], policy->algorithm);
}

static const tl_kind *kind_for(tl_limit_action action)
{
    return action == TL_LIMIT_PEEK ? &peek_kind : &write_kind;
}

tl_limit_check *tl_limit_check_new(tallis_client *client, const char *name, tl_limit_action action,
                                   const tallis_limit_policy *policy, int64_t cost,
                                   tallis_status *status, tallis_error *error)
{
    tallis_limit_policy given;
    *status = tl_limit_policy_read(&given, policy, cost, error);
    if (*status != TALLIS_OK)
        return NULL;
    tl_limit_check *check = tl_op_new_with(client, kind_for(action), TL_LIMIT_STEM, name,
                                           given.rule_count * sizeof *given.rules, status, error);
    if (!check)
        return NULL;
    set_terms(check, action, &given, cost);
    if (given.algorithm == TALLIS_LIMIT_CALENDAR)
        *status = tl_client_zone(client, given.time_zone, &check->zone, error);
    if (given.remember_refusals_ms > 0 && action == TL_LIMIT_TAKE && *status == TALLIS_OK)
        check->refusals = tl_limit_refusals_of(client, status, error);
    if (*status == TALLIS_OK)
        return check;
    tl_op_free(&check->op);
    return NULL;
}

tl_limit_check *tl_limit_check_copy(const tl_limit_check *model, tl_limit_action action)
{
    const tallis_limit_policy policy = {.rules = tl_op_extra(&model->op),
                                        .rule_count = model->rule_count,
                                        .algorithm = model->algorithm,
                                        .on_outage = model->on_outage,
                                        .lockout_ms = model->lockout_ms};
    tallis_status status;
    tl_limit_check *check = tl_op_new_at(tl_op_client(&model->op), kind_for(action), model->op.key,
                                         policy.rule_count * sizeof *policy.rules, &status, NULL);
    if (check) {
        set_terms(check, action, &policy, model->cost);
        check->zone = model->zone;
        check->op.takes_no_once = true;
    }
    return check;
}

/* As tl_perform(), but a remembered refusal needs no server, and an outage may have a decision. */
static tallis_status run(tl_limit_check *check, tallis_status status, const tl_form *form)
{
    if (!check) {
        if (form->result)
            *(tallis_limit_decision *)form->result = (tallis_limit_decision){0};
        return status;
    }
    bool is_answered = tl_limit_recall(check);
    if (!form->blocks) {
        if (is_answered)
            check->op.kind = &answered_kind;
        return (check->on_outage == TALLIS_LIMIT_FAIL ? tl_submit : tl_submit_or_notify)(
            &check->op, form->callback, form->context, form->error);
    }
    if (!is_answered)
        tl_call(&check->op, NULL);
    status = tl_limit_check_result(check, form->result, form->error);
    tl_op_free(&check->op);
    return status;
}

static tallis_status run_check(tallis_client *client, const char *name, tl_limit_action action,
                               const tallis_limit_policy *policy, int64_t cost, tl_form form)
{
    tallis_status status;
    tl_limit_check *check =
        tl_limit_check_new(client, name, action, policy, cost, &status, form.error);
    return run(check, status, &form);
}

static tallis_status run_refund(tallis_client *client, const char *name,
                                const tallis_limit_policy *policy, int64_t cost,
                                const tallis_limit_decision *taken, tl_form form)
{
    tallis_status status;
    bool charged = !taken || (taken->allowed && !taken->degraded);
    tl_limit_check *check = tl_limit_check_new(
        client, name, charged ? TL_LIMIT_REFUND : TL_LIMIT_PEEK, policy, cost, &status, form.error);
    if (check) {
        check->on_outage = TALLIS_LIMIT_FAIL;
        check->op.fails_fast = false;
        check->op.takes_no_once = true;
        tl_limit_forget(&check->op);
        check->taken_at_us = taken && charged ? taken->decided_at_us : 0;
    }
    return run(check, status, &form);
}

tallis_status tallis_limit_take(tallis_client *client, const char *name,
                                const tallis_limit_policy *policy, int64_t cost,
                                tallis_limit_decision *decision, tallis_error *error)
{
    return run_check(client, name, TL_LIMIT_TAKE, policy, cost,
                     tl_blocking_with(NULL, decision, error));
}

tallis_status tallis_limit_take_async(tallis_client *client, const char *name,
                                      const tallis_limit_policy *policy, int64_t cost,
                                      tallis_limit_fn *callback, void *context, tallis_error *error)
{
    return run_check(client, name, TL_LIMIT_TAKE, policy, cost, tl_async(callback, context, error));
}

tallis_status tallis_limit_peek(tallis_client *client, const char *name,
                                const tallis_limit_policy *policy, int64_t cost,
                                tallis_limit_decision *decision, tallis_error *error)
{
    return run_check(client, name, TL_LIMIT_PEEK, policy, cost,
                     tl_blocking_with(NULL, decision, error));
}

tallis_status tallis_limit_peek_async(tallis_client *client, const char *name,
                                      const tallis_limit_policy *policy, int64_t cost,
                                      tallis_limit_fn *callback, void *context, tallis_error *error)
{
    return run_check(client, name, TL_LIMIT_PEEK, policy, cost, tl_async(callback, context, error));
}

tallis_status tallis_limit_refund(tallis_client *client, const char *name,
                                  const tallis_limit_policy *policy, int64_t cost,
                                  const tallis_limit_decision *taken,
                                  tallis_limit_decision *decision, tallis_error *error)
{
    return run_refund(client, name, policy, cost, taken, tl_blocking_with(NULL, decision, error));
}

tallis_status tallis_limit_refund_async(tallis_client *client, const char *name,
                                        const tallis_limit_policy *policy, int64_t cost,
                                        const tallis_limit_decision *taken,
                                        tallis_limit_fn *callback, void *context,
                                        tallis_error *error)
{
    return run_refund(client, name, policy, cost, taken, tl_async(callback, context, error));
}

static void encode_reset(const tl_group *group, tl_request *request)
{
    bool is_scheduled = tl_limit_needs_schedule(request, group->first);
    tl_request_key(request, group->first->key);
    if (is_scheduled)
        tl_schedule_declare(request, group->first);
    tl_pack_int(&request->args, 1 + is_scheduled);
}

/* A refusal that was on its way when the reset began may have been remembered since. */
static void decode_reset(const tl_group *group, tl_unpack *result)
{
    (void)result;
    tl_limit_forget(group->first);
}

/* A second run would forget the calls that came between the two, so it needs a receipt too. */
static const tl_kind reset_kind = {
    .size = sizeof(tl_op),
    .feature = TL_FEATURE_LIMIT,
    .flags = TL_ONCE,
    .script = &tl_script_limit_reset,
    .encode = encode_reset,
    .decode = decode_reset,
    .notify = tl_notify_done,
};

static tallis_status run_reset(tallis_client *client, const char *name, tl_form form)
{
    tallis_status status;
    tl_op *op = tl_op_new_with(client, &reset_kind, TL_LIMIT_STEM, name, 0, &status, form.error);
    if (op)
        tl_limit_forget(op);
    return tl_perform(op, status, &form);
}

tallis_status tallis_limit_reset(tallis_client *client, const char *name, tallis_error *error)
{
    return run_reset(client, name, tl_blocking(error));
}

tallis_status tallis_limit_reset_async(tallis_client *client, const char *name,
                                       tallis_done_fn *callback, void *context, tallis_error *error)
{
    return run_reset(client, name, tl_async(callback, context, error));
}
