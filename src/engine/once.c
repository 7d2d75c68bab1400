#include "engine/once.h"

#include <endian.h>
#include <stdlib.h>

#include "base/arguments.h"
#include "base/number.h"
#include "engine/expiring.h"

enum {
    DEFAULT_TTL_MS = 24 * 60 * 60 * 1000,
    RECORD_WEIGHT = 2,

    /* A batch is stored as one entry, all of which the server reads for a repeat. */
    BATCH_SIZE_MAX = 64
};

/* Fingerprints are stored, so their hash is fixed: it is the 64-bit FNV-1a. */
#define FNV_BASIS UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)

struct tl_once {
    uint64_t fingerprint;
    uint64_t key_hash;
    int64_t ttl_ms;
    bool *replayed;
    uint32_t last_key; /* the index in KEYS of its group's last */
    size_t size;
    char key[];
};

static uint64_t hash_more(uint64_t hash, const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * FNV_PRIME;
    return hash;
}

tallis_status tl_once_attach(tl_op *op, const tallis_once *given, const char *call,
                             tallis_error *error)
{
    if (!given)
        return TALLIS_OK;
    tallis_once once;
    tallis_status status = tl_options_read(&once, sizeof once, given, error);
    if (status == TALLIS_OK)
        status = tl_duration_check(once.ttl_ms, "the once key's ttl_ms", error);
    if (status != TALLIS_OK)
        return status;
    size_t size = once.key ? strnlen(once.key, TALLIS_ONCE_KEY_MAX + 1) : 0;
    if (size == 0)
        return tl_fail(error, TALLIS_INVALID, "the once key is missing or empty");
    if (size > TALLIS_ONCE_KEY_MAX)
        return tl_fail(error, TALLIS_INVALID, "the once key is over %d bytes", TALLIS_ONCE_KEY_MAX);

    op->once = malloc(sizeof *op->once + size);
    if (!op->once)
        return tl_fail_memory(error);
    *op->once = (tl_once){.fingerprint = FNV_BASIS,
                          .key_hash = hash_more(FNV_BASIS, once.key, size),
                          .ttl_ms = once.ttl_ms > 0 ? once.ttl_ms : DEFAULT_TTL_MS,
                          .replayed = once.replayed,
                          .size = size};
    memcpy(op->once->key, once.key, size);
    if (once.replayed)
        *once.replayed = false;
    op->weight += RECORD_WEIGHT;
    op->payload += size;
    tl_once_cover_bytes(op, tl_text(call));
    return TALLIS_OK;
}

void tl_once_cover_int(tl_op *op, int64_t argument)
{
    uint64_t bytes = htole64((uint64_t)argument);
    if (op->once)
        op->once->fingerprint = hash_more(op->once->fingerprint, &bytes, sizeof bytes);
}

void tl_once_cover_bytes(tl_op *op, tl_slice argument)
{
    tl_once_cover_int(op, (int64_t)argument.size);
    if (op->once)
        op->once->fingerprint = hash_more(op->once->fingerprint, argument.data, argument.size);
}

void tl_once_pass(tl_op *parent, tl_op *child)
{
    child->once = parent->once;
    parent->once = NULL;
    if (child->once)
        child->weight += RECORD_WEIGHT;
}

bool tl_once_fits(const tl_group *groups, size_t count, const tl_op *op)
{
    const tl_once *first = groups[0].first->once;
    if (!first || !op->once)
        return first == op->once;
    bool fits = count < BATCH_SIZE_MAX && first->ttl_ms == op->once->ttl_ms;
    for (size_t i = 0; fits && i < count; i++) {
        const tl_op *other = groups[i].first;
        fits = other->hash != op->hash || other->once->key_hash != op->once->key_hash;
    }
    return fits;
}

/* A call's name is SIZE:ONCE-KEY:NAME, where SIZE is that of the once key. An op whose key is only
 * a label has "@" for the second colon, to keep it apart from those on the key itself. */
static void pack_name(tl_buffer *out, const tl_op *op)
{
    const tl_once *once = op->once;
    tl_digits digits;
    tl_slice size = tl_int_format((int64_t)once->size, &digits);
    tl_slice name = tl_op_name(op);
    tl_pack_bytes_header(out, size.size + once->size + name.size + 2);
    tl_buffer_put(out, size);
    tl_buffer_put(out, tl_text(":"));
    tl_buffer_append(out, once->key, once->size);
    tl_buffer_append(out, op->kind->flags & TL_KEY_IS_LABEL ? "@" : ":", 1);
    tl_buffer_put(out, name);
}

/* Sends the names and the fingerprints as one string, which the server stores as it is. */
static void put_calls(const tl_group *groups, size_t count, tl_request *request)
{
    tl_buffer *calls = &request->name;
    tl_pack_array(calls, count);
    for (size_t i = 0; i < count; i++)
        pack_name(calls, groups[i].first);
    tl_pack_bytes_header(calls, count * sizeof(uint64_t));
    for (size_t i = 0; i < count; i++)
        tl_buffer_append(calls, &(uint64_t){htole64(groups[i].first->once->fingerprint)},
                         sizeof(uint64_t));
    tl_request_bulk(request, tl_buffer_slice(calls));
    request->args.failed |= calls->failed;
    tl_buffer_clear(calls);
}

static void pack_last_keys(const tl_group *groups, size_t count, tl_request *request)
{
    tl_pack_bytes_header(&request->args, (count + 1) * sizeof(uint32_t));
    for (size_t i = 0; i <= count; i++) {
        uint32_t last =
            i == 0 ? (uint32_t)request->shared_keys : groups[i - 1].first->once->last_key;
        tl_buffer_append(&request->args, &(uint32_t){htole32(last)}, sizeof last);
    }
}

void tl_once_encode(const tl_group *groups, size_t count, tl_request *request)
{
    for (size_t i = 0; i < count; i++) {
        groups[i].first->kind->encode(&groups[i], request);
        groups[i].first->once->last_key = (uint32_t)request->keys;
    }
    put_calls(groups, count, request);
    tl_pack_array(&request->args, 3);
    tl_pack_int(&request->args, groups[0].first->once->ttl_ms);
    tl_pack_int(&request->args, (int64_t)request->keys + 1);
    pack_last_keys(groups, count, request);
    tl_records_declare(request, groups[0].first, "once");
}

bool tl_once_decode(tl_op *op, tl_unpack *result)
{
    tl_unpack map = *result;
    if (tl_unpack_peek(&map) != TL_PACK_MAP || tl_unpack_map(&map) != 1 ||
        !tl_slice_is(tl_unpack_bytes(&map), "replayed"))
        return true;
    const tl_once *once = op->once;
    if (tl_unpack_peek(&map) != TL_PACK_BYTES) {
        bool broke_off = tl_unpack_bool(&map);
        tl_op_fail(op, broke_off ? TALLIS_OUTCOME_UNKNOWN : TALLIS_INVALID,
                   "the once key '%.*s' was first used on '%.*s' %s",
                   TL_SHOW_NAME(((tl_slice){once->key, once->size})), TL_SHOW_NAME(tl_op_name(op)),
                   broke_off ? "by a call that broke off, and may have been applied"
                             : "with other arguments; a different write needs its own key");
        return false;
    }
    *result = (tl_unpack){.rest = tl_unpack_bytes(&map)};
    op->replayed = true;
    if (once->replayed)
        *once->replayed = true;
    return true;
}

const char *tl_once_advice(const tl_op *op)
{
    if (op->once)
        return "; to settle it, repeat the call with the same once key";
    bool takes_once = op->kind->flags & TL_TAKES_ONCE && !op->takes_no_once;
    return takes_once ? "; with a once key, such a call is safe to repeat" : "";
}
