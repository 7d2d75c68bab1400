/* A view of the server that does not go through Tallis: hiredis, following redirections.
 *
 * Commands are in hiredis's format, as in witness_int("PTTL %s", test_key("hits")). Any thread may
 * call these. An error reply ends the process, except from witness().
 */
#ifndef TEST_SUPPORT_WITNESS_H
#define TEST_SUPPORT_WITNESS_H

#include <stdint.h>

#include <hiredis/hiredis.h>

/* The URL's prefix and `name`. The text lasts for this thread's next seven calls. */
const char *test_key(const char *name);

/* The reply is yours to pass to freeReplyObject(). */
redisReply *witness(const char *format, ...);

void witness_run(const char *format, ...);

/* An integer reply, or a string that holds one. Nil gives 0. */
int64_t witness_int(const char *format, ...);

/* A short string or status, or "(nil)". The text lasts until this thread's next call. */
const char *witness_text(const char *format, ...);

#endif
