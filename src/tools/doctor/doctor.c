/* The doctor: examines the topology, each primary and, if asked, each feature. */
#include <stdio.h>
#include <stdlib.h>

#include "net/resp.h"
#include "tools/doctor/exam.h"
#include "tools/work.h"

enum {
    PINGS = 3,
    SENTINELS_FOR_A_MAJORITY = 3
};

static const tl_diagnosis unreachable = {
    "connection", TALLIS_DOCTOR_PROBLEM, "every call that needs this server fails",
    "check that the URL names a running primary, of Redis 6.2 or later, that this host can reach"};

static const tl_diagnosis refused = {
    "connection", TALLIS_DOCTOR_PROBLEM, "every call fails",
    "check the user and password, the user's ACL, and for TLS the URL's cacert, cert and key"};

static const tl_diagnosis trial_failed = {
    NULL, TALLIS_DOCTOR_PROBLEM, "this feature does not work here",
    "mend what the message names, and any problem found above"};

static const tl_diagnosis slow = {
    "round_trip", TALLIS_DOCTOR_WARNING,
    "every blocking call takes this long, and short leases and timeouts may run out",
    "run nearer to the server or lighten its load; otherwise raise the URL's timeout"};

static const tl_diagnosis few_sentinels = {"topology", TALLIS_DOCTOR_WARNING,
                                           "if one Sentinel's host fails, there is no failover",
                                           "run at least 3 Sentinels, on separate hosts"};

static const tl_diagnosis cluster_down = {
    "topology", TALLIS_DOCTOR_PROBLEM, "calls fail until every slot has a working primary",
    "bring back the failed nodes, then run 'redis-cli --cluster check'"};

const char *tallis_doctor_verdict_name(tallis_doctor_verdict verdict)
{
    static const char *const names[] = {
        [TALLIS_DOCTOR_OK] = "ok",
        [TALLIS_DOCTOR_UNKNOWN] = "unknown",
        [TALLIS_DOCTOR_WARNING] = "warning",
        [TALLIS_DOCTOR_PROBLEM] = "problem",
    };
    return (size_t)verdict < TL_COUNT(names) ? names[verdict] : "unknown";
}

/* A failure is a finding, unless the fault lies with this process. */
static tallis_status report_failure(tl_exam *exam, const tallis_error *failure, tallis_error *error)
{
    if (failure->status == TALLIS_NO_RESOURCES || failure->status == TALLIS_CANCELLED)
        return tl_fail_as(error, failure);
    exam->is_unreachable = true;
    tl_exam_report(exam, failure->status == TALLIS_DENIED ? &refused : &unreachable, "%s",
                   failure->message);
    return TALLIS_OK;
}

static void report_topology(tl_exam *exam)
{
    const tl_map *map = exam->map;
    if (map->topology == TL_CLUSTER)
        tl_exam_report(exam, TL_HEALTHY("topology"), "a Cluster; primaries: %zu, replicas: %zu",
                       map->shard_count, map->peer_count);
    else if (map->topology == TL_SENTINEL)
        tl_exam_report(exam,
                       map->peer_count < SENTINELS_FOR_A_MAJORITY ? &few_sentinels
                                                                  : TL_HEALTHY("topology"),
                       "a primary under Sentinel; Sentinels: %zu", map->peer_count);
    else if (map->sharded)
        tl_exam_report(exam, TL_HEALTHY("topology"),
                       "a sharded database behind one endpoint; keys have slots, as on a Cluster");
    else
        tl_exam_report(exam, TL_HEALTHY("topology"), "a single primary");
}

/* The quickest of a few, so that one hiccup raises no alarm. A refusal is a round trip too. */
static tallis_status time_round_trip(tl_exam *exam, tl_time *quickest, tallis_error *error)
{
    tallis_status status = TALLIS_OK;
    *quickest = TL_NEVER;
    for (int i = 0; i < PINGS && status == TALLIS_OK; i++) {
        tl_reply *reply = NULL;
        tl_time start = tl_now();
        TL_RESP_COMMAND(&exam->link.connection->out, "PING");
        status = tl_link_exchange(&exam->link, &reply, 1, &exam->wait, error);
        tl_time taken = tl_now() - start;
        *quickest = TL_MIN(*quickest, taken);
        tl_reply_free(reply);
    }
    return status;
}

static tallis_status check_server(tl_exam *exam, tallis_error *error)
{
    tl_reply *replies[3] = {NULL};
    bool cluster = exam->map->topology == TL_CLUSTER;
    TL_RESP_COMMAND(&exam->link.connection->out, "INFO");
    if (cluster) {
        TL_RESP_COMMAND(&exam->link.connection->out, "CLUSTER", "INFO");
        TL_RESP_COMMAND(&exam->link.connection->out, "CLUSTER", "NODES");
    }
    tallis_status status =
        tl_link_exchange(&exam->link, replies, cluster ? 3 : 1, &exam->wait, error);
    if (status == TALLIS_OK) {
        if (tl_slice_is(tl_info_field(tl_reply_text(replies[1]), "cluster_state"), "fail"))
            tl_exam_report(exam, &cluster_down, "this node sees the Cluster as down");
        if (tl_reply_type_of(replies[0]) == TL_REPLY_BYTES)
            exam->info = tl_reply_text(replies[0]);
        exam->nodes = tl_reply_text(replies[2]);
        tl_exam_server(exam);
        exam->info = exam->nodes = (tl_slice){0};
    }
    tl_replies_free(replies, TL_COUNT(replies));
    return status;
}

static tallis_status examine_primary(tl_exam *exam, tallis_error *error)
{
    tl_router *router = tl_client_router(exam->client);
    tallis_error failure;
    tl_time round_trip = 0;
    exam->wait = tl_router_patience(router, exam->cancel);
    tallis_status status =
        tl_router_dial(router, &exam->shard->address, &exam->wait, &exam->link, &failure);
    if (status == TALLIS_OK)
        status = time_round_trip(exam, &round_trip, &failure);
    if (status == TALLIS_OK) {
        tl_exam_report(exam, round_trip < TL_SLOW_ROUND_TRIP ? TL_HEALTHY("round_trip") : &slow,
                       "%.2f ms", (double)round_trip / (double)TL_MS);
        status = tl_exam_replica_delay(exam, round_trip, &failure);
    }
    if (status == TALLIS_OK)
        status = check_server(exam, &failure);
    if (status == TALLIS_OK)
        status = tl_exam_permissions(exam, &failure);
    tl_link_close(&exam->link);
    return status == TALLIS_OK ? TALLIS_OK : report_failure(exam, &failure, error);
}

static tallis_status try_features(tl_exam *exam, tallis_error *error)
{
    tallis_error result;
    tl_diagnosis kind = trial_failed;
    exam->shard = NULL;
    for (size_t i = 0; (kind.check = tl_trial_run(exam->client, i, &result)); i++) {
        if (result.status == TALLIS_NO_RESOURCES || result.status == TALLIS_CANCELLED)
            return tl_fail_as(error, &result);
        if (result.status == TALLIS_OK)
            tl_exam_report(exam, TL_HEALTHY(kind.check), "it works");
        else
            tl_exam_report(exam, &kind, "%s", result.message);
        if (exam->cancel >= 0 && tl_eventfd_await(exam->cancel, 0))
            break;
    }
    return TALLIS_OK;
}

static tallis_status examine(tl_exam *exam, tallis_error *error)
{
    tl_router *router = tl_client_router(exam->client);
    tl_patience wait = tl_router_patience(router, exam->cancel);
    tallis_error failure;
    if (tl_router_refresh(router, NULL, &wait, NULL, &failure) != TALLIS_OK)
        return report_failure(exam, &failure, error);

    tl_map *map = tl_router_map(router);
    exam->map = map;
    report_topology(exam);
    tallis_status status = TALLIS_OK;
    for (size_t i = 0; i < map->shard_count && status == TALLIS_OK; i++) {
        exam->shard = &map->shards[i];
        status = examine_primary(exam, error);
    }
    tl_map_release(map);
    if (status == TALLIS_OK && exam->tries_features && !exam->is_unreachable)
        return try_features(exam, error);
    return status;
}

static tallis_status examine_here(tl_exam exam, size_t *problems, tallis_error *error)
{
    TL_DEFER_CANCELLATION();
    exam.cancel = -1;
    tallis_status status = tl_client_check(exam.client, error);
    if (status == TALLIS_OK)
        status = examine(&exam, error);
    if (problems)
        *problems = exam.problems;
    return status;
}

tallis_status tallis_doctor_run(tallis_client *client, tallis_doctor_fn *callback, void *context,
                                size_t *problems, tallis_error *error)
{
    return examine_here((tl_exam){.client = client, .callback = callback, .context = context},
                        problems, error);
}

tallis_status tallis_doctor_try(tallis_client *client, tallis_doctor_fn *callback, void *context,
                                size_t *problems, tallis_error *error)
{
    return examine_here(
        (tl_exam){
            .client = client, .callback = callback, .context = context, .tries_features = true},
        problems, error);
}

/* An examination in the background, which keeps its findings until it has finished. */
typedef struct doctor_work {
    tl_work work;
    bool tries_features;
    tallis_doctor_fn *on_finding;
    tl_buffer findings; /* an array of kept_finding */
    size_t problems;
} doctor_work;

/* A finding's other texts are static. */
typedef struct kept_finding {
    tallis_doctor_finding finding;
    tl_address_text server;
    tallis_error observed;
} kept_finding;

static void keep(void *context, const tallis_doctor_finding *finding)
{
    kept_finding kept = {.finding = *finding};
    (void)snprintf(kept.server.text, sizeof kept.server.text, "%s",
                   finding->server ? finding->server : "");
    (void)snprintf(kept.observed.message, sizeof kept.observed.message, "%s", finding->observed);
    tl_buffer_append(context, &kept, sizeof kept);
}

static tallis_status run(tl_work *work, tallis_error *error)
{
    doctor_work *doctor = (doctor_work *)work;
    tl_exam exam = {.client = work->handle.client,
                    .callback = keep,
                    .context = &doctor->findings,
                    .cancel = work->abort,
                    .tries_features = doctor->tries_features};
    tallis_status status = examine(&exam, error);
    doctor->problems = exam.problems;
    return doctor->findings.failed ? tl_fail_memory(error) : status;
}

static void complete(tl_work *work, const tallis_error *error)
{
    const doctor_work *doctor = (const doctor_work *)work;
    kept_finding *kept = (void *)doctor->findings.data;
    for (size_t i = 0; doctor->on_finding && i < doctor->findings.size / sizeof *kept; i++) {
        kept[i].finding.server = *kept[i].server.text ? kept[i].server.text : NULL;
        kept[i].finding.observed = kept[i].observed.message;
        doctor->on_finding(work->context, &kept[i].finding);
    }
    ((tallis_int_fn *)work->callback)(work->context, error, (int64_t)doctor->problems);
}

static void destroy(tl_work *work)
{
    tl_buffer_free(&((doctor_work *)work)->findings);
}

static const tl_work_type doctor_type = {.handle = TL_WORK_HANDLE(TL_WITH_COMPLETIONS),
                                         .size = sizeof(doctor_work),
                                         .run = run,
                                         .complete = complete,
                                         .destroy = destroy};

static tallis_status submit(tallis_client *client, bool tries_features,
                            tallis_doctor_fn *on_finding, tallis_int_fn *callback, void *context,
                            tallis_error *error)
{
    tallis_status status;
    doctor_work *doctor = tl_work_new(client, &doctor_type, &status, error);
    if (!doctor)
        return status;
    if (!callback)
        status = tl_fail(error, TALLIS_INVALID, "the callback is NULL");
    doctor->tries_features = tries_features;
    doctor->on_finding = on_finding;
    return tl_work_perform(doctor, status, &tl_async(callback, context, error));
}

tallis_status tallis_doctor_run_async(tallis_client *client, tallis_doctor_fn *on_finding,
                                      tallis_int_fn *callback, void *context, tallis_error *error)
{
    return submit(client, false, on_finding, callback, context, error);
}

tallis_status tallis_doctor_try_async(tallis_client *client, tallis_doctor_fn *on_finding,
                                      tallis_int_fn *callback, void *context, tallis_error *error)
{
    return submit(client, true, on_finding, callback, context, error);
}
