#include "help/help.h"

#include <ctype.h>

static const struct {
    const char *name;
    const char *meaning;
} variables[] = {
    {"TALLIS_URL, REDIS_URL", "the server, if there is no --url; the first that is set counts"},
    {"TALLIS_USER, TALLIS_PASSWORD, TALLIS_SENTINEL_PASSWORD",
     "credentials for a URL that has none"},
    {"TALLIS_PASSWORD_FILE", "a file that holds the password, which may change meanwhile"},
    {"XDG_STATE_HOME", "where the local server keeps its directory; ~/.local/state by default"},
    {"NO_COLOR", "if set, bars have no colour"},
};

/* Writes text that roff prints as it stands, so that examples can be pasted. */
static void put(FILE *stream, const char *text)
{
    static const char *const escapes[] = {
        ['\\'] = "\\e",  ['-'] = "\\-",   ['\''] = "\\(aq", ['"'] = "\\(dq",
        ['`'] = "\\(ga", ['^'] = "\\(ha", ['~'] = "\\(ti",  ['\n'] = "\n.PP\n\\&"};
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at < CLI_COUNT(escapes) && escapes[*at])
            (void)fputs(escapes[*at], stream);
        else
            (void)fputc(*at, stream);
    }
}

static void put_line(FILE *stream, const char *before, const char *text, const char *after)
{
    (void)fputs(before, stream);
    put(stream, text);
    (void)fprintf(stream, "%s\n", after);
}

static void print_entry(FILE *stream, const char *term, const char *description)
{
    put_line(stream, ".TP\n\\fB", term, "\\fR");
    put_line(stream, "\\&", description, "");
}

static void print_options(FILE *stream, const cli_command *command)
{
    for (size_t i = 0; cli_own_option_at(command, i); i++) {
        const cli_option *option = cli_own_option_at(command, i);
        print_entry(stream, cli_option_label(option).text, option->help);
    }
}

static void print_examples(FILE *stream, const cli_command *command)
{
    for (size_t i = 0; cli_example_at(command, i); i++) {
        put_line(stream, ".IP\n.EX\n# ", command->examples[i].purpose, "");
        put_line(stream, "\\&", command->examples[i].line, "\n.EE");
    }
}

static void print_command(FILE *stream, const cli_command *group, const cli_command *command)
{
    (void)fprintf(stream, ".SS %s", cli_command_path(group, command).text);
    put_line(stream, command->operands ? " " : "", command->operands ? command->operands : "", "");
    (void)fputc(toupper((unsigned char)command->summary[0]), stream);
    put_line(stream, "", command->summary + 1, ".");
    if (command->details)
        put_line(stream, "\\&", command->details, "");
    print_options(stream, command);
    print_examples(stream, command);
}

void cli_manual_print(FILE *stream, const cli_command *root)
{
    (void)fprintf(stream, ".TH TALLIS 1 \"\" \"Tallis %s\" \"User Commands\"\n.nh\n.ad l\n",
                  tallis_version());
    put_line(stream, ".SH NAME\ntallis \\- ", root->summary, "");
    (void)fputs(".SH SYNOPSIS\n.B tallis\n[OPTION...] COMMAND ...\n", stream);
    put_line(stream, ".SH DESCRIPTION\n", root->details, "");
    (void)fputs(".SH OPTIONS\nThese work before or after the command.\n", stream);
    print_options(stream, root);
    (void)fputs(".SH COMMANDS\n", stream);
    for (size_t i = 0; cli_child_at(root, i); i++) {
        const cli_command *command = cli_child_at(root, i);
        print_command(stream, root, command);
        for (size_t j = 0; cli_child_at(command, j); j++)
            print_command(stream, command, cli_child_at(command, j));
    }
    (void)fputs(".SH ENVIRONMENT\n", stream);
    for (size_t i = 0; i < CLI_COUNT(variables); i++)
        print_entry(stream, variables[i].name, variables[i].meaning);
    (void)fputs(".SH SEE ALSO\n.BR redis\\-cli (1)\n", stream);
}
