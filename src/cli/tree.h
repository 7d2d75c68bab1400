/* Finding one's way around the tables of commands. */
#ifndef CLI_TREE_H
#define CLI_TREE_H

#include "command.h"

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
