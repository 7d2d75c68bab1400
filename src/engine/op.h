/* Operations: what a feature hands to the engine.
 *
 * Ops on one key that wait at the same moment combine into a *group*, and the groups of one kind
 * leave together as a *batch*. A feature describes a kind, embeds tl_op at the start of its own
 * struct, and runs it with one of the calls in runtime/call.h. A kind's functions run on the
 * *driver*, the one thread that is doing the client's I/O at the time, and must not block.
 *
 * An op states its keys, and the engine starts it after the earlier ops on any of them, however it
 * was handed over.
 */
#ifndef TL_ENGINE_OP_H
#define TL_ENGINE_OP_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/task.h"
#include "engine/pack.h"
#include "engine/request.h"
#include "engine/script.h"
#include "net/address.h"
#include "net/reply.h"

typedef struct tl_engine tl_engine;
typedef struct tl_op tl_op;
typedef struct tl_holder tl_holder;
typedef struct tl_once tl_once;

/* Ops of one kind that combine, in arrival order. Ops with a single key combine only if it is the
 * same. Those with several keys may differ in all of them. */
typedef struct tl_group {
    tl_op *first;
    tl_op *last;
    size_t count;
    size_t weight; /* the sum of its ops' */
} tl_group;

/* Visits a group's ops as the feature's own type. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot have them */
#define TL_EACH(type, op, group)                                                                   \
    for (type *op = (type *)(group)->first; op; op = (type *)((tl_op *)op)->next)
/* NOLINTEND(bugprone-macro-parentheses) */

/* A kind with none of the first three flags is a read, which is simply sent again after a fault.
 * TL_ONCE writes to one key are applied in the order in which they were queued, even across faults,
 * and a read sees the writes that were queued before it. A TL_ONCE kind may have TL_AT_MOST_ONCE
 * too. */
enum tl_kind_flags {
    TL_ONCE = 1 << 0, /* a write whose script returns batch_once(); resent under a receipt */
    TL_AT_MOST_ONCE = 1 << 1,     /* a write that is never resent once it may have run */
    TL_IDEMPOTENT = 1 << 2,       /* a write that does no harm if it runs again */
    TL_REPLICATED = 1 << 3,       /* with TL_ONCE: succeeds only when a replica has it */
    TL_NEEDS_REPLICA = 1 << 4,    /* with TL_REPLICATED: even a silent replica counts */
    TL_KEEPS_PERSISTENT = 1 << 5, /* refuses a server that may evict keys with no TTL */

    /* Its key only names a family of helper keys. An op on the key itself, such as a counter of the
     * same name, is unrelated to it and keeps no order with it. */
    TL_KEY_IS_LABEL = 1 << 6,

    TL_FINAL = 1 << 7,        /* as a child, it is the last use of its parent's keys */
    TL_TAKES_ONCE = 1 << 8,   /* a caller may give it a once key; see engine/once.h */
    TL_ENCODED_ANEW = 1 << 9, /* `encode` runs again if a batch has had to wait */

    /* A Cluster passes its effects on to the other nodes, which takes a while. When its slot moves,
     * later ops with this flag wait, so that their effects do not arrive first. */
    TL_RELAYED = 1 << 10
};

/* A kind is one of three things: a script, plain commands, or a compound of other ops. */
typedef struct tl_kind {
    size_t size;     /* of the feature's struct */
    uint8_t feature; /* which of the totals in engine/metrics.h count its ops */
    unsigned flags;

    /* Whether `op` may combine with the latest group on its key. An op with other keys is offered
     * the latest group of all instead. NULL means never. */
    bool (*joins)(const tl_group *group, const tl_op *op);

    /* A script: `encode` adds the group's keys and packs exactly one value into request->args, and
     * `decode` shares out the group's result. If that result is an error, the engine fails the
     * group itself. A batch's groups lie in one array, and are encoded and decoded in order. */
    const tl_script *script;
    void (*encode)(const tl_group *group, tl_request *request);
    void (*decode)(const tl_group *group, tl_unpack *result);

    /* Plain commands: `encode` writes them with tl_request_command(), and `read` gets their
     * replies, errors included. It may keep a reply by leaving NULL in its place. If the last reply
     * is an error and the first error is a passing refusal such as MOVED, the engine sends them all
     * again. Under TL_AT_MOST_ONCE it does so only if none has run. It also sends them again if
     * `asks_again`, which may be NULL, returns true to say that none has run. A write fails instead
     * if a later one on its key has run meanwhile. */
    void (*read)(const tl_group *group, tl_reply **replies, size_t count);
    bool (*asks_again)(const tl_group *group, tl_reply **replies, size_t count);

    /* A compound: `step` runs first with no children, and again whenever all those that it spawned
     * have finished. They come in order, linked by `sibling`, and are freed when it returns. The op
     * is finished when a step spawns nothing. */
    void (*step)(tl_op *op, tl_op *children);

    /* A compound holds up later ops on its keys until it has finished, or has spawned only TL_FINAL
     * children. This says whether one of its own kind may run beside it. NULL means never. */
    bool (*commutes)(const tl_op *earlier, const tl_op *later);

    /* Calls the user back, on the callback thread. `error` is NULL on success. */
    void (*notify)(tl_op *op, const tallis_error *error);

    /* Frees what the op owns. May be NULL. */
    void (*release)(tl_op *op);
} tl_kind;

/* Any function pointer. `notify` casts it back to its own type. */
typedef void tl_callback(void);

/* Keys that an op uses besides its own. A zeroed list is empty. Free `packed` with the op. */
typedef struct tl_key_list {
    tl_buffer packed;
    size_t count;
    bool lacks_prefix; /* they are names, and the client's prefix goes before each */
    size_t spawned;    /* for tl_op_spawn_next() */
    size_t offset;
} tl_key_list;

/* Without memory this sets list->packed.failed. */
static inline void tl_key_list_add(tl_key_list *list, tl_slice key)
{
    tl_pack_bytes(&list->packed, key);
    list->count++;
}

static inline void tl_key_list_add_named(tl_key_list *list, tl_slice prefix, tl_slice name)
{
    tl_pack_bytes_header(&list->packed, prefix.size + name.size);
    tl_buffer_put(&list->packed, prefix);
    tl_buffer_put(&list->packed, name);
    list->count++;
}

struct tl_op {
    /* Set by tl_op_make(). A feature may change all but the first three before it hands the op
     * over. */
    const tl_kind *kind;
    tl_engine *engine;
    tl_slice key; /* with the client's prefix; decides the slot and what may combine */
    tl_time deadline;
    size_t weight;            /* the server's work, in simple commands; a batch takes about 1,000 */
    size_t payload;           /* bytes that it holds, counted against the client's queue */
    const tl_address *pinned; /* the primary to ask in place of the key's; not with TL_ONCE */
    tl_key_list *other_keys;  /* or NULL */
    uint8_t feature;          /* its kind's */

    /* How it waits. One that keeps a lease passes the ops that wait to be sent, even those on its
     * key. One that can be done without fails at once while its server is known to be down, where
     * others wait for their deadlines. */
    bool goes_first;
    bool fails_fast;

    /* Its call has no form with a once key, though its kind has TL_TAKES_ONCE. */
    bool takes_no_once;

    /* For the runtime. */
    bool is_watched; /* by the watchdog, if a handle launches it */
    bool is_retried; /* in the background if it times out, and closing waits for that */

    tallis_status status;
    char *message; /* of a failure; NULL if there was no memory for it */
    bool replayed; /* its result is that of an earlier call with its once key */
    int64_t value; /* the result, for a kind that has just one integer */

    tl_op *next;    /* in a queue, and then in its group */
    tl_op *sibling; /* among a compound's children */
    tl_callback *callback;
    void *context;

    /* The engine's own. */
    void (*finish)(tl_op *op);
    union {
        tl_task delivery;     /* of one that was submitted */
        atomic_uint progress; /* of one that a caller waits for */
        tl_op *parent;        /* of a child */
    };
    tl_op *children;
    tl_holder *holder;
    tl_once *once;
    pthread_t caller;    /* whose call it is, or 0 for one of the library's own */
    tl_time taken_in_at; /* 0 for a child */
    uint32_t unfinished;
    uint32_t hash;
    uint32_t load;
    uint8_t epoch;
    bool submitted;
};

/* Makes a zeroed op of `kind` whose key is the three pieces joined, with the URL's timeout as its
 * deadline and a weight of 1. `extra` more bytes, not zeroed, are at tl_op_extra(). Returns NULL if
 * there is no memory. */
tl_op *tl_op_make(tl_engine *engine, const tl_kind *kind, tl_slice prefix, tl_slice stem,
                  tl_slice name, size_t extra);

/* Aligned for any integer or pointer. */
static inline void *tl_op_extra(const tl_op *op)
{
    return (char *)op + op->kind->size;
}

/* An op of the library's own may carry calls of any thread. */
static inline bool tl_may_share_thread(const tl_op *one, const tl_op *other)
{
    return !one->caller || !other->caller || pthread_equal(one->caller, other->caller);
}

/* The op's key without the client's prefix. */
tl_slice tl_op_name(const tl_op *op);

void tl_op_free(tl_op *op); /* accepts NULL */

/* Records a failure. The first one stands. */
TL_PRINTF(3, 4) void tl_op_fail(tl_op *op, tallis_status status, const char *format, ...);

void tl_op_fail_memory(tl_op *op);

/* Records another op's failure, if it had one, and says whether it did. */
bool tl_op_fail_as(tl_op *op, const tl_op *cause);

/* Records the first failure among a step's children, and says whether the op has failed. */
bool tl_op_fail_as_any(tl_op *op, const tl_op *children);

/* Records the server's error text as a failure that names the op's key. */
void tl_op_fail_reply(tl_op *op, tl_slice text);

/* Gives a finished op's status, and describes a failure in *error. */
tallis_status tl_op_result(const tl_op *op, tallis_error *error);

/* From `step`: runs `child` as part of `parent`, which owns it. The child takes the parent's
 * deadline, and goes first or fails fast if the parent does. */
void tl_op_adopt(tl_op *parent, tl_op *child);

/* Makes a child with this whole key and adopts it, for the step to fill in. Without memory it fails
 * `parent` and returns NULL. */
void *tl_op_spawn(tl_op *parent, const tl_kind *kind, tl_slice key);

/* Spawns a child for the next key of a list. A long list goes a page at a time, so
 * that other calls do not queue behind all of it: this returns NULL once the step has `page_size`
 * children, and the next step goes on from there. It does so too at the end of the list, and ends
 * the list if there is no memory. */
void *tl_op_spawn_next(tl_op *parent, tl_key_list *list, const tl_kind *kind, size_t page_size);

#endif
