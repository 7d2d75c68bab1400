#include "features/visits/ledger.h"

#include <stdlib.h>

#include "base/number.h"

typedef enum relation {
    APART,  /* the log and the branch differ */
    BEHIND, /* the log is, so far, the start of the branch */
    REACHED /* the log starts with the branch */
} relation;

/* Sets *counted to a position up to which the branch has counted the log, unless they are apart. */
static relation compare(const tl_branch *branch, const tl_trail *trail, int64_t *counted)
{
    const tl_span *span = &branch->span;
    int64_t end = tl_trail_end(trail);
    bool pending = span->cursor != TL_CURSOR_DONE;

    /* Another branch has the log's lines up to the base, and no branch is the start of another. */
    if (span->to.position < trail->base)
        return APART;
    *counted =
        tl_trail_agrees(trail, tl_buffer_slice(&branch->marks), TL_MIN(end, span->to.position - 1));
    if (*counted < 0)
        return APART;
    if (span->to.position <= end) {
        *counted = pending ? span->from.position : span->to.position;
        return tl_trail_passes(trail, span->to) ? REACHED : APART;
    }

    /* The lines of a pending span stay in the window, in case this import has to finish it. */
    if (pending && span->from.position <= end) {
        *counted = span->from.position;
        if (*counted >= trail->base && !tl_trail_passes(trail, span->from))
            return APART;
    }
    return BEHIND;
}

static tl_span span_from(const tl_trail *trail, int64_t position, bool whole)
{
    return (tl_span){.from = tl_trail_point(trail, position),
                     .to = tl_trail_point(trail, tl_trail_end(trail)),
                     .whole = whole,
                     .cursor = TL_CURSOR_START};
}

tl_verdict tl_ledger_judge(const tl_ledger *ledger, const tl_trail *trail)
{
    tl_verdict verdict = {.counted = trail->base, .branch = ledger->count};
    const tl_span *reached = NULL;
    bool behind = false;
    for (size_t i = 0; i < ledger->count; i++) {
        const tl_span *span = &ledger->branches[i].span;
        int64_t counted = 0;
        relation found = compare(&ledger->branches[i], trail, &counted);
        if (found != APART)
            verdict.counted = TL_MAX(verdict.counted, counted);
        behind |= found == BEHIND;
        if (found == REACHED && (!reached || span->to.position > reached->to.position)) {
            reached = span;
            verdict.branch = i;
        }
    }

    if (behind)
        return verdict;
    if (!reached)
        verdict.span = span_from(trail, trail->base, true);
    else if (reached->cursor != TL_CURSOR_DONE)
        verdict.span = *reached;
    else
        verdict.span = span_from(trail, reached->to.position, false);
    verdict.must_write = verdict.span.to.position > verdict.span.from.position;
    return verdict;
}

bool tl_ledger_set(tl_ledger *ledger, size_t index, const tl_span *span, tl_slice marks)
{
    if (index == ledger->count) {
        tl_branch *branches = reallocarray(ledger->branches, index + 1, sizeof *branches);
        if (!branches)
            return false;
        ledger->branches = branches;
        branches[ledger->count++] = (tl_branch){0};
    }
    tl_branch *branch = &ledger->branches[index];
    branch->span = *span;
    tl_buffer_clear(&branch->marks);
    tl_buffer_put(&branch->marks, marks);
    return !branch->marks.failed;
}

void tl_ledger_clear(tl_ledger *ledger)
{
    for (size_t i = 0; i < ledger->count; i++)
        tl_buffer_free(&ledger->branches[i].marks);
    free(ledger->branches);
    *ledger = (tl_ledger){0};
}

tl_span_text tl_span_show(const tl_span *span)
{
    const int64_t numbers[] = {span->from.position, (int64_t)span->from.digest,
                               span->to.position,   (int64_t)span->to.digest,
                               span->to.open,       span->whole,
                               span->cursor};
    tl_span_text shown = {0};
    for (size_t i = 0; i < TL_COUNT(numbers); i++) {
        tl_digits digits;
        tl_slice number = tl_int_format(numbers[i], &digits);
        if (i > 0)
            shown.text[shown.size++] = ' ';
        shown.cursor_at = shown.size;
        memcpy(shown.text + shown.size, number.data, number.size);
        shown.size += number.size;
    }
    return shown;
}

bool tl_span_parse(tl_slice text, tl_span *span)
{
    int64_t numbers[7];
    tl_slice rest = text;
    for (size_t i = 0; i < TL_COUNT(numbers); i++) {
        if (!tl_int_parse(tl_slice_cut(&rest, ' '), &numbers[i]))
            return false;
    }
    *span = (tl_span){.from = {numbers[0], (uint64_t)numbers[1], false},
                      .to = {numbers[2], (uint64_t)numbers[3], numbers[4] != 0},
                      .whole = numbers[5] != 0,
                      .cursor = numbers[6]};

    /* A write compares the stored text with what this span shows as. */
    tl_span_text shown = tl_span_show(span);
    return tl_slice_equal(text, (tl_slice){shown.text, shown.size}) && numbers[0] >= 0 &&
           numbers[2] > numbers[0] && numbers[2] - numbers[0] <= TL_WINDOW_LINES;
}
