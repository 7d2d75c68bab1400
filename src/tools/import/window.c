/* The lines that an import still holds, and what a stretch of them looks like. */
#include "tools/import/import.h"

void tl_variety_add(tl_variety *requests, const tl_window *window, size_t start, size_t end)
{
    for (size_t i = start; i < end && requests->count < TL_VARIED_REQUESTS; i++) {
        const tl_line_summary *line = &window->lines[i];
        requests->count += !requests->seen[line->request];
        requests->seen[line->request] = true;
        requests->rare += line->copies == 0;
    }
}

bool tl_window_is_varied(const tl_window *window, size_t start, size_t end)
{
    tl_variety requests = {0};
    tl_variety_add(&requests, window, start, end);
    return requests.count >= TL_VARIED_REQUESTS;
}

bool tl_window_is_distinctive(const tl_window *window, size_t start, size_t end)
{
    tl_variety requests = {0};
    tl_variety_add(&requests, window, start, end);
    return requests.count >= TL_VARIED_REQUESTS || requests.rare >= TL_RARE_REQUESTS;
}

bool tl_window_time_changes(const tl_window *window, size_t start, size_t end)
{
    while (start < end && window->lines[start].step_s == 0)
        start++;
    return start < end;
}

bool tl_window_doubles_request(const tl_window *window, size_t line)
{
    const size_t reach = 256;
    tl_fingerprint latest = 0;
    for (size_t i = line - TL_MIN(line, reach); i < TL_MIN(line + reach, window->count); i++) {
        if (window->lines[i].request != window->lines[line].request)
            continue;
        if (window->fingerprints[i] == latest)
            return true;
        latest = window->fingerprints[i];
    }
    return false;
}

/* A client can repeat a line, or a few within one second, but it cannot turn the time back for
 * several. That happens where logs are joined. The next log may then start with a monitor's
 * requests, which it shares with the one before. Such lines recur, and the log goes on from them.
 */
bool tl_window_is_spliced(const tl_window *window, size_t start, size_t end)
{
    const tl_line_summary *lines = window->lines;
    const tl_fingerprint *fingerprints = window->fingerprints;
    if (start == 0 || lines[start].step_s >= 0)
        return false;
    bool jumps_back = lines[start].step_s < -TL_TIME_JUMP_S;
    bool is_beyond_client = false;
    bool recurs = lines[start].copies >= TL_RECURS;
    for (size_t i = start + 1; i < end; i++) {
        is_beyond_client |=
            jumps_back ? fingerprints[i] != fingerprints[start] : lines[i].step_s != 0;
        recurs |= lines[i].copies >= TL_RECURS;
    }
    bool follows_itself = fingerprints[start - 1] == fingerprints[end - 1];
    bool is_cut_off = end == window->count ? window->is_last : lines[end].step_s < -TL_TIME_JUMP_S;
    return is_beyond_client && (!recurs || follows_itself || is_cut_off);
}

const tl_run *tl_window_run(const tl_window *window, size_t line)
{
    const tl_run *run = window->runs + window->run_count - 1;
    while (run->start > line)
        run--;
    return run;
}

tallis_status tl_fail_overlap(const tl_window *window, size_t line, const char *problem,
                              tallis_error *error)
{
    tl_hour hour = tl_hour_of_order(tl_window_run(window, line)->order);
    return tl_fail(error, TALLIS_INVALID,
                   "it overlaps what the site has counted in the hour %sT%s, but %s",
                   tl_day_show(hour.day).text, tl_hour_show(hour).text, problem);
}

void tl_window_drop(tl_window *window, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < window->run_count; i++) {
        tl_run run = window->runs[i];
        size_t start = TL_MAX(run.start, count);
        if (start < tl_run_end(&run)) {
            run.count = (uint32_t)(tl_run_end(&run) - start);
            run.start = (uint32_t)(start - count);
            window->runs[kept++] = run;
        }
    }
    window->run_count = kept;
    window->base += (int64_t)count;
    window->count -= count;
    window->judged -= count;
    size_t left = window->count;
    memmove(window->fingerprints, window->fingerprints + count, left * sizeof(tl_fingerprint));
    memmove(window->lines, window->lines + count, left * sizeof(tl_line_summary));
    memmove(window->old_visitors, window->old_visitors + count, left * sizeof(tl_cell));
}
