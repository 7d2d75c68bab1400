/* What the files of users' commands share. */
#ifndef TL_COMMAND_COMMAND_H
#define TL_COMMAND_COMMAND_H

#include <stdatomic.h>
#include <tallis/command.h>

#include "base/error.h"
#include "engine/op.h"
#include "net/reply.h"
#include "runtime/call.h"

/* What Tallis knows of Redis's commands: where their keys are, and which it must refuse.
 *
 * The server could be asked, but that would put a round trip before a command's first use, which
 * later calls would overtake, and an ACL may forbid the question.
 */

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

typedef enum tl_effect {
    TL_MAY_WRITE,
    TL_ONLY_READS,
    TL_CHANGES_NO_DATA /* though it may change the server, as CONFIG SET does */
} tl_effect;

typedef struct tl_entry {
    bool known;
    tl_effect effect;
    bool runs_script;
    bool publishes;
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

/* Ask for each word in turn: the entry keeps its position among the clauses. */
tl_word_role tl_entry_role(tl_entry *entry, tallis_words command, size_t index);

/* Turning a user's words into the bytes of a request, with the prefix on its keys. */

typedef struct tl_draft {
    tallis_client *client;
    tallis_command_options options;
    tl_buffer body;
    size_t words;
    size_t bytes;
    size_t commands;
    bool runs_script;
    bool publishes;
    tl_effect effect; /* of its last command */

    bool has_key;
    tl_buffer key; /* the first, which decides the route */
    tl_key_list other_keys;
    tl_buffer scratch;

    /* With a once key, a script's keys and arguments as command_once.lua takes them. */
    tl_key_list script_keys;
    tl_buffer script_arguments;
} tl_draft;

/* Free the draft whether or not this succeeds. */
tallis_status tl_draft_init(tl_draft *draft, tallis_client *client,
                            const tallis_command_options *options, tallis_error *error);

void tl_draft_free(tl_draft *draft);

tallis_status tl_draft_add_command(tl_draft *draft, tallis_words command, tallis_error *error);

/* Adds what follows the script in an EVAL. */
tallis_status tl_draft_add_operands(tl_draft *draft, tallis_words keys, tallis_words arguments,
                                    tallis_error *error);

/* Settles the route, and checks that there was memory for everything. */
tallis_status tl_draft_finish(tl_draft *draft, tallis_error *error);

/* A user's script, shared by the calls that run it. */

enum {
    TL_SHA1_DIGITS = 40
};

struct tallis_script {
    atomic_size_t holders;

    /* Hints, which only save a round trip. */
    _Atomic uint64_t servers; /* that have run it, as a bit chosen by each one's replication id */
    atomic_bool uncheckable;  /* a server would not say whether it has the script */

    char sha1[TL_SHA1_DIGITS + 1];
    size_t size;
    char source[];
};

/* Replies as users see them. */

/* Shows `part`, which is `whole` or lies within it. The result takes over `whole`, unless it is
 * NULL for lack of memory. */
tallis_reply *tl_result_new(tl_reply *whole, const tl_reply *part);

#endif
