/* Splits a log into lines, in constant memory, wherever its pieces happen to end. */
#include "tools/import/reader.h"

/* The bytes are passed over several times, so they are taken as they fit the fastest cache. */
enum {
    CACHED_SIZE = 16 << 10
};

static bool is_line_end(char byte)
{
    return byte == '\n' || byte == '\r' || byte == '\0';
}

tl_slice tl_piece_body(tl_slice piece)
{
    size_t start = 0;
    size_t end = piece.size;
    while (end > 0 && !is_line_end(piece.data[end - 1]))
        end--;
    while (start < end && !is_line_end(piece.data[start++]))
        continue;
    start += start < end && piece.data[start - 1] == '\r' && piece.data[start] == '\n';
    return (tl_slice){piece.data + start, end - start};
}

static void hold(tl_held_line *line, tl_slice text)
{
    text.size = TL_MIN(text.size, TL_LINE_MAX - line->size);
    memcpy(line->text + line->size, text.data, text.size);
    line->size += text.size;
}

tl_slice tl_piece_end_line(tl_held_line *rest, tl_slice piece, tl_slice body)
{
    tl_slice head = {piece.data, (size_t)(body.data - piece.data)};
    if (head.size == 0 || (rest->after_cr && head.data[0] == '\n'))
        return tl_text("");
    while (head.size > 0 && is_line_end(head.data[head.size - 1]))
        head.size--;
    hold(rest, head);
    rest->text[rest->size] = body.data[-1];
    return (tl_slice){rest->text, rest->size + 1};
}

void tl_piece_hold_rest(tl_held_line *rest, tl_slice piece, tl_slice body)
{
    rest->size = body.data > piece.data ? 0 : rest->size;
    rest->after_cr = piece.size > 0 ? piece.data[piece.size - 1] == '\r' : rest->after_cr;
    hold(rest, tl_slice_from(piece, (size_t)(body.data - piece.data) + body.size));
}

static const char *find(const char *start, const char *end, char byte)
{
    const char *found = memchr(start, byte, (size_t)(end - start));
    return found ? found : end;
}

/* The text ends with a line end, so there is one. */
static const char *find_line_end(tl_lines *lines, const char *end)
{
    for (const char *at = lines->at;; at = lines->plain_end) {
        if (lines->plain_end <= at) {
            const char *limit = at + TL_MIN(end - at, CACHED_SIZE);
            lines->plain_end = find(at, find(at, limit, '\r'), '\0');
        }
        const char *found = find(at, lines->plain_end, '\n');
        if (is_line_end(*found))
            return found;
    }
}

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t';
}

static inline bool trim(tl_slice *line)
{
    line->size = TL_MIN(line->size, (size_t)TL_LINE_MAX);
    tl_slice_skip(line, "\xef\xbb\xbf");
    while (line->size > 0 && is_blank(line->data[0]))
        *line = (tl_slice){line->data + 1, line->size - 1};
    while (line->size > 0 && is_blank(line->data[line->size - 1]))
        line->size--;
    return line->size > 0;
}

bool tl_lines_next_any(tl_lines *lines, tl_slice *line)
{
    for (const char *end = lines->end; lines->at < end;) {
        const char *line_end = find_line_end(lines, end);
        *line = (tl_slice){lines->at, (size_t)(line_end - lines->at)};
        lines->number = lines->ended + 1;
        lines->ended += *line_end != '\0';
        lines->at = line_end + 1;
        lines->at += *line_end == '\r' && lines->at < end && *lines->at == '\n';
        while (*line_end == '\0' && lines->at < end && *lines->at == '\0')
            lines->at++;
        lines->plain_end = TL_MAX(lines->plain_end, lines->at);
        if (trim(line))
            return true;
    }
    return false;
}
