#include "engine/core/sleepers.h"

enum {
    ROW_SIZE = 32,
    FIRST_PLACE = TL_FINISHED + 1
};

/* Places are given in turn, so the callers of one batch share few rows. Two that come to share a
 * place only wake each other in vain. */
void tl_sleepers_join(tl_sleepers *sleepers, atomic_uint *progress)
{
    if (*progress == TL_FINISHED)
        return;
    unsigned place = sleepers->tickets++ % (TL_SLEEPER_ROWS * ROW_SIZE);
    atomic_compare_exchange_strong(progress, &(unsigned){TL_PENDING}, FIRST_PLACE + place);

    atomic_uint *alarm = &sleepers->alarms[place / ROW_SIZE];
    for (unsigned seen = *alarm; *progress != TL_FINISHED; seen = *alarm)
        tl_futex_wait_as(alarm, seen, 1U << place % ROW_SIZE, TL_NEVER);
}

void tl_sleepers_finish(tl_sleepers *sleepers, atomic_uint *progress)
{
    unsigned before = atomic_exchange(progress, TL_FINISHED);
    if (before == TL_PENDING)
        return;
    unsigned place = before - FIRST_PLACE;
    sleepers->due[place / ROW_SIZE] |= 1U << place % ROW_SIZE;
    sleepers->due_rows |= 1U << place / ROW_SIZE;
}

void tl_sleepers_wake(tl_sleepers *sleepers)
{
    for (; sleepers->due_rows != 0; sleepers->due_rows &= sleepers->due_rows - 1) {
        int row = __builtin_ctz(sleepers->due_rows);
        sleepers->alarms[row]++;
        tl_futex_wake_among(&sleepers->alarms[row], sleepers->due[row]);
        sleepers->due[row] = 0;
    }
}
