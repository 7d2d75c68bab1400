/* URLs. */
#include "fuzz/fuzz.h"
#include "route/settings.h"

static void fuzz(tl_slice input)
{
    char *url = fuzz_text(input);
    tl_settings settings;
    tallis_error error;
    if (fuzz_passed(tl_settings_read(&settings, url, &(tallis_options){0}, &error), &error)) {
        expect(settings.seed_count >= 1 && settings.seed_count <= TL_SEEDS_MAX);
        expect(settings.timeout > 0 && settings.flush_interval > 0 && settings.queue_limit > 0);
        expect(settings.database >= 0 && settings.prefix_size <= TL_PREFIX_MAX);
        for (size_t i = 0; i < settings.seed_count; i++)
            expect(tl_address_show(&settings.seeds[i]).text[0]);
    }
    tl_settings_free(&settings);
    free(url);
}
