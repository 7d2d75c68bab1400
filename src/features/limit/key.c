#include "features/limit/key.h"

#include "base/arguments.h"
#include "engine/client.h"
#include "engine/keys.h"

void *tl_limit_op_new(tallis_client *client, const tl_kind *kind, const char *name, size_t extra,
                      tallis_status *status, tallis_error *error)
{
    tl_slice checked;
    *status = tl_client_check(client, error);
    if (*status == TALLIS_OK)
        *status = tl_name_check(name, &checked, error);
    if (*status != TALLIS_OK)
        return NULL;

    tl_buffer key = {0};
    tl_key_named(&key, client, tl_text(TL_OWN_KEYS "limit:"));
    tl_buffer_put(&key, checked);
    void *op = NULL;
    if (key.failed)
        *status = tl_fail_memory(error);
    else
        op = tl_op_new_at(client, kind, tl_buffer_slice(&key), extra, status, error);
    tl_buffer_free(&key);
    return op;
}
