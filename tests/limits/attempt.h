/* An attempt makes one call with an input of a given size, or other amount. */
#ifndef TEST_LIMITS_ATTEMPT_H
#define TEST_LIMITS_ATTEMPT_H

#include "support/driver.h"

typedef struct attempt {
    const char *what;
    tallis_status (*make)(tallis_client *client, int64_t amount, tallis_error *error);
} attempt;

/* Each list ends with a zeroed entry. */
extern const attempt size_attempts[], number_attempts[];

#endif
