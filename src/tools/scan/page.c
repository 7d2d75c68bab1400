/* One page of a scan: the visits to the keys that the latest SCAN listed, and the next SCAN. */
#include "engine/refusal.h"
#include "tools/scan/state.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot have them */
#define EACH_QUESTION(question, questions)                                                         \
    for (unsigned question = 0; (questions) >> question != 0; question++)                          \
        if (TL_QUESTION(question) & (questions))
/* NOLINTEND(bugprone-macro-parentheses) */

void tl_scan_renew_wait(tl_scan_connection *server)
{
    server->wait = tl_router_patience(tl_client_router(server->client), server->wait.cancel);
}

void tl_visits_ask(tl_visits visits, unsigned questions, tl_ask_fn *ask, void *context,
                   tl_buffer *out)
{
    TL_EACH_OPEN (visit, visits) {
        EACH_QUESTION (question, questions) {
            if (visit->importing)
                TL_RESP_COMMAND(out, "ASKING");
            ask(context, out, visit, question);
        }
    }
}

/* Replaces *reply with the next one, or with NULL once *status is a failure. */
static void read_reply(tl_reply **reply, tl_link *link, const tl_patience *wait,
                       tallis_status *status, tallis_error *error)
{
    tl_replies_free(reply, 1);
    if (*status == TALLIS_OK)
        *status = tl_connection_exchange(link->connection, reply, 1, wait, error);
}

tallis_status tl_visits_read(tl_visits visits, unsigned questions, tl_link *link,
                             const tl_patience *wait, tallis_error *error)
{
    tallis_status status = TALLIS_OK;
    TL_EACH_OPEN (visit, visits) {
        EACH_QUESTION (question, questions) {
            if (visit->importing)
                read_reply(&visit->answers[question], link, wait, &status, error);
            read_reply(&visit->answers[question], link, wait, &status, error);
        }
    }
    return status;
}

tallis_status tl_scan_refusal(const tl_reply *reply, const char *subject, tallis_error *error)
{
    tl_slice text = tl_reply_text(reply);
    bool passing = tl_refusal_of(text) >= TL_REFUSAL_PASSING;
    tallis_status status = passing ? TALLIS_UNAVAILABLE : tl_refusal_status(text);
    return tl_fail(error, status, "it refused %s: %.*s", subject, TL_SHOW(tl_refusal_text(text)));
}

static bool is_redirection(const tl_reply *error)
{
    tl_refusal kind = tl_refusal_of(tl_reply_text(error));
    return kind == TL_REFUSAL_MOVED || kind == TL_REFUSAL_ASK;
}

static tallis_status check_answer(tl_visit *visit, const tl_reply *answer, tallis_error *error)
{
    if (!tl_reply_is_error(answer))
        return TALLIS_OK;
    if (!is_redirection(answer))
        return tl_scan_refusal(answer, "to visit a key", error);
    visit->verdict = TL_VISIT_MOVED;
    return TALLIS_OK;
}

tallis_status tl_visits_check(tl_visits visits, unsigned questions, tallis_error *error)
{
    tallis_status status = TALLIS_OK;
    TL_EACH_OPEN (visit, visits) {
        EACH_QUESTION (question, questions) {
            if (status == TALLIS_OK)
                status = check_answer(visit, visit->answers[question], error);
        }
    }
    return status;
}

/* A page's replies besides the visits' answers, in the order in which they come. */
enum {
    STATS_BEFORE,
    LISTING,
    STATS_AFTER,
    SCRIPT,
    HELD_SLOTS, /* after the answers, so that it shows any move that affected them */
    PAGE_REPLIES
};

typedef struct page {
    tl_scan *scan;
    const tl_visitor *visitor;
    void *context;
    tl_visits visits;
    bool lists; /* false for the last page, which has no SCAN */
    bool loads_script;
    tl_reply *replies[PAGE_REPLIES];
} page;

static void list_visits(page *current)
{
    tl_scan *scan = current->scan;
    const tl_reply *keys = tl_reply_at(scan->listing, 1);
    const char *prefix = tl_client_settings(scan->run->client)->prefix;
    tl_buffer_clear(&scan->visits);
    tl_buffer_reserve(&scan->visits, tl_reply_count(keys) * sizeof(tl_visit));
    for (size_t i = 0; i < tl_reply_count(keys); i++) {
        tl_visit visit = {.key = tl_reply_text(tl_reply_at(keys, i))};
        visit.name = visit.key;
        tl_slice_skip(&visit.name, prefix);
        visit.slot = scan->server.link.facts.cluster ? tl_slot_of(visit.key) : 0;
        visit.importing = scan->duties[visit.slot] & TL_DUTY_ASKING;
        if (scan->duties[visit.slot] & TL_DUTY_VISIT && !tl_recent_has(&scan->recent, visit.key) &&
            !(current->visitor->skips && current->visitor->skips(visit.key, visit.name)))
            tl_buffer_append(&scan->visits, &visit, sizeof visit);
    }
    current->visits = (tl_visits){(void *)scan->visits.data, scan->visits.size / sizeof(tl_visit)};
}

static bool is_last(const tl_reply *listing)
{
    return listing && tl_slice_is(tl_reply_text(tl_reply_at(listing, 0)), "0");
}

/* Asks for the listing after `listing`, or with NULL for the first. The server's count of expired
 * keys, read on each side of the SCAN, shows how many that freed. */
static void write_scan(const page *current, const tl_reply *listing)
{
    const tl_scan_run *run = current->scan->run;
    tl_buffer *out = &current->scan->server.link.connection->out;
    tl_slice pattern = tl_buffer_slice(&run->plan->pattern);
    if (current->visitor->counts_freed)
        TL_RESP_COMMAND(out, "INFO", "stats");
    tl_resp_array(out, pattern.size > 0 ? 6 : 4);
    tl_resp_bulk(out, tl_text("SCAN"));
    tl_resp_bulk(out, listing ? tl_reply_text(tl_reply_at(listing, 0)) : tl_text("0"));
    tl_resp_bulk(out, tl_text("COUNT"));
    tl_resp_int(out, (int64_t)run->page_size);
    if (pattern.size > 0) {
        tl_resp_bulk(out, tl_text("MATCH"));
        tl_resp_bulk(out, pattern);
    }
    if (current->visitor->counts_freed)
        TL_RESP_COMMAND(out, "INFO", "stats");
}

static void write_page(page *current)
{
    tl_scan *scan = current->scan;
    const tl_visitor *visitor = current->visitor;
    tl_buffer *out = &scan->server.link.connection->out;
    current->lists = !is_last(scan->listing);
    if (current->lists && !scan->asked_ahead)
        write_scan(current, scan->listing);
    scan->asked_ahead = false;

    /* Sending the source with each page costs little, and survives a SCRIPT FLUSH. Some services
     * refuse a script that has no key. */
    current->loads_script = visitor->script && current->visits.count > 0;
    if (current->loads_script) {
        tl_resp_array(out, 4);
        tl_resp_bulk(out, tl_text("EVAL"));
        tl_resp_bulk(out, visitor->script->source);
        tl_resp_int(out, 1);
        tl_resp_bulk(out, tl_buffer_slice(&scan->server.key));
    }
    tl_visits_ask(current->visits, scan->server.questions, visitor->ask, current->context, out);
    tl_held_slots_ask(&scan->server.link);
}

static tallis_status read_page(page *current, tallis_error *error)
{
    tl_scan_connection *server = &current->scan->server;
    bool counts_freed = current->lists && current->visitor->counts_freed;
    const bool asked[] = {[STATS_BEFORE] = counts_freed,
                          [LISTING] = current->lists,
                          [STATS_AFTER] = counts_freed,
                          [SCRIPT] = current->loads_script};
    tallis_status status = TALLIS_OK;
    for (size_t i = 0; i < TL_COUNT(asked); i++) {
        if (asked[i])
            read_reply(&current->replies[i], &server->link, &server->wait, &status, error);
    }
    if (status == TALLIS_OK)
        status = tl_visits_read(current->visits, current->scan->server.questions, &server->link,
                                &server->wait, error);
    read_reply(&current->replies[HELD_SLOTS], &server->link, &server->wait, &status, error);
    if (status == TALLIS_OK && tl_reply_is_error(current->replies[SCRIPT]) &&
        !is_redirection(current->replies[SCRIPT]))
        return tl_scan_refusal(current->replies[SCRIPT], "EVAL", error);
    return status;
}

/* Where there is no rate limit, the server runs the next page's SCAN while this page's answers are
 * counted and the next one's questions written. It does not if a login has to come between. */
static tallis_status ask_ahead(const page *current, tallis_error *error)
{
    tl_scan *scan = current->scan;
    const tl_reply *listing = current->replies[LISTING];
    if (scan->run->plan->rate > 0 || current->visitor->decide || tl_reply_count(listing) != 2 ||
        is_last(listing) || tl_link_login_due(&scan->server.link) != TL_NEVER)
        return TALLIS_OK;
    write_scan(current, listing);
    scan->asked_ahead = true;
    return tl_connection_flush(scan->server.link.connection, error);
}

/* A slot may move during the visitor's own round trips. The next page's reading of the held slots
 * shows that, so the last page needs one more. */
static tallis_status decide(page *current, tallis_error *error)
{
    tl_scan_connection *server = &current->scan->server;
    tallis_status status =
        current->visitor->decide(current->context, server, current->visits, error);
    if (status == TALLIS_OK && !current->lists) {
        tl_scan_renew_wait(server);
        tl_held_slots_ask(&server->link);
        read_reply(&current->replies[HELD_SLOTS], &server->link, &server->wait, &status, error);
    }
    return status;
}

static uint64_t freed_by_scan(const page *current)
{
    tl_slice first = tl_reply_text(current->replies[STATS_BEFORE]);
    tl_slice second = tl_reply_text(current->replies[STATS_AFTER]);
    int64_t before = tl_info_number(first, "expired_keys", INT64_MAX);
    int64_t after = tl_info_number(second, "expired_keys", 0);
    return after > before ? (uint64_t)(after - before) : 0;
}

/* Returns false if there is no memory to remember the keys. */
static bool count_visits(const page *current)
{
    tl_scan *scan = current->scan;
    tallis_sweep_progress *progress = &scan->run->progress;
    bool remembered = true;
    for (size_t i = 0; i < current->visits.count; i++) {
        const tl_visit *visit = &current->visits.items[i];
        if (visit->verdict == TL_VISIT_MOVED)
            continue;
        if (current->visitor->count)
            current->visitor->count(current->context, visit, progress);
        if (visit->verdict == TL_VISIT_OPEN && current->visitor->decide)
            continue;
        remembered = remembered && tl_recent_add(&scan->recent, visit->key);
        scan->duties[visit->slot] |= TL_DUTY_TOUCHED;
        progress->scanned++;
    }
    return remembered;
}

static tallis_status keep_listing(page *current, tallis_error *error)
{
    tl_scan *scan = current->scan;
    scan->finished = !current->lists;
    if (scan->finished)
        return TALLIS_OK;
    tl_reply **listing = &current->replies[LISTING];
    if (tl_reply_is_error(*listing))
        return tl_scan_refusal(*listing, "SCAN", error);
    if (tl_reply_count(*listing) != 2)
        return tl_fail(error, TALLIS_SERVER_ERROR, "its answer to SCAN makes no sense");
    tl_reply_free(scan->listing);
    scan->listing = *listing;
    *listing = NULL;
    return TALLIS_OK;
}

static tallis_status visit_keys(page *current, tallis_error *error)
{
    tl_scan_run *run = current->scan->run;
    write_page(current);
    tallis_status status = read_page(current, error);
    if (status == TALLIS_OK)
        status = ask_ahead(current, error);
    if (status == TALLIS_OK)
        status = tl_visits_check(current->visits, current->scan->server.questions, error);
    bool answered = status == TALLIS_OK;
    if (answered && current->visitor->decide)
        status = decide(current, error);

    /* Visits are counted even if `decide` failed, so that no change goes unreported. */
    pthread_mutex_lock(&run->mutex);
    run->progress.freed += freed_by_scan(current);
    if (answered && !count_visits(current))
        status = tl_fail_memory(error);
    pthread_mutex_unlock(&run->mutex);
    return status;
}

tallis_status tl_scan_page(tl_scan *scan, tallis_error *error)
{
    const tl_scan_plan *plan = scan->run->plan;
    page current = {.scan = scan, .visitor = &plan->visitor, .context = plan->context};
    list_visits(&current);
    tallis_status status =
        scan->visits.failed ? tl_fail_memory(error) : visit_keys(&current, error);
    if (status == TALLIS_OK)
        status =
            tl_held_slots_read(&scan->held, &scan->server.link, current.replies[HELD_SLOTS], error);
    if (status == TALLIS_OK)
        status = keep_listing(&current, error);
    for (size_t i = 0; i < current.visits.count; i++)
        tl_replies_free(current.visits.items[i].answers, TL_QUESTIONS_MAX);
    tl_replies_free(current.replies, PAGE_REPLIES);
    return status;
}
