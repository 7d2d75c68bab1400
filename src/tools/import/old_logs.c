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
    FOLLOWED_MAX = 4, /* families at once, as where `tail` was restarted and read lines again */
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

/* A family that the input agrees with so far. */
typedef struct following {
    family *family;
    old_log *logs;
    size_t log_count;
    uint64_t chain;
    int64_t position;
    int64_t marked;     /* the position of the last mark that agreed */
    size_t mark_count;  /* up to there */
    int64_t first_line; /* the number that the first line has in the window */
} following;

struct tl_old_logs {
    tl_store *store;
    tl_time_memo time;
    tl_buffer families;               /* in order of name */
    int64_t upgraded_s;               /* that release counted nothing later */
    following followed[FOLLOWED_MAX]; /* in the order in which they started */
    size_t followed_count;
    int64_t ended_at; /* the number of the line after the latest log that agreed to its end */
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
    following *wanted; /* NULL to list the families */
} logs_op;

static const char hex_digits[] = "0123456789abcdef";

static void logs_encode(const tl_group *group, tl_request *request)
{
    const logs_op *read = (const logs_op *)group->first;
    tl_site_declare(request, &read->op, TL_SITE_KEY_LOGS);
    tl_site_declare(request, &read->op, TL_SITE_KEY_SETTINGS);
    char name[16];
    for (size_t i = 0; read->wanted && i < sizeof name; i++)
        name[i] = hex_digits[read->wanted->family->name >> (60 - 4 * i) & 0xf];
    if (read->wanted)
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

static void drop_logs(following *one)
{
    for (size_t i = 0; i < one->log_count; i++)
        tl_buffer_free(&one->logs[i].marks);
    free(one->logs);
}

static bool take_logs(logs_op *read, tl_unpack *result)
{
    following *logs = read->wanted;
    size_t count = tl_unpack_array(result);
    logs->logs = calloc(count + 1, sizeof *logs->logs);
    while (logs->logs && logs->log_count < count) {
        old_log *log = &logs->logs[logs->log_count++];
        tl_unpack_array(result);
        if (!parse_progress(tl_unpack_bytes(result), log))
            tl_op_fail(&read->op, TALLIS_WRONG_TYPE,
                       "the record of the logs of site '%.*s' is damaged",
                       TL_SHOW_NAME(tl_op_name(&read->op)));
        tl_buffer_put(&log->marks, tl_unpack_bytes(result));
        log->agrees = true;
        if (log->marks.failed)
            return false;
    }
    return logs->logs != NULL;
}

static void logs_decode(const tl_group *group, tl_unpack *result)
{
    logs_op *read = (logs_op *)group->first;
    if (!(read->wanted ? take_logs(read, result) : take_families(read->logs, result)))
        tl_op_fail_memory(&read->op);
}

static const tl_kind logs_kind = {.size = sizeof(logs_op),
                                  .feature = TL_FEATURE_VISITS,
                                  .flags = TL_KEY_IS_LABEL,
                                  .script = &tl_script_import_old_logs,
                                  .encode = logs_encode,
                                  .decode = logs_decode};

static tallis_status read_record(tl_old_logs *logs, following *wanted, tallis_error *error)
{
    tallis_status status;
    logs_op *read = tl_store_op(logs->store, &logs_kind, &status, error);
    if (!read)
        return status;
    read->logs = logs;
    read->wanted = wanted;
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
    for (size_t i = 0; i < logs->followed_count; i++)
        drop_logs(&logs->followed[i]);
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

typedef enum outcome {
    AGREES,
    HAS_ENDED, /* with this line, which agrees */
    HAS_PARTED
} outcome;

/* A line as that release read it. */
typedef struct old_line {
    tl_slice text;
    uint64_t client_hash;
    int64_t time_s;
    bool is_open;
} old_line;

static uint64_t head_of(uint64_t chain, const old_line *line)
{
    return mix(mix(chain, line->client_hash), (uint64_t)line->time_s);
}

/* Takes the family's next line. */
static outcome step(following *one, const old_line *line, int64_t *limit)
{
    uint64_t head = head_of(one->chain, line);
    one->chain = mix(head, hash_line(line->text));
    uint64_t digest = (head & HIGH_HALF) | (one->chain & ~HIGH_HALF);
    bool has_mark = ++one->position == one->marked + gap_after(one->marked);
    outcome result = HAS_PARTED;
    for (size_t i = 0; i < one->log_count; i++) {
        old_log *log = &one->logs[i];
        uint64_t bit = i < 64 ? UINT64_C(1) << i : 0;
        log->agrees &= (one->family->seen & bit) == 0;
        uint64_t compared = line->is_open || log->is_open ? HIGH_HALF : UINT64_MAX;
        if (one->position == log->end)
            log->agrees &= ((digest ^ log->digest) & compared) == 0;
        else if (has_mark)
            log->agrees &= mark_agrees(log, one->mark_count, digest, line->is_open);
        if (!log->agrees)
            continue;
        *limit = TL_MAX(*limit, one->position <= log->done ? INT64_MAX : log->cursor);
        result = one->position == log->end || result == HAS_ENDED ? HAS_ENDED : AGREES;
        if (one->position == log->end)
            one->family->seen |= bit;
    }
    if (result == AGREES && has_mark) {
        one->marked = one->position;
        one->mark_count++;
    }
    return result;
}

/* The input has parted from the earliest family. What they shared is a coincidence unless it is
 * distinctive, but lines that another family has are counted in any case. */
static tallis_status part(const tl_old_logs *logs, tl_window *window, tallis_error *error)
{
    const following *one = logs->followed;
    int64_t start = one->first_line - window->base;
    if (start >= 0 && !tl_window_is_distinctive(window, (size_t)start, window->count)) {
        int64_t end =
            logs->followed_count > 1 ? one[1].first_line - window->base : (int64_t)window->count;
        for (int64_t line = TL_MAX(start, logs->ended_at - window->base); line < end; line++) {
            window->lines[line].is_counted = false;
            window->old_visitors[line].rank = 0;
        }
    } else if (one->position > one->marked + 1) {
        return tl_fail(error, TALLIS_INVALID,
                       "it starts like a log that Tallis 0.2.0 counted and then differs, at a line "
                       "that cannot be told; import each log whole and by itself");
    }
    return TALLIS_OK;
}

/* Starts to follow the family that has this first line, if there is one. */
static tallis_status look_up(tl_old_logs *logs, const old_line *line, int64_t number,
                             tallis_error *error)
{
    const family wanted = {.name = head_of(0, line)};
    family *found = bsearch(&wanted, logs->families.data, logs->families.size / sizeof(family),
                            sizeof(family), compare_families);
    if (!found || logs->followed_count == FOLLOWED_MAX)
        return TALLIS_OK;
    following *next = &logs->followed[logs->followed_count];
    *next = (following){.family = found, .first_line = number};
    tallis_status status = read_record(logs, next, error);
    if (status == TALLIS_OK)
        logs->followed_count++;
    else
        drop_logs(next);
    return status;
}

size_t tl_old_logs_first_doubtful(const tl_old_logs *logs, const tl_window *window)
{
    int64_t start = logs->followed[0].first_line - window->base;
    bool is_doubtful = logs->followed_count > 0 && start >= 0 &&
                       tl_window_may_wait(window, (size_t)start, window->count) &&
                       !tl_window_is_distinctive(window, (size_t)start, window->count);
    return is_doubtful ? (size_t)start : window->count;
}

/* The day allows for a time with no offset, and for a clock that was wrong. */
bool tl_old_logs_end_before(const tl_old_logs *logs, int64_t time_s)
{
    return logs->followed_count == 0 && logs->upgraded_s + TL_DAY_S < time_s;
}

tallis_status tl_old_logs_take(tl_old_logs *logs, tl_slice text, tl_window *window, int64_t *limit,
                               tallis_error *error)
{
    tl_slice client;
    tl_when when;
    *limit = 0;
    window->old_visitors[window->count].rank = 0;
    if (!read_line(&logs->time, text, &client, &when))
        return TALLIS_OK;
    const old_line line = {text, tl_id_hash(client), when.time_s, window->is_open};
    if (when.time_s <= logs->upgraded_s)
        window->old_visitors[window->count] = tl_cell_of_hash(line.client_hash);

    int64_t number = window->base + (int64_t)window->count;
    tallis_status status = look_up(logs, &line, number, error);
    for (size_t i = 0; status == TALLIS_OK && i < logs->followed_count;) {
        following *one = &logs->followed[i];
        outcome result = step(one, &line, limit);
        i += result == AGREES;
        if (result == AGREES)
            continue;
        if (result == HAS_ENDED)
            logs->ended_at = number + 1;
        else if (i == 0)
            status = part(logs, window, error);
        drop_logs(one);
        memmove(one, one + 1, (--logs->followed_count - i) * sizeof *one);
    }
    return status;
}
