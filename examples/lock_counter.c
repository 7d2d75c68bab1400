/* Ten threads each read a number, add 1 and write it back. Under a lock, all ten additions land. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <tallis/tallis.h>

enum {
    THREADS = 10,
    DIGITS_MAX = 24,
    WAIT_MS = 60000
};

static bool add_one(void *context, tallis_bytes value, tallis_bytes *next)
{
    char *digits = context;
    long long number = value.data ? strtoll(value.data, NULL, 10) : 0;
    *next = (tallis_bytes){digits, (size_t)snprintf(digits, DIGITS_MAX, "%lld", number + 1)};
    return true;
}

static void *work(void *client)
{
    char digits[DIGITS_MAX];
    tallis_error error;
    if (tallis_lock_update(client, "example:total", WAIT_MS, NULL, "example:total", add_one, digits,
                           &error) != TALLIS_OK)
        fprintf(stderr, "%s\n", error.message);
    return NULL;
}

int main(void)
{
    tallis_client *client;
    tallis_error error;
    tallis_status status = tallis_open(&client, getenv("TALLIS_URL"), &error);
    if (status == TALLIS_OK)
        status = tallis_counter_reset(client, "example:total", NULL, &error);

    pthread_t threads[THREADS];
    int started = 0;
    while (status == TALLIS_OK && started < THREADS &&
           pthread_create(&threads[started], NULL, work, client) == 0)
        started++;
    while (started > 0)
        pthread_join(threads[--started], NULL);

    int64_t total = 0;
    if (status == TALLIS_OK)
        status = tallis_counter_get(client, "example:total", &total, &error);
    if (status == TALLIS_OK)
        printf("%d threads give %lld\n", THREADS, (long long)total);
    else
        fprintf(stderr, "%s\n", error.message);
    tallis_close(client, NULL);
    return total == THREADS ? EXIT_SUCCESS : EXIT_FAILURE;
}
