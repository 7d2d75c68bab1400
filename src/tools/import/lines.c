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

static void hold(tl_held_line *line, const char *text, size_t size)
{
    size = TL_MIN(size, TL_LINE_MAX - line->size);
    memcpy(line->text + line->size, text, size);
    line->size += size;
}

void tl_lines_cut(tl_lines *lines, tl_held_line *rest, tl_slice piece)
{
    if (piece.size > 0) {
        bool ends_crlf = rest->after_cr && piece.data[0] == '\n';
        rest->after_cr = piece.data[piece.size - 1] == '\r';
        piece = tl_slice_from(piece, ends_crlf);
    }
    size_t start = 0;
    size_t end = piece.size;
    while (end > 0 && !is_line_end(piece.data[end - 1]))
        end--;
    if (end > 0) {
        while (!is_line_end(piece.data[start]))
            start++;
        lines->first.size = 0;
        hold(&lines->first, rest->text, rest->size);
        hold(&lines->first, piece.data, start);
        rest->size = 0;
    }
    hold(rest, piece.data + end, piece.size - end);
    lines->text = (tl_slice){piece.data + start, end - start};
    tl_lines_rewind(lines);
}

void tl_lines_rewind(tl_lines *lines)
{
    lines->at = lines->plain_end = lines->text.data;
    lines->ended = 0;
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
    for (const char *end = lines->text.data + lines->text.size; lines->at < end;) {
        const char *line_end = find_line_end(lines, end);
        *line = lines->at == lines->text.data
                    ? (tl_slice){lines->first.text, lines->first.size}
                    : (tl_slice){lines->at, (size_t)(line_end - lines->at)};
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
