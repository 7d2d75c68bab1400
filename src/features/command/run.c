/* The public calls, each of which drafts a job and then waits for it or submits it. */
#include "features/command/job.h"

static tl_job *new_job(tallis_client *client, const tallis_words *commands, size_t count,
                       bool is_transaction, const tallis_command_options *options,
                       tallis_status *status, tallis_error *error)
{
    tl_draft draft;
    *status = tl_draft_init(&draft, client, options, error);
    if (*status == TALLIS_OK && (!commands || count == 0))
        *status = tl_fail(error, TALLIS_INVALID, "the transaction has no commands");
    for (size_t i = 0; *status == TALLIS_OK && i < count; i++)
        *status = tl_draft_add_command(&draft, commands[i], error);
    return tl_job_new(&draft, is_transaction, NULL, status, error);
}

static tl_job *new_script_job(tallis_client *client, tallis_script *script, tallis_words keys,
                              tallis_words arguments, const tallis_command_options *options,
                              tallis_status *status, tallis_error *error)
{
    tl_draft draft;
    *status = tl_draft_init(&draft, client, options, error);
    if (*status == TALLIS_OK)
        *status = script ? tl_draft_add_operands(&draft, keys, arguments, error)
                         : tl_fail(error, TALLIS_INVALID, "the script is NULL");
    return tl_job_new(&draft, false, script, status, error);
}

/* `status` is that of making the job, which is NULL if that failed. */
static tallis_status call(tl_job *job, tallis_status status, tallis_reply **reply,
                          tallis_error *error)
{
    if (reply)
        *reply = NULL;
    if (!job)
        return status;
    status = tl_call(&job->op, error);
    if (reply) {
        *reply = job->reply;
        job->reply = NULL;
    }
    tl_op_free(&job->op);
    return status;
}

tallis_status tallis_command_run(tallis_client *client, tallis_words command,
                                 const tallis_command_options *options, tallis_reply **reply,
                                 tallis_error *error)
{
    tallis_status status;
    tl_job *job = new_job(client, &command, 1, false, options, &status, error);
    return call(job, status, reply, error);
}

tallis_status tallis_command_run_async(tallis_client *client, tallis_words command,
                                       const tallis_command_options *options,
                                       tallis_reply_fn *callback, void *context,
                                       tallis_error *error)
{
    tallis_status status;
    tl_job *job = new_job(client, &command, 1, false, options, &status, error);
    return job ? tl_submit(&job->op, (tl_callback *)callback, context, error) : status;
}

tallis_status tallis_transaction_run(tallis_client *client, const tallis_words *commands,
                                     size_t count, const tallis_command_options *options,
                                     tallis_reply **reply, tallis_error *error)
{
    tallis_status status;
    tl_job *job = new_job(client, commands, count, true, options, &status, error);
    return call(job, status, reply, error);
}

tallis_status tallis_transaction_run_async(tallis_client *client, const tallis_words *commands,
                                           size_t count, const tallis_command_options *options,
                                           tallis_reply_fn *callback, void *context,
                                           tallis_error *error)
{
    tallis_status status;
    tl_job *job = new_job(client, commands, count, true, options, &status, error);
    return job ? tl_submit(&job->op, (tl_callback *)callback, context, error) : status;
}

tallis_status tallis_script_run(tallis_client *client, tallis_script *script, tallis_words keys,
                                tallis_words arguments, const tallis_command_options *options,
                                tallis_reply **reply, tallis_error *error)
{
    tallis_status status;
    tl_job *job = new_script_job(client, script, keys, arguments, options, &status, error);
    return call(job, status, reply, error);
}

tallis_status tallis_script_run_async(tallis_client *client, tallis_script *script,
                                      tallis_words keys, tallis_words arguments,
                                      const tallis_command_options *options,
                                      tallis_reply_fn *callback, void *context, tallis_error *error)
{
    tallis_status status;
    tl_job *job = new_script_job(client, script, keys, arguments, options, &status, error);
    return job ? tl_submit(&job->op, (tl_callback *)callback, context, error) : status;
}
