#include "engine/request.h"

#include "base/number.h"
#include "engine/pack.h"
#include "route/slot.h"

void tl_own_key(tl_buffer *out, tl_slice prefix, const char *role, uint16_t slot)
{
    tl_digits digits;
    tl_buffer_put(out, prefix);
    tl_buffer_put(out, tl_text(TL_OWN_KEYS));
    tl_buffer_put(out, tl_text(role));
    tl_buffer_put(out, tl_text(":{"));
    tl_buffer_put(out, tl_int_format(tl_slot_tag(slot), &digits));
    tl_buffer_put(out, tl_text("}"));
}

void tl_request_named_key(tl_request *request)
{
    tl_request_key(request, tl_buffer_slice(&request->name));
    request->resp.failed |= request->name.failed;
    tl_buffer_clear(&request->name);
}

void tl_request_pack_stamp(tl_request *request)
{
    tl_digits digits;
    tl_slice id = {request->server->history, strnlen(request->server->history, 8)};
    tl_slice evicted = tl_int_format(request->server->evicted_keys, &digits);
    tl_pack_bytes_header(&request->args, id.size + 1 + evicted.size);
    tl_buffer_put(&request->args, id);
    tl_buffer_put(&request->args, tl_text(":"));
    tl_buffer_put(&request->args, evicted);
}

void tl_request_clear(tl_request *request)
{
    tl_buffer_clear(&request->resp);
    tl_buffer_clear(&request->args);
    tl_buffer_clear(&request->bulks);
    request->keys = request->shared_keys = request->commands = request->bulk_count = 0;
    request->watches_deadline = false;
}

void tl_request_free(tl_request *request)
{
    tl_buffer_free(&request->resp);
    tl_buffer_free(&request->args);
    tl_buffer_free(&request->bulks);
    tl_buffer_free(&request->name);
}
