#include "topic/topic.h"
#include "monitor/monitor.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

static const cli_option in_option = {
    .name = "in", .type = CLI_DURATION, .value = "DURATION", .help = "deliver it after this delay"};
static const cli_option at_option = {
    .name = "at",
    .type = CLI_TEXT,
    .value = "TIME",
    .help =
        "deliver it at a Unix time, or at one such as '2030-01-31 09:00' or 2030-01-31T08:00:00Z"};
static const cli_option backlog_option = {
    .name = "max-backlog",
    .type = CLI_POSITIVE,
    .value = "N",
    .max = TALLIS_TOPIC_BACKLOG_MAX,
    .help = "refuse if the topic keeps N messages (default 1000000)"};
static const cli_option discard_option = {.name = "discard",
                                          .help = "remove them instead, and print how many"};

/* A time with no offset is in this host's zone. */
static tallis_status parse_time(const char *text, int64_t *time_ms, tallis_error *error)
{
    static const char *const formats[] = {"%FT%T", "%F %T", "%FT%R", "%F %R", "%F"};
    int64_t seconds = 0;
    bool is_valid = cli_integer_parse(text, "--at", &seconds, error) == TALLIS_OK;
    for (size_t i = 0; i < CLI_COUNT(formats) && !is_valid; i++) {
        struct tm parts = {.tm_isdst = -1};
        const char *zone = strptime(text, formats[i], &parts);
        const char *end = zone && *zone ? strptime(zone, "%z", &parts) : zone;
        if (!end || *end)
            continue;
        int day = parts.tm_mday;
        long offset = parts.tm_gmtoff;
        seconds = *zone ? timegm(&parts) - offset : mktime(&parts);
        is_valid = parts.tm_mday == day;
    }
    if (!is_valid || seconds <= 0 || seconds > INT64_MAX / 1000)
        return cli_fail(error, TALLIS_INVALID,
                        "--at takes a Unix time or one such as '2030-01-31 09:00', not '%s'", text);
    *time_ms = seconds * 1000;
    return TALLIS_OK;
}

typedef struct publishing {
    cli_tally tally;
    const tallis_topic_options *options;
} publishing;

static void count_answer(void *tally, const tallis_error *error,
                         const tallis_topic_published *published)
{
    (void)published;
    cli_tally_count(tally, error);
}

static tallis_status publish(const cli_call *call, tallis_bytes message, cli_tally *tally,
                             tallis_error *error)
{
    return tallis_topic_publish_async(call->client, call->operands[0], message.data, message.size,
                                      ((publishing *)tally)->options, count_answer, tally, error);
}

static tallis_status publish_input(cli_call *call, const tallis_topic_options *options,
                                   tallis_error *error)
{
    publishing all = {.options = options};
    tallis_status status = cli_publish(call, NULL, publish, &all.tally, error);
    if (status == TALLIS_OK)
        cli_print_named(call, call->operands[0], "messages", all.tally.published);
    return status;
}

static tallis_status run_publish(cli_call *call, tallis_error *error)
{
    tallis_topic_options options = {.size = sizeof options,
                                    .delay_ms = cli_number(call, &in_option, 0),
                                    .backlog_max = cli_number(call, &backlog_option, 0),
                                    .once = cli_once(call)};
    const char *message = call->operand_count > 1 ? call->operands[1] : NULL;
    tallis_status status = cli_exclusive(call, &in_option, &at_option, error);
    if (status == TALLIS_OK && cli_given(call, &at_option))
        status = parse_time(cli_text(call, &at_option), &options.at_ms, error);
    if (status == TALLIS_OK && options.once && !message)
        status = cli_fail(error, TALLIS_INVALID, "--once names one message, so give a MESSAGE");
    if (status == TALLIS_OK)
        status = cli_connect(call, error);
    if (status != TALLIS_OK)
        return status;
    if (!message)
        return publish_input(call, &options, error);

    tallis_topic_published published;
    status = tallis_topic_publish(call->client, call->operands[0], message, strlen(message),
                                  &options, &published, error);
    if (status == TALLIS_OK && call->json)
        cli_print_json(call, json_pack("{so ss}", "name", cli_json_text(call->operands[0]), "id",
                                       published.id));
    else if (status == TALLIS_OK)
        cli_printf(call, "%s\n", published.id);
    return status;
}

static json_t *status_as_json(const char *name, const tallis_topic_info *info)
{
    json_t *groups = json_array();
    for (size_t i = 0; i < info->group_count && groups; i++) {
        const tallis_topic_group_info *group = &info->groups[i];
        json_t *row =
            json_pack("{so sI sI sI sI sI}", "name", cli_json_text(group->name), "waiting",
                      (json_int_t)group->waiting, "leased", (json_int_t)group->leased, "retrying",
                      (json_int_t)group->retrying, "dead", (json_int_t)group->dead, "consumers",
                      (json_int_t)group->consumers);
        groups = cli_json_with_item(groups, row);
    }
    return json_pack("{so ss sI sI so}", "name", cli_json_text(name), "type",
                     info->is_map ? "map" : "topic", "backlog", (json_int_t)info->backlog,
                     "scheduled", (json_int_t)info->scheduled, "groups", groups);
}

static void print_status(cli_call *call, const tallis_topic_info *info)
{
    static const cli_column columns[] = {{"group", false}, {"waiting", true},
                                         {"leased", true}, {"retrying", true},
                                         {"dead", true},   {"consumers", true}};
    cli_printf(call, "backlog  %" PRId64 "\n%s  %" PRId64 "\n", info->backlog,
               info->is_map ? "entries" : "delayed", info->scheduled);
    if (info->group_count == 0)
        return;
    cli_printf(call, "\n");
    cli_table *table = cli_table_new(columns, CLI_COUNT(columns));
    for (size_t i = 0; i < info->group_count; i++) {
        const tallis_topic_group_info *group = &info->groups[i];
        cli_table_text(table, group->name);
        cli_table_int(table, group->waiting);
        cli_table_int(table, group->leased);
        cli_table_int(table, group->retrying);
        cli_table_int(table, group->dead);
        cli_table_int(table, group->consumers);
    }
    cli_table_print(call, table);
}

static tallis_status run_status(cli_call *call, tallis_error *error)
{
    tallis_topic_info *info = NULL;
    tallis_status status = tallis_topic_status(call->client, call->operands[0], &info, error);
    if (status == TALLIS_OK && call->json)
        cli_print_json(call, status_as_json(call->operands[0], info));
    else if (status == TALLIS_OK)
        print_status(call, info);
    tallis_topic_info_free(info);
    return status;
}

static tallis_status clear_dead(cli_call *call, bool discards, tallis_error *error)
{
    const char *group = NULL;
    int64_t count = 0;
    tallis_status status = cli_topic_group_of(call, &group, error);
    if (status == TALLIS_OK)
        status = (discards ? tallis_topic_dead_discard : tallis_topic_dead_retry)(
            call->client, call->operands[0], group, &count, error);
    if (status == TALLIS_OK)
        cli_print_named(call, call->operands[0], "messages", count);
    return status;
}

static tallis_status run_retry(cli_call *call, tallis_error *error)
{
    return clear_dead(call, false, error);
}

static tallis_status run_dead(cli_call *call, tallis_error *error)
{
    if (cli_given(call, &discard_option))
        return clear_dead(call, true, error);
    const char *group = NULL;
    tallis_status status = cli_topic_group_of(call, &group, error);
    for (int64_t start = 0, count = 1; status == TALLIS_OK && count > 0 && cli_output_ok(call);
         start += count) {
        tallis_topic_page *page = NULL;
        status =
            tallis_topic_dead_list(call->client, call->operands[0], group, start, &page, error);
        count = page ? (int64_t)page->count : 0;
        for (int64_t i = 0; i < count; i++)
            cli_topic_print(call, &page->messages[i]);
        tallis_topic_page_free(page);
    }
    return status;
}

static tallis_status run_delete(cli_call *call, tallis_error *error)
{
    const char *topic = call->operands[0];
    const char *group = cli_text(call, &cli_topic_group);
    bool deleted = false;
    tallis_status status =
        group ? tallis_topic_group_delete(call->client, topic, group, &deleted, error)
              : tallis_topic_delete(call->client, topic, &deleted, error);
    if (status == TALLIS_OK)
        cli_print_outcome(call, topic, "deleted", deleted);
    return status;
}

static const cli_command subcommands[] = {
    {.name = "publish",
     .summary = "store a message, and print its id",
     .details = "With no MESSAGE, each line of standard input that is not empty is one, and their "
                "number is printed. If only some of them were stored, the exit code is 4.",
     .examples = {{"publish an order", "tallis topic publish orders 'order 7' --once order-7"},
                  {"send a reminder later", "tallis topic publish reminders 'call Ada' --in 2h"}},
     .operands = "TOPIC [MESSAGE]",
     .options = {&in_option, &at_option, &backlog_option, &cli_option_once, &cli_option_once_for},
     .flags = CLI_OFFLINE,
     .run = run_publish},
    {.name = "consume",
     .summary = "print a group's messages, or run a command for each",
     .details = "A printed message is acknowledged once it has been written.\n"
                "A command gets the message on standard input, and TALLIS_MESSAGE_ID and "
                "TALLIS_TRIES in its environment. Exit code 0 acknowledges the message, and any "
                "other has it tried again. The lease renews itself while the command runs, and a "
                "signal lets the command finish.",
     .examples = {{"print what the group has left",
                   "tallis topic consume orders --group mail --drain"},
                  {"run a command for each message",
                   "tallis topic consume orders --group billing --drain -- wc -c"}},
     .operands = "TOPIC [-- COMMAND [ARG...]]",
     .options = {CLI_TOPIC_CONSUME_OPTIONS},
     .flags = CLI_OFFLINE,
     .run = cli_topic_consume},
    {.name = "status",
     .summary = "show the backlog, and what each group has left",
     .examples = {{"see whether the consumers keep up", "tallis topic status orders"}},
     .operands = "TOPIC",
     .flags = CLI_READ_ONLY,
     .run = run_status},
    {.name = "dead",
     .summary = "print the messages that used up their tries",
     .examples = {{"read a group's dead letters", "tallis topic dead orders --group mail"}},
     .operands = "TOPIC",
     .options = {&cli_topic_group, &discard_option},
     .run = run_dead},
    {.name = "retry",
     .summary = "queue a group's dead letters again, and print how many",
     .examples = {{"try them again after a fix", "tallis topic retry orders --group mail"}},
     .operands = "TOPIC",
     .options = {&cli_topic_group},
     .run = run_retry},
    {.name = "delete",
     .summary = "remove a topic with its messages, or with --group only that group",
     .details =
         "A topic keeps each message for every group, so delete a group that is no longer used.",
     .examples = {{"remove a group", "tallis topic delete orders --group mail"},
                  {"remove the topic", "tallis topic delete orders"}},
     .operands = "TOPIC",
     .options = {&cli_topic_group},
     .run = run_delete},
    {.name = "list",
     .summary = "print each topic and map of entries, with its groups",
     .examples = {{"see how far behind each group is", "tallis topic list"}},
     .options = {&cli_list_match},
     .flags = CLI_READ_ONLY,
     .run = cli_list},
    {0},
};

const cli_command cli_command_topic = {
    .name = "topic",
    .summary = "publish and consume messages that are kept until they are handled",
    .details = "Each group gets every message at least once, and its consumers share them. A new "
               "group starts at the oldest message kept.",
    .subcommands = subcommands,
};
