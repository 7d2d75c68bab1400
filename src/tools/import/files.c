/* Importing files by their paths, and following them through rotation.
 *
 * A follower keeps no state of its own. Since the site recognises what it has counted, whenever the
 * follower may have missed lines it reads the files that could hold them from their start. */
#include "tools/import/import.h"

#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/arguments.h"
#include "base/thread.h"
#include "runtime/keys.h"
#include "tools/input.h"

enum {
    /* A server may write this many lines of its own, such as a banner, before its first view. */
    FOLLOWED_UNREADABLE_MAX = 100
};

#define POLL_EVERY (50 * TL_MS)
#define REPORT_EVERY (100 * TL_MS)
#define FLUSH_AFTER (250 * TL_MS)
#define RETRY_AFTER (500 * TL_MS)

/* A server's workers do not all move to a new log at the same moment. */
#define OLD_LOG_QUIET_FOR TL_SECOND

typedef struct importer {
    tl_handle handle;
    const char *site;
    tallis_visits_options options;
    tallis_visits_totals sum;
    tallis_error bad_file; /* the latest; its status is TALLIS_OK if there was none */
    tl_time report_at;
} importer;

/* One reading of a file, from its start. */
typedef struct source {
    importer *importer;
    const char *path;
    tallis_input *input;
    tallis_visits_import *import;
    tl_read_ahead *ahead;
    uint64_t position; /* of the input, as far as the import has taken it */
    bool is_regular;
    bool is_growing; /* so its lines are counted as they come */
    bool is_at_end;
    time_t opened_at;
    tl_time read_at;  /* when it last had something */
    tl_time flush_at; /* 0 while no line is waiting */
} source;

static void report(const source *file, bool ended, const tallis_error *problem)
{
    importer *all = file->importer;
    tallis_visits_totals totals = {.size = sizeof totals};
    tallis_visits_import_totals_get(file->import, &totals);
    if (ended)
        tl_totals_add(&all->sum, &totals);
    tallis_visits_progress progress = {.size = sizeof progress,
                                       .name = file->path,
                                       .totals = &totals,
                                       .ended = ended,
                                       .error = problem};
    if (file->input) {
        progress.name = tallis_input_name(file->input);
        progress.position = file->position;
        progress.file_size = tallis_input_size(file->input);
    }
    if (all->options.on_progress)
        all->options.on_progress(all->options.context, &progress);
    all->report_at = tl_now() + REPORT_EVERY;
}

static bool outlast_outage(void *context, const tallis_error *failure)
{
    const source *file = context;
    report(file, false, failure);
    for (tl_time end = tl_now() + RETRY_AFTER;
         tl_import_check_cancel(file->importer->handle.client, NULL) == TALLIS_OK;) {
        if (tl_now() >= end)
            return true;
        tl_poll(NULL, 0, tl_now() + POLL_EVERY);
    }
    return false;
}

static tallis_status start_import(source *file, tallis_error *error)
{
    importer *all = file->importer;
    tallis_status status = tallis_visits_import_open(all->handle.client, all->site, &all->options,
                                                     &file->import, error);
    file->opened_at = time(NULL);
    file->is_at_end = false;
    file->flush_at = 0;
    file->position = 0;
    if (status != TALLIS_OK)
        return status;
    tallis_visits_import *import = file->import;
    import->on_outage = all->options.follow ? outlast_outage : NULL;
    import->context = file;
    file->ahead =
        tl_read_ahead_new(file->input, &import->rules, &import->reader, all->options.format);
    return file->ahead ? TALLIS_OK : tl_fail_memory(error);
}

static void end_import(source *file)
{
    tl_read_ahead_free(file->ahead);
    tallis_visits_import_close(file->import);
    file->ahead = NULL;
    file->import = NULL;
}

static tallis_status open_source(source *file, importer *all, const char *path, tallis_error *error)
{
    *file = (source){.importer = all, .path = path};
    tallis_status status = tallis_input_open(path, &file->input, error);
    if (status != TALLIS_OK)
        return status;
    struct stat facts;
    file->is_regular = fstat(tallis_input_fd(file->input), &facts) == 0 && S_ISREG(facts.st_mode);
    file->is_growing = !file->is_regular;
    tl_input_detect_truncation(file->input);
    return start_import(file, error);
}

static void close_source(source *file)
{
    end_import(file);
    tallis_input_close(file->input);
    file->input = NULL;
}

/* The import's messages about a log do not know its name. */
static tallis_status name_log(const source *file, tallis_status status, tallis_error *error)
{
    if (status != TALLIS_INVALID)
        return status;
    return tl_fail(error, status, "%.100s: %s", tallis_input_name(file->input), error->message);
}

/* If the file has lost the text, the lines before it are still counted. */
static tallis_status reread_body(source *file, tallis_error *error)
{
    tl_slice text;
    tallis_error reason;
    if (tl_read_ahead_reread(file->ahead, &text, &reason) == TALLIS_OK)
        return tl_import_write(file->import, text, error);
    tallis_status status = tl_import_flush(file->import, error);
    return status == TALLIS_OK ? tl_fail_as(error, &reason) : status;
}

static tallis_status take_piece(source *file, const tl_input_piece *piece, tallis_error *error)
{
    tallis_status status = tl_import_write(file->import, piece->head, error);
    if (status != TALLIS_OK || !piece->has_body)
        return status;
    status = tl_import_can_take(file->import, &piece->body)
                 ? tl_import_take(file->import, &piece->body, error)
                 : reread_body(file, error);
    return status == TALLIS_OK ? tl_import_write(file->import, piece->tail, error) : status;
}

/* What was read before a cancellation or a damaged piece is counted. */
static tallis_status stop_reading(source *file, const tallis_error *reason, tallis_error *error)
{
    tallis_status status = TALLIS_OK;
    while (status == TALLIS_OK && reason->status == TALLIS_CANCELLED) {
        const tl_input_piece *piece = tl_read_ahead_next(file->ahead, false);
        if (!piece || piece->size == 0)
            break;
        status = take_piece(file, piece, error);
    }
    if (status == TALLIS_OK)
        status = tl_import_flush(file->import, error);
    return status == TALLIS_OK ? tl_fail_as(error, reason) : name_log(file, status, error);
}

/* Takes one piece of the file, if any has come. A truncated file gives TALLIS_LOST, as a deleted
 * site does. */
static tallis_status pump(source *file, bool *is_idle, tallis_error *error)
{
    importer *all = file->importer;
    tallis_error reason;
    if (tl_import_check_cancel(all->handle.client, &reason) != TALLIS_OK)
        return stop_reading(file, &reason, error);
    const tl_input_piece *piece = tl_read_ahead_next(file->ahead, true);
    tallis_status status = piece->result.status;
    if (status != TALLIS_OK && status != TALLIS_TIMED_OUT)
        return stop_reading(file, &piece->result, error);
    size_t size = piece->size;
    file->is_at_end = status == TALLIS_OK && size == 0;
    file->position = piece->position;
    *is_idle = size == 0;

    status = take_piece(file, piece, error);
    tl_time now = tl_now();
    file->read_at = size > 0 ? now : file->read_at;
    if (size > 0 && file->is_growing && file->flush_at == 0)
        file->flush_at = now + FLUSH_AFTER;
    if (status == TALLIS_OK && file->flush_at != 0 && now >= file->flush_at) {
        file->flush_at = 0;
        status = tl_import_flush(file->import, error);
    }
    if (status == TALLIS_OK && now >= all->report_at)
        report(file, false, NULL);
    return name_log(file, status, error);
}

static tallis_status finish(source *file, tallis_error *error)
{
    tallis_status status = tl_import_finish(file->import, error);
    if (status == TALLIS_OK)
        status = tl_import_check_format(file->import, 1, error);
    return name_log(file, status, error);
}

/* Reports the end of a reading. A bad file is then no reason to stop. */
static tallis_status end_reading(const source *file, tallis_status status,
                                 const tallis_error *error)
{
    report(file, true, status == TALLIS_OK ? NULL : error);
    if (status != TALLIS_INVALID)
        return status;
    file->importer->bad_file = *error;
    return TALLIS_OK;
}

static tallis_status import_file(importer *all, const char *path, tallis_error *error)
{
    source file;
    tallis_status status = open_source(&file, all, path, error);
    for (bool is_idle = false; status == TALLIS_OK && !file.is_at_end;) {
        struct pollfd pipe = {.fd = tallis_input_fd(file.input), .events = POLLIN};
        if (is_idle)
            tl_poll(&pipe, 1, tl_now() + POLL_EVERY);
        status = pump(&file, &is_idle, error);
    }
    if (status == TALLIS_OK)
        status = finish(&file, error);
    status = end_reading(&file, status, error);
    close_source(&file);
    return status;
}

/* Rotated files */

typedef struct rotated {
    const char *path;
    struct stat facts;
    int64_t start_s; /* the time of its first line */
} rotated;

typedef struct rotated_list {
    glob_t found;
    rotated *files;
    size_t count;
} rotated_list;

static bool find_paths(tl_slice start, const char *middle, tl_slice end, int flags, glob_t *found)
{
    tl_buffer pattern = {0};
    tl_glob_put_literal(&pattern, start);
    tl_buffer_put(&pattern, tl_text(middle));
    tl_glob_put_literal(&pattern, end);
    tl_buffer_append(&pattern, "", 1);
    bool has_memory = !pattern.failed && glob(pattern.data, flags, NULL, found) != GLOB_NOSPACE;
    tl_buffer_free(&pattern);
    return has_memory;
}

/* Beside access.log, logrotate leaves access.log.1 or access.log-20240312, and Caddy leaves
 * access-2024-03-12T10-00-00.000.log. Any of them may be gzipped. */
static tallis_status list_rotated(const char *path, rotated_list *list, tallis_error *error)
{
    *list = (rotated_list){0};
    bool has_memory = find_paths(tl_text(path), "[.-][0-9]*", tl_text(""), 0, &list->found);
    const char *dot = strrchr(path, '.');
    if (has_memory && dot && !strchr(dot, '/'))
        has_memory = find_paths((tl_slice){path, (size_t)(dot - path)},
                                "-[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]T*", tl_text(""),
                                GLOB_APPEND, &list->found);
    list->files = has_memory ? calloc(list->found.gl_pathc + 1, sizeof *list->files) : NULL;
    if (!list->files)
        return tl_fail_memory(error);
    for (size_t i = 0; i < list->found.gl_pathc; i++) {
        rotated *file = &list->files[list->count];
        file->path = list->found.gl_pathv[i];
        list->count += stat(file->path, &file->facts) == 0 && S_ISREG(file->facts.st_mode);
    }
    return TALLIS_OK;
}

static int compare_starts(const void *one, const void *other)
{
    int64_t first = ((const rotated *)one)->start_s;
    int64_t second = ((const rotated *)other)->start_s;
    return (first > second) - (first < second);
}

/* Whether the site has counted the start of a file. One that cannot be read is not known. */
static tallis_status probe(importer *all, rotated *old, bool *is_known, tallis_error *error)
{
    source file;
    tallis_status status = open_source(&file, all, old->path, error);
    if (status == TALLIS_OK) {
        const tl_input_piece *piece = tl_read_ahead_next(file.ahead, true);
        status = piece->result.status == TALLIS_OK ? take_piece(&file, piece, error)
                                                   : tl_fail_as(error, &piece->result);
    }
    if (status == TALLIS_OK)
        status = tl_import_probe(file.import, is_known, &old->start_s, error);
    close_source(&file);
    return status == TALLIS_INVALID ? TALLIS_OK : status;
}

/* Keeps the newest file that the site knows and those after it, oldest first. The others are from
 * before the log was first imported, and nobody asked for them. */
static tallis_status keep_since_known(importer *all, rotated_list *list, tallis_error *error)
{
    tallis_status status = TALLIS_OK;
    int64_t known_s = -1;
    for (size_t i = 0; status == TALLIS_OK && i < list->count; i++) {
        bool is_known = false;
        status = probe(all, &list->files[i], &is_known, error);
        known_s = is_known ? TL_MAX(known_s, list->files[i].start_s) : known_s;
    }
    size_t kept = 0;
    for (size_t i = 0; known_s >= 0 && i < list->count; i++) {
        if (list->files[i].start_s >= known_s)
            list->files[kept++] = list->files[i];
    }
    list->count = kept;
    qsort(list->files, kept, sizeof *list->files, compare_starts);
    return status;
}

/* Imports the rotated files that have changed since `since`, but for `done`. A follower that has
 * just started gives 0. A file may be in the middle of being compressed or removed, so a bad one
 * does not fail the whole import. */
static tallis_status catch_up(importer *all, const char *path, time_t since,
                              const struct stat *done, tallis_error *error)
{
    rotated_list list;
    tallis_status status = list_rotated(path, &list, error);
    if (status == TALLIS_OK && since == 0)
        status = keep_since_known(all, &list, error);

    tallis_error earlier = all->bad_file;
    for (size_t i = 0; status == TALLIS_OK && i < list.count; i++) {
        const struct stat *facts = &list.files[i].facts;
        bool is_done = done && done->st_ino == facts->st_ino && done->st_dev == facts->st_dev &&
                       done->st_size == facts->st_size;

        /* A file's times come from a clock that lags a little. */
        if (facts->st_mtime >= since - 1 && !is_done)
            status = import_file(all, list.files[i].path, error);
    }
    all->bad_file = earlier;
    free(list.files);
    globfree(&list.found);
    return status;
}

/* Following */

static bool can_rotate(const source *file)
{
    return file->is_regular && strcmp(file->path, "-") != 0;
}

/* After a truncation, or the loss of the site. */
static tallis_status start_again(source *file, tallis_error *error)
{
    time_t since = file->opened_at;
    report(file, true, error);
    end_import(file);
    tl_input_rewind(file->input);
    tallis_status status = start_import(file, error);
    return status == TALLIS_OK ? catch_up(file->importer, file->path, since, NULL, error) : status;
}

/* Moves on if the path names another file now, and the server has begun to write to that one. */
static tallis_status check_for_rename(source *file, tallis_error *error)
{
    struct stat old;
    struct stat named;
    if (tl_now() < file->read_at + OLD_LOG_QUIET_FOR ||
        fstat(tallis_input_fd(file->input), &old) != 0 || stat(file->path, &named) != 0 ||
        (old.st_ino == named.st_ino && old.st_dev == named.st_dev) || named.st_size == 0)
        return TALLIS_OK;

    /* The end was found by reading ahead, which may have been before a long outage. */
    if ((uint64_t)old.st_size != file->position)
        return TALLIS_OK;

    /* A new log may get its owner and its mode a moment after it is made. */
    tallis_input *next = NULL;
    if (tallis_input_open(file->path, &next, error) != TALLIS_OK) {
        report(file, false, error);
        return TALLIS_OK;
    }
    time_t since = file->opened_at;
    tallis_status status = finish(file, error);
    report(file, true, status == TALLIS_OK ? NULL : error);
    close_source(file);
    file->input = next;
    tl_input_detect_truncation(next);
    if (status == TALLIS_OK || status == TALLIS_INVALID || status == TALLIS_LOST)
        status = start_import(file, error);
    return status == TALLIS_OK ? catch_up(file->importer, file->path, since, &old, error) : status;
}

/* Closes the source if it has ended for good, as a pipe or a refused log does. */
static tallis_status follow_once(source *file, bool *is_idle, tallis_error *error)
{
    tallis_status status = pump(file, is_idle, error);
    if (status == TALLIS_OK)
        status = name_log(
            file, tl_import_check_format(file->import, FOLLOWED_UNREADABLE_MAX, error), error);
    bool has_ended = status == TALLIS_OK && file->is_at_end && !can_rotate(file);
    if (has_ended)
        status = finish(file, error);
    else if (status == TALLIS_OK && file->is_at_end)
        status = check_for_rename(file, error);
    while (status == TALLIS_LOST && can_rotate(file))
        status = start_again(file, error);
    if (status == TALLIS_OK && !has_ended)
        return TALLIS_OK;
    status = end_reading(file, status, error);
    close_source(file);
    return status;
}

static tallis_status follow(importer *all, const char *const *paths, size_t count,
                            tallis_error *error)
{
    source *files = calloc(count + 1, sizeof *files);
    if (!files)
        return tl_fail_memory(error);
    tallis_status status = TALLIS_OK;
    for (size_t i = 0; status == TALLIS_OK && i < count; i++) {
        status = open_source(&files[i], all, paths[i], error);
        files[i].is_growing = true;
        if (status == TALLIS_OK && can_rotate(&files[i]))
            status = catch_up(all, paths[i], 0, NULL, error);
    }
    for (bool any_is_open = true; status == TALLIS_OK && any_is_open;) {
        bool all_are_idle = true;
        any_is_open = false;
        for (source *file = files; status == TALLIS_OK && file < files + count; file++) {
            bool is_idle = true;
            status = file->input ? follow_once(file, &is_idle, error) : TALLIS_OK;
            any_is_open |= file->input != NULL;
            all_are_idle &= is_idle;
        }
        if (status == TALLIS_OK && all_are_idle)
            tl_poll(NULL, 0, tl_now() + POLL_EVERY);
    }
    for (source *file = files; file < files + count; file++) {
        if (file->import) {
            tallis_error ignored;
            if (status == TALLIS_CANCELLED && (file->flush_at != 0 || !file->is_regular))
                stop_reading(file, error, &ignored);
            report(file, true, error);
        }
        close_source(file);
    }
    free(files);
    return status;
}

static tallis_status run(importer *all, const char *const *paths, size_t count, tallis_error *error)
{
    /* Bad options are refused once, rather than as the fault of each file. */
    tallis_visits_import *unused = NULL;
    tallis_status status =
        tallis_visits_import_open(all->handle.client, all->site, &all->options, &unused, error);
    tallis_visits_import_close(unused);
    if (status == TALLIS_OK && all->options.follow)
        status = follow(all, paths, count, error);
    for (size_t i = 0; status == TALLIS_OK && !all->options.follow && i < count; i++)
        status = import_file(all, paths[i], error);
    if (status == TALLIS_OK && all->bad_file.status != TALLIS_OK)
        return tl_fail_as(error, &all->bad_file);
    return status;
}

static const tl_handle_type importer_type = {0};

/* The importer keeps the client from being freed, and ends soon after that begins to close. */
static tallis_status open_importer(importer *all, tallis_client *client, tallis_error *error)
{
    tl_client_lock(client);
    tallis_status status = tl_handle_open(&all->handle, client, &importer_type, error);
    if (status == TALLIS_OK) {
        tl_handle_retain(&all->handle);
        tl_handle_free(&all->handle);
    }
    tl_client_unlock(client);
    return status;
}

tallis_status tallis_visits_import_files(tallis_client *client, const char *site,
                                         const char *const *paths, size_t count,
                                         const tallis_visits_options *options,
                                         tallis_visits_totals *totals, tallis_error *error)
{
    TL_DEFER_CANCELLATION();
    tallis_visits_options read;
    tallis_status status = tl_client_check(client, error);
    if (status == TALLIS_OK)
        status = tl_sized_check(totals, error);
    if (status == TALLIS_OK)
        status = tl_options_read(&read, sizeof read, options, error);
    for (size_t i = 0; status == TALLIS_OK && i < count; i++)
        status = paths && paths[i] ? TALLIS_OK : tl_fail(error, TALLIS_INVALID, "a path is NULL");
    if (status != TALLIS_OK)
        return status;

    importer *all = calloc(1, sizeof *all);
    status = all ? open_importer(all, client, error) : tl_fail_memory(error);
    if (status != TALLIS_OK) {
        free(all);
        return status;
    }
    all->site = site;
    all->options = read;
    all->options.size = sizeof read;
    tallis_error failure;
    const tallis_client *served = tl_thread_serves(client);
    status = run(all, paths, count, &failure);
    tl_thread_serves(served);
    if (totals)
        tl_sized_write(totals, &all->sum, sizeof all->sum);
    tl_client_lock(client);
    tl_handle_release(&all->handle);
    tl_client_unlock(client);
    return status == TALLIS_OK ? TALLIS_OK : tl_fail_as(error, &failure);
}
