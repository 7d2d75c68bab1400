/* Durations. */
#include <inttypes.h>

#include "base/clock.h"
#include "fuzz/fuzz.h"

static void fuzz(tl_slice input)
{
    char *text = fuzz_text(input);
    int64_t duration_ms = -1, again_ms = -1;
    tallis_error error;
    if (fuzz_passed(tallis_duration_parse(text, &duration_ms, &error), &error)) {
        char plain[32];
        snprintf(plain, sizeof plain, "%" PRId64 "ms", duration_ms);
        expect(duration_ms >= 0 && duration_ms <= TL_DURATION_MAX_MS);
        expect(tallis_duration_parse(plain, &again_ms, NULL) == TALLIS_OK);
        expect(again_ms == duration_ms);
    }
    free(text);
}
