#include "net/address.h"

#include <stdio.h>

bool tl_address_set(tl_address *address, tl_slice host, int64_t port)
{
    if (host.size == 0 || host.size >= sizeof address->host || memchr(host.data, 0, host.size) ||
        port < 1 || port > UINT16_MAX)
        return false;
    *address = (tl_address){.port = (uint16_t)port};
    memcpy(address->host, host.data, host.size);
    return true;
}

bool tl_address_equal(const tl_address *a, const tl_address *b)
{
    return a->port == b->port && strcmp(a->host, b->host) == 0;
}

tl_address_text tl_address_show(const tl_address *address)
{
    tl_address_text shown;
    if (address->port == 0)
        (void)snprintf(shown.text, sizeof shown.text, "%s", address->host);
    else if (strchr(address->host, ':'))
        (void)snprintf(shown.text, sizeof shown.text, "[%s]:%u", address->host, address->port);
    else
        (void)snprintf(shown.text, sizeof shown.text, "%s:%u", address->host, address->port);
    return shown;
}
