/* What Tallis knows of Redis's commands: where their keys are, and which it must refuse.
 *
 * The server could be asked, but that would put a round trip before a command's first use, which
 * later calls would overtake, and an ACL may forbid the question.
 */
#ifndef TL_COMMAND_CATALOGUE_H
#define TL_COMMAND_CATALOGUE_H

#include <tallis/command.h>

#include "base/error.h"

/* The words `first`, `first + step` and so on, short of `end`. */
typedef struct tl_key_range {
    size_t first;
    size_t end;
    size_t step;
} tl_key_range;

typedef enum tl_key_clauses {
    TL_NO_CLAUSES,
    TL_SORT_CLAUSES, /* BY, GET and STORE */
    TL_GEO_CLAUSES   /* STORE and STOREDIST */
} tl_key_clauses;

typedef struct tl_entry {
    bool known;
    bool runs_script;
    bool leading_key; /* word 1 is a key, besides those of the range */
    tl_key_range keys;
    tl_key_clauses clauses; /* which name more keys, from word `clauses_from` on */
    size_t clauses_from;
} tl_entry;

typedef enum tl_word_role {
    TL_WORD_PLAIN,
    TL_WORD_KEY,
    TL_WORD_KEY_PATTERN /* takes the prefix, but is in no one slot */
} tl_word_role;

static inline tl_slice tl_word_at(tallis_words words, size_t index)
{
    if (index >= words.count || !words.items[index])
        return tl_text("");
    const char *item = words.items[index];
    return words.sizes ? (tl_slice){item, words.sizes[index]} : tl_text(item);
}

/* Describes a command of at least one word, or refuses it with the reason. */
tallis_status tl_catalogue_find(tallis_words command, tl_entry *entry, tallis_error *error);

/* Ask for each word in turn: the entry keeps its place among the clauses. */
tl_word_role tl_entry_role(tl_entry *entry, tallis_words command, size_t index);

#endif
