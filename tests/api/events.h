/* What the tests of event counters share. */
#ifndef TEST_API_EVENTS_H
#define TEST_API_EVENTS_H

#include "support/api.h"

static inline tallis_event_id add(tallis_client *client, const char *name, int64_t delta)
{
    tallis_event_id id;
    assert_ok(tallis_event_add(client, name, delta, &id, &test_error));
    return id;
}

static inline tallis_status look(tallis_client *client, const char *name, tallis_event_id id)
{
    return tallis_event_wait(client, name, &id, 0, NULL, &test_error);
}

static inline tallis_event_info status_of(tallis_client *client, const char *name)
{
    tallis_event_info info = {.size = sizeof info};
    assert_ok(tallis_event_status(client, name, &info, &test_error));
    return info;
}

#endif
