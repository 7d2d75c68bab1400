#include "help/help.h"

#include <ctype.h>
#include <string.h>

enum {
    WIDTH = 80,
    TERM_WIDTH = 26 /* the column at which descriptions start */
};

/* Wraps words from column `indent`, which the line has reached, and ends the line. */
static void wrap(FILE *stream, const char *text, size_t indent)
{
    size_t column = indent;
    while (*text != '\0') {
        size_t size = strcspn(text, " \n");
        if (column > indent && column + 1 + size > WIDTH) {
            (void)fprintf(stream, "\n%*s", (int)indent, "");
            column = indent;
        }
        (void)fprintf(stream, "%s%.*s", column > indent ? " " : "", (int)size, text);
        column += size + (column > indent);
        if (text[size] == '\n') {
            (void)fprintf(stream, "\n\n%*s", (int)indent, "");
            column = indent;
        }
        text += size + (text[size] != '\0');
    }
    (void)fputc('\n', stream);
}

static void print_entry(FILE *stream, const char *term, const char *rest, const char *description,
                        size_t indent)
{
    int column = fprintf(stream, "  %s%s%s", term, rest ? " " : "", rest ? rest : "");
    if (column + 2 > (int)indent) {
        (void)fputc('\n', stream);
        column = 0;
    }
    (void)fprintf(stream, "%*s", (int)indent - column, "");
    wrap(stream, description, indent);
}

static void print_usage(FILE *stream, const cli_command *group, const cli_command *command)
{
    const char *operands = command->run ? command->operands : "COMMAND ...";
    (void)fprintf(stream, "Usage: %s%s%s%s\n", cli_command_path(group, command).text,
                  command->run ? " [OPTION...]" : "", operands ? " " : "",
                  operands ? operands : "");
}

static void print_commands(FILE *stream, const cli_command *group)
{
    for (size_t i = 0; cli_child_at(group, i); i++) {
        const cli_command *child = cli_child_at(group, i);
        (void)fputs(i == 0 ? "\nCommands:\n" : "", stream);
        if (group->top_level)
            print_entry(stream, child->name, NULL, child->summary, TERM_WIDTH / 2);
        else
            print_entry(stream, child->name, child->operands, child->summary, TERM_WIDTH);
    }
}

static void print_options(FILE *stream, const cli_command *command)
{
    (void)fputs("\nOptions:\n", stream);
    for (size_t i = 0; cli_option_at(command, i); i++) {
        const cli_option *option = cli_option_at(command, i);
        if (option != &cli_option_version || command->top_level)
            print_entry(stream, cli_option_label(option).text, NULL, option->help, TERM_WIDTH);
    }
}

static void print_example(FILE *stream, const cli_example *example, size_t *printed)
{
    if (example)
        (void)fprintf(stream, "%s  # %s\n  %s\n", (*printed)++ == 0 ? "\nExamples:\n" : "",
                      example->purpose, example->line);
}

static void print_examples(FILE *stream, const cli_command *command)
{
    size_t printed = 0;
    for (size_t i = 0; cli_example_at(command, i); i++)
        print_example(stream, cli_example_at(command, i), &printed);
    for (size_t i = 0; !command->top_level && cli_child_at(command, i); i++)
        print_example(stream, cli_example_at(cli_child_at(command, i), 0), &printed);
}

void cli_help_print(FILE *stream, const cli_command *group, const cli_command *command)
{
    char sentence[4 * WIDTH];
    (void)snprintf(sentence, sizeof sentence, "%c%s.", toupper((unsigned char)command->summary[0]),
                   command->summary + 1);
    print_usage(stream, group, command);
    (void)fputc('\n', stream);
    wrap(stream, sentence, 0);
    if (command->details) {
        (void)fputc('\n', stream);
        wrap(stream, command->details, 0);
    }
    print_commands(stream, command);
    print_options(stream, command);
    print_examples(stream, command);
    if (!command->run)
        (void)fprintf(stream, "\n'%s COMMAND --help' says more about each command.\n",
                      cli_command_path(group, command).text);
}

void cli_help_hint(FILE *stream, const cli_command *group, const cli_command *command)
{
    print_usage(stream, group, command);
    (void)fprintf(stream, "'%s --help' says more.\n", cli_command_path(group, command).text);
}
