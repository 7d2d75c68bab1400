/* A *chunk* is some whole lines of a log. Most of an import's work is to *digest* them: to read,
 * filter and hash each line. That takes little from the chunks before, so two threads share it. */
#ifndef TL_IMPORT_CHUNK_H
#define TL_IMPORT_CHUNK_H

#include <tallis/input.h>

#include "tools/import/reader.h"

enum {
    TL_CHUNK_SIZE =
        128 << 10, /* stays in the processor's cache between the kernel and the reader */

    TL_SHOWN_LINE_MAX = 160,

    /* Looking for a forwarded address takes a whole line, so after the first few most are not. */
    TL_FIRST_VIEWS_EXAMINED = 256
};

/* A fingerprint is never 0, and is little-endian in memory as on the server. Half of it depends
 * only on the line's start and time, so a line that is half written can be compared too. */
typedef uint32_t tl_fingerprint;

/* What is left of a line that is a view. */
typedef struct tl_digest {
    int64_t time_s;
    uint64_t request; /* a hash of all but the time */
    uint32_t micros;
    tl_fingerprint fingerprint;
    tl_cell visitor;
    uint32_t index; /* among the chunk's lines */
    uint32_t count; /* of the requests that it stands for */
    bool is_local;  /* its time has no offset */
    bool is_sample; /* it is examined for a forwarded address, wherever in the log it is */
    bool ignores_forwarded;
} tl_digest;

/* All that digesting needs to know of the import and of the log so far. */
typedef struct tl_chunk_rules {
    const char *host;
    uint64_t exclude;
    bool is_early;          /* the chunk may have some of the log's first views */
    bool is_open;           /* it is the log's last line, which has no line end */
    uint32_t latest_fields; /* that the view before it had */
    tl_held_line columns;   /* the names in the latest "#Fields:" line */
} tl_chunk_rules;

void tl_chunk_rules_copy(tl_chunk_rules *to, const tl_chunk_rules *from);

/* A chunk once it is digested, which no longer needs its text. Start with it zeroed. */
typedef struct tl_chunk {
    tl_buffer digests;
    uint64_t lines_ended;          /* as an editor would count them */
    tallis_visits_totals left_out; /* its first unreadable line is numbered within the chunk */
    char first_unreadable[TL_SHOWN_LINE_MAX + 1];
    bool lacks_host;        /* that line had all else */
    uint32_t latest_fields; /* of its last view, or 0 */

    /* The rules that its views depend on. */
    uint64_t exclude;
    uint64_t columns_hash;
    bool changes_columns;
} tl_chunk;

static inline const tl_digest *tl_chunk_digests(const tl_chunk *chunk)
{
    return (const void *)tl_buffer_slice(&chunk->digests).data;
}

static inline size_t tl_chunk_views(const tl_chunk *chunk)
{
    return chunk->digests.size / sizeof(tl_digest);
}

/* Afterwards the reader has the columns that hold at the end of `text`, which is whole lines. */
void tl_chunk_digest(tl_chunk *chunk, tl_slice text, const tl_chunk_rules *rules,
                     tl_log_reader *reader);

/* Whether digesting the chunk by these rules would give the same, and leave them as they are. */
bool tl_chunk_fits(const tl_chunk *chunk, const tl_chunk_rules *rules);

void tl_totals_add(tallis_visits_totals *sum, const tallis_visits_totals *more);

/* Reading an input's chunks ahead of their turn (read_ahead.c) */

typedef struct tl_read_ahead tl_read_ahead;

/* What one read of the input gave. Its *body* is whole lines that are digested already, and its
 * *head* and *tail* are the bytes on either side of those. A piece with no body is all head. */
typedef struct tl_input_piece {
    tallis_error result; /* as from tallis_input_read() */
    size_t size;
    uint64_t position; /* of the input afterwards */
    bool has_body;
    tl_slice head;
    tl_chunk body; /* digested by rules that may be out of date */
    tl_slice tail;
} tl_input_piece;

/* It borrows its arguments until it is freed, and uses `rules` and `reader` only during a call.
 * `format` is that reader's. Gives NULL if there is no memory. */
tl_read_ahead *tl_read_ahead_new(tallis_input *input, const tl_chunk_rules *rules,
                                 tl_log_reader *reader, const char *format);

/* Gives the next piece, which lasts until the next call. An empty piece that is no failure means
 * that the input had no more when it was read, which may be long ago. Nothing then reads the input
 * until the next call. Without `may_read` this gives only what is read already, and then NULL. */
const tl_input_piece *tl_read_ahead_next(tl_read_ahead *ahead, bool may_read);

/* Gives the text of the latest piece's body. */
tallis_status tl_read_ahead_reread(tl_read_ahead *ahead, tl_slice *body, tallis_error *error);

void tl_read_ahead_free(tl_read_ahead *ahead); /* accepts NULL */

#endif
