#include "call.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "message.h"

/* Reading a word as a value of its type. */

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

/* What the user typed. */

static const cli_value *find(const cli_call *call, const cli_option *option, size_t index)
{
    for (size_t i = 0; i < call->value_count; i++) {
        if (call->values[i].option == option && index-- == 0)
            return &call->values[i];
    }
    return NULL;
}

bool cli_given(const cli_call *call, const cli_option *option)
{
    return find(call, option, 0) != NULL;
}

const char *cli_text(const cli_call *call, const cli_option *option)
{
    return cli_text_at(call, option, 0);
}

const char *cli_text_at(const cli_call *call, const cli_option *option, size_t index)
{
    const cli_value *value = find(call, option, index);
    return value ? value->text : NULL;
}

int64_t cli_number(const cli_call *call, const cli_option *option, int64_t fallback)
{
    const cli_value *value = find(call, option, 0);
    return value ? value->number : fallback;
}

int64_t cli_operand_number(const cli_call *call, size_t index, int64_t fallback)
{
    const cli_option operand = {.type = cli_operand_type(call->command, index)};
    int64_t number = fallback;
    tallis_error impossible; /* the parser has checked the operand */
    if (index < call->operand_count)
        (void)cli_value_parse(&operand, "", call->operands[index], &number, &impossible);
    return number;
}

tallis_status cli_decrement(const cli_call *call, int64_t *delta, tallis_error *error)
{
    int64_t amount = cli_operand_number(call, 1, 1);
    if (__builtin_sub_overflow(0, amount, delta))
        return cli_fail(error, TALLIS_INVALID,
                        "the negative of %" PRId64 " does not fit in 64 bits", amount);
    return TALLIS_OK;
}

tallis_status cli_exclusive(const cli_call *call, const cli_option *one, const cli_option *other,
                            tallis_error *error)
{
    if (cli_given(call, one) && cli_given(call, other))
        return cli_fail(error, TALLIS_INVALID, "--%s and --%s cannot be used together", one->name,
                        other->name);
    return TALLIS_OK;
}

const cli_option cli_option_once = {
    .name = "once",
    .type = CLI_TEXT,
    .value = "KEY",
    .help = "apply it only once; a repeat with KEY gives the first result"};
const cli_option cli_option_once_for = {.name = "once-for",
                                        .type = CLI_PERIOD,
                                        .value = "DURATION",
                                        .help = "remember that key so long (default 24h)"};

/* The library refuses a duration that comes without a key. */
const tallis_once *cli_once(cli_call *call)
{
    if (!cli_given(call, &cli_option_once) && !cli_given(call, &cli_option_once_for))
        return NULL;
    call->once = (tallis_once){.size = sizeof call->once,
                               .key = cli_text(call, &cli_option_once),
                               .ttl_ms = cli_number(call, &cli_option_once_for, 0),
                               .replayed = &call->replayed};
    return &call->once;
}

char **cli_environment_with(const cli_variable *own, size_t count)
{
    size_t entries = count + 1;
    size_t text_size = 0;
    for (char **inherited = environ; *inherited; inherited++)
        entries++;
    for (size_t i = 0; i < count; i++)
        text_size += own[i].value ? strlen(own[i].start) + strlen(own[i].value) + 1 : 0;
    char **made = calloc(1, entries * sizeof *made + text_size);
    if (!made)
        return NULL;

    char **end = made;
    char *text = (char *)(made + entries);
    for (size_t i = 0; i < count; i++) {
        if (own[i].value) {
            *end++ = text;
            text = stpcpy(stpcpy(text, own[i].start), own[i].value) + 1;
        }
    }
    for (char **inherited = environ; *inherited; inherited++) {
        bool is_replaced = false;
        for (size_t i = 0; i < count; i++)
            is_replaced |= strncmp(*inherited, own[i].start, strlen(own[i].start)) == 0;
        if (!is_replaced)
            *end++ = *inherited;
    }
    return made;
}
