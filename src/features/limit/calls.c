/* The calls that take, peek and refund. */
#include "features/limit/check.h"

static tallis_status call(tl_limit_check *check, tallis_status status,
                          tallis_limit_decision *decision, tallis_error *error)
{
    if (check)
        tl_call(&check->op, NULL);
    return tl_limit_check_end(check, status, decision, error);
}

static tl_limit_check *new_refund(tallis_client *client, const char *name,
                                  const tallis_limit_policy *policy, int64_t cost,
                                  const tallis_limit_decision *taken, tallis_status *status,
                                  tallis_error *error)
{
    bool charged = !taken || (taken->allowed && !taken->degraded);
    tl_limit_check *check = tl_limit_check_new(
        client, name, charged ? TL_LIMIT_REFUND : TL_LIMIT_PEEK, policy, cost, status, error);
    if (check) {
        check->on_outage = TALLIS_LIMIT_FAIL;
        check->taken_at_us = taken && charged ? taken->decided_at_us : 0;
    }
    return check;
}

tallis_status tallis_limit_take(tallis_client *client, const char *name,
                                const tallis_limit_policy *policy, int64_t cost,
                                tallis_limit_decision *decision, tallis_error *error)
{
    tallis_status status;
    tl_limit_check *check =
        tl_limit_check_new(client, name, TL_LIMIT_TAKE, policy, cost, &status, error);
    return call(check, status, decision, error);
}

tallis_status tallis_limit_take_async(tallis_client *client, const char *name,
                                      const tallis_limit_policy *policy, int64_t cost,
                                      tallis_limit_fn *callback, void *context, tallis_error *error)
{
    tallis_status status;
    tl_limit_check *check =
        tl_limit_check_new(client, name, TL_LIMIT_TAKE, policy, cost, &status, error);
    return check ? tl_submit(&check->op, (tl_callback *)callback, context, error) : status;
}

tallis_status tallis_limit_peek(tallis_client *client, const char *name,
                                const tallis_limit_policy *policy, int64_t cost,
                                tallis_limit_decision *decision, tallis_error *error)
{
    tallis_status status;
    tl_limit_check *check =
        tl_limit_check_new(client, name, TL_LIMIT_PEEK, policy, cost, &status, error);
    return call(check, status, decision, error);
}

tallis_status tallis_limit_peek_async(tallis_client *client, const char *name,
                                      const tallis_limit_policy *policy, int64_t cost,
                                      tallis_limit_fn *callback, void *context, tallis_error *error)
{
    tallis_status status;
    tl_limit_check *check =
        tl_limit_check_new(client, name, TL_LIMIT_PEEK, policy, cost, &status, error);
    return check ? tl_submit(&check->op, (tl_callback *)callback, context, error) : status;
}

tallis_status tallis_limit_refund(tallis_client *client, const char *name,
                                  const tallis_limit_policy *policy, int64_t cost,
                                  const tallis_limit_decision *taken,
                                  tallis_limit_decision *decision, tallis_error *error)
{
    tallis_status status;
    tl_limit_check *check = new_refund(client, name, policy, cost, taken, &status, error);
    return call(check, status, decision, error);
}

tallis_status tallis_limit_refund_async(tallis_client *client, const char *name,
                                        const tallis_limit_policy *policy, int64_t cost,
                                        const tallis_limit_decision *taken,
                                        tallis_limit_fn *callback, void *context,
                                        tallis_error *error)
{
    tallis_status status;
    tl_limit_check *check = new_refund(client, name, policy, cost, taken, &status, error);
    return check ? tl_submit(&check->op, (tl_callback *)callback, context, error) : status;
}
