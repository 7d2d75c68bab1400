/* A thread that hears of every write to a queue on one primary, and tells the pool.
 *
 * It uses the server's key tracking in broadcast mode. Unlike XREAD BLOCK, that covers queues in
 * any slot and queues that do not exist yet, and unlike a channel it asks nothing of producers.
 */
#ifndef TL_EVENT_LOOKOUT_H
#define TL_EVENT_LOOKOUT_H

#include "features/event/pool.h"
#include "net/address.h"

/* What lookouts share with their owner. */
typedef struct tl_lookout_post {
    tl_pool *pool;
    tl_buffer stem;          /* what the names of the queues that matter start with */
    int bell;                /* rung when one starts or ceases to listen */
    atomic_size_t listening; /* how many are */
    atomic_bool refused;     /* a server has said no, and the log has been told */
} tl_lookout_post;

typedef struct tl_lookout tl_lookout;
struct tl_lookout {
    tl_lookout_post *post;
    tl_address address;
    int stop; /* a bell */
    pthread_t thread;
    tl_lookout *next;
};

/* Gives NULL if the process lacks the resources. */
tl_lookout *tl_lookout_start(tl_lookout_post *post, const tl_address *address);

void tl_lookout_stop(tl_lookout *lookout);

#endif
