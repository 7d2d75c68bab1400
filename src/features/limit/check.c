#include "features/limit/check.h"

#include <endian.h>

#include "features/limit/key.h"
#include "features/limit/policy.h"
#include "scripts.h"

enum {
    RECORD_SIZE = 1 + 3 * sizeof(double), /* of the head of an argument, and of each rule */
    LONE_RULE_WEIGHT = 3,
    RULE_WEIGHT = 8
};

/* What the script says of one rule, for a whole group. */
typedef struct reading {
    int64_t room; /* before the first call; negative if the limit was lowered */
    int64_t wait_us;
    int64_t life_before_us;
    int64_t life_after_us;
} reading;

static const tallis_limit_rule *rules_of(const tl_limit_check *check)
{
    return tl_op_extra(&check->op);
}

/* Whether a check has the same terms as those of the group. */
static bool joins(const tl_group *group, const tl_op *op)
{
    const tl_limit_check *first = (const tl_limit_check *)group->first;
    const tl_limit_check *check = (const tl_limit_check *)op;
    return check->action == first->action && check->action != TL_LIMIT_REFUND &&
           check->cost == first->cost && check->algorithm == first->algorithm &&
           check->rule_count == first->rule_count &&
           memcmp(rules_of(check), rules_of(first), check->rule_count * sizeof *rules_of(check)) ==
               0;
}

/* Numbers travel as little-endian doubles, which Lua's struct library reads fastest. */
static void put_record(tl_buffer *out, unsigned code, int64_t a, int64_t b, int64_t c)
{
    const double numbers[] = {(double)a, (double)b, (double)c};
    unsigned char record[RECORD_SIZE] = {(unsigned char)code};
    for (size_t i = 0; i < TL_COUNT(numbers); i++) {
        uint64_t bits;
        memcpy(&bits, &numbers[i], sizeof bits);
        bits = htole64(bits);
        memcpy(record + 1 + i * sizeof bits, &bits, sizeof bits);
    }
    tl_buffer_append(out, record, sizeof record);
}

static int64_t take_number(tl_slice *in)
{
    uint64_t bits;
    double number;
    memcpy(&bits, in->data, sizeof bits);
    bits = le64toh(bits);
    memcpy(&number, &bits, sizeof number);
    *in = (tl_slice){in->data + sizeof bits, in->size - sizeof bits};
    return number > -0x1p60 && number < 0x1p60 ? (int64_t)number : 0;
}

static void encode(const tl_group *group, tl_request *request)
{
    const tl_limit_check *first = (const tl_limit_check *)group->first;
    tl_buffer *args = &request->args;

    /* Lua hashes every byte of a string, so terms that the group before has are not sent again. */
    bool repeats = request->keys > 0 && joins(group - 1, &first->op);
    tl_request_key(request, first->op.key);
    if (repeats) {
        tl_pack_int(args, (int64_t)group->count);
        return;
    }
    tl_pack_bytes_header(args, (1 + first->rule_count) * RECORD_SIZE);
    put_record(args, first->action, first->cost, (int64_t)group->count, first->taken_at_us);
    for (size_t i = 0; i < first->rule_count; i++) {
        const tallis_limit_rule *rule = &rules_of(first)[i];
        put_record(args, 1 + first->algorithm, rule->period_ms * 1000, rule->limit,
                   rule->burst + rule->threshold);
    }
}

static int64_t ms_from(int64_t time_us)
{
    return (time_us + 999) / 1000;
}

/* How long the rule would count anything, had the group ended once `spent` of `total` was taken. */
static int64_t life_after(const tallis_limit_rule *rule, const reading *seen, int64_t spent,
                          int64_t total)
{
    if (rule->burst > 0 && spent < total)
        return seen->life_after_us - tl_limit_refill_us(rule, total - spent);
    bool below_threshold = rule->limit - seen->room + spent < rule->threshold;
    return below_threshold && seen->life_before_us > 0 ? seen->life_before_us : seen->life_after_us;
}

static void describe(tl_limit_check *check, const reading *readings, int64_t spent, int64_t total)
{
    tallis_limit_decision *decision = &check->decision;
    for (size_t i = 0; i < check->rule_count; i++) {
        const tallis_limit_rule *rule = &rules_of(check)[i];
        int64_t room = TL_MAX(readings[i].room - spent, 0);
        int64_t life_ms = ms_from(life_after(rule, &readings[i], spent, total));
        if (i == 0 || room < decision->remaining ||
            (room == decision->remaining && life_ms > decision->rule_reset_after_ms)) {
            decision->remaining = room;
            decision->rule = *rule;
            decision->rule_reset_after_ms = life_ms;
        }
        decision->reset_after_ms = TL_MAX(decision->reset_after_ms, life_ms);
        if (!decision->allowed)
            decision->retry_after_ms =
                TL_MAX(decision->retry_after_ms, ms_from(readings[i].wait_us));
    }
}

/* Each call gets the decision that it would have got alone, in its turn. */
static void decode(const tl_group *group, tl_unpack *result)
{
    const tl_limit_check *first = (const tl_limit_check *)group->first;
    tl_slice in = tl_unpack_bytes(result);
    result->failed |= in.size != sizeof(double) + first->rule_count * sizeof(reading);
    if (result->failed)
        return;

    int64_t now_us = take_number(&in);
    int64_t room = INT64_MAX;
    reading readings[TALLIS_LIMIT_RULES_MAX] = {0};
    for (size_t i = 0; i < first->rule_count; i++) {
        readings[i].room = take_number(&in);
        readings[i].wait_us = take_number(&in);
        readings[i].life_before_us = take_number(&in);
        readings[i].life_after_us = take_number(&in);
        room = TL_MIN(room, TL_MAX(readings[i].room, 0));
    }

    int64_t charge = first->action == TL_LIMIT_TAKE ? first->cost : 0;
    int64_t total = charge * TL_MIN((int64_t)group->count, room / first->cost);
    int64_t spent = 0;
    TL_EACH (tl_limit_check, check, group) {
        bool allowed = room - spent >= check->cost;
        spent += allowed ? charge : 0;
        check->decision = (tallis_limit_decision){.allowed = allowed, .decided_at_us = now_us};
        describe(check, readings, spent, total);
    }
}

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
    .joins = joins,
    .script = &tl_script_limit_take,
    .encode = encode,
    .decode = decode,
    .notify = notify,
};

static const tl_kind peek_kind = {
    .size = sizeof(tl_limit_check),
    .joins = joins,
    .script = &tl_script_limit_peek,
    .encode = encode,
    .decode = decode,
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
        tl_limit_op_new(client, action == TL_LIMIT_PEEK ? &peek_kind : &write_kind, name,
                        given.rule_count * sizeof *given.rules, status, error);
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
