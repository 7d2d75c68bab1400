/* One line of an access log in Common or Combined Log Format. */
#ifndef TL_VISITS_LOGLINE_H
#define TL_VISITS_LOGLINE_H

#include "features/visits/when.h"

typedef struct tl_logline {
    tl_slice client;
    int64_t time_s;
} tl_logline;

/* Reads a line as far as the bracket that closes its time. Nothing after that affects the result,
 * so a line that was cut short reads as the whole line would, or not at all. */
bool tl_logline_parse(tl_log_clock *clock, tl_slice line, tl_logline *out);

#endif
