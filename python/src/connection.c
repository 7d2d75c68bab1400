/* The library's client in one process: the delivery of its callbacks, forks, and closing. */
#include "extension.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    DISPATCH_MAX = 1024, /* callbacks at a time, so that a loop's other work goes on */
    POLL_MS = 50,
    PAUSE_US = 200,
    EXIT_PAUSES_MAX = 5000
};

unsigned process_generation = 1;
atomic_bool python_exiting;
atomic_bool python_finalized;

static PyObject *connection_type;
static PyObject *poll_method;
static PyObject *call_soon_name;

/* The connections of this process that have yet to finish closing. It has a reference to each. */
static Connection *registry;
static pthread_mutex_t registry_mutex = PTHREAD_MUTEX_INITIALIZER;

/* The calls that one dispatch has finished, in order. */
typedef struct Woken {
    Call *first;
    Call **end;
} Woken;

static _Thread_local Woken *woken;
static _Thread_local bool exiting_thread;
static atomic_int dispatchers;

bool thread_is_dispatching(void)
{
    return woken;
}

bool thread_is_main(void)
{
    static _Thread_local unsigned known_in;
    static _Thread_local bool is_main;
    if (known_in != process_generation) {
        known_in = process_generation;
        is_main = syscall(SYS_gettid) == getpid();
    }
    return is_main;
}

static PyThreadState *release_gil(void)
{
    return python_finalized ? NULL : PyEval_SaveThread();
}

static void restore_gil(PyThreadState *thread)
{
    if (thread)
        PyEval_RestoreThread(thread);
}

/* Gates. */

bool gate_enter(Gate *gate)
{
    gate->users++;
    if (!gate->closed)
        return true;
    gate->users--;
    return false;
}

void gate_leave(Gate *gate)
{
    gate->users--;
}

bool gate_close(Gate *gate)
{
    bool was_open = !atomic_exchange(&gate->closed, true);
    if (gate->users == 0)
        return was_open;
    tallis_cancel_fire(gate->cancel);
    PyThreadState *thread = release_gil();
    while (gate->users > 0)
        usleep(PAUSE_US);
    restore_gil(thread);
    return was_open;
}

/* Dispatching. */

void connection_wake_later(Call *call)
{
    if (woken) {
        call->next_woken = NULL; /* a call that has waited before was in an earlier list */
        *woken->end = call;
        woken->end = &call->next_woken;
        return;
    }
    if (!call_wake(call, NULL))
        ignore_result(NULL);
    Py_DECREF((PyObject *)call);
}

/* A task may raise KeyboardInterrupt or SystemExit, which stops its loop. The calls after it are
 * then scheduled, so that they resume if the loop runs again. */
static bool wake_all(Call *call, PyObject *loop)
{
    PyObject *kind = NULL, *exception = NULL, *traceback = NULL;
    while (call) {
        Call *next = call->next_woken;
        if (!call_wake(call, kind ? NULL : loop)) {
            if (kind)
                ignore_result(NULL);
            else
                PyErr_Fetch(&kind, &exception, &traceback);
        }
        Py_DECREF((PyObject *)call);
        call = next;
    }
    if (kind)
        PyErr_Restore(kind, exception, traceback);
    return !kind;
}

/* Runs the callbacks that are ready, and then the tasks of `loop` whose calls they finished. Tasks
 * run outside the library, since they may do anything, such as to fork or to close the client. */
static bool dispatch(Connection *self, PyObject *loop)
{
    Woken calls = {.end = &calls.first};
    dispatchers++;
    if ((!python_exiting || exiting_thread) && self->generation == process_generation &&
        !atomic_exchange(&self->dispatching, true)) {
        Woken *outer = woken;
        woken = &calls;
        if (self->client)
            tallis_dispatch(self->client, DISPATCH_MAX);
        woken = outer;
        self->dispatching = false;
    }
    dispatchers--;
    return !calls.first || wake_all(calls.first, loop);
}

static void poll_and_dispatch(Connection *self, int wait_ms)
{
    PyThreadState *thread = release_gil();
    poll(&(struct pollfd){.fd = self->fd, .events = POLLIN}, 1, wait_ms);
    restore_gil(thread);
    if (!dispatch(self, NULL))
        ignore_result(NULL);
}

void connection_poll(Connection *connection)
{
    poll_and_dispatch(connection, POLL_MS);
}

static PyObject *dispatch_in_loop(PyObject *self, PyObject *loop)
{
    return dispatch((Connection *)self, loop) ? none() : NULL;
}

/* An asyncio client gets this thread only to close, and a loop may then take its last callback. */
static PyObject *dispatch_until_closed(PyObject *object, PyObject *unused)
{
    (void)unused;
    Connection *self = (Connection *)object;
    while (self->client && !python_exiting)
        poll_and_dispatch(self, self->asyncio ? POLL_MS : -1);
    return none();
}

bool connection_serve(Connection *connection)
{
    if (connection->served || python_exiting || atomic_exchange(&connection->served, true))
        return true;
    bool started = succeeded(GLUE("serve", "(O)", connection));
    connection->served = started;
    return started;
}

void connection_abandon(Connection *connection)
{
    connection->abandoned++;
    if (python_exiting || connection->generation != process_generation ||
        atomic_exchange(&connection->standing_by, true))
        return;
    PyObject *kind, *exception, *traceback;
    PyErr_Fetch(&kind, &exception, &traceback);
    if (!succeeded(GLUE("stand_by", "OO", connection, connection->loops))) {
        connection->standing_by = false;
        ignore_result(NULL);
    }
    PyErr_Restore(kind, exception, traceback);
}

/* Says whether the thread that stands by may end: no call is left, or a new thread has them. */
static PyObject *stand_down(PyObject *object, PyObject *unused)
{
    (void)unused;
    Connection *self = (Connection *)object;
    self->standing_by = false;
    return PyBool_FromLong(self->abandoned <= 0 || atomic_exchange(&self->standing_by, true));
}

/* Keeps the loop awake while a reply is about to come. It goes on serving its other work. */
static bool poll_soon(Connection *self, PyObject *loop)
{
    if (self->polling || !gate_enter(&self->gate))
        return true;
    bool soon = tallis_dispatch_soon(self->client);
    gate_leave(&self->gate);
    if (!soon)
        return true;
    self->polling = true;
    return succeeded(
        PyObject_CallMethodObjArgs(loop, call_soon_name, poll_method, self, loop, NULL));
}

static PyObject *poll_in_loop(PyObject *object, PyObject *loop)
{
    Connection *self = (Connection *)object;
    self->polling = false;
    return dispatch(self, loop) && poll_soon(self, loop) ? none() : NULL;
}

bool connection_attach(Connection *connection, PyObject *loop)
{
    int attached = PySet_Contains(connection->loops, loop);
    if (attached || !connection->client)
        return attached >= 0 && poll_soon(connection, loop);
    connection->polling = false;
    return succeeded(GLUE("attach", "OiOO", connection, connection->fd, connection->loops, loop));
}

/* Opening. */

static void on_log(void *context, tallis_log_level level, const char *message)
{
    (void)context;
    if (!python_exiting)
        ignore_result(GLUE("log", "iN", level, text_new(message)));
}

Connection *connection_open(const char *url, tallis_options options, bool asyncio)
{
    Connection *self = (Connection *)PyType_GenericAlloc((PyTypeObject *)connection_type, 0);
    if (!self)
        return NULL;
    self->fd = -1;
    self->generation = process_generation;
    self->asyncio = asyncio;
    options.event_loop = true;
    options.log = on_log;
    self->credentials = Py_XNewRef((PyObject *)options.credentials_context);
    options.credentials = self->credentials ? on_credentials : NULL;
    options.credentials_context = self;

    tallis_error error;
    tallis_client *client = NULL;
    tallis_status status = tallis_cancel_new(&self->gate.cancel, &error);
    PyThreadState *thread = options.lazy ? NULL : release_gil();
    if (status == TALLIS_OK)
        status = tallis_open_with(&client, url, &options, &error);
    restore_gil(thread);

    if (status != TALLIS_OK)
        raise_error(&error);
    else if ((self->fd = fcntl(tallis_fd(client), F_DUPFD_CLOEXEC, 0)) < 0)
        raise_status(TALLIS_NO_RESOURCES, "cannot open a descriptor: %s", strerror(errno));
    else if ((self->parked = PySet_New(NULL)))
        self->loops = PySet_New(NULL);
    if (!self->loops) {
        thread = release_gil();
        tallis_close(client, NULL);
        restore_gil(thread);
        Py_DECREF((PyObject *)self);
        return NULL;
    }

    self->client = client;
    pthread_mutex_lock(&registry_mutex);
    self->next = registry;
    registry = (Connection *)Py_NewRef((PyObject *)self);
    pthread_mutex_unlock(&registry_mutex);
    return self;
}

static void connection_dealloc(PyObject *object)
{
    Connection *self = (Connection *)object;
    if (self->fd >= 0)
        close(self->fd);
    tallis_cancel_free(self->gate.cancel);
    credentials_free(self);
    Py_XDECREF(self->loops);
    Py_XDECREF(self->parked);
    object_free(self);
}

/* The child leaves the parent's connections as they are, and never frees them. */
static void forget_parent(void)
{
    process_generation++;
    registry = NULL;
    registry_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    dispatchers = thread_is_dispatching();
    credentials_callbacks = 0;
}

/* Closing. */

static void withdraw_parked(Connection *self)
{
    for (PyObject *call; (call = PySet_Pop(self->parked)); Py_DECREF(call))
        ((Call *)call)->withdraw((Call *)call);
    PyErr_Clear(); /* An empty set raises KeyError. */
}

static void on_closed(void *context, const tallis_error *error)
{
    Connection *self = context;
    self->client = NULL;
    pthread_mutex_lock(&registry_mutex);
    Connection **link = &registry;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    pthread_mutex_unlock(&registry_mutex);

    /* Buffered adds may have been lost. That must be said, even once `logging` has gone. */
    if (error && (python_finalized || (python_exiting && !self->closer)))
        fprintf(stderr, "tallis: %s\n", error->message);
    if (python_finalized)
        return;
    if (error && (!self->closer || self->closer->state == CALL_SPENT))
        on_log(NULL, TALLIS_LOG_ERROR, error->message);
    withdraw_parked(self);
    if (self->closer)
        on_done(self->closer, error);
    if (self->asyncio && !python_exiting)
        ignore_result(GLUE("detach", "iO", self->fd, self->loops));
    Py_DECREF((PyObject *)self);
}

tallis_status connection_close(Connection *connection, Call *closer, tallis_error *error)
{
    connection->closer = closer;
    tallis_status status = tallis_close_async(connection->client, on_closed, connection, error);
    connection->closing = status == TALLIS_OK;
    if (status != TALLIS_OK) {
        connection->closer = NULL;
        connection->gate.closed = false;
    }
    return status;
}

void connection_discard(Connection *connection)
{
    if (connection->generation == process_generation && gate_close(&connection->gate) &&
        connection_close(connection, NULL, NULL) == TALLIS_OK && !connection_serve(connection))
        ignore_result(NULL);
}

/* Gives a connection from the registry, and a reference to it if Python is still there. One that
 * has not started to close comes first, so that all of them close at the same time. */
static Connection *next_to_close(void)
{
    pthread_mutex_lock(&registry_mutex);
    Connection *found = NULL;
    for (Connection *each = registry; each; each = each->next) {
        /* A thread that Python stopped in the middle of a dispatch would block the closing. */
        bool stuck = python_finalized && each->dispatching;
        if (!stuck && (!found || !each->closing))
            found = each;
    }
    if (found && !python_finalized)
        Py_INCREF((PyObject *)found);
    pthread_mutex_unlock(&registry_mutex);
    return found;
}

static void close_all(void)
{
    bool hopeful = true;
    for (Connection *connection; hopeful && (connection = next_to_close());) {
        /* At exit, a thread that had closed the gate may have been stopped before it went on. */
        if (gate_close(&connection->gate) || (python_finalized && !connection->closing))
            hopeful = connection_close(connection, NULL, NULL) == TALLIS_OK;
        else
            connection_poll(connection);
        if (!python_finalized)
            Py_DECREF((PyObject *)connection);
    }
}

static PyObject *close_all_now(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    close_all();
    return none();
}

/* Exiting.
 *
 * Clients close only after the interpreter has gone. Until then an exit handler or a destructor may
 * use one, and a daemon thread may still be running under one of its locks. */

static void close_at_exit(void)
{
    python_finalized = true;
    python_exiting = exiting_thread = true;
    close_all();
}

static bool exit_handlers_ran;

static PyObject *note_exit(PyObject *module, PyObject *capsule)
{
    (void)module, (void)capsule;
    exit_handlers_ran = true;
    return none();
}

/* A client that has yet to connect may have to do so as it closes, for its buffered adds. */
static void ask_for_last_credentials(void)
{
    pthread_mutex_lock(&registry_mutex);
    Connection *first = registry;
    pthread_mutex_unlock(&registry_mutex);
    for (Connection *each = first; each; each = each->next) {
        if (each->credentials && !each->latest && !credentials_ask(each, &(tallis_credentials){0}))
            ignore_result(NULL);
    }
}

/* Python stops a daemon thread wherever it next wants the GIL, which must not be inside a dispatch.
 * This is the destructor of an exit handler's argument, so it runs after every handler. */
static void stop_dispatchers(PyObject *capsule)
{
    (void)capsule;
    if (!exit_handlers_ran)
        return;
    exiting_thread = true;
    python_exiting = true;
    PyThreadState *thread = release_gil();
    for (int i = 0; dispatchers > 0 && i < EXIT_PAUSES_MAX; i++)
        usleep(PAUSE_US);
    while (credentials_callbacks > 0)
        usleep(PAUSE_US);
    restore_gil(thread);
    ask_for_last_credentials();
}

bool connections_init(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"dispatch", dispatch_in_loop, METH_O, NULL},
        {"poll", poll_in_loop, METH_O, NULL},
        {"stand_down", stand_down, METH_NOARGS, NULL},
        {"dispatch_until_closed", dispatch_until_closed, METH_NOARGS, NULL},
        {0},
    };
    static PyMethodDef functions[] = {
        {"_close_all", close_all_now, METH_NOARGS, "Closes every client of this process."},
        {0},
    };
    static PyMethodDef exit_handler = {"note_exit", note_exit, METH_O, NULL};
    PyType_Slot slots[] = {SLOT(Py_tp_dealloc, connection_dealloc), {Py_tp_methods, methods}, {0}};

    if (pthread_atfork(NULL, NULL, forget_parent) != 0 || Py_AtExit(close_at_exit) < 0)
        return PyErr_NoMemory();
    PyObject *atexit_module = PyImport_ImportModule("atexit");
    bool registered =
        atexit_module && succeeded(PyObject_CallMethod(
                             atexit_module, "register", "NN", PyCFunction_New(&exit_handler, NULL),
                             PyCapsule_New(&registry, NULL, stop_dispatchers)));
    Py_XDECREF(atexit_module);
    return registered && PyModule_AddFunctions(module, functions) == 0 &&
           (connection_type = type_new("tallis._Connection", sizeof(Connection), slots)) &&
           (poll_method = PyObject_GetAttrString(connection_type, "poll")) &&
           (call_soon_name = PyUnicode_InternFromString("call_soon"));
}
