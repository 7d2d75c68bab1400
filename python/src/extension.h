/* What the extension's files share.
 *
 * Each method is one function, which reads its arguments and makes one library call through CALL()
 * or WAIT(). The same function serves the blocking class and the asyncio one. counter.c is the
 * smallest example.
 *
 * Every client is opened with `event_loop`, so callbacks run only in a dispatch (connection.c),
 * on a Python thread that holds the GIL: the loop's, or for a blocking client a daemon thread.
 */
#ifndef TALLIS_PYTHON_EXTENSION_H
#define TALLIS_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <errno.h>
#include <math.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tallis/tallis.h>

/* Guards an object's fields where there is no GIL to do so. No Python code may run in between. */
#ifdef Py_GIL_DISABLED
#define BEGIN_GUARDED(object) Py_BEGIN_CRITICAL_SECTION(object)
#define END_GUARDED() Py_END_CRITICAL_SECTION()
#else
#define BEGIN_GUARDED(object) (void)0
#define END_GUARDED() (void)0
#endif

enum {
    PARAMETERS_MAX = 16
};

typedef struct Call Call;
typedef struct Client Client;

/* module.c: the classes and their methods. */

extern PyObject *glue_module;
extern PyObject *records_module;

/* Calls a function of _glue.py, or makes a value of _records.py, as PyObject_CallMethod() does. */
#define GLUE(...) PyObject_CallMethod(glue_module, __VA_ARGS__)
#define RECORD(...) PyObject_CallMethod(records_module, __VA_ARGS__)

/* The start of every object that has methods. */
typedef struct Object {
    PyObject ob_base;
    const struct Class *class;
    Client *client;
    PyObject *name;    /* or NULL */
    PyObject *encoded; /* the object whose memory `text` points into */
    const char *text;  /* the name, for the library */
} Object;

typedef enum MethodKind {
    AWAITED,   /* under asyncio it starts when it is awaited, as a coroutine does */
    OPENING,   /* likewise, and `async with` may await it, and then ends its `kept` handle */
    OWNED,     /* likewise, and it needs to know which thread, greenlet or task called it */
    EAGER,     /* like OWNED, but it starts at once, so that cancelling a task cannot prevent it */
    IMMEDIATE, /* it needs no server, and is not awaited */
} MethodKind;

typedef struct Method {
    PyMethodDef definition;
    const char *signature; /* in Python's syntax, without `self` and the brackets */
    MethodKind kind;
    void (*run)(Call *call);
    struct Class *class;
    struct Method *next;

    /* What signature_read() finds in the signature. */
    PyObject *names[PARAMETERS_MAX];
    int count;
    int positional;    /* how many may be given by position */
    int rest;          /* the index of the parameter that takes the other positions, or -1 */
    unsigned required; /* a bit for each parameter */
    unsigned nullable; /* likewise, for those whose default is None */
} Method;

/* One class, which becomes two types: tallis.NAME and tallis.aio.NAME. */
typedef struct Class {
    const char *name;
    const char *doc;
    size_t size;
    bool named;                          /* it has the attribute `name` */
    bool handle;                         /* its objects start with a Handle */
    const PyGetSetDef *attributes;       /* optional, as are the three functions */
    void (*destroy)(Object *self);       /* must not block */
    PyObject *(*describe)(Object *self); /* what its repr says after the class and the name */
    traverseproc traverse;

    Method *methods;
    PyObject *types[2]; /* blocking, then asyncio */
    struct Class *next;
} Class;

void class_register(Class *class);
void method_register(Method *method);

/* The cast that a PyMethodDef needs for a function with more than two parameters. */
#define FUNCTION(function) ((PyCFunction)(void (*)(void))(function))

/* Defines a class, whose other fields follow its description. */
#define CLASS(id, type, title, ...)                                                                \
    extern Class id##_class;                                                                       \
    __attribute__((constructor)) static void register_##id(void)                                   \
    {                                                                                              \
        class_register(&id##_class);                                                               \
    }                                                                                              \
    Class id##_class = {.name = title, .size = sizeof(type), .doc = __VA_ARGS__}

/* Starts the definition of a method, whose body has the variable `call`. Names such as __enter__
 * become __aenter__ in the asyncio class. */
#define METHOD(type, id, how, parameters, doc)                                                     \
    static void type##_##id##_run(Call *call);                                                     \
    static Method type##_##id##_method;                                                            \
    static PyObject *type##_##id##_entry(PyObject *self, PyObject *const *values,                  \
                                         Py_ssize_t count, PyObject *keywords)                     \
    {                                                                                              \
        return call_method(&type##_##id##_method, self, values, count, keywords);                  \
    }                                                                                              \
    static Method type##_##id##_method = {                                                         \
        .definition = {#id, FUNCTION(type##_##id##_entry), METH_FASTCALL | METH_KEYWORDS, doc},    \
        .signature = (parameters),                                                                 \
        .kind = (how),                                                                             \
        .run = type##_##id##_run,                                                                  \
        .class = &type##_class};                                                                   \
    __attribute__((constructor)) static void register_##type##_##id(void)                          \
    {                                                                                              \
        method_register(&type##_##id##_method);                                                    \
    }                                                                                              \
    static void type##_##id##_run(Call *call)

/* Makes a class a context manager that gives itself, and calls `leave(call)` at the end. */
#define CONTEXT_MANAGER(type, leave)                                                               \
    METHOD(type, __enter__, AWAITED, "", "Gives this object.")                                     \
    {                                                                                              \
        call_return(call, Py_NewRef((PyObject *)call->self));                                      \
    }                                                                                              \
    METHOD(type, __exit__, EAGER, "kind, error, traceback, /", "Ends this object.")                \
    {                                                                                              \
        call_leaves_block(call);                                                                   \
        leave(call);                                                                               \
    }

/* Gives a zeroed object of the client's kind, or NULL if an exception is or becomes set. */
void *object_new(const Class *class, Client *client);

/* The same for a method of the client whose next argument is the object's name. */
void *object_new_named(const Class *class, Call *call);

/* Frees any object of a heap type. */
void object_free(void *object);

/* Makes a type that has no asyncio twin and that Python code cannot instantiate. */
PyObject *type_new(const char *name, size_t size, PyType_Slot *slots);

/* ISO C has no cast from a function to the `void *` of a slot. */
#define SLOT(id, function)                                                                         \
    {                                                                                              \
        id, __extension__(void *)(function)                                                        \
    }

/* connection.c: the library's client in one process, and the delivery of its callbacks. */

/* Counts the threads that are inside the library, so that none is when a pointer is freed. */
typedef struct Gate {
    atomic_int users;
    atomic_bool closed;
    tallis_cancel *cancel; /* ends their blocking waits; NULL where there are none */
} Gate;

typedef struct Connection {
    PyObject ob_base;
    tallis_client *_Atomic client; /* NULL once it has closed */
    Gate gate;
    int fd; /* a copy of the client's, which stays open for as long as anything polls it */
    unsigned generation;
    bool asyncio;
    atomic_bool served; /* it has a thread that dispatches */
    atomic_bool closing;
    atomic_bool dispatching;
    atomic_bool polling;                /* a loop is due to dispatch again without sleeping */
    atomic_int abandoned;               /* running calls that nobody awaits */
    atomic_bool standing_by;            /* a thread is, for those calls */
    PyObject *loops;                    /* the set of event loops that watch `fd` */
    PyObject *parked;                   /* the set of calls that closing must `withdraw` */
    Call *closer;                       /* that waits for the client to close, or NULL */
    PyObject *credentials;              /* the user's function, or NULL */
    tallis_credentials *_Atomic latest; /* its last answer, or NULL */
    struct Connection *next;
} Connection;

/* Rises in the child at each fork. */
extern unsigned process_generation;

/* The interpreter has run its exit handlers, so only the exiting thread may still run Python. */
extern atomic_bool python_exiting;

/* The interpreter has gone, so a callback must not touch any object. */
extern atomic_bool python_finalized;

bool gate_enter(Gate *gate);
void gate_leave(Gate *gate);

/* Refuses new users, and waits for those inside. Gives false if it was closed already. */
bool gate_close(Gate *gate);

bool connections_init(PyObject *module);

/* The options' `credentials_context` is the user's function, or NULL. */
Connection *connection_open(const char *url, tallis_options options, bool asyncio);

/* Starts the daemon thread that dispatches, unless it has been. */
bool connection_serve(Connection *connection);

/* Has an event loop dispatch, for a call that it has just made. */
bool connection_attach(Connection *connection, PyObject *loop);

/* Counts a running call of an asyncio client that nobody awaits any more. Its loop may end first,
 * so a thread stands by to dispatch until call_complete() has counted all such calls out. */
void connection_abandon(Connection *connection);

/* Waits a moment for callbacks, and runs them on this thread. */
void connection_poll(Connection *connection);

/* Starts to close a connection whose gate is closed. `closer` is completed when it has. */
tallis_status connection_close(Connection *connection, Call *closer, tallis_error *error);

/* Starts to close a connection that nobody can use any more. */
void connection_discard(Connection *connection);

/* Takes a reference to a finished call, and wakes its waiter once the dispatch is over. */
void connection_wake_later(Call *call);

bool thread_is_dispatching(void);
bool thread_is_main(void);

/* credentials.c: the credentials callback. */

/* How many are running. The interpreter must not end before they have. */
extern atomic_int credentials_callbacks;

/* For the library, on any thread. Its context is the connection. */
tallis_credentials_fn on_credentials;

/* Calls the user's function, with the GIL, and keeps its answer. */
bool credentials_ask(Connection *connection, tallis_credentials *credentials);
void credentials_free(Connection *connection);

/* client.c: the client, and handles. */

struct Client {
    Object object; /* whose `client` is this one, and is not counted */
    bool asyncio;
    Connection *_Atomic connection;
    PyObject *settings; /* keeps the text that `url` and `options` point into */
    const char *url;
    tallis_options options;
};

/* An object that owns a pointer of the library's, which belongs to one process. */
typedef struct Handle {
    Object object;
    Connection *connection;
    Gate gate;
    void *pointer;
} Handle;

extern Class client_class;

bool client_init(PyObject *module);

/* Gives the connection of this process, which after a fork it first opens. */
Connection *client_connection(Client *client);

/* Makes a handle for a call that has yet to give it its pointer. */
void *handle_new(const Class *class, Call *call);

/* For the callback of an OPENING method: gives call->kept, which takes the pointer. */
PyObject *handle_fill(Call *call, void *pointer);

/* Whether the pointer may be used now. If so, gate_leave() must follow. */
bool handle_enter(Handle *handle);

/* For a destructor: gives the pointer to free, or NULL if there is none in this process. */
void *handle_abandon(Handle *handle);

/* Closes the handle and moves its pointer to call->pointer, for the call to free. If it gives
 * false there is nothing to free, and the call has been answered. */
bool handle_take(Handle *handle, Call *call);

/* A tallis_done_fn that drops a reference to its context, which may be NULL. */
void on_released(void *context, const tallis_error *error);

/* call.c: one call of a method. Under asyncio it is also the coroutine that the method gives. */

typedef enum CallState {
    CALL_NEW,
    CALL_RUNNING, /* the library will call back */
    CALL_DONE,    /* its result is waiting to be delivered */
    CALL_SPENT    /* its result was delivered, or is not wanted */
} CallState;

typedef enum CallMode {
    CALL_BRIEF,       /* it ends by the client's timeout */
    CALL_WAITING,     /* it may last for ever, so Ctrl-C and closing must end it */
    CALL_ASYNCHRONOUS /* likewise, and it uses no blocking form */
} CallMode;

struct Call {
    PyObject ob_base;
    const Method *method;
    Object *self;
    PyObject *arguments[PARAMETERS_MAX]; /* NULL for one that has its default */
    int next_argument;
    uintptr_t owner; /* numbers the thread, greenlet or task that called an OWNED or EAGER method */

    /* A method may set these. */
    PyObject *(*finish)(Call *call); /* runs in the caller, in place of call_result() */
    void (*resume)(Call *call);      /* goes on with the method, in the caller, after a success */
    void (*withdraw)(Call *call);    /* ends a wait that the library does not know of */
    void (*undo)(Call *call, PyObject *value); /* takes back a success that nobody will get */
    tallis_status refusal;                     /* a status that is an answer, and is not raised */
    int64_t number;                            /* for `finish` or `undo` */
    PyObject *kept;                            /* lives as long as the call does */

    /* What once_argument() found. */
    tallis_once once;
    bool replayed;
    PyObject *once_object; /* a tallis.Once, or NULL */

    /* These are for the library call, and last only while the method runs. */
    tallis_client *client;
    void *pointer; /* of the handle that the call was made on */
    tallis_error *error;
    const tallis_error *failure; /* after a blocking form: `error`, or NULL if it succeeded */
    PyObject *scratch;           /* a list of the objects that converted arguments point into */
    Gate *gate;
    PyThreadState *thread;
    tallis_cancel *outer_cancel;
    CallMode mode;

    _Atomic CallState state;
    Connection *connection;
    bool asynchronous;
    bool taken;        /* it owns `pointer`, and so passes no gate */
    bool leaves_block; /* it is an __exit__ */
    tallis_cancel *cancel;

    tallis_status status;
    PyObject *message;
    PyObject *value;
    PyObject *exception; /* if the result could not be converted */

    /* Who waits for it: a thread on `finished`, or else `callback`. */
    sem_t finished;
    PyObject *callback;
    PyObject *context;
    PyObject *loop;
    PyObject *cancel_message; /* set once its task has been cancelled */
    bool yielded;
    Call *next_woken;
};

bool calls_init(void);
PyObject *call_method(const Method *method, PyObject *self, PyObject *const *values,
                      Py_ssize_t count, PyObject *keywords);

/* Makes call->client and call->pointer usable until call_leave(). Gives false if an argument was
 * bad or the client or handle is closed, and the method then returns. No Python code may run
 * between the two. */
bool call_enter(Call *call);
void call_leave(Call *call);

/* call_enter(), and then chooses the form. For a blocking one it releases the GIL. */
bool call_begin(Call *call, CallMode mode);

/* Whether to block the caller's thread would hold up other tasks or greenlets. */
bool call_shares_thread(const Call *call);

/* Has a new thread run `work` on a call that has begun. If that fails, so has the call. */
bool call_start_thread(Call *call, PyMethodDef *work);

/* Gives true if the blocking form ran. */
bool call_end(Call *call, tallis_status status);

#define LIST(...) __VA_ARGS__

#define CALL_EITHER(call, mode, function, callback, inputs, outputs)                               \
    (call_begin(call, mode) &&                                                                     \
     call_end(call, (call)->asynchronous                                                           \
                        ? function##_async(LIST inputs, callback, call, (call)->error)             \
                        : function(LIST inputs, LIST outputs)))

/* Calls `function_async(inputs, callback, call, error)` or `function(inputs, outputs)`, whose last
 * output is call->error. It is true after the latter, and the method then passes call->failure and
 * the outputs to the same callback. */
#define CALL(call, function, callback, inputs, outputs)                                            \
    CALL_EITHER(call, CALL_BRIEF, function, callback, inputs, outputs)

/* The same for a call that may wait for ever. */
#define WAIT(call, function, callback, inputs, outputs)                                            \
    CALL_EITHER(call, CALL_WAITING, function, callback, inputs, outputs)

/* For a long or rare call, which uses only its asynchronous form. */
#define START(call, function, callback, ...)                                                       \
    (void)(call_begin(call, CALL_ASYNCHRONOUS) &&                                                  \
           call_end(call, function(__VA_ARGS__, callback, call, (call)->error)))

/* The whole of a call that gives nothing, an integer or a truth value. */
#define CALL_FOR_NONE(call, function, ...)                                                         \
    do {                                                                                           \
        if (CALL(call, function, on_done, (__VA_ARGS__), ((call)->error)))                         \
            on_done(call, (call)->failure);                                                        \
    } while (0)
#define CALL_FOR_BOOL(call, function, ...)                                                         \
    do {                                                                                           \
        bool result = false;                                                                       \
        if (CALL(call, function, on_bool, (__VA_ARGS__), (&result, (call)->error)))                \
            on_bool(call, (call)->failure, result);                                                \
    } while (0)
#define CALL_FOR_INT(call, function, ...)                                                          \
    do {                                                                                           \
        int64_t result = 0;                                                                        \
        if (CALL(call, function, on_int, (__VA_ARGS__), (&result, (call)->error)))                 \
            on_int(call, (call)->failure, result);                                                 \
    } while (0)

/* Makes a library call that neither blocks nor calls back. It is true if that succeeded, and
 * otherwise the call has failed. */
#define CALL_AT_ONCE(call, expression) (call_enter(call) && call_check(call, expression))
bool call_check(Call *call, tallis_status status);

/* Ends a call. It takes the reference to `value`, which is NULL if an exception is set. */
void call_complete(Call *call, const tallis_error *error, PyObject *value);

/* For a callback: `value` is evaluated only after a success. */
#define COMPLETE(call, error, value) COMPLETE_ANYWAY(call, error, (error) ? none() : (value))
#define COMPLETE_ANYWAY(call, error, value)                                                        \
    (python_finalized ? (void)0 : call_complete(call, error, value))

/* Gives the method's result, as call_complete() does, unless the call has failed already. */
void call_return(Call *call, void *value);

/* Fails a call with the message "this CLASS PROBLEM", and gives false. */
bool call_refuse(Call *call, tallis_status status, const Class *class, const char *problem);

/* For Call.finish of a __next__: closing ends the iteration. */
PyObject *call_next_item(Call *call);

/* For a receive(), which keeps its deadline in call->number. A wait of 0 or TALLIS_FOREVER is its
 * own deadline. */
int64_t receive_deadline(int64_t wait_ms);
/* One try of a receive(). `take` answers the call with a queued message, or gives false if there is
 * none. If this gives true, wait up to *wait_ms for a message and try again. That wait must take no
 * message, so that an interrupted call neither loses one nor uses up its try. */
bool receive_must_wait(Call *call, bool (*take)(Call *call), atomic_uint *in_a_row,
                       int64_t *wait_ms);
/* For __exit__: its failure does not hide an exception from the block, and it gives None. */
void call_leaves_block(Call *call);

void on_done(void *call, const tallis_error *error);
void on_bool(void *call, const tallis_error *error, int64_t value);
void on_int(void *call, const tallis_error *error, int64_t value);
void on_bytes(void *call, const tallis_error *error, const void *value, size_t size);
PyObject *ints_new(const int64_t *values, size_t count);
void on_ints(void *call, const tallis_error *error, const int64_t *values, size_t count);

/* For Call.finish. The first gives the value, None after the call's refusal, or else raises. The
 * second gives True, or False after the refusal. */
PyObject *call_result(Call *call);
PyObject *call_succeeded(Call *call);

/* For Call.finish of a long call, whose failure carries what it had done. */
PyObject *call_result_or_progress(Call *call);

/* Raises the call's failure with `value` as the exception's attribute. */
PyObject *call_raise_with(Call *call, const char *attribute, PyObject *value);

/* A call's life, for coroutine.c. It runs the method, goes on with its `resume` while one is due,
 * and then delivers the result. If the result is no longer wanted, the call is abandoned: a wait is
 * then cancelled, but a write goes on.
 *
 * Only call_resume() can say whether there is a result to deliver. With no GIL, another thread may
 * complete the call just after it has returned false, and a `resume` may then be due. */
void call_run(Call *call, void (*step)(Call *call));
bool call_resume(Call *call);
PyObject *call_deliver(Call *call);
void call_abandon(Call *call);

/* coroutine.c: a call as asyncio sees it. */

PyObject *coroutine_type_new(destructor dealloc);
PyObject *running_loop(void);

/* Runs the call's callback if `loop` is its own, and otherwise schedules it. */
bool call_wake(Call *call, PyObject *loop);

/* values.c: arguments and results.
 *
 * A *_from() function converts an Argument, and gives its default if it has no value.
 * Each *_argument() does so for the call's next parameter. After a failure an exception is set and
 * the rest do nothing, so a method need not check them: its CALL() does. */

bool values_init(void);
bool signature_read(Method *method);

/* Sorts a call's values into `arguments`, which gets new references even if it fails. */
bool signature_bind(const Method *method, PyObject *const *values, Py_ssize_t count,
                    PyObject *keywords, PyObject **arguments);

/* A value and the name of its parameter. */
typedef struct Argument {
    PyObject *value;
    PyObject *name;
} Argument;

Argument next_argument(Call *call);

/* The items of an iterable, as a tuple that lasts while the method runs. */
typedef struct Items {
    PyObject *tuple;
    PyObject *name;
    size_t count;
} Items;

Items items_from(Call *call, Argument argument);
Argument item_at(Items items, size_t index);

/* Refuses text and bytes, which are iterable but are never meant as a list. */
PyObject *iterator_from(Argument argument);

int64_t int_from(Argument argument, int64_t fallback);
int64_t positive_from(Argument argument); /* 0 by default */
bool bool_from(Argument argument, bool fallback);
int64_t duration_from(Argument argument);                       /* in ms, above 0; 0 by default */
int64_t span_from(Argument argument);                           /* likewise, but it may be 0 */
int64_t wait_from(Argument argument, int64_t fallback);         /* None is TALLIS_FOREVER */
bool datetime_from(Argument argument, int64_t *time_ms);        /* false if it is something else */
int choice_from(Argument argument, const char *const *choices); /* an index; 0 by default */
const char *text_from(Call *call, Argument argument);
tallis_bytes bytes_from(Call *call, Argument argument);
const char *path_from(Call *call, Argument argument);
const char *const *texts_from(Call *call, Items items);
const tallis_bytes *byte_strings_from(Call *call, Items items);

/* Wraps a user's function so that a callback can have it run outside the dispatch: on a thread of
 * its own, or under asyncio on the loop. Gives NULL by default. */
PyObject *notifier_from(Call *call, Argument argument);

#define int_argument(call, fallback) int_from(next_argument(call), fallback)
#define positive_argument(call) positive_from(next_argument(call))
#define bool_argument(call, fallback) bool_from(next_argument(call), fallback)
#define duration_argument(call) duration_from(next_argument(call))
#define span_argument(call) span_from(next_argument(call))
#define wait_argument(call) wait_from(next_argument(call), TALLIS_FOREVER)
#define choice_argument(call, choices) choice_from(next_argument(call), choices)
#define text_argument(call) text_from(call, next_argument(call))
#define bytes_argument(call) bytes_from(call, next_argument(call))
#define items_argument(call) items_from(call, next_argument(call))

/* Takes a reference, which may be NULL, and keeps it while the method runs. */
PyObject *keep(Call *call, PyObject *object);

/* Zeroed memory that lasts while the method runs, or NULL if an exception is or becomes set. */
void *scratch(Call *call, size_t count, size_t size);

/* Gives a new reference to what holds a str's bytes, which are then at *text. */
PyObject *text_encode(Argument argument, const char **text);

/* These raise, and give NULL. */
PyObject *raise_error(const tallis_error *error);
PyObject *raise_status(tallis_status status, const char *format, ...);
PyObject *raise_object(PyObject *exception); /* takes the reference, which may be NULL */
PyObject *raise_type(Argument argument, const char *expected);

PyObject *take_exception(void); /* the one that is set, which it clears */
PyObject *exception_new(tallis_status status, PyObject *message);
PyObject *exception_from(const tallis_error *error); /* None for NULL */

/* Logs an exception that has no caller to go to, if `result` is NULL, and otherwise drops that. */
void ignore_result(PyObject *result);

/* Drops a result, and says whether there was one. */
static inline bool succeeded(PyObject *result)
{
    Py_XDECREF(result);
    return result;
}

PyObject *none(void);
PyObject *text_new(const char *text); /* None for NULL */
PyObject *text_new_sized(const void *text, size_t size);

/* A list of convert(element) for each element of an array. */
PyObject *list_new(const void *array, size_t count, size_t size,
                   PyObject *(*convert)(const void *element));

static inline double seconds(int64_t milliseconds)
{
    return (double)milliseconds / 1000;
}

#define ONCE_DOC "With `once`, a str or a tallis.Once, a repeat gives the first call's result."

/* once.c: reads the next argument, a str or a tallis.Once. It gives NULL by default. */
const tallis_once *once_argument(Call *call);

/* Tells the call's tallis.Once, if it has one, whether the result was replayed. */
bool once_report(Call *call);

/* Types that are only results. */

bool decision_init(PyObject *module);
bool message_init(PyObject *module);

#endif
