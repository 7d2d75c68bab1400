#include "value.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "call.h"
#include "message.h"
#include "tree.h"

tallis_status cli_integer_parse(const char *text, const char *what, int64_t *number,
                                tallis_error *error)
{
    const char *digits = text + (text[0] == '-' || text[0] == '+');
    if (*digits == '\0' || digits[strspn(digits, "0123456789")] != '\0')
        return cli_fail(error, TALLIS_INVALID, "%s must be a whole number, not '%.64s'", what,
                        text);
    errno = 0;
    *number = strtoll(text, NULL, 10);
    if (errno == ERANGE)
        return cli_fail(error, TALLIS_INVALID, "%s must fit in 64 bits, and %.64s does not", what,
                        text);
    return TALLIS_OK;
}

static tallis_status parse_choice(const char *choices, const char *what, const char *text,
                                  int64_t *number, tallis_error *error)
{
    cli_label choice;
    *number = 0;
    for (const char *at = choices; cli_choice_next(&at, &choice); ++*number) {
        if (strcmp(choice.text, text) == 0)
            return TALLIS_OK;
    }
    return cli_fail(error, TALLIS_INVALID, "%s must be one of %s, not '%.64s'", what, choices,
                    text);
}

static tallis_status check_range(const cli_option *option, const char *what, int64_t number,
                                 tallis_error *error)
{
    if (option->type == CLI_NATURAL && number < 0)
        return cli_fail(error, TALLIS_INVALID, "%s must not be negative", what);
    if ((option->type == CLI_POSITIVE || option->type == CLI_PERIOD) && number <= 0)
        return cli_fail(error, TALLIS_INVALID, "%s must be above 0", what);
    bool timed = option->type == CLI_DURATION || option->type == CLI_PERIOD;
    if (option->max != 0 && number > option->max)
        return cli_fail(error, TALLIS_INVALID, "%s must be at most %" PRId64 "%s", what,
                        option->max, timed ? "ms" : "");
    return TALLIS_OK;
}

tallis_status cli_value_parse(const cli_option *option, const char *what, const char *text,
                              int64_t *number, tallis_error *error)
{
    switch (option->type) {
    case CLI_FLAG:
    case CLI_TEXT:
    case CLI_FILE:
        return TALLIS_OK;
    case CLI_CHOICE:
        return parse_choice(option->value, what, text, number, error);
    case CLI_INTEGER:
    case CLI_NATURAL:
    case CLI_POSITIVE:
        if (cli_integer_parse(text, what, number, error) != TALLIS_OK)
            return TALLIS_INVALID;
        break;
    case CLI_DURATION:
    case CLI_PERIOD:
        if (tallis_duration_parse(text, number, error) != TALLIS_OK)
            return cli_fail(error, TALLIS_INVALID, "%s: %s", what, error->message);
        break;
    }
    return check_range(option, what, *number, error);
}
