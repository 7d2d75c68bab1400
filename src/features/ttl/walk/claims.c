#include "features/ttl/walk/claims.h"

#include "base/number.h"
#include "net/resp.h"

/* A line of CLUSTER NODES has an id, an address, flags, five more fields and then the slots. */
enum {
    FIELDS_BEFORE_FLAGS = 2,
    FIELDS_AFTER_FLAGS = 5
};

void tl_claims_ask(tl_link *link)
{
    if (link->facts.cluster)
        TL_RESP_COMMAND(&link->connection->out, "CLUSTER", "NODES");
    else
        TL_RESP_COMMAND(&link->connection->out, "HELLO", "2");
}

static void skip_fields(tl_slice *line, int count)
{
    while (count-- > 0)
        tl_slice_cut(line, ' ');
}

/* Finds the slots on the server's own line. Returns false unless it is a primary. */
static bool own_slots(tl_slice nodes, tl_slice *slots)
{
    while (nodes.size > 0) {
        *slots = tl_slice_cut(&nodes, '\n');
        skip_fields(slots, FIELDS_BEFORE_FLAGS);
        tl_slice flags = tl_slice_cut(slots, ' ');
        if (tl_slice_has(flags, "myself")) {
            skip_fields(slots, FIELDS_AFTER_FLAGS);
            return tl_slice_has(flags, "master");
        }
    }
    return false;
}

/* An entry is SLOT, FIRST-LAST, [SLOT->-NODE] or [SLOT-<-NODE]. */
static void read_entry(uint8_t *slots, tl_slice entry)
{
    bool moving = tl_slice_skip(&entry, "[");
    int64_t first = 0;
    if (!tl_int_parse(tl_slice_cut(&entry, '-'), &first) || first >= TL_SLOTS)
        return;
    if (moving) {
        slots[first] |= tl_slice_skip(&entry, ">") ? TL_CLAIM_EXPORTS : TL_CLAIM_IMPORTS;
        return;
    }
    int64_t last = 0;
    if (!tl_int_parse(entry, &last))
        last = first;
    for (int64_t slot = first; slot <= last && slot < TL_SLOTS; slot++)
        slots[slot] |= TL_CLAIM_OWNS;
}

/* An import that has ended in ownership has lost no key on the way. */
static uint8_t lasting(uint8_t before, uint8_t now)
{
    if (now & TL_CLAIM_OWNS)
        return before ? before | (now & TL_CLAIM_EXPORTS) : 0;
    return before & now & TL_CLAIM_IMPORTS;
}

static void narrow(tl_claims *claims, tl_slice entries)
{
    uint8_t now[TL_SLOTS] = {0};
    while (entries.size > 0)
        read_entry(now, tl_slice_cut(&entries, ' '));
    for (size_t slot = 0; slot < TL_SLOTS; slot++)
        claims->slots[slot] = claims->read ? lasting(claims->slots[slot], now[slot]) : now[slot];
    claims->read = true;
}

tallis_status tl_claims_read(tl_claims *claims, const tl_link *link, const tl_reply *reply,
                             tallis_error *error)
{
    if (tl_reply_is_error(reply))
        return tl_link_refusal(reply, link->facts.cluster ? "CLUSTER NODES" : "HELLO", error);
    tl_slice entries = tl_text("0");
    bool primary = link->facts.cluster
                       ? own_slots(tl_reply_text(reply), &entries)
                       : tl_slice_is(tl_reply_text(tl_reply_field(reply, "role")), "master");
    if (!primary)
        return tl_fail(error, TALLIS_UNAVAILABLE, "it is no longer a primary");
    if (claims->read && tl_slice_equal(entries, tl_buffer_slice(&claims->latest)))
        return TALLIS_OK;

    narrow(claims, entries);
    tl_buffer_clear(&claims->latest);
    tl_buffer_put(&claims->latest, entries);
    return claims->latest.failed ? tl_fail_memory(error) : TALLIS_OK;
}

void tl_claims_free(tl_claims *claims)
{
    tl_buffer_free(&claims->latest);
}
