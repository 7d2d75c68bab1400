/* A progress bar on stderr, if that is a terminal. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <tallis/common.h>

typedef struct cli_progress {
    const char *label;
    const char *unit;
    int64_t next_draw_ms;
    bool visible;
} cli_progress;

/* Borrows both strings. `unit` is a plural such as "keys", or NULL for bytes. */
cli_progress cli_progress_start(const char *label, const char *unit);

/* Cheap, since it draws at most ten times a second. With a `total` of 0 it shows only `done`. */
void cli_progress_update(cli_progress *progress, uint64_t done, uint64_t total);

/* Erases the bar. */
void cli_progress_end(cli_progress *progress);

/* Clears the line for a message, if a bar is on it. The caller has locked stderr. */
void cli_progress_erase(void);

#endif
