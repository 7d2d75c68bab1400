/* Reporting what no call can return: the log hook, and failures that are kept for the next
 * flush. */
#include <stdlib.h>

#include "runtime/state.h"

/* Further log lines are dropped while this many are waiting for the hook. */
enum {
    LINES_MAX = 256
};

typedef struct log_line {
    tl_task task;
    tl_reports *reports;
    tallis_log_level level;
    tallis_error text;
} log_line;

static void deliver(tl_task *task)
{
    log_line *line = (log_line *)task;
    tl_reports *reports = line->reports;
    reports->hook(reports->context, line->level, line->text.message);
    reports->lines--;
    free(line);
}

void tl_log(tallis_client *client, tallis_log_level level, const char *format, ...)
{
    tl_reports *reports = &client->reports;
    bool is_wanted = reports->hook && reports->lines < LINES_MAX &&
                     tl_callbacks_start(&client->callbacks, NULL) == TALLIS_OK;
    log_line *line = is_wanted ? malloc(sizeof *line) : NULL;
    if (!line)
        return;
    *line = (log_line){.task.run = deliver, .reports = reports, .level = level};
    va_list arguments;
    va_start(arguments, format);
    tl_error_vset(&line->text, TALLIS_OK, format, arguments);
    va_end(arguments);

    reports->lines++;
    pthread_mutex_lock(&reports->mutex);
    if (reports->holds_lines)
        tl_tasks_append(&reports->held, (tl_tasks){&line->task, &line->task});
    else
        tl_task_post(client, &line->task);
    pthread_mutex_unlock(&reports->mutex);
}

void tl_log_hold(tallis_client *client, bool holds)
{
    tl_reports *reports = &client->reports;
    pthread_mutex_lock(&reports->mutex);
    reports->holds_lines = holds;
    if (reports->held.first)
        tl_callbacks_post(&client->callbacks, reports->held);
    reports->held = (tl_tasks){0};
    pthread_mutex_unlock(&reports->mutex);
}

void tl_client_report(tallis_client *client, const tallis_error *failure)
{
    tl_reports *reports = &client->reports;
    tl_log(client, TALLIS_LOG_ERROR, "%s", failure->message);
    pthread_mutex_lock(&reports->mutex);
    if (reports->failures++ == 0 || failure->status == TALLIS_OUTCOME_UNKNOWN)
        reports->gravest = *failure;
    pthread_mutex_unlock(&reports->mutex);
}

void tl_reports_note_delay(tallis_client *client, const tallis_error *failure)
{
    tl_reports *reports = &client->reports;
    tl_log(client, TALLIS_LOG_WARNING, "%s; the client keeps trying", failure->message);
    pthread_mutex_lock(&reports->mutex);
    reports->delay = *failure;
    pthread_mutex_unlock(&reports->mutex);
}

/* An unknown outcome outranks any other failure. */
tallis_status tl_reports_take(tallis_client *client, tallis_status status, tallis_error *error)
{
    tl_reports *reports = &client->reports;
    pthread_mutex_lock(&reports->mutex);
    tallis_error failure = reports->gravest;
    size_t count = reports->failures;
    if (count == 0 && reports->delay.status != TALLIS_OK && client->stage != TL_CLOSED) {
        failure = reports->delay;
        count = 1;
    }
    reports->failures = 0;
    reports->delay.status = TALLIS_OK;
    pthread_mutex_unlock(&reports->mutex);
    if (count == 0 || (status != TALLIS_OK && failure.status != TALLIS_OUTCOME_UNKNOWN))
        return status;
    if (count == 1)
        return tl_fail_as(error, &failure);
    return tl_fail(error, failure.status, "%zu writes failed, among them: %s", count,
                   failure.message);
}
