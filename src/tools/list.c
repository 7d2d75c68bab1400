/* Listing the objects on the server, by the keys that they keep. docs/keys.md has the layout. */
#include <fnmatch.h>
#include <stdlib.h>
#include <tallis/monitor.h>

#include "base/arguments.h"
#include "base/thread.h"
#include "features/event/event.h"
#include "features/limit/limit.h"
#include "runtime/keys.h"
#include "tools/scan/scan.h"

enum {
    ALL_KINDS = 2 * TALLIS_OBJECT_TOPIC - 1,
    PAGE_KEYS = 1000
};

/* SCAN takes only one pattern. This one fits both "lock:" and "tallis:", and few other names. */
#define OWN_KEYS_PATTERN "[lt][oa][cl][kl][:i]*"

typedef struct list_work {
    tl_work work;
    unsigned kinds;
    char *match;
    bool blocked;
    tl_scan_plan plan;
    tl_buffer found; /* for each key a byte for its kind, the object's name and a NUL */
    size_t found_count;
    tl_buffer queue; /* working space for the names of event counters */
    tl_buffer counter;
    tallis_list *result;
} list_work;

/* Drops `stem`, which ends in "{", and then "TAG}:". */
static bool skip_role(tl_slice *name, const char *stem)
{
    tl_slice rest = *name;
    if (!tl_slice_skip(&rest, stem))
        return false;
    tl_slice_cut(&rest, '}');
    if (!tl_slice_skip(&rest, ":"))
        return false;
    *name = rest;
    return true;
}

/* A counter whose queue is empty has only its state, which is named like the queue. */
static bool find_event_counter(list_work *list, tl_slice *name)
{
    const tallis_client *client = list->work.handle.client;
    tl_slice rest = *name;
    if (!tl_slice_skip(&rest, TL_OWN_KEYS "events:{") &&
        !tl_slice_skip(&rest, TL_OWN_KEYS "events-state:{"))
        return false;
    tl_buffer_clear(&list->queue);
    tl_event_queue_stem(&list->queue, client);
    tl_buffer_put(&list->queue, rest);
    bool is_queue = tl_event_counter_of(&list->counter, client, tl_buffer_slice(&list->queue));
    list->found.failed |= list->queue.failed || list->counter.failed;
    *name = tl_buffer_slice(&list->counter);
    return is_queue && tl_slice_skip(name, tl_client_settings(client)->prefix);
}

/* Turns a key's name into that of its object, and gives the object's kind or 0. */
static unsigned identify(list_work *list, tl_slice *name)
{
    if (skip_role(name, TL_OWN_KEYS "lock:{"))
        return tl_slice_skip(name, "lock:") ? TALLIS_OBJECT_LOCK : 0;
    if (tl_slice_skip(name, "lock:"))
        return TALLIS_OBJECT_LOCK;
    if (tl_slice_skip(name, TL_OWN_KEYS "limit:"))
        return TALLIS_OBJECT_LIMITER;
    if (skip_role(name, TL_OWN_KEYS "visits:{"))
        return TALLIS_OBJECT_SITE;
    if (skip_role(name, TL_OWN_KEYS "topic:{"))
        return TALLIS_OBJECT_TOPIC;
    return find_event_counter(list, name) ? TALLIS_OBJECT_EVENT_COUNTER : 0;
}

static void note_key(void *context, const tl_visit *visit, tallis_sweep_progress *progress)
{
    (void)progress;
    list_work *list = context;
    tl_slice name = visit->name;
    char kind = (char)(identify(list, &name) & list->kinds);
    if (kind == 0 || name.size == 0 || name.size > TALLIS_NAME_MAX ||
        memchr(name.data, 0, name.size))
        return;
    size_t start = list->found.size;
    tl_buffer_append(&list->found, &kind, 1);
    tl_buffer_put(&list->found, name);
    tl_buffer_append(&list->found, "", 1);
    if (list->found.failed ||
        (list->match && fnmatch(list->match, list->found.data + start + 1, 0) != 0))
        list->found.size = start;
    else
        list->found_count++;
}

static bool on_page(tl_work *work, const tallis_sweep_progress *progress)
{
    (void)progress;
    return !((list_work *)work)->found.failed;
}

static int by_kind_and_name(const void *left, const void *right)
{
    const tallis_object *a = left;
    const tallis_object *b = right;
    return a->kind != b->kind ? (int)a->kind - (int)b->kind : strcmp(a->name, b->name);
}

/* The result is one allocation. An object with several keys is in it several times. */
static tallis_object *sort_found(list_work *list)
{
    size_t count = list->found_count;
    list->result =
        calloc(1, sizeof(tallis_list) + count * sizeof(tallis_object) + list->found.size);
    if (!list->result)
        return NULL;
    tallis_object *objects = (tallis_object *)(list->result + 1);
    const char *text =
        memcpy(objects + count, tl_buffer_slice(&list->found).data, list->found.size);
    for (size_t i = 0; i < count; i++, text += strlen(text) + 1)
        objects[i] = (tallis_object){.kind = (tallis_object_kind)*text, .name = text + 1};
    qsort(objects, count, sizeof *objects, by_kind_and_name);
    list->result->objects = objects;
    return objects;
}

/* The status ops of some limiters, which travel together. */
typedef struct questions {
    tl_op *ops[PAGE_KEYS]; /* NULL for any other object */
    atomic_size_t unanswered;
    tl_latch answered;
} questions;

static void count_answer(questions *page)
{
    if (--page->unanswered == 0)
        tl_latch_open(&page->answered);
}

static void on_answer(tl_op *op)
{
    count_answer(op->context);
}

/* Adds these objects to the result, but for the limiters that would allow a call. */
static tallis_status keep_blocked(list_work *list, tallis_object *objects, size_t first, size_t end,
                                  tallis_error *error)
{
    questions page = {.unanswered = 1};
    tallis_status status = TALLIS_OK;
    for (size_t i = first; i < end && status == TALLIS_OK; i++) {
        if (objects[i].kind != TALLIS_OBJECT_LIMITER)
            continue;
        tl_op *op = tl_limit_status_new(list->work.handle.client, objects[i].name, &status, error);
        if (op) {
            page.ops[i - first] = op;
            page.unanswered++;
            op->context = &page;
            tl_launch(op, on_answer);
        }
    }
    count_answer(&page);
    tl_latch_await(&page.answered);

    for (size_t i = first; i < end; i++) {
        tl_op *op = page.ops[i - first];
        if (!op || (op->status == TALLIS_OK && op->value))
            objects[list->result->count++] = objects[i];
        if (op && status == TALLIS_OK && op->status != TALLIS_WRONG_TYPE)
            status = tl_op_result(op, error);
        if (op)
            tl_op_free(op);
    }
    return status;
}

static tallis_status run(tl_work *work, tallis_error *error)
{
    list_work *list = (list_work *)work;
    tallis_sweep_progress progress;
    tallis_status status = tl_scan_keys(work, &list->plan, &progress, error);
    if (status != TALLIS_OK)
        return status;
    tallis_object *objects = list->found.failed ? NULL : sort_found(list);
    if (!objects)
        return tl_fail_memory(error);
    size_t count = 0;
    for (size_t i = 0; i < list->found_count; i++) {
        if (count == 0 || by_kind_and_name(&objects[count - 1], &objects[i]) != 0)
            objects[count++] = objects[i];
    }
    if (!list->blocked) {
        list->result->count = count;
        return TALLIS_OK;
    }
    for (size_t i = 0; i < count && status == TALLIS_OK && !tl_work_is_stopping(work);
         i += PAGE_KEYS)
        status = keep_blocked(list, objects, i, TL_MIN(i + PAGE_KEYS, count), error);
    return status;
}

static void complete(tl_work *work, const tallis_error *error)
{
    ((tallis_list_fn *)work->callback)(work->context, error,
                                       error ? NULL : ((list_work *)work)->result);
}

static void give(tl_work *work, tallis_status status, void *result)
{
    list_work *list = (list_work *)work;
    if (status == TALLIS_OK) {
        *(tallis_list **)result = list->result;
        list->result = NULL;
    }
}

static void destroy(tl_work *work)
{
    list_work *list = (list_work *)work;
    free(list->match);
    tl_buffer_free(&list->plan.pattern);
    tl_buffer_free(&list->found);
    tl_buffer_free(&list->queue);
    tl_buffer_free(&list->counter);
    tallis_list_free(list->result);
}

static const tl_work_type list_type = {.handle = TL_WORK_HANDLE(TL_WITH_COMPLETIONS),
                                       .size = sizeof(list_work),
                                       .run = run,
                                       .complete = complete,
                                       .give = give,
                                       .destroy = destroy};

static tallis_status prepare(list_work *list, const tallis_client *client,
                             const tallis_list_options *options, tallis_error *error)
{
    tallis_list_options given;
    tallis_status status = tl_options_read(&given, sizeof given, options, error);
    if (status == TALLIS_OK)
        status = tl_scan_match_check(given.match, error);
    if (status != TALLIS_OK)
        return status;
    if (given.kinds > ALL_KINDS)
        return tl_fail(error, TALLIS_INVALID, "kinds is %#x, which has a kind that is not known",
                       given.kinds);
    list->kinds = given.kinds ? given.kinds : ALL_KINDS;
    list->blocked = given.blocked;
    if (given.match && !(list->match = strdup(given.match)))
        return tl_fail_memory(error);
    list->plan = (tl_scan_plan){.visitor = {.page_size = PAGE_KEYS, .count = note_key},
                                .context = list,
                                .on_page = on_page};
    return tl_scan_plan_set(&list->plan, client, OWN_KEYS_PATTERN, 0, 0, error);
}

static tallis_status get(tallis_client *client, const tallis_list_options *options, tl_form form)
{
    tallis_status status;
    list_work *list = tl_work_new(client, &list_type, &status, form.error);
    if (list)
        status = prepare(list, client, options, form.error);
    return tl_work_perform(list, status, &form);
}

tallis_status tallis_list_get(tallis_client *client, const tallis_list_options *options,
                              tallis_list **list, tallis_error *error)
{
    if (!list)
        return tl_fail(error, TALLIS_INVALID, "the pointer for the list is NULL");
    *list = NULL;
    return get(client, options, tl_blocking_with(NULL, list, error));
}

tallis_status tallis_list_get_async(tallis_client *client, const tallis_list_options *options,
                                    tallis_list_fn *callback, void *context, tallis_error *error)
{
    return get(client, options, tl_async(callback, context, error));
}

void tallis_list_free(tallis_list *list)
{
    free(list);
}
