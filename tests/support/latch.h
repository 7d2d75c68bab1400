/* Waiting for callbacks. A latch starts zeroed, and is itself the context of the callbacks here. */
#ifndef TEST_SUPPORT_LATCH_H
#define TEST_SUPPORT_LATCH_H

#include <stdatomic.h>

#include <tallis/common.h>

typedef struct test_latch {
    atomic_size_t calls;
    atomic_size_t failures;
    tallis_error error; /* the latest failure; read it after waiting */
    int64_t value;      /* the latest value; likewise */
} test_latch;

tallis_done_fn test_latch_done;
tallis_int_fn test_latch_int;

/* Waits until there have been `calls` in all, and gives the status of the latest failure, if any.
 */
tallis_status test_latch_wait(test_latch *latch, size_t calls);

#endif
