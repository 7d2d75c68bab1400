/* What all waits and handles share: cancel tokens, flushing, and outliving their client. */
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <tallis/tallis.h>

#include "support/api.h"

static const tallis_limit_rule daily = {.limit = 1, .period_ms = 86400000};
static const tallis_limit_policy policy = {.size = sizeof policy, .rules = &daily, .rule_count = 1};
static tallis_cancel *token;

static void use_new_token(void)
{
    assert_ok(tallis_cancel_new(&token, &test_error));
    assert_null(tallis_cancel_use(token));
}

static void free_token(void)
{
    assert_ptr_equal(tallis_cancel_use(NULL), token);
    tallis_cancel_free(token);
}

static void fire_token(int number)
{
    (void)number;
    tallis_cancel_fire(token); /* NOLINT(bugprone-signal-handler,cert-sig30-c): what is tested */
}

static void fire_soon(void)
{
    use_new_token();
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = fire_token}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 20000}, NULL);
}

static void a_signal_handler_ends_a_blocking_wait(void **state)
{
    tallis_event_id id;
    assert_ok(tallis_limit_take(*state, "spent", &policy, 1, NULL, &test_error));
    assert_ok(tallis_event_add(*state, "unserved", 1, &id, &test_error));

    fire_soon();
    assert_status(tallis_limit_wait(*state, "spent", &policy, 1, TALLIS_FOREVER, NULL, &test_error),
                  TALLIS_CANCELLED);
    free_token();
    fire_soon();
    assert_status(tallis_event_wait(*state, "unserved", &id, TALLIS_FOREVER, NULL, &test_error),
                  TALLIS_CANCELLED);

    /* A token that has fired refuses later waits, and leaves other calls alone. */
    assert_status(tallis_limit_wait(*state, "free", &policy, 1, 0, NULL, &test_error),
                  TALLIS_CANCELLED);
    assert_ok(tallis_counter_add(*state, "hits", 1, NULL, &test_error));
    free_token();
}

static void on_decision(void *latch, const tallis_error *error,
                        const tallis_limit_decision *decision)
{
    test_latch_int(latch, error, decision->allowed);
}

static void a_token_ends_only_its_own_waits_and_flush_awaits_none(void **state)
{
    enum {
        WAITS = 5000
    };
    test_latch cancelled = {0};
    test_latch elsewhere = {0};
    test_latch others = {0};
    tallis_event_id id;
    tallis_client *client = test_open(NULL);
    assert_ok(tallis_limit_take(*state, "crowded", &policy, 1, NULL, &test_error));
    assert_ok(tallis_event_add(*state, "ignored", 1, &id, &test_error));
    assert_ok(tallis_limit_wait_async(client, "crowded", &policy, 1, TALLIS_FOREVER, on_decision,
                                      &others, &test_error));
    use_new_token();
    assert_ok(tallis_event_wait_async(*state, "ignored", &id, TALLIS_FOREVER, test_latch_int,
                                      &elsewhere, &test_error));
    for (int i = 0; i < WAITS; i++)
        assert_ok(tallis_limit_wait_async(client, "crowded", &policy, 1, TALLIS_FOREVER,
                                          on_decision, &cancelled, &test_error));
    assert_ok(tallis_flush(client, &test_error));
    assert_ok(tallis_flush(*state, &test_error));
    assert_int_equal(cancelled.calls + elsewhere.calls, 0);

    tallis_cancel_fire(token);
    free_token();
    assert_status(test_latch_wait(&elsewhere, 1), TALLIS_CANCELLED);
    assert_status(test_latch_wait(&cancelled, WAITS), TALLIS_CANCELLED);
    assert_int_equal(cancelled.failures, WAITS);
    assert_int_equal(others.calls, 0);
    test_close(client);
    assert_status(test_latch_wait(&others, 1), TALLIS_CANCELLED);
}

/* Each token fires while its first try may be on its way. */
static void a_cancelled_wait_spends_no_permit(void **state)
{
    for (int i = 0; i < 50; i++) {
        char name[32];
        snprintf(name, sizeof name, "raced:%d", i);
        test_latch latch = {0};
        use_new_token();
        assert_ok(tallis_limit_wait_async(*state, name, &policy, 1, TALLIS_FOREVER, on_decision,
                                          &latch, &test_error));
        tallis_cancel_fire(token);
        free_token();
        bool was_granted = test_latch_wait(&latch, 1) == TALLIS_OK;
        tallis_limit_decision decision;
        assert_eventually(tallis_limit_peek(*state, name, &policy, 1, &decision, NULL) ==
                              TALLIS_OK &&
                          decision.allowed != was_granted);
    }
}

typedef struct survivors {
    tallis_client *client;
    tallis_event_workers *workers;
    tallis_event_watcher *watcher;
    test_latch seen;
} survivors;

static void start_handles(survivors *all)
{
    *all = (survivors){.client = test_open(NULL)};
    assert_ok(tallis_event_workers_start_all(all->client, NULL, &all->workers, &test_error));
    assert_ok(tallis_event_watch(all->client, "watched", test_latch_int, &all->seen, &all->watcher,
                                 &test_error));
}

static void end_one(void *context, size_t index)
{
    survivors *all = context;
    if (index == 0)
        tallis_close(all->client, NULL);
    else if (index == 1)
        tallis_event_workers_stop(all->workers, NULL);
    else
        tallis_event_unwatch(all->watcher);
}

static void handles_outlive_their_client_in_any_order(void **state)
{
    (void)state;
    survivors all;
    start_handles(&all);
    test_close(all.client);
    assert_status(tallis_event_workers_drain(all.workers, 0, &test_error), TALLIS_CANCELLED);
    tallis_event_unwatch(all.watcher);
    assert_status(tallis_event_workers_stop_async(all.workers, NULL, NULL, &test_error),
                  TALLIS_CANCELLED);

    for (int round = 0; round < 10; round++) {
        start_handles(&all);
        test_threads(3, end_one, &all);
    }
}

/* Those of the library, which it names. */
static size_t count_threads(void)
{
    glob_t names = {0};
    size_t count = 0;
    assert_int_equal(glob("/proc/self/task/*/comm", 0, NULL, &names), 0);
    for (size_t i = 0; i < names.gl_pathc; i++) {
        char name[16] = "";
        FILE *file = fopen(names.gl_pathv[i], "re");
        count += file && fgets(name, sizeof name, file) && strncmp(name, "tallis-", 7) == 0;
        if (file)
            fclose(file);
    }
    globfree(&names);
    return count;
}

static void threads_start_at_first_use(void **state)
{
    (void)state;
    tallis_client *client = NULL;
    tallis_options lazy = {.size = sizeof lazy, .lazy = true};
    assert_ok(tallis_open_with(&client, test_url(NULL), &lazy, &test_error));
    assert_int_equal(count_threads(), 0);
    if (test_topology_is("single") && !test_service_is("Tokens")) {
        assert_ok(tallis_counter_add(client, "alone", 1, NULL, &test_error));
        assert_eventually(count_threads() == 0);
    }
    assert_ok(tallis_counter_add_async(client, "alone", 1, NULL, NULL, NULL, &test_error));
    assert_eventually(count_threads() > 0);
    test_close(client);
    assert_eventually(count_threads() == 0);
}

static void options_from_a_newer_header_are_refused(void **state)
{
    struct {
        tallis_options known;
        int64_t newer;
    } options = {.known.size = sizeof options};
    tallis_client *client = NULL;
    assert_ok(tallis_open_with(&client, test_url(NULL), &options.known, &test_error));
    test_close(client);
    options.newer = 1;
    assert_status(tallis_open_with(&client, test_url(NULL), &options.known, &test_error),
                  TALLIS_INVALID);

    tallis_limit_rule rule = daily;
    rule.reserved[1] = 1;
    tallis_limit_policy newer = {.size = sizeof newer, .rules = &rule, .rule_count = 1};
    assert_status(tallis_limit_take(*state, "newer", &newer, 1, NULL, &test_error), TALLIS_INVALID);
}

typedef struct logger {
    tallis_client *client;
    atomic_int refused;
} logger;

/* A slow server may add warnings, which are not counted. */
static void log_by_adding(void *context, tallis_log_level level, const char *message)
{
    (void)message;
    logger *self = context;
    bool is_refused =
        tallis_seq_next(self->client, "incidents", NULL, NULL) == TALLIS_CANCELLED &&
        tallis_counter_add_buffered(self->client, "errors", 1, NULL) == TALLIS_CANCELLED;
    self->refused += is_refused && level == TALLIS_LOG_ERROR;
}

/* Closing logs each buffered add that fails, while it is still writing the others. It then frees
 * the buffer and the sequences, so the hook must not be using either. */
static void the_log_hook_may_call_a_client_that_is_closing(void **state)
{
    enum {
        NAMES = 100,
        OTHERS = 20000
    };
    logger hook = {0};
    tallis_options options = {.size = sizeof options, .log = log_by_adding, .log_context = &hook};
    assert_ok(tallis_open_with(&hook.client, test_url("flush_interval=1h"), &options, &test_error));
    assert_ok(tallis_seq_create(hook.client, "incidents", 1, NULL, &test_error));
    assert_ok(tallis_seq_next(hook.client, "incidents", NULL, &test_error));
    for (int i = 0; i < NAMES + OTHERS; i++) {
        char name[32];
        snprintf(name, sizeof name, "{top}:%d", i);
        if (i < NAMES)
            assert_ok(tallis_counter_set(*state, name, INT64_MAX, NULL, NULL, &test_error));
        assert_ok(tallis_counter_add_buffered(hook.client, name, 1, &test_error));
    }
    assert_status(tallis_close(hook.client, &test_error), TALLIS_OVERFLOW);
    assert_int_equal(hook.refused, NAMES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_start_at_first_use),
        client_test(a_signal_handler_ends_a_blocking_wait),
        client_test(a_token_ends_only_its_own_waits_and_flush_awaits_none),
        client_test(a_cancelled_wait_spends_no_permit),
        cmocka_unit_test(handles_outlive_their_client_in_any_order),
        client_test(options_from_a_newer_header_are_refused),
        client_test(the_log_hook_may_call_a_client_that_is_closing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
