/* Access logs: their lines, wherever the pieces end, and the view in each. A first line that starts
 * with '!' is the user's format. */
#include "fuzz/fuzz.h"
#include "tools/import/reader.h"

static tl_log_reader reader;

static uint64_t read_line(tl_slice text, uint64_t number)
{
    char *copy = memcpy(malloc(text.size), text.data, text.size);
    tl_view view;
    uint64_t digest = tl_slice_hash(text) + number;
    if (tl_view_read(&reader, (tl_slice){copy, text.size}, &view) == TL_LINE_VIEW) {
        expect(tl_time_is_valid(view.when.time_s) && view.visitor.kind >= TL_VISITOR_NAME);
        expect(fuzz_lies_within(view.fields[TL_FIELD_TIME], view.line));
        digest += view.visitor.hash + (uint64_t)view.when.time_s;
        digest += tl_view_ignores_forwarded(&reader, &view) + tl_view_is_asset(&view) +
                  tl_view_is_bot(&reader, &view) + tl_view_is_error(&view) +
                  tl_view_is_of_host(&view, tl_text("a.b"));
    }
    free(copy);
    return digest * number;
}

static uint64_t read_lines(tl_slice text, uint64_t *ended)
{
    uint64_t digest = 0;
    tl_lines lines = tl_lines_of(text);
    for (tl_slice line; tl_lines_next(&lines, &line);)
        digest += read_line(line, *ended + lines.number);
    *ended += lines.ended;
    return digest;
}

static uint64_t read_log(tl_slice log, size_t piece_size)
{
    static tl_held_line rest;
    rest.after_cr = false;
    tl_log_reader_set_columns(&reader, tl_text(""));
    uint64_t digest = 0;
    for (uint64_t ended = 0, is_last = false; !is_last;) {
        tl_slice piece = {log.data, TL_MIN(piece_size, log.size)};
        log = tl_slice_from(log, piece.size);
        is_last = piece.size == 0;
        piece = is_last ? tl_text("\n") : piece;
        tl_slice body = tl_piece_body(piece);
        digest += read_lines(tl_piece_end_line(&rest, piece, body), &ended);
        tl_piece_hold_rest(&rest, piece, body);
        digest += read_lines(body, &ended);
    }
    return digest;
}

/* Neither the pieces nor what the reader remembers from the first reading may change the second. */
static void fuzz(tl_slice input)
{
    tallis_error error;
    char *format = tl_slice_skip(&input, "!") ? fuzz_text(tl_slice_cut(&input, '\n')) : NULL;
    if (fuzz_passed(tl_log_reader_init(&reader, format, input.size % 3, &error), &error))
        expect(read_log(input, input.size) == read_log(input, 1 + input.size % 7));
    free(format);
}
