/* What a test of the public interface needs. pytest gives it a server through the environment. */
#ifndef TEST_SUPPORT_API_H
#define TEST_SUPPORT_API_H

#include "support/check.h"
#include "support/latch.h"
#include "support/witness.h"

/* An entry in a list of tests, for one that finds an open tallis_client in *state. */
#define client_test(test) cmocka_unit_test_setup_teardown(test, test_setup, test_teardown)

int test_setup(void **state);
int test_teardown(void **state);

/* The server's URL with `options`, such as "queue=16", in place of any that it has by those names.
 * They may be NULL. The text lasts until this thread's next call. */
const char *test_url(const char *options);

/* Opens a client at test_url(options), or fails the test. */
tallis_client *test_open(const char *options);

/* Closes a client, or fails the test. */
void test_close(tallis_client *client);

/* Whether the topology is "single", "sentinel" or "cluster". */
bool test_topology_is(const char *name);

/* Whether the server is the stand-in of this class in services.py, or with NULL any stand-in. */
bool test_service_is(const char *name);

/* Whether the server's policy may evict keys, so that a lock's deleted key is put back. */
bool test_server_may_evict(void);

/* The PTTL and the value of the key of a lock that is held. If the Evicting stand-in has just taken
 * that key, these first have it written again, as the next request for the lock does. */
int64_t test_lock_ttl(const char *name);
const char *test_lock_value(const char *name);

bool test_server_at_least(int major, int minor);

#endif
