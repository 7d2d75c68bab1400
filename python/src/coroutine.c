/* A call as asyncio sees it. It is the coroutine that the method gives. Once started it is also the
 * future that its task waits for, so a dispatch resumes the task with nothing scheduled in between.
 */
#include "extension.h"

static PyObject *run_name;

/* asyncio is slow to import, so that waits for the first call that needs it. */
PyObject *running_loop(void)
{
    static PyObject *_Atomic function;
    if (!function) {
        PyObject *module = PyImport_ImportModule("asyncio");
        function = module ? PyObject_GetAttrString(module, "get_running_loop") : NULL;
        Py_XDECREF(module);
    }
    return function ? PyObject_CallNoArgs(function) : NULL;
}

/* The coroutine. */

static PySendResult call_step(PyObject *object, PyObject *sent, PyObject **result)
{
    (void)sent;
    Call *call = (Call *)object;
    *result = NULL;
    if (call->state == CALL_SPENT || (call->state == CALL_RUNNING && call->loop)) {
        PyErr_SetString(PyExc_RuntimeError, "a call can be awaited only once");
        return PYGEN_ERROR;
    }
    if (!call->loop && call->state != CALL_DONE && !(call->loop = running_loop())) {
        call_abandon(call);
        return PYGEN_ERROR;
    }
    if (call->state == CALL_NEW)
        call_run(call, call->method->run);
    if (call_resume(call))
        return (*result = call_deliver(call)) ? PYGEN_RETURN : PYGEN_ERROR;
    if (!connection_attach(call->connection, call->loop)) {
        call_abandon(call);
        return PYGEN_ERROR;
    }
    call->yielded = true;
    *result = Py_NewRef(object);
    return PYGEN_NEXT;
}

static PyObject *call_send(PyObject *call, PyObject *sent)
{
    PyObject *result;
    if (call_step(call, sent, &result) != PYGEN_RETURN)
        return result;
    /* Python would take a tuple or an exception for something other than StopIteration's value. */
    raise_object(PyObject_CallFunctionObjArgs(PyExc_StopIteration, result, NULL));
    Py_DECREF(result);
    return NULL;
}

static PyObject *call_next(PyObject *call)
{
    return call_send(call, Py_None);
}

static PyObject *call_itself(PyObject *call)
{
    return Py_NewRef(call);
}

static PyObject *call_throw(PyObject *call, PyObject *arguments)
{
    PyObject *kind, *value = Py_None, *traceback = Py_None;
    if (!PyArg_UnpackTuple(arguments, "throw", 1, 3, &kind, &value, &traceback))
        return NULL;
    call_abandon((Call *)call);
    if (PyExceptionInstance_Check(kind))
        return raise_object(Py_NewRef(kind));
    PyErr_SetObject(kind, value);
    return NULL;
}

static PyObject *call_close(PyObject *call, PyObject *unused)
{
    (void)unused;
    call_abandon((Call *)call);
    return none();
}

/* `async with client.subscribe(...)` awaits the call, and ends the handle that it has kept. */
static PyObject *call_enter_block(PyObject *object, PyObject *unused)
{
    (void)unused;
    const Method *method = ((Call *)object)->method;
    if (method->kind != OPENING)
        return PyErr_Format(PyExc_TypeError,
                            "%s() must be awaited, and cannot be used with "
                            "'async with'",
                            method->definition.ml_name);
    return Py_NewRef(object);
}

static PyObject *call_leave_block(PyObject *object, PyObject *arguments)
{
    Call *call = (Call *)object;
    return PyObject_CallMethod(call->kept ? call->kept : Py_None, "__aexit__", "O", arguments);
}

/* The future. */

bool call_wake(Call *call, PyObject *loop)
{
    PyObject *callback;
    BEGIN_GUARDED(call);
    callback = call->callback;
    call->callback = NULL;
    END_GUARDED();
    if (!callback)
        return true;

    PyObject *result;
    if (!call->loop)
        result = PyObject_CallFunctionObjArgs(callback, call, NULL);
    else if (call->loop == loop && call->context != Py_None)
        result = PyObject_CallMethodObjArgs(call->context, run_name, callback, call, NULL);
    else
        result = GLUE("schedule", "OOOO", call->loop, callback, call, call->context);
    Py_DECREF(callback);
    Py_XDECREF(result);
    return result;
}

/* A task passes the keyword `context`, and a greenlet's wait passes none. */
static PyObject *call_add_done_callback(PyObject *object, PyObject *const *values, Py_ssize_t count,
                                        PyObject *keywords)
{
    Call *call = (Call *)object;
    if (count != 1)
        return PyErr_Format(PyExc_TypeError, "add_done_callback() takes one function");
    PyObject *old_callback, *old_context;
    bool done;
    BEGIN_GUARDED(call);
    old_callback = call->callback;
    old_context = call->context;
    call->callback = Py_NewRef(values[0]);
    call->context = Py_NewRef(keywords ? values[1] : Py_None);
    done = call->state != CALL_RUNNING;
    END_GUARDED();
    Py_XDECREF(old_callback);
    Py_XDECREF(old_context);
    return done && !call_wake(call, NULL) ? NULL : none();
}

static PyObject *call_cancel(PyObject *object, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"msg", NULL};
    Call *call = (Call *)object;
    PyObject *message = Py_None;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|O", names, &message))
        return NULL;
    if (call->state != CALL_RUNNING || call->cancel_message)
        return PyBool_FromLong(false);
    call->cancel_message = Py_NewRef(message);
    tallis_cancel_fire(call->cancel);
    return call_wake(call, NULL) ? PyBool_FromLong(true) : NULL;
}

/* A task only checks this for an exception. It gets the result by resuming the coroutine. */
static PyObject *call_check_cancelled(PyObject *object, PyObject *unused)
{
    (void)unused;
    PyObject *message = ((Call *)object)->cancel_message;
    return message ? raise_object(GLUE("cancelled", "(O)", message)) : none();
}

static PyObject *call_done(PyObject *object, PyObject *unused)
{
    (void)unused;
    return PyBool_FromLong(((Call *)object)->state > CALL_RUNNING);
}

static PyObject *call_get_loop(PyObject *object, PyObject *unused)
{
    (void)unused;
    PyObject *loop = ((Call *)object)->loop;
    return loop ? Py_NewRef(loop) : running_loop();
}

/* While this is None, asyncio takes the call for a coroutine and gives it a task of its own. */
static PyObject *call_get_blocking(PyObject *object, void *unused)
{
    (void)unused;
    return ((Call *)object)->yielded ? PyBool_FromLong(true) : none();
}

static int call_set_blocking(PyObject *object, PyObject *value, void *unused)
{
    (void)unused;
    ((Call *)object)->yielded = value == Py_True;
    return 0;
}

static PyObject *call_get_suspended(PyObject *object, void *unused)
{
    (void)unused;
    Call *call = (Call *)object;
    return PyBool_FromLong(call->loop && call->state != CALL_SPENT);
}

static PyObject *call_get_constant(PyObject *object, void *constant)
{
    (void)object;
    return Py_NewRef(constant);
}

static PyObject *call_get_name(PyObject *object, void *unused)
{
    (void)unused;
    Call *call = (Call *)object;
    return PyUnicode_FromFormat("%s.%s", call->self->class->name, call->method->definition.ml_name);
}

static PyObject *call_repr(PyObject *object)
{
    Call *call = (Call *)object;
    return PyUnicode_FromFormat("<coroutine %s() of %R>", call->method->definition.ml_name,
                                call->self);
}

PyObject *coroutine_type_new(destructor dealloc)
{
    static PyMethodDef methods[] = {
        {"send", call_send, METH_O, NULL},
        {"throw", call_throw, METH_VARARGS, NULL},
        {"close", call_close, METH_NOARGS, NULL},
        {"__aenter__", call_enter_block, METH_NOARGS, NULL},
        {"__aexit__", call_leave_block, METH_VARARGS, NULL},
        {"add_done_callback", FUNCTION(call_add_done_callback), METH_FASTCALL | METH_KEYWORDS,
         NULL},
        {"cancel", FUNCTION(call_cancel), METH_VARARGS | METH_KEYWORDS, NULL},
        {"result", call_check_cancelled, METH_NOARGS, NULL},
        {"done", call_done, METH_NOARGS, NULL},
        {"get_loop", call_get_loop, METH_NOARGS, NULL},
        {0},
    };
    /* Those that start with cr_ are for inspect.getcoroutinestate(), which anyio relies on. */
    static PyGetSetDef attributes[] = {
        {.name = "_asyncio_future_blocking", .get = call_get_blocking, .set = call_set_blocking},
        {.name = "__name__", .get = call_get_name},
        {.name = "cr_suspended", .get = call_get_suspended},
        {.name = "cr_running", .get = call_get_constant, .closure = Py_False},
        {.name = "cr_frame", .get = call_get_constant, .closure = Py_None},
        {0},
    };
    PyType_Slot slots[] = {
        SLOT(Py_tp_dealloc, dealloc),
        SLOT(Py_tp_repr, call_repr),
        SLOT(Py_am_await, call_itself),
        SLOT(Py_am_send, call_step),
        SLOT(Py_tp_iter, call_itself),
        SLOT(Py_tp_iternext, call_next),
        {Py_tp_methods, methods},
        {Py_tp_getset, attributes},
        {0},
    };
    run_name = PyUnicode_InternFromString("run");
    return run_name ? type_new("tallis._Call", sizeof(Call), slots) : NULL;
}
