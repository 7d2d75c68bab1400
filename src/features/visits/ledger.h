/* The ledger: what a site remembers of the logs that it has counted.
 *
 * Logs that might be one another form a family. Each *branch* of a family is a log that is not the
 * start of any other, and has been counted in full. So a log that a branch starts with adds
 * nothing, one that starts with a branch extends it, and any other becomes a new branch. The counts
 * then do not depend on the order of the imports, or on how they overlap.
 *
 * A branch grows by *spans* of lines. A span may touch more hours than one script should write, so
 * it is written in order of time, in parts, each of which moves the branch's cursor in the same
 * step. Any import that has the span's lines can finish it.
 */
#ifndef TL_VISITS_LEDGER_H
#define TL_VISITS_LEDGER_H

#include "features/visits/trail.h"

/* A branch's latest span. */
typedef struct tl_span {
    tl_point from;
    tl_point to;
    bool whole; /* the branch is new, so the views of the lines up to `from` are part of it too */
    int64_t cursor; /* the order of the first entry that is not yet written */
} tl_span;

enum {
    TL_CURSOR_DONE = 0,
    TL_CURSOR_START = 1
};

typedef struct tl_branch {
    tl_span span;
    tl_buffer marks;
} tl_branch;

/* One family, as last read or written. It may be out of date, which the next write finds out. */
typedef struct tl_ledger {
    tl_branch *branches;
    size_t count;
} tl_ledger;

/* What an import should do next. */
typedef struct tl_verdict {
    int64_t counted; /* a position up to which some branch has all the trail's lines */
    bool must_write;
    size_t branch; /* the ledger's count, for a new one */
    tl_span span;
} tl_verdict;

tl_verdict tl_ledger_judge(const tl_ledger *ledger, const tl_trail *trail);

/* Sets a branch, or adds one if `index` is the count. Returns false when out of memory. */
bool tl_ledger_set(tl_ledger *ledger, size_t index, const tl_span *span, tl_slice marks);

void tl_ledger_clear(tl_ledger *ledger);

/* A span as stored: seven decimal numbers with spaces between them. The last is the cursor. */
typedef struct tl_span_text {
    char text[7 * sizeof "-9223372036854775808"];
    size_t size;
    size_t cursor_at;
} tl_span_text;

tl_span_text tl_span_show(const tl_span *span);
bool tl_span_parse(tl_slice text, tl_span *span);

#endif
