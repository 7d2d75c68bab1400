/* What the files of rate limiters share.
 *
 * A take, a refund or a peek is a *check*: an op that carries its own rules (check.c). Checks with
 * the same terms combine, and the script decides for a whole group at once (wire.c). A take may
 * also be repeated until it passes (wait.c), or be decided with others (together.c).
 */
#ifndef TL_LIMIT_LIMIT_H
#define TL_LIMIT_LIMIT_H

#include <tallis/limit.h>

#include "base/zone.h"
#include "runtime/call.h"

/* Comes between the prefix and the name in a limiter's key. */
#define TL_LIMIT_STEM TL_OWN_KEYS "limit:"

#define TL_LIMIT_DAY_MS (INT64_C(1000) * TL_DAY_S)

/* The script counts in microseconds, and callers get milliseconds, rounded up. */
static inline int64_t tl_limit_ms(int64_t time_us)
{
    return (time_us + 999) / 1000;
}

typedef struct tl_limit_refusals tl_limit_refusals;

/* The numbers are those of lua/limit_decide.lua. */
typedef enum tl_limit_action {
    TL_LIMIT_TAKE = 1,
    TL_LIMIT_REFUND = 2,
    TL_LIMIT_PEEK = 3
} tl_limit_action;

/* Its rules, with their defaults filled in, are at tl_op_extra(). Its callback is a
 * tallis_limit_fn. */
typedef struct tl_limit_check {
    tl_op op;
    tl_limit_action action;
    tallis_limit_algorithm algorithm;
    tallis_limit_outage on_outage;
    size_t rule_count;
    int64_t cost;
    const tl_zone *zone; /* of a calendar */
    int64_t lockout_ms;
    int64_t remember_ms;
    tl_limit_refusals *refusals; /* NULL unless it remembers them */
    int64_t waiting_since_us;    /* when its wait began (the first wait, in a peek), or 0 */
    bool reserves;               /* if refused, it asks for room to be kept */
    int64_t taken_at_us;         /* of the take to refund, or 0 */
    bool follows;                /* its group is not the first of its batch */
    tallis_limit_decision decision;
} tl_limit_check;

/* check.c */

/* Returns NULL, with *status set, for a bad argument or if there is no memory. */
tl_limit_check *tl_limit_check_new(tallis_client *client, const char *name, tl_limit_action action,
                                   const tallis_limit_policy *policy, int64_t cost,
                                   tallis_status *status, tallis_error *error);

/* Makes a check like `model` that has not run. Returns NULL if there is no memory. */
tl_limit_check *tl_limit_check_copy(const tl_limit_check *model, tl_limit_action action);

/* Gives a finished check's status and decision, after its choice for an outage. */
tallis_status tl_limit_check_result(const tl_limit_check *check, tallis_limit_decision *decision,
                                    tallis_error *error);

/* Gives the decision and the status for a failure, by the caller's choice for an outage. */
tallis_status tl_limit_degrade(tallis_status failure, tallis_limit_outage on_outage,
                               tallis_limit_decision *decision);

/* refusals.c */

tl_limit_refusals *tl_limit_refusals_of(tallis_client *client, tallis_status *status,
                                        tallis_error *error);

/* Remembers the check's decision, if it is a refusal and the policy asks for that. */
void tl_limit_remember(const tl_limit_check *check);

/* Gives the check a remembered refusal as its decision, and says whether there is one. */
bool tl_limit_recall(tl_limit_check *check);

/* Forgets the refusal of the op's limiter. */
void tl_limit_forget(const tl_op *op);

/* policy.c: checking what callers bring. */

/* Copies the caller's policy into *out. Refuses a bad one, and a cost that could never pass it. */
tallis_status tl_limit_policy_read(tallis_limit_policy *out, const tallis_limit_policy *given,
                                   int64_t cost, tallis_error *error);

/* The rule with its defaults filled in. */
tallis_limit_rule tl_limit_rule_complete(tallis_limit_rule rule, tallis_limit_algorithm algorithm);

/* How long a rule's steady rate takes to give so many tokens, rounded down; at most INT64_MAX. */
int64_t tl_limit_refill_us(const tallis_limit_rule *rule, int64_t tokens);

/* wire.c: the other end is lua/limit_decide.lua, which describes the format. */

/* What the script says of one rule. */
typedef struct tl_limit_reading {
    int64_t room; /* before the first call; negative if the limit was lowered */
    int64_t wait_us;
    int64_t life_before_us; /* how long it would count anything without these calls */
    int64_t life_after_us;
} tl_limit_reading;

/* What it says of one limiter, for a whole group. */
typedef struct tl_limit_outcome {
    int64_t now_us;
    int64_t room; /* the least that any rule had */
    tl_limit_reading rules[TALLIS_LIMIT_RULES_MAX];
} tl_limit_outcome;

bool tl_limit_terms_equal(const tl_limit_check *one, const tl_limit_check *other);

/* Packs the terms of so many calls like the check. */
void tl_limit_put_terms(const tl_limit_check *check, size_t calls, tl_request *request);

/* `now_us` is the server's time, for the short form of a result, which lacks it. */
void tl_limit_read_outcome(const tl_limit_check *check, tl_unpack *result, int64_t now_us,
                           tl_limit_outcome *outcome);

/* Sets the check's decision. Its group was charged `total`: `before` for the calls ahead of it, and
 * `own` for itself. */
void tl_limit_decide(tl_limit_check *check, const tl_limit_outcome *outcome, int64_t before,
                     int64_t own, int64_t total);

/* Whether a check has the same terms as those of the group. */
bool tl_limit_joins(const tl_group *group, const tl_op *op);

/* Whether the server may evict keys that have a TTL. Limiters then have none, and are listed in a
 * schedule (engine/expiring.h). */
bool tl_limit_needs_schedule(const tl_request *request, const tl_op *op);

/* Comes before the first group of a batch of takes, and declares that schedule if it is needed. */
void tl_limit_begin_writes(tl_request *request, const tl_op *op);

void tl_limit_encode(const tl_group *group, tl_request *request);

/* Gives each check the decision that it would have got alone, in its turn. */
void tl_limit_decode(const tl_group *group, tl_unpack *result);

/* joint_wire.c */

/* From a joint decision's step: spawns the op that decides all the checks in one script. Without
 * memory it fails `joint` and returns NULL. */
tl_op *tl_limit_spawn_row(tl_op *joint, tl_limit_check *const *checks, size_t count);

/* status.c */

/* An op that reads a limiter's status. Its `value` says whether the limiter would refuse a call. */
tl_op *tl_limit_status_new(tallis_client *client, const char *name, tallis_status *status,
                           tallis_error *error);

#endif
