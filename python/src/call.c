/* One call of a method: its start, the wait for it and the delivery of its result. */
#include "extension.h"

#include <time.h>

enum {
    SIGNAL_CHECK_NS = 50000000,
    /* Under asyncio or gevent, a reader that never has to wait lets others run this often. */
    MESSAGES_IN_A_ROW = 256
};

static PyObject *call_type;
static PyObject *modules;
static PyObject *gevent_name;

/* Whether gevent runs this thread, so that to block it would hold up other greenlets. */
static bool in_greenlet(void)
{
    if (python_exiting || PyDict_Contains(modules, gevent_name) <= 0 || thread_is_dispatching())
        return false;
    PyObject *greenlet = GLUE("current_greenlet", NULL);
    bool found = greenlet && greenlet != Py_None;
    ignore_result(greenlet);
    return found;
}

/* A later thread or task must never get an earlier one's number, or it could re-enter that one's
 * locks. Threads get the odd numbers. */
static uintptr_t current_owner(const Client *client)
{
    static atomic_uintptr_t threads;
    static _Thread_local uintptr_t thread;
    if (client->asyncio || in_greenlet()) {
        PyObject *number = GLUE("current_owner", "i", client->asyncio);
        uintptr_t owner = number ? 2 * PyLong_AsSize_t(number) : 0;
        Py_XDECREF(number);
        if (owner || PyErr_Occurred())
            return owner;
    }
    return thread ? thread : (thread = 2 * threads++ + 1);
}

/* Starting. */

bool call_refuse(Call *call, tallis_status status, const Class *class, const char *problem)
{
    tallis_error error = {.status = status};
    snprintf(error.message, sizeof error.message, "this %s %s", class->name, problem);
    call_complete(call, &error, none());
    return false;
}

bool call_enter(Call *call)
{
    if (PyErr_Occurred())
        return false;
    if (call->taken)
        return true;

    Object *self = call->self;
    Handle *handle = self->class->handle ? (Handle *)self : NULL;
    Connection *connection = handle ? handle->connection : client_connection(self->client);
    if (!connection)
        return false;
    if (handle && connection->generation != process_generation)
        return call_refuse(call, TALLIS_FORKED, self->class, "belongs to the parent process");
    Gate *gate = handle ? &handle->gate : &connection->gate;
    if (!gate_enter(gate))
        return call_refuse(call, TALLIS_CANCELLED, handle ? self->class : &client_class,
                           "has ended");
    call->gate = gate;
    call->connection = connection;
    call->client = connection->client;
    call->pointer = handle ? handle->pointer : NULL;
    return true;
}

void call_leave(Call *call)
{
    if (call->gate)
        gate_leave(call->gate);
    call->gate = NULL;
}

bool call_check(Call *call, tallis_status status)
{
    call_leave(call);
    if (status != TALLIS_OK)
        call_complete(call, call->error, none());
    return status == TALLIS_OK;
}

bool call_shares_thread(const Call *call)
{
    return call->self->client->asyncio || in_greenlet();
}

/* The blocking form is the faster, since the caller then does its own I/O. But it would hold up a
 * loop or other greenlets, and in the main thread a long one would hold up signals. Only the client
 * has a token with which closing could end it. */
static bool needs_asynchronous_form(const Call *call, CallMode mode)
{
    return mode == CALL_ASYNCHRONOUS || call_shares_thread(call) ||
           (mode == CALL_WAITING &&
            (call->self->class->handle || (thread_is_main() && !thread_is_dispatching())));
}

bool call_begin(Call *call, CallMode mode)
{
    if (PyErr_Occurred())
        return false;
    bool asynchronous = needs_asynchronous_form(call, mode);
    if (asynchronous && !call->self->client->asyncio && !call->taken && thread_is_dispatching())
        return raise_status(TALLIS_INVALID, "%s() cannot be called from a log handler",
                            call->method->definition.ml_name);
    if (asynchronous && mode != CALL_BRIEF && !call->taken && !call->cancel &&
        tallis_cancel_new(&call->cancel, call->error) != TALLIS_OK)
        return raise_error(call->error);
    if (!call_enter(call))
        return false;

    call->mode = mode;
    call->asynchronous = asynchronous;
    if (mode != CALL_BRIEF)
        call->outer_cancel =
            tallis_cancel_use(asynchronous || !call->gate ? call->cancel : call->gate->cancel);
    if (asynchronous) {
        Py_INCREF((PyObject *)call); /* for the callback */
        call->state = CALL_RUNNING;
    } else {
        call->thread = PyEval_SaveThread();
    }
    return true;
}

bool call_end(Call *call, tallis_status status)
{
    if (call->mode != CALL_BRIEF)
        tallis_cancel_use(call->outer_cancel);
    /* This comes first, because a daemon thread never gets the GIL back once Python is exiting. */
    call_leave(call);
    call->failure = status == TALLIS_OK ? NULL : call->error;
    if (!call->asynchronous)
        PyEval_RestoreThread(call->thread);
    else if (call->failure)
        call_complete(call, call->failure, none());
    return !call->asynchronous;
}

bool call_start_thread(Call *call, PyMethodDef *work)
{
    bool started = succeeded(GLUE("start_thread", "(N)", PyCFunction_New(work, (PyObject *)call)));
    if (!started)
        call_complete(call, NULL, NULL);
    return started;
}

static void drop_arguments(Call *call)
{
    for (int i = 0; i < call->method->count; i++)
        Py_CLEAR(call->arguments[i]);
    Py_CLEAR(call->scratch);
}

void call_run(Call *call, void (*step)(Call *call))
{
    tallis_error error;
    call->error = &error;
    step(call);
    call->error = NULL;
    call->failure = NULL;
    if (call->state == CALL_NEW)
        call_complete(call, NULL, NULL);
    drop_arguments(call);
}

bool call_resume(Call *call)
{
    while (call->state == CALL_DONE) {
        if (!call->resume || call->status != TALLIS_OK || call->exception)
            return true;
        void (*step)(Call * call) = call->resume;
        call->resume = NULL;
        call->asynchronous = false;
        call->state = CALL_NEW;
        Py_CLEAR(call->value);
        call_run(call, step);
    }
    return false;
}

/* Completing. */

/* Drops a result that nobody will get, which undoes it where that is possible: a lock is released,
 * for example. A handle ends even if something still refers to the call. */
static void drop_result(Call *call, PyObject *value)
{
    if (call->undo && value && call->status == TALLIS_OK)
        call->undo(call, value);
    Py_XDECREF(value);
    if (call->method->kind == OPENING)
        Py_CLEAR(call->kept);
}

void call_complete(Call *call, const tallis_error *error, PyObject *value)
{
    PyObject *message = value && error ? text_new(error->message) : NULL;
    PyObject *exception = !value || (error && !message) ? take_exception() : NULL;
    bool wanted, awaited;
    bool asynchronous = call->asynchronous;
    BEGIN_GUARDED(call);
    wanted = call->state != CALL_SPENT;
    awaited = wanted && call->callback;
    call->status = error ? error->status : TALLIS_OK;
    call->message = message;
    call->exception = exception;
    if (wanted) {
        call->value = value;
        call->state = CALL_DONE;
    }
    END_GUARDED();

    if (!wanted && asynchronous && call->connection->asyncio)
        call->connection->abandoned--;
    if (!wanted)
        drop_result(call, value);
    if (awaited) {
        connection_wake_later(call);
    } else if (asynchronous) {
        sem_post(&call->finished);
        Py_DECREF((PyObject *)call);
    }
}

void call_return(Call *call, void *value)
{
    if (call->state == CALL_NEW && !PyErr_Occurred())
        call_complete(call, NULL, value);
    else
        Py_XDECREF(value);
}

void on_done(void *call, const tallis_error *error)
{
    COMPLETE_ANYWAY(call, error, none());
}

void on_bool(void *call, const tallis_error *error, int64_t value)
{
    COMPLETE(call, error, PyBool_FromLong(value != 0));
}

void on_int(void *call, const tallis_error *error, int64_t value)
{
    COMPLETE_ANYWAY(call, error, PyLong_FromLongLong(value));
}

void on_bytes(void *call, const tallis_error *error, const void *value, size_t size)
{
    COMPLETE(call, error, value ? PyBytes_FromStringAndSize(value, (Py_ssize_t)size) : none());
}

static PyObject *int_at(const void *element)
{
    return PyLong_FromLongLong(*(const int64_t *)element);
}

PyObject *ints_new(const int64_t *values, size_t count)
{
    return list_new(values, count, sizeof *values, int_at);
}

void on_ints(void *call, const tallis_error *error, const int64_t *values, size_t count)
{
    COMPLETE(call, error, ints_new(values, count));
}

/* Delivering. */

PyObject *call_result(Call *call)
{
    if (call->status == TALLIS_OK)
        return Py_NewRef(call->value);
    if (call->status == call->refusal)
        return none();
    return raise_object(exception_new(call->status, call->message));
}

PyObject *call_succeeded(Call *call)
{
    if (call->status == TALLIS_OK || call->status == call->refusal)
        return PyBool_FromLong(call->status == TALLIS_OK);
    return call_result(call);
}

PyObject *call_raise_with(Call *call, const char *attribute, PyObject *value)
{
    PyObject *exception = exception_new(call->status, call->message);
    if (exception && PyObject_SetAttrString(exception, attribute, value) < 0)
        Py_CLEAR(exception);
    return raise_object(exception);
}

PyObject *call_result_or_progress(Call *call)
{
    return call->status == TALLIS_OK ? call_result(call)
                                     : call_raise_with(call, "progress", call->value);
}

PyObject *call_next_item(Call *call)
{
    if (call->status != TALLIS_CANCELLED)
        return call_result(call);
    PyErr_SetNone(call->self->client->asyncio ? PyExc_StopAsyncIteration : PyExc_StopIteration);
    return NULL;
}

static PyObject *finish_block(Call *call)
{
    if (call->status == TALLIS_OK)
        return none();
    if (!call->number)
        return call_result(call);
    return GLUE("log", "iO", TALLIS_LOG_WARNING, call->message);
}

void call_leaves_block(Call *call)
{
    call->leaves_block = true;
    call->number = call->arguments[0] != Py_None;
    call->finish = finish_block;
}

PyObject *call_deliver(Call *call)
{
    call->state = CALL_SPENT;
    PyObject *exception = call->exception;
    call->exception = NULL;
    PyObject *result = exception            ? raise_object(exception)
                       : !once_report(call) ? NULL
                       : call->finish       ? call->finish(call)
                                            : call_result(call);
    Py_CLEAR(call->value);
    return result;
}

void call_abandon(Call *call)
{
    CallState state;
    PyObject *callback;
    BEGIN_GUARDED(call);
    state = call->state;
    call->state = CALL_SPENT;
    callback = call->callback;
    call->callback = NULL;
    END_GUARDED();
    if (state == CALL_RUNNING && call->connection->asyncio)
        connection_abandon(call->connection);
    if (state == CALL_RUNNING)
        tallis_cancel_fire(call->cancel);
    if (state == CALL_RUNNING && call->withdraw)
        call->withdraw(call);
    Py_XDECREF(callback);
    if (state == CALL_DONE) {
        PyObject *value = call->value;
        call->value = NULL;
        drop_result(call, value);
        Py_CLEAR(call->exception);
    }
}

/* Receiving messages. */

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int64_t receive_deadline(int64_t wait_ms)
{
    return wait_ms > 0 ? now_ms() + wait_ms + 1 : wait_ms;
}

bool receive_must_wait(Call *call, bool (*take)(Call *call), atomic_uint *in_a_row,
                       int64_t *wait_ms)
{
    *wait_ms = call->number;
    bool pauses = *wait_ms != 0 && ++*in_a_row % MESSAGES_IN_A_ROW == 0;
    if (!pauses && take(call))
        return false;
    if (*wait_ms == 0) {
        call_return(call, none());
        return false;
    }
    if (*wait_ms != TALLIS_FOREVER && (*wait_ms -= now_ms()) < 0)
        *wait_ms = 0;
    *in_a_row = 0;
    return true;
}

/* Waiting in a thread or a greenlet. */

static void sleep_briefly(Call *call)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += SIGNAL_CHECK_NS;
    deadline.tv_sec += deadline.tv_nsec / 1000000000;
    deadline.tv_nsec %= 1000000000;
    PyThreadState *thread = PyEval_SaveThread();
    sem_timedwait(&call->finished, &deadline);
    PyEval_RestoreThread(thread);
}

/* Gives false if a signal's handler raised, or if the greenlet was killed or timed out. */
static bool wait_until_done(Call *call)
{
    if (in_greenlet()) {
        PyObject *result = GLUE("wait_in_greenlet", "(O)", call);
        Py_XDECREF(result);
        return result;
    }
    while (call->state == CALL_RUNNING) {
        if (python_exiting)
            connection_poll(call->connection);
        else
            sleep_briefly(call);
        if (call->state == CALL_RUNNING && PyErr_CheckSignals() < 0)
            return false;
    }
    return true;
}

static PyObject *block(Call *call)
{
    /* Only a call that frees a handle gets here from a log handler, and it ends by itself. */
    if (call->state == CALL_RUNNING && thread_is_dispatching()) {
        call_abandon(call);
        return none();
    }
    while (!call_resume(call)) {
        if (!wait_until_done(call)) {
            PyObject *interruption = take_exception();
            call_abandon(call);
            return raise_object(interruption);
        }
    }
    return call_deliver(call);
}

PyObject *call_method(const Method *method, PyObject *self, PyObject *const *values,
                      Py_ssize_t count, PyObject *keywords)
{
    Call *call = (Call *)PyType_GenericAlloc((PyTypeObject *)call_type, 0);
    if (!call)
        return NULL;
    call->method = method;
    call->self = (Object *)Py_NewRef(self);
    sem_init(&call->finished, 0, 0);

    const Client *client = call->self->client;
    PyObject *result = NULL;
    bool owned = method->kind == OWNED || method->kind == EAGER;
    if (signature_bind(method, values, count, keywords, call->arguments) &&
        (!owned || (call->owner = current_owner(client)))) {
        bool awaited = client->asyncio && method->kind != IMMEDIATE;
        if (!awaited || method->kind == EAGER)
            call_run(call, method->run);
        if (awaited)
            return (PyObject *)call;
        result = block(call);
    }
    call->state = call->state == CALL_NEW ? CALL_SPENT : call->state;
    Py_DECREF((PyObject *)call);
    return result;
}

static void call_dealloc(PyObject *object)
{
    Call *call = (Call *)object;
    if (call->state == CALL_NEW) {
        PyObject *kind, *exception, *traceback;
        PyErr_Fetch(&kind, &exception, &traceback);
        if (PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "coroutine '%s.%s' was never awaited",
                             call->self->class->name, call->method->definition.ml_name) < 0)
            ignore_result(NULL);
        PyErr_Restore(kind, exception, traceback);
    }
    drop_arguments(call);
    tallis_cancel_free(call->cancel);
    Py_XDECREF(call->once_object);
    PyObject *references[] = {call->value,    call->message,        call->exception,
                              call->callback, call->context,        call->loop,
                              call->kept,     call->cancel_message, (PyObject *)call->self};
    for (size_t i = 0; i < sizeof references / sizeof(PyObject *); i++)
        Py_XDECREF(references[i]);
    object_free(call);
}

bool calls_init(void)
{
    modules = Py_NewRef(PyImport_GetModuleDict());
    return (gevent_name = PyUnicode_InternFromString("gevent")) &&
           (call_type = coroutine_type_new(call_dealloc));
}
