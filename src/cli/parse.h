/* From the command line to a call. */
#ifndef CLI_PARSE_H
#define CLI_PARSE_H

#include "call.h"

/* Reads the words into a zeroed call. It reports the first mistake but reads on, so that a later
 * --json or --help still counts. Whatever the result, cli_parse_free() must follow. */
tallis_status cli_parse(cli_call *call, const cli_command *root, int count, char **words,
                        tallis_error *error);

/* Checks that the call has the operands that its synopsis asks for. */
tallis_status cli_parse_check(const cli_call *call, tallis_error *error);

void cli_parse_free(cli_call *call);

/* Describes a mistyped command as TALLIS_INVALID, and says what was probably meant. */
void cli_unknown_command(const cli_command *group, const char *word, tallis_error *error);

#endif
