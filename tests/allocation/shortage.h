/* Makes the library's requests for memory, threads, descriptors and files fail on demand.
 *
 * The linker sends only the calls of our own objects here. Those inside hiredis, OpenSSL and the C
 * library are not reached.
 */
#ifndef TEST_ALLOCATION_SHORTAGE_H
#define TEST_ALLOCATION_SHORTAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Lets `granted` requests through, on whichever threads. The next fails, as do all that come in the
 * `lasting_ms` after it. */
void shortage_begin(int64_t granted, int64_t lasting_ms);

void shortage_end(void);

/* Where the first request to fail since shortage_begin() was made, as addr2line takes it. It is 0
 * if none has. */
uintptr_t shortage_place(void);

#endif
