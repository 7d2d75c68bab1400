/* Judging what a server says about itself. Managed services deny CONFIG, so INFO is all there is.
 */
#include "features/doctor/exam.h"

#include <inttypes.h>

enum {
    NEARLY_FULL_PERCENT = 90
};

static const tl_diagnosis evicts_anything = {
    "eviction", TALLIS_DOCTOR_PROBLEM,
    "a full server may drop any key, so locks, counters, events and sequences refuse it unless the "
    "URL has eviction=allow",
    "set maxmemory-policy to noeviction"};

static const tl_diagnosis evicts_volatile = {
    "eviction", TALLIS_DOCTOR_PROBLEM,
    "a full server may drop held locks, rate limits and receipts, so locks refuse it unless the "
    "URL has eviction=allow",
    "set maxmemory-policy to noeviction"};

static const tl_diagnosis would_evict = {"eviction", TALLIS_DOCTOR_WARNING,
                                         "as soon as maxmemory is set, the server may drop keys",
                                         "set maxmemory-policy to noeviction"};

static const tl_diagnosis nearly_full = {"eviction", TALLIS_DOCTOR_PROBLEM,
                                         "a full server refuses writes",
                                         "raise maxmemory; 'tallis ttl audit' shows what uses it"};

static const tl_diagnosis eviction_unknown = {
    "eviction", TALLIS_DOCTOR_UNKNOWN,
    "if the server evicts keys, locks, counters and sequences can vanish unnoticed",
    "allow this user INFO, or confirm that maxmemory-policy is noeviction"};

static const tl_diagnosis cannot_save = {"persistence", TALLIS_DOCTOR_PROBLEM,
                                         "the server refuses writes, or cannot keep them",
                                         "free or repair the server's disk; its log has the cause"};

static const tl_diagnosis only_in_memory = {
    "persistence", TALLIS_DOCTOR_PROBLEM,
    "a crash loses every write since the last snapshot, if any: counters fall back and sequences "
    "may repeat",
    "set appendonly yes, and appendfsync always to survive a power cut too"};

static const tl_diagnosis only_on_replicas = {
    "persistence", TALLIS_DOCTOR_WARNING,
    "a primary that restarts before a failover comes back with old data, which its replicas copy",
    "set appendonly yes, or keep a crashed primary from restarting by itself"};

static const tl_diagnosis persistence_unknown = {
    "persistence", TALLIS_DOCTOR_UNKNOWN, "without an append-only file, a crash loses writes",
    "allow this user INFO, or confirm that appendonly is yes"};

static const tl_diagnosis no_replica = {"replicas", TALLIS_DOCTOR_WARNING,
                                        "if this machine is lost, so is what it holds",
                                        "add a replica, if the data must outlive the machine"};

static const tl_diagnosis replica_lost = {
    "replicas", TALLIS_DOCTOR_PROBLEM,
    "there is nothing up to date to fail over to, so acknowledged writes can be lost",
    "bring a replica back"};

static const tl_diagnosis not_awaited = {"replicas", TALLIS_DOCTOR_WARNING,
                                         "a failover can lose acknowledged writes",
                                         "take durability=primary out of the URL"};

static const tl_diagnosis cannot_await = {
    "replicas", TALLIS_DOCTOR_PROBLEM, "no write can be confirmed as replicated",
    "allow this user WAIT, or accept the risk with durability=primary in the URL"};

static const tl_diagnosis replicas_unknown = {
    "replicas", TALLIS_DOCTOR_UNKNOWN, "with no replica, losing this machine loses what it holds",
    "allow this user INFO and WAIT"};

static int64_t info_number(const tl_exam *exam, const char *name)
{
    return tl_info_number(exam->info, name, 0);
}

static bool info_is(const tl_exam *exam, const char *name, const char *value)
{
    return tl_slice_is(tl_info_field(exam->info, name), value);
}

static void report_unknown(tl_exam *exam, const tl_diagnosis *diagnosis)
{
    tl_exam_report(exam, diagnosis, "cannot tell, since %s",
                   exam->info.data ? "INFO leaves it out" : "the server refuses INFO");
}

static void check_eviction(tl_exam *exam)
{
    const tl_facts *facts = &exam->link.facts;
    int64_t limit = info_number(exam, "maxmemory");
    int64_t used = info_number(exam, "used_memory");
    if (facts->policy[0] == '\0')
        report_unknown(exam, &eviction_unknown);
    else if (facts->eviction != TL_EVICTS_NOTHING)
        tl_exam_report(exam,
                       facts->eviction == TL_EVICTS_ANYTHING ? &evicts_anything : &evicts_volatile,
                       "maxmemory-policy is %s; keys evicted so far: %" PRId64, facts->policy,
                       info_number(exam, "evicted_keys"));
    else if (limit > 0 && used >= limit / 100 * NEARLY_FULL_PERCENT)
        tl_exam_report(exam, &nearly_full,
                       "maxmemory-policy is %s, and %.0f%% of maxmemory is used", facts->policy,
                       100.0 * (double)used / (double)limit);
    else if (strcmp(facts->policy, "noeviction") != 0)
        tl_exam_report(exam, &would_evict, "maxmemory-policy is %s, but maxmemory is not set",
                       facts->policy);
    else
        tl_exam_report(exam, TL_HEALTHY("eviction"), "maxmemory-policy is %s", facts->policy);
}

static void check_persistence(tl_exam *exam)
{
    if (!tl_info_field(exam->info, "aof_enabled").data)
        report_unknown(exam, &persistence_unknown);
    else if (info_is(exam, "aof_last_write_status", "err"))
        tl_exam_report(exam, &cannot_save, "the last write to the append-only file failed");
    else if (info_is(exam, "rdb_last_bgsave_status", "err"))
        tl_exam_report(exam, &cannot_save, "the last snapshot failed");
    else if (info_is(exam, "aof_enabled", "1"))
        tl_exam_report(exam, TL_HEALTHY("persistence"),
                       "append-only file (INFO does not show how often it is synced)");
    else
        tl_exam_report(exam, exam->link.facts.replicas > 0 ? &only_on_replicas : &only_in_memory,
                       "no append-only file");
}

/* A primary keeps its backlog for an hour, by default, after its last replica has gone. */
static bool expects_replica(const tl_exam *exam)
{
    return exam->map->topology == TL_SENTINEL || exam->shard->replicas > 0 ||
           info_number(exam, "connected_slaves") > 0 || info_is(exam, "repl_backlog_active", "1");
}

static void check_replicas(tl_exam *exam)
{
    const tl_facts *facts = &exam->link.facts;
    if (!facts->allows_info && !facts->allows_wait)
        tl_exam_report(exam, &replicas_unknown,
                       "cannot tell, since the server refuses INFO and WAIT");
    else if (facts->replicas == 0 && expects_replica(exam))
        tl_exam_report(exam, &replica_lost, "no replica is answering, so writes are unreplicated");
    else if (facts->replicas == 0)
        tl_exam_report(exam, &no_replica, "none, so writes are unreplicated");
    else if (!tl_client_settings(exam->client)->waits_for_replica)
        tl_exam_report(exam, &not_awaited, "%u online, but writes do not wait for one",
                       facts->replicas);
    else if (!facts->allows_wait)
        tl_exam_report(exam, &cannot_await, "%u online, but the server refuses WAIT",
                       facts->replicas);
    else
        tl_exam_report(exam, TL_HEALTHY("replicas"), "%u online, and writes wait for one",
                       facts->replicas);
}

void tl_exam_server(tl_exam *exam)
{
    /* A server that is too old has already failed to connect. */
    tl_exam_report(exam, TL_HEALTHY("version"), "%s %s", exam->link.facts.product,
                   exam->link.facts.version);
    check_eviction(exam);
    check_persistence(exam);
    check_replicas(exam);
}
