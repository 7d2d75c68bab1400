/* Which slots a primary holds, by its own account. */
#ifndef TL_TTL_CLAIMS_H
#define TL_TTL_CLAIMS_H

#include "route/link.h"
#include "route/slot.h"

enum tl_claim {
    TL_CLAIM_OWNS = 1 << 0,
    TL_CLAIM_EXPORTS = 1 << 1, /* it owns the slot, and is moving its keys away */
    TL_CLAIM_IMPORTS = 1 << 2
};

/* Starts zeroed. */
typedef struct tl_claims {
    uint8_t slots[TL_SLOTS]; /* what has held at every reading; an export, at any */
    tl_buffer latest;        /* the text of the latest reading */
    bool read;
} tl_claims;

/* Writes the one command whose reply is a reading. */
void tl_claims_ask(tl_link *link);

/* Takes in a reading. Gives TALLIS_UNAVAILABLE if the server is no longer a primary. */
tallis_status tl_claims_read(tl_claims *claims, const tl_link *link, const tl_reply *reply,
                             tallis_error *error);

void tl_claims_free(tl_claims *claims);

#endif
