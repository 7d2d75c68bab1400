/* A primary as the engine sees it: its connection, what waits for it and what it still owes. */
#ifndef TL_ENGINE_CORE_NODE_H
#define TL_ENGINE_CORE_NODE_H

#include "engine/core/errand.h"
#include "engine/queue.h"

enum {
    TL_SCRIPTS_MAX = 32 /* more than the library has */
};

typedef enum tl_expected {
    TL_EXPECT_BATCH,
    TL_EXPECT_ASKING,
    TL_EXPECT_WAIT,
    TL_EXPECT_FACTS
} tl_expected;

/* Something that was sent, and the replies that it is due. */
typedef struct tl_expectation {
    tl_expected what;
    bool ends_round;
    size_t replies;
    tl_batch *batch;
    tl_time sent_at;
} tl_expectation;

struct tl_node {
    tl_address address;
    tl_node *prev;
    tl_node *next;
    bool mapped;              /* it is in the engine's map, or a redirect led to it */
    unsigned mapped_replicas; /* as the map has it */
    tl_queue waiting;
    tl_track pinned; /* for ops that name it */

    tl_link link;
    tl_errand errand;
    bool dialled;         /* at least once */
    bool lost;            /* a connection was, and has not been replaced */
    bool retiring;        /* it goes once its replies are in, which show what did not run */
    tallis_error trouble; /* the latest thing to go wrong, until something succeeds */

    tl_buffer expectations; /* oldest first, from `answered` on */
    size_t answered;
    tl_buffer replies; /* those that have come for the oldest */
    size_t rounds;     /* in flight */
    bool round_open;
    uint64_t moved;   /* the connection's count, when it was last seen to change */
    tl_time moved_at; /* or when a reply became due, if that is later */

    const tl_script *loaded[TL_SCRIPTS_MAX]; /* those that this connection has sent */

    tl_time inspect_at;
    unsigned required;     /* replicas that a write waits for */
    unsigned acknowledged; /* as many as the last WAIT found */
    bool lowered;          /* writes have gone on without some */
    tl_time raises_at;     /* when they may wait for those again */
    bool needs_wait;       /* the open round has a write that waits */
    tl_time unconfirmed_since;
    tl_buffer confirming; /* the batches that the next WAIT's reply settles */
};

tl_node *tl_node_find(const tl_engine *engine, const tl_address *address);

/* Finds the node or adds it. NULL if there is no memory. */
tl_node *tl_node_get(tl_engine *engine, const tl_address *address);

/* No op or batch may be waiting for it, and its errand is over or cancelled. */
void tl_node_free(tl_engine *engine, tl_node *node);

/* Takes over a new connection, in place of any that it has. */
void tl_node_connect(tl_engine *engine, tl_node *node, tl_link *link);

/* Closes the connection, and parks or fails the batches that were on it. */
TL_PRINTF(3, 4) void tl_node_disconnect(tl_engine *engine, tl_node *node, const char *format, ...);

/* Takes in the result of the node's errand, if it has ended. */
void tl_node_collect(tl_engine *engine, tl_node *node);

/* Dials if the node is wanted, and gives up on a connection that has fallen silent. */
void tl_node_tend(tl_engine *engine, tl_node *node);

/* Records that replies are due. If there is no memory it returns false, and the connection fails at
 * its next flush. */
bool tl_node_expect(tl_engine *engine, tl_node *node, tl_expected what, size_t replies,
                    tl_batch *batch);

static inline bool tl_node_is_usable(const tl_node *node)
{
    return node->link.connection && !node->retiring;
}

static inline size_t tl_node_owed(const tl_node *node)
{
    return node->expectations.size / sizeof(tl_expectation) - node->answered;
}

/* Counts from the oldest. */
static inline tl_expectation *tl_node_expectation(const tl_node *node, size_t index)
{
    return (tl_expectation *)(void *)node->expectations.data + node->answered + index;
}

/* Forgets the oldest expectation. */
void tl_node_answered(tl_node *node);

#endif
