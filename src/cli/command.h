/* Commands as data. The parser, the help, the manual page and completion all read these tables.
 *
 * commands/NAME.c defines `const cli_command cli_command_NAME`, and the build lists it.
 */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include <tallis/common.h>

#define CLI_COUNT(array) (sizeof(array) / sizeof(array)[0])

enum {
    CLI_OPTIONS_MAX = 16,
    CLI_EXAMPLES_MAX = 6
};

typedef struct cli_call cli_call;

/* The parser checks each value against its type, so a command gets only good ones. */
typedef enum cli_type {
    CLI_FLAG,
    CLI_TEXT,
    CLI_FILE,     /* text that completes as a file name */
    CLI_CHOICE,   /* one of the words in `value`, as in "hour|day"; its number is its position */
    CLI_INTEGER,  /* any int64_t */
    CLI_NATURAL,  /* 0 or more */
    CLI_POSITIVE, /* 1 or more */
    CLI_DURATION, /* its number is in milliseconds, and may be 0 */
    CLI_PERIOD    /* a duration above 0 */
} cli_type;

typedef struct cli_option {
    const char *name; /* without its dashes */
    char letter;      /* of the short form, if it has one */
    cli_type type;
    const char *value; /* the placeholder in the help, such as "N" */
    const char *help;  /* a phrase with no capital or full stop */
    int64_t max;       /* of its number; 0 means no limit */
    bool repeats;      /* otherwise a second value is an error */
} cli_option;

typedef struct cli_example {
    const char *purpose; /* a phrase, like an option's help */
    const char *line;    /* as typed in a shell */
} cli_example;

enum cli_command_flags {
    CLI_READ_ONLY = 1 << 0, /* changes nothing, so losing its output leaves no outcome unknown */
    CLI_OFFLINE = 1 << 1    /* starts with no client, and calls cli_connect() if it needs one */
};

/* Either a group, which has `subcommands`, or a command that runs. */
typedef struct cli_command cli_command;
struct cli_command {
    const char *name;
    const char *summary; /* a phrase, like an option's help */
    const char *details; /* sentences, with "\n" between paragraphs; may be NULL */
    cli_example examples[CLI_EXAMPLES_MAX]; /* a group's help also shows each subcommand's first */

    const cli_command *subcommands; /* ends with {0} */

    /* Only in the *root*, the group of all commands, whose options are the global ones. */
    const cli_command *const *top_level; /* ends with NULL */

    /* The synopsis, which the parser enforces: "NAME [N]", "DEST SOURCE...", "FILE [KEY...]
     * [-- ARG...]", "NAME -- COMMAND [ARG...]". An operand called N is a CLI_INTEGER, one called
     * DURATION is a CLI_DURATION, and FILE and COMMAND complete as such. NULL means none. */
    const char *operands;
    const cli_option *options[CLI_OPTIONS_MAX];
    unsigned flags;
    int failure_exit; /* if not 0, the exit code of every failure, bad usage included */

    /* A failure is printed, as JSON too under --json, and its status decides the exit code. */
    tallis_status (*run)(cli_call *call, tallis_error *error);
};

extern const cli_option cli_option_url;
extern const cli_option cli_option_json;
extern const cli_option cli_option_help;
extern const cli_option cli_option_version;

/* Finding one's way around the tables. */

/* These return NULL past the last. */
const cli_command *cli_child_at(const cli_command *command, size_t index);
const cli_option *cli_own_option_at(const cli_command *command, size_t index);
const cli_example *cli_example_at(const cli_command *command, size_t index);

/* The command's own options, and then the global ones. */
const cli_option *cli_option_at(const cli_command *command, size_t index);

const cli_command *cli_child_named(const cli_command *command, const char *name);

typedef struct cli_label {
    char text[128];
} cli_label;

/* Such as "tallis counter get". `group` holds `command`, and is NULL for the root. */
cli_label cli_command_path(const cli_command *group, const cli_command *command);

/* Such as "-w, --wait DURATION". */
cli_label cli_option_label(const cli_option *option);

/* Steps *at through the words of a CLI_CHOICE's value. Returns false after the last. */
bool cli_choice_next(const char **at, cli_label *choice);

/* What a command's synopsis allows. */
typedef struct cli_synopsis {
    size_t min;
    size_t max;
    bool has_tail;
    bool needs_tail;
} cli_synopsis;

cli_synopsis cli_synopsis_of(const cli_command *command);

/* The placeholder, such as "NAME", of an operand or of a word of the tail; empty if it has none. */
cli_label cli_placeholder(const cli_command *command, bool in_tail, size_t index);

cli_type cli_operand_type(const cli_command *command, size_t index);

#endif
