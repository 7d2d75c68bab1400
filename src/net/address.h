/* Where a server listens. */
#ifndef TL_NET_ADDRESS_H
#define TL_NET_ADDRESS_H

#include "base/bytes.h"

enum {
    TL_HOST_SIZE = 256
};

typedef struct tl_address {
    char host[TL_HOST_SIZE]; /* a name, an IP address without brackets, or a socket's path */
    uint16_t port;           /* 0 for a Unix socket */
} tl_address;

typedef struct tl_address_text {
    char text[TL_HOST_SIZE + sizeof "[]:65535"];
} tl_address_text;

/* Returns false if the host is empty, too long or holds a NUL, or the port is not 1 to 65535. */
bool tl_address_set(tl_address *address, tl_slice host, int64_t port);

bool tl_address_equal(const tl_address *a, const tl_address *b);

/* For messages: tl_address_show(address).text lasts until the end of the statement. */
tl_address_text tl_address_show(const tl_address *address);

#endif
