#include "engine/request.h"

#include "engine/keys.h"

void tl_request_named_key(tl_request *request)
{
    tl_request_key(request, tl_buffer_slice(&request->name));
    request->resp.failed |= request->name.failed;
    tl_buffer_clear(&request->name);
}

void tl_request_key_beside(tl_request *request, const tallis_client *client, const char *role,
                           tl_slice key)
{
    tl_key_beside(&request->name, client, role, key);
    tl_request_named_key(request);
}

void tl_request_clear(tl_request *request)
{
    tl_buffer_clear(&request->resp);
    tl_buffer_clear(&request->args);
    request->keys = request->commands = 0;
}

void tl_request_free(tl_request *request)
{
    tl_buffer_free(&request->resp);
    tl_buffer_free(&request->args);
    tl_buffer_free(&request->name);
}
