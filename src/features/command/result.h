/* Replies as users see them. */
#ifndef TL_COMMAND_RESULT_H
#define TL_COMMAND_RESULT_H

#include <tallis/command.h>

#include "net/reply.h"

/* Shows `part`, which is `whole` or lies within it. The result takes over `whole`, unless it is
 * NULL for lack of memory. */
tallis_reply *tl_result_new(tl_reply *whole, const tl_reply *part);

#endif
