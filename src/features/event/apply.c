#include "features/event/apply.h"

#include "features/event/layout.h"
#include "scripts.h"

enum {
    STEP_WEIGHT = 1024 / TL_EVENT_STEPS_PER_BATCH
};

static void encode(const tl_group *group, tl_request *request)
{
    const tl_event_step *step = (const tl_event_step *)group->first;
    tl_event_declare(request, &step->op, TL_EVENT_COUNTER, TL_EVENT_REJECTIONS);
    tl_pack_array(&request->args, 2);
    tl_pack_int(&request->args, step->retention.events);
    tl_pack_decimal(&request->args, step->retention.idle_ms);
}

static void decode(const tl_group *group, tl_unpack *result)
{
    tl_event_step *step = (tl_event_step *)group->first;
    tl_unpack_array(result);
    step->progress = (tl_event_progress)tl_unpack_int(result);
    step->applied = (uint64_t)tl_unpack_int(result);
    step->rejected = (uint64_t)tl_unpack_int(result);
}

/* A second copy of a step could do no harm. The receipt is there so that totals are exact, and so
 * that a drain ends only when a replica has the result. */
static const tl_kind step_kind = {
    .size = sizeof(tl_event_step),
    .flags = TL_ONCE | TL_REPLICATED | TL_KEEPS_PERSISTENT,
    .script = &tl_script_event_apply,
    .encode = encode,
    .decode = decode,
};

tl_event_step *tl_event_step_new(tallis_client *client, tl_slice key, tl_event_retention retention)
{
    tallis_status status;
    tl_event_step *step = tl_op_new_at(client, &step_kind, key, 0, &status, NULL);
    if (step) {
        step->retention = retention;
        step->op.weight = STEP_WEIGHT;
    }
    return step;
}
