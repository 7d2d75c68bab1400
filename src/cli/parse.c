#include "parse.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "message.h"

/* Errors for mistyped words, which say what was probably meant. */

enum {
    WORD_MAX = 32,
    QUOTE_MAX = 64
};

typedef struct guess {
    const char *typed;
    size_t size;
    const char *best;
    size_t distance; /* that a name has to beat */
} guess;

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* The edits that turn one word into the other, where swapping two neighbours is one. */
static size_t edit_distance(const char *a, size_t a_size, const char *b, size_t b_size)
{
    size_t cost[WORD_MAX + 1][WORD_MAX + 1] = {{0}};
    for (size_t i = 0; i <= a_size; i++) {
        for (size_t j = 0; j <= b_size; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            bool differ = tolower((unsigned char)a[i - 1]) != b[j - 1];
            cost[i][j] =
                smaller(cost[i - 1][j - 1] + differ, smaller(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = smaller(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[a_size][b_size];
}

static guess start_guess(const char *typed, size_t size)
{
    return (guess){.typed = typed, .size = smaller(size, WORD_MAX), .distance = size < 5 ? 2 : 3};
}

static void consider(guess *so_far, const char *name)
{
    size_t size = strnlen(name, WORD_MAX);
    size_t distance = edit_distance(so_far->typed, so_far->size, name, size);
    size_t shared = smaller(size, so_far->size);
    if (shared >= 3 && strncmp(so_far->typed, name, shared) == 0)
        distance = smaller(distance, 1);
    if (distance < so_far->distance) {
        so_far->best = name;
        so_far->distance = distance;
    }
}

/* How much of a stray word an error may quote: a URL is cut before any password. */
static int quotable(const char *word)
{
    const char *scheme_end = strstr(word, "://");
    size_t size = scheme_end ? (size_t)(scheme_end - word) + strlen("://") : strlen(word);
    return (int)smaller(size, QUOTE_MAX);
}

void cli_unknown_command(const cli_command *group, const char *word, tallis_error *error)
{
    guess meant = start_guess(word, strlen(word));
    for (size_t i = 0; cli_child_at(group, i); i++)
        consider(&meant, cli_child_at(group, i)->name);
    cli_error_set(error, TALLIS_INVALID, "unknown command '%.*s'", quotable(word), word);
    if (meant.best)
        cli_error_set(error, TALLIS_INVALID, "%s; did you mean '%s'?", error->message, meant.best);
}

static void unknown_option(const cli_command *command, const char *word, tallis_error *error)
{
    const char *name = word + strspn(word, "-");
    guess meant = start_guess(name, strcspn(name, "="));
    for (size_t i = 0; cli_option_at(command, i); i++)
        consider(&meant, cli_option_at(command, i)->name);
    int shown = (int)smaller(strcspn(word, "="), (size_t)quotable(word));
    if (meant.best)
        cli_error_set(error, TALLIS_INVALID, "unknown option '%.*s'; did you mean '--%s'?", shown,
                      word, meant.best);
    else
        cli_error_set(error, TALLIS_INVALID,
                      "unknown option '%.*s'; if it is a value, put -- before it", shown, word);
}

/* Reading the command line. */

enum {
    TABLE_SIZE = 2 * CLI_OPTIONS_MAX + 1,
    FIRST_LONG = 256 /* getopt_long() returns this plus a long option's index */
};

/* A command's options as getopt_long() wants them. */
typedef struct getopt_table {
    struct option longs[TABLE_SIZE];
    char shorts[2 * TABLE_SIZE + 1];
} getopt_table;

static void fill_table(getopt_table *table, const cli_command *command)
{
    *table = (getopt_table){.shorts = "+:"};
    size_t end = strlen(table->shorts);
    for (size_t i = 0; cli_option_at(command, i); i++) {
        const cli_option *option = cli_option_at(command, i);
        bool flag = option->type == CLI_FLAG;
        table->longs[i] = (struct option){.name = option->name,
                                          .has_arg = flag ? no_argument : required_argument,
                                          .val = FIRST_LONG + (int)i};
        if (option->letter)
            table->shorts[end++] = option->letter;
        if (option->letter && !flag)
            table->shorts[end++] = ':';
    }
}

static const cli_option *option_of(const cli_command *command, int code)
{
    for (size_t i = 0; code != 0 && cli_option_at(command, i); i++) {
        if (code == FIRST_LONG + (int)i || code == cli_option_at(command, i)->letter)
            return cli_option_at(command, i);
    }
    return NULL;
}

static tallis_status add_value(cli_call *call, const cli_option *option, const char *text,
                               tallis_error *error)
{
    cli_label what;
    (void)snprintf(what.text, sizeof what.text, "--%s", option->name);
    if (cli_given(call, option) && option->type == CLI_FLAG)
        return TALLIS_OK;
    if (cli_given(call, option) && !option->repeats)
        return cli_fail(error, TALLIS_INVALID, "%s is given twice", what.text);
    cli_value *value = &call->values[call->value_count++];
    *value = (cli_value){.option = option, .text = text};
    return cli_value_parse(option, what.text, text, &value->number, error);
}

static tallis_status read_option(cli_call *call, int count, char **words, tallis_error *error)
{
    const char *word = words[optind];
    getopt_table table;
    fill_table(&table, call->command);
    int code = getopt_long(count, words, table.shorts, table.longs, NULL);
    const cli_option *option = option_of(call->command, code == '?' || code == ':' ? optopt : code);
    if (!option) {
        unknown_option(call->command, word, error);
        return TALLIS_INVALID;
    }
    if (code == ':')
        return cli_fail(error, TALLIS_INVALID, "--%s needs a value: %s", option->name,
                        option->value);
    if (code == '?')
        return cli_fail(error, TALLIS_INVALID, "--%s takes no value", option->name);
    return add_value(call, option, optarg, error);
}

/* A word is a subcommand until a command that runs has been reached, and an operand after. */
static tallis_status read_word(cli_call *call, const char *word, tallis_error *error)
{
    const cli_command *child = call->operand_count ? NULL : cli_child_named(call->command, word);
    if (child) {
        call->group = call->command;
        call->command = child;
        return TALLIS_OK;
    }
    call->operands[call->operand_count++] = word;
    if (call->command->run)
        return TALLIS_OK;
    cli_unknown_command(call->command, word, error);
    return TALLIS_INVALID;
}

/* After "--" come the tail, or else operands. Operands that start with a dash can precede a tail
 * too, as in `lock run -- -name -- command`. */
static void read_rest(cli_call *call, char **rest, size_t count)
{
    cli_synopsis synopsis = cli_synopsis_of(call->command);
    size_t operands = synopsis.has_tail ? 0 : count;
    if (synopsis.has_tail && call->operand_count < synopsis.min) {
        while (operands < count && strcmp(rest[operands], "--") != 0)
            operands++;
        if (operands == count && synopsis.needs_tail)
            operands = 0;
    }
    for (size_t i = 0; i < operands; i++)
        call->operands[call->operand_count++] = rest[i];
    size_t taken = operands + (operands > 0 && operands < count);
    call->tail = rest + taken;
    call->tail_count = count - taken;
}

static bool is_option(const char *word)
{
    return word[0] == '-' && word[1] != '\0' && !isdigit((unsigned char)word[1]);
}

/* As with flock, a command that must follow the operands needs no "--" before it. */
static bool starts_tail(const cli_call *call, const char *word)
{
    if (!call->command->run || call->operand_count == 0 || is_option(word))
        return false;
    cli_synopsis synopsis = cli_synopsis_of(call->command);
    return synopsis.needs_tail && call->operand_count == synopsis.max;
}

tallis_status cli_parse(cli_call *call, const cli_command *root, int count, char **words,
                        tallis_error *error)
{
    call->command = call->root = root;
    call->tail = words + count;
    call->operands = calloc((size_t)count + 1, sizeof *call->operands);
    /* Flags can share a word, but each is kept once. */
    call->values = calloc((size_t)count + TABLE_SIZE, sizeof *call->values);
    if (!call->operands || !call->values)
        return cli_fail_memory(error);

    tallis_status status = TALLIS_OK;
    while (optind < count && strcmp(words[optind], "--") != 0 &&
           !starts_tail(call, words[optind])) {
        tallis_error later;
        tallis_error *into = status == TALLIS_OK ? error : &later;
        tallis_status step = is_option(words[optind]) ? read_option(call, count, words, into)
                                                      : read_word(call, words[optind++], into);
        status = status == TALLIS_OK ? step : status;
    }
    int rest = optind + (optind < count && strcmp(words[optind], "--") == 0);
    if (optind < count)
        read_rest(call, words + rest, (size_t)(count - rest));
    call->json = cli_given(call, &cli_option_json);
    return status;
}

static tallis_status check_shape(const cli_call *call, tallis_error *error)
{
    cli_synopsis synopsis = cli_synopsis_of(call->command);
    if (call->operand_count < synopsis.min)
        return cli_fail(error, TALLIS_INVALID, "%s is missing",
                        cli_placeholder(call->command, false, call->operand_count).text);
    if (synopsis.needs_tail && call->tail_count == 0)
        return cli_fail(error, TALLIS_INVALID, "%s is missing; it goes after --",
                        cli_placeholder(call->command, true, 0).text);
    if (call->operand_count > synopsis.max) {
        const char *extra = call->operands[synopsis.max];
        return cli_fail(error, TALLIS_INVALID, "unexpected argument '%.*s'", quotable(extra),
                        extra);
    }
    return TALLIS_OK;
}

tallis_status cli_parse_check(const cli_call *call, tallis_error *error)
{
    tallis_status status = check_shape(call, error);
    for (size_t i = 0; status == TALLIS_OK && i < call->operand_count; i++) {
        const cli_option operand = {.type = cli_operand_type(call->command, i)};
        int64_t number = 0;
        status = cli_value_parse(&operand, cli_placeholder(call->command, false, i).text,
                                 call->operands[i], &number, error);
    }
    return status;
}

void cli_parse_free(cli_call *call)
{
    free(call->operands);
    free(call->values);
}
