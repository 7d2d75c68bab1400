/* Locks, and the grants of them. */
#include "extension.h"

typedef struct Grant {
    Handle handle;
    int64_t token;
    PyObject *on_lost; /* the library may call it until the release has called back */
    uintptr_t owner;
    bool delivered; /* a caller has seen it */
    bool in_block;  /* an __exit__ is still to come for it */
} Grant;

typedef struct Lock {
    Object object;
    tallis_lock_options options;
    int64_t wait_ms;
    bool reentrant;
    PyObject *names; /* a tuple that starts with its name, or NULL if it has no others */
    PyObject *zone;  /* a str, or NULL */
    PyObject *on_lost;
    PyObject *grants; /* a list of those that its callers hold, oldest first */
} Lock;

/* Grants. */

static void grant_destroy(Object *object)
{
    Grant *self = (Grant *)object;
    tallis_lock *lock = handle_abandon(&self->handle);
    bool forgotten = lock && self->delivered && !python_exiting && tallis_lock_held(lock);
    if (!lock || tallis_lock_release_async(lock, on_released, self->on_lost, NULL) != TALLIS_OK)
        Py_XDECREF(self->on_lost);
    if (forgotten &&
        PyErr_WarnFormat(PyExc_RuntimeWarning, 1,
                         "the lock %R was released because nothing refers to it any more",
                         object->name) < 0)
        ignore_result(NULL);
}

static int64_t remaining_ms(Grant *self)
{
    if (!handle_enter(&self->handle))
        return 0;
    int64_t remaining = tallis_lock_remaining_ms(self->handle.pointer);
    gate_leave(&self->handle.gate);
    return remaining;
}

static bool is_held(Grant *self)
{
    if (!handle_enter(&self->handle))
        return false;
    bool held = tallis_lock_held(self->handle.pointer);
    gate_leave(&self->handle.gate);
    return held;
}

static PyObject *grant_token(PyObject *self, void *unused)
{
    (void)unused;
    return PyLong_FromLongLong(((Grant *)self)->token);
}

static PyObject *grant_held(PyObject *self, void *unused)
{
    (void)unused;
    return PyBool_FromLong(is_held((Grant *)self));
}

static PyObject *grant_remaining(PyObject *self, void *unused)
{
    (void)unused;
    return PyFloat_FromDouble(seconds(remaining_ms((Grant *)self)));
}

static PyObject *grant_describe(Object *self)
{
    return PyUnicode_FromFormat("token=%lld held=%s", (long long)((Grant *)self)->token,
                                is_held((Grant *)self) ? "True" : "False");
}

static const PyGetSetDef grant_attributes[] = {
    {.name = "token",
     .get = grant_token,
     .doc = "The fencing token, which is above that of every earlier grant of this lock."},
    {.name = "held",
     .get = grant_held,
     .doc = "Whether the lock is still held. It needs no server, and once false it stays false."},
    {.name = "remaining",
     .get = grant_remaining,
     .doc = "For how many seconds `held` can stay true without a renewal."},
    {0},
};

CLASS(grant, Grant, "Grant", "One holding of a lock. Its lease renews itself until it is released.",
      .named = true, .handle = true, .attributes = grant_attributes, .destroy = grant_destroy,
      .describe = grant_describe);

static void release(Call *call, Grant *grant)
{
    if (!handle_take(&grant->handle, call))
        return;
    call->kept = grant->on_lost;
    grant->on_lost = NULL;
    CALL_FOR_NONE(call, tallis_lock_release, call->pointer);
}

METHOD(grant, release, EAGER, "",
       "Gives up the lock. Raises Lost if it had been lost. If no server can be reached it raises\n"
       "too, and the client keeps trying until the lease ends. A second release does nothing.")
{
    release(call, (Grant *)call->self);
}

METHOD(grant, extend, AWAITED, "ttl",
       "Makes the lease last at least `ttl` from now, or raises Lost.")
{
    int64_t ttl_ms = duration_argument(call);
    CALL_FOR_NONE(call, tallis_lock_extend, call->pointer, ttl_ms);
}

METHOD(grant, read, AWAITED, "key",
       "Gives the string at `key`, or None. From then on no earlier holder can write that key.")
{
    const char *key = text_argument(call);
    char *value = NULL;
    size_t size = 0;
    if (CALL(call, tallis_lock_read, on_bytes, (call->pointer, key), (&value, &size, call->error)))
        on_bytes(call, call->failure, value, size);
    free(value);
}

METHOD(grant, write, AWAITED, "key, value",
       "Stores a string at `key`. Raises Lost and changes nothing if the lock is lost, or if a\n"
       "later holder has read or written the key.")
{
    const char *key = text_argument(call);
    tallis_bytes value = bytes_argument(call);
    CALL_FOR_NONE(call, tallis_lock_write, call->pointer, key, value.data, value.size);
}

/* The keys and values of a mapping. */
typedef struct Pairs {
    const char **keys;
    tallis_bytes *values;
    size_t count;
} Pairs;

static Pairs pairs_argument(Call *call)
{
    Argument mapping = next_argument(call);
    if (!PyErr_Occurred() && !PyObject_HasAttrString(mapping.value, "items"))
        raise_type(mapping, "a dict or another mapping");
    PyObject *pairs = PyErr_Occurred() ? NULL : keep(call, PyMapping_Items(mapping.value));
    Pairs made = {.count = pairs ? (size_t)PyList_Size(pairs) : 0};
    made.keys = scratch(call, made.count, sizeof *made.keys);
    made.values = scratch(call, made.count, sizeof *made.values);
    for (size_t i = 0; i < made.count && !PyErr_Occurred(); i++) {
        PyObject *pair = PyList_GetItem(pairs, (Py_ssize_t)i);
        made.keys[i] = text_from(call, (Argument){PyTuple_GetItem(pair, 0), mapping.name});
        made.values[i] = bytes_from(call, (Argument){PyTuple_GetItem(pair, 1), mapping.name});
    }
    return made;
}

METHOD(grant, write_many, AWAITED, "values",
       "Is write() for a dict of keys and values, which are all written or none.")
{
    Pairs pairs = pairs_argument(call);
    CALL_FOR_NONE(call, tallis_lock_write_many, call->pointer, pairs.keys, pairs.values,
                  pairs.count);
}

METHOD(grant, mark_done, IMMEDIATE, "",
       "Says that the job of a lock with `once_per` has succeeded, which the release then\n"
       "records. A `with` block that raises nothing does this by itself.")
{
    if (CALL_AT_ONCE(call, tallis_lock_mark_done(call->pointer, call->error)))
        call_return(call, none());
}

METHOD(client, write_fenced_many, AWAITED, "token, values",
       "Is Grant.write_many() for a program that was handed only the grant's token.")
{
    int64_t token = int_argument(call, 0);
    Pairs pairs = pairs_argument(call);
    CALL_FOR_NONE(call, tallis_lock_write_fenced_many, call->client, token, pairs.keys,
                  pairs.values, pairs.count);
}

METHOD(client, write_fenced, AWAITED, "token, key, value",
       "Is Grant.write() for a program that was handed only the grant's token.")
{
    int64_t token = int_argument(call, 0);
    const char *key = text_argument(call);
    tallis_bytes value = bytes_argument(call);
    CALL_FOR_NONE(call, tallis_lock_write_fenced, call->client, token, key, value.data, value.size);
}

/* Locks. */

static void lock_destroy(Object *self)
{
    Py_XDECREF(((Lock *)self)->on_lost);
    Py_XDECREF(((Lock *)self)->grants);
    Py_XDECREF(((Lock *)self)->names);
    Py_XDECREF(((Lock *)self)->zone);
}

static int lock_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((Lock *)self)->on_lost);
    Py_VISIT((PyObject *)Py_TYPE(self));
    return 0;
}

CLASS(lock, Lock, "Lock",
      "A lock that processes on any host share. Use it with `with`, as a decorator, or through\n"
      "acquire(). Waiters are served in order. Any number of threads or tasks may use one Lock.",
      .named = true, .destroy = lock_destroy, .traverse = lock_traverse);

/* Gives the lock's name and then the others, or NULL if there are none. */
static PyObject *names_from(Call *call, PyObject *name, Argument also)
{
    if (!also.value)
        return NULL;
    Items others = items_from(call, also);
    texts_from(call, others);
    PyObject *first = PyErr_Occurred() ? NULL : keep(call, PyTuple_Pack(1, name));
    return first ? PySequence_Concat(first, others.tuple) : NULL;
}

METHOD(client, lock, IMMEDIATE,
       "name, *, wait=None, ttl=None, shared=False, permits=None, renew=True, notice=None, "
       "on_lost=None, also=None, reentrant=False, once_per=None, tz=None",
       "Gives the lock `name`, without taking it. This needs no server.\n\n"
       "Taking it waits for ever, or for up to `wait`. Holders that all ask for `shared`, or\n"
       "for the same number of `permits`, hold it together. A holder that crashes keeps others\n"
       "out for `ttl`, which is 30 s by default, and without `renew` so does a live one. A\n"
       "lease that could not be renewed counts as lost `notice` before it ends.\n"
       "`on_lost(error)` is then called on a thread of its own, or under asyncio on the loop.\n\n"
       "`also` lists more names, which are taken with it, without deadlock, and are lost with\n"
       "it. With `reentrant`, a thread or task that holds the lock that way may take it again.\n"
       "With `once_per`, taking it raises AlreadyDone if a `with` block has ended without an\n"
       "exception in this period. Periods start at the midnights of the zone `tz`, which is\n"
       "UTC by default.")
{
    Lock *self = object_new_named(&lock_class, call);
    if (!self)
        return;
    self->wait_ms = wait_argument(call);
    self->options.size = sizeof self->options;
    self->options.ttl_ms = duration_argument(call);
    self->options.shared = bool_argument(call, false);
    self->options.permits = positive_argument(call);
    self->options.fixed = !bool_argument(call, true);
    self->options.notice_ms = duration_argument(call);
    Argument on_lost = next_argument(call);
    if (on_lost.value && !PyCallable_Check(on_lost.value) && !PyErr_Occurred())
        raise_type(on_lost, "a function");
    self->on_lost = Py_XNewRef(on_lost.value);
    self->names = names_from(call, self->object.name, next_argument(call));
    self->reentrant = bool_argument(call, false);
    self->options.once_per_ms = duration_argument(call);
    Argument zone = next_argument(call);
    self->zone = zone.value && !PyErr_Occurred() ? text_encode(zone, &self->options.zone) : NULL;
    self->grants = PyErr_Occurred() ? NULL : PyList_New(0);
    call_return(call, self);
}

static void on_lost(void *notifier, const tallis_error *reason)
{
    if (!python_exiting)
        ignore_result(PyObject_CallFunction(notifier, "(N)", exception_from(reason)));
}

static PyObject *grant_fill(Call *call, tallis_lock *lock)
{
    Grant *grant = (Grant *)call->kept;
    call->kept = NULL;
    grant->handle.pointer = lock;
    grant->token = tallis_lock_fence(lock);
    return (PyObject *)grant;
}

static void on_granted(void *call, const tallis_error *error, tallis_lock *lock)
{
    COMPLETE(call, error, grant_fill(call, lock));
}

static Grant *grant_at(const Lock *self, Py_ssize_t index)
{
    return (Grant *)PyList_GetItem(self->grants, index);
}

/* Records a grant, in place of one that has been released. If a block released its grant and then
 * acquired again, the end of the block releases the new one. */
static bool remember(Lock *self, Grant *grant)
{
    PyObject *finished = NULL;
    int status;
    BEGIN_GUARDED(self);
    for (Py_ssize_t i = 0; !finished && i < PyList_Size(self->grants); i++) {
        Grant *old = grant_at(self, i);
        bool succeeds = old->owner == grant->owner && !grant->in_block;
        if (old->handle.gate.closed && (!old->in_block || succeeds)) {
            grant->in_block |= old->in_block;
            finished = Py_NewRef((PyObject *)old);
            PySequence_DelItem(self->grants, i);
        }
    }
    status = PyList_Append(self->grants, (PyObject *)grant);
    END_GUARDED();
    Py_XDECREF(finished);
    return status == 0;
}

/* Gives the caller's latest grant, and forgets it unless its block is still to end. Frameworks may
 * end a block in another thread or task than the one that began it, which gets the oldest block's
 * grant. release() never takes another's, since it may be a stray one after a failed acquire(). */
static Grant *withdraw(Lock *self, const Call *call)
{
    Grant *grant = NULL;
    BEGIN_GUARDED(self);
    Py_ssize_t found = -1;
    for (Py_ssize_t i = PyList_Size(self->grants) - 1; i >= 0; i--) {
        Grant *each = grant_at(self, i);
        bool own = each->owner == call->owner;
        if (call->leaves_block ? !each->in_block : !own)
            continue;
        found = i;
        if (own)
            break;
    }
    if (found >= 0) {
        grant = (Grant *)Py_NewRef((PyObject *)grant_at(self, found));
        if (call->leaves_block || !grant->in_block)
            PySequence_DelItem(self->grants, found);
    }
    END_GUARDED();
    return grant;
}

static PyObject *finish_acquire(Call *call)
{
    if (call->status == TALLIS_CONFLICT || call->status == TALLIS_TIMED_OUT)
        return raise_object(GLUE("NotAcquired", "(O)", call->message));
    if (call->status == TALLIS_NOT_FOUND)
        return raise_object(GLUE("AlreadyDone", "(O)", call->message));
    if (call->status == TALLIS_OK) {
        Grant *grant = (Grant *)call->value;
        if (!(grant->delivered = remember((Lock *)call->self, grant)))
            return NULL;
    }
    return call_result(call);
}

static void acquire(Call *call, int64_t wait_ms, bool in_block)
{
    Lock *self = (Lock *)call->self;
    Grant *grant = handle_new(&grant_class, call);
    if (!grant)
        return;
    call->kept = (PyObject *)grant;
    call->finish = finish_acquire;
    grant->handle.object.name = Py_NewRef(self->object.name);
    grant->owner = call->owner;
    grant->in_block = in_block;
    grant->on_lost = notifier_from(call, (Argument){self->on_lost, NULL});

    tallis_lock_options options = self->options;
    options.on_lost = grant->on_lost ? on_lost : NULL;
    options.context = grant->on_lost;
    if (self->reentrant)
        options.owner = call->owner;
    Items given = {self->names, self->object.name,
                   self->names ? (size_t)PyTuple_Size(self->names) : 1};
    const char *const *names = self->names ? texts_from(call, given) : &self->object.text;

    /* A job may wait a moment for its period to begin, even if it does not wait for the lock. */
    CallMode mode = wait_ms == 0 && !options.once_per_ms ? CALL_BRIEF : CALL_WAITING;
    tallis_lock *lock = NULL;
    if (CALL_EITHER(call, mode, tallis_lock_acquire_many, on_granted,
                    (call->client, names, given.count, wait_ms, &options), (&lock, call->error)))
        on_granted(call, call->failure, lock);
}

/* A block that has lost its lock does not count as the job's run, and its release says so. */
static void release_own(Call *call, bool is_done)
{
    Grant *grant = withdraw((Lock *)call->self, call);
    if (grant && is_done && handle_enter(&grant->handle)) {
        if (tallis_lock_held(grant->handle.pointer))
            tallis_lock_mark_done(grant->handle.pointer, NULL);
        gate_leave(&grant->handle.gate);
    }
    if (grant)
        release(call, grant);
    else
        raise_status(TALLIS_INVALID,
                     "the lock %R has not been acquired through this object by this thread or "
                     "task; any other can release the Grant",
                     call->self->name);
    Py_XDECREF((PyObject *)grant);
}

METHOD(lock, acquire, OWNED, "wait=...",
       "Takes the lock and gives the Grant, or raises NotAcquired. `wait` defaults to the\n"
       "Lock's.\n\n"
       "Keep the Lock or the Grant until you release it: once nothing refers to either, the\n"
       "lock is released with a warning.")
{
    acquire(call, wait_from(next_argument(call), ((Lock *)call->self)->wait_ms), false);
}

METHOD(lock, release, EAGER, "", "Releases the grant that this thread or task acquired last.")
{
    release_own(call, false);
}

METHOD(lock, __enter__, OWNED, "", "Takes the lock and gives the Grant, or raises NotAcquired.")
{
    acquire(call, ((Lock *)call->self)->wait_ms, true);
}

METHOD(lock, __exit__, EAGER, "kind, error, traceback, /",
       "Releases the lock, and raises Lost if it was lost during the block.")
{
    call_leaves_block(call);
    release_own(call, ((Lock *)call->self)->options.once_per_ms && call->arguments[0] == Py_None);
}

METHOD(lock, __call__, IMMEDIATE, "function, /",
       "Decorates a function, so that each call of it holds the lock.")
{
    call_return(call, GLUE("locked", "OOi", call->self, next_argument(call).value,
                           call->self->client->asyncio));
}

METHOD(lock, update, IMMEDIATE, "key, function",
       "Takes the lock, and replaces the string at `key` with function(value), where `value` is\n"
       "None if there is no such key. Gives that result, and writes nothing if it is None. Unless\n"
       "it raises, no other holder wrote in between, and with `once_per` the job is done.\n"
       "Under asyncio, await it.")
{
    PyObject *key = next_argument(call).value;
    Argument function = next_argument(call);
    if (!PyErr_Occurred() && !PyCallable_Check(function.value))
        raise_type(function, "a function");
    bool is_job = ((Lock *)call->self)->options.once_per_ms != 0;
    const char *glue = call->self->client->asyncio ? "update_awaited" : "update";
    if (!PyErr_Occurred())
        call_return(call, GLUE(glue, "OOOi", call->self, key, function.value, is_job));
}

static void on_status(void *call, const tallis_error *error, const tallis_lock_info *info)
{
    COMPLETE(call, error,
             RECORD("LockStatus", "LLLdNNNN", info->holders, info->waiters, info->permits,
                    info->ttl_ms < 0 ? INFINITY : seconds(info->ttl_ms),
                    PyBool_FromLong(info->foreign), text_new(info->holder),
                    info->last_run_ms ? PyFloat_FromDouble(seconds(info->last_run_ms)) : none(),
                    text_new(info->last_run_ms ? info->last_runner : NULL)));
}

METHOD(lock, status, AWAITED, "", "Describes the lock as it is on the server.")
{
    tallis_lock_info info = {.size = sizeof info};
    if (CALL(call, tallis_lock_status, on_status, (call->client, call->self->text),
             (&info, call->error)))
        on_status(call, call->failure, &info);
}

static PyObject *user_at(const void *element)
{
    const tallis_lock_user *user = element;
    return RECORD("LockUser", "NNLd", text_new(user->process), PyBool_FromLong(user->waiting),
                  user->permits, user->ttl_ms < 0 ? INFINITY : seconds(user->ttl_ms));
}

static void on_users(void *call, const tallis_error *error, const tallis_lock_user *users,
                     size_t count)
{
    COMPLETE(call, error, list_new(users, count, sizeof *users, user_at));
}

METHOD(lock, users, AWAITED, "", "Lists the holders, and then the waiters in their order.")
{
    START(call, tallis_lock_users_async, on_users, call->client, call->self->text);
}

METHOD(lock, resize, AWAITED, "permits",
       "Changes the number of permits, for every caller, until nobody holds the lock or waits for\n"
       "it. Raises NotFound if it is free, and Conflict if it is not held with permits.")
{
    int64_t permits = int_argument(call, 0);
    CALL_FOR_NONE(call, tallis_lock_resize, call->client, call->self->text, permits);
}

METHOD(lock, break_, AWAITED, "",
       "Takes the lock from its holders, and lets the first waiter in. Gives False if it was free.")
{
    call->refusal = TALLIS_NOT_FOUND;
    call->finish = call_succeeded;
    CALL_FOR_NONE(call, tallis_lock_break, call->client, call->self->text);
}

METHOD(lock, forget, AWAITED, "",
       "Removes the record of the job's last success, so that a lock with `once_per` can be taken\n"
       "again in this period. Gives False if there was none.")
{
    call->refusal = TALLIS_NOT_FOUND;
    call->finish = call_succeeded;
    CALL_FOR_NONE(call, tallis_lock_forget, call->client, call->self->text);
}
