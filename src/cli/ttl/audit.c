#include <inttypes.h>

#include "ttl/ttl.h"

const cli_option cli_ttl_prefixes = {.name = "prefixes",
                                     .type = CLI_POSITIVE,
                                     .value = "N",
                                     .help = "show at most N prefixes; the default is 20",
                                     .max = TALLIS_AUDIT_PREFIXES_MAX};
const cli_option cli_ttl_top_keys = {.name = "top-keys",
                                     .type = CLI_NATURAL,
                                     .value = "N",
                                     .help = "name the N largest keys; the default is 10",
                                     .max = TALLIS_AUDIT_TOP_KEYS_MAX};

static const char *const bucket_names[TALLIS_AUDIT_BUCKETS] = {"<=1m", "<=1h",  "<=1d",
                                                               "<=7d", "<=30d", ">30d"};

static json_t *size_json(const tallis_audit *audit, uint64_t bytes)
{
    return audit->lacks_sizes ? json_null() : json_integer((json_int_t)bytes);
}

static json_t *figures_json(const tallis_audit *audit, const tallis_audit_row *row)
{
    json_t *buckets = json_array();
    for (size_t i = 0; i < TALLIS_AUDIT_BUCKETS; i++) {
        int64_t limit_ms = tallis_audit_bucket_limit_ms(i);
        json_t *bucket = json_pack("{so sI}", "up_to_ms",
                                   limit_ms == INT64_MAX ? json_null() : json_integer(limit_ms),
                                   "keys", (json_int_t)row->time_left[i]);
        buckets = cli_json_with_item(buckets, bucket);
    }
    return json_pack("{sI so sI so so}", "keys", (json_int_t)row->keys, "bytes",
                     size_json(audit, row->bytes), "no_ttl", (json_int_t)row->keys_without_ttl,
                     "no_ttl_bytes", size_json(audit, row->bytes_without_ttl), "time_left",
                     buckets);
}

static json_t *top_keys_json(const tallis_audit *audit)
{
    json_t *keys = json_array();
    for (size_t i = 0; i < audit->top_key_count; i++) {
        const tallis_audit_key *key = &audit->top_keys[i];
        json_t *object = json_pack("{sI so sb}", "bytes", (json_int_t)key->bytes, "ttl_ms",
                                   key->ttl_ms < 0 ? json_null() : json_integer(key->ttl_ms),
                                   "truncated", key->truncated);
        keys = cli_json_with_item(
            keys, cli_json_with_bytes(object, "key", key->name.data, key->name.size));
    }
    return keys;
}

static json_t *audit_json(const tallis_audit *audit)
{
    json_t *rows = json_array();
    for (size_t i = 0; i < audit->row_count; i++) {
        const tallis_audit_row *row = &audit->rows[i];
        json_t *object = cli_json_with_bytes(figures_json(audit, row), "prefix", row->prefix.data,
                                             row->prefix.size);
        rows = cli_json_with_item(rows, object);
    }
    return json_pack("{so so so sb sI}", "rows", rows, "total", figures_json(audit, &audit->total),
                     "top_keys", top_keys_json(audit), "complete", audit->complete, "moving_slots",
                     (json_int_t)audit->moving_slots);
}

static void add_figures(cli_table *table, const tallis_audit *audit, const tallis_audit_row *row)
{
    cli_table_int(table, (int64_t)row->keys);
    cli_table_text(table, audit->lacks_sizes ? "-" : cli_size_show(row->bytes).text);
    cli_table_int(table, (int64_t)row->keys_without_ttl);
    for (size_t i = 0; i < TALLIS_AUDIT_BUCKETS; i++)
        cli_table_int(table, (int64_t)row->time_left[i]);
}

static void print_prefixes(cli_call *call, const tallis_audit *audit)
{
    enum {
        LEADING = 4
    };
    cli_column columns[LEADING + TALLIS_AUDIT_BUCKETS] = {
        {"prefix", false}, {"keys", true}, {"size", true}, {"no TTL", true}};
    for (size_t i = 0; i < TALLIS_AUDIT_BUCKETS; i++)
        columns[LEADING + i] = (cli_column){bucket_names[i], true};

    cli_table *table = cli_table_new(columns, CLI_COUNT(columns));
    for (size_t i = 0; i < audit->row_count; i++) {
        const tallis_audit_row *row = &audit->rows[i];
        if (row->prefix.size > 0)
            cli_table_bytes(table, row->prefix.data, row->prefix.size);
        else
            cli_table_text(table, "(other)");
        add_figures(table, audit, row);
        cli_table_bar(table, (int64_t)(audit->lacks_sizes ? row->keys : row->bytes));
    }
    cli_table_text(table, "(total)");
    add_figures(table, audit, &audit->total);
    cli_table_print(call, table);
}

static void print_histogram(cli_call *call, const tallis_audit_row *total)
{
    static const cli_column columns[] = {{"time left", false}, {"keys", true}};
    cli_table *table = cli_table_new(columns, CLI_COUNT(columns));
    for (size_t i = 0; i <= TALLIS_AUDIT_BUCKETS; i++) {
        bool expiring = i < TALLIS_AUDIT_BUCKETS;
        int64_t keys = (int64_t)(expiring ? total->time_left[i] : total->keys_without_ttl);
        cli_table_text(table, expiring ? bucket_names[i] : "no TTL");
        cli_table_int(table, keys);
        cli_table_bar(table, keys);
    }
    cli_table_print(call, table);
}

static void print_top_keys(cli_call *call, const tallis_audit *audit)
{
    static const cli_column columns[] = {
        {"largest keys", false}, {"size", true}, {"share", true}, {"TTL", true}};
    cli_table *table = cli_table_new(columns, CLI_COUNT(columns));
    for (size_t i = 0; i < audit->top_key_count; i++) {
        const tallis_audit_key *key = &audit->top_keys[i];
        cli_table_bytes(table, key->name.data, key->name.size);
        cli_table_text(table, cli_size_show(key->bytes).text);
        cli_table_printf(table, "%.1f%%", 100.0 * (double)key->bytes / (double)audit->total.bytes);
        if (key->ttl_ms < 0)
            cli_table_text(table, "none");
        else
            cli_table_printf(table, "%" PRId64 "s", (key->ttl_ms + 999) / 1000);
        cli_table_bar(table, (int64_t)key->bytes);
    }
    cli_printf(call, "\n");
    cli_table_print(call, table);
}

static void print_audit(cli_call *call, const tallis_audit *audit)
{
    if (call->json) {
        cli_print_json(call, audit_json(audit));
    } else {
        print_prefixes(call, audit);
        cli_printf(call, "\n");
        print_histogram(call, &audit->total);
        if (audit->top_key_count > 0)
            print_top_keys(call, audit);
    }
    (void)cli_flush(call);
    if (audit->lacks_sizes)
        cli_say("sizes are left out, since the server has no MEMORY command");
    cli_ttl_warn_of_moves(audit->moving_slots);
    if (!audit->complete)
        cli_ttl_note_stop(call);
}

static bool show(void *context, uint64_t keys, double done)
{
    cli_ttl_show_progress(context, keys, done);
    return !cli_stopped();
}

tallis_status cli_ttl_audit(cli_call *call, tallis_error *error)
{
    cli_progress bar = cli_progress_start("auditing", "keys");
    tallis_audit_options options = {.size = sizeof options,
                                    .match = cli_text(call, &cli_ttl_match),
                                    .prefixes = cli_number(call, &cli_ttl_prefixes, 0),
                                    .threads = cli_number(call, &cli_ttl_threads, 0),
                                    .rate = cli_number(call, &cli_ttl_rate, 0),
                                    .on_progress = show,
                                    .context = &bar,
                                    .top_keys = cli_number(call, &cli_ttl_top_keys, 0)};
    tallis_audit *audit = NULL;
    tallis_status status = cli_stop_catch(error);
    if (status == TALLIS_OK)
        status = tallis_audit_run(call->client, &options, &audit, error);
    cli_progress_end(&bar);
    if (status == TALLIS_OK && cli_number(call, &cli_ttl_top_keys, 1) == 0)
        audit->top_key_count = 0;
    if (status == TALLIS_OK)
        print_audit(call, audit);
    tallis_audit_free(audit);
    return status;
}
