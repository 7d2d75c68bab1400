/* Percent-decoding a part of a URL. */
#ifndef TL_ROUTE_PERCENT_H
#define TL_ROUTE_PERCENT_H

#include "base/error.h"

/* Replaces *field with the decoded text, or with NULL if that is empty. The caller frees it even
 * after a failure, whose message names the part as `what` and does not quote it. */
tallis_status tl_percent_decode(char **field, tl_slice text, const char *what, tallis_error *error);

#endif
