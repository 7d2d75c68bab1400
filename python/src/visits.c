/* Visits, their reports and the import of logs. */
#include "extension.h"

enum {
    CHUNK_BYTES = 1 << 20
};

typedef struct Visits {
    Object object;
    tallis_visits_options options;
    PyObject *zone; /* holds the text of options.zone */
} Visits;

/* In the order of their bits. */
static const char *const exclusions[] = {"assets", "bots", "errors", NULL};
static const char *const periods[] = {[TALLIS_VISITS_DAY] = "day",
                                      [TALLIS_VISITS_HOUR] = "hour",
                                      [TALLIS_VISITS_MONTH] = "month",
                                      NULL};
static const char *const addresses[] = {[TALLIS_VISITS_AUTO] = "",
                                        [TALLIS_VISITS_PEER] = "peer",
                                        [TALLIS_VISITS_FORWARDED] = "forwarded",
                                        NULL};

static void visits_destroy(Object *self)
{
    Py_XDECREF(((Visits *)self)->zone);
}

CLASS(visits, Visits, "Visits",
      "A site's page views and unique visitors by hour, day and month. Views are exact, and\n"
      "visitors are estimates.",
      .named = true, .destroy = visits_destroy);

METHOD(client, visits, IMMEDIATE, "site, *, zone=None, retention=None, exclude=()",
       "Gives the visits of `site`. This needs no server.\n\n"
       "A site's first write fixes its settings, and any that is given later must be the same.\n"
       "`zone` is a name such as 'Europe/Paris', and by default UTC. Each day is kept for\n"
       "ever, or for `retention`. Imports leave out what `exclude` lists of 'assets', 'bots'\n"
       "and 'errors'.")
{
    Visits *self = object_new_named(&visits_class, call);
    if (!self)
        return;
    self->options.size = sizeof self->options;
    Argument zone = next_argument(call);
    self->zone = zone.value ? text_encode(zone, &self->options.zone) : NULL;
    self->options.retention_ms = duration_argument(call);
    Items excluded = items_argument(call);
    for (size_t i = 0; i < excluded.count; i++)
        self->options.exclude |= 1U << choice_from(item_at(excluded, i), exclusions);
    call_return(call, self);
}

/* The library takes a time_s of 0 to mean now, so every moment goes to it as text. */
static const char *time_from(Call *call, Argument argument)
{
    int64_t time_ms = 0;
    if (!argument.value || PyUnicode_Check(argument.value))
        return text_from(call, argument);
    if (!datetime_from(argument, &time_ms))
        time_ms = span_from(argument);
    char *text = scratch(call, 1, 32);
    if (text)
        snprintf(text, 32, "@%lld", (long long)(time_ms < 0 ? -1 : time_ms / 1000));
    return text;
}

METHOD(visits, add, AWAITED, "visitor, *, at=None",
       "Counts one view and its visitor. `at` is a datetime with a time zone, a Unix time or text\n"
       "such as '2015-05-17T10:05', and by default now on the server's clock.")
{
    tallis_visits_options options = ((Visits *)call->self)->options;
    tallis_bytes visitor = bytes_argument(call);
    options.time = time_from(call, next_argument(call));
    CALL_FOR_NONE(call, tallis_visits_add, call->client, call->self->text, visitor.data,
                  visitor.size, &options);
}

METHOD(visits, delete, AWAITED, "",
       "Removes the site's counts, settings and record of imports. After OutcomeUnknown some days\n"
       "may be gone, so call it again.")
{
    CALL_FOR_NONE(call, tallis_visits_delete, call->client, call->self->text);
}

/* Reports. */

static PyObject *row_at(const void *element)
{
    const tallis_visits_row *row = element;
    return RECORD("VisitsRow", "sLL", row->period, row->views, row->visitors);
}

static PyObject *name_at(const void *element)
{
    return text_new(*(const char *const *)element);
}

static PyObject *report_new(const tallis_visits_report *report)
{
    const char *excluded[sizeof exclusions / sizeof *exclusions];
    size_t count = 0;
    for (size_t i = 0; exclusions[i]; i++) {
        if (report->exclude >> i & 1)
            excluded[count++] = exclusions[i];
    }
    PyObject *rows = list_new(report->rows, report->count, sizeof *report->rows, row_at);
    if (!rows)
        return NULL;
    return RECORD("VisitsReport", "NLLzNN", rows, report->views, report->visitors, report->zone,
                  report->retention_ms ? PyFloat_FromDouble(seconds(report->retention_ms)) : none(),
                  list_new(excluded, count, sizeof *excluded, name_at));
}

static void on_report(void *call, const tallis_error *error, const tallis_visits_report *report)
{
    COMPLETE(call, error, report_new(report));
}

static const char *date_argument(Call *call)
{
    Argument date = next_argument(call);
    if (date.value && !PyUnicode_Check(date.value) && !PyErr_Occurred())
        date.value = keep(call, GLUE("date_text", "OO", date.name, date.value));
    return text_from(call, date);
}

METHOD(visits, report, AWAITED, "by='day', *, first=None, last=None",
       "Gives the views and visitors by 'hour', 'day' or 'month'. `first` and `last` are dates in\n"
       "the site's zone, or text such as '2015-05-17', '2015-05' or '2015', and both are included.")
{
    tallis_visits_query query = {.size = sizeof query};
    query.by = (tallis_visits_period)choice_argument(call, periods);
    query.from = date_argument(call);
    query.to = date_argument(call);
    START(call, tallis_visits_report_get_async, on_report, call->client, call->self->text, &query);
}

/* Imports. The library's calls read files and block, so each import gets a thread. */

typedef struct Import {
    Call *call;
    tallis_visits_options options;
    const char *const *paths;
    size_t count;
    PyObject *stream; /* in place of the paths */
    tallis_visits_totals totals;
    tallis_error error;
} Import;

static void on_progress(void *context, const tallis_visits_progress *progress)
{
    (void)progress;
    Call *call = context;
    if (call->connection->gate.closed)
        tallis_cancel_fire(call->cancel);
}

/* Runs without the GIL. For a stream it only opens the import, which is a counted handle. */
static tallis_status import_with_client(Import *running, tallis_visits_import **import)
{
    Connection *connection = running->call->connection;
    const char *site = running->call->self->text;
    if (!gate_enter(&connection->gate)) {
        running->error = (tallis_error){TALLIS_CANCELLED, "this Client has ended"};
        return TALLIS_CANCELLED;
    }
    tallis_status status =
        running->stream
            ? tallis_visits_import_open(connection->client, site, &running->options, import,
                                        &running->error)
            : tallis_visits_import_files(connection->client, site, running->paths, running->count,
                                         &running->options, &running->totals, &running->error);
    gate_leave(&connection->gate);
    return status;
}

static tallis_status import_stream(Import *running, tallis_visits_import *import)
{
    tallis_status status = TALLIS_OK;
    for (Py_ssize_t size = 1; size > 0 && status == TALLIS_OK;) {
        char *data;
        PyObject *chunk = PyObject_CallMethod(running->stream, "read", "i", CHUNK_BYTES);
        if (chunk && !PyBytes_Check(chunk))
            raise_status(TALLIS_INVALID, "a log must be open for reading bytes, not text");
        if (!chunk || PyErr_Occurred() || PyBytes_AsStringAndSize(chunk, &data, &size) < 0) {
            Py_XDECREF(chunk);
            break;
        }
        PyThreadState *thread = PyEval_SaveThread();
        status = size > 0 ? tallis_visits_import_write(import, data, (size_t)size, &running->error)
                          : tallis_visits_import_finish(import, &running->error);
        PyEval_RestoreThread(thread);
        Py_DECREF(chunk);
    }
    tallis_visits_import_totals_get(import, &running->totals);
    PyThreadState *thread = PyEval_SaveThread();
    tallis_visits_import_close(import);
    PyEval_RestoreThread(thread);
    return status;
}

static PyObject *totals_new(const tallis_visits_totals *totals)
{
    return RECORD("ImportTotals", "KKKKKKKKKKKO", totals->lines, totals->counted, totals->expired,
                  totals->unreadable, totals->first_unreadable, totals->other_hosts, totals->assets,
                  totals->bots, totals->errors, totals->unchecked, totals->doubtful,
                  totals->forwarded_unused ? Py_True : Py_False);
}

static PyObject *import_in_thread(PyObject *call, PyObject *unused)
{
    (void)unused;
    Import *running = ((Call *)call)->pointer;
    tallis_visits_import *import = NULL;
    tallis_cancel_use(running->call->cancel);
    PyThreadState *thread = PyEval_SaveThread();
    tallis_status status = import_with_client(running, &import);
    PyEval_RestoreThread(thread);
    if (import)
        status = import_stream(running, import);
    tallis_cancel_use(NULL);
    call_complete(running->call, status == TALLIS_OK ? NULL : &running->error,
                  PyErr_Occurred() ? NULL : totals_new(&running->totals));
    return none();
}

static void logs_from(Call *call, Items logs, Import *running)
{
    const char **paths = scratch(call, logs.count, sizeof *paths);
    if (paths && logs.count == 1 && PyObject_HasAttrString(item_at(logs, 0).value, "read"))
        running->stream = item_at(logs, 0).value;
    for (size_t i = 0; paths && !running->stream && i < logs.count; i++)
        paths[i] = path_from(call, item_at(logs, i));
    running->paths = paths;
    running->count = logs.count;
}

METHOD(visits, import_logs, AWAITED, "*logs, format=None, host=None, visitor=None, follow=False",
       "Counts the lines of access logs that the site has not counted yet, so after any\n"
       "failure you can import them again. Give paths, which may be gzipped, or one open\n"
       "binary file.\n\n"
       "The `format` is recognised unless it is given. `host` picks one virtual host, and\n"
       "`visitor` the 'peer' or 'forwarded' address. With `follow` this goes on until it is\n"
       "interrupted.")
{
    static PyMethodDef work = {"import_logs", import_in_thread, METH_NOARGS, NULL};
    Import *running = scratch(call, 1, sizeof *running);
    if (!running)
        return;
    *running = (Import){.call = call,
                        .options = ((Visits *)call->self)->options,
                        .totals.size = sizeof running->totals};
    logs_from(call, items_argument(call), running);
    running->options.format = text_argument(call);
    running->options.host = text_argument(call);
    running->options.visitor = (tallis_visits_visitor)choice_argument(call, addresses);
    running->options.follow = bool_argument(call, false);
    running->options.on_progress = on_progress;
    running->options.context = call;
    if (running->stream && running->options.follow && !PyErr_Occurred())
        raise_status(TALLIS_INVALID, "only a log that is given by its path can be followed");

    /* The thread goes on using the arguments after this method has returned. */
    for (int i = 0; i < call->method->count && !PyErr_Occurred(); i++)
        keep(call, Py_XNewRef(call->arguments[i]));
    call->kept = Py_NewRef(call->scratch);
    call->finish = call_result_or_progress;
    if (!call_begin(call, CALL_ASYNCHRONOUS))
        return;
    call_end(call, TALLIS_OK);
    call->pointer = running;
    call_start_thread(call, &work);
}
