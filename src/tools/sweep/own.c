/* Recognising Tallis's own keys, which no rule may change.
 *
 * Helper keys have telling names. A sequence, an event counter or a fenced key has a name that the
 * user chose, and shows only by the helper keys beside it. Clients with longer prefixes than ours
 * may share the server, so each likely start of a name is also tried as part of the prefix.
 */
#include "base/number.h"
#include "engine/kinds.h"
#include "engine/refusal.h"
#include "runtime/call.h"
#include "runtime/keys.h"
#include "tools/sweep/sweep.h"

enum {
    HELPERS = 0, /* the question */
    PREFIXES_MAX = 7
};

/* The helpers that mark a key. docs/keys.md has the layout. */
static const struct role {
    const char *name;
    bool of_events; /* its hash tag is the key's own text where that is possible */
    const char *tag_end;
} roles[] = {
    {"seq", false, "}"},        {"lock-guard", false, "}"},  {"events", true, "}"},
    {"events", true, "}.head"}, {"events-state", true, "}"}, {"events-log", true, "}"},
};

typedef struct helpers {
    bool cluster;
    tl_buffer names;
    size_t ends[PREFIXES_MAX * TL_COUNT(roles)];
    size_t count;
} helpers;

bool tl_own_name(tl_slice key, tl_slice name)
{
    if (tl_slice_skip(&name, TL_OWN_KEYS) || tl_slice_skip(&name, "lock:") ||
        tl_slice_has(key, ":" TL_OWN_KEYS) || tl_slice_has(key, ":lock:") ||
        tl_slice_has(key, TL_OWN_KEYS "limit:"))
        return true;

    /* Whatever their prefix, the other helpers have a hash tag after their role. */
    const char *own = memmem(key.data, key.size, TL_OWN_KEYS, strlen(TL_OWN_KEYS));
    return own && memchr(own, '{', key.size - (size_t)(own - key.data));
}

static void put_helper(tl_buffer *out, const struct role *role, tl_slice key, size_t prefix_size,
                       tl_slice slot_tag)
{
    tl_slice hashed = tl_slot_hashed_part(key);
    tl_buffer_append(out, key.data, prefix_size);
    tl_buffer_put(out, tl_text(TL_OWN_KEYS));
    tl_buffer_put(out, tl_text(role->name));
    tl_buffer_put(out, tl_text(":{"));
    tl_buffer_put(out, role->of_events && !tl_slice_has(hashed, "}") ? hashed : slot_tag);
    tl_buffer_put(out, tl_text(role->tag_end));
    if (!role->of_events || tl_slice_has(key, "}")) {
        tl_buffer_put(out, tl_text(":"));
        tl_buffer_append(out, key.data + prefix_size, key.size - prefix_size);
    }
}

static tl_slice helper_at(const helpers *list, size_t index)
{
    size_t start = index > 0 ? list->ends[index - 1] : 0;
    return (tl_slice){tl_buffer_slice(&list->names).data + start, list->ends[index] - start};
}

/* Names the helpers that the key would have. One in another Cluster slot cannot be a real one. */
static void list_helpers(helpers *list, const tl_visit *visit)
{
    tl_slice key = visit->key;
    tl_digits digits;
    tl_slice slot_tag = tl_int_format(tl_slot_tag(tl_slot_of(key)), &digits);
    size_t own_size = key.size - visit->name.size;
    list->count = list->names.size = 0;
    for (size_t size = own_size, tried = 0; size < key.size && tried < PREFIXES_MAX; size++) {
        if (size > own_size && !strchr(":/|._-", key.data[size - 1]))
            continue;
        tried++;
        for (size_t i = 0; i < TL_COUNT(roles); i++) {
            put_helper(&list->names, &roles[i], key, size, slot_tag);
            list->ends[list->count] = list->names.size;
            tl_slice helper = helper_at(list, list->count);
            if (list->cluster && tl_slot_of(helper) != tl_slot_of(visit->key))
                list->names.size -= helper.size;
            else
                list->count++;
        }
    }
}

/* The key itself is counted too, so the command is valid even with no helper. It also makes a node
 * that has only part of the slot refuse, where it would otherwise overlook a helper. */
static void ask(void *context, tl_buffer *out, const tl_visit *visit, unsigned question)
{
    (void)question;
    helpers *list = context;
    list_helpers(list, visit);
    tl_resp_array(out, 2 + list->count);
    tl_resp_bulk(out, tl_text("EXISTS"));
    tl_resp_bulk(out, visit->key);
    for (size_t i = 0; i < list->count; i++)
        tl_resp_bulk(out, helper_at(list, i));
}

static void encode_exists(const tl_group *group, tl_request *request)
{
    tl_buffer *out = tl_request_command(request, 2);
    tl_resp_bulk(out, tl_text("EXISTS"));
    tl_resp_bulk(out, group->first->key);
}

static const tl_kind exists_kind = {.size = sizeof(tl_reply_op),
                                    .feature = TL_FEATURE_TTL,
                                    .encode = encode_exists,
                                    .read = tl_read_and_keep,
                                    .release = tl_release_reply};

/* While a slot migrates, a helper may be on either node. The engine follows it there. */
static tallis_status look_on_both_nodes(tallis_client *client, helpers *list, tl_visit *visit,
                                        tallis_error *error)
{
    tallis_status status = TALLIS_OK;
    list_helpers(list, visit);
    for (size_t i = 0; i < list->count && status == TALLIS_OK; i++) {
        tl_reply_op *exists =
            tl_op_new_at(client, &exists_kind, helper_at(list, i), 0, &status, error);
        if (exists && (status = tl_call(&exists->op, error)) == TALLIS_OK &&
            tl_reply_int(exists->reply))
            visit->verdict = TL_SPARED_AS_OWN;
        tl_op_free((tl_op *)exists);
    }
    return status;
}

static tallis_status judge(tallis_client *client, helpers *list, tl_visit *visit,
                           tallis_error *error)
{
    const tl_reply *answer = visit->answers[HELPERS];
    if (!tl_reply_is_error(answer)) {
        visit->verdict = tl_reply_int(answer) > 1 ? TL_SPARED_AS_OWN : TL_VISIT_OPEN;
        return TALLIS_OK;
    }
    tl_slice text = tl_reply_text(answer);
    if (tl_refusal_of(text) == TL_REFUSAL_ASK || tl_slice_skip(&text, "TRYAGAIN"))
        return look_on_both_nodes(client, list, visit, error);
    return tl_visits_check((tl_visits){visit, 1}, TL_QUESTION(HELPERS), error);
}

/* A sharded database has slots too, though it is scanned as one server. */
static bool has_slots(const tallis_client *client)
{
    tl_map *map = tl_router_map(tl_client_router(client));
    bool has = tl_map_has_slots(map);
    tl_map_release(map);
    return has;
}

tallis_status tl_own_spare(tl_scan_connection *server, tl_visits visits, tallis_error *error)
{
    helpers list = {.cluster = has_slots(server->client)};
    tl_scan_renew_wait(server);
    tl_visits_ask(visits, TL_QUESTION(HELPERS), ask, &list, &server->link.connection->out);
    tallis_status status =
        tl_visits_read(visits, TL_QUESTION(HELPERS), &server->link, &server->wait, error);
    TL_EACH_OPEN (visit, visits) {
        if (status == TALLIS_OK)
            status = judge(server->client, &list, visit, error);
    }
    if (status == TALLIS_OK && list.names.failed)
        status = tl_fail_memory(error);
    tl_buffer_free(&list.names);
    return status;
}

typedef struct tables {
    const tallis_client *client;
    bool per_slot;
} tables;

static void ask_for_record(void *context, tl_buffer *out, const tl_visit *visit, unsigned question)
{
    (void)question;
    const tables *all = context;
    tl_buffer table = {0};
    tl_key_in_slot(&table, all->client, "counter-ttl", all->per_slot ? tl_slot_of(visit->key) : 0);
    tl_resp_array(out, 3);
    tl_resp_bulk(out, tl_text("HGET"));
    tl_resp_bulk(out, tl_buffer_slice(&table));
    tl_resp_bulk(out, visit->key);
    out->failed |= table.failed;
    tl_buffer_free(&table);
}

tallis_status tl_own_spare_counters(tl_scan_connection *server, tl_visits visits,
                                    tallis_error *error)
{
    tables all = {server->client, has_slots(server->client)};
    tl_scan_renew_wait(server);
    tl_visits_ask(visits, TL_QUESTION(HELPERS), ask_for_record, &all,
                  &server->link.connection->out);
    tallis_status status =
        tl_visits_read(visits, TL_QUESTION(HELPERS), &server->link, &server->wait, error);
    if (status == TALLIS_OK)
        status = tl_visits_check(visits, TL_QUESTION(HELPERS), error);
    TL_EACH_OPEN (visit, visits) {
        if (tl_reply_type_of(visit->answers[HELPERS]) == TL_REPLY_BYTES)
            visit->verdict = TL_SPARED_AS_OWN;
    }
    return status;
}
