#include "support/witness.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/common.h"

enum {
    TEXT_MAX = 1024,
    KEYS_KEPT = 8,
    REDIRECTIONS_MAX = 4
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static redisContext *connection;

const char *test_key(const char *name)
{
    static _Thread_local char keys[KEYS_KEPT][TEXT_MAX];
    static _Thread_local size_t calls;
    char *key = keys[calls++ % KEYS_KEPT];
    if (snprintf(key, TEXT_MAX, "%s%s", test_setting("TALLIS_TEST_PREFIX"), name) >= TEXT_MAX)
        test_die("the name is too long for test_key()");
    return key;
}

static void connect_to(const char *port)
{
    redisFree(connection);
    connection = redisConnect("127.0.0.1", (int)strtol(port, NULL, 10));
    if (!connection || connection->err)
        test_die("the witness cannot connect to port %s", port);
    freeReplyObject(redisCommand(connection, "AUTH witness witness"));
}

static redisReply *ask(const char *format, va_list arguments)
{
    pthread_mutex_lock(&mutex);
    if (!connection)
        connect_to(test_setting("TALLIS_TEST_PORT"));
    for (int i = 0; i < REDIRECTIONS_MAX; i++) {
        va_list copy;
        va_copy(copy, arguments);
        redisReply *reply = redisvCommand(connection, format, copy);
        va_end(copy);
        if (!reply)
            test_die("the witness failed at %s: %s", format, connection->errstr);
        if (reply->type != REDIS_REPLY_ERROR || strncmp(reply->str, "MOVED ", 6) != 0) {
            pthread_mutex_unlock(&mutex);
            return reply;
        }
        connect_to(strrchr(reply->str, ':') + 1);
        freeReplyObject(reply);
    }
    test_die("the witness was redirected too often at %s", format);
}

static redisReply *demand(const char *format, va_list arguments)
{
    redisReply *reply = ask(format, arguments);
    if (reply->type == REDIS_REPLY_ERROR)
        test_die("the server refused %s: %s", format, reply->str);
    return reply;
}

redisReply *witness(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    redisReply *reply = ask(format, arguments);
    va_end(arguments);
    return reply;
}

void witness_run(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    freeReplyObject(demand(format, arguments));
    va_end(arguments);
}

int64_t witness_int(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    redisReply *reply = demand(format, arguments);
    va_end(arguments);

    char *end = NULL;
    int64_t value = reply->str ? strtoll(reply->str, &end, 10) : reply->integer;
    if (reply->type == REDIS_REPLY_ARRAY || (end && (*end || end == reply->str)))
        test_die("%s gave no integer", format);
    freeReplyObject(reply);
    return value;
}

const char *witness_text(const char *format, ...)
{
    static _Thread_local char text[TEXT_MAX];
    va_list arguments;
    va_start(arguments, format);
    redisReply *reply = demand(format, arguments);
    va_end(arguments);

    const char *found = reply->type == REDIS_REPLY_NIL ? "(nil)" : reply->str;
    if (!found || snprintf(text, sizeof text, "%s", found) >= TEXT_MAX)
        test_die("%s gave no short string", format);
    freeReplyObject(reply);
    return text;
}
