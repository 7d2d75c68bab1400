/* Preloaded into a server, whose clock is an hour ahead once its folder has a file named "jump". */
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int gettimeofday(struct timeval *restrict time, void *restrict zone)
{
    (void)zone;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    time->tv_sec = now.tv_sec + (access("jump", F_OK) == 0 ? 3600 : 0);
    time->tv_usec = now.tv_nsec / 1000;
    return 0;
}
