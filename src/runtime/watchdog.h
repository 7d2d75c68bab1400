/* The watchdog, which bounds the writes that closing must see through. On a slow link these need
 * distant deadlines, or further tries. Closing waits for them while servers answer, however long
 * that takes. After a whole timeout with no answer the watchdog *gives up*: it has every op fail as
 * if its deadline had passed, until nothing that it watches is left.
 *
 * All of this needs the client's mutex. */
#ifndef TL_RUNTIME_WATCHDOG_H
#define TL_RUNTIME_WATCHDOG_H

#include "runtime/timer.h"

/* These enclose a piece of work that is watched. */
void tl_watchdog_enter(tallis_client *client);
void tl_watchdog_leave(tallis_client *client);

/* If so, work that is watched must start no further try. The client is signalled when it does. */
bool tl_watchdog_has_given_up(const tallis_client *client);

/* For the runtime's other files. */

typedef struct tl_watchdog {
    tl_timer timer;
    size_t watched;
    bool is_started;
    bool has_given_up;
} tl_watchdog;

/* Until closing calls this, watched work has only its own deadlines. */
void tl_watchdog_start(tallis_client *client);

#endif
