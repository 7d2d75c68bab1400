#include "cli.h"

#include <string.h>
#include <unistd.h>

enum {
    LINES_AT_ONCE = 1024,
    SEND_EVERY_MS = 500 /* from a pipe, which may stay open */
};

static const cli_option file_option = {.name = "file",
                                       .letter = 'f',
                                       .type = CLI_FILE,
                                       .value = "F",
                                       .help = "add the ids in F, one a line; - is standard input",
                                       .repeats = true};
static const cli_option ttl_option = {.name = "ttl",
                                      .type = CLI_PERIOD,
                                      .value = "DURATION",
                                      .help = "if this creates the set, expire it after so long"};

typedef struct gathering {
    cli_call *call;
    tallis_uv_sketch *sketch;
    uint64_t ids;
    uint64_t ids_sent;
} gathering;

static tallis_uv_options read_options(const cli_call *call)
{
    return (tallis_uv_options){.size = sizeof(tallis_uv_options),
                               .ttl_ms = cli_number(call, &ttl_option, 0)};
}

static tallis_status send_sketch(gathering *all, tallis_error *error)
{
    tallis_uv_options options = read_options(all->call);
    tallis_status status = cli_connect(all->call, error);
    if (status != TALLIS_OK)
        return status;
    all->ids_sent = all->ids;
    status = tallis_uv_add_sketch(all->call->client, all->call->operands[0], all->sketch, &options,
                                  error);
    all->call->has_written |= status == TALLIS_OK;
    return status;
}

/* Adds the lines without the blanks around them, and leaves out those that have nothing else. */
static tallis_status gather_lines(gathering *all, tallis_bytes *lines, size_t count,
                                  tallis_error *error)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        lines[kept] = cli_line_trim(lines[i]);
        kept += lines[kept].size > 0;
    }
    all->ids += kept;
    return tallis_uv_sketch_add(all->sketch, lines, kept, error);
}

static tallis_status gather_input(gathering *all, cli_input *input, cli_progress *progress,
                                  tallis_error *error)
{
    bool is_pipe = cli_input_size(input) == 0;
    int64_t send_at_ms = cli_now_ms() + SEND_EVERY_MS;
    tallis_status status = TALLIS_OK;
    while (status == TALLIS_OK) {
        tallis_bytes lines[LINES_AT_ONCE];
        size_t count = 0;
        int64_t wait_ms = all->ids > all->ids_sent ? SEND_EVERY_MS / 2 : CLI_FOREVER;
        cli_read result = cli_input_lines(input, wait_ms, lines, LINES_AT_ONCE, &count, error);
        if (result != CLI_READ_DATA && result != CLI_READ_IDLE)
            return result == CLI_READ_FAILED ? error->status : TALLIS_OK;
        status = gather_lines(all, lines, count, error);
        cli_progress_update(progress, cli_input_position(input), cli_input_size(input));
        if (status == TALLIS_OK && is_pipe && all->ids > all->ids_sent &&
            cli_now_ms() >= send_at_ms) {
            status = send_sketch(all, error);
            send_at_ms = cli_now_ms() + SEND_EVERY_MS;
        }
    }
    return status;
}

static tallis_status gather_file(gathering *all, const char *path, tallis_error *error)
{
    cli_input *input = NULL;
    tallis_status status = cli_input_open(&input, path, error);
    if (status != TALLIS_OK)
        return status;
    cli_progress progress = cli_progress_start(cli_input_name(input), NULL);
    status = gather_input(all, input, &progress, error);
    cli_progress_end(&progress);
    cli_input_close(input);
    return status;
}

static tallis_status gather_operand(gathering *all, const char *id, tallis_error *error)
{
    if (strcmp(id, "-") == 0)
        return gather_file(all, id, error);
    all->ids++;
    return tallis_uv_sketch_add(all->sketch, &(tallis_bytes){id, strlen(id)}, 1, error);
}

static tallis_status gather(gathering *all, tallis_error *error)
{
    const cli_call *call = all->call;
    tallis_status status = TALLIS_OK;
    for (size_t i = 1; status == TALLIS_OK && i < call->operand_count; i++)
        status = gather_operand(all, call->operands[i], error);
    for (size_t i = 0; status == TALLIS_OK && cli_text_at(call, &file_option, i); i++)
        status = gather_file(all, cli_text_at(call, &file_option, i), error);
    if (call->operand_count > 1 || cli_given(call, &file_option))
        return status;

    if (!isatty(STDIN_FILENO))
        status = gather_file(all, "-", error);
    if (status == TALLIS_OK && all->ids == 0)
        return cli_fail(error, TALLIS_INVALID, "give ids after the name, or a file with --file");
    return status;
}

/* A failure here must not read as "not applied". */
static tallis_status print_written(cli_call *call, tallis_error *error)
{
    int64_t visitors = 0;
    if (tallis_uv_count(call->client, call->operands[0], &visitors, error) != TALLIS_OK)
        return cli_fail(error, TALLIS_OUTCOME_UNKNOWN, "the set was written but not counted: %s",
                        error->message);
    cli_print_named(call, call->operands[0], "visitors", visitors);
    return TALLIS_OK;
}

static tallis_status run_add(cli_call *call, tallis_error *error)
{
    gathering all = {.call = call};
    tallis_status status = tallis_uv_sketch_new(&all.sketch, error);
    if (status == TALLIS_OK)
        status = gather(&all, error);
    if (status == TALLIS_OK)
        status = send_sketch(&all, error);
    tallis_uv_sketch_free(all.sketch);
    return status == TALLIS_OK ? print_written(call, error) : status;
}

static tallis_status run_count(cli_call *call, tallis_error *error)
{
    int64_t visitors = 0;
    tallis_status status =
        tallis_uv_count_union(call->client, call->operands, call->operand_count, &visitors, error);
    if (status == TALLIS_OK && call->json)
        cli_print_json(call, json_pack("{sI}", "visitors", (json_int_t)visitors));
    else if (status == TALLIS_OK)
        cli_print_int(call, visitors);
    return status;
}

static tallis_status run_merge(cli_call *call, tallis_error *error)
{
    tallis_uv_options options = read_options(call);
    tallis_status status = tallis_uv_merge(call->client, call->operands[0], call->operands + 1,
                                           call->operand_count - 1, &options, error);
    return status == TALLIS_OK ? print_written(call, error) : status;
}

static tallis_status run_delete(cli_call *call, tallis_error *error)
{
    bool deleted = false;
    tallis_status status = tallis_uv_delete(call->client, call->operands[0], &deleted, error);
    if (status == TALLIS_OK)
        cli_print_outcome(call, call->operands[0], "deleted", deleted);
    return status;
}

static const cli_command subcommands[] = {
    {.name = "add",
     .summary = "add ids to a set, and print its count",
     .details = "A file has one id a line, and may be gzipped. Blank lines, and blanks around an "
                "id, are ignored. With no ids and no file, they come from standard input.",
     .examples = {{"count two visitors", "tallis uv add monday alice bob"},
                  {"count the ids in a pipe", "seq 100000 | tallis uv add tuesday --file -"}},
     .operands = "NAME [ID...]",
     .options = {&file_option, &ttl_option},
     .flags = CLI_OFFLINE,
     .run = run_add},
    {.name = "count",
     .summary = "print how many distinct ids the sets have between them",
     .examples = {{"count those who came on either day", "tallis uv count monday tuesday"}},
     .operands = "NAME...",
     .flags = CLI_READ_ONLY,
     .run = run_count},
    {.name = "merge",
     .summary = "add the ids of other sets to DEST, and print its count",
     .examples = {{"keep the week's visitors", "tallis uv merge week monday tuesday"}},
     .operands = "DEST SOURCE...",
     .options = {&ttl_option},
     .run = run_merge},
    {.name = "delete",
     .summary = "remove a set, if there is one",
     .examples = {{"forget a day", "tallis uv delete monday"}},
     .operands = "NAME",
     .run = run_delete},
    {0},
};

const cli_command cli_command_uv = {
    .name = "uv",
    .summary = "count unique visitors in 12 KB",
    .details = "A set is a Redis HyperLogLog at the key NAME. Its count is an estimate, with a "
               "standard error of 0.81%.",
    .subcommands = subcommands,
};
