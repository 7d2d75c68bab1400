#include "engine/refusal.h"
#include "features/ttl/walk/scan.h"
#include "net/resp.h"

typedef struct visit {
    tl_slice key;
    uint16_t slot;
    size_t first_reply;
} visit;

/* One exchange. It has the SCAN, the visits, and last the claims, which so vouch for the rest. */
typedef struct page {
    tl_scan *scan;
    const tl_visitor *visitor;
    tl_buffer *out;
    size_t commands;
    bool lists; /* false for the last page, which has no SCAN */
    size_t listing_at;
    size_t script_at;
    tl_reply **replies;
} page;

static tl_slice name_of(const tl_scan *scan, tl_slice key)
{
    tl_slice_skip(&key, tl_client_settings(scan->walk->client)->prefix);
    return key;
}

static void plan_visit(page *sheet, tl_slice key)
{
    tl_scan *scan = sheet->scan;
    uint16_t slot = scan->venue.link.facts.cluster ? tl_slot_of(key) : 0;
    if (!(scan->duties[slot] & TL_DUTY_VISIT) || tl_recent_has(&scan->recent, key) ||
        (sheet->visitor->spares && sheet->visitor->spares(key, name_of(scan, key))))
        return;
    tl_buffer_append(&scan->visits, &(visit){key, slot, sheet->commands}, sizeof(visit));
    for (size_t i = 0; i < sheet->visitor->questions; i++, sheet->commands++) {
        if (scan->duties[slot] & TL_DUTY_ASKING) {
            TL_RESP_COMMAND(sheet->out, "ASKING");
            sheet->commands++;
        }
        sheet->visitor->ask(scan->walk->plan->context, &scan->venue, key, i);
    }
}

/* Sending the source with each page costs little, and survives a SCRIPT FLUSH. */
static void write_script(page *sheet)
{
    tl_resp_array(sheet->out, 3);
    tl_resp_bulk(sheet->out, tl_text("EVAL"));
    tl_resp_bulk(sheet->out, sheet->visitor->script->source);
    tl_resp_int(sheet->out, 0);
    sheet->script_at = sheet->commands++;
}

static bool is_last(const tl_reply *listing)
{
    return listing && tl_slice_is(tl_reply_text(tl_reply_at(listing, 0)), "0");
}

/* Asks for the listing after `listing`, or with NULL for the first. The server's count of expired
 * keys, read on each side of the SCAN, shows what that freed. */
static void write_scan(const page *sheet, const tl_reply *listing)
{
    const tl_walk *walk = sheet->scan->walk;
    tl_slice pattern = tl_buffer_slice(&walk->plan->pattern);
    if (sheet->visitor->counts_freed)
        TL_RESP_COMMAND(sheet->out, "INFO", "stats");
    tl_resp_array(sheet->out, pattern.size > 0 ? 6 : 4);
    tl_resp_bulk(sheet->out, tl_text("SCAN"));
    tl_resp_bulk(sheet->out, listing ? tl_reply_text(tl_reply_at(listing, 0)) : tl_text("0"));
    tl_resp_bulk(sheet->out, tl_text("COUNT"));
    tl_resp_int(sheet->out, (int64_t)walk->page_size);
    if (pattern.size > 0) {
        tl_resp_bulk(sheet->out, tl_text("MATCH"));
        tl_resp_bulk(sheet->out, pattern);
    }
    if (sheet->visitor->counts_freed)
        TL_RESP_COMMAND(sheet->out, "INFO", "stats");
}

static void write_page(page *sheet)
{
    tl_scan *scan = sheet->scan;
    sheet->lists = !is_last(scan->listing);
    if (sheet->lists) {
        sheet->listing_at = sheet->visitor->counts_freed ? 1 : 0;
        sheet->commands = 2 * sheet->listing_at + 1;
        if (!scan->asked_ahead)
            write_scan(sheet, scan->listing);
    }
    scan->asked_ahead = false;

    const tl_reply *keys = tl_reply_at(scan->listing, 1);
    tl_buffer_clear(&scan->visits);
    if (sheet->visitor->script && tl_reply_count(keys) > 0)
        write_script(sheet);
    for (size_t i = 0; i < tl_reply_count(keys); i++)
        plan_visit(sheet, tl_reply_text(tl_reply_at(keys, i)));
    tl_claims_ask(&scan->venue.link);
    sheet->commands++;
}

/* Where there is no rate limit, the server runs the next page's SCAN while this page's answers are
 * taken and the next one's questions written. */
static tallis_status ask_ahead(const page *sheet, tallis_error *error)
{
    tl_scan *scan = sheet->scan;
    const tl_reply *listing = sheet->lists ? sheet->replies[sheet->listing_at] : NULL;
    if (scan->walk->plan->rate > 0 || tl_reply_count(listing) != 2 || is_last(listing))
        return TALLIS_OK;
    write_scan(sheet, listing);
    scan->asked_ahead = true;
    return tl_connection_flush(scan->venue.link.connection, error);
}

static tallis_status refusal(const tl_reply *reply, const char *subject, tallis_error *error)
{
    tl_slice text = tl_reply_text(reply);
    bool passing = tl_refusal_of(text) >= TL_REFUSAL_PASSING;
    tallis_status status = passing ? TALLIS_UNAVAILABLE : tl_refusal_status(text);
    return tl_fail(error, status, "it refused %s: %.*s", subject, TL_SHOW(tl_refusal_text(text)));
}

static bool has_left(const tl_reply *reply)
{
    tl_refusal kind = tl_refusal_of(tl_reply_text(reply));
    return kind == TL_REFUSAL_MOVED || kind == TL_REFUSAL_ASK;
}

/* A key that has gone to another primary is no failure, since the claims show its slot's move. */
static tallis_status take_visit(const page *sheet, const visit *one, tallis_error *error)
{
    tl_scan *scan = sheet->scan;
    tl_walk *walk = scan->walk;
    size_t stride = scan->duties[one->slot] & TL_DUTY_ASKING ? 2 : 1;
    tl_reply *answers[TL_QUESTIONS_MAX];
    for (size_t i = 0; i < sheet->visitor->questions; i++) {
        answers[i] = sheet->replies[one->first_reply + (i + 1) * stride - 1];
        if (!answers[i]) {
            walk->progress.unconfirmed += sheet->visitor->changes;
            return TALLIS_OK;
        }
        if (tl_reply_is_error(answers[i]))
            return has_left(answers[i]) ? TALLIS_OK : refusal(answers[i], "to visit a key", error);
    }
    if (!tl_recent_add(&scan->recent, one->key))
        return tl_fail_memory(error);
    scan->duties[one->slot] |= TL_DUTY_TOUCHED;
    walk->progress.scanned++;
    if (sheet->visitor->take)
        sheet->visitor->take(walk->plan->context, name_of(scan, one->key), answers,
                             &walk->progress);
    return TALLIS_OK;
}

static uint64_t freed_by_scan(const page *sheet)
{
    if (!sheet->lists || !sheet->visitor->counts_freed)
        return 0;
    tl_slice first = tl_reply_text(sheet->replies[sheet->listing_at - 1]);
    tl_slice second = tl_reply_text(sheet->replies[sheet->listing_at + 1]);
    int64_t before = tl_info_number(first, "expired_keys", INT64_MAX);
    int64_t after = tl_info_number(second, "expired_keys", 0);
    return after > before ? (uint64_t)(after - before) : 0;
}

/* Takes every answer that came, even after a failure, so that no change goes uncounted. */
static tallis_status take_visits(const page *sheet, tallis_status status, tallis_error *error)
{
    tl_scan *scan = sheet->scan;
    const visit *visits = (const visit *)(void *)scan->visits.data;
    pthread_mutex_lock(&scan->walk->mutex);
    for (size_t i = 0; i < scan->visits.size / sizeof *visits; i++) {
        tallis_status taken = take_visit(sheet, &visits[i], status == TALLIS_OK ? error : NULL);
        status = status == TALLIS_OK ? taken : status;
    }
    scan->walk->progress.freed += freed_by_scan(sheet);
    pthread_mutex_unlock(&scan->walk->mutex);
    return status;
}

static tallis_status turn(page *sheet, tallis_error *error)
{
    tl_scan *scan = sheet->scan;
    scan->finished = !sheet->lists;
    if (scan->finished)
        return TALLIS_OK;
    tl_reply **listing = &sheet->replies[sheet->listing_at];
    if (tl_reply_is_error(*listing))
        return refusal(*listing, "SCAN", error);
    if (tl_reply_count(*listing) != 2)
        return tl_fail(error, TALLIS_SERVER_ERROR, "its answer to SCAN makes no sense");
    tl_reply_free(scan->listing);
    scan->listing = *listing;
    *listing = NULL;
    return TALLIS_OK;
}

tallis_status tl_scan_page(tl_scan *scan, tallis_error *error)
{
    tl_link *link = &scan->venue.link;
    page sheet = {
        .scan = scan, .visitor = &scan->walk->plan->visitor, .out = &link->connection->out};
    write_page(&sheet);
    sheet.replies = (void *)tl_buffer_reserve(&scan->replies, sheet.commands * sizeof(void *));
    if (!sheet.replies || scan->visits.failed)
        return tl_fail_memory(error);

    tallis_status status = tl_connection_exchange(link->connection, sheet.replies, sheet.commands,
                                                  &scan->venue.wait, error);
    bool loaded_script = sheet.visitor->script && scan->visits.size > 0;
    if (status == TALLIS_OK && loaded_script && tl_reply_is_error(sheet.replies[sheet.script_at]))
        status = refusal(sheet.replies[sheet.script_at], "EVAL", error);
    if (status == TALLIS_OK)
        status = ask_ahead(&sheet, error);
    status = take_visits(&sheet, status, error);
    if (status == TALLIS_OK)
        status = tl_claims_read(&scan->claims, link, sheet.replies[sheet.commands - 1], error);
    if (status == TALLIS_OK)
        status = turn(&sheet, error);
    tl_replies_free(sheet.replies, sheet.commands);
    return status;
}
