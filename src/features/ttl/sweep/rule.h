/* What a sweep does at each key. */
#ifndef TL_TTL_RULE_H
#define TL_TTL_RULE_H

#include "features/ttl/walk/walk.h"

typedef struct tl_rule {
    const tallis_client *client;
    int64_t expire_in_ms;
    int64_t jitter_ms;
    int64_t delete_idle_ms;
    bool apply;
} tl_rule;

/* Checks the options' rule, which may be none, and makes it the plan's visitor. */
tallis_status tl_rule_set(tl_rule *rule, const tallis_client *client,
                          const tallis_sweep_options *options, tl_walk_plan *plan,
                          tallis_error *error);

#endif
