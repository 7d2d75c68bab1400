/* What a client has taken from one sequence, against which it checks each new reply.
 *
 * Draws run in the order of their tickets, but after a retry their replies may arrive in any order.
 * So a reply is not compared with the highest number so far: its numbers must lie above those of
 * every earlier draw that has been answered, and below those of every later one.
 *
 * Only the driver uses a ledger. A zeroed one is empty.
 */
#ifndef TL_SEQ_LEDGER_H
#define TL_SEQ_LEDGER_H

#include "base/buffer.h"
#include "base/clock.h"

typedef struct tl_seq_ledger {
    bool has_taken;
    int64_t highest;  /* of the numbers taken, if there are any */
    uint64_t tickets; /* the latest one given out */
    uint64_t settled; /* the latest whose numbers were accepted */
    tl_buffer draws;  /* that have not been answered */
} tl_seq_ledger;

typedef enum tl_seq_verdict {
    TL_SEQ_NEWEST,    /* the numbers are above all that came before */
    TL_SEQ_OVERTAKEN, /* they are sound, but higher ones may have been issued meanwhile */
    TL_SEQ_REPEATED   /* the stored value fell, and they must not be issued */
} tl_seq_verdict;

/* The least that the key may hold. */
static inline int64_t tl_seq_ledger_least(const tl_seq_ledger *ledger)
{
    return ledger->has_taken ? ledger->highest : INT64_MIN;
}

/* Notes a draw that reserves `spare` numbers for later. Gives its ticket, or 0 without memory. */
uint64_t tl_seq_ledger_open(tl_seq_ledger *ledger, int64_t spare, tl_time deadline);

/* The spare numbers of all the draws that may yet be answered. */
int64_t tl_seq_ledger_expected(const tl_seq_ledger *ledger);

/* Judges a draw that moved the key from `before` to `after`, and forgets it. */
tl_seq_verdict tl_seq_ledger_settle(tl_seq_ledger *ledger, uint64_t ticket, int64_t before,
                                    int64_t after);

/* Forgets a draw that took nothing. */
void tl_seq_ledger_cancel(tl_seq_ledger *ledger, uint64_t ticket);

/* Has every draw that is under way count as overtaken. */
void tl_seq_ledger_overtake(tl_seq_ledger *ledger);

void tl_seq_ledger_free(tl_seq_ledger *ledger);

#endif
