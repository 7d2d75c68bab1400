#include "engine/keys.h"

#include "base/number.h"
#include "engine/client.h"

void tl_key_named(tl_buffer *out, const tallis_client *client, tl_slice name)
{
    const tl_settings *settings = tl_client_settings(client);
    tl_buffer_append(out, settings->prefix, settings->prefix_size);
    tl_buffer_put(out, name);
}

void tl_key_in_slot(tl_buffer *out, const tallis_client *client, const char *role, uint16_t slot)
{
    tl_digits digits;
    tl_key_named(out, client, tl_text(TL_OWN_KEYS));
    tl_buffer_put(out, tl_text(role));
    tl_buffer_put(out, tl_text(":{"));
    tl_buffer_put(out, tl_int_format(tl_slot_tag(slot), &digits));
    tl_buffer_put(out, tl_text("}"));
}

void tl_key_beside(tl_buffer *out, const tallis_client *client, const char *role, tl_slice key)
{
    tl_key_in_slot(out, client, role, tl_slot_of(key));
    tl_buffer_put(out, tl_text(":"));
    tl_slice_skip(&key, tl_client_settings(client)->prefix);
    tl_buffer_put(out, key);
}

void tl_glob_put_literal(tl_buffer *out, tl_slice text)
{
    for (const char *at = text.data; at < text.data + text.size; at++) {
        if (strchr("*?[]\\", *at))
            tl_buffer_put(out, tl_text("\\"));
        tl_buffer_append(out, at, 1);
    }
}
