#include "cli.h"

#include <string.h>

#include "server/local.h"

static tallis_status run_url(cli_call *call, tallis_error *error)
{
    cli_local local;
    tallis_status status = cli_local_start(&local, error);
    if (status != TALLIS_OK)
        return status;
    if (call->json)
        cli_print_json(call, json_pack("{ss}", "url", local.url));
    else
        cli_printf(call, "%s\n", local.url);
    return TALLIS_OK;
}

static void print_status(cli_call *call, const cli_local *local, pid_t pid)
{
    if (call->json) {
        cli_print_json(call, json_pack("{sb so? ss? so}", "running", pid != 0, "pid",
                                       pid > 0 ? json_integer(pid) : NULL, "url",
                                       pid != 0 ? local->url : NULL, "directory",
                                       cli_json_text(local->directory)));
        return;
    }
    cli_printf(call, "%s\n", pid != 0 ? "running" : "stopped");
    if (pid > 0)
        cli_printf(call, "pid: %d\n", pid);
    if (pid != 0)
        cli_printf(call, "url: %s\n", local->url);
    cli_printf(call, "directory: ");
    cli_print_escaped(call, local->directory, strlen(local->directory));
    cli_printf(call, "\n");
}

static tallis_status run_status(cli_call *call, tallis_error *error)
{
    cli_local local;
    tallis_status status = cli_local_locate(&local, error);
    pid_t pid = status == TALLIS_OK ? cli_local_pid(&local) : 0;
    if (pid != 0)
        status = cli_local_prepare(&local, error);
    if (status != TALLIS_OK)
        return status;
    print_status(call, &local, pid);
    call->exit_code = pid != 0 ? CLI_EXIT_DONE : CLI_EXIT_NO;
    return TALLIS_OK;
}

static tallis_status run_stop(cli_call *call, tallis_error *error)
{
    cli_local local;
    tallis_status status = cli_local_locate(&local, error);
    pid_t pid = status == TALLIS_OK ? cli_local_pid(&local) : 0;
    if (pid != 0)
        status = cli_local_stop(&local, pid, error);
    if (status != TALLIS_OK)
        return status;
    if (call->json)
        cli_print_json(call, json_pack("{sb}", "stopped", pid != 0));
    else
        cli_say("%s", pid != 0 ? "stopped the local server" : "the local server is not running");
    return TALLIS_OK;
}

static const cli_command subcommands[] = {
    {.name = "url",
     .summary = "start it if need be, and print its URL",
     .examples = {{"share it with programs that use the library",
                   "export TALLIS_URL=$(tallis server url)"}},
     .flags = CLI_OFFLINE | CLI_READ_ONLY,
     .run = run_url},
    {.name = "status",
     .summary = "say whether it is running, and where; exit 1 if it is not",
     .examples = {{"see where the data is", "tallis server status"}},
     .flags = CLI_OFFLINE | CLI_READ_ONLY,
     .run = run_status},
    {.name = "stop",
     .summary = "stop it; its data stays",
     .examples = {{"free its memory until the next command", "tallis server stop"}},
     .flags = CLI_OFFLINE,
     .run = run_stop},
    {0},
};

const cli_command cli_command_server = {
    .name = "server",
    .summary = "manage the local server",
    .details = "When no URL is given, commands use a private redis-server or valkey-server that "
               "starts on first use. It has no TCP port, only this user can reach it, it writes "
               "each change to disk before it answers, and it evicts nothing. Its data is in "
               "$XDG_STATE_HOME/tallis, by default ~/.local/state/tallis.\n"
               "These commands never touch any other server, whatever URL is given.",
    .subcommands = subcommands,
};
