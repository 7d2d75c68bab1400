/* Reading a word of the command line as a value of its type. */
#ifndef CLI_VALUE_H
#define CLI_VALUE_H

#include "command.h"

/* `what` names the word in an error, as "--ttl" or "N" does. */
tallis_status cli_value_parse(const cli_option *option, const char *what, const char *text,
                              int64_t *number, tallis_error *error);

#endif
