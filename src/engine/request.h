/* What a kind's `encode` writes into. */
#ifndef TL_ENGINE_REQUEST_H
#define TL_ENGINE_REQUEST_H

#include "net/resp.h"
#include "route/facts.h"
#include "route/settings.h"

typedef struct tl_request {
    tl_buffer resp;  /* a script's keys, or plain commands */
    tl_buffer args;  /* a script's arguments: one packed value for each group */
    tl_buffer bulks; /* its further arguments; see tl_request_bulk() */
    tl_buffer name;  /* for tl_request_named_key() */
    size_t keys;
    size_t shared_keys; /* how many, at the start, serve the whole batch; see engine/once.h */
    size_t commands;
    size_t bulk_count;
    bool watches_deadline;  /* the commands are a transaction, whose EXEC gives nil if it is late */
    const tl_facts *server; /* of the primary that it is meant for; only during `encode` */
} tl_request;

/* Whether that server may evict keys that have a TTL, or cannot be seen not to. */
static inline bool tl_request_may_evict(const tl_request *request)
{
    return request->server->eviction != TL_EVICTS_NOTHING;
}

/* Packs what lua/eviction_stamp.lua would have given when the server was last asked. */
void tl_request_pack_stamp(tl_request *request);

/* Declares a key of the script. On a Cluster it must be in the slot of the group's key. */
static inline void tl_request_key(tl_request *request, tl_slice key)
{
    tl_resp_bulk(&request->resp, key);
    request->keys++;
}

/* Gives the script a large value as the next of ARGV[2] on. Lua hashes each byte of each string
 * that it makes, so it would go over a value in `args` twice. */
static inline void tl_request_bulk(tl_request *request, tl_slice value)
{
    tl_resp_bulk(&request->bulks, value);
    request->bulk_count++;
}

static inline bool tl_request_failed(const tl_request *request)
{
    return request->resp.failed || request->args.failed || request->bulks.failed;
}

/* Declares the key that the caller has written to request->name, and empties that. */
void tl_request_named_key(tl_request *request);

/* Appends PREFIX tallis:ROLE:{TAG}, which lies in `slot` whatever is appended after it. */
void tl_own_key(tl_buffer *out, tl_slice prefix, const char *role, uint16_t slot);

/* Starts a plain command, whose `count` words the caller writes to the buffer with tl_resp_bulk().
 */
static inline tl_buffer *tl_request_command(tl_request *request, size_t count)
{
    tl_resp_array(&request->resp, count);
    request->commands++;
    return &request->resp;
}

/* Empties the request. It keeps its memory unless that is large. */
void tl_request_clear(tl_request *request);
void tl_request_free(tl_request *request);

#endif
