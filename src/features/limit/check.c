#include "features/limit/check.h"

#include "features/limit/policy.h"
#include "features/limit/wire.h"
#include "scripts.h"

enum {
    LONE_RULE_WEIGHT = 3,
    RULE_WEIGHT = 8
};

tallis_status tl_limit_check_result(const tl_limit_check *check, tallis_limit_decision *decision,
                                    tallis_error *error)
{
    tallis_status status = tl_op_result(&check->op, error);
    bool degraded = check->on_outage != TALLIS_LIMIT_FAIL &&
                    (status == TALLIS_UNAVAILABLE || status == TALLIS_OUTCOME_UNKNOWN);
    if (decision && status == TALLIS_OK)
        *decision = check->decision;
    else if (decision)
        *decision = (tallis_limit_decision){
            .allowed = degraded && check->on_outage == TALLIS_LIMIT_ALLOW, .degraded = degraded};
    return degraded ? TALLIS_OK : status;
}

void tl_limit_check_notify(const tl_limit_check *check, tallis_limit_fn *callback, void *context)
{
    tallis_limit_decision decision;
    tallis_error error;
    bool failed = tl_limit_check_result(check, &decision, &error) != TALLIS_OK;
    callback(context, failed ? &error : NULL, &decision);
}

tallis_status tl_limit_check_end(tl_limit_check *check, tallis_status status,
                                 tallis_limit_decision *decision, tallis_error *error)
{
    if (check) {
        status = tl_limit_check_result(check, decision, error);
        tl_op_free(&check->op);
    } else if (decision) {
        *decision = (tallis_limit_decision){0};
    }
    return status;
}

static void notify(tl_op *op, const tallis_error *error)
{
    (void)error;
    tl_limit_check_notify((tl_limit_check *)op, (tallis_limit_fn *)op->callback, op->context);
}

static const tl_kind write_kind = {
    .size = sizeof(tl_limit_check),
    .flags = TL_ONCE,
    .joins = tl_limit_joins,
    .script = &tl_script_limit_take,
    .encode = tl_limit_encode,
    .decode = tl_limit_decode,
    .notify = notify,
};

static const tl_kind peek_kind = {
    .size = sizeof(tl_limit_check),
    .joins = tl_limit_joins,
    .script = &tl_script_limit_peek,
    .encode = tl_limit_encode,
    .decode = tl_limit_decode,
    .notify = notify,
};

tl_limit_check *tl_limit_check_new(tallis_client *client, const char *name, tl_limit_action action,
                                   const tallis_limit_policy *policy, int64_t cost,
                                   tallis_status *status, tallis_error *error)
{
    tallis_limit_policy given;
    *status = tl_limit_policy_read(&given, policy, cost, error);
    if (*status != TALLIS_OK)
        return NULL;
    tl_limit_check *check =
        tl_op_new_with(client, action == TL_LIMIT_PEEK ? &peek_kind : &write_kind, TL_LIMIT_STEM,
                       name, given.rule_count * sizeof *given.rules, status, error);
    if (!check)
        return NULL;

    check->action = action;
    check->algorithm = given.algorithm;
    check->on_outage = given.on_outage;
    check->rule_count = given.rule_count;
    check->cost = cost;
    bool is_light = given.rule_count == 1 && action != TL_LIMIT_REFUND;
    check->op.weight = is_light ? LONE_RULE_WEIGHT : RULE_WEIGHT * given.rule_count;
    tallis_limit_rule *rules = tl_op_extra(&check->op);
    for (size_t i = 0; i < given.rule_count; i++)
        rules[i] = tl_limit_rule_complete(given.rules[i], given.algorithm);
    return check;
}
