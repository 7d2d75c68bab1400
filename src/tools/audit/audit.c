/* An audit: work that counts the keys by prefix. */
#include <inttypes.h>
#include <stdlib.h>
#include <tallis/ttl.h>

#include "base/arguments.h"
#include "tools/audit/prefixes.h"
#include "tools/scan/scan.h"

enum {
    DEFAULT_PREFIXES = 20,
    DEFAULT_TOP_KEYS = 10,
    PAGE_KEYS = 500
};

#define PROGRESS_INTERVAL (20 * TL_MS)

typedef struct audit_work {
    tl_work work;
    tallis_audit_options options; /* whose `match` is not to be used */
    tl_scan_plan plan;
    tl_prefixes *tree;
    atomic_bool lacks_sizes;
    tallis_audit *result;

    /* Under the client's mutex. */
    bool reports; /* it is asynchronous, and has an on_progress */
    tl_time next_report_at;
    uint64_t keys;
    double done;
} audit_work;

enum question {
    TIME_LEFT,
    SIZE
};

/* Neither command counts as a use of the key, and MEMORY USAGE only samples a large one. */
static void ask(void *context, tl_buffer *out, const tl_visit *visit, unsigned question)
{
    (void)context;
    if (question == TIME_LEFT)
        tl_scan_command(out, "PTTL", NULL, visit->key);
    else
        tl_scan_command(out, "MEMORY", "USAGE", visit->key);
}

/* Some services have no MEMORY command. Any other refusal is left for the first key to show. */
static tallis_status begin(void *context, tl_scan_connection *server, tallis_error *error)
{
    audit_work *audit = context;
    tl_reply *reply = NULL;
    tl_scan_command(&server->link.connection->out, "MEMORY", "USAGE",
                    tl_buffer_slice(&server->key));
    tallis_status status =
        tl_connection_exchange(server->link.connection, &reply, 1, &server->wait, error);
    if (tl_reply_is_error(reply) && tl_scan_refusal(reply, "MEMORY", NULL) == TALLIS_SERVER_ERROR) {
        server->questions &= ~TL_QUESTION(SIZE);
        audit->lacks_sizes = true;
    }
    tl_reply_free(reply);
    return status;
}

static void count_key(void *context, const tl_visit *visit, tallis_sweep_progress *progress)
{
    (void)progress;
    int64_t ttl_ms = tl_reply_int(visit->answers[TIME_LEFT]);
    if (ttl_ms != TALLIS_TTL_MISSING)
        tl_prefixes_add(((audit_work *)context)->tree, visit->name, ttl_ms,
                        (uint64_t)tl_reply_int(visit->answers[SIZE]));
}

static void start_over(void *context)
{
    tl_prefixes_clear(((audit_work *)context)->tree);
}

static const tl_visitor auditor = {
    .page_size = PAGE_KEYS,
    .questions = TL_QUESTION(TIME_LEFT) | TL_QUESTION(SIZE),
    .counts = true,
    .begin = begin,
    .ask = ask,
    .count = count_key,
    .start_over = start_over,
};

static bool on_page(tl_work *work, const tallis_sweep_progress *progress)
{
    audit_work *audit = (audit_work *)work;
    tl_client_lock(work->handle.client);
    audit->keys = progress->scanned;
    audit->done = progress->done;
    if (audit->reports && tl_now() >= audit->next_report_at) {
        audit->next_report_at = tl_now() + PROGRESS_INTERVAL;
        tl_work_report(work);
    }
    tl_client_unlock(work->handle.client);
    return true;
}

static void report(tl_work *work)
{
    const audit_work *audit = (const audit_work *)work;
    tallis_client *client = work->handle.client;
    tl_client_lock(client);
    uint64_t keys = audit->keys;
    double done = audit->done;
    bool is_wanted = audit->options.on_progress && !tl_work_is_stopping(work);
    tl_client_unlock(client);
    if (!is_wanted || audit->options.on_progress(audit->options.context, keys, done))
        return;
    tl_client_lock(client);
    tl_work_stop(work);
    tl_client_unlock(client);
}

static tallis_status run(tl_work *work, tallis_error *error)
{
    audit_work *audit = (audit_work *)work;
    tallis_sweep_progress progress;
    tallis_status status = tl_scan_keys(work, &audit->plan, &progress, error);
    if (status != TALLIS_OK)
        return status;
    int64_t rows = audit->options.prefixes;
    audit->result = tl_prefixes_report(audit->tree, rows > 0 ? (size_t)rows : DEFAULT_PREFIXES);
    if (!audit->result)
        return tl_fail_memory(error);
    audit->result->lacks_sizes = audit->lacks_sizes;
    audit->result->complete = progress.complete;
    audit->result->moving_slots = progress.moving_slots;
    return TALLIS_OK;
}

static void complete(tl_work *work, const tallis_error *error)
{
    ((tallis_audit_fn *)work->callback)(work->context, error,
                                        error ? NULL : ((audit_work *)work)->result);
}

static void give(tl_work *work, tallis_status status, void *result)
{
    audit_work *audit = (audit_work *)work;
    if (status == TALLIS_OK) {
        *(tallis_audit **)result = audit->result;
        audit->result = NULL;
    }
}

static void destroy(tl_work *work)
{
    audit_work *audit = (audit_work *)work;
    tl_buffer_free(&audit->plan.pattern);
    tl_prefixes_free(audit->tree);
    tallis_audit_free(audit->result);
}

static const tl_work_type audit_type = {.handle = TL_WORK_HANDLE(TL_WITH_COMPLETIONS),
                                        .size = sizeof(audit_work),
                                        .run = run,
                                        .report = report,
                                        .complete = complete,
                                        .give = give,
                                        .report_interval = PROGRESS_INTERVAL,
                                        .destroy = destroy};

static tallis_status prepare(audit_work *audit, const tallis_client *client,
                             const tallis_audit_options *options, tallis_error *error)
{
    const tallis_audit_options *given = &audit->options;
    tallis_status status = tl_options_read(&audit->options, sizeof audit->options, options, error);
    if (status != TALLIS_OK)
        return status;
    if (given->prefixes < 0 || given->prefixes > TALLIS_AUDIT_PREFIXES_MAX)
        return tl_fail(error, TALLIS_INVALID, "prefixes is %" PRId64 ", which is not from 1 to %d",
                       given->prefixes, TALLIS_AUDIT_PREFIXES_MAX);
    if (given->top_keys < 0 || given->top_keys > TALLIS_AUDIT_TOP_KEYS_MAX)
        return tl_fail(error, TALLIS_INVALID, "top_keys is %" PRId64 ", which is not from 1 to %d",
                       given->top_keys, TALLIS_AUDIT_TOP_KEYS_MAX);
    audit->tree = tl_prefixes_new(given->top_keys > 0 ? (size_t)given->top_keys : DEFAULT_TOP_KEYS);
    if (!audit->tree)
        return tl_fail_memory(error);
    audit->plan = (tl_scan_plan){.visitor = auditor, .context = audit, .on_page = on_page};
    return tl_scan_plan_set(&audit->plan, client, given->match, given->threads, given->rate, error);
}

static tallis_status perform(tallis_client *client, const tallis_audit_options *options,
                             tl_form form)
{
    tallis_status status;
    audit_work *audit = tl_work_new(client, &audit_type, &status, form.error);
    if (audit) {
        status = prepare(audit, client, options, form.error);
        audit->reports = !form.blocks && audit->options.on_progress;
    }
    return tl_work_perform(audit, status, &form);
}

tallis_status tallis_audit_run(tallis_client *client, const tallis_audit_options *options,
                               tallis_audit **audit, tallis_error *error)
{
    if (!audit)
        return tl_fail(error, TALLIS_INVALID, "the pointer for the audit is NULL");
    *audit = NULL;
    TL_DEFER_CANCELLATION();
    return perform(client, options, tl_blocking_with(NULL, audit, error));
}

tallis_status tallis_audit_run_async(tallis_client *client, const tallis_audit_options *options,
                                     tallis_audit_fn *callback, void *context, tallis_error *error)
{
    return perform(client, options, tl_async(callback, context, error));
}

void tallis_audit_free(tallis_audit *audit)
{
    free(audit);
}
