#include "suggest.h"

#include <ctype.h>
#include <string.h>

#include "message.h"
#include "tree.h"

enum {
    WORD_MAX = 32,
    QUOTE_MAX = 64
};

typedef struct guess {
    const char *typed;
    size_t size;
    const char *best;
    size_t distance; /* that a name has to beat */
} guess;

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* The edits that turn one word into the other, where swapping two neighbours is one. */
static size_t edit_distance(const char *a, size_t a_size, const char *b, size_t b_size)
{
    size_t cost[WORD_MAX + 1][WORD_MAX + 1] = {{0}};
    for (size_t i = 0; i <= a_size; i++) {
        for (size_t j = 0; j <= b_size; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            bool differ = tolower((unsigned char)a[i - 1]) != b[j - 1];
            cost[i][j] =
                smaller(cost[i - 1][j - 1] + differ, smaller(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = smaller(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[a_size][b_size];
}

static guess start_guess(const char *typed, size_t size)
{
    return (guess){.typed = typed, .size = smaller(size, WORD_MAX), .distance = size < 5 ? 2 : 3};
}

static void consider(guess *so_far, const char *name)
{
    size_t size = strnlen(name, WORD_MAX);
    size_t distance = edit_distance(so_far->typed, so_far->size, name, size);
    size_t shared = smaller(size, so_far->size);
    if (shared >= 3 && strncmp(so_far->typed, name, shared) == 0)
        distance = smaller(distance, 1);
    if (distance < so_far->distance) {
        so_far->best = name;
        so_far->distance = distance;
    }
}

int cli_quotable(const char *word)
{
    const char *scheme_end = strstr(word, "://");
    size_t size = scheme_end ? (size_t)(scheme_end - word) + strlen("://") : strlen(word);
    return (int)smaller(size, QUOTE_MAX);
}

void cli_unknown_command(const cli_command *group, const char *word, tallis_error *error)
{
    guess meant = start_guess(word, strlen(word));
    for (size_t i = 0; cli_child_at(group, i); i++)
        consider(&meant, cli_child_at(group, i)->name);
    cli_error_set(error, TALLIS_INVALID, "unknown command '%.*s'", cli_quotable(word), word);
    if (meant.best)
        cli_error_set(error, TALLIS_INVALID, "%s; did you mean '%s'?", error->message, meant.best);
}

void cli_unknown_option(const cli_command *command, const char *word, tallis_error *error)
{
    const char *name = word + strspn(word, "-");
    guess meant = start_guess(name, strcspn(name, "="));
    for (size_t i = 0; cli_option_at(command, i); i++)
        consider(&meant, cli_option_at(command, i)->name);
    int shown = (int)smaller(strcspn(word, "="), (size_t)cli_quotable(word));
    if (meant.best)
        cli_error_set(error, TALLIS_INVALID, "unknown option '%.*s'; did you mean '--%s'?", shown,
                      word, meant.best);
    else
        cli_error_set(error, TALLIS_INVALID,
                      "unknown option '%.*s'; if it is a value, put -- before it", shown, word);
}
