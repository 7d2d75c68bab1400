#include "topic/topic.h"

#include <string.h>
#include <tallis/entry.h>

static const cli_option ttl_option = {
    .name = "ttl", .type = CLI_PERIOD, .value = "DURATION", .help = "how long it lasts from now"};

static tallis_status ttl_of(const cli_call *call, int64_t *ttl_ms, tallis_error *error)
{
    *ttl_ms = cli_number(call, &ttl_option, 0);
    return *ttl_ms > 0 ? TALLIS_OK : cli_fail(error, TALLIS_INVALID, "say how long with --ttl");
}

/* Prints nothing, or the key and one answer under --json. */
static void print_outcome(cli_call *call, const char *field, bool answer)
{
    if (call->json)
        cli_print_json(
            call, json_pack("{so sb}", "key", cli_json_text(call->operands[1]), field, answer));
    if (!answer)
        call->exit_code = CLI_EXIT_NO;
}

static void print_as_json(cli_call *call, const tallis_entry *entry)
{
    json_t *object = json_pack("{sI}", "ttl_ms", (json_int_t)entry->ttl_ms);
    object = cli_json_with_bytes(object, "key", entry->key, strlen(entry->key));
    cli_print_json(call, cli_json_with_bytes(object, "value", entry->value, entry->value_size));
}

static tallis_status run_put(cli_call *call, tallis_error *error)
{
    int64_t ttl_ms = 0;
    const char *value = call->operands[2];
    tallis_status status = ttl_of(call, &ttl_ms, error);
    if (status == TALLIS_OK)
        status = tallis_entry_put(call->client, call->operands[0], call->operands[1], value,
                                  strlen(value), ttl_ms, error);
    if (status == TALLIS_OK)
        print_outcome(call, "stored", true);
    return status;
}

static tallis_status run_get(cli_call *call, tallis_error *error)
{
    tallis_entry *entry = NULL;
    tallis_status status =
        tallis_entry_get(call->client, call->operands[0], call->operands[1], &entry, error);
    if (status == TALLIS_OK && call->json) {
        print_as_json(call, entry);
    } else if (status == TALLIS_OK) {
        cli_print_payload(call, entry->value, entry->value_size);
    }
    tallis_entry_free(entry);
    return status;
}

static tallis_status run_touch(cli_call *call, tallis_error *error)
{
    int64_t ttl_ms = 0;
    bool touched = false;
    tallis_status status = ttl_of(call, &ttl_ms, error);
    if (status == TALLIS_OK)
        status = tallis_entry_touch(call->client, call->operands[0], call->operands[1], ttl_ms,
                                    &touched, error);
    if (status == TALLIS_OK)
        print_outcome(call, "touched", touched);
    return status;
}

static tallis_status run_delete(cli_call *call, tallis_error *error)
{
    bool deleted = false;
    tallis_status status =
        tallis_entry_delete(call->client, call->operands[0], call->operands[1], &deleted, error);
    if (status == TALLIS_OK)
        print_outcome(call, "deleted", deleted);
    return status;
}

static tallis_status run_count(cli_call *call, tallis_error *error)
{
    int64_t count = 0;
    tallis_status status = tallis_entry_count(call->client, call->operands[0], &count, error);
    if (status == TALLIS_OK)
        cli_print_named(call, call->operands[0], "count", count);
    return status;
}

static void print_listed(cli_call *call, const tallis_entry *entry)
{
    if (call->json) {
        print_as_json(call, entry);
        return;
    }
    cli_print_escaped(call, entry->key, strlen(entry->key));
    cli_printf(call, "\t");
    cli_print_escaped(call, entry->value, entry->value_size);
    cli_printf(call, "\n");
}

static tallis_status run_list(cli_call *call, tallis_error *error)
{
    tallis_entry_page *page = NULL;
    tallis_status status;
    do {
        tallis_entry_page *before = page;
        const tallis_entry *last = before ? &before->entries[before->count - 1] : NULL;
        status = tallis_entry_list(call->client, call->operands[0], last, &page, error);
        tallis_entry_page_free(before);
        for (size_t i = 0; page && i < page->count; i++)
            print_listed(call, &page->entries[i]);
    } while (page && page->count > 0 && cli_output_ok(call));
    tallis_entry_page_free(page);
    return status;
}

static const char missing_details[] =
    "If there is no such entry, or it has expired, the exit code is 1.";

static const cli_command subcommands[] = {
    {.name = "put",
     .summary = "store a value that expires",
     .examples = {{"keep a cart for half an hour",
                   "tallis entry put carts ada 'cart 7' --ttl 30m"}},
     .operands = "MAP KEY VALUE",
     .options = {&ttl_option},
     .run = run_put},
    {.name = "get",
     .summary = "print an entry's value",
     .details = missing_details,
     .examples = {{"read the cart", "tallis entry get carts ada"}},
     .operands = "MAP KEY",
     .flags = CLI_READ_ONLY,
     .run = run_get},
    {.name = "touch",
     .summary = "give an entry a new TTL",
     .details = missing_details,
     .examples = {{"keep it for longer", "tallis entry touch carts ada --ttl 1h"}},
     .operands = "MAP KEY",
     .options = {&ttl_option},
     .run = run_touch},
    {.name = "count",
     .summary = "print the number of entries",
     .examples = {{"count the carts", "tallis entry count carts"}},
     .operands = "MAP",
     .flags = CLI_READ_ONLY,
     .run = run_count},
    {.name = "list",
     .summary = "print each key, a tab and its value, soonest to expire first",
     .examples = {{"list the carts", "tallis entry list carts"}},
     .operands = "MAP",
     .flags = CLI_READ_ONLY,
     .run = run_list},
    {.name = "delete",
     .summary = "remove an entry, so that it never expires",
     .details = missing_details,
     .examples = {{"the order was placed", "tallis entry delete carts ada"}},
     .operands = "MAP KEY",
     .run = run_delete},
    {.name = "expired",
     .summary = "print each entry that expires, or run a command for it",
     .details = "This is `tallis topic consume` on the map. It prints the key, a tab and the last "
                "value. A command gets the value on standard input, and the key as TALLIS_KEY.\n"
                "A map keeps expiries only for the groups that it has, so run this once before the "
                "first entry can expire. With --drain it returns at once on an empty map.",
     .examples = {{"make a group, and handle what is left",
                   "tallis entry expired carts --group reminders --drain"}},
     .operands = "MAP [-- COMMAND [ARG...]]",
     .options = {CLI_TOPIC_CONSUME_OPTIONS},
     .flags = CLI_OFFLINE,
     .run = cli_topic_consume},
    {0},
};

const cli_command cli_command_entry = {
    .name = "entry",
    .summary = "keep values that expire, and hear of each that does",
    .details = "Each expiry yields one durable message for each of the map's groups. A map is also "
               "a topic, so `tallis topic status`, `dead`, `retry` and `delete` work on its name.",
    .subcommands = subcommands,
};
