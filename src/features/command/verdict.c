/* What the replies to a job say about whether it ran. */
#include "engine/refusal.h"
#include "features/command/job.h"
#include "features/command/result.h"
#include "features/command/script.h"

static void keep(tl_job *job, tl_reply **whole, const tl_reply *part)
{
    job->reply = tl_result_new(*whole, part);
    if (job->reply)
        *whole = NULL;
    else
        tl_op_fail(&job->op, TALLIS_OUTCOME_UNKNOWN,
                   "it ran, but there is no memory for its reply");
}

static void fail_unrun(tl_job *job, const tl_reply *reply)
{
    tl_slice text = tl_reply_text(reply);
    tl_slice plain = tl_refusal_text(text);
    tl_op_fail(&job->op, tl_refusal_status(text), "%.*s", TL_SHOW(plain));
}

static size_t first_error(tl_reply *const *replies, size_t count)
{
    size_t index = 0;
    while (index < count && !tl_reply_is_error(replies[index]))
        index++;
    return index;
}

static void judge_transaction(tl_job *job, tl_reply **replies, size_t count)
{
    tl_reply **results = &replies[count - 1];
    if (tl_reply_is_error(replies[0])) {
        tl_op_fail(&job->op, TALLIS_OUTCOME_UNKNOWN,
                   "the server refused MULTI, so the commands may have run one by one: %s",
                   tl_reply_text(replies[0]).data);
        return;
    }
    if (tl_reply_is_error(*results)) {
        fail_unrun(job, replies[first_error(replies, count)]);
        return;
    }
    keep(job, results, *results);
    for (size_t i = 0; job->reply && i < job->reply->count; i++) {
        if (job->reply->items[i].type == TALLIS_REPLY_ERROR)
            tl_op_fail(&job->op, TALLIS_OUTCOME_UNKNOWN,
                       "command %zu of the transaction failed, and the others still ran: %s", i + 1,
                       job->reply->items[i].text);
    }
}

/* Whether the server refused the source itself, and so ran none of it. */
static bool is_refused_source(tl_slice text)
{
    static const char *const starts[] = {
        "ERR Error compiling script",          "ERR Invalid script shebang",
        "ERR Unexpected engine in script",     "ERR Unexpected flag in script",
        "ERR Could not find scripting engine", "ERR Unknown lua shebang option",
    };
    bool found = false;
    for (size_t i = 0; i < TL_COUNT(starts) && !found; i++)
        found = tl_slice_skip(&text, starts[i]);
    return found;
}

/* `existence` is the reply to SCRIPT EXISTS, if the attempt was by hash. */
static void judge_result(tl_job *job, const tl_reply *existence, tl_reply **whole,
                         const tl_reply *result)
{
    tl_slice text = tl_reply_text(result);
    if (!tl_reply_is_error(result)) {
        keep(job, whole, result);
    } else if (job->by_hash && tl_reply_count(existence) == 1 &&
               tl_reply_int(tl_reply_at(existence, 0)) == 0) {
        job->needs_source = true;
    } else if (!job->by_hash && is_refused_source(text)) {
        tl_op_fail(&job->op, TALLIS_INVALID, "the script does not compile: %.*s",
                   TL_SHOW(tl_refusal_text(text)));
        return;
    } else {
        tl_op_fail(&job->op, TALLIS_OUTCOME_UNKNOWN,
                   "the script failed, and anything that it wrote stays: %.*s", TL_SHOW(text));
    }
    if (job->script)
        job->script->loaded = true;
}

static void judge_script(tl_job *job, tl_reply **replies, size_t count)
{
    tl_reply **results = &replies[count - 1];
    bool check_refused = job->by_hash && tl_reply_is_error(replies[1]);
    if (check_refused && tl_refusal_status(tl_reply_text(replies[1])) == TALLIS_DENIED)
        job->script->uncheckable = true;

    /* An ACL that denies MULTI does not stop what was sent behind it. */
    if (tl_reply_is_error(replies[0]))
        judge_result(job, replies[1], &replies[count - 2], replies[count - 2]);
    else if (!tl_reply_is_error(*results))
        judge_result(job, tl_reply_at(*results, 0), results, tl_reply_at(*results, job->by_hash));
    else if (check_refused)
        job->needs_source = true;
    else
        fail_unrun(job, replies[first_error(replies, count)]);
}

void tl_job_judge(tl_job *job, tl_reply **replies, size_t count)
{
    if (job->is_transaction)
        judge_transaction(job, replies, count);
    else if (job->draft.runs_script)
        judge_script(job, replies, count);
    else if (tl_reply_is_error(replies[0]))
        fail_unrun(job, replies[0]);
    else
        keep(job, &replies[0], replies[0]);
}
