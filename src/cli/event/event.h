/* The parts of the `event` command. commands/event.c has its table. */
#ifndef CLI_EVENT_EVENT_H
#define CLI_EVENT_EVENT_H

#include "cli.h"

extern const cli_option cli_event_wait;
extern const cli_option cli_event_backlog;
extern const cli_option cli_event_all;
extern const cli_option cli_event_workers;
extern const cli_option cli_event_drain;
extern const cli_option cli_event_history;
extern const cli_option cli_event_history_for;
extern const cli_option cli_event_count;
extern const cli_option cli_event_rejected;

tallis_status cli_event_incr(cli_call *call, tallis_error *error);
tallis_status cli_event_decr(cli_call *call, tallis_error *error);
tallis_status cli_event_reset(cli_call *call, tallis_error *error);
tallis_status cli_event_send(cli_call *call, tallis_error *error);
tallis_status cli_event_work(cli_call *call, tallis_error *error);
tallis_status cli_event_status(cli_call *call, tallis_error *error);
tallis_status cli_event_watch(cli_call *call, tallis_error *error);
tallis_status cli_event_log(cli_call *call, tallis_error *error);

typedef struct cli_event_text {
    char text[sizeof "18446744073709551615-18446744073709551615.18446744073709551615"];
} cli_event_text;

/* The entry's id, and after a dot the event's index unless that is 0. */
cli_event_text cli_event_id_show(const tallis_event_id *id);

#endif
