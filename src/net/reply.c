#include "net/reply.h"

#include <hiredis.h>
#include <stdalign.h>
#include <stdlib.h>

#include "base/number.h"

int64_t tl_reply_int(const tl_reply *reply)
{
    if (tl_reply_type_of(reply) == TL_REPLY_INT)
        return reply->integer;
    int64_t value = 0;
    return tl_int_parse(tl_reply_text(reply), &value) ? value : 0;
}

const tl_reply *tl_reply_field(const tl_reply *reply, const char *name)
{
    for (size_t i = 0; i < tl_reply_count(reply); i += 2) {
        if (tl_slice_is(tl_reply_text(tl_reply_at(reply, i)), name))
            return tl_reply_at(reply, i + 1);
    }
    return NULL;
}

/* hiredis parses, and calls these functions to build the reply. Its own would make two allocations
 * for each item, which is a quarter of the cost of receiving a message. */

enum {
    SMALL_ARRAY_ROOM = 256, /* for the text of a few short items */
    BLOCK_ROOM = 4096
};

typedef struct block {
    struct block *next;
} block;

/* A whole reply. Its text and items lie behind it, or else in its further blocks. */
typedef struct whole {
    tl_reply reply;
    char *space;
    size_t room;
    block *blocks;
} whole;

static void *take_space(whole *root, size_t size)
{
    size = (size + alignof(tl_reply) - 1) & ~(alignof(tl_reply) - 1);
    if (size > root->room) {
        block *added = malloc(sizeof *added + TL_MAX(size, (size_t)BLOCK_ROOM));
        if (!added)
            return NULL;
        added->next = root->blocks;
        root->blocks = added;
        if (size > BLOCK_ROOM / 4)
            return added + 1;
        root->space = (char *)(added + 1);
        root->room = BLOCK_ROOM;
    }
    root->room -= size;
    root->space += size;
    return root->space - size;
}

/* Makes a whole reply or the next item of one, whose `text` or `items` have `size` bytes. */
static tl_reply *create(const redisReadTask *task, tl_reply_type type, size_t size)
{
    if (!task->parent) {
        size_t room = type == TL_REPLY_ARRAY ? SMALL_ARRAY_ROOM : 0;
        whole *root = malloc(sizeof *root + size + room);
        if (!root)
            return NULL;
        char *behind = (char *)(root + 1);
        *root = (whole){{.type = type, .text = behind}, behind + size, room, NULL};
        return &root->reply;
    }
    tl_reply *item = &((tl_reply *)task->parent->obj)->items[task->idx];
    whole *root = redisReaderGetObject(task->privdata);
    *item = (tl_reply){.type = type, .text = take_space(root, size)};
    return item->text ? item : NULL;
}

static void *create_text(const redisReadTask *task, char *text, size_t size)
{
    tl_reply_type type = task->type == REDIS_REPLY_ERROR    ? TL_REPLY_ERROR
                         : task->type == REDIS_REPLY_STATUS ? TL_REPLY_STATUS
                                                            : TL_REPLY_BYTES;
    tl_reply *reply = create(task, type, size + 1);
    if (reply) {
        *(char *)mempcpy(reply->text, text, size) = '\0';
        reply->size = size;
    }
    return reply;
}

static void *create_integer(const redisReadTask *task, long long value)
{
    tl_reply *reply = create(task, TL_REPLY_INT, 0);
    if (reply)
        reply->integer = value;
    return reply;
}

static void *create_nil(const redisReadTask *task)
{
    return create(task, TL_REPLY_NIL, 0);
}

#if HIREDIS_MAJOR >= 1
typedef size_t item_count;

/* This hiredis also parses RESP3, which no server sends unasked. */
static void *create_double(const redisReadTask *task, double value, char *text, size_t size)
{
    (void)value;
    return create_text(task, text, size);
}

static void *create_bool(const redisReadTask *task, int value)
{
    return create_integer(task, value);
}
#else
typedef int item_count;
#endif

static void *create_array(const redisReadTask *task, item_count count)
{
    size_t items = (size_t)count;
    tl_reply *reply = items < SIZE_MAX / 2 / sizeof *reply
                          ? create(task, TL_REPLY_ARRAY, items * sizeof *reply)
                          : NULL;
    if (reply)
        reply->size = items;
    return reply;
}

static void free_whole(void *reply)
{
    whole *root = reply;
    while (root && root->blocks) {
        block *first = root->blocks;
        root->blocks = first->next;
        free(first);
    }
    free(root);
}

void tl_reply_free(tl_reply *reply)
{
    free_whole(reply);
}

void tl_replies_free(tl_reply **replies, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        tl_reply_free(replies[i]);
        replies[i] = NULL;
    }
}

/* A tl_reader is a redisReader, under a name that hides hiredis. */
tl_reader *tl_reader_new(void)
{
    static redisReplyObjectFunctions functions = {
        .createString = create_text,
        .createArray = create_array,
        .createInteger = create_integer,
        .createNil = create_nil,
#if HIREDIS_MAJOR >= 1
        .createDouble = create_double,
        .createBool = create_bool,
#endif
        .freeObject = free_whole,
    };
    redisReader *reader = redisReaderCreateWithFunctions(&functions);
    if (reader)
        reader->privdata = reader;
    return (tl_reader *)reader;
}

void tl_reader_free(tl_reader *reader)
{
    if (reader)
        redisReaderFree((redisReader *)reader);
}

bool tl_reader_feed(tl_reader *reader, tl_slice bytes)
{
    return redisReaderFeed((redisReader *)reader, bytes.data, bytes.size) == REDIS_OK;
}

bool tl_reader_next(tl_reader *reader, tl_reply **reply)
{
    void *raw = NULL;
    bool readable = redisReaderGetReply((redisReader *)reader, &raw) == REDIS_OK;
    *reply = raw;
    return readable;
}

bool tl_reader_lacks_memory(const tl_reader *reader)
{
    return ((const redisReader *)reader)->err == REDIS_ERR_OOM;
}

void tl_resp3_rewrite(tl_resp3_position *position, char *bytes, size_t size)
{
    tl_resp3_position now = *position;
    const char *end = bytes + size;
    for (char *at = bytes; at < end; at++) {
        if (!now.type) {
            if (now.payload >= (size_t)(end - at)) {
                now.payload -= (size_t)(end - at);
                break;
            }
            at += now.payload;
            now = (tl_resp3_position){.type = *at};
            if (now.type == '>' || now.type == '_' || now.type == '%')
                *at = now.type == '>' ? '*' : '+';
            at++;
        }
        for (; at < end && *at != '\n'; at++) {
            if (now.type == '$' && *at >= '0')
                now.payload = now.payload * 10 + (size_t)(*at - '0');
            else if (now.type == '$' && *at == '-')
                now.type = '_'; /* RESP2's nil, from a server that has refused RESP3 */
        }
        if (at == end)
            break;
        now.payload += now.type == '$' ? strlen("\r\n") : 0;
        now.type = 0;
    }
    *position = now;
}
