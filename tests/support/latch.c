#include "support/latch.h"

#include "support/common.h"

void test_latch_done(void *context, const tallis_error *error)
{
    test_latch *latch = context;
    if (error) {
        latch->error = *error;
        latch->failures++;
    }
    latch->calls++;
}

void test_latch_int(void *context, const tallis_error *error, int64_t value)
{
    test_latch *latch = context;
    latch->value = value;
    test_latch_done(latch, error);
}

tallis_status test_latch_wait(test_latch *latch, size_t calls)
{
    int64_t give_up_ms = test_now_ms() + TEST_PATIENCE_MS;
    while (latch->calls < calls) {
        if (test_now_ms() > give_up_ms)
            test_die("only %zu of %zu callbacks came", (size_t)latch->calls, calls);
        test_sleep_ms(1);
    }
    return latch->error.status;
}
