/* A first-in, first-out queue of ops. A zeroed one is empty. */
#ifndef TL_ENGINE_QUEUE_H
#define TL_ENGINE_QUEUE_H

#include "engine/op.h"

typedef struct tl_queue {
    tl_op *first;
    tl_op *last;
} tl_queue;

static inline void tl_queue_push(tl_queue *queue, tl_op *op)
{
    op->next = NULL;
    if (queue->first)
        queue->last->next = op;
    else
        queue->first = op;
    queue->last = op;
}

static inline void tl_queue_append(tl_queue *queue, tl_queue more)
{
    if (!more.first)
        return;
    *(queue->first ? &queue->last->next : &queue->first) = more.first;
    queue->last = more.last;
}

static inline tl_op *tl_queue_pop(tl_queue *queue)
{
    tl_op *op = queue->first;
    if (op)
        queue->first = op->next;
    return op;
}

/* Empties the queue and gives what it held. */
static inline tl_queue tl_queue_take(tl_queue *queue)
{
    tl_queue taken = *queue;
    *queue = (tl_queue){0};
    return taken;
}

#endif
