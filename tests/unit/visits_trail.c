/* Fingerprints are stored, so a later release has to compute the same ones. */
#include "support/check.h"

#include <stdlib.h>

#include "features/visits/hour.h"
#include "features/visits/ledger.h"

static const char line[] = "1.2.3.4 - - [17/May/2015:10:05:03 +0000] \"GET / HTTP/1.1\" 200 5";

static void add_lines(tl_trail *trail, size_t count)
{
    for (size_t i = 0; i < count; i++)
        tl_trail_add(trail, tl_text(line), 7, 1431857103);
}

static void free_trail(tl_trail *trail)
{
    tl_buffer_free(&trail->marks);
    free(trail);
}

static void the_stored_form_does_not_change(void **state)
{
    (void)state;
    tl_trail *trail = test_alloc(1, sizeof *trail);
    add_lines(trail, 5000);
    tl_verdict verdict = tl_ledger_judge(&(tl_ledger){0}, trail);
    verdict.span.cursor = tl_hour_order((tl_hour){16572, 600, 120});
    assert_string_equal(tl_span_show(&verdict.span).text,
                        "0 0 5000 58278098356052976 0 1 278069510744");
    assert_int_equal(trail->family, UINT64_C(0x178b05d080def4b6));
    assert_int_equal(trail->marks.size, 2161 * TL_MARK_SIZE);
    assert_memory_equal(trail->marks.data + trail->marks.size - TL_MARK_SIZE, "\x00\xcf\x26\xb2",
                        TL_MARK_SIZE);
    free_trail(trail);
}

static void marks_stay_within_reach_of_any_position(void **state)
{
    (void)state;
    tl_trail *trail = test_alloc(1, sizeof *trail);
    for (size_t count = 1; tl_trail_end(trail) < (int64_t)test_size(300000, 70000000);
         count = TL_MIN(count + count / 16 + 1, (size_t)TL_WINDOW_LINES)) {
        add_lines(trail, count);
        int64_t end = tl_trail_end(trail);
        assert_int_equal(tl_trail_marks(trail, end).size, trail->marks.size);
        int64_t last = tl_trail_agrees(trail, tl_buffer_slice(&trail->marks), end);
        assert_in_range(end - last, 0, end <= 1024 ? 0 : TL_MIN(end / 512, TL_WINDOW_LINES / 4));
        tl_trail_advance(trail, count);
    }
    free_trail(trail);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_stored_form_does_not_change),
        cmocka_unit_test(marks_stay_within_reach_of_any_position),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
