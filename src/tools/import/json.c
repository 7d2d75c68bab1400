/* Picks the fields of a view out of a line of JSON. It builds no tree and stops as soon as it can,
 * which makes it many times faster than a general parser. It does not check the line's syntax. */
#include "tools/import/reader.h"

/* Objects in which a server describes the request. An address in any other may be a back end's. */
#define REQUEST_OBJECTS "request req http httpRequest client source nginx access jsonPayload"

static inline tl_field field_of(tl_log_reader *reader, tl_slice key)
{
    uint64_t hash = (uint64_t)key.size << 32 | tl_slice_hash(key);
    tl_memo *memo = &reader->keys[hash % TL_MEMO_SIZE];
    if (memo->text_hash != hash)
        *memo = (tl_memo){hash, (int)tl_field_named(key)};
    return (tl_field)memo->value;
}

static inline void skip_spaces(tl_slice *text)
{
    while (text->size > 0 && (text->data[0] == ' ' || text->data[0] == '\t'))
        *text = tl_slice_from(*text, 1);
}

/* Takes a string whose opening quote has been taken. */
TL_HOT tl_slice take_string(tl_slice *text)
{
    tl_slice string = {text->data, tl_quoted_size(*text, true)};
    *text = tl_slice_from(*text, TL_MIN(string.size + 1, text->size));
    return string;
}

/* A header's values are an array of strings. All of those make up a list of addresses. */
TL_HOT tl_slice take_strings(tl_slice *text, tl_field field)
{
    tl_slice all = {text->data, 0};
    for (skip_spaces(text); tl_slice_skip(text, "\""); skip_spaces(text)) {
        tl_slice string = take_string(text);
        if (all.size == 0)
            all = string;
        else if (field == TL_FIELD_FORWARDED)
            all.size = (size_t)(string.data + string.size - all.data);
        tl_slice_skip(text, ",");
    }
    return all;
}

static inline tl_slice take_bare_value(tl_slice *text)
{
    tl_slice value = {text->data, 0};
    while (value.size < text->size && text->data[value.size] != ',' &&
           text->data[value.size] != '}' && text->data[value.size] != ' ')
        value.size++;
    *text = tl_slice_from(*text, value.size);
    return tl_slice_is(value, "null") ? (tl_slice){value.data, 0} : value;
}

static void enter_object(tl_json_scan *scan, tl_slice key)
{
    scan->depth++;
    if (scan->depth == 1 || scan->skip_from > 0)
        return;
    if (tl_slice_is(key, "headers"))
        scan->headers_from = scan->depth;
    else if (!tl_word_is_among(key, REQUEST_OBJECTS))
        scan->skip_from = scan->depth;
}

static void leave_object(tl_json_scan *scan)
{
    scan->skip_from = scan->skip_from == scan->depth ? 0 : scan->skip_from;
    scan->headers_from = scan->headers_from == scan->depth ? 0 : scan->headers_from;
    scan->depth -= scan->depth > 0;
}

/* Some encoders write each slash as "\/". */
static bool read_time(tl_log_reader *reader, tl_slice value, tl_when *when)
{
    char plain[64];
    if (value.size > sizeof plain)
        return false;
    if (memchr(value.data, '\\', value.size))
        value = tl_json_unescape(value, plain);
    bool has_bracket = tl_slice_skip(&value, "[");
    return tl_log_time_take(&reader->time, &value, when) && value.size == has_bracket;
}

/* A time shows where it ends, which saves looking for its closing quote. */
TL_HOT bool take_quoted_time(tl_log_reader *reader, tl_slice *text, tl_view *view)
{
    tl_slice rest = *text;
    if (!tl_slice_skip(&rest, "\"") || !tl_log_time_take(&reader->time, &rest, &view->when) ||
        !tl_slice_skip(&rest, "\""))
        return false;
    tl_view_set(view, TL_FIELD_TIME, (tl_slice){text->data + 1, text->size - rest.size - 2});
    *text = rest;
    return true;
}

/* Takes the value of `key`, or enters it. */
TL_HOT void take_value(tl_log_reader *reader, tl_slice key, tl_slice *text, tl_view *view)
{
    skip_spaces(text);
    if (tl_slice_skip(text, "{")) {
        enter_object(&view->json, key);
        return;
    }
    tl_field field = view->json.skip_from > 0 ? TL_FIELD_NONE : field_of(reader, key);
    if (view->json.headers_from > 0 && !tl_field_is_header(field))
        field = TL_FIELD_NONE;
    if (field == TL_FIELD_TIME && !tl_view_has(view, field) && take_quoted_time(reader, text, view))
        return;
    tl_slice value = tl_slice_skip(text, "\"")  ? take_string(text)
                     : tl_slice_skip(text, "[") ? take_strings(text, field)
                                                : take_bare_value(text);
    if (field != TL_FIELD_TIME ||
        (!tl_view_has(view, field) && read_time(reader, value, &view->when)))
        tl_view_set(view, field, value);
}

static inline bool has_head(const tl_view *view)
{
    return view->json.depth == 1 && tl_view_has(view, TL_FIELD_TIME) &&
           (tl_view_has(view, TL_FIELD_PEER) || tl_view_has(view, TL_FIELD_CLIENT));
}

void tl_json_read(tl_log_reader *reader, tl_view *view, bool to_end)
{
    tl_slice text = view->unread;
    while (text.size > 0 && (to_end || !has_head(view))) {
        char byte = text.data[0];
        text = tl_slice_from(text, 1);
        if (byte == '"') {
            tl_slice key = take_string(&text);
            skip_spaces(&text);
            if (tl_slice_skip(&text, ":"))
                take_value(reader, key, &text, view);
            tl_slice_skip(&text, ",");
        } else if (byte == '{') {
            enter_object(&view->json, tl_text(""));
        } else if (byte == '}') {
            leave_object(&view->json);
        }
    }
    view->unread = text;
}

/* The byte that "\u00XX" stands for if it is ASCII, as Docker writes '<', '>' and '&'; else -1. */
static int escaped_ascii(tl_slice text)
{
    static const char digits[] = "0123456789abcdef";
    if (!tl_slice_skip(&text, "\\u00") || text.size < 2)
        return -1;
    const char *high = memchr(digits, text.data[0], sizeof digits - 1);
    const char *low = memchr(digits, tl_ascii_lower(text.data[1]), sizeof digits - 1);
    return high && low && *high < '8' ? (int)((high - digits) * 16 + (low - digits)) : -1;
}

tl_slice tl_json_unescape(tl_slice text, char *out)
{
    static const char letters[] = "\"\\/nrt";
    static const char bytes[] = "\"\\/\n\r\t";
    size_t size = 0;
    while (text.size > 0) {
        size_t used = 1;
        char byte = text.data[0];
        if (byte == '\\' && text.size > 1) {
            const char *letter = memchr(letters, text.data[1], sizeof letters - 1);
            int ascii = escaped_ascii(text);
            used = letter ? 2 : ascii > 0 ? sizeof "\\u0000" - 1 : 1;
            byte = (char)(letter ? bytes[letter - letters] : ascii > 0 ? ascii : byte);
        }
        out[size++] = byte;
        text = tl_slice_from(text, used);
    }
    while (size > 0 && strchr(" \t\r\n", out[size - 1]))
        size--;
    return (tl_slice){out, size};
}
