/* Digesting a chunk: each of its lines is read, and is then left out or hashed. */
#include "tools/import/chunk.h"

/* One view in this many is examined for a forwarded address, as its fingerprint decides. */
enum {
    EXAMINED_EVERY = 256
};

#define ODD_FACTOR UINT64_C(0x9e3779b97f4a7c15)

/* Its high bits depend on all the bits of both words. */
static inline uint64_t mix(uint64_t one, uint64_t other)
{
    uint64_t product = (one ^ one >> 32) * ODD_FACTOR + other;
    return (product ^ product >> 32) * ODD_FACTOR;
}

static inline uint64_t absorb(uint64_t state, const char *bytes)
{
    state = (state ^ tl_load_le64(bytes)) * ODD_FACTOR + tl_load_le64(bytes + 8);
    return state << 29 | state >> 35;
}

/* Stored fingerprints depend on this. It is much of an import's work, so a long text has four
 * states whose multiplications overlap. The last block of a text may overlap the one before. */
TL_HOT uint64_t hash_text(tl_slice text)
{
    const char *end = text.data + text.size;
    uint64_t first = text.size * ODD_FACTOR;
    if (text.size < 16)
        return tl_id_hash(text);
    if (text.size < 64) {
        for (const char *at = text.data; end - at > 16; at += 16)
            first = absorb(first, at);
        return absorb(first, end - 16);
    }
    uint64_t second = 0;
    uint64_t third = 0;
    uint64_t fourth = 0;
    for (const char *at = text.data;; at = TL_MIN(at + 64, end - 64)) {
        first = absorb(first, at);
        second = absorb(second, at + 16);
        third = absorb(third, at + 32);
        fourth = absorb(fourth, at + 48);
        if (at == end - 64)
            return mix(first, second) + 3 * mix(third, fourth);
    }
}

TL_HOT void hash_view(const tl_view *view, tl_digest *digest)
{
    tl_slice time = view->fields[TL_FIELD_TIME];
    size_t time_at = (size_t)(time.data - view->line.data);
    uint64_t start = hash_text((tl_slice){view->line.data, time_at});
    uint64_t request = mix(start, hash_text(tl_slice_from(view->line, time_at + time.size)));

    /* A time has at least 9 bytes, and the last of them have any fraction of a second. */
    uint64_t head =
        mix(start + (uint64_t)view->when.time_s, tl_load_le64(time.data + time.size - 8));
    uint32_t fingerprint = (uint32_t)(head >> 48 << 16 | (request + (head << 16)) >> 48);

    digest->request = request;
    digest->fingerprint = htole32(TL_MAX(fingerprint, 1U));
    digest->is_sample = fingerprint % EXAMINED_EVERY == 0;
}

/* One digesting of a chunk. */
typedef struct pass {
    tl_chunk *chunk;
    const tl_chunk_rules *rules;
    tl_log_reader *reader;
    tl_lines lines;
} pass;

static void note_unreadable(const pass *p, tl_slice line, bool lacks_host)
{
    tl_chunk *chunk = p->chunk;
    if (chunk->left_out.unreadable++ > 0)
        return;
    chunk->left_out.first_unreadable = p->lines.number;
    line.size = TL_MIN(line.size, (size_t)TL_SHOWN_LINE_MAX);
    *tl_slice_write(chunk->first_unreadable, line) = '\0';
    chunk->lacks_host = lacks_host;
}

/* Returns whether the line is left out, having counted it as what it is. */
static bool filter(const pass *p, tl_slice line, const tl_view *view)
{
    tallis_visits_totals *totals = &p->chunk->left_out;
    tl_answer host =
        p->rules->host ? tl_view_is_of_host(view, tl_text(p->rules->host)) : TL_ANSWER_YES;
    if (host == TL_ANSWER_UNKNOWN)
        note_unreadable(p, line, true);
    totals->other_hosts += host == TL_ANSWER_NO;
    if (host != TL_ANSWER_YES)
        return true;

    uint64_t exclude = p->rules->exclude;
    const tl_answer answers[] = {
        exclude & TALLIS_VISITS_ASSETS ? tl_view_is_asset(view) : TL_ANSWER_NO,
        exclude & TALLIS_VISITS_BOTS ? tl_view_is_bot(p->reader, view) : TL_ANSWER_NO,
        exclude & TALLIS_VISITS_ERRORS ? tl_view_is_error(view) : TL_ANSWER_NO};
    uint64_t *const counts[] = {&totals->assets, &totals->bots, &totals->errors};
    bool is_unchecked = false;
    for (size_t i = 0; i < TL_COUNT(answers); i++) {
        if (answers[i] == TL_ANSWER_YES) {
            ++*counts[i];
            return true;
        }
        is_unchecked |= answers[i] == TL_ANSWER_UNKNOWN;
    }
    totals->unchecked += is_unchecked;
    return false;
}

/* Whether a last line with no line end stops short of a field that decides how it counts. It is
 * then left for the import that sees it whole. */
static bool is_cut_short(uint32_t latest_fields, const tl_view *view, bool is_filtered)
{
    const uint32_t forwarded = 1U << TL_FIELD_FORWARDED | 1U << TL_FIELD_REAL_IP;
    if (view->count > 1)
        return true;
    if (!is_filtered && (latest_fields & forwarded) == 0)
        return false;
    size_t quotes = 0;
    for (size_t i = 0; i < view->line.size; i++)
        quotes += view->line.data[i] == '"' && (i == 0 || view->line.data[i - 1] != '\\');
    return view->format && view->unread.size == 0 &&
           (quotes % 2 != 0 || (latest_fields & ~view->found & ~1U) != 0);
}

/* Reads a line, and returns whether it is a view that the rules let in. */
TL_HOT bool read_view(const pass *p, tl_slice line, tl_view *view)
{
    const tl_chunk_rules *rules = p->rules;
    tl_line_kind kind = tl_view_read(p->reader, line, view);
    bool is_filtered = rules->host || rules->exclude;
    if (kind == TL_LINE_VIEW && is_filtered)
        tl_view_read_rest(p->reader, view);
    if (kind == TL_LINE_VIEW && rules->is_open &&
        is_cut_short(rules->latest_fields, view, is_filtered))
        kind = TL_LINE_UNREADABLE;
    if (kind == TL_LINE_UNREADABLE)
        note_unreadable(p, line, false);
    if (kind != TL_LINE_VIEW)
        return false;
    p->chunk->latest_fields = view->found;
    return !is_filtered || !filter(p, line, view);
}

void tl_chunk_digest(tl_chunk *chunk, tl_slice text, const tl_chunk_rules *rules,
                     tl_log_reader *reader)
{
    tl_log_reader_set_columns(reader, tl_held_text(&rules->columns));
    *chunk = (tl_chunk){
        .digests = chunk->digests, .exclude = rules->exclude, .columns_hash = reader->columns_hash};
    chunk->digests.size = 0;
    pass p = {chunk, rules, reader, tl_lines_of(text)};
    const size_t examined_size = rules->is_early ? TL_FIRST_VIEWS_EXAMINED * sizeof(tl_digest) : 0;

    tl_slice line;
    for (uint32_t index = 0; tl_lines_next(&p.lines, &line); index++) {
        tl_view view;
        if (!read_view(&p, line, &view))
            continue;
        tl_digest *digest = (void *)tl_buffer_reserve(&chunk->digests, sizeof *digest);
        if (!digest)
            break;
        *digest = (tl_digest){.time_s = view.when.time_s,
                              .micros = view.when.micros,
                              .visitor = tl_cell_of_hash(view.visitor.hash),
                              .index = index,
                              .count = view.count,
                              .is_local = view.when.form != TL_WHEN_UTC};
        hash_view(&view, digest);
        if (digest->is_sample || chunk->digests.size < examined_size)
            digest->ignores_forwarded = tl_view_ignores_forwarded(reader, &view);
        chunk->digests.size += sizeof *digest;
    }
    chunk->lines_ended = p.lines.ended;
    chunk->changes_columns = reader->columns_hash != chunk->columns_hash;
}

bool tl_chunk_fits(const tl_chunk *chunk, const tl_chunk_rules *rules)
{
    return chunk->exclude == rules->exclude && !chunk->changes_columns &&
           chunk->columns_hash == tl_id_hash(tl_held_text(&rules->columns));
}

void tl_chunk_rules_copy(tl_chunk_rules *to, const tl_chunk_rules *from)
{
    memcpy(to, from, offsetof(tl_chunk_rules, columns.text) + from->columns.size);
}

void tl_totals_add(tallis_visits_totals *sum, const tallis_visits_totals *more)
{
    sum->lines += more->lines;
    sum->counted += more->counted;
    sum->expired += more->expired;
    sum->first_unreadable = sum->unreadable > 0 ? sum->first_unreadable : more->first_unreadable;
    sum->unreadable += more->unreadable;
    sum->other_hosts += more->other_hosts;
    sum->assets += more->assets;
    sum->bots += more->bots;
    sum->errors += more->errors;
    sum->unchecked += more->unchecked;
    sum->doubtful += more->doubtful;
    sum->forwarded_unused |= more->forwarded_unused;
}
