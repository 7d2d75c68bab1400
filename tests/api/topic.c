/* Durable topics and expiring entries, through the public interface. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tallis/tallis.h>

#include "support/api.h"

#define PUBLISH(...) (&(tallis_topic_options){.size = sizeof(tallis_topic_options), __VA_ARGS__})
#define CONSUME(...)                                                                               \
    (&(tallis_topic_consumer_options){.size = sizeof(tallis_topic_consumer_options), __VA_ARGS__})

static tallis_topic_published publish(tallis_client *client, const char *topic, const char *text,
                                      const tallis_topic_options *options)
{
    tallis_topic_published published;
    assert_ok(
        tallis_topic_publish(client, topic, text, strlen(text), options, &published, &test_error));
    return published;
}

static void publish_numbers(tallis_client *client, const char *topic, int count)
{
    for (int i = 0; i < count; i++)
        assert_ok(
            tallis_topic_publish_async(client, topic, &i, sizeof i, NULL, NULL, NULL, &test_error));
    assert_ok(tallis_flush(client, &test_error));
}

static int number_in(const tallis_topic_message *message)
{
    int number = 0;
    memcpy(&number, message->payload, sizeof number);
    return number;
}

static tallis_topic_consumer *consume(tallis_client *client, const char *topic, const char *group,
                                      const tallis_topic_consumer_options *options)
{
    tallis_topic_consumer *consumer = NULL;
    assert_ok(tallis_topic_consume(client, topic, group, options, &consumer, &test_error));
    return consumer;
}

static void stop(tallis_topic_consumer *consumer)
{
    assert_ok(tallis_topic_stop(consumer, &test_error));
}

static tallis_topic_message *receive(tallis_topic_consumer *consumer)
{
    tallis_topic_message *message = NULL;
    assert_ok(tallis_topic_receive(consumer, TEST_PATIENCE_MS, &message, &test_error));
    return message;
}

static void expect(tallis_topic_consumer *consumer, const char *text, int64_t tries)
{
    tallis_topic_message *message = receive(consumer);
    assert_string_equal(message->payload, text);
    assert_int_equal(message->tries, tries);
    assert_ok(tallis_topic_ack(message, &test_error));
}

static void expect_drained(tallis_topic_consumer *consumer)
{
    assert_status(tallis_topic_wait(consumer, TEST_PATIENCE_MS, &test_error), TALLIS_NOT_FOUND);
    stop(consumer);
}

/* The topic's totals, with those of its first group. */
typedef struct totals {
    int64_t backlog;
    int64_t scheduled;
    size_t groups;
    tallis_topic_group_info first;
} totals;

static totals totals_of(tallis_client *client, const char *topic)
{
    tallis_topic_info *info = NULL;
    assert_ok(tallis_topic_status(client, topic, &info, &test_error));
    totals found = {info->backlog, info->scheduled, info->group_count, {0}};
    if (info->group_count > 0)
        found.first = info->groups[0];
    tallis_topic_info_free(info);
    return found;
}

static int64_t server_now_ms(const char *topic)
{
    return witness_int("EVAL %s 1 %s",
                       "local t = redis.call('TIME') return t[1] * 1000 + math.floor(t[2] / 1000)",
                       test_key(topic));
}

static void each_group_gets_every_message_in_order(void **state)
{
    enum {
        COUNT = 3000
    };
    const char *topic = "a}b{:";
    const char *groups[] = {"one", "t:w}o"};
    stop(consume(*state, topic, groups[1], NULL));
    publish_numbers(*state, topic, COUNT);
    for (size_t g = 0; g < 2; g++) {
        assert_int_equal(totals_of(*state, topic).backlog, COUNT);

        /* A consumer that stops gives back what it had read ahead. */
        tallis_topic_consumer *consumer = consume(*state, topic, groups[g], CONSUME(.drain = true));
        for (int i = 0; i < COUNT; i++) {
            tallis_topic_message *message = receive(consumer);
            assert_int_equal(number_in(message), i);
            assert_int_equal(message->tries, 1);
            assert_ok(tallis_topic_ack(message, &test_error));
            if (i % 700 == 0) {
                stop(consumer);
                consumer = consume(*state, topic, groups[g], CONSUME(.drain = true));
            }
        }
        expect_drained(consumer);
    }
    assert_int_equal(totals_of(*state, topic).backlog, 0);
}

static void any_bytes_arrive_with_the_id_that_was_published(void **state)
{
    const size_t sizes[] = {0, 1, 70000, TALLIS_TOPIC_PAYLOAD_MAX};
    tallis_topic_consumer *consumer = consume(*state, "bytes", "g", NULL);
    char *payload = test_alloc(TALLIS_TOPIC_PAYLOAD_MAX + 1, 1);
    for (size_t at = 0; at < TALLIS_TOPIC_PAYLOAD_MAX; at += 3)
        payload[at] = (char)('d' + at);
    for (size_t i = 0; i < 8; i++) {
        tallis_topic_published published;
        assert_ok(tallis_topic_publish(*state, "bytes", payload, sizes[i / 2],
                                       PUBLISH(.delay_ms = (int64_t)i % 2), &published,
                                       &test_error));
        tallis_topic_message *message = receive(consumer);
        assert_string_equal(message->id, published.id);
        assert_null(message->key);
        assert_int_equal(message->payload_size, sizes[i / 2]);
        assert_true(memcmp(message->payload, payload, sizes[i / 2]) == 0);
        assert_ok(tallis_topic_ack(message, &test_error));
    }
    assert_status(tallis_topic_publish(*state, "bytes", payload, TALLIS_TOPIC_PAYLOAD_MAX + 1, NULL,
                                       NULL, NULL),
                  TALLIS_INVALID);
    free(payload);
    stop(consumer);
}

static void a_delayed_message_is_never_early(void **state)
{
    int64_t now_ms = server_now_ms("later");
    publish(*state, "later", "at", PUBLISH(.at_ms = now_ms + 400));
    publish(*state, "later", "in", PUBLISH(.delay_ms = 200));
    publish(*state, "later", "next year", PUBLISH(.delay_ms = INT64_C(31536000000)));
    tallis_topic_consumer *consumer = consume(*state, "later", "g", NULL);
    for (int i = 0; i < 2; i++) {
        tallis_topic_message *message = receive(consumer);
        assert_true(server_now_ms("later") >=
                    now_ms + (strcmp(message->payload, "at") ? 200 : 400));
        assert_ok(tallis_topic_ack(message, &test_error));
    }
    stop(consumer);
    assert_int_equal(totals_of(*state, "later").scheduled, 1);
}

/* The machine may be busy, so this looks for three in a row that are punctual. */
static void a_delayed_message_comes_within_50_ms(void **state)
{
    tallis_topic_consumer *consumer = consume(*state, "soon", "g", NULL);
    int punctual = 0;
    for (int round = 0; round < 100 && punctual < 3; round++) {
        int64_t due_ms = test_now_ms() + 30;
        publish(*state, "soon", "x", PUBLISH(.delay_ms = 30));
        expect(consumer, "x", 1);
        punctual = test_now_ms() - due_ms < 50 ? punctual + 1 : 0;
    }
    assert_int_equal(punctual, 3);
    stop(consumer);
}

static void a_full_backlog_refuses_and_a_once_key_stores_once(void **state)
{
    bool replayed = true;
    const tallis_once once = {.size = sizeof once, .key = "k", .replayed = &replayed};
    publish(*state, "full", "a", PUBLISH(.backlog_max = 2));
    publish(*state, "full", "b", PUBLISH(.backlog_max = 2, .delay_ms = 1));
    assert_status(
        tallis_topic_publish(*state, "full", "c", 1, PUBLISH(.backlog_max = 2), NULL, &test_error),
        TALLIS_QUEUE_FULL);
    assert_contains(test_error.message, "limit is 2");

    tallis_topic_published first = publish(*state, "full", "c", PUBLISH(.once = &once));
    assert_false(replayed);
    tallis_topic_published again = publish(*state, "full", "c", PUBLISH(.once = &once));
    assert_true(replayed);
    assert_string_equal(again.id, first.id);
    assert_status(tallis_topic_publish(*state, "full", "d", 1, PUBLISH(.once = &once), NULL, NULL),
                  TALLIS_INVALID);
    assert_int_equal(totals_of(*state, "full").backlog, 3);
}

static void a_failing_message_backs_off_and_dies_without_blocking_others(void **state)
{
    tallis_topic_published bad = publish(*state, "fail", "bad", NULL);
    tallis_topic_consumer *consumer =
        consume(*state, "fail", "g", CONSUME(.tries = 3, .backoff_ms = 60));
    int64_t began_ms = test_now_ms();
    for (int try = 1; try <= 3; try++) {
        tallis_topic_message *message = receive(consumer);
        assert_string_equal(message->id, bad.id);
        assert_int_equal(message->tries, try);
        assert_ok(tallis_topic_retry(message, 0, &test_error));
    }
    assert_true(test_now_ms() - began_ms >= 60 + 120);
    publish(*state, "fail", "much later", NULL);
    assert_ok(tallis_topic_retry(receive(consumer), 3600000, &test_error));
    publish(*state, "fail", "good", NULL);
    expect(consumer, "good", 1);
    assert_eventually(totals_of(*state, "fail").backlog == 2);
    assert_int_equal(totals_of(*state, "fail").first.retrying, 1);

    tallis_topic_page *page = NULL;
    assert_ok(tallis_topic_dead_list(*state, "fail", "g", 0, &page, &test_error));
    assert_int_equal(page->count, 1);
    assert_string_equal(page->messages[0].id, bad.id);
    assert_string_equal(page->messages[0].payload, "bad");
    assert_int_equal(page->messages[0].tries, 3);
    tallis_topic_page_free(page);
    assert_status(tallis_topic_dead_list(*state, "fail", "other", 0, &page, NULL),
                  TALLIS_NOT_FOUND);

    int64_t count = 0;
    assert_ok(tallis_topic_dead_retry(*state, "fail", "g", &count, &test_error));
    assert_int_equal(count, 1);
    expect(consumer, "bad", 1);
    stop(consumer);
    assert_int_equal(totals_of(*state, "fail").backlog, 1);
}

static bool refuse(void *context, const tallis_topic_message *message)
{
    (void)context, (void)message;
    return false;
}

static void many_dead_letters_are_discarded(void **state)
{
    publish_numbers(*state, "dead", 600);
    expect_drained(consume(*state, "dead", "g",
                           CONSUME(.handler = refuse, .tries = 2, .backoff_ms = 1, .drain = true)));
    assert_int_equal(totals_of(*state, "dead").first.dead, 600);
    int64_t count = 0;
    assert_ok(tallis_topic_dead_discard(*state, "dead", "g", &count, &test_error));
    assert_int_equal(count, 600);
    assert_int_equal(totals_of(*state, "dead").backlog, 0);
}

typedef struct probe {
    tallis_topic_consumer *consumer;
    atomic_int handled;
    atomic_bool is_stalled;
    int stalls_at;
} probe;

static bool count_or_stall(void *context, const tallis_topic_message *message)
{
    (void)message;
    probe *self = context;
    if (++self->handled == self->stalls_at)
        self->is_stalled = true;
    while (self->is_stalled)
        test_sleep_ms(1);
    return true;
}

static void a_slow_handler_keeps_its_message_and_no_other(void **state)
{
    enum {
        COUNT = 2000,
        LEASE_MS = 1500
    };
    publish_numbers(*state, "slow", COUNT);
    probe slow = {.stalls_at = 300};
    probe quick = {0};
    slow.consumer =
        consume(*state, "slow", "g",
                CONSUME(.handler = count_or_stall, .context = &slow, .lease_ms = LEASE_MS));
    assert_eventually(slow.is_stalled);
    quick.consumer = consume(*state, "slow", "g",
                             CONSUME(.handler = count_or_stall, .context = &quick, .drain = true));
    assert_eventually(quick.handled == COUNT - 300);
    assert_status(tallis_topic_wait(quick.consumer, LEASE_MS + 300, NULL), TALLIS_TIMED_OUT);
    assert_int_equal(totals_of(*state, "slow").first.leased, 1);
    slow.is_stalled = false;
    expect_drained(quick.consumer);
    stop(slow.consumer);
    assert_int_equal(slow.handled + quick.handled, COUNT);
}

static bool stop_own_consumer(void *context, const tallis_topic_message *message)
{
    (void)message;
    probe *self = context;
    tallis_topic_stop(self->consumer, NULL);
    self->handled++;
    return true;
}

static void a_handler_may_stop_its_consumer(void **state)
{
    publish_numbers(*state, "own", 3);
    probe once = {0};
    assert_ok(tallis_topic_consume(*state, "own", "g",
                                   CONSUME(.handler = stop_own_consumer, .context = &once),
                                   &once.consumer, &test_error));
    assert_eventually(totals_of(*state, "own").backlog == 2);
    assert_int_equal(once.handled, 1);
}

static void a_consumer_and_its_message_outlive_their_client(void **state)
{
    tallis_client *client = test_open(NULL);
    publish(client, "outlive", "done", NULL);
    publish(client, "outlive", "held", NULL);
    tallis_topic_consumer *consumer = consume(client, "outlive", "g", NULL);
    expect(consumer, "done", 1);
    tallis_topic_message *held = receive(consumer);
    test_latch waiting = {0};
    assert_ok(
        tallis_topic_wait_async(consumer, TALLIS_FOREVER, test_latch_done, &waiting, &test_error));
    test_close(client);
    assert_status(test_latch_wait(&waiting, 1), TALLIS_CANCELLED);
    assert_status(tallis_topic_wait(consumer, 0, NULL), TALLIS_CANCELLED);
    stop(consumer);
    assert_string_equal(held->payload, "held");
    assert_status(tallis_topic_ack(held, NULL), TALLIS_LOST);

    consumer = consume(*state, "outlive", "g", CONSUME(.drain = true));
    expect(consumer, "held", 1);
    expect_drained(consumer);
}

static void a_deleted_group_ends_its_consumers_and_frees_its_messages(void **state)
{
    tallis_topic_consumer *consumer = consume(*state, "gone", "g", NULL);
    stop(consume(*state, "gone", "other", NULL));
    publish_numbers(*state, "gone", 5);
    assert_ok(tallis_topic_retry(receive(consumer), 3600000, &test_error));
    tallis_topic_message *held = receive(consumer);

    /* A message that was read ahead and then given back counts as retrying too. */
    assert_eventually(totals_of(*state, "gone").first.retrying >= 1);
    bool deleted = false;
    assert_ok(tallis_topic_group_delete(*state, "gone", "g", &deleted, &test_error));
    assert_true(deleted);
    assert_eventually(tallis_topic_wait(consumer, 10, NULL) == TALLIS_LOST);
    assert_status(tallis_topic_ack(held, NULL), TALLIS_LOST);
    stop(consumer);
    assert_int_equal(totals_of(*state, "gone").backlog, 5);

    /* A consumer of a topic that is deleted starts anew, and ids do not repeat. */
    consumer = consume(*state, "gone", "other", NULL);
    tallis_topic_published before = publish(*state, "again", "x", NULL);
    assert_ok(tallis_topic_delete(*state, "again", &deleted, &test_error));
    assert_string_not_equal(publish(*state, "again", "x", NULL).id, before.id);
    assert_ok(tallis_topic_delete(*state, "gone", &deleted, &test_error));
    publish(*state, "gone", "new", NULL);
    expect(consumer, "new", 1);
    stop(consumer);
}

/* Deleting a topic that has a group takes two requests. */
static void a_publish_does_not_pass_a_delete(void **state)
{
    for (int i = 0; i < 10; i++) {
        stop(consume(*state, "reset", "g", NULL));
        assert_ok(tallis_topic_delete_async(*state, "reset", NULL, NULL, &test_error));
        publish_numbers(*state, "reset", 1);
        assert_int_equal(totals_of(*state, "reset").backlog, 1);
    }
}

static void take_consumer(void *context, const tallis_error *error, tallis_topic_consumer *consumer)
{
    (void)error;
    ((probe *)context)->consumer = consumer;
}

static void dispatch(tallis_client *client)
{
    struct pollfd watched = {.fd = tallis_fd(client), .events = POLLIN};
    assert_int_equal(poll(&watched, 1, TEST_PATIENCE_MS), 1);
    tallis_dispatch(client, 1);
}

static void an_event_loop_consumes_in_its_dispatch(void **state)
{
    publish_numbers(*state, "loop", 50);
    tallis_client *client = NULL;
    const tallis_options options = {.size = sizeof options, .event_loop = true};
    assert_ok(tallis_open_with(&client, test_url(NULL), &options, &test_error));
    probe self = {0};
    assert_ok(tallis_topic_consume_async(client, "loop", "g",
                                         CONSUME(.handler = count_or_stall, .context = &self),
                                         take_consumer, &self, &test_error));
    while (self.handled < 20)
        dispatch(client);
    test_latch stopped = {0};
    assert_ok(tallis_topic_stop_async(self.consumer, test_latch_done, &stopped, &test_error));
    while (stopped.calls == 0)
        dispatch(client);
    assert_int_equal(stopped.failures, 0);
    assert_int_equal(self.handled, 20);
    totals left = totals_of(*state, "loop");
    assert_int_equal(left.first.waiting + left.first.retrying, 30);
    test_close(client);
}

static void put(tallis_client *client, const char *map, const char *key, const char *value,
                int64_t ttl_ms)
{
    assert_ok(tallis_entry_put(client, map, key, value, strlen(value), ttl_ms, &test_error));
}

static int64_t count_entries(tallis_client *client, const char *map)
{
    int64_t count = -1;
    assert_ok(tallis_entry_count(client, map, &count, &test_error));
    return count;
}

static void an_expiry_yields_one_message_with_the_last_value(void **state)
{
    bool in_time = false;
    stop(consume(*state, "carts", "g", NULL));
    put(*state, "carts", "kept", "1", 3600000);
    put(*state, "carts", "deleted", "2", 3600000);
    put(*state, "carts", "12 a", "old", 3600000);
    put(*state, "carts", "12 a", "last", 3600000);
    assert_ok(tallis_entry_delete(*state, "carts", "deleted", &in_time, &test_error));
    assert_true(in_time);
    assert_ok(tallis_entry_touch(*state, "carts", "12 a", 1, &in_time, &test_error));
    assert_true(in_time);
    assert_eventually(count_entries(*state, "carts") == 1);

    tallis_entry *entry = NULL;
    assert_status(tallis_entry_get(*state, "carts", "12 a", &entry, NULL), TALLIS_NOT_FOUND);
    put(*state, "carts", "12 a", "reborn", 3600000);
    assert_ok(tallis_entry_get(*state, "carts", "12 a", &entry, &test_error));
    assert_string_equal(entry->value, "reborn");
    assert_in_range(entry->ttl_ms, 3000000, 3600000);
    tallis_entry_free(entry);

    tallis_topic_consumer *consumer = consume(*state, "carts", "g", CONSUME(.drain = true));
    tallis_topic_message *message = receive(consumer);
    assert_string_equal(message->key, "12 a");
    assert_string_equal(message->payload, "last");
    assert_ok(tallis_topic_ack(message, &test_error));

    /* The consumer is asleep until the hour is over, and has to be woken. */
    assert_status(tallis_topic_wait(consumer, 50, NULL), TALLIS_TIMED_OUT);
    assert_ok(tallis_entry_touch(*state, "carts", "kept", 20, NULL, &test_error));
    expect(consumer, "1", 1);
    assert_ok(tallis_entry_touch(*state, "carts", "kept", 20, &in_time, &test_error));
    assert_false(in_time);
    assert_status(tallis_topic_wait(consumer, 50, NULL), TALLIS_TIMED_OUT);
    assert_ok(tallis_entry_delete(*state, "carts", "12 a", NULL, &test_error));
    expect_drained(consumer);
}

static void a_map_with_no_group_does_not_grow(void **state)
{
    for (int round = 0; round < 10; round++) {
        for (int i = 0; i < 100; i++) {
            char key[32];
            snprintf(key, sizeof key, "%d-%d", round, i);
            assert_ok(
                tallis_entry_put_async(*state, "alone", key, "", 0, 1, NULL, NULL, &test_error));
        }
        assert_eventually(count_entries(*state, "alone") == 0);
    }
    assert_int_equal(totals_of(*state, "alone").backlog, 0);
    assert_in_range(totals_of(*state, "alone").scheduled, 1, 100);
    assert_status(tallis_topic_publish(*state, "alone", "x", 1, NULL, NULL, NULL),
                  TALLIS_WRONG_TYPE);
    publish(*state, "plain", "x", NULL);
    assert_status(tallis_entry_put(*state, "plain", "k", "x", 1, 1, NULL), TALLIS_WRONG_TYPE);
}

static void a_list_has_each_entry_once(void **state)
{
    enum {
        COUNT = 1500
    };
    for (int i = 0; i < COUNT; i++) {
        char key[32];
        snprintf(key, sizeof key, "%d", i);
        assert_ok(tallis_entry_put_async(*state, "many", key, &i, sizeof i, 3600000, NULL, NULL,
                                         &test_error));
    }
    bool seen[COUNT] = {0};
    size_t total = 0;
    tallis_entry_page *page = NULL;
    do {
        tallis_entry_page *before = page;
        assert_ok(tallis_entry_list(*state, "many",
                                    before ? &before->entries[before->count - 1] : NULL, &page,
                                    &test_error));
        tallis_entry_page_free(before);
        for (size_t i = 0; i < page->count; i++, total++) {
            long number = strtol(page->entries[i].key, NULL, 10);
            assert_false(seen[number]);
            seen[number] = true;
        }
    } while (page->count > 0);
    tallis_entry_page_free(page);
    assert_int_equal(total, COUNT);
}

static void bad_arguments_are_refused(void **state)
{
    tallis_topic_consumer *consumer = NULL;
    assert_status(tallis_topic_publish(*state, "", "x", 1, NULL, NULL, NULL), TALLIS_INVALID);
    assert_status(tallis_topic_publish(*state, "t", NULL, 1, NULL, NULL, NULL), TALLIS_INVALID);
    assert_status(tallis_topic_publish(*state, "t", "x", 1, PUBLISH(.delay_ms = -1), NULL, NULL),
                  TALLIS_INVALID);
    assert_status(
        tallis_topic_publish(*state, "t", "x", 1, PUBLISH(.delay_ms = 1, .at_ms = 1), NULL, NULL),
        TALLIS_INVALID);
    assert_status(tallis_topic_consume(*state, "t", "", NULL, &consumer, NULL), TALLIS_INVALID);
    assert_status(tallis_topic_consume(*state, "t", "g", CONSUME(.lease_ms = 99), &consumer, NULL),
                  TALLIS_INVALID);
    assert_status(tallis_topic_consume(NULL, "t", "g", NULL, &consumer, NULL), TALLIS_INVALID);
    assert_status(tallis_topic_group_delete(*state, "t", NULL, NULL, NULL), TALLIS_INVALID);
    assert_status(tallis_entry_put(*state, "m", "k", "x", 1, 0, NULL), TALLIS_INVALID);
    assert_status(tallis_entry_put(*state, "m", "", "x", 1, 1, NULL), TALLIS_INVALID);
    assert_int_equal(totals_of(*state, "t").groups, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(each_group_gets_every_message_in_order),
        client_test(any_bytes_arrive_with_the_id_that_was_published),
        client_test(a_delayed_message_is_never_early),
        client_test(a_delayed_message_comes_within_50_ms),
        client_test(a_full_backlog_refuses_and_a_once_key_stores_once),
        client_test(a_failing_message_backs_off_and_dies_without_blocking_others),
        client_test(many_dead_letters_are_discarded),
        client_test(a_slow_handler_keeps_its_message_and_no_other),
        client_test(a_handler_may_stop_its_consumer),
        client_test(a_consumer_and_its_message_outlive_their_client),
        client_test(a_deleted_group_ends_its_consumers_and_frees_its_messages),
        client_test(a_publish_does_not_pass_a_delete),
        client_test(an_event_loop_consumes_in_its_dispatch),
        client_test(an_expiry_yields_one_message_with_the_last_value),
        client_test(a_map_with_no_group_does_not_grow),
        client_test(a_list_has_each_entry_once),
        client_test(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
