/* The shells' completion scripts ask this command, so they never fall behind the tables. */
#include "cli.h"

#include <ctype.h>
#include <string.h>

/* What the words before the cursor amount to. */
typedef struct position {
    const cli_command *command;
    const cli_option *awaiting; /* its value */
    size_t operands;
    size_t after_dashes; /* the words since "--", which counts as one */
    bool topic;          /* naming a command for `help` */
} position;

static const cli_option *option_named(const cli_command *command, const char *word)
{
    for (size_t i = 0; cli_option_at(command, i); i++) {
        const cli_option *option = cli_option_at(command, i);
        if (word[1] == '-' ? strcmp(word + 2, option->name) == 0
                           : word[strlen(word) - 1] == option->letter)
            return option;
    }
    return NULL;
}

static void advance(position *at, const char *word)
{
    const cli_command *child = cli_child_named(at->command, word);
    if (at->awaiting) {
        at->awaiting = strcmp(word, "=") == 0 ? at->awaiting : NULL; /* bash splits words at = */
    } else if (at->after_dashes > 0 || strcmp(word, "--") == 0) {
        at->after_dashes++;
    } else if (word[0] == '-' && word[1] != '\0' && !isdigit((unsigned char)word[1])) {
        const cli_option *option = option_named(at->command, word);
        at->awaiting = option && option->type != CLI_FLAG ? option : NULL;
    } else if (child && !at->topic && strcmp(word, "help") == 0) {
        at->topic = true;
    } else if (child) {
        at->command = child;
    } else {
        at->operands++;
    }
}

static void offer(cli_call *call, const char *typed, const char *word, const char *description)
{
    if (strncmp(word, typed, strlen(typed)) == 0)
        cli_printf(call, "%s:%s\n", word, description);
}

static void offer_values(cli_call *call, const char *typed, const cli_option *option)
{
    cli_label choice;
    if (option->type == CLI_FILE)
        cli_printf(call, ":files\n");
    for (const char *at = option->value;
         option->type == CLI_CHOICE && cli_choice_next(&at, &choice);)
        offer(call, typed, choice.text, option->help);
}

static void offer_options(cli_call *call, const char *typed, const cli_command *command)
{
    for (size_t i = 0; cli_option_at(command, i); i++) {
        cli_label word;
        (void)snprintf(word.text, sizeof word.text, "--%s", cli_option_at(command, i)->name);
        offer(call, typed, word.text, cli_option_at(command, i)->help);
    }
}

static void offer_operands(cli_call *call, const char *typed, const position *at)
{
    for (size_t i = 0; cli_child_at(at->command, i); i++)
        offer(call, typed, cli_child_at(at->command, i)->name,
              cli_child_at(at->command, i)->summary);
    if (!at->topic && cli_operand_type(at->command, at->operands) == CLI_FILE)
        cli_printf(call, ":files\n");
}

static tallis_status run_complete(cli_call *call, tallis_error *error)
{
    (void)error;
    position at = {.command = call->root};
    for (size_t i = 0; i + 1 < call->tail_count; i++)
        advance(&at, call->tail[i]);
    const char *typed = call->tail[call->tail_count - 1];
    if (at.awaiting) {
        offer_values(call, typed, at.awaiting);
    } else if (at.after_dashes > 0) {
        cli_label expected = cli_placeholder(at.command, true, at.after_dashes - 1);
        cli_printf(call, strcmp(expected.text, "COMMAND") == 0 ? ":commands\n" : ":files\n");
    } else if (typed[0] == '-') {
        offer_options(call, typed, at.command);
    } else {
        offer_operands(call, typed, &at);
    }
    return TALLIS_OK;
}

const cli_command cli_command_complete = {
    .name = "complete",
    .summary = "list the ways to finish a command line, for bash and zsh",
    .details = "The last WORD is the unfinished one. Each line is a word, a colon and its meaning; "
               ":files and :commands leave the choice to the shell.",
    .examples = {{"see what Tab would offer", "tallis complete -- counter in"}},
    .operands = "-- WORD...",
    .flags = CLI_OFFLINE | CLI_READ_ONLY,
    .run = run_complete,
};
