/* Reads and digests an input on two threads, and gives its pieces in order.
 *
 * The threads take turns to read, and each digests what it has read, while that is in its cache.
 * The caller's thread does so only when the next piece is not ready. */
#include "tools/import/chunk.h"

#include <sched.h>
#include <stdlib.h>

#include "base/thread.h"

enum {
    PAGE = 4096, /* some processors copy three times as fast to the start of one */

    /* The helper needs enough to go on while the caller waits for the server. */
    CALLER_SLOTS = 16,
    SLOTS = CALLER_SLOTS + 16,

    HELPER_STARTS_AFTER = 1 << 20 /* bytes */
};

#define SPIN_FOR (TL_MS / 5)

typedef struct slot {
    alignas(PAGE) char bytes[TL_CHUNK_SIZE];
    bool is_taken;
    bool is_ready;
    tl_input_piece piece;
} slot;

struct tl_read_ahead {
    slot slots[SLOTS];
    void *allocation;
    tl_read_ahead_setup setup;
    uint64_t bytes_given;
    slot *given;
    tl_thread helper;
    tl_log_reader helper_reader;

    /* These, and the slots' flags, are under the mutex. */
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    atomic_uint changes;
    slot *queue[SLOTS]; /* a ring */
    size_t first;
    size_t count;
    bool is_flowing; /* the latest read gave bytes, or the caller has asked for another */
    bool is_reading;
    bool is_closing;
};

tl_read_ahead *tl_read_ahead_new(const tl_read_ahead_setup *setup)
{
    /* Megabytes, of which a short log touches few pages. */
    char *allocation = calloc(1, sizeof(tl_read_ahead) + PAGE);
    if (!allocation)
        return NULL;
    tl_read_ahead *ahead = (void *)(allocation + PAGE - (uintptr_t)allocation % PAGE);
    ahead->allocation = allocation;
    ahead->setup = *setup;
    for (size_t i = 0; i < CALLER_SLOTS; i++)
        tl_chunk_set_rules(&ahead->slots[i].piece.chunk, setup->rules);
    return ahead;
}

static void read_piece(const tl_read_ahead_setup *setup, slot *into)
{
    tl_input_piece *piece = &into->piece;
    piece->result.status = tallis_input_read(setup->input, into->bytes, sizeof into->bytes,
                                             &piece->size, &piece->result);
    piece->position = tallis_input_position(setup->input);
    tl_lines_cut(&piece->chunk.lines, setup->rest, (tl_slice){into->bytes, piece->size});
}

/* These two need the mutex. */
static void announce_change(tl_read_ahead *ahead)
{
    ahead->changes++;
    pthread_cond_signal(&ahead->changed);
}

/* Most waits are for the other thread's read of a cached file, which takes less time than waking
 * from sleep does. A thread that is woken also tends to be moved to the other's processor. */
static void await_change(tl_read_ahead *ahead)
{
    unsigned seen = ahead->changes;
    tl_time end = ahead->is_flowing ? tl_now() + SPIN_FOR : 0;
    pthread_mutex_unlock(&ahead->mutex);
    while (ahead->changes == seen && tl_now() < end)
        sched_yield();
    pthread_mutex_lock(&ahead->mutex);
    if (ahead->changes == seen)
        tl_cond_wait(&ahead->changed, &ahead->mutex, TL_NEVER);
}

/* Fills the first free slot before `end`, or else waits for a change. Hold the mutex. */
static void fill_or_wait(tl_read_ahead *ahead, slot *next, const slot *end, tl_log_reader *reader)
{
    while (next < end && next->is_taken)
        next++;
    if (next == end || ahead->is_reading || !ahead->is_flowing) {
        await_change(ahead);
        return;
    }
    ahead->queue[(ahead->first + ahead->count++) % SLOTS] = next;
    ahead->is_reading = next->is_taken = true;
    pthread_mutex_unlock(&ahead->mutex);
    read_piece(&ahead->setup, next);

    pthread_mutex_lock(&ahead->mutex);
    ahead->is_reading = false;
    ahead->is_flowing &= next->piece.size > 0;
    announce_change(ahead);
    pthread_mutex_unlock(&ahead->mutex);
    tl_chunk_digest(&next->piece.chunk, reader);

    pthread_mutex_lock(&ahead->mutex);
    next->is_ready = true;
    announce_change(ahead);
}

static void *help(void *argument)
{
    tl_read_ahead *ahead = argument;
    pthread_mutex_lock(&ahead->mutex);
    while (!ahead->is_closing)
        fill_or_wait(ahead, ahead->slots + CALLER_SLOTS, ahead->slots + SLOTS,
                     &ahead->helper_reader);
    pthread_mutex_unlock(&ahead->mutex);
    return NULL;
}

/* If it cannot start, the caller's thread does all the work. */
static void start_helper(tl_read_ahead *ahead)
{
    const tl_read_ahead_setup *setup = &ahead->setup;
    for (size_t i = CALLER_SLOTS; i < SLOTS; i++)
        tl_chunk_set_rules(&ahead->slots[i].piece.chunk, setup->rules);
    if (tl_log_reader_init(&ahead->helper_reader, setup->format, setup->reader->choice, NULL) ==
        TALLIS_OK)
        (void)tl_thread_ensure(&ahead->helper, "tallis-import", help, ahead, NULL);
}

static void take_back(tl_read_ahead *ahead, slot *given)
{
    tl_chunk_set_rules(&given->piece.chunk, ahead->setup.rules);
    bool was_short = ahead->bytes_given < HELPER_STARTS_AFTER;
    ahead->bytes_given += given->piece.size;
    if (was_short && ahead->bytes_given >= HELPER_STARTS_AFTER)
        start_helper(ahead);
}

tl_input_piece *tl_read_ahead_next(tl_read_ahead *ahead, bool may_read)
{
    if (ahead->given)
        take_back(ahead, ahead->given);
    pthread_mutex_lock(&ahead->mutex);
    if (ahead->given)
        ahead->given->is_taken = ahead->given->is_ready = false;
    ahead->given = NULL;
    ahead->is_flowing = may_read && (ahead->is_flowing || ahead->count == 0);
    if (ahead->count > 0)
        announce_change(ahead);
    while (ahead->count > 0 ? !ahead->queue[ahead->first]->is_ready : may_read)
        fill_or_wait(ahead, ahead->slots, ahead->slots + CALLER_SLOTS, ahead->setup.reader);
    if (ahead->count > 0) {
        ahead->given = ahead->queue[ahead->first];
        ahead->first = (ahead->first + 1) % SLOTS;
        ahead->count--;
    }
    pthread_mutex_unlock(&ahead->mutex);
    return ahead->given ? &ahead->given->piece : NULL;
}

void tl_read_ahead_free(tl_read_ahead *ahead)
{
    if (!ahead)
        return;
    pthread_mutex_lock(&ahead->mutex);
    ahead->is_closing = true;
    announce_change(ahead);
    pthread_mutex_unlock(&ahead->mutex);
    tl_thread_join(&ahead->helper);
    for (size_t i = 0; i < SLOTS; i++)
        tl_buffer_free(&ahead->slots[i].piece.chunk.digests);
    free(ahead->allocation);
}
