#include "support/api.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    URL_MAX = 2048
};

/* Whether a query has an option with the name that `option` starts with. */
static bool has_option(const char *query, const char *option)
{
    size_t length = strcspn(option, "=") + 1;
    for (const char *at = query; at; at = strchr(at, '&')) {
        at += *at == '&';
        if (strncmp(at, option, length) == 0)
            return true;
    }
    return false;
}

const char *test_url(const char *options)
{
    static _Thread_local char url[URL_MAX];
    const char *given = test_setting("TALLIS_URL");
    if (!options)
        return given;

    int base = (int)strcspn(given, "?");
    int length = snprintf(url, sizeof url, "%.*s?%s", base, given, options);
    for (const char *at = given + base; *at && length < URL_MAX; at += strcspn(at, "&")) {
        at++;
        if (!has_option(options, at))
            length += snprintf(url + length, sizeof url - (size_t)length, "&%.*s",
                               (int)strcspn(at, "&"), at);
    }
    assert_true(length < URL_MAX);
    return url;
}

tallis_client *test_open(const char *options)
{
    tallis_client *client = NULL;
    assert_ok(tallis_open(&client, test_url(options), &test_error));
    return client;
}

void test_close(tallis_client *client)
{
    assert_ok(tallis_close(client, &test_error));
}

int test_setup(void **state)
{
    *state = test_open(NULL);
    return 0;
}

int test_teardown(void **state)
{
    test_close(*state);
    return 0;
}

bool test_topology_is(const char *name)
{
    return strcmp(test_setting("TALLIS_TEST_TOPOLOGY"), name) == 0;
}

bool test_service_is(const char *name)
{
    const char *service = getenv("TALLIS_TEST_SERVICE");
    return service && (!name || strcmp(service, name) == 0);
}

bool test_server_may_evict(void)
{
    return test_service_is(NULL) && !test_service_is("Tokens") && !test_service_is("SelfSigned");
}

static const char *lock_key(const char *name)
{
    char key[128];
    snprintf(key, sizeof key, "lock:%s", name);
    return test_key(key);
}

/* Says whether a read of the lock's key stands. If not, the key is written again for the next. */
static bool stands(const char *name, bool is_missing)
{
    if (!is_missing || !test_service_is("Evicting"))
        return true;
    tallis_client *rival = test_open(NULL);
    tallis_lock *lock = NULL;
    assert_status(tallis_lock_acquire(rival, name, 0, NULL, &lock, &test_error), TALLIS_CONFLICT);
    test_close(rival);
    return false;
}

int64_t test_lock_ttl(const char *name)
{
    int64_t ttl_ms = 0;
    assert_eventually(stands(name, (ttl_ms = witness_int("PTTL %s", lock_key(name))) == -2));
    return ttl_ms;
}

const char *test_lock_value(const char *name)
{
    const char *value = NULL;
    assert_eventually(
        stands(name, strcmp(value = witness_text("GET %s", lock_key(name)), "(nil)") == 0));
    return value;
}

bool test_server_at_least(int major, int minor)
{
    char *dot = NULL;
    long actual = strtol(test_setting("TALLIS_TEST_VERSION"), &dot, 10);
    return actual > major || (actual == major && strtol(dot + 1, NULL, 10) >= minor);
}
