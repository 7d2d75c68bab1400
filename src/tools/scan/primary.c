/* The scan of one primary, page by page, through cut connections. */
#include <stdlib.h>

#include "base/random.h"
#include "net/resp.h"
#include "runtime/keys.h"
#include "tools/scan/state.h"

#define FIRST_PAUSE (5 * TL_MS)
#define LONGEST_PAUSE (200 * TL_MS)

/* Reads the held slots, and how many keys there are if the server will say. */
static tallis_status read_overview(tl_scan *scan, tallis_error *error)
{
    tl_link *link = &scan->server.link;
    tl_reply *replies[2];
    tl_held_slots_ask(link);
    TL_RESP_COMMAND(&link->connection->out, "DBSIZE");
    tallis_status status = tl_connection_exchange(link->connection, replies, TL_COUNT(replies),
                                                  &scan->server.wait, error);
    if (status == TALLIS_OK)
        status = tl_held_slots_read(&scan->held, link, replies[0], error);
    scan->size = (uint64_t)tl_reply_int(replies[1]);
    tl_replies_free(replies, TL_COUNT(replies));
    return status;
}

static uint8_t duty_for(uint8_t state, tl_coverage coverage)
{
    bool source_covered = coverage == TL_SOURCE_COVERED;
    if (state == 0 || coverage == TL_COVERED || (state & TL_SLOT_MIGRATING && source_covered))
        return 0;
    return TL_DUTY_VISIT | (state & TL_SLOT_IMPORTING ? TL_DUTY_ASKING : 0) |
           (source_covered ? TL_DUTY_FINISH : 0);
}

/* Decides which slots to visit. There may be none. */
static void take_duties(tl_scan *scan)
{
    tl_scan_run *run = scan->run;
    size_t count = 0;
    pthread_mutex_lock(&run->mutex);
    for (size_t slot = 0; slot < TL_SLOTS; slot++) {
        scan->duties[slot] = duty_for(scan->held.slots[slot], run->coverage[slot]);
        count += scan->duties[slot] != 0;
    }
    pthread_mutex_unlock(&run->mutex);
    scan->share = (double)count / (scan->server.link.facts.cluster ? TL_SLOTS : 1);
    scan->finished = count == 0;
}

static tallis_status begin_visits(tl_scan *scan, tallis_error *error)
{
    const tl_scan_plan *plan = scan->run->plan;
    const uint8_t *steady = memchr(scan->held.slots, TL_SLOT_OWNED, TL_SLOTS);
    scan->server.slot = steady ? (uint16_t)(steady - scan->held.slots) : 0;
    scan->server.questions = plan->visitor.questions;
    tl_buffer_clear(&scan->server.key);
    tl_key_in_slot(&scan->server.key, scan->server.client, "scan", scan->server.slot);
    if (scan->server.key.failed)
        return tl_fail_memory(error);
    if (scan->finished || !plan->visitor.begin)
        return TALLIS_OK;
    return plan->visitor.begin(plan->context, &scan->server, error);
}

static void disconnect(tl_scan *scan)
{
    if (scan->server.state)
        scan->run->plan->visitor.end(&scan->server);
    scan->server.state = NULL;
    scan->server.replica_count = 0;
    tl_link_close(&scan->server.link);
}

/* The cursor is good on a new connection only if that leads to the server that issued it. A restart
 * and a failover each change the replication id. */
static tallis_status resume(tl_scan *scan, tallis_error *error)
{
    tl_link *link = &scan->server.link;
    const tl_link old = *link;
    disconnect(scan);
    scan->asked_ahead = false;
    tl_scan_renew_wait(&scan->server);
    tallis_status status = tl_router_dial(tl_client_router(scan->run->client), &old.address,
                                          &scan->server.wait, link, error);
    if (status != TALLIS_OK)
        return status;
    if (!*old.facts.history || strcmp(old.facts.history, link->facts.history) != 0)
        return tl_fail(error, TALLIS_UNAVAILABLE, "it has restarted or been replaced");
    return begin_visits(scan, error);
}

/* An old primary goes on as one for some seconds after Sentinel has replaced it. */
static bool is_replaced(const tl_scan *scan)
{
    tl_map *map = tl_router_map(tl_client_router(scan->run->client));
    bool replaced = map->topology == TL_SENTINEL && !tl_map_find(map, &scan->server.link.address);
    tl_map_release(map);
    return replaced;
}

/* Waits until the rate limit allows another page. Returns false if the run is stopping. */
static bool pace(tl_scan_run *run)
{
    if (run->plan->rate > 0) {
        tl_time cost = (tl_time)run->page_size * TL_SECOND / run->plan->rate;
        tl_time now = tl_now();
        pthread_mutex_lock(&run->mutex);
        tl_time due = TL_MAX(run->next_page_at, now - cost);
        run->next_page_at = due + cost;
        pthread_mutex_unlock(&run->mutex);
        if (due > now)
            tl_work_sleep(run->work, due);
    }
    return !tl_scan_is_stopping(run);
}

/* MATCH hides how many keys a SCAN examined, so the estimate goes by how many it was asked to. */
static void note_page(tl_scan *scan)
{
    tl_scan_run *run = scan->run;
    double examined = (double)(++scan->pages * run->page_size);
    double done = scan->share * TL_MIN(examined / (double)(scan->size + run->page_size), 1.0);
    pthread_mutex_lock(&run->mutex);
    run->progress.done = TL_MIN(run->progress.done + done - scan->done, 1.0);
    run->advanced = true;
    if (!run->plan->on_page(run->work, &run->progress))
        run->halted = true;
    pthread_mutex_unlock(&run->mutex);
    scan->done = done;
}

static tallis_status renew_logins(tl_scan *scan, tallis_error *error)
{
    tl_scan_connection *server = &scan->server;
    tallis_status status = TALLIS_OK;
    if (!scan->asked_ahead)
        status = tl_link_renew_login(&server->link, &server->wait, error);
    for (size_t i = 0; i < server->replica_count && status == TALLIS_OK; i++)
        status = tl_link_renew_login(&server->replicas[i], &server->wait, error);
    return status;
}

static tallis_status read_pages(tl_scan *scan, tallis_error *error)
{
    tl_scan_run *run = scan->run;
    unsigned failures = 0;
    tl_time give_up_at = TL_NEVER;
    while (!scan->finished) {
        if (!pace(run))
            return tl_fail(error, TALLIS_CANCELLED, "the pass was stopped");
        if (is_replaced(scan))
            return tl_fail(error, TALLIS_UNAVAILABLE, "it is no longer the primary");
        tl_scan_renew_wait(&scan->server);
        tallis_status status = renew_logins(scan, error);
        if (status == TALLIS_OK)
            status = tl_scan_page(scan, error);
        if (status == TALLIS_OK) {
            note_page(scan);
            failures = 0;
            continue;
        }
        give_up_at = failures == 0 ? scan->server.wait.deadline : give_up_at;
        if (status != TALLIS_UNAVAILABLE || tl_now() >= give_up_at ||
            !tl_work_sleep(run->work,
                           tl_now() + tl_backoff(++failures, FIRST_PAUSE, LONGEST_PAUSE)))
            return status;
        status = resume(scan, error);
        if (status != TALLIS_OK)
            return status;
    }
    return TALLIS_OK;
}

static tl_coverage coverage_of(uint8_t state, uint8_t duty)
{
    if (state == TL_SLOT_OWNED || (state == TL_SLOT_IMPORTING && duty & TL_DUTY_FINISH))
        return TL_COVERED;
    return state == (TL_SLOT_OWNED | TL_SLOT_MIGRATING) ? TL_SOURCE_COVERED : TL_UNCOVERED;
}

static void settle(const tl_scan *scan, bool whole)
{
    tl_scan_run *run = scan->run;
    pthread_mutex_lock(&run->mutex);
    for (size_t slot = 0; slot < TL_SLOTS; slot++) {
        uint8_t duty = scan->duties[slot];
        tl_coverage reached =
            whole && duty ? coverage_of(scan->held.slots[slot], duty) : TL_UNCOVERED;
        run->coverage[slot] = TL_MAX(run->coverage[slot], (uint8_t)reached);
        run->miscounted[slot] |= duty & TL_DUTY_TOUCHED && reached != TL_COVERED;
    }
    run->broke_off |= !whole && scan->pages > 0;
    if (!tl_scan_is_stopping(run))
        run->progress.done += (whole ? scan->share : 0) - scan->done;
    pthread_mutex_unlock(&run->mutex);
}

static tallis_status scan_connected(tl_scan *scan, tallis_error *error)
{
    tallis_status status = read_overview(scan, error);
    if (status != TALLIS_OK)
        return status;
    take_duties(scan);
    status = begin_visits(scan, error);
    if (status == TALLIS_OK)
        status = read_pages(scan, error);
    settle(scan, status == TALLIS_OK);
    return status;
}

tallis_status tl_scan_primary(tl_scan_run *run, const tl_address *address, tallis_error *error)
{
    tl_scan *scan = calloc(1, sizeof *scan);
    if (!scan)
        return tl_fail_memory(error);
    scan->run = run;
    scan->server = (tl_scan_connection){.client = run->client, .wait.cancel = run->work->abort};
    tl_scan_renew_wait(&scan->server);
    tallis_status status = tl_router_dial(tl_client_router(run->client), address,
                                          &scan->server.wait, &scan->server.link, error);
    if (status == TALLIS_OK && (status = scan_connected(scan, error)) != TALLIS_OK)
        tl_error_set(error, status, "scanning %s: %s", tl_address_show(address).text,
                     error->message);

    disconnect(scan);
    tl_held_slots_free(&scan->held);
    tl_recent_free(&scan->recent);
    tl_reply_free(scan->listing);
    tl_buffer_free(&scan->visits);
    tl_buffer_free(&scan->server.key);
    free(scan);
    return status;
}
