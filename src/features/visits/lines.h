/* Splits a log into lines, in constant memory, wherever its pieces happen to end.
 *
 * A line ends at LF, CR or CRLF, or at the NULs that a crash or a truncation leaves. It comes with
 * no byte order mark and no blanks around it, and blank lines are left out.
 */
#ifndef TL_VISITS_LINES_H
#define TL_VISITS_LINES_H

#include "base/bytes.h"

/* The rest of a longer line is ignored. Stored fingerprints depend on this. */
enum {
    TL_LINE_MAX = 1 << 16
};

/* Start with it zeroed. */
typedef struct tl_lines {
    uint64_t number; /* of the latest line given, from 1 */
    uint64_t ended;  /* lines so far, as an editor would count them */
    bool after_cr;

    /* The rest of the piece, and where its next CR and NUL are, or its end. */
    const char *at;
    const char *end;
    const char *next_cr;
    const char *next_nul;
    const char *next_lf;

    size_t held; /* bytes of a line that began in an earlier piece */
    char hold[TL_LINE_MAX];
} tl_lines;

/* Borrows the next piece, until tl_lines_next() returns false. */
void tl_lines_feed(tl_lines *lines, tl_slice piece);

/* The next whole line, which lasts until the next call. */
bool tl_lines_next(tl_lines *lines, tl_slice *line);

/* At the end of the log: a last line that had no line end, if there is one. */
bool tl_lines_last(tl_lines *lines, tl_slice *line);

#endif
