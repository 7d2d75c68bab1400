/* Checking what callers bring. */
#ifndef TL_LIMIT_POLICY_H
#define TL_LIMIT_POLICY_H

#include <tallis/limit.h>

/* Copies the caller's policy into *out. Refuses a bad one, and a cost that could never pass it. */
tallis_status tl_limit_policy_read(tallis_limit_policy *out, const tallis_limit_policy *given,
                                   int64_t cost, tallis_error *error);

/* The rule with its defaults filled in. */
tallis_limit_rule tl_limit_rule_complete(tallis_limit_rule rule, tallis_limit_algorithm algorithm);

/* How long a rule's steady rate takes to give so many tokens, rounded down; at most INT64_MAX. */
int64_t tl_limit_refill_us(const tallis_limit_rule *rule, int64_t tokens);

#endif
