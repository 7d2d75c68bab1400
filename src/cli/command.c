#include "command.h"

#include <stdio.h>
#include <string.h>

const cli_option cli_option_url = {
    .name = "url", .type = CLI_TEXT, .value = "URL", .help = "the server, as in redis://host:6379"};
const cli_option cli_option_json = {.name = "json", .help = "print JSON, one value a line"};
const cli_option cli_option_help = {.name = "help", .letter = 'h', .help = "show this help"};
const cli_option cli_option_version = {.name = "version", .help = "print the version"};

static const cli_option *const global_options[] = {&cli_option_url, &cli_option_json,
                                                   &cli_option_help, &cli_option_version, NULL};

const cli_command *cli_child_at(const cli_command *command, size_t index)
{
    if (command->top_level)
        return command->top_level[index];
    return command->subcommands && command->subcommands[index].name ? &command->subcommands[index]
                                                                    : NULL;
}

const cli_option *cli_own_option_at(const cli_command *command, size_t index)
{
    if (command->top_level)
        return global_options[index];
    return index < CLI_OPTIONS_MAX ? command->options[index] : NULL;
}

const cli_example *cli_example_at(const cli_command *command, size_t index)
{
    return index < CLI_EXAMPLES_MAX && command->examples[index].line ? &command->examples[index]
                                                                     : NULL;
}

const cli_option *cli_option_at(const cli_command *command, size_t index)
{
    size_t own = 0;
    while (!command->top_level && cli_own_option_at(command, own))
        own++;
    return index < own ? command->options[index] : global_options[index - own];
}

const cli_command *cli_child_named(const cli_command *command, const char *name)
{
    for (size_t i = 0; cli_child_at(command, i); i++) {
        if (strcmp(cli_child_at(command, i)->name, name) == 0)
            return cli_child_at(command, i);
    }
    return NULL;
}

cli_label cli_command_path(const cli_command *group, const cli_command *command)
{
    cli_label path;
    (void)snprintf(path.text, sizeof path.text, "%s%s%s%s",
                   group && !group->top_level ? "tallis " : "", group ? group->name : "",
                   group ? " " : "", command->name);
    return path;
}

cli_label cli_option_label(const cli_option *option)
{
    const char letter[] = {'-', option->letter, ',', ' ', '\0'};
    cli_label label;
    (void)snprintf(label.text, sizeof label.text, "%s--%s%s%s", option->letter ? letter : "",
                   option->name, option->value ? " " : "", option->value ? option->value : "");
    return label;
}

bool cli_choice_next(const char **at, cli_label *choice)
{
    size_t size = strcspn(*at, "|");
    (void)snprintf(choice->text, sizeof choice->text, "%.*s", (int)size, *at);
    *at += size + ((*at)[size] == '|');
    return size > 0;
}

typedef struct word {
    cli_label name;
    bool optional;
    bool repeats;
    bool starts_tail;
} word;

static bool next_word(const char **at, word *out)
{
    if (!*at || **at == '\0')
        return false;
    size_t size = strcspn(*at, " ");
    out->optional = **at == '[';
    out->repeats = memmem(*at, size, "...", 3) != NULL;
    const char *name = *at + out->optional;
    (void)snprintf(out->name.text, sizeof out->name.text, "%.*s", (int)strcspn(name, " .]"), name);
    out->starts_tail = strcmp(out->name.text, "--") == 0;
    *at += size + ((*at)[size] == ' ');
    return true;
}

cli_synopsis cli_synopsis_of(const cli_command *command)
{
    cli_synopsis synopsis = {0};
    word next;
    for (const char *at = command->operands; !synopsis.has_tail && next_word(&at, &next);) {
        if (next.starts_tail) {
            synopsis.has_tail = true;
            synopsis.needs_tail = !next.optional;
        } else {
            synopsis.min += !next.optional;
            synopsis.max = next.repeats ? SIZE_MAX : synopsis.max + 1;
        }
    }
    return synopsis;
}

cli_label cli_placeholder(const cli_command *command, bool in_tail, size_t index)
{
    bool past_dashes = false;
    word next;
    for (const char *at = command->operands; next_word(&at, &next);) {
        if (next.starts_tail)
            past_dashes = true;
        else if (past_dashes == in_tail && (next.repeats || index-- == 0))
            return next.name;
    }
    return (cli_label){""};
}

cli_type cli_operand_type(const cli_command *command, size_t index)
{
    cli_label name = cli_placeholder(command, false, index);
    if (strcmp(name.text, "N") == 0)
        return CLI_INTEGER;
    if (strcmp(name.text, "DURATION") == 0)
        return CLI_DURATION;
    return strcmp(name.text, "FILE") == 0 ? CLI_FILE : CLI_TEXT;
}
