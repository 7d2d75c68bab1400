/* Reading an access log: from its bytes to lines, and from each line to a view. Nothing here talks
 * to a server. */
#ifndef TL_IMPORT_READER_H
#define TL_IMPORT_READER_H

#include <tallis/visits.h>

#include "features/uv/cell.h"
#include "features/visits/visits.h"

/* For the few functions that every line goes through, where a call costs as much as their work. */
#define TL_HOT __attribute__((always_inline)) static inline

static inline tl_slice tl_slice_from(tl_slice text, size_t start)
{
    return (tl_slice){text.data + start, text.size - start};
}

/* memchr() for a byte that is usually among the first 16, which are searched without a call. */
static inline const char *tl_find_near(tl_slice text, char byte)
{
    if (text.size >= 16) {
        const uint64_t ones = UINT64_C(0x0101010101010101);
        uint64_t low = tl_load_le64(text.data) ^ ones * (uint8_t)byte;
        uint64_t high = tl_load_le64(text.data + 8) ^ ones * (uint8_t)byte;
        low = (low - ones) & ~low & ones << 7;
        high = (high - ones) & ~high & ones << 7;
        if ((low | high) != 0)
            return text.data + (low != 0 ? 0 : 8) + __builtin_ctzll(low != 0 ? low : high) / 8;
    }
    return memchr(text.data, byte, text.size);
}

/* Unlike tolower(), this does not depend on the locale. */
static inline char tl_ascii_lower(char byte)
{
    return (char)(byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte);
}

/* Whether the texts are equal but for their case. */
static inline bool tl_slice_resembles(tl_slice one, tl_slice other)
{
    for (size_t i = 0; one.size == other.size && i < one.size; i++) {
        if (tl_ascii_lower(one.data[i]) != tl_ascii_lower(other.data[i]))
            return false;
    }
    return one.size == other.size;
}

/* Whether `word` resembles one in `list`, which has spaces between its words. */
static inline bool tl_word_is_among(tl_slice word, const char *list)
{
    for (tl_slice rest = tl_text(list); rest.size > 0;) {
        if (tl_slice_resembles(word, tl_slice_cut(&rest, ' ')))
            return true;
    }
    return false;
}

/* Lines (lines.c)
 *
 * A line ends at LF, CR or CRLF, or at the NULs that a crash or a truncation leaves. It comes with
 * no byte order mark and no blanks around it, and blank lines are left out. */

/* The rest of a longer line is ignored. Stored fingerprints depend on this. */
enum {
    TL_LINE_MAX = 1 << 16
};

/* A copy of a line, or of as much of it as has come. Start with it zeroed. */
typedef struct tl_held_line {
    bool after_cr; /* so an LF that comes next is part of the line end before it */
    size_t size;
    char text[TL_LINE_MAX + 1];
} tl_held_line;

static inline tl_slice tl_held_text(const tl_held_line *line)
{
    return (tl_slice){line->text, line->size};
}

/* A piece of a log may start and end anywhere. Its *body* is what follows its first line end, up to
 * its last. The other two calls are made in the order of the pieces. The first gives the line that
 * ends before the body, or nothing, and the second then keeps what follows the body. */
tl_slice tl_piece_body(tl_slice piece);
tl_slice tl_piece_end_line(tl_held_line *rest, tl_slice piece, tl_slice body);
void tl_piece_hold_rest(tl_held_line *rest, tl_slice piece, tl_slice body);

typedef struct tl_lines {
    uint64_t number; /* of the latest line given, from 1 */
    uint64_t ended;  /* lines so far, as an editor would count them */
    const char *at;
    const char *plain_end; /* no CR or NUL lies between `at` and this */
    const char *end;
} tl_lines;

/* The text is empty or ends with a line end. */
static inline tl_lines tl_lines_of(tl_slice text)
{
    return (tl_lines){.at = text.data, .plain_end = text.data, .end = text.data + text.size};
}

bool tl_lines_next_any(tl_lines *lines, tl_slice *line);

/* Most lines end at LF and need no trimming. */
TL_HOT bool tl_lines_next(tl_lines *lines, tl_slice *line)
{
    const char *at = lines->at;
    const char *end = memchr(at, '\n', (size_t)(lines->plain_end - at));
    if (!end || (signed char)at[0] <= ' ' || (signed char)end[-1] <= ' ')
        return tl_lines_next_any(lines, line);
    *line = (tl_slice){at, (size_t)(end - at)};
    lines->number = ++lines->ended;
    lines->at = end + 1;
    return true;
}

/* Clients (visitor.c) */

typedef enum tl_visitor_kind {
    TL_VISITOR_ABSENT, /* nothing, "-" or a Unix socket */
    TL_VISITOR_INVALID,
    TL_VISITOR_NAME,
    TL_VISITOR_PRIVATE,
    TL_VISITOR_PUBLIC
} tl_visitor_kind;

typedef struct tl_visitor {
    uint64_t hash; /* tl_id_hash() of its one spelling */
    tl_visitor_kind kind;
} tl_visitor;

static inline bool tl_visitor_is_address(tl_visitor visitor)
{
    return visitor.kind >= TL_VISITOR_PRIVATE;
}

/* Reads an address or a host name, with any port, quotes or brackets. Of a list of addresses it
 * gives the last that is public or, if none is, the first. */
tl_visitor tl_visitor_parse(tl_slice text);

/* Formats (format.c) */

typedef enum tl_field {
    TL_FIELD_NONE,
    TL_FIELD_TIME,
    TL_FIELD_PEER,      /* what connected to the web server */
    TL_FIELD_CLIENT,    /* the client as the web server worked it out */
    TL_FIELD_FORWARDED, /* X-Forwarded-For */
    TL_FIELD_REAL_IP,   /* a header such as X-Real-IP, for lines with no X-Forwarded-For */
    TL_FIELD_ADJACENT,  /* an address beside the peer's, where either may be the forwarded one */
    TL_FIELD_HOST,
    TL_FIELD_REQUEST, /* the request line, or just its path */
    TL_FIELD_STATUS,
    TL_FIELD_AGENT,
    TL_FIELD_LOGGER,   /* the part of Caddy that wrote the line */
    TL_FIELD_MESSAGE,  /* another line, inside this one */
    TL_FIELD_EXTRAS,   /* whatever follows the Combined Log Format's fields */
    TL_FIELD_CAPTURES, /* HAProxy's captured headers, and its request line */
    TL_FIELD_COUNT
} tl_field;

/* Whether a request's own headers can supply the field. */
static inline bool tl_field_is_header(tl_field field)
{
    return field == TL_FIELD_FORWARDED || field == TL_FIELD_REAL_IP || field == TL_FIELD_HOST ||
           field == TL_FIELD_AGENT;
}

/* What a field must look like for a line to be in the format. */
typedef enum tl_shape {
    TL_SHAPE_ANY,     /* anything up to the next literal's first byte */
    TL_SHAPE_WORD,    /* the same, with no spaces */
    TL_SHAPE_TEXT,    /* anything up to the whole of the next literal */
    TL_SHAPE_WORDS,   /* the same, with no address in it */
    TL_SHAPE_COLUMN,  /* of a W3C log: a quoted string, or anything up to the separator */
    TL_SHAPE_NOTHING, /* for a literal that starts a format */
    TL_SHAPE_TIME,
    TL_SHAPE_ADDRESS, /* an address, a list of them or "-" */
    TL_SHAPE_CLIENT,  /* the same or a host name */
    TL_SHAPE_DOMAIN,  /* a host name with a dot */
    TL_SHAPE_SERVER,  /* a name or an address, and a port on which web servers listen */
    TL_SHAPE_STATUS
} tl_shape;

/* A field and the literal text that follows it. */
typedef struct tl_step {
    tl_field field;
    tl_shape shape;
    tl_slice literal;
} tl_step;

/* A line is in a format if it matches the steps of the head, which hold its time and its client.
 * The other steps are matched only when their fields are needed, and as far as they go. */
typedef struct tl_format {
    const tl_step *head;
    const tl_step *rest;
    const tl_step *end;
    bool is_utc;        /* where a time has no offset */
    bool is_usual;      /* the first built-in one */
    bool accepts_names; /* so that any word could pass for its client */
} tl_format;

enum {
    TL_FORMATS_MAX = 32,
    TL_STEPS_MAX = 512,
    TL_FORMAT_TEXT_MAX = 8192
};

/* Formats in the order in which they are tried. It points into itself, so it cannot be moved. */
typedef struct tl_formats {
    bool has_json;
    size_t count;
    tl_format formats[TL_FORMATS_MAX];
    size_t step_count;
    tl_step steps[TL_STEPS_MAX];
    char text[TL_FORMAT_TEXT_MAX]; /* of a format that is not built in */
} tl_formats;

/* Compiles the `format` of a tallis_visits_options, or every built-in format if that is NULL. */
tallis_status tl_formats_compile(tl_formats *formats, const char *format, tallis_error *error);

/* Compiles the headers, such as syslog's, that may come before a line. */
void tl_formats_compile_headers(tl_formats *formats);

/* Compiles what follows "#Fields:" in a W3C log. */
tallis_status tl_formats_compile_w3c(tl_formats *formats, tl_slice names, tallis_error *error);

/* The field that an nginx variable, a JSON key, a W3C field or an HTTP header names. */
tl_field tl_field_named(tl_slice name);

/* Views (reader.c, json.c, pick.c and filter.c) */

/* Where a scan of a JSON line has got to. */
typedef struct tl_json_scan {
    unsigned depth;
    unsigned skip_from;    /* the depth of an object that does not describe the request, or 0 */
    unsigned headers_from; /* the depth of an object of HTTP headers, or 0 */
} tl_json_scan;

/* What has been read of a line. It lasts until the next line is read. */
typedef struct tl_view {
    tl_slice line; /* without a JSON wrapper */
    tl_when when;
    tl_visitor visitor;
    uint32_t count; /* of the requests that the line stands for */
    uint32_t found; /* a bit for each field that is set */
    tl_slice fields[TL_FIELD_COUNT];

    tl_slice unread;
    const tl_format *format; /* NULL for JSON */
    tl_json_scan json;
} tl_view;

static inline bool tl_view_has(const tl_view *view, tl_field field)
{
    return (view->found >> field & 1) != 0;
}

/* The first value stands, unless it is empty or "-". */
static inline void tl_view_set(tl_view *view, tl_field field, tl_slice value)
{
    if (!tl_view_has(view, field) || view->fields[field].size <= 1)
        view->fields[field] = value;
    view->found |= 1U << field;
}

/* A memo keeps what was worked out from a text, by the text's hash, as logs repeat themselves. */
enum {
    TL_MEMO_BITS = 9,
    TL_MEMO_SIZE = 1 << TL_MEMO_BITS
};

typedef struct tl_memo {
    uint64_t text_hash;
    int value;
} tl_memo;

/* Start with it zeroed. */
typedef struct tl_log_reader {
    tallis_visits_visitor choice;
    bool reads_w3c;
    bool expects_usual; /* the latest line started with that format */
    tl_formats formats;
    tl_formats headers;
    tl_slice columns; /* borrowed from the latest "#Fields:" line */
    uint64_t columns_hash;
    tl_formats w3c; /* from those */
    tl_time_memo time;
    struct tl_visitor_memo {
        uint64_t start;
        uint64_t end;
        size_t size;
        tl_visitor visitor;
    } visitors[TL_MEMO_SIZE];
    tl_memo keys[TL_MEMO_SIZE];
    tl_memo agents[TL_MEMO_SIZE];
    char unwrapped[TL_LINE_MAX];
} tl_log_reader;

/* tl_visitor_parse(), through the reader's memo. */
TL_HOT tl_visitor tl_visitor_of(tl_log_reader *reader, tl_slice text)
{
    /* An IPv4 address fits in the key as it is, which is quicker than hashing it. */
    bool is_short = text.size >= 8 && text.size <= 16;
    uint64_t start = is_short ? tl_load_le64(text.data) : tl_id_hash(text);
    uint64_t end = is_short ? tl_load_le64(text.data + text.size - 8) : 0;
    uint64_t spread = (start + (end << 3)) * UINT64_C(0x9e3779b97f4a7c15);
    struct tl_visitor_memo *memo = &reader->visitors[spread >> (64 - TL_MEMO_BITS)];
    if (memo->start != start || memo->end != end || memo->size != text.size)
        *memo = (struct tl_visitor_memo){start, end, text.size, tl_visitor_parse(text)};
    return memo->visitor;
}

TL_HOT tl_visitor tl_visitor_in(tl_log_reader *reader, const tl_view *view, tl_field field)
{
    return tl_view_has(view, field) ? tl_visitor_of(reader, view->fields[field]) : (tl_visitor){0};
}

tallis_status tl_log_reader_init(tl_log_reader *reader, const char *format,
                                 tallis_visits_visitor choice, tallis_error *error);

/* Reads on as after a "#Fields:" line with these names, and returns whether they can be used. */
bool tl_log_reader_set_columns(tl_log_reader *reader, tl_slice names);

typedef enum tl_line_kind {
    TL_LINE_VIEW,
    TL_LINE_COMMENT,
    TL_LINE_UNREADABLE
} tl_line_kind;

/* Finds a line's format and reads the fields of its head. The view's visitor is then the peer. */
tl_line_kind tl_view_match(tl_log_reader *reader, tl_slice line, tl_view *view);

/* Sets the visitor of a view that has been matched, and returns whether it can be told. */
bool tl_view_pick_visitor(tl_log_reader *reader, tl_view *view);

/* Reads a line as far as is needed to tell its time and its visitor. Most have only a public peer,
 * which leaves nothing to pick. */
TL_HOT tl_line_kind tl_view_read(tl_log_reader *reader, tl_slice line, tl_view *view)
{
    const uint32_t rivals = 1U << TL_FIELD_CLIENT | 1U << TL_FIELD_ADJACENT;
    tl_line_kind kind = tl_view_match(reader, line, view);
    if (kind != TL_LINE_VIEW || (view->visitor.kind == TL_VISITOR_PUBLIC &&
                                 reader->choice == TALLIS_VISITS_AUTO && !(view->found & rivals)))
        return kind;
    return tl_view_pick_visitor(reader, view) ? TL_LINE_VIEW : TL_LINE_UNREADABLE;
}

/* Reads whichever other fields the line has. */
void tl_view_read_rest(tl_log_reader *reader, tl_view *view);

/* Whether the line has a public forwarded address that is not its visitor. */
bool tl_view_ignores_forwarded(tl_log_reader *reader, tl_view *view);

/* Scans view->unread for members, until the time and the client are known or else to its end. */
void tl_json_read(tl_log_reader *reader, tl_view *view, bool to_end);

/* Undoes a JSON string's escapes, into `out`, which has room for as many bytes. */
tl_slice tl_json_unescape(tl_slice text, char *out);

/* The length of a quoted string's content, which is all of `text` if no quote closes it. */
TL_HOT size_t tl_quoted_size(tl_slice text, bool is_often_short)
{
    const char *at = is_often_short ? tl_find_near(text, '"') : memchr(text.data, '"', text.size);
    for (; at; at = memchr(at + 1, '"', (size_t)(text.data + text.size - at - 1))) {
        const char *escapes = at;
        while (escapes > text.data && escapes[-1] == '\\')
            escapes--;
        if ((at - escapes) % 2 == 0)
            return (size_t)(at - text.data);
    }
    return text.size;
}

typedef enum tl_answer {
    TL_ANSWER_NO,
    TL_ANSWER_YES,
    TL_ANSWER_UNKNOWN /* the line lacks the field that would tell */
} tl_answer;

/* These take a view whose rest has been read. */
tl_answer tl_view_is_of_host(const tl_view *view, tl_slice host);
tl_answer tl_view_is_asset(const tl_view *view);
tl_answer tl_view_is_bot(tl_log_reader *reader, const tl_view *view);
tl_answer tl_view_is_error(const tl_view *view);

#endif
