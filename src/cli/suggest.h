/* Errors for mistyped words, which say what was probably meant. */
#ifndef CLI_SUGGEST_H
#define CLI_SUGGEST_H

#include "command.h"

/* Each describes the failure, whose status is TALLIS_INVALID. */
void cli_unknown_command(const cli_command *group, const char *word, tallis_error *error);
void cli_unknown_option(const cli_command *command, const char *word, tallis_error *error);

/* How much of a stray word an error may quote: a URL is cut before any password. */
int cli_quotable(const char *word);

#endif
