/* Recognises the logs that release 0.2.0 counted, wherever one starts in the input. Their lines are
 * then stored as any others are, but with no views. Nothing here is written any more.
 *
 * That release knew a log by a *chain*: a hash of all its readable lines so far. Logs whose first
 * lines have one client and time form a *family*. Each log has its progress, which ends with the
 * chain's *digest* at its last line, and *marks*, which are short digests at some earlier lines.
 * Lines must be read and hashed here exactly as that release did.
 */
#include "tools/import/import.h"

#include <stdlib.h>

#include "base/number.h"
#include "scripts.h"

enum {
    MARK_SIZE = 4,
    MARKS_PER_DOUBLING = 512, /* of the position, until they are GAP_MAX apart */
    GAP_MAX = 1 << 15,
    CLIENT_MAX = 255,
    TIME_SIZE = sizeof "17/May/2015:10:05:03 +0000" - 1
};

/* This half of a digest leaves out what follows the time in the last line. */
#define HIGH_HALF UINT64_C(0xffffffff00000000)

typedef struct old_log {
    int64_t end; /* the position of its last line, from 1 */
    uint64_t digest;
    bool is_open;

    /* A killed import left its lines after `done` counted only in hours before the cursor. */
    int64_t done;
    int64_t cursor;

    tl_buffer marks;
    bool agrees; /* with the input so far */
} old_log;

typedef struct family {
    uint64_t name;
    uint64_t seen; /* a bit for each of its first logs that the input has had in full */
} family;

struct tl_old_logs {
    tl_store *store;
    tl_time_memo time;
    tl_buffer families; /* in order of name */
    int64_t upgraded_s; /* that release counted nothing later */

    /* The family that the input is following, or NULL. */
    family *followed;
    old_log *logs;
    size_t log_count;
    uint64_t chain;
    int64_t position;
    int64_t marked;     /* the position of the last mark that agreed */
    size_t mark_count;  /* up to there */
    int64_t first_line; /* the number that the first line has in the window */
};

/* Reading a line */

static inline uint64_t mix(uint64_t state, uint64_t word)
{
    state = (state ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return state ^ state >> 32;
}

/* Four independent states, so that their multiplications overlap. */
static inline uint64_t hash_line(tl_slice text)
{
    uint64_t first = text.size;
    uint64_t second = 1;
    uint64_t third = 2;
    uint64_t fourth = 3;
    if (text.size < 32)
        return tl_id_hash(text);
    const char *last = text.data + text.size - 32;
    for (const char *at = text.data;; at = TL_MIN(at + 32, last)) {
        first = mix(first, tl_load_le64(at));
        second = mix(second, tl_load_le64(at + 8));
        third = mix(third, tl_load_le64(at + 16));
        fourth = mix(fourth, tl_load_le64(at + 24));
        if (at == last)
            return mix(mix(mix(mix(first, 0), second), third), fourth);
    }
}

static bool is_client(tl_slice word)
{
    for (size_t i = 0; i < word.size; i++) {
        char byte = tl_ascii_lower(word.data[i]);
        if ((byte < 'a' || byte > 'z') && (byte < '0' || byte > ':') && !strchr("%-.[]_", byte))
            return false;
    }
    return word.size > 0 && word.size <= CLIENT_MAX;
}

static tl_slice take_word(tl_slice *text)
{
    while (tl_slice_skip(text, " "))
        continue;
    return tl_slice_cut(text, ' ');
}

static bool has_port(tl_slice word)
{
    const char *colon = memchr(word.data, ':', word.size);
    return colon && colon > word.data && colon == memrchr(word.data, ':', word.size) &&
           colon + 1 < word.data + word.size;
}

/* The client was the word, or the start of the list, before the first "-". */
static tl_slice find_client(tl_slice words)
{
    tl_slice leading[2] = {{"", 0}, {"", 0}};
    tl_slice candidate = {"", 0};
    bool in_list = false;
    size_t count = 0;
    for (tl_slice word = take_word(&words); word.size > 0; word = take_word(&words), count++) {
        if (count > 0 && words.size > 0 && tl_slice_is(word, "-"))
            return tl_slice_cut(&candidate, ',');
        if (!in_list)
            candidate = word;
        in_list = word.data[word.size - 1] == ',';
        if (count < TL_COUNT(leading))
            leading[count] = word;
    }
    if (count < 3)
        return (tl_slice){"", 0};
    return tl_slice_cut(&leading[count > 3 && has_port(leading[0])], ',');
}

static bool read_time(tl_time_memo *memo, tl_slice text, tl_when *when)
{
    if (text.size <= TIME_SIZE || text.data[TIME_SIZE] != ']' || text.data[2] != '/' ||
        text.data[11] != ':' || text.data[20] != ' ' || text.data[24] == ':')
        return false;
    text.size = TIME_SIZE;
    return tl_log_time_take(memo, &text, when) && text.size == 0;
}

static bool read_line(tl_time_memo *memo, tl_slice line, tl_slice *client, tl_when *when)
{
    const char *end = line.data + line.size;
    for (const char *at = line.data; (at = memchr(at, '[', (size_t)(end - at))); at++) {
        size_t before = (size_t)(at - line.data);
        if (before > 0 && at[-1] == ' ' && read_time(memo, tl_slice_from(line, before + 1), when)) {
            *client = find_client((tl_slice){line.data, before - 1});
            return is_client(*client);
        }
    }
    return false;
}

/* Reading the site's record */

typedef struct logs_op {
    tl_op op;
    tl_old_logs *logs;
    const family *family; /* NULL to list them all */
} logs_op;

static const char hex_digits[] = "0123456789abcdef";

static void logs_encode(const tl_group *group, tl_request *request)
{
    const logs_op *read = (const logs_op *)group->first;
    tl_site_declare(request, &read->op, TL_SITE_KEY_LOGS);
    tl_site_declare(request, &read->op, TL_SITE_KEY_SETTINGS);
    char name[16];
    for (size_t i = 0; read->family && i < sizeof name; i++)
        name[i] = hex_digits[read->family->name >> (60 - 4 * i) & 0xf];
    if (read->family)
        tl_pack_bytes(&request->args, (tl_slice){name, sizeof name});
    else
        tl_pack_bool(&request->args, false);
}

static bool take_families(tl_old_logs *logs, tl_unpack *result)
{
    tl_buffer_clear(&logs->families);
    tl_unpack_array(result);
    logs->upgraded_s = tl_unpack_int(result);
    for (size_t count = tl_unpack_array(result); count > 0 && !result->failed; count--) {
        tl_slice name = tl_unpack_bytes(result);
        family one = {0};
        for (size_t i = 0; i < name.size; i++) {
            const char *digit = memchr(hex_digits, name.data[i], sizeof hex_digits - 1);
            one.name = one.name << 4 | (uint64_t)(digit ? digit - hex_digits : 0);
        }
        tl_buffer_append(&logs->families, &one, sizeof one);
    }
    return !logs->families.failed;
}

/* Progress is seven numbers: the position and digest before its latest lines and after them,
 * whether the last line was open, whether the earlier lines were pending too, and the cursor. */
static bool parse_progress(tl_slice text, old_log *log)
{
    int64_t numbers[7];
    for (size_t i = 0; i < TL_COUNT(numbers); i++) {
        if (!tl_int_parse(tl_slice_cut(&text, ' '), &numbers[i]))
            return false;
    }
    log->end = numbers[2];
    log->digest = (uint64_t)numbers[3];
    log->is_open = numbers[4] != 0;
    log->cursor = numbers[6];
    log->done = log->cursor == 0 ? log->end : numbers[5] != 0 ? 0 : numbers[0];
    return true;
}

static void stop_following(tl_old_logs *logs)
{
    for (size_t i = 0; i < logs->log_count; i++)
        tl_buffer_free(&logs->logs[i].marks);
    free(logs->logs);
    logs->logs = NULL;
    logs->log_count = 0;
    logs->followed = NULL;
}

static bool take_logs(logs_op *read, tl_unpack *result)
{
    tl_old_logs *logs = read->logs;
    size_t count = tl_unpack_array(result);
    logs->logs = calloc(count + 1, sizeof *logs->logs);
    while (logs->logs && logs->log_count < count) {
        size_t index = logs->log_count++;
        old_log *log = &logs->logs[index];
        tl_unpack_array(result);
        if (!parse_progress(tl_unpack_bytes(result), log))
            tl_op_fail(&read->op, TALLIS_WRONG_TYPE,
                       "the record of the logs of site '%.*s' is damaged",
                       TL_SHOW_NAME(tl_op_name(&read->op)));
        tl_buffer_put(&log->marks, tl_unpack_bytes(result));
        log->agrees = index >= 64 || (read->family->seen >> index & 1) == 0;
        if (log->marks.failed)
            return false;
    }
    return logs->logs != NULL;
}

static void logs_decode(const tl_group *group, tl_unpack *result)
{
    logs_op *read = (logs_op *)group->first;
    if (!(read->family ? take_logs(read, result) : take_families(read->logs, result)))
        tl_op_fail_memory(&read->op);
}

static const tl_kind logs_kind = {.size = sizeof(logs_op),
                                  .feature = TL_FEATURE_VISITS,
                                  .flags = TL_KEY_IS_LABEL,
                                  .script = &tl_script_import_old_logs,
                                  .encode = logs_encode,
                                  .decode = logs_decode};

static tallis_status read_record(tl_old_logs *logs, const family *wanted, tallis_error *error)
{
    tallis_status status;
    logs_op *read = tl_store_op(logs->store, &logs_kind, &status, error);
    if (!read)
        return status;
    read->logs = logs;
    read->family = wanted;
    return tl_call_done(&read->op, error);
}

static int compare_families(const void *one, const void *other)
{
    uint64_t first = ((const family *)one)->name;
    uint64_t second = ((const family *)other)->name;
    return (first > second) - (first < second);
}

tallis_status tl_old_logs_open(tl_store *store, tl_old_logs **logs, tallis_error *error)
{
    tl_old_logs *opened = calloc(1, sizeof *opened);
    if (!opened)
        return tl_fail_memory(error);
    opened->store = store;
    tallis_status status = read_record(opened, NULL, error);
    *logs = status == TALLIS_OK && opened->families.size > 0 ? opened : NULL;
    if (*logs)
        qsort(opened->families.data, opened->families.size / sizeof(family), sizeof(family),
              compare_families);
    else
        tl_old_logs_free(opened);
    return status;
}

void tl_old_logs_free(tl_old_logs *logs)
{
    if (!logs)
        return;
    stop_following(logs);
    tl_buffer_free(&logs->families);
    free(logs);
}

/* Following a family */

static int64_t gap_after(int64_t position)
{
    int64_t gap = 1;
    while (gap < GAP_MAX && position >= 2 * gap * MARKS_PER_DOUBLING)
        gap *= 2;
    return gap;
}

static bool mark_agrees(const old_log *log, size_t index, uint64_t digest, bool is_open)
{
    const uint8_t mark[MARK_SIZE] = {(uint8_t)(digest >> 56), (uint8_t)(digest >> 48),
                                     (uint8_t)(digest >> 24), (uint8_t)(digest >> 16)};
    return log->marks.size >= (index + 1) * MARK_SIZE &&
           memcmp(log->marks.data + index * MARK_SIZE, mark, MARK_SIZE >> is_open) == 0;
}

/* Takes the family's next line, and returns whether any of its logs still agrees. */
static bool step(tl_old_logs *logs, uint64_t head, tl_slice line, bool is_open, int64_t *limit)
{
    logs->chain = mix(head, hash_line(line));
    uint64_t digest = (head & HIGH_HALF) | (logs->chain & ~HIGH_HALF);
    bool has_mark = ++logs->position == logs->marked + gap_after(logs->marked);
    bool any_agrees = false;
    bool has_ended = false;
    for (size_t i = 0; i < logs->log_count; i++) {
        old_log *log = &logs->logs[i];
        uint64_t compared = is_open || log->is_open ? HIGH_HALF : UINT64_MAX;
        if (logs->position == log->end)
            log->agrees &= ((digest ^ log->digest) & compared) == 0;
        else if (has_mark)
            log->agrees &= mark_agrees(log, logs->mark_count, digest, is_open);
        if (!log->agrees)
            continue;
        any_agrees = true;
        *limit = TL_MAX(*limit, logs->position <= log->done ? INT64_MAX : log->cursor);
        if (logs->position == log->end) {
            logs->followed->seen |= i < 64 ? UINT64_C(1) << i : 0;
            has_ended = true;
        }
    }
    if (any_agrees && has_mark) {
        logs->marked = logs->position;
        logs->mark_count++;
    }
    if (has_ended)
        stop_following(logs);
    return any_agrees;
}

/* The input has parted from the family. What they shared is a coincidence unless it is distinctive.
 */
static tallis_status part(tl_old_logs *logs, tl_window *window, tallis_error *error)
{
    stop_following(logs);
    size_t start = (size_t)(logs->first_line - window->base);
    if (logs->first_line >= window->base &&
        !tl_window_is_distinctive(window, start, window->count)) {
        for (size_t line = start; line < window->count; line++) {
            window->lines[line].is_counted = false;
            window->old_visitors[line].rank = 0;
        }
    } else if (logs->position > logs->marked + 1) {
        return tl_fail(error, TALLIS_INVALID,
                       "it starts like a log that Tallis 0.2.0 counted and then differs, at a line "
                       "that cannot be told; import each log whole and by itself");
    }
    return TALLIS_OK;
}

/* The day allows for a time with no offset, and for a clock that was wrong. */
bool tl_old_logs_end_before(const tl_old_logs *logs, int64_t time_s)
{
    return !logs->followed && logs->upgraded_s + TL_DAY_S < time_s;
}

tallis_status tl_old_logs_take(tl_old_logs *logs, tl_slice line, tl_window *window, int64_t *limit,
                               tallis_error *error)
{
    tl_slice client;
    tl_when when;
    *limit = 0;
    window->old_visitors[window->count].rank = 0;
    if (!read_line(&logs->time, line, &client, &when))
        return TALLIS_OK;
    uint64_t client_hash = tl_id_hash(client);
    if (when.time_s <= logs->upgraded_s)
        window->old_visitors[window->count] = tl_cell_of_hash(client_hash);
    tallis_status status = TALLIS_OK;
    if (logs->followed) {
        uint64_t head = mix(mix(logs->chain, client_hash), (uint64_t)when.time_s);
        if (step(logs, head, line, window->is_open, limit))
            return TALLIS_OK;
        status = part(logs, window, error);
    }

    const family wanted = {.name = mix(mix(0, client_hash), (uint64_t)when.time_s)};
    family *found = bsearch(&wanted, logs->families.data, logs->families.size / sizeof(family),
                            sizeof(family), compare_families);
    if (status != TALLIS_OK || !found)
        return status;
    status = read_record(logs, found, error);
    logs->followed = found;
    logs->position = logs->marked = 0;
    logs->mark_count = 0;
    logs->first_line = window->base + (int64_t)window->count;
    if (status != TALLIS_OK || !step(logs, wanted.name, line, window->is_open, limit))
        stop_following(logs);
    return status;
}
