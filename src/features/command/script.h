/* A user's script, shared by the calls that run it. */
#ifndef TL_COMMAND_SCRIPT_H
#define TL_COMMAND_SCRIPT_H

#include <stdatomic.h>
#include <tallis/command.h>

enum {
    TL_SHA1_DIGITS = 40
};

struct tallis_script {
    atomic_size_t holders;

    /* Hints, which only save a round trip. */
    atomic_bool loaded;
    atomic_bool uncheckable; /* a server would not say whether it has the script */

    char sha1[TL_SHA1_DIGITS + 1];
    size_t size;
    char source[];
};

#endif
