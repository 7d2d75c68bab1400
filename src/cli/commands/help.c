#include "cli.h"

#include "help/help.h"
#include "parse.h"

static const cli_option manual_option = {.name = "manual",
                                         .help = "print the manual page, in roff"};

static tallis_status run_help(cli_call *call, tallis_error *error)
{
    const cli_command *group = NULL;
    const cli_command *command = call->root;
    for (size_t i = 0; i < call->operand_count; i++) {
        group = command;
        command = cli_child_named(group, call->operands[i]);
        if (!command) {
            cli_unknown_command(group, call->operands[i], error);
            return TALLIS_INVALID;
        }
    }
    if (cli_given(call, &manual_option))
        cli_manual_print(stdout, call->root);
    else
        cli_help_print(stdout, group, command);
    return TALLIS_OK;
}

const cli_command cli_command_help = {
    .name = "help",
    .summary = "explain a command, with examples",
    .examples = {{"learn about a command", "tallis help counter incr"}},
    .operands = "[TOPIC...]",
    .options = {&manual_option},
    .flags = CLI_OFFLINE | CLI_READ_ONLY,
    .run = run_help,
};
