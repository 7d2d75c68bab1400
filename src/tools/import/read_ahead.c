/* Reads an input on two threads, and gives its pieces in order.
 *
 * From a plain file, each thread reads a span and digests it while it is in that thread's cache.
 * The caller's does so only when the next piece is not ready. A pipe or a packed file has to be
 * read in order, so there the helper only reads. */
#include "tools/import/chunk.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/thread.h"
#include "tools/input.h"

enum {
    PAGE = 4096, /* some processors copy three times as fast to the start of one */
    READ_SIZE = 2 * TL_CHUNK_SIZE,
    HELPER_STARTS_AFTER = 1 << 20, /* bytes */

    /* The helper needs enough slots to go on with while the caller writes a batch. A piece that is
     * read in order keeps all its bytes, so only a few of those may wait at once. */
    SLOTS = 96,
    IN_ORDER_SLOTS = 8
};

typedef struct slot {
    tl_input_piece piece;
    tl_input_span span;
    tl_buffer ends; /* of the span, on either side of its body */
    bool is_ready;
} slot;

/* What a thread digests with. */
typedef struct worker {
    const tl_chunk_rules *rules;
    tl_log_reader *reader;
    char *bytes;
} worker;

typedef struct buffers {
    char caller[TL_CHUNK_SIZE];
    char helper[TL_CHUNK_SIZE];
    char in_order[IN_ORDER_SLOTS][READ_SIZE];
} buffers;

struct tl_read_ahead {
    tallis_input *input;
    const char *format;
    buffers *buffers;
    worker caller;
    uint64_t bytes_given;
    tl_thread helper;
    tl_chunk_rules helper_rules;
    tl_log_reader helper_reader;

    /* The rest is under the mutex, but for a slot that is being filled or has been given. */
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    tl_chunk_rules rules; /* as they were at the caller's latest call */
    slot slots[SLOTS];    /* a ring */
    size_t first;
    size_t count;
    bool has_given;  /* the caller is using the first slot */
    bool is_flowing; /* the latest read gave bytes, or the caller has asked for another */
    bool is_reading; /* a thread is reading in order, and has the input to itself */
    bool is_closing;
};

tl_read_ahead *tl_read_ahead_new(tallis_input *input, const tl_chunk_rules *rules,
                                 tl_log_reader *reader, const char *format)
{
    tl_read_ahead *ahead = calloc(1, sizeof *ahead);
    buffers *all = aligned_alloc(PAGE, sizeof *all);
    if (!ahead || !all) {
        free(ahead);
        free(all);
        return NULL;
    }
    ahead->input = input;
    ahead->format = format;
    ahead->buffers = all;
    ahead->caller = (worker){rules, reader, all->caller};
    return ahead;
}

static void digest_span(const tallis_input *input, slot *into, const worker *self)
{
    tl_input_piece *piece = &into->piece;
    piece->position = into->span.start + into->span.size;
    piece->result.status = tl_input_read_span(input, &into->span, self->bytes, &piece->result);
    if (piece->result.status != TALLIS_OK)
        return;
    const char *first = memchr(self->bytes, '\n', into->span.size);
    const char *last = memrchr(self->bytes, '\n', into->span.size);
    size_t start = first ? (size_t)(first + 1 - self->bytes) : 0;
    size_t end = last ? (size_t)(last + 1 - self->bytes) : 0;
    tl_chunk_digest(&piece->body, (tl_slice){self->bytes + start, end - start}, self->rules,
                    self->reader);

    into->ends.size = 0;
    tl_buffer_append(&into->ends, self->bytes, start);
    tl_buffer_append(&into->ends, self->bytes + end, into->span.size - end);
    if (into->ends.failed) {
        piece->result.status = tl_fail_memory(&piece->result);
        return;
    }
    piece->size = into->span.size;
    piece->head = (tl_slice){into->ends.data, start};
    piece->tail = tl_slice_from(tl_buffer_slice(&into->ends), start);
}

static void read_in_order(tl_read_ahead *ahead, slot *into)
{
    tl_input_piece *piece = &into->piece;
    char *bytes = ahead->buffers->in_order[(into - ahead->slots) % IN_ORDER_SLOTS];
    piece->result.status =
        tallis_input_read(ahead->input, bytes, READ_SIZE, &piece->size, &piece->result);
    piece->head = (tl_slice){bytes, piece->size};
    piece->position = tallis_input_position(ahead->input);
}

/* Fills the next slot, or else waits for a change. Either releases the mutex meanwhile. */
static void fill_or_wait(tl_read_ahead *ahead, const worker *self)
{
    slot *next = &ahead->slots[(ahead->first + ahead->count) % SLOTS];
    bool may_read = ahead->is_flowing && !ahead->is_reading && ahead->count < SLOTS;
    bool is_span = may_read && tl_input_skip(ahead->input, TL_CHUNK_SIZE, &next->span);
    if (!is_span && !(may_read && ahead->count < IN_ORDER_SLOTS)) {
        tl_cond_wait(&ahead->changed, &ahead->mutex, TL_NEVER);
        return;
    }
    ahead->count++;
    ahead->is_reading = !is_span;
    next->is_ready = false;
    next->piece.has_body = is_span;
    next->piece.size = 0;
    pthread_mutex_unlock(&ahead->mutex);
    if (is_span)
        digest_span(ahead->input, next, self);
    else
        read_in_order(ahead, next);

    pthread_mutex_lock(&ahead->mutex);
    ahead->is_reading &= is_span;
    ahead->is_flowing &= next->piece.size > 0;
    next->is_ready = true;
    pthread_cond_signal(&ahead->changed);
}

static void *help(void *argument)
{
    tl_read_ahead *ahead = argument;
    const worker self = {&ahead->helper_rules, &ahead->helper_reader, ahead->buffers->helper};
    pthread_mutex_lock(&ahead->mutex);
    while (!ahead->is_closing) {
        tl_chunk_rules_copy(&ahead->helper_rules, &ahead->rules);
        fill_or_wait(ahead, &self);
    }
    pthread_mutex_unlock(&ahead->mutex);
    return NULL;
}

/* If the helper cannot start, the caller's thread does all the work. */
static void note_given(tl_read_ahead *ahead, size_t size)
{
    bool was_short = ahead->bytes_given < HELPER_STARTS_AFTER;
    ahead->bytes_given += size;
    if (was_short && ahead->bytes_given >= HELPER_STARTS_AFTER &&
        tl_log_reader_init(&ahead->helper_reader, ahead->format, ahead->caller.reader->choice,
                           NULL) == TALLIS_OK)
        (void)tl_thread_ensure(&ahead->helper, "tallis-import", help, ahead, NULL);
}

const tl_input_piece *tl_read_ahead_next(tl_read_ahead *ahead, bool may_read)
{
    pthread_mutex_lock(&ahead->mutex);
    tl_chunk_rules_copy(&ahead->rules, ahead->caller.rules);
    ahead->first = (ahead->first + ahead->has_given) % SLOTS;
    ahead->count -= ahead->has_given;
    ahead->is_flowing = may_read && (ahead->is_flowing || ahead->count == 0);

    /* A helper that ran out of slots is woken only once half of them are free. */
    if (ahead->count == SLOTS / 2 || (ahead->count > 0 && ahead->count <= IN_ORDER_SLOTS / 2))
        pthread_cond_signal(&ahead->changed);
    const slot *first = &ahead->slots[ahead->first];
    while (ahead->count > 0 ? !first->is_ready : may_read)
        fill_or_wait(ahead, &ahead->caller);
    bool has_piece = ahead->has_given = ahead->count > 0;
    pthread_mutex_unlock(&ahead->mutex);
    note_given(ahead, has_piece ? first->piece.size : 0);
    return has_piece ? &first->piece : NULL;
}

tallis_status tl_read_ahead_reread(tl_read_ahead *ahead, tl_slice *body, tallis_error *error)
{
    const slot *given = &ahead->slots[ahead->first];
    *body = (tl_slice){ahead->caller.bytes + given->piece.head.size,
                       given->span.size - given->ends.size};
    return tl_input_read_span(ahead->input, &given->span, ahead->caller.bytes, error);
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
    for (slot *one = ahead->slots; one < ahead->slots + SLOTS; one++) {
        tl_buffer_free(&one->piece.body.digests);
        tl_buffer_free(&one->ends);
    }
    free(ahead->buffers);
    free(ahead);
}
