/* Reads and digests an input on two threads, and gives its pieces in order.
 *
 * From a plain file, each thread reads a piece and digests it while it is in that thread's cache.
 * The caller's does so only when the next piece is not ready. A pipe or a packed file has to be
 * read in order, so there the helper reads and the caller digests. */
#include "tools/import/chunk.h"

#include <stdlib.h>

#include "base/thread.h"
#include "tools/input.h"

enum {
    PAGE = 4096, /* some processors copy three times as fast to the start of one */

    /* The helper needs enough to go on while the caller waits for the server. */
    CALLER_SLOTS = 16,
    SLOTS = CALLER_SLOTS + 16,

    HELPER_STARTS_AFTER = 1 << 20 /* bytes */
};

typedef struct slot {
    alignas(PAGE) char bytes[TL_CHUNK_SIZE];
    bool is_taken;
    bool is_ready;
    bool is_digested;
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
        tl_chunk_set_rules(&ahead->slots[i].piece.body, setup->rules);
    return ahead;
}

static void digest(slot *filled, tl_log_reader *reader)
{
    tl_chunk_digest(&filled->piece.body, tl_piece_body(filled->piece.text), reader);
    filled->is_digested = true;
}

/* These three are called with the mutex, and release it meanwhile. */

static void read_span(tl_read_ahead *ahead, slot *into, const tl_input_span *span,
                      tl_log_reader *reader)
{
    tl_input_piece *piece = &into->piece;
    pthread_mutex_unlock(&ahead->mutex);
    piece->result.status =
        tl_input_read_span(ahead->setup.input, span, into->bytes, &piece->result);
    piece->text = (tl_slice){into->bytes, piece->result.status == TALLIS_OK ? span->size : 0};
    piece->position = span->start + span->size;
    digest(into, reader);
    pthread_mutex_lock(&ahead->mutex);
}

static void read_in_order(tl_read_ahead *ahead, slot *into)
{
    tl_input_piece *piece = &into->piece;
    ahead->is_reading = true;
    pthread_mutex_unlock(&ahead->mutex);
    piece->text = (tl_slice){into->bytes, 0};
    piece->result.status = tallis_input_read(ahead->setup.input, into->bytes, sizeof into->bytes,
                                             &piece->text.size, &piece->result);
    piece->position = tallis_input_position(ahead->setup.input);
    into->is_digested = false;
    pthread_mutex_lock(&ahead->mutex);
    ahead->is_reading = false;
    ahead->is_flowing &= piece->text.size > 0;
}

/* Fills the first free slot before `end`, or else waits for a change. */
static void fill_or_wait(tl_read_ahead *ahead, slot *next, const slot *end, tl_log_reader *reader)
{
    while (next < end && next->is_taken)
        next++;
    if (next == end || ahead->is_reading || !ahead->is_flowing) {
        tl_cond_wait(&ahead->changed, &ahead->mutex, TL_NEVER);
        return;
    }
    ahead->queue[(ahead->first + ahead->count++) % SLOTS] = next;
    next->is_taken = true;
    tl_input_span span;
    if (tl_input_skip(ahead->setup.input, sizeof next->bytes, &span))
        read_span(ahead, next, &span, reader);
    else
        read_in_order(ahead, next);
    next->is_ready = true;
    pthread_cond_signal(&ahead->changed);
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
        tl_chunk_set_rules(&ahead->slots[i].piece.body, setup->rules);
    if (tl_log_reader_init(&ahead->helper_reader, setup->format, setup->reader->choice, NULL) ==
        TALLIS_OK)
        (void)tl_thread_ensure(&ahead->helper, "tallis-import", help, ahead, NULL);
}

static void take_back(tl_read_ahead *ahead, slot *given)
{
    tl_chunk_set_rules(&given->piece.body, ahead->setup.rules);
    bool was_short = ahead->bytes_given < HELPER_STARTS_AFTER;
    ahead->bytes_given += given->piece.text.size;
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
        pthread_cond_signal(&ahead->changed);
    while (ahead->count > 0 ? !ahead->queue[ahead->first]->is_ready : may_read)
        fill_or_wait(ahead, ahead->slots, ahead->slots + CALLER_SLOTS, ahead->setup.reader);
    if (ahead->count > 0) {
        ahead->given = ahead->queue[ahead->first];
        ahead->first = (ahead->first + 1) % SLOTS;
        ahead->count--;
    }
    pthread_mutex_unlock(&ahead->mutex);
    if (ahead->given && !ahead->given->is_digested)
        digest(ahead->given, ahead->setup.reader);
    return ahead->given ? &ahead->given->piece : NULL;
}

void tl_read_ahead_free(tl_read_ahead *ahead)
{
    if (!ahead)
        return;
    pthread_mutex_lock(&ahead->mutex);
    ahead->is_closing = true;
    pthread_cond_signal(&ahead->changed);
    pthread_mutex_unlock(&ahead->mutex);
    tl_thread_join(&ahead->helper);
    for (size_t i = 0; i < SLOTS; i++)
        tl_buffer_free(&ahead->slots[i].piece.body.digests);
    free(ahead->allocation);
}
