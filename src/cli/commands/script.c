#include "cli.h"

#include <stdlib.h>
#include <tallis/command.h>

enum {
    SCRIPT_MAX = 16 << 20
};

static const cli_option idempotent_option = {
    .name = "idempotent", .help = "running it twice does no harm, so retry after a lost reply"};

static const cli_option replicated_option = {.name = "replicated",
                                             .help = "succeed only once a replica has its writes"};

static json_t *json_of_string(const tallis_reply *reply)
{
    json_t *string = json_stringn(reply->text, reply->size);
    return string ? string : cli_json_with_bytes(json_object(), "text", reply->text, reply->size);
}

/* This and print_lines() go as deep as the reply, which the server's Lua stack bounds. */
static json_t *json_of(const tallis_reply *reply) /* NOLINT(misc-no-recursion) */
{
    switch (reply->type) {
    case TALLIS_REPLY_NIL:
        return json_null();
    case TALLIS_REPLY_INTEGER:
        return json_integer(reply->integer);
    case TALLIS_REPLY_ERROR:
        return json_pack("{so}", "error", cli_json_bytes(reply->text, reply->size));
    case TALLIS_REPLY_ARRAY:
        break;
    default:
        return json_of_string(reply);
    }
    json_t *array = json_array();
    for (size_t i = 0; i < reply->count && array; i++)
        array = cli_json_with_item(array, json_of(&reply->items[i]));
    return array;
}

static void print_lines(cli_call *call, const tallis_reply *reply) /* NOLINT(misc-no-recursion) */
{
    if (reply->type == TALLIS_REPLY_ARRAY) {
        for (size_t i = 0; i < reply->count; i++)
            print_lines(call, &reply->items[i]);
    } else if (reply->type == TALLIS_REPLY_INTEGER) {
        cli_print_int(call, reply->integer);
    } else {
        cli_print_payload(call, reply->text, reply->size);
    }
}

static tallis_status read_script(const char *path, tallis_script **script, tallis_error *error)
{
    char *source = NULL;
    size_t size = 0;
    tallis_status status = cli_input_whole(path, SCRIPT_MAX, &source, &size, error);
    if (status == TALLIS_OK)
        status = tallis_script_new(script, source, size, error);
    free(source);
    return status;
}

static tallis_status run(cli_call *call, tallis_error *error)
{
    const tallis_words keys = {call->operands + 1, NULL, call->operand_count - 1};
    const tallis_words arguments = {(const char *const *)call->tail, NULL, call->tail_count};
    const tallis_command_options options = {.size = sizeof options,
                                            .idempotent = cli_given(call, &idempotent_option),
                                            .replicated = cli_given(call, &replicated_option),
                                            .once = cli_once(call)};
    tallis_script *script = NULL;
    tallis_reply *reply = NULL;
    tallis_status status = read_script(call->operands[0], &script, error);
    if (status == TALLIS_OK)
        status = cli_connect(call, error);
    if (status == TALLIS_OK)
        status = tallis_script_run(call->client, script, keys, arguments, &options, &reply, error);
    if (status == TALLIS_OK && call->json)
        cli_print_json(call, json_pack("{so}", "reply", json_of(reply)));
    else if (status == TALLIS_OK)
        print_lines(call, reply);
    tallis_reply_free(reply);
    tallis_script_free(script);
    return status;
}

static const cli_command subcommands[] = {
    {.name = "run",
     .summary = "run a Lua script and print its reply",
     .details = "The script finds each KEY, with the URL's prefix, in KEYS, and each ARG in ARGV. "
                "FILE may be - for standard input. An array is printed one value a line, and nil "
                "as an empty line.\n"
                "It is never run twice unless it is --idempotent. If its reply is lost, or it ends "
                "with an error, the exit code is 4, since it may have written.",
     .examples = {{"run a script on one key, with one argument",
                   "echo 'return redis.call(\"APPEND\", KEYS[1], ARGV[1])' | "
                   "tallis script run - notes -- hello"}},
     .operands = "FILE [KEY...] [-- ARG...]",
     .options = {&idempotent_option, &replicated_option, &cli_option_once, &cli_option_once_for},
     .flags = CLI_OFFLINE,
     .run = run},
    {0},
};

const cli_command cli_command_script = {
    .name = "script",
    .summary = "run your own Lua on the server",
    .subcommands = subcommands,
};
