/* An hour's stored fingerprints, and the placing of lines among them. The input's first byte is a
 * number of lines, each of the next is one line, and the rest is the record. */
#include "fuzz/fuzz.h"
#include "tools/import/import.h"

static tl_window window;

static void fill_window(tl_slice lines)
{
    window.judged = window.count = lines.size;
    window.run_count = 0;
    window.is_last = lines.size % 2 == 0;
    window.is_open = lines.size % 4 == 0;
    for (size_t i = 0; i < lines.size; i++) {
        uint8_t line = (uint8_t)lines.data[i];
        uint32_t hour = line >> 7;
        if (i == 0 || window.runs[window.run_count - 1].record != hour)
            window.runs[window.run_count++] = (tl_run){
                .order = tl_hour_order((tl_hour){0}), .start = (uint32_t)i, .record = hour};
        window.runs[window.run_count - 1].count++;
        window.fingerprints[i] = 1U + line;
        window.lines[i] = (tl_line_summary){.request = line, .step_s = (int8_t)(line % 2 * line)};
    }
}

static void check_plan(const tl_hour_record *records)
{
    tallis_error error;
    tl_plan plan;
    if (fuzz_passed(tl_plan_make(&window, records, 2, &plan, &error), &error)) {
        expect(plan.keep <= plan.end && plan.end <= window.count);
        int64_t placed = 0;
        for (size_t i = 0; i < plan.count; i++) {
            expect(plan.placements[i].from <= placed);
            placed = plan.placements[i].to;
        }
        expect(placed >= (int64_t)plan.end);
    }
    tl_plan_free(&plan);
}

static void fuzz(tl_slice input)
{
    if (input.size == 0 || (uint8_t)input.data[0] >= input.size)
        return;
    size_t lines = (uint8_t)input.data[0];
    fill_window((tl_slice){input.data + 1, lines});

    tl_hour_record records[2] = {0};
    tl_buffer_put(&records[0].stored, tl_slice_from(input, 1 + lines));
    if (tl_record_parse(&records[0]) == TALLIS_OK && records[0].count > 0) {
        const tl_thinning thinning = {records[0].segments->log, 0, INT64_MAX, 1 + lines % 8};
        tl_record_encode(&records[0], NULL, 0, &thinning, &records[1].stored);
        expect(tl_record_parse(&records[1]) == TALLIS_OK && records[1].count <= records[0].count);
        check_plan(records);
    }
    tl_record_free(&records[0]);
    tl_record_free(&records[1]);
}
