/* A client's metrics, in Prometheus's text format. */
#include <inttypes.h>
#include <stdio.h>
#include <tallis/monitor.h>

#include "runtime/call.h"
#include "runtime/state.h"

_Static_assert((int)TL_FEATURES <= TL_FEATURES_MAX, "the engine keeps totals for each feature");

static const char *const feature_names[TL_FEATURES] = {
    [TL_FEATURE_OTHER] = "other",     [TL_FEATURE_COMMAND] = "command",
    [TL_FEATURE_COUNTER] = "counter", [TL_FEATURE_EVENT] = "event",
    [TL_FEATURE_LIMIT] = "limit",     [TL_FEATURE_LOCK] = "lock",
    [TL_FEATURE_PUBSUB] = "pubsub",   [TL_FEATURE_SEQ] = "seq",
    [TL_FEATURE_TOPIC] = "topic",     [TL_FEATURE_TTL] = "ttl",
    [TL_FEATURE_UV] = "uv",           [TL_FEATURE_VISITS] = "visits",
};

void tl_metrics_count_decision(tallis_client *client, bool allowed, bool degraded)
{
    if (!allowed)
        atomic_fetch_add_explicit(&client->refusals, 1, memory_order_relaxed);
    if (degraded)
        atomic_fetch_add_explicit(&client->degraded, 1, memory_order_relaxed);
}

/* Callers print a fraction as two integers, since %f would use a comma in some locales. */
TL_PRINTF(2, 3) static void print(tl_buffer *out, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    tl_buffer_put(out, tl_text(text));
}

static void print_heading(tl_buffer *out, const char *name, const char *type, const char *help)
{
    print(out, "# HELP tallis_client_%s %s\n", name, help);
    print(out, "# TYPE tallis_client_%s %s\n", name, type);
}

static void print_figure(tl_buffer *out, const char *name, const char *help, uint64_t value)
{
    print_heading(out, name, strstr(name, "_total") ? "counter" : "gauge", help);
    print(out, "tallis_client_%s %" PRIu64 "\n", name, value);
}

static void print_calls(tl_buffer *out, const tl_totals *totals)
{
    print_heading(out, "calls_total", "counter", "Calls that went to a server or tried to.");
    for (size_t feature = 0; feature < TL_FEATURES; feature++) {
        for (size_t status = 0; status < TL_STATUSES; status++) {
            uint64_t count = totals->features[feature].by_status[status];
            if (count > 0)
                print(out, "tallis_client_calls_total{feature=\"%s\",status=\"%s\"} %" PRIu64 "\n",
                      feature_names[feature], tallis_status_name((tallis_status)status), count);
        }
    }
}

static void print_latencies(tl_buffer *out, const tl_feature_totals *totals, const char *feature)
{
    const char *name = "tallis_client_call_duration_seconds";
    uint64_t counts[TL_LATENCY_BUCKETS];
    uint64_t count = 0;
    for (size_t i = 0; i < TL_LATENCY_BUCKETS; i++)
        counts[i] = count += totals->by_latency[i];
    if (count == 0)
        return;
    for (size_t i = 0; i + 1 < TL_LATENCY_BUCKETS; i++)
        print(out, "%s_bucket{feature=\"%s\",le=\"%" PRId64 ".%05" PRId64 "\"} %" PRIu64 "\n", name,
              feature, tl_latency_limit(i) / TL_SECOND,
              tl_latency_limit(i) % TL_SECOND / (10 * TL_US), counts[i]);
    uint64_t sum_us = totals->latency_us;
    print(out, "%s_bucket{feature=\"%s\",le=\"+Inf\"} %" PRIu64 "\n", name, feature, count);
    print(out, "%s_sum{feature=\"%s\"} %" PRIu64 ".%06" PRIu64 "\n", name, feature,
          sum_us / 1000000, sum_us % 1000000);
    print(out, "%s_count{feature=\"%s\"} %" PRIu64 "\n", name, feature, count);
}

static void print_metrics(tl_buffer *out, const tallis_client *client)
{
    const tl_totals *totals = &client->engine.totals;
    print_calls(out, totals);
    print_heading(out, "call_duration_seconds", "histogram", "How long those calls took.");
    for (size_t feature = 0; feature < TL_FEATURES; feature++)
        print_latencies(out, &totals->features[feature], feature_names[feature]);

    uint64_t closed = totals->connections_closed; /* read first, so that it cannot be the greater */
    print_figure(out, "limit_refusals_total", "Calls that a limiter refused.", client->refusals);
    print_figure(out, "limit_degraded_total", "Decisions that a limiter made without the server.",
                 client->degraded);
    print_figure(out, "queue_depth", "Asynchronous calls that have yet to call back.",
                 (size_t)client->backlog.size);
    print_figure(out, "queue_limit", "The most that the queue holds.",
                 (uint64_t)client->settings.queue_limit);
    print_figure(out, "connections", "Primaries that calls are connected to.",
                 totals->connections_made - closed);
    print_figure(out, "reconnects_total", "Connections that replaced a lost one.",
                 totals->reconnects);
    print_figure(out, "batches_total", "Requests that carried the calls.", totals->batches);
    print_figure(out, "retries_total", "Batches that were sent again.", totals->retries);
    print_figure(out, "unreplicated_writes_total",
                 "Writes that were acknowledged with no replica to confirm them.",
                 totals->unreplicated);
}

tallis_status tallis_metrics_get(tallis_client *client, char **text, tallis_error *error)
{
    if (!text)
        return tl_fail(error, TALLIS_INVALID, "the pointer for the text is NULL");
    *text = NULL;
    tallis_status status = tl_client_check(client, error);
    if (status != TALLIS_OK)
        return status;
    tl_buffer out = {0};
    print_metrics(&out, client);
    if (!out.failed)
        *text = tl_slice_copy(tl_buffer_slice(&out));
    tl_buffer_free(&out);
    return *text ? TALLIS_OK : tl_fail_memory(error);
}
