#include "features/seq/ledger.h"

/* A draw that fails is never answered. It is forgotten this long after its deadline. */
#define GRACE TL_SECOND

typedef struct draw {
    uint64_t ticket;
    int64_t least; /* bounds on the key's value before and after it */
    int64_t most;
    int64_t spare;
    tl_time deadline;
} draw;

static draw *draws_of(const tl_seq_ledger *ledger)
{
    return (draw *)(void *)ledger->draws.data;
}

static size_t count_of(const tl_seq_ledger *ledger)
{
    return ledger->draws.size / sizeof(draw);
}

static void remove_at(tl_seq_ledger *ledger, size_t index)
{
    draws_of(ledger)[index] = draws_of(ledger)[count_of(ledger) - 1];
    ledger->draws.size -= sizeof(draw);
}

/* A draw that has been forgotten gets the strictest bounds. */
static draw take(tl_seq_ledger *ledger, uint64_t ticket)
{
    for (size_t i = 0; i < count_of(ledger); i++) {
        draw found = draws_of(ledger)[i];
        if (found.ticket == ticket) {
            remove_at(ledger, i);
            return found;
        }
    }
    return (draw){.least = tl_seq_ledger_least(ledger), .most = INT64_MAX};
}

uint64_t tl_seq_ledger_open(tl_seq_ledger *ledger, int64_t spare, tl_time deadline)
{
    tl_time now = tl_now();
    for (size_t i = count_of(ledger); i > 0; i--) {
        if (draws_of(ledger)[i - 1].deadline + GRACE < now)
            remove_at(ledger, i - 1);
    }
    ledger->draws.failed = false;
    draw opened = {++ledger->tickets, tl_seq_ledger_least(ledger), INT64_MAX, spare, deadline};
    tl_buffer_append(&ledger->draws, &opened, sizeof opened);
    return ledger->draws.failed ? 0 : opened.ticket;
}

int64_t tl_seq_ledger_expected(const tl_seq_ledger *ledger)
{
    int64_t spare = 0;
    for (size_t i = 0; i < count_of(ledger); i++)
        spare += draws_of(ledger)[i].spare;
    return spare;
}

tl_seq_verdict tl_seq_ledger_settle(tl_seq_ledger *ledger, uint64_t ticket, int64_t before,
                                    int64_t after)
{
    draw own = take(ledger, ticket);
    if (before < own.least || after > own.most)
        return TL_SEQ_REPEATED;

    for (size_t i = 0; i < count_of(ledger); i++) {
        draw *other = &draws_of(ledger)[i];
        if (other->ticket < ticket)
            other->most = TL_MIN(other->most, before);
        else
            other->least = TL_MAX(other->least, after);
    }
    ledger->highest = TL_MAX(tl_seq_ledger_least(ledger), after);
    ledger->has_taken = true;
    if (ticket <= ledger->settled)
        return TL_SEQ_OVERTAKEN;
    ledger->settled = ticket;
    return TL_SEQ_NEWEST;
}

void tl_seq_ledger_cancel(tl_seq_ledger *ledger, uint64_t ticket)
{
    take(ledger, ticket);
}

void tl_seq_ledger_overtake(tl_seq_ledger *ledger)
{
    ledger->settled = ledger->tickets;
}

void tl_seq_ledger_free(tl_seq_ledger *ledger)
{
    tl_buffer_free(&ledger->draws);
}
