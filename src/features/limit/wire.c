/* Groups of checks on their way to the script, and its results on their way back. */
#include <endian.h>

#include "engine/expiring.h"
#include "features/limit/limit.h"
#include "runtime/call.h"
#include "runtime/client.h"

/* Of the head of an argument, and of each rule. */
#define RECORD_SIZE (1 + 3 * sizeof(double))

static const tallis_limit_rule *rules_of(const tl_limit_check *check)
{
    return tl_op_extra(&check->op);
}

bool tl_limit_terms_equal(const tl_limit_check *one, const tl_limit_check *other)
{
    return one->action == other->action && one->action != TL_LIMIT_REFUND &&
           one->cost == other->cost && one->algorithm == other->algorithm &&
           one->zone == other->zone && one->lockout_ms == other->lockout_ms &&
           one->waiting_since_us == other->waiting_since_us && one->reserves == other->reserves &&
           one->rule_count == other->rule_count &&
           memcmp(rules_of(one), rules_of(other), one->rule_count * sizeof *rules_of(one)) == 0;
}

bool tl_limit_joins(const tl_group *group, const tl_op *op)
{
    return tl_limit_terms_equal((const tl_limit_check *)group->first, (const tl_limit_check *)op);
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

/* The time at which the day or the month that has `time_s` ends. */
static int64_t period_end(const tl_zone *zone, const tallis_limit_rule *rule, int64_t time_s)
{
    int32_t day = tl_day_of_time(time_s + tl_zone_stretch(zone, time_s).offset_s);
    if (rule->period_months > 0) {
        tl_date date = tl_date_of_day(day);
        day += tl_month_length(date.year, date.month) - date.day;
    }
    return tl_day_end(zone, day);
}

/* Two ends of a period, as lua/limit_calendar.lua takes them. The first may have passed, so the
 * script is right even if its clock is hours from where the client believes it to be. */
static int64_t period_ends(const tl_zone *zone, const tallis_limit_rule *rule, int64_t now_s)
{
    int64_t nearest_s = period_end(zone, rule, now_s - TL_DAY_S / 2);
    return nearest_s * 65536 + (period_end(zone, rule, nearest_s) - nearest_s) / TL_MINUTE_S;
}

void tl_limit_put_terms(const tl_limit_check *check, size_t calls, tl_request *request)
{
    tl_buffer *args = &request->args;
    bool has_options = check->lockout_ms > 0 || check->waiting_since_us > 0;
    tl_pack_bytes_header(args, (1 + has_options + check->rule_count) * RECORD_SIZE);
    put_record(args, check->action, check->cost, (int64_t)calls, check->taken_at_us);
    if (has_options)
        put_record(args, 0, check->lockout_ms * 1000, check->waiting_since_us, check->reserves);
    for (size_t i = 0; i < check->rule_count; i++) {
        const tallis_limit_rule *rule = &rules_of(check)[i];
        int64_t extra = check->zone
                            ? period_ends(check->zone, rule,
                                          tl_facts_clock_ms(request->server, tl_now()) / 1000)
                            : rule->burst + rule->threshold;
        put_record(args, 1 + check->algorithm, rule->period_ms * 1000, rule->limit, extra);
    }
}

/* A volatile-* policy counts even without a limit on memory, since one can be set at any time. */
bool tl_limit_needs_schedule(const tl_request *request, const tl_op *op)
{
    const tl_facts *server = request->server;
    return (server->eviction == TL_EVICTS_UNSTATED ||
            tl_slice_has(tl_text(server->policy), "volatile")) &&
           !tl_client_settings(tl_op_client(op))->allows_eviction;
}

/* The cleanup starts here, and not with the reply, so that it also runs when the server is full and
 * refuses the batch. */
void tl_limit_begin_writes(tl_request *request, const tl_op *op)
{
    if (!tl_limit_needs_schedule(request, op))
        return;
    tl_schedule_declare(request, op);
    request->shared_keys = request->keys;
    tl_pack_array(&request->args, 3);
    tl_pack_bool(&request->args, false);
    tl_pack_bool(&request->args, true);
    tl_clean_up_soon(op);
}

void tl_limit_encode(const tl_group *group, tl_request *request)
{
    tl_limit_check *first = (tl_limit_check *)group->first;
    first->follows = request->keys > 0;
    if (!first->follows && first->action != TL_LIMIT_PEEK)
        tl_limit_begin_writes(request, &first->op);
    tl_request_key(request, first->op.key);

    /* Lua hashes every byte of a string, so terms that the group before has are not sent again. */
    if (first->follows && tl_limit_joins(group - 1, &first->op))
        tl_pack_int(&request->args, (int64_t)group->count);
    else
        tl_limit_put_terms(first, group->count, request);
}

/* How long the rule would count anything, had the group ended once `spent` of `total` was taken. */
static int64_t life_after(const tallis_limit_rule *rule, const tl_limit_reading *seen,
                          int64_t spent, int64_t total)
{
    if (rule->burst > 0 && spent < total)
        return seen->life_after_us - tl_limit_refill_us(rule, total - spent);
    bool below_threshold = rule->limit - seen->room + spent < rule->threshold;
    return below_threshold && seen->life_before_us > 0 ? seen->life_before_us : seen->life_after_us;
}

void tl_limit_decide(tl_limit_check *check, const tl_limit_outcome *outcome, int64_t before,
                     int64_t own, int64_t total)
{
    tallis_limit_decision *decision = &check->decision;
    *decision = (tallis_limit_decision){.allowed = outcome->room - before >= check->cost,
                                        .decided_at_us = outcome->now_us};
    for (size_t i = 0; i < check->rule_count; i++) {
        const tallis_limit_rule *rule = &rules_of(check)[i];
        const tl_limit_reading *seen = &outcome->rules[i];
        int64_t room = TL_MAX(seen->room - before - own, 0);
        int64_t life_ms = tl_limit_ms(life_after(rule, seen, before + own, total));
        if (i == 0 || room < decision->remaining ||
            (room == decision->remaining && life_ms > decision->rule_reset_after_ms)) {
            decision->remaining = room;
            decision->rule = *rule;
            decision->rule_reset_after_ms = life_ms;
        }
        if (!decision->allowed)
            decision->retry_after_ms = TL_MAX(decision->retry_after_ms, tl_limit_ms(seen->wait_us));
        decision->reset_after_ms = TL_MAX(decision->reset_after_ms, life_ms);
    }
    decision->reset_after_ms = TL_MAX(decision->reset_after_ms, decision->retry_after_ms);

    /* The room was read before the lockout that a refused take starts. */
    if (!decision->allowed && check->lockout_ms > 0 && check->action == TL_LIMIT_TAKE)
        decision->remaining = 0;
}

static void read_long_form(const tl_limit_check *check, tl_unpack *result,
                           tl_limit_outcome *outcome)
{
    tl_slice in = tl_unpack_bytes(result);
    result->failed |= in.size != sizeof(double) + check->rule_count * sizeof(tl_limit_reading);
    if (result->failed) {
        *outcome = (tl_limit_outcome){0};
        return;
    }
    outcome->now_us = take_number(&in);
    for (size_t i = 0; i < check->rule_count; i++) {
        outcome->rules[i].room = take_number(&in);
        outcome->rules[i].wait_us = take_number(&in);
        outcome->rules[i].life_before_us = take_number(&in);
        outcome->rules[i].life_after_us = take_number(&in);
    }
}

void tl_limit_read_outcome(const tl_limit_check *check, tl_unpack *result, int64_t now_us,
                           tl_limit_outcome *outcome)
{
    if (check->rule_count == 1 && tl_unpack_peek(result) == TL_PACK_INT) {
        int64_t both = tl_unpack_int(result);
        int64_t base = rules_of(check)->period_ms * 1000 + 1;
        outcome->now_us = now_us;
        outcome->rules[0] = (tl_limit_reading){.room = rules_of(check)->limit - both / base,
                                               .life_after_us = both % base};
    } else {
        read_long_form(check, result, outcome);
    }
    outcome->room = INT64_MAX;
    for (size_t i = 0; i < check->rule_count; i++)
        outcome->room = TL_MIN(outcome->room, TL_MAX(outcome->rules[i].room, 0));
}

void tl_limit_decode(const tl_group *group, tl_unpack *result)
{
    const tl_limit_check *first = (const tl_limit_check *)group->first;
    const tl_limit_check *previous = first->follows ? (tl_limit_check *)group[-1].first : first;
    tl_limit_outcome outcome = {0};
    bool has_time = tl_unpack_peek(result) == TL_PACK_ARRAY && tl_unpack_array(result) == 2;
    int64_t now_us = has_time ? tl_unpack_int(result) : previous->decision.decided_at_us;
    tl_limit_read_outcome(first, result, now_us, &outcome);

    int64_t charge = first->action == TL_LIMIT_TAKE ? first->cost : 0;
    int64_t total = charge * TL_MIN((int64_t)group->count, outcome.room / first->cost);
    int64_t spent = 0;
    TL_EACH (tl_limit_check, check, group) {
        int64_t own = spent < total ? charge : 0;
        tl_limit_decide(check, &outcome, spent, own, total);
        spent += own;
    }
    if (first->action == TL_LIMIT_TAKE)
        tl_limit_remember((const tl_limit_check *)group->last);
    else if (first->action == TL_LIMIT_REFUND)
        tl_limit_forget(&first->op);
}
