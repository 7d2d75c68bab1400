/* What an audit and a sweep share. */
#include <inttypes.h>

#include "ttl/ttl.h"

const cli_option cli_ttl_match = {
    .name = "match", .type = CLI_TEXT, .value = "GLOB", .help = "only the keys that match"};
const cli_option cli_ttl_threads = {.name = "threads",
                                    .type = CLI_POSITIVE,
                                    .value = "N",
                                    .help = "scan up to N primaries at once; the default is 4",
                                    .max = TALLIS_SWEEP_THREADS_MAX};
const cli_option cli_ttl_rate = {
    .name = "rate", .type = CLI_POSITIVE, .value = "N", .help = "examine at most N keys a second"};

void cli_ttl_show_progress(cli_progress *bar, uint64_t keys, double done)
{
    cli_progress_update(bar, keys, done > 0 ? (uint64_t)((double)keys / done) : 0);
}

void cli_ttl_warn_of_moves(uint64_t moving_slots)
{
    if (moving_slots > 0)
        cli_say("the counts are approximate: the keys of %" PRIu64
                " migrating slots may be missing or counted twice",
                moving_slots);
}

void cli_ttl_note_stop(cli_call *call)
{
    cli_say("stopped before the end; the figures cover only the keys scanned so far");
    call->exit_code = CLI_EXIT_FAILED;
    cli_stop_set_exit(call);
}
