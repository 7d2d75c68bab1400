/* The tables of commands, written out for people. `group` is as in cli_command_path(). */
#ifndef CLI_HELP_HELP_H
#define CLI_HELP_HELP_H

#include <stdio.h>

#include "command.h"

void cli_help_print(FILE *stream, const cli_command *group, const cli_command *command);

/* The two lines that follow a mistake: the synopsis, and where to read more. */
void cli_help_hint(FILE *stream, const cli_command *group, const cli_command *command);

/* The manual page, in roff. */
void cli_manual_print(FILE *stream, const cli_command *root);

#endif
