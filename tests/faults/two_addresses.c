/* Preloaded into a client, for which the name "both.test" then has both loopback addresses. */
#include <dlfcn.h>
#include <netdb.h>
#include <string.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                struct addrinfo **found)
{
    int (*real)(const char *, const char *, const struct addrinfo *, struct addrinfo **) =
        dlsym(RTLD_NEXT, "getaddrinfo");
    int is_ours = host && strcmp(host, "both.test") == 0 && !(hints->ai_flags & AI_NUMERICHOST);
    return real(is_ours ? NULL : host, port, hints, found);
}
