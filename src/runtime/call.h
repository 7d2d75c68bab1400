/* Making a client's ops, and running them. */
#ifndef TL_RUNTIME_CALL_H
#define TL_RUNTIME_CALL_H

#include "engine/op.h"

/* What a client's metrics count an op under. */
typedef enum tl_feature {
    TL_FEATURE_OTHER,
    TL_FEATURE_COMMAND,
    TL_FEATURE_COUNTER,
    TL_FEATURE_EVENT,
    TL_FEATURE_LIMIT,
    TL_FEATURE_LOCK,
    TL_FEATURE_PUBSUB,
    TL_FEATURE_SEQ,
    TL_FEATURE_TOPIC,
    TL_FEATURE_TTL,
    TL_FEATURE_UV,
    TL_FEATURE_VISITS,
    TL_FEATURES
} tl_feature;

/* The engine is the first member of the client. */
static inline tallis_client *tl_op_client(const tl_op *op)
{
    return (tallis_client *)op->engine;
}

/* Makes a zeroed op of `kind` whose key is the prefix and `name`, with the client's timeout as its
 * deadline and a weight of 1. Returns NULL, with *status set, for a bad name, a NULL or inherited
 * client, or no memory. */
void *tl_op_new(tallis_client *client, const tl_kind *kind, const char *name, tallis_status *status,
                tallis_error *error);

/* The same with `stem` between the prefix and the name. `extra` more bytes, not zeroed, are at
 * tl_op_extra(). */
void *tl_op_new_with(tallis_client *client, const tl_kind *kind, const char *stem, const char *name,
                     size_t extra, tallis_status *status, tallis_error *error);

/* The same for a whole key of any bytes, taken as it is. */
void *tl_op_new_at(tallis_client *client, const tl_kind *kind, tl_slice key, size_t extra,
                   tallis_status *status, tallis_error *error);

/* Runs the op and waits for it. The caller reads its results and frees it. Never call this on the
 * driver or the timer thread. */
tallis_status tl_call(tl_op *op, tallis_error *error);

/* Queues the op, waiting for room unless there is an event loop, and always takes it over. Unless
 * this fails, the kind's `notify` runs once, or not at all if `callback` is NULL. */
tallis_status tl_submit(tl_op *op, tl_callback *callback, void *context, tallis_error *error);

/* The same for a call that has an answer for any failure: if the queue is full, the op fails and
 * `notify` is told of that. Only a program that has stopped taking callbacks is refused. */
tallis_status tl_submit_or_notify(tl_op *op, tl_callback *callback, void *context,
                                  tallis_error *error);

/* Queues an op of the library's own, from any thread and without blocking. `finish` gets it back on
 * the driver, never inside this call, and frees it or queues it again. The feature bounds how many
 * it has, and waits for them when it closes. */
void tl_launch(tl_op *op, void (*finish)(tl_op *op));

/* For the `encode` or `decode` of an op that may add to a schedule of keys that expire without a
 * TTL (engine/expiring.h). It starts to delete those that are due, in the background, unless the
 * client has just done so. Closing the client waits for it. */
void tl_clean_up_soon(const tl_op *op);

/* Runs the op as tl_call() does, and frees it. */
tallis_status tl_call_done(tl_op *op, tallis_error *error);

/* Nearly every public call has a blocking form and an asynchronous one. A feature writes one
 * function for both, which makes the op and ends in tl_perform(). */
typedef struct tl_form tl_form;

/* Copies what a finished op has found to form->result. The op may have failed. */
typedef void tl_give_fn(tl_op *op, const tl_form *form);

struct tl_form {
    tallis_error *error;
    bool blocks;

    tl_give_fn *give; /* not called if `result` is NULL */
    void *result;
    size_t *size; /* for a result that has a length */

    tl_callback *callback;
    void *context;
};

#define tl_blocking(error_) ((tl_form){.error = (error_), .blocks = true})
#define tl_blocking_list(give_, result_, size_, error_)                                            \
    ((tl_form){                                                                                    \
        .error = (error_), .blocks = true, .give = (give_), .result = (result_), .size = (size_)})
#define tl_blocking_with(give, result, error) tl_blocking_list(give, result, NULL, error)
#define tl_async(callback_, context_, error_)                                                      \
    ((tl_form){.error = (error_), .callback = (tl_callback *)(callback_), .context = (context_)})

/* These give the op's value, if it succeeded. */
tl_give_fn tl_give_int, tl_give_bool;
#define tl_blocking_int(value, error) tl_blocking_with(tl_give_int, (int64_t *){value}, error)
#define tl_blocking_bool(value, error) tl_blocking_with(tl_give_bool, (bool *){value}, error)

/* Runs the op in the caller's form, and always takes it over. `status` says whether it was made. If
 * that is a failure, the op may be NULL, and is only freed. */
tallis_status tl_perform(void *op, tallis_status status, const tl_form *form);

/* The same for an op that needs nothing but its name. */
tallis_status tl_perform_named(tallis_client *client, const tl_kind *kind, const char *name,
                               tl_form form);

#endif
