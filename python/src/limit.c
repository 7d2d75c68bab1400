/* Rate limiters and their decisions. */
#include "extension.h"

typedef struct Decision {
    PyObject ob_base;
    tallis_limit_decision decision;

    /* Of a joint decision, and otherwise NULL. */
    tallis_limit_joint_decision *joint;
    PyObject *names; /* a tuple of str */
} Decision;

static PyObject *decision_type;

static PyObject *decision_new(const tallis_limit_decision *decision)
{
    Decision *self = (Decision *)PyType_GenericAlloc((PyTypeObject *)decision_type, 0);
    if (self)
        self->decision = *decision;
    return (PyObject *)self;
}

static void on_decision(void *call, const tallis_error *error,
                        const tallis_limit_decision *decision)
{
    COMPLETE(call, error, decision_new(decision));
}

static PyObject *joint_decision_new(const tallis_limit_joint_decision *joint, PyObject *names)
{
    Decision *self = (Decision *)decision_new(&joint->overall);
    if (!self)
        return NULL;
    self->names = Py_NewRef(names);
    self->joint = PyMem_Malloc(sizeof *joint);
    if (!self->joint) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    *self->joint = *joint;
    return (PyObject *)self;
}

static void on_joint_decision(void *call, const tallis_error *error,
                              const tallis_limit_joint_decision *joint)
{
    COMPLETE(call, error, joint_decision_new(joint, ((Call *)call)->kept));
}

static void decision_free(Decision *self)
{
    PyMem_Free(self->joint);
    Py_XDECREF(self->names);
    object_free(self);
}

static PyObject *get_refused_by(PyObject *object, void *unused)
{
    (void)unused;
    const Decision *self = (Decision *)object;
    return self->joint && self->joint->refused_by >= 0
               ? PySequence_GetItem(self->names, self->joint->refused_by)
               : none();
}

static PyObject *get_each(PyObject *object, void *unused)
{
    (void)unused;
    const Decision *self = (Decision *)object;
    PyObject *each = PyDict_New();
    for (size_t i = 0; each && self->joint && i < self->joint->count; i++) {
        PyObject *one = decision_new(&self->joint->each[i]);
        if (!one || PyDict_SetItem(each, PyTuple_GetItem(self->names, (Py_ssize_t)i), one) < 0)
            Py_CLEAR(each);
        Py_XDECREF(one);
    }
    return each;
}

/* `given` is a tuple with a label for each limiter of a joint decision, or with none. */
static bool format_headers(const Decision *self, PyObject *given, tallis_limit_headers *headers)
{
    size_t count = (size_t)PyTuple_Size(given);
    if (count > 0 && (!self->joint || count != self->joint->count))
        return raise_status(TALLIS_INVALID,
                            "give one label for each limiter of take_all(), or none");
    if (!self->joint) {
        tallis_limit_headers_format(&self->decision, headers);
        return true;
    }
    PyObject *encoded[TALLIS_LIMIT_JOINT_MAX] = {0};
    const char *labels[TALLIS_LIMIT_JOINT_MAX] = {0};
    PyObject *parameter = PyUnicode_FromString("label");
    for (size_t i = 0; i < count && !PyErr_Occurred(); i++) {
        PyObject *label = PyTuple_GetItem(given, (Py_ssize_t)i);
        encoded[i] = text_encode((Argument){label, parameter}, &labels[i]);
    }
    if (!PyErr_Occurred())
        tallis_limit_joint_headers_format(self->joint, count > 0 ? labels : NULL, headers);
    for (size_t i = 0; i < count; i++)
        Py_XDECREF(encoded[i]);
    Py_XDECREF(parameter);
    return !PyErr_Occurred();
}

static int decision_allowed(PyObject *self)
{
    return ((Decision *)self)->decision.allowed;
}

static bool add_header(PyObject *headers, const char *name, const char *text)
{
    if (!*text)
        return true;
    PyObject *value = PyUnicode_FromString(text);
    bool added = value && PyDict_SetItemString(headers, name, value) == 0;
    Py_XDECREF(value);
    return added;
}

static PyObject *decision_headers(PyObject *self, PyObject *labels)
{
    tallis_limit_headers texts = {0};
    PyObject *headers = format_headers((Decision *)self, labels, &texts) ? PyDict_New() : NULL;
    if (headers && !(add_header(headers, "RateLimit", texts.rate_limit) &&
                     add_header(headers, "RateLimit-Policy", texts.rate_limit_policy) &&
                     add_header(headers, "Retry-After", texts.retry_after)))
        Py_CLEAR(headers);
    return headers;
}

static PyObject *decision_repr(PyObject *self)
{
    return GLUE("describe_decision", "(O)", self);
}

#define FIELD(title, getter, field, description)                                                   \
    {                                                                                              \
        .name = (title), .get = (getter), .doc = (description),                                    \
        .closure = (void *)offsetof(Decision, decision.field)                                      \
    }

static PyObject *get_bool(PyObject *self, void *offset)
{
    return PyBool_FromLong(*(bool *)((char *)self + (size_t)offset));
}

static int64_t int_at(PyObject *self, void *offset)
{
    return *(int64_t *)((char *)self + (size_t)offset);
}

static PyObject *get_int(PyObject *self, void *offset)
{
    return PyLong_FromLongLong(int_at(self, offset));
}

static PyObject *get_milliseconds(PyObject *self, void *offset)
{
    return PyFloat_FromDouble(seconds(int_at(self, offset)));
}

static PyObject *get_microseconds(PyObject *self, void *offset)
{
    return PyFloat_FromDouble((double)int_at(self, offset) / 1e6);
}

bool decision_init(PyObject *module)
{
    static PyGetSetDef attributes[] = {
        FIELD("allowed", get_bool, allowed, "Whether the call may go ahead."),
        FIELD("degraded", get_bool, degraded, "It comes from `on_outage`, and has no figures."),
        FIELD("remembered", get_bool, remembered, "It repeats a refusal, and no server was asked."),
        {.name = "refused_by",
         .get = get_refused_by,
         .doc = "After take_all(), the name whose limiter refused, or None."},
        {.name = "each",
         .get = get_each,
         .doc = "After take_all(), a dict with the decision for each name, as refund() takes it."},
        FIELD("remaining", get_int, remaining, "The least room that any rule has left."),
        FIELD("retry_after", get_milliseconds, retry_after_ms,
              "Seconds until every rule has room for this cost, or 0 if it was allowed."),
        FIELD("reset_after", get_milliseconds, reset_after_ms,
              "Seconds until no rule counts anything."),
        FIELD("decided_at", get_microseconds, decided_at_us, "A Unix time on the server's clock."),
        FIELD("limit", get_int, rule.limit, "The limit of the rule with the least room."),
        FIELD("period", get_milliseconds, rule.period_ms, "That rule's period, in seconds."),
        {0},
    };
    static PyMethodDef methods[] = {
        {"headers", decision_headers, METH_VARARGS,
         "headers($self, /, *labels)\n--\n\nGives the RateLimit, RateLimit-Policy and Retry-After "
         "headers "
         "for an HTTP response.\n\nAfter take_all(), their items are named limit-1, limit-2 and so "
         "on, unless you give\na label for each limiter."},
        {0},
    };
    PyType_Slot slots[] = {
        {Py_tp_doc, "A limiter's answer, which is true if the call is allowed."},
        SLOT(Py_tp_dealloc, decision_free),
        SLOT(Py_tp_repr, decision_repr),
        SLOT(Py_nb_bool, decision_allowed),
        {Py_tp_getset, attributes},
        {Py_tp_methods, methods},
        {0},
    };
    decision_type = type_new("tallis.Decision", sizeof(Decision), slots);
    return PyModule_AddObjectRef(module, "Decision", decision_type) == 0;
}

typedef struct Limiter {
    Object object;
    tallis_limit_policy policy;
    tallis_limit_rule rules[TALLIS_LIMIT_RULES_MAX];
    PyObject *given_rules; /* for the repr */
    PyObject *zone;        /* holds the text of policy.time_zone */
} Limiter;

static const char *const algorithms[] = {
    [TALLIS_LIMIT_SLIDING] = "sliding",   [TALLIS_LIMIT_FIXED] = "fixed",
    [TALLIS_LIMIT_BUCKET] = "bucket",     [TALLIS_LIMIT_THRESHOLD] = "threshold",
    [TALLIS_LIMIT_CALENDAR] = "calendar", NULL};
static const char *const outages[] = {[TALLIS_LIMIT_FAIL] = "fail",
                                      [TALLIS_LIMIT_ALLOW] = "allow",
                                      [TALLIS_LIMIT_DENY] = "deny",
                                      NULL};

static void limiter_destroy(Object *self)
{
    Py_XDECREF(((Limiter *)self)->given_rules);
    Py_XDECREF(((Limiter *)self)->zone);
}

static PyObject *limiter_describe(Object *object)
{
    Limiter *self = (Limiter *)object;
    return GLUE("describe_limiter", "Os", self->given_rules, algorithms[self->policy.algorithm]);
}

CLASS(limiter, Limiter, "Limiter",
      "A policy of rate limits, which each call applies to the name that it gives. The server\n"
      "decides, by its own clock. A refusal is not an exception but a Decision that is false.",
      .destroy = limiter_destroy, .describe = limiter_describe);

static void rule_from(Call *call, Argument argument, tallis_limit_rule *rule)
{
    if (PyErr_Occurred())
        return;
    if (PyTuple_Check(argument.value) && PyTuple_Size(argument.value) == 2) {
        Items pair = {argument.value, argument.name, 2};
        rule->limit = int_from(item_at(pair, 0), 0);
        rule->period_ms = span_from(item_at(pair, 1));
    } else if (!PyUnicode_Check(argument.value)) {
        raise_type(argument, "text such as '100/1m', or pairs of a limit and a period");
    } else {
        const char *text = text_from(call, argument);
        if (text && tallis_limit_rule_parse(text, rule, call->error) != TALLIS_OK)
            raise_error(call->error);
    }
}

/* Reads one number for all the rules, or a list with one for each. */
static void per_rule_from(Call *call, Argument argument, size_t count, int64_t *numbers)
{
    bool listed = argument.value && (PyList_Check(argument.value) || PyTuple_Check(argument.value));
    Items items = items_from(call, listed ? argument : (Argument){0});
    if (listed && items.count != count && !PyErr_Occurred())
        raise_status(TALLIS_INVALID, "%U needs one number, or one for each rule", argument.name);
    for (size_t i = 0; i < count && !PyErr_Occurred(); i++)
        numbers[i] = positive_from(listed ? item_at(items, i) : argument);
}

static void policy_from(Call *call, Limiter *self)
{
    Items rules = items_argument(call);
    size_t count = rules.count < TALLIS_LIMIT_RULES_MAX ? rules.count : TALLIS_LIMIT_RULES_MAX;
    int64_t bursts[TALLIS_LIMIT_RULES_MAX] = {0};
    int64_t thresholds[TALLIS_LIMIT_RULES_MAX] = {0};
    self->given_rules = Py_NewRef(rules.tuple);
    self->policy = (tallis_limit_policy){
        .size = sizeof self->policy, .rules = self->rules, .rule_count = rules.count};
    self->policy.algorithm = (tallis_limit_algorithm)choice_argument(call, algorithms);
    per_rule_from(call, next_argument(call), count, bursts);
    per_rule_from(call, next_argument(call), count, thresholds);
    self->policy.on_outage = (tallis_limit_outage)choice_argument(call, outages);
    Argument zone = next_argument(call);
    if (zone.value && !PyErr_Occurred())
        self->zone = text_encode(zone, &self->policy.time_zone);
    self->policy.lockout_ms = duration_argument(call);
    self->policy.remember_refusals_ms = duration_argument(call);
    for (size_t i = 0; i < count; i++) {
        rule_from(call, item_at(rules, i), &self->rules[i]);
        self->rules[i].burst = bursts[i];
        self->rules[i].threshold = thresholds[i];
    }
    if (!PyErr_Occurred() && tallis_limit_policy_check(&self->policy, 1, call->error) != TALLIS_OK)
        raise_error(call->error);
}

METHOD(client, limiter, IMMEDIATE,
       "*rules, algorithm='sliding', burst=None, threshold=None, on_outage='fail', tz=None, "
       "lockout=None, remember_refusals=None",
       "Gives a limiter with rules such as '100/1m' or (100, 60). This needs no server.\n\n"
       "A call passes only if every rule has room. The algorithm is 'sliding', 'fixed',\n"
       "'bucket', which takes a `burst`, or 'threshold', which takes a `threshold`; each is\n"
       "one number, or a list with one for each rule. With 'calendar', rules such as\n"
       "'1000/month' or '50/day' count in the time zone `tz`. If the server fails, `on_outage`\n"
       "says whether to 'fail' with an exception, 'allow' or 'deny'. After a refusal, every\n"
       "call on the name is refused for `lockout`, and this client repeats the refusal itself\n"
       "for up to `remember_refusals`.")
{
    Limiter *self = object_new(&limiter_class, call->self->client);
    if (self)
        policy_from(call, self);
    call_return(call, self);
}

static const tallis_limit_policy *policy_of(const Call *call)
{
    return &((Limiter *)call->self)->policy;
}

#define CALL_FOR_DECISION(how, call, function, name, ...)                                          \
    do {                                                                                           \
        tallis_limit_decision decision;                                                            \
        if (how(call, function, on_decision, ((call)->client, name, policy_of(call), __VA_ARGS__), \
                (&decision, (call)->error)))                                                       \
            on_decision(call, (call)->failure, &decision);                                         \
    } while (0)

METHOD(limiter, take, AWAITED, "name, cost=1, *, once=None",
       "Charges `cost` to `name` if there is room.\n" ONCE_DOC)
{
    const char *name = text_argument(call);
    int64_t cost = int_argument(call, 1);
    const tallis_limit_options options = {.size = sizeof options, .once = once_argument(call)};
    CALL_FOR_DECISION(CALL, call, tallis_limit_take_with, name, cost,
                      options.once ? &options : NULL);
}

/* Reads a dict from names to limiters, and leaves the names in call->kept. Gives how many. */
static size_t requests_from(Call *call, Argument argument, tallis_limit_request *requests)
{
    if (!PyDict_Check(argument.value)) {
        raise_type(argument, "a dict from names to limiters");
        return 0;
    }
    PyObject *limiters = keep(call, PyDict_Copy(argument.value));
    Items names = items_from(call, (Argument){limiters, argument.name});
    if (PyErr_Occurred())
        return 0;
    call->kept = Py_NewRef(names.tuple);
    for (size_t i = 0; i < names.count && i < TALLIS_LIMIT_JOINT_MAX && !PyErr_Occurred(); i++) {
        Argument name = item_at(names, i);
        Argument limiter = {PyDict_GetItem(limiters, name.value), argument.name};
        requests[i].name = text_from(call, name);
        if (Py_IS_TYPE(limiter.value,
                       (PyTypeObject *)limiter_class.types[call->self->client->asyncio]))
            requests[i].policy = &((Limiter *)limiter.value)->policy;
        else if (!PyErr_Occurred())
            raise_type(limiter, "a dict from names to limiters");
    }
    return names.count;
}

METHOD(client, take_all, AWAITED, "limiters, cost=1, *, once=None",
       "Takes from several limiters in one decision: all are charged, or none is.\n\n"
       "`limiters` is a dict such as {'user:ada': per_user, 'org:7': per_org}. The decision's\n"
       "`refused_by` is the name that had no room.\n" ONCE_DOC)
{
    tallis_limit_request requests[TALLIS_LIMIT_JOINT_MAX] = {0};
    size_t count = requests_from(call, next_argument(call), requests);
    int64_t cost = int_argument(call, 1);
    const tallis_limit_options options = {.size = sizeof options, .once = once_argument(call)};
    for (size_t i = 0; i < TALLIS_LIMIT_JOINT_MAX; i++)
        requests[i].cost = cost;
    tallis_limit_joint_decision joint;
    if (CALL(call, tallis_limit_take_all, on_joint_decision,
             (call->client, requests, count, &options), (&joint, call->error)))
        on_joint_decision(call, call->failure, &joint);
}

static PyObject *usage_at(const void *element)
{
    const tallis_limit_usage *rule = element;
    return RECORD("LimitUsage", "sdLNd", algorithms[rule->algorithm], seconds(rule->period_ms),
                  rule->used, rule->limit ? PyLong_FromLongLong(rule->limit) : none(),
                  seconds(rule->reset_after_ms));
}

static void on_status(void *call, const tallis_error *error, const tallis_limit_info *info)
{
    COMPLETE(call, error,
             RECORD("LimitStatus", "OddN", info->blocked ? Py_True : Py_False,
                    seconds(info->retry_after_ms), seconds(info->lockout_ms),
                    list_new(info->rules, info->rule_count, sizeof *info->rules, usage_at)));
}

METHOD(client, limit_status, AWAITED, "name",
       "Gives what a limiter has counted for `name`, with no need to know its rules.")
{
    const char *name = text_argument(call);
    tallis_limit_info info = {.size = sizeof info};
    if (CALL(call, tallis_limit_status, on_status, (call->client, name), (&info, call->error)))
        on_status(call, call->failure, &info);
}

/* With no callback, a failure would be raised by the next flush(). */
static void on_given_back(void *context, const tallis_error *error,
                          const tallis_limit_decision *decision)
{
    (void)context, (void)error, (void)decision;
}

/* The library gives back a permit that comes after its wait was cancelled. This gives back one that
 * came before, but had not reached the caller. The call has kept the name and the cost. */
static void give_back(Call *call, PyObject *decision)
{
    Connection *connection = call->connection;
    if (!decision_allowed(decision) || connection->generation != process_generation ||
        !gate_enter(&connection->gate))
        return;
    tallis_limit_refund_async(connection->client, PyBytes_AsString(call->kept), policy_of(call),
                              call->number, &((Decision *)decision)->decision, on_given_back, NULL,
                              NULL);
    gate_leave(&connection->gate);
}

METHOD(limiter, wait, AWAITED, "name, cost=1, *, wait=None",
       "Takes, waiting for room for ever or for up to `wait`. It is refused as soon as it is\n"
       "clear that there will be no room in time.")
{
    const char *name = text_argument(call);
    int64_t cost = int_argument(call, 1);
    int64_t wait_ms = wait_argument(call);
    call->kept = PyErr_Occurred() ? NULL : PyBytes_FromString(name);
    call->number = cost;
    call->undo = give_back;
    CALL_FOR_DECISION(WAIT, call, tallis_limit_wait, name, cost, wait_ms);
}

METHOD(limiter, peek, AWAITED, "name, cost=1",
       "Says whether a take would pass, and how much room there is. It changes nothing.")
{
    const char *name = text_argument(call);
    int64_t cost = int_argument(call, 1);
    CALL_FOR_DECISION(CALL, call, tallis_limit_peek, name, cost);
}

/* Across a Cluster's slots, each limiter of a joint decision was charged at a time of its own. */
static const tallis_limit_decision *decision_for(const Decision *self, PyObject *name)
{
    for (size_t i = 0; self->joint && i < self->joint->count; i++) {
        if (PyUnicode_Compare(PyTuple_GetItem(self->names, (Py_ssize_t)i), name) == 0)
            return &self->joint->each[i];
    }
    return &self->decision;
}

METHOD(limiter, refund, AWAITED, "name, cost=1, *, taken=None",
       "Gives back up to `cost` of the take whose decision is `taken`, or by default of the\n"
       "oldest charges that still count. Then it peeks.")
{
    Argument named = next_argument(call);
    const char *name = text_from(call, named);
    int64_t cost = int_argument(call, 1);
    Argument given = next_argument(call);
    if (given.value && !Py_IS_TYPE(given.value, (PyTypeObject *)decision_type) && !PyErr_Occurred())
        raise_type(given, "a Decision");
    if (PyErr_Occurred())
        return;
    const tallis_limit_decision *taken =
        given.value ? decision_for((Decision *)given.value, named.value) : NULL;
    CALL_FOR_DECISION(CALL, call, tallis_limit_refund, name, cost, taken);
}

METHOD(limiter, reset, AWAITED, "name", "Forgets all that `name` has counted, under any policy.")
{
    const char *name = text_argument(call);
    CALL_FOR_NONE(call, tallis_limit_reset, call->client, name);
}

METHOD(limiter, limit, IMMEDIATE, "name, cost=1, *, wait=0",
       "Gives a decorator that takes before each call, and raises RateLimited if it is refused.\n\n"
       "`name` is text, or a function that gets the call's arguments and gives text. The call\n"
       "waits for room for up to `wait`, or with None for ever.")
{
    Argument name = next_argument(call);
    if (!PyUnicode_Check(name.value) && !PyCallable_Check(name.value))
        raise_type(name, "a str or a function");
    int64_t cost = int_argument(call, 1);
    int64_t wait_ms = wait_from(next_argument(call), 0);
    if (PyErr_Occurred())
        return;
    if (tallis_limit_policy_check(policy_of(call), cost, call->error) != TALLIS_OK) {
        raise_error(call->error);
        return;
    }
    call_return(call, GLUE("limited", "OOLdi", call->self, name.value, (long long)cost,
                           wait_ms == TALLIS_FOREVER ? INFINITY : seconds(wait_ms),
                           call->self->client->asyncio));
}
