/* Taking from several limiters in one decision.
 *
 * Where one script may touch all the keys, limit_together.lua charges all or none. Across a
 * Cluster's slots it takes three steps: peek at all, take from all if none refused, and refund if a
 * take was refused after all. So too many are never admitted, and a caller who is already blocked
 * takes nothing. A take with a once key is such a decision too, on one limiter.
 */
#include "base/arguments.h"
#include "engine/once.h"
#include "features/limit/limit.h"
#include "runtime/client.h"

typedef enum stage {
    STARTING,
    IN_ONE_SCRIPT,
    PEEKING,
    TAKING,
    REFUNDING,
    REMEMBERED /* a refusal that the client remembers has settled it */
} stage;

typedef struct joint_op {
    tl_op op;
    tl_key_list other_keys;
    stage stage;
    bool is_keyed;
    bool is_single; /* its callback is a tallis_limit_fn */
    tallis_limit_outage on_outage;
    size_t count;

    /* These hold each limiter's terms and decision, and never run themselves. */
    tl_limit_check *members[TALLIS_LIMIT_JOINT_MAX];
} joint_op;

static void run_script(joint_op *joint)
{
    tl_op *child = tl_limit_spawn_row(&joint->op, joint->members, joint->count);
    if (!child)
        return;
    joint->stage = IN_ONE_SCRIPT;
    child->other_keys = joint->op.other_keys;
    child->weight = joint->op.weight;
    tl_once_pass(&joint->op, child);
}

/* Across slots. */

static bool spans_slots(const joint_op *joint)
{
    if (!tl_client_is_cluster(tl_op_client(&joint->op)))
        return false;
    for (size_t i = 1; i < joint->count; i++) {
        if (tl_slot_of(joint->members[i]->op.key) != tl_slot_of(joint->op.key))
            return true;
    }
    return false;
}

static tl_limit_check *spawn(joint_op *joint, tl_limit_check *member, tl_limit_action action)
{
    tl_limit_check *child = tl_limit_check_copy(member, action);
    if (!child) {
        tl_op_fail_memory(&joint->op);
        return NULL;
    }
    child->op.context = member;
    tl_op_adopt(&joint->op, &child->op);
    return child;
}

/* Gives each member its child's decision, and says whether all of them were allowed. A member that
 * has refused keeps its refusal unless the child has a newer one. */
static bool collect(joint_op *joint, const tl_op *children)
{
    size_t allowed = 0;
    for (const tl_op *child = children; child; child = child->sibling) {
        tl_limit_check *member = child->context;
        const tallis_limit_decision *decision = &((const tl_limit_check *)child)->decision;
        if (member->decision.retry_after_ms == 0 || decision->retry_after_ms > 0)
            member->decision = *decision;
        allowed += !tl_op_fail_as(&joint->op, child) && member->decision.allowed;
        if (child->status == TALLIS_OUTCOME_UNKNOWN)
            joint->op.status = TALLIS_OUTCOME_UNKNOWN;
        tl_limit_remember(member);
    }
    return allowed == joint->count;
}

/* After a refusal, only a take can start the lockout of the limiter that refused. */
static void take(joint_op *joint, const tl_op *peeks)
{
    bool all_pass = collect(joint, peeks);
    joint->stage = TAKING;
    for (size_t i = 0; i < joint->count && joint->op.status == TALLIS_OK; i++) {
        tl_limit_check *member = joint->members[i];
        if (all_pass || (!member->decision.allowed && member->lockout_ms > 0))
            spawn(joint, member, TL_LIMIT_TAKE);
    }
}

static void refund_unless_all_passed(joint_op *joint, const tl_op *takes)
{
    if (collect(joint, takes))
        return;
    joint->stage = REFUNDING;
    for (const tl_op *child = takes; child; child = child->sibling) {
        const tallis_limit_decision *taken = &((const tl_limit_check *)child)->decision;
        if (child->status != TALLIS_OK || !taken->allowed)
            continue;
        tl_limit_check *refund = spawn(joint, child->context, TL_LIMIT_REFUND);
        if (refund)
            refund->taken_at_us = taken->decided_at_us;
        else
            joint->op.status = TALLIS_OUTCOME_UNKNOWN; /* The take stands. */
    }
}

static void conclude_refunds(joint_op *joint, const tl_op *refunds)
{
    for (const tl_op *child = refunds; child; child = child->sibling) {
        tl_limit_check *member = child->context;
        if (tl_op_fail_as(&joint->op, child))
            joint->op.status = TALLIS_OUTCOME_UNKNOWN;
        member->decision.remaining += member->decision.allowed ? member->cost : 0;
        member->decision.allowed = false;
    }
}

static void begin(joint_op *joint)
{
    if (joint->op.status != TALLIS_OK)
        return;
    if (!spans_slots(joint)) {
        run_script(joint);
    } else if (joint->is_keyed) {
        tl_op_fail(&joint->op, TALLIS_INVALID,
                   "with a once key the limiters must share a Cluster slot: give their names one "
                   "hash tag, as in {org7}:all and {org7}:ada");
    } else {
        joint->stage = PEEKING;
        for (size_t i = 0; i < joint->count; i++)
            spawn(joint, joint->members[i], TL_LIMIT_PEEK);
    }
}

static void step(tl_op *op, tl_op *children)
{
    joint_op *joint = (joint_op *)op;
    switch (joint->stage) {
    case STARTING:
        begin(joint);
        break;
    case IN_ONE_SCRIPT:
        tl_op_fail_as(op, children);
        break;
    case PEEKING:
        take(joint, children);
        break;
    case TAKING:
        refund_unless_all_passed(joint, children);
        break;
    case REFUNDING:
        conclude_refunds(joint, children);
        break;
    case REMEMBERED:
        break;
    }
}

/* The result. */

/* The refusing limiter with the longest wait or, if none refused, the one with the least room. */
static size_t find_tightest(const tallis_limit_joint_decision *joint)
{
    size_t tightest = 0;
    for (size_t i = 1; i < joint->count; i++) {
        const tallis_limit_decision *each = &joint->each[i];
        const tallis_limit_decision *best = &joint->each[tightest];
        if (each->retry_after_ms != best->retry_after_ms
                ? each->retry_after_ms > best->retry_after_ms
                : each->remaining < best->remaining)
            tightest = i;
    }
    return tightest;
}

static bool was_refused(const joint_op *joint)
{
    bool refused = false;
    for (size_t i = 0; i < joint->count; i++)
        refused |= joint->members[i]->decision.retry_after_ms > 0;
    return refused;
}

/* The choice for an outage holds only if no limiter is known to have refused. */
static tallis_status result_of(const joint_op *joint, tallis_limit_joint_decision *out,
                               tallis_error *error)
{
    tallis_status status = tl_op_result(&joint->op, error);
    *out = (tallis_limit_joint_decision){.count = joint->count, .refused_by = -1};
    if (status != TALLIS_OK)
        status = tl_limit_degrade(status, joint->on_outage, &out->overall);
    if (status != TALLIS_OK || (out->overall.degraded && !was_refused(joint))) {
        for (size_t i = 0; i < joint->count; i++)
            out->each[i] = out->overall;
        if (status == TALLIS_OK)
            tl_metrics_count_decision(tl_op_client(&joint->op), out->overall.allowed, true);
        return status;
    }
    bool all_pass = true;
    for (size_t i = 0; i < joint->count; i++) {
        out->each[i] = joint->members[i]->decision;
        all_pass &= out->each[i].allowed;
    }
    for (size_t i = 0; i < joint->count; i++)
        out->each[i].allowed = all_pass;
    tl_metrics_count_decision(tl_op_client(&joint->op), all_pass, false);
    size_t tightest = find_tightest(out);
    out->overall = out->each[tightest];
    out->refused_by = all_pass ? -1 : (int)tightest;
    return TALLIS_OK;
}

static void notify(tl_op *op, const tallis_error *error)
{
    const joint_op *joint = (joint_op *)op;
    tallis_limit_joint_decision decision;
    error = result_of(joint, &decision, NULL) == TALLIS_OK ? NULL : error;
    if (joint->is_single)
        ((tallis_limit_fn *)op->callback)(op->context, error, &decision.overall);
    else
        ((tallis_limit_joint_fn *)op->callback)(op->context, error, &decision);
}

/* Making the op. */

/* Each decision is whole in itself, so those that share a limiter need not take turns. */
static bool commutes(const tl_op *earlier, const tl_op *later)
{
    (void)earlier;
    (void)later;
    return true;
}

static void release(tl_op *op)
{
    joint_op *joint = (joint_op *)op;
    for (size_t i = 0; i < joint->count; i++)
        tl_op_free(&joint->members[i]->op);
    tl_buffer_free(&joint->other_keys.packed);
}

static const tl_kind joint_kind = {.size = sizeof(joint_op),
                                   .feature = TL_FEATURE_LIMIT,
                                   .step = step,
                                   .commutes = commutes,
                                   .notify = notify,
                                   .release = release};

/* The strictest of two choices for an outage. */
static tallis_limit_outage stricter(tallis_limit_outage one, tallis_limit_outage other)
{
    return one == TALLIS_LIMIT_FAIL || other == TALLIS_LIMIT_ALLOW ? one : other;
}

static void cover(tl_op *op, const tl_limit_check *member)
{
    tl_once_cover_bytes(op, tl_op_name(&member->op));
    tl_once_cover_int(op, member->cost);
    tl_once_cover_int(op, member->algorithm);
    tl_once_cover_int(op, member->lockout_ms);
    tl_once_cover_bytes(op, tl_text(member->zone ? member->zone->name : ""));
    const tallis_limit_rule *rules = tl_op_extra(&member->op);
    for (size_t i = 0; i < member->rule_count; i++) {
        tl_once_cover_int(op, rules[i].limit);
        tl_once_cover_int(op, rules[i].period_ms);
        tl_once_cover_int(op, rules[i].burst + rules[i].threshold);
    }
}

static tallis_status add_member(joint_op *joint, const tallis_limit_request *request,
                                tallis_error *error)
{
    tallis_status status = tl_reserved_check(request->reserved, sizeof request->reserved, error);
    tl_limit_check *member =
        status == TALLIS_OK
            ? tl_limit_check_new(tl_op_client(&joint->op), request->name, TL_LIMIT_TAKE,
                                 request->policy, request->cost, &status, error)
            : NULL;
    if (!member)
        return status;
    joint->members[joint->count++] = member;
    for (size_t i = 0; i + 1 < joint->count; i++) {
        if (tl_slice_equal(joint->members[i]->op.key, member->op.key))
            return tl_fail(error, TALLIS_INVALID,
                           "the limiter '%.160s' is named twice: name it once, with all its rules",
                           request->name);
    }
    if (joint->count > 1) {
        tl_key_list_add(&joint->other_keys, member->op.key);
        joint->op.other_keys = &joint->other_keys;
    }
    joint->on_outage = stricter(joint->on_outage, member->on_outage);
    joint->op.fails_fast = joint->on_outage != TALLIS_LIMIT_FAIL;
    joint->op.weight += member->op.weight;
    if (joint->is_keyed)
        cover(&joint->op, member);
    return joint->other_keys.packed.failed ? tl_fail_memory(error) : TALLIS_OK;
}

static bool recall(joint_op *joint)
{
    for (size_t i = 0; i < joint->count && !joint->is_keyed; i++) {
        if (tl_limit_recall(joint->members[i]))
            joint->stage = REMEMBERED;
    }
    return joint->stage == REMEMBERED;
}

static joint_op *new_joint(tallis_client *client, const tallis_limit_request *requests,
                           size_t count, const tallis_limit_options *options, tallis_status *status,
                           tallis_error *error)
{
    tallis_limit_options given;
    *status = !requests || count < 1 || count > TALLIS_LIMIT_JOINT_MAX
                  ? tl_fail(error, TALLIS_INVALID, "a decision takes from 1 to %d limiters",
                            TALLIS_LIMIT_JOINT_MAX)
                  : tl_options_read(&given, sizeof given, options, error);
    joint_op *joint = *status == TALLIS_OK ? tl_op_new_with(client, &joint_kind, TL_LIMIT_STEM,
                                                            requests[0].name, 0, status, error)
                                           : NULL;
    if (!joint)
        return NULL;
    joint->on_outage = TALLIS_LIMIT_ALLOW;
    joint->is_keyed = given.once != NULL;
    *status = tl_once_attach(&joint->op, given.once, "limit take", error);
    for (size_t i = 0; i < count && *status == TALLIS_OK; i++)
        *status = add_member(joint, &requests[i], error);
    if (*status == TALLIS_OK)
        return joint;
    tl_op_free(&joint->op);
    return NULL;
}

static tallis_status submit(joint_op *joint, tl_callback *callback, void *context,
                            tallis_error *error)
{
    recall(joint);
    return (joint->op.fails_fast ? tl_submit_or_notify : tl_submit)(&joint->op, callback, context,
                                                                    error);
}

tallis_status tallis_limit_take_all(tallis_client *client, const tallis_limit_request *requests,
                                    size_t count, const tallis_limit_options *options,
                                    tallis_limit_joint_decision *decision, tallis_error *error)
{
    tallis_limit_joint_decision unwanted;
    decision = decision ? decision : &unwanted;
    tallis_status status;
    joint_op *joint = new_joint(client, requests, count, options, &status, error);
    if (!joint) {
        *decision = (tallis_limit_joint_decision){.refused_by = -1};
        return status;
    }
    if (!recall(joint))
        tl_call(&joint->op, NULL);
    status = result_of(joint, decision, error);
    tl_op_free(&joint->op);
    return status;
}

tallis_status tallis_limit_take_all_async(tallis_client *client,
                                          const tallis_limit_request *requests, size_t count,
                                          const tallis_limit_options *options,
                                          tallis_limit_joint_fn *callback, void *context,
                                          tallis_error *error)
{
    tallis_status status;
    joint_op *joint = new_joint(client, requests, count, options, &status, error);
    return joint ? submit(joint, (tl_callback *)callback, context, error) : status;
}

tallis_status tallis_limit_take_with(tallis_client *client, const char *name,
                                     const tallis_limit_policy *policy, int64_t cost,
                                     const tallis_limit_options *options,
                                     tallis_limit_decision *decision, tallis_error *error)
{
    if (!options)
        return tallis_limit_take(client, name, policy, cost, decision, error);
    const tallis_limit_request request = {.name = name, .policy = policy, .cost = cost};
    tallis_limit_joint_decision joint;
    tallis_status status = tallis_limit_take_all(client, &request, 1, options, &joint, error);
    if (decision)
        *decision = joint.overall;
    return status;
}

tallis_status tallis_limit_take_with_async(tallis_client *client, const char *name,
                                           const tallis_limit_policy *policy, int64_t cost,
                                           const tallis_limit_options *options,
                                           tallis_limit_fn *callback, void *context,
                                           tallis_error *error)
{
    if (!options)
        return tallis_limit_take_async(client, name, policy, cost, callback, context, error);
    const tallis_limit_request request = {.name = name, .policy = policy, .cost = cost};
    tallis_status status;
    joint_op *joint = new_joint(client, &request, 1, options, &status, error);
    if (!joint)
        return status;
    joint->is_single = true;
    return submit(joint, (tl_callback *)callback, context, error);
}
