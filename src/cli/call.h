/* One run of a command: what the user typed, and the client. */
#ifndef CLI_CALL_H
#define CLI_CALL_H

#include <tallis/client.h>
#include <tallis/once.h>

#include "command.h"

enum cli_exit {
    CLI_EXIT_DONE = 0,
    CLI_EXIT_NO = 1,      /* also from TALLIS_NOT_FOUND, TALLIS_CONFLICT and TALLIS_TIMED_OUT */
    CLI_EXIT_USAGE = 2,   /* from TALLIS_INVALID */
    CLI_EXIT_FAILED = 3,  /* from any other failure */
    CLI_EXIT_UNKNOWN = 4, /* from TALLIS_OUTCOME_UNKNOWN, or a failure after `has_written` */
    CLI_EXIT_CANNOT_RUN = 126, /* these two are a shell's, for a user's command */
    CLI_EXIT_NO_PROGRAM = 127,
    CLI_EXIT_SIGNALLED = 128 /* plus the signal that stopped the work */
};

typedef struct cli_value {
    const cli_option *option;
    const char *text;
    int64_t number;
} cli_value;

struct cli_call {
    const cli_command *root;
    const cli_command *group; /* that holds `command`; NULL for the root itself */
    const cli_command *command;

    const char **operands;
    size_t operand_count;
    char **tail; /* the words after "--" if the synopsis has one; always ends with NULL */
    size_t tail_count;
    cli_value *values; /* the options, in the order given */
    size_t value_count;

    bool json;
    bool terminal;         /* whether stdout is one */
    tallis_client *client; /* closed after `run`, and a failure to flush then fails the command */
    const char *url;       /* that the client was opened with; NULL for the local server */

    /* A command sets this to answer no without a message, or to choose a failure's code itself. */
    int exit_code;

    /* A command that writes in steps sets this after the first, so that no later failure reads as
     * "not applied". */
    bool has_written;

    tallis_once once; /* filled in by cli_once() */
    bool replayed;

    int output_errno; /* of the first write to stdout that failed */
};

bool cli_given(const cli_call *call, const cli_option *option);

/* The option's value, or NULL. */
const char *cli_text(const cli_call *call, const cli_option *option);

/* For an option that repeats: its value at `index`, or NULL past the last. */
const char *cli_text_at(const cli_call *call, const cli_option *option, size_t index);

/* The number of an integer, a duration or a choice. */
int64_t cli_number(const cli_call *call, const cli_option *option, int64_t fallback);

/* The number of an operand called N or DURATION. */
int64_t cli_operand_number(const cli_call *call, size_t index, int64_t fallback);

/* For a `decr`: the negative of the operand N that follows the name, or -1. */
tallis_status cli_decrement(const cli_call *call, int64_t *delta, tallis_error *error);

/* For a command that lists these two options: its once key, or NULL if neither was given. With one,
 * each object of JSON that is printed gains the field "replayed". */
extern const cli_option cli_option_once, cli_option_once_for;
const tallis_once *cli_once(cli_call *call);

/* Refuses two options that were both given. */
tallis_status cli_exclusive(const cli_call *call, const cli_option *one, const cli_option *other,
                            tallis_error *error);

/* Reads an optional sign and decimal digits. `what` names the text in an error. */
tallis_status cli_integer_parse(const char *text, const char *what, int64_t *number,
                                tallis_error *error);

/* Reads a word as a value of the option's type. `what` names the word in an error, as "--ttl" or
 * "N" does. */
tallis_status cli_value_parse(const cli_option *option, const char *what, const char *text,
                              int64_t *number, tallis_error *error);

typedef struct cli_variable {
    const char *start; /* its name and the = */
    const char *value; /* NULL leaves it unset */
} cli_variable;

/* Gives the environment for a user's command: ours, with these variables in place of any by their
 * names. It is a copy, since the library's threads may be reading ours. It is one allocation, or
 * NULL if there is no memory. */
char **cli_environment_with(const cli_variable *own, size_t count);

/* Opens call->client, unless it is open, for a CLI_OFFLINE command, which thus checks its input
 * before any server is reached or started. Warnings from the client go to stderr. */
tallis_status cli_connect(cli_call *call, tallis_error *error);

/* The same, but a server that is down fails the first call rather than this one. */
tallis_status cli_connect_lazily(cli_call *call, tallis_error *error);

#endif
