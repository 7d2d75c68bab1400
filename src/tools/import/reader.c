/* The one reader of lines: it finds a line's format, and takes its fields. */
#include "tools/import/reader.h"

#include "base/calendar.h"

enum {
    PREFIX_WORDS_MAX = 12, /* unknown ones before a line, such as a container's name or a time */
    REPEAT_DIGITS_MAX = 6
};

/* Matching one format */

static inline size_t size_before(tl_slice text, size_t from, char byte)
{
    const char *found = tl_find_near(tl_slice_from(text, from), byte);
    return found ? (size_t)(found - text.data) : text.size;
}

/* A list, such as "a, b" or nginx's "502 : 200", is one field although it has spaces. */
TL_HOT size_t list_size(tl_slice text)
{
    size_t size = size_before(text, 0, ' ');
    while (size > 0 && size + 2 < text.size) {
        if (text.data[size - 1] == ',')
            size = size_before(text, size + 1, ' ');
        else if (text.data[size + 1] == ':' && text.data[size + 2] == ' ')
            size = size_before(text, size + 3, ' ');
        else
            break;
    }
    return size;
}

TL_HOT size_t field_size(tl_slice text, tl_slice literal)
{
    if (literal.size == 0 || literal.data[0] == ' ')
        return list_size(text);
    return literal.data[0] == '"' ? tl_quoted_size(text, false)
                                  : size_before(text, 0, literal.data[0]);
}

static size_t column_size(tl_slice text, tl_slice separator)
{
    if (separator.size == 0)
        return text.size;
    bool is_quoted = text.size > 0 && text.data[0] == '"';
    size_t quoted = is_quoted ? size_before(text, 1, '"') + 1 : text.size;
    bool is_whole = quoted < text.size && text.data[quoted] == separator.data[0];
    return is_whole ? quoted : size_before(text, 0, separator.data[0]);
}

/* An IPv6 address has colons of its own, so its port follows the last one. */
static size_t size_before_port(tl_slice text)
{
    size_t size = 0;
    for (size_t i = 0; i < text.size && !strchr(" \t\"|", text.data[i]); i++)
        size = text.data[i] == ':' ? i : size;
    return size;
}

static bool time_follows(tl_log_reader *reader, tl_slice text)
{
    tl_when when;
    tl_slice_skip(&text, "[");
    return tl_log_time_take(&reader->time, &text, &when);
}

/* A user's name may have spaces and brackets, so where a time comes next, that marks its end. */
static size_t text_size(tl_log_reader *reader, const tl_step *step, const tl_step *end,
                        tl_slice text)
{
    const tl_step *next = step + 1;
    next += next + 1 < end && next->shape == TL_SHAPE_NOTHING;
    bool time_is_next = next < end && next->shape == TL_SHAPE_TIME;
    tl_slice literal = step->literal;
    for (size_t size = 0; literal.size > 0; size++) {
        const char *found = memmem(text.data + size, text.size - size, literal.data, literal.size);
        if (!found)
            break;
        size = (size_t)(found - text.data);
        if (!time_is_next || time_follows(reader, tl_slice_from(text, size + literal.size)))
            return size;
    }
    return text.size;
}

static bool has_address(tl_log_reader *reader, tl_slice words)
{
    while (words.size > 0) {
        if (tl_visitor_is_address(tl_visitor_of(reader, tl_slice_cut(&words, ' '))))
            return true;
    }
    return false;
}

/* Clients connect from high ports, which sets "10.0.0.5:443" apart from one of them. */
static bool has_server_port(tl_slice word)
{
    const char *colon = memrchr(word.data, ':', word.size);
    if (!colon)
        return false;
    size_t digits = (size_t)(word.data + word.size - colon - 1);
    int port = digits >= 2 && digits <= 4 ? tl_digits_read(colon + 1, digits) : -1;
    bool is_bare_ipv6 = word.data[0] != '[' && memchr(word.data, ':', word.size) != colon;
    return !is_bare_ipv6 && port > 0 && (port < 1024 || port / 1000 == 8);
}

TL_HOT bool has_shape(tl_log_reader *reader, tl_shape shape, tl_slice value)
{
    switch (shape) {
    case TL_SHAPE_WORD:
        return value.size > 0 && list_size(value) == value.size;
    case TL_SHAPE_WORDS:
        return !has_address(reader, value);
    case TL_SHAPE_DOMAIN:
        return tl_visitor_of(reader, value).kind == TL_VISITOR_NAME && tl_slice_has(value, ".");
    case TL_SHAPE_SERVER:
        return has_server_port(value);
    case TL_SHAPE_STATUS:
        tl_slice_skip(&value, "-");
        return value.size <= 3 && tl_digits_read(value.data, value.size) >= 0;
    default:
        return true;
    }
}

/* Takes a step's field from the front of *unread. */
TL_HOT bool take_field(tl_log_reader *reader, const tl_step *step, const tl_step *end,
                       tl_view *view, tl_slice *unread, tl_slice *value)
{
    tl_slice text = *unread;
    size_t size = 0;
    bool fits = true;
    if (step->shape == TL_SHAPE_TIME) {
        tl_when later;
        tl_slice after = text;
        fits = tl_log_time_take(&reader->time, &after,
                                tl_view_has(view, TL_FIELD_TIME) ? &later : &view->when);
        size = text.size - after.size;
    } else if (step->shape == TL_SHAPE_ADDRESS || step->shape == TL_SHAPE_CLIENT) {
        bool port_follows = step->literal.size == 1 && step->literal.data[0] == ':';
        size = port_follows ? size_before_port(text) : field_size(text, step->literal);
        tl_visitor found = tl_visitor_of(reader, (tl_slice){text.data, size});
        fits = found.kind != TL_VISITOR_INVALID &&
               (found.kind != TL_VISITOR_NAME || step->shape == TL_SHAPE_CLIENT);
        if (step->field == TL_FIELD_PEER && !tl_view_has(view, TL_FIELD_PEER))
            view->visitor = found;
    } else if (step->shape == TL_SHAPE_COLUMN) {
        size = column_size(text, step->literal);
    } else if (step->shape != TL_SHAPE_NOTHING) {
        bool is_text = step->shape == TL_SHAPE_TEXT || step->shape == TL_SHAPE_WORDS;
        while (step->shape == TL_SHAPE_WORD && tl_slice_skip(&text, " "))
            continue;
        size = is_text ? text_size(reader, step, end, text) : field_size(text, step->literal);
        fits = (step->literal.size == 0 || size < text.size || end != view->format->rest ||
                end == view->format->end) &&
               has_shape(reader, step->shape, (tl_slice){text.data, size});
    }
    *value = (tl_slice){text.data, size};
    *unread = tl_slice_from(text, size);
    return fits;
}

/* Most literals are one byte, which is not worth a call. */
TL_HOT bool take_literal(tl_slice *text, tl_slice literal)
{
    if (text->size < literal.size ||
        (literal.size == 1 ? text->data[0] != literal.data[0]
                           : !tl_name_equal((tl_slice){text->data, literal.size}, literal)))
        return false;
    *text = tl_slice_from(*text, literal.size);
    return true;
}

TL_HOT bool take_step(tl_log_reader *reader, const tl_step *step, const tl_step *end, tl_view *view,
                      tl_slice *unread)
{
    tl_slice value;
    if (!take_field(reader, step, end, view, unread, &value))
        return false;
    tl_view_set(view, step->field, value);
    return take_literal(unread, step->literal);
}

TL_HOT bool match(tl_log_reader *reader, const tl_step *step, const tl_step *end, tl_view *view)
{
    tl_slice unread = view->unread;
    for (; step < end; step++) {
        if (!take_step(reader, step, end, view, &unread))
            return false;
    }
    view->unread = unread;
    return true;
}

static inline void start_view(tl_view *view, const tl_format *format, tl_slice text)
{
    view->found = 0;
    view->visitor = (tl_visitor){0};
    view->format = format;
    view->unread = text;
}

TL_HOT bool match_any(tl_log_reader *reader, const tl_formats *formats, tl_slice text,
                      bool allow_names, tl_view *view)
{
    for (size_t i = 0; i < formats->count; i++) {
        const tl_format *format = &formats->formats[i];
        if (format->accepts_names && !allow_names)
            continue;
        start_view(view, format, text);
        if (match(reader, format->head, format->rest, view))
            return true;
    }
    return false;
}

/* Most logs are in the first built-in format. With the steps of its head as constants, the compiler
 * leaves out all that they do not need. */
TL_HOT bool match_usual(tl_log_reader *reader, tl_slice line, tl_view *view)
{
    static const tl_step head[] = {{TL_FIELD_PEER, TL_SHAPE_ADDRESS, {" - - [", 6}},
                                   {TL_FIELD_TIME, TL_SHAPE_TIME, {"]", 1}}};
    view->line = line;
    start_view(view, reader->formats.formats, line);
    bool matches = take_step(reader, &head[0], head + 2, view, &line) &&
                   take_step(reader, &head[1], head + 2, view, &line);
    view->unread = line;
    return matches;
}

/* The same for its other steps, which are needed behind a proxy and to leave lines out. */
static void match_usual_rest(tl_log_reader *reader, tl_view *view)
{
    static const tl_step rest[] = {
        {TL_FIELD_NONE, TL_SHAPE_NOTHING, {" \"", 2}}, {TL_FIELD_REQUEST, TL_SHAPE_ANY, {"\" ", 2}},
        {TL_FIELD_STATUS, TL_SHAPE_STATUS, {" ", 1}},  {TL_FIELD_NONE, TL_SHAPE_WORD, {" \"", 2}},
        {TL_FIELD_NONE, TL_SHAPE_ANY, {"\" \"", 3}},   {TL_FIELD_AGENT, TL_SHAPE_ANY, {"\"", 1}},
        {TL_FIELD_EXTRAS, TL_SHAPE_TEXT, {"", 0}}};
    tl_slice unread = view->unread;
#pragma GCC unroll 7
    for (size_t i = 0; i < TL_COUNT(rest); i++) {
        if (!take_step(reader, &rest[i], rest + TL_COUNT(rest), view, &unread))
            return;
    }
}

/* Finding a line's format */

/* The line of a container, or of a log shipper, may be a string in a JSON object. */
typedef enum outcome {
    NO_MATCH,
    MATCH,
    WRAPPED
} outcome;

static outcome match_json(tl_log_reader *reader, tl_slice text, tl_view *view)
{
    if (text.data[text.size - 1] != '}' && view->line.size < TL_LINE_MAX)
        return NO_MATCH;
    start_view(view, NULL, text);
    view->json = (tl_json_scan){0};
    tl_json_read(reader, view, false);
    if (!tl_view_has(view, TL_FIELD_PEER) && !tl_view_has(view, TL_FIELD_CLIENT) &&
        tl_view_has(view, TL_FIELD_MESSAGE))
        return WRAPPED;

    /* Caddy's reports of errors repeat the request that its access log has too. */
    tl_slice logger = tl_view_has(view, TL_FIELD_LOGGER) ? view->fields[TL_FIELD_LOGGER] : text;
    bool is_repeat = tl_slice_skip(&logger, "http.") && !tl_slice_skip(&logger, "log.access");
    view->visitor = tl_visitor_in(reader, view, TL_FIELD_PEER);
    return reader->formats.has_json && tl_view_has(view, TL_FIELD_TIME) && !is_repeat ? MATCH
                                                                                      : NO_MATCH;
}

static inline outcome match_here(tl_log_reader *reader, tl_slice text, bool allow_names,
                                 tl_view *view)
{
    bool is_object = text.size > 0 && text.data[0] == '{';
    if (is_object && reader->formats.has_json)
        return match_json(reader, text, view);
    if (match_any(reader, &reader->w3c, text, allow_names, view) ||
        match_any(reader, &reader->formats, text, allow_names, view))
        return MATCH;
    return is_object ? match_json(reader, text, view) : NO_MATCH;
}

/* Takes what syslog puts around a message: a byte order mark, or rsyslog's note that it left out
 * some copies. Gives how many requests the message stands for, or 0 if that cannot be told. */
static uint32_t unwrap_message(tl_slice *text)
{
    tl_slice_skip(text, "\xef\xbb\xbf");
    if (!tl_slice_skip(text, "message repeated "))
        return 1;
    tl_slice digits = tl_slice_cut(text, ' ');
    if (digits.size > REPEAT_DIGITS_MAX || !tl_slice_skip(text, "times: ["))
        return 0;
    tl_slice_skip(text, " ");
    text->size -= text->size > 0 && text->data[text->size - 1] == ']';
    return (uint32_t)TL_MAX(tl_digits_read(digits.data, digits.size), 0);
}

/* Unknown words are passed over only as far as an address or a quote. After them a client must be
 * an address, since any of them could pass for a host name. */
static outcome match_after_prefix(tl_log_reader *reader, tl_slice text, tl_view *view)
{
    if (match_any(reader, &reader->headers, text, true, view)) {
        text = view->fields[TL_FIELD_MESSAGE];
        view->count = unwrap_message(&text);
        if (view->count == 0)
            return NO_MATCH;
        outcome found = match_here(reader, text, true, view);
        if (found != NO_MATCH)
            return found;
    }
    for (size_t i = 0; i < PREFIX_WORDS_MAX && text.size > 0; i++) {
        tl_slice word = {text.data, 0};
        while (word.size < text.size && !strchr(" \t", text.data[word.size]))
            word.size++;
        if (strchr("\"{", text.data[0]) || tl_visitor_is_address(tl_visitor_of(reader, word)))
            break;
        for (text = tl_slice_from(text, word.size); text.size > 0 && strchr(" \t", text.data[0]);)
            text = tl_slice_from(text, 1);
        bool is_dash = text.size > 0 && text.data[0] == '-';
        outcome found = is_dash ? NO_MATCH : match_here(reader, text, false, view);
        if (found != NO_MATCH)
            return found;
    }
    return NO_MATCH;
}

TL_HOT outcome match_line(tl_log_reader *reader, tl_slice line, tl_view *view)
{
    view->line = line;
    outcome found = match_here(reader, line, true, view);
    return found == NO_MATCH ? match_after_prefix(reader, line, view) : found;
}

/* The rest of a line */

/* Takes a word, a quoted string, or either after "label=". */
static tl_slice take_extra(tl_slice *text, tl_slice *label, bool *is_quoted)
{
    while (tl_slice_skip(text, " "))
        continue;
    size_t word = text->size > 0 && text->data[0] != '"' ? size_before(*text, 0, ' ') : 0;
    size_t equals = word > 0 ? size_before((tl_slice){text->data, word}, 0, '=') : 0;
    bool has_label = equals < word;
    *label = (tl_slice){text->data, has_label ? equals : 0};
    *text = tl_slice_from(*text, has_label ? equals + 1 : 0);
    *is_quoted = tl_slice_skip(text, "\"");
    tl_slice value = {text->data, *is_quoted ? tl_quoted_size(*text, true) : list_size(*text)};
    *text = tl_slice_from(*text, TL_MIN(value.size + 1, text->size));
    return value;
}

/* nginx's stock "main" format quotes X-Forwarded-For right after the user agent. Other formats put
 * it further on, where a back end's address, which has a port, must not pass for it. */
static void read_extras(tl_log_reader *reader, tl_slice extras, tl_view *view)
{
    for (bool is_first = true; extras.size > 0; is_first = false) {
        tl_slice label;
        bool is_quoted;
        tl_slice value = take_extra(&extras, &label, &is_quoted);
        tl_visitor found = tl_visitor_of(reader, value);
        bool is_forwarded = false;
        if (label.size > 0) {
            if (tl_field_is_header(tl_field_named(label)))
                tl_view_set(view, tl_field_named(label), value);
        } else if (tl_visitor_is_address(found)) {
            is_forwarded = (is_quoted || is_first) && !has_server_port(value) &&
                           (is_first || found.kind == TL_VISITOR_PUBLIC);
        } else if (has_shape(reader, TL_SHAPE_DOMAIN, value) && (is_quoted || is_first)) {
            tl_view_set(view, TL_FIELD_HOST, value);
        } else {
            is_forwarded = is_first && is_quoted &&
                           (tl_slice_is(value, "-") ||
                            tl_slice_skip(&(tl_slice){value.data, value.size}, "unknown"));
        }
        if (is_forwarded && !tl_view_has(view, TL_FIELD_FORWARDED))
            tl_view_set(view, TL_FIELD_FORWARDED, value);
    }
}

/* {request header|request header} {response header} "request line", where the braces may be
 * missing and only the headers' shapes tell which is which. */
static void read_captures(tl_log_reader *reader, tl_slice text, tl_view *view)
{
    tl_slice headers = tl_slice_skip(&text, "{") ? tl_slice_cut(&text, '}') : tl_text("");
    while (headers.size > 0) {
        tl_slice value = tl_slice_cut(&headers, '|');
        if (tl_visitor_is_address(tl_visitor_of(reader, value))) {
            /* Of two addresses one is the Host header's, and nothing tells which. */
            if (tl_view_has(view, TL_FIELD_FORWARDED))
                view->fields[TL_FIELD_FORWARDED] = tl_text("unknown");
            tl_view_set(view, TL_FIELD_FORWARDED, value);
        } else if (has_shape(reader, TL_SHAPE_DOMAIN, value)) {
            tl_view_set(view, TL_FIELD_HOST, value);
        } else if (tl_slice_has(value, "/") && !tl_slice_skip(&value, "http")) {
            tl_view_set(view, TL_FIELD_AGENT, value);
        }
    }
    tl_slice_cut(&text, '"');
    tl_view_set(view, TL_FIELD_REQUEST, tl_slice_cut(&text, '"'));
}

void tl_view_read_rest(tl_log_reader *reader, tl_view *view)
{
    if (view->unread.size == 0)
        return;
    tl_visitor visitor = view->visitor;
    if (view->format && view->format->is_usual)
        match_usual_rest(reader, view);
    else if (view->format)
        match(reader, view->format->rest, view->format->end, view);
    else
        tl_json_read(reader, view, true);
    if (tl_view_has(view, TL_FIELD_EXTRAS))
        read_extras(reader, view->fields[TL_FIELD_EXTRAS], view);
    if (tl_view_has(view, TL_FIELD_CAPTURES))
        read_captures(reader, view->fields[TL_FIELD_CAPTURES], view);
    view->unread.size = 0;
    view->visitor = visitor;
}

/* The reader */

bool tl_log_reader_set_columns(tl_log_reader *reader, tl_slice names)
{
    uint64_t hash = tl_id_hash(names);
    if (hash != reader->columns_hash)
        (void)tl_formats_compile_w3c(&reader->w3c, names, NULL);
    reader->columns = names;
    reader->columns_hash = hash;
    return reader->w3c.count > 0;
}

static tl_line_kind read_comment(tl_log_reader *reader, tl_slice line)
{
    if (!reader->reads_w3c || !tl_slice_skip(&line, "#Fields:"))
        return TL_LINE_COMMENT;
    return tl_log_reader_set_columns(reader, line) ? TL_LINE_COMMENT : TL_LINE_UNREADABLE;
}

__attribute__((noinline)) static tl_line_kind match_unusual(tl_log_reader *reader, tl_slice line,
                                                            tl_view *view)
{
    const char *start = line.data;
    reader->expects_usual = false;
    if (line.data[0] == '#')
        return read_comment(reader, line);
    outcome found = match_line(reader, line, view);
    if (found == WRAPPED) {
        line = tl_json_unescape(view->fields[TL_FIELD_MESSAGE], reader->unwrapped);
        if (line.size == 0)
            return TL_LINE_COMMENT;
        found = match_line(reader, line, view);
    }
    if (found != MATCH)
        return TL_LINE_UNREADABLE;
    if (view->format && view->format->is_utc)
        view->when.form = TL_WHEN_UTC;
    reader->expects_usual =
        view->format && view->format->is_usual && view->fields[TL_FIELD_PEER].data == start;
    return TL_LINE_VIEW;
}

tl_line_kind tl_view_match(tl_log_reader *reader, tl_slice line, tl_view *view)
{
    view->count = 1;
    if (reader->expects_usual && match_usual(reader, line, view))
        return TL_LINE_VIEW;
    return match_unusual(reader, line, view);
}

tallis_status tl_log_reader_init(tl_log_reader *reader, const char *format,
                                 tallis_visits_visitor choice, tallis_error *error)
{
    if ((unsigned)choice > TALLIS_VISITS_FORWARDED)
        return tl_fail(error, TALLIS_INVALID, "`visitor` is not auto, peer or forwarded");
    reader->choice = choice;
    reader->reads_w3c = !format || tl_word_is_among(tl_text(format), "w3c iis cloudfront");
    tl_formats_compile_headers(&reader->headers);
    return tl_formats_compile(&reader->formats, format, error);
}
