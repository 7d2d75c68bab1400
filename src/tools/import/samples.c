/* Keeps track of which stored samples the input has used up, and looks up the others. */
#include "tools/import/overlap.h"

#include <stdlib.h>

enum {
    CANDIDATES_MAX = 256 /* samples to look at for one line */
};

/* Using samples up */

void tl_samples_set_used(tl_hour_samples *hour, const tl_segment *segment, int64_t from, int64_t to,
                         bool is_used)
{
    size_t end = segment->first_sample + tl_sample_from(segment, to);
    for (size_t i = segment->first_sample + tl_sample_from(segment, from); i < end; i++) {
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): an hour with a segment has flags */
        hour->unused = hour->unused + hour->is_used[i] - is_used;
        hour->is_used[i] = is_used;
    }
}

/* Sets whether the samples of the input's earlier lines are used, for those before line `end`. */
static void set_past_used(const tl_window *window, const tl_hour_record *record, int64_t end,
                          bool is_used, tl_hour_samples *hour)
{
    const tl_segment *last = record->segments + record->count - 1;
    for (size_t i = 0; i < TL_MIN(window->past_count, (size_t)TL_PAST_PLACEMENTS); i++) {
        const tl_placement *past = &window->past[i];
        const tl_segment *segment = tl_record_find(record, past->log, past->offset + past->from);
        for (; segment && segment <= last && segment->log == past->log; segment++)
            tl_samples_set_used(hour, segment, past->offset + past->from,
                                past->offset + TL_MIN(past->to, end), is_used);
    }
}

void tl_samples_prepare(tl_comparison *c)
{
    c->hours = calloc(c->hour_count + 1, sizeof *c->hours);
    c->plan->failed |= !c->hours;
    for (size_t i = 0; !c->plan->failed && i < c->hour_count; i++) {
        const tl_hour_record *record = &c->records[i];
        tl_hour_samples *hour = &c->hours[i];
        if (record->count == 0)
            continue;
        hour->is_used = calloc(record->sample_count, sizeof *hour->is_used);
        if (!hour->is_used) {
            c->plan->failed = true;
            return;
        }
        hour->unused = record->sample_count;
        set_past_used(c->window, record, INT64_MAX, true, hour);
    }
}

void tl_samples_keep_past(const tl_comparison *c, int64_t end)
{
    for (size_t i = 0; i < c->hour_count; i++) {
        tl_hour_samples *hour = &c->hours[i];
        if (!hour->is_used)
            continue;
        tl_samples_drop_table(hour);
        memset(hour->is_used, true, c->records[i].sample_count);
        hour->unused = 0;
        set_past_used(c->window, &c->records[i], end, false, hour);
    }
}

void tl_samples_free(tl_comparison *c)
{
    for (size_t i = 0; c->hours && i < c->hour_count; i++) {
        free(c->hours[i].is_used);
        tl_samples_drop_table(&c->hours[i]);
    }
    free(c->hours);
    c->hours = NULL;
}

/* Looking them up */

static uint32_t bucket_of(const tl_hour_samples *hour, tl_fingerprint fingerprint)
{
    return (fingerprint ^ fingerprint >> 16) & hour->mask;
}

static bool build_table(tl_hour_samples *hour, const tl_hour_record *record)
{
    for (hour->mask = 1; hour->mask < 2 * hour->unused;)
        hour->mask = 2 * hour->mask + 1;
    hour->buckets = calloc((size_t)hour->mask + 1, sizeof *hour->buckets);
    hour->links = calloc(record->sample_count, sizeof *hour->links);
    if (!hour->buckets || !hour->links)
        return false;

    /* Backwards, so that each bucket lists its samples in order. */
    for (size_t i = record->count; i-- > 0;) {
        const tl_segment *segment = &record->segments[i];
        for (size_t j = tl_segment_samples(segment); j-- > 0;) {
            uint32_t number = segment->first_sample + (uint32_t)j;
            uint32_t *bucket = &hour->buckets[bucket_of(hour, tl_sample(segment, j))];
            if (!hour->is_used[number]) {
                hour->links[number] = (struct tl_sample_link){*bucket, (uint32_t)i};
                *bucket = number + 1;
            }
        }
    }
    return true;
}

void tl_samples_drop_table(tl_hour_samples *hour)
{
    free(hour->buckets);
    free(hour->links);
    hour->buckets = NULL;
    hour->links = NULL;
}

bool tl_candidates_next(const tl_comparison *c, tl_candidates *list)
{
    const tl_hour_record *record = &c->records[list->run->record];
    tl_hour_samples *hour = &c->hours[list->run->record];
    tl_fingerprint fingerprint = c->window->fingerprints[list->line];
    if (hour->unused == 0 || c->plan->failed)
        return false;
    if (!hour->buckets && !build_table(hour, record)) {
        c->plan->failed = true;
        return false;
    }
    if (list->looked_at == 0)
        list->next = hour->buckets[bucket_of(hour, fingerprint)];
    while (list->next != 0 && list->looked_at++ < CANDIDATES_MAX) {
        uint32_t number = list->next - 1;
        list->next = hour->links[number].next;
        list->segment = &record->segments[hour->links[number].segment];
        list->index = number - list->segment->first_sample;
        if (!hour->is_used[number] && tl_sample(list->segment, list->index) == fingerprint)
            return true;
    }
    return false;
}
