#include "route/link.h"

#include <stdio.h>

#include "net/resp.h"

/* A server that refuses new credentials may only not have heard of them yet. */
#define LOGIN_PAUSE TL_SECOND

/* The replies to a greeting. Those to commands that were not sent are NULL. */
enum {
    AUTH,
    HELLO,
    SELECT,
    WAIT,
    TWO_SLOTS,
    INSPECTION,
    GREETING_REPLIES = INSPECTION + TL_INSPECTION_REPLIES
};

tallis_status tl_link_refusal(const tl_reply *reply, const char *command, tallis_error *error)
{
    tl_slice text = tl_reply_text(reply);
    tl_slice rest = text;
    tl_slice code = tl_slice_cut(&rest, ' ');
    if (tl_slice_is(code, "NOAUTH"))
        return tl_fail(error, TALLIS_DENIED, "it needs a password, and none was given (NOAUTH)");
    if (tl_slice_is(code, "NOPERM") || tl_slice_is(code, "DENIED"))
        return tl_fail(error, TALLIS_DENIED, "it denies %s: %s", command, text.data);
    bool lasting = tl_slice_is(code, "ERR") && !tl_slice_has(text, "max number of clients");
    return tl_fail(error, lasting ? TALLIS_SERVER_ERROR : TALLIS_UNAVAILABLE, "it refused %s: %s",
                   command, text.data);
}

/* The reply is never quoted, since a server that does not know AUTH repeats its arguments. */
static tallis_status check_login(const tl_reply *reply, tallis_error *error)
{
    tl_slice text = tl_reply_text(reply);
    if (!tl_reply_is_error(reply) || tl_slice_has(text, "without any password configured"))
        return TALLIS_OK;
    if (tl_slice_has(text, "max number of clients"))
        return tl_fail(error, TALLIS_UNAVAILABLE, "it has reached its maxclients");
    return tl_fail(error, TALLIS_DENIED, "authentication failed: wrong user or password%s",
                   tl_slice_skip(&text, "WRONGPASS") ? " (WRONGPASS)" : "");
}

static tallis_status check_role(const tl_facts *facts, tl_role role, tallis_error *error)
{
    if (facts->sentinel && role != TL_ROLE_SENTINEL)
        return tl_fail(error, TALLIS_INVALID,
                       "it is a Sentinel, so the URL must be redis+sentinel://host:port/NAME");
    if (role == TL_ROLE_SENTINEL)
        return facts->sentinel ? TALLIS_OK : tl_fail(error, TALLIS_INVALID, "it is not a Sentinel");
    if (!tl_facts_reach_version(facts, 6, 2))
        return tl_fail(error, TALLIS_SERVER_ERROR, "it runs version %s, and Tallis needs 6.2",
                       facts->version);
    bool seed = role == TL_ROLE_SEED || role == TL_ROLE_FIRST_SEED;
    if (!facts->primary && role != TL_ROLE_DATA && !(facts->cluster && seed))
        return tl_fail(error, TALLIS_NOT_FOUND, "it is a read-only replica, not a primary");
    return TALLIS_OK;
}

static tallis_status read_greeting(tl_facts *facts, tl_reply *const *replies, tl_role role,
                                   tl_time asked_at, tallis_error *error)
{
    tallis_status status = check_login(replies[AUTH], error);
    if (status != TALLIS_OK)
        return status;
    if (tl_reply_is_error(replies[HELLO]))
        return tl_link_refusal(replies[HELLO], "HELLO", error);
    tl_facts_read_hello(facts, replies[HELLO]);
    status = check_role(facts, role, error);
    if (status != TALLIS_OK || role == TL_ROLE_SENTINEL)
        return status;
    if (tl_reply_is_error(replies[SELECT]))
        return tl_link_refusal(replies[SELECT], "SELECT", error);

    /* WAIT shows a server that is still loading, and counts the replicas that are up to date. */
    if (tl_reply_is_error(replies[WAIT]))
        status = tl_link_refusal(replies[WAIT], "WAIT", error);
    if (status == TALLIS_UNAVAILABLE)
        return status;
    facts->allows_wait = status == TALLIS_OK;
    facts->lacks_wait = status == TALLIS_SERVER_ERROR && facts->primary;
    facts->sharded =
        !facts->cluster && tl_slice_has(tl_reply_text(replies[TWO_SLOTS]), "CROSSSLOT");
    facts->replicas = (unsigned)tl_reply_int(replies[WAIT]);
    if (!tl_facts_read(facts, replies + INSPECTION, asked_at))
        return tl_link_refusal(replies[INSPECTION], "TIME", error);
    return TALLIS_OK;
}

/* Nothing that a sharded database says of itself tells it from a plain server, so it is given an
 * empty script with keys in two slots. A prefix that is a hash tag puts these in one, like all the
 * client's keys, and then the shards do not matter. The script's flag lets it through while writes
 * are paused, so that a new client can still read. Redis 6.2 rejects the flag, which also shows
 * that the keys were accepted. */
static void write_two_slots(tl_buffer *out, const tl_settings *settings)
{
    char keys[2][TL_PREFIX_MAX + sizeof TL_OWN_KEYS "probe:{0}"];
    for (int i = 0; i < 2; i++)
        (void)snprintf(keys[i], sizeof keys[i], "%s" TL_OWN_KEYS "probe:{%d}", settings->prefix, i);
    TL_RESP_COMMAND(out, "EVAL", "#!lua flags=no-writes\nreturn 0", "2", keys[0], keys[1]);
}

/* Logs in with `auth`, which may be empty, and learns the facts, in one round trip. */
static tallis_status greet(tl_link *link, const tl_settings *settings, tl_slice auth, tl_role role,
                           const tl_patience *patience, tallis_error *error)
{
    bool data = role != TL_ROLE_SENTINEL;
    bool asked[GREETING_REPLIES];
    for (size_t i = 0; i < GREETING_REPLIES; i++)
        asked[i] = data;
    asked[AUTH] = auth.size > 0;
    asked[HELLO] = true;
    asked[SELECT] = data && settings->database != 0;
    asked[TWO_SLOTS] = role == TL_ROLE_FIRST_SEED;

    tl_buffer *out = &link->connection->out;
    tl_buffer_put(out, auth);
    TL_RESP_COMMAND(out, "HELLO", "2");
    if (asked[SELECT]) {
        tl_resp_array(out, 2);
        tl_resp_bulk(out, tl_text("SELECT"));
        tl_resp_int(out, settings->database);
    }
    if (data) {
        TL_RESP_COMMAND(out, "WAIT", "0", "0");
        if (asked[TWO_SLOTS])
            write_two_slots(out, settings);
        tl_facts_ask(out, true);
    }

    tl_time asked_at = tl_now();
    tl_reply *replies[GREETING_REPLIES] = {0};
    tallis_status status = TALLIS_OK;
    for (size_t i = 0; i < GREETING_REPLIES && status == TALLIS_OK; i++)
        status = tl_connection_exchange(link->connection, &replies[i], asked[i], patience, error);
    link->facts = (tl_facts){.round_trip = tl_now() - asked_at};

    /* A server that turns a client away says why, and then hangs up. */
    if (status == TALLIS_OK || tl_reply_is_error(replies[AUTH]) ||
        tl_reply_is_error(replies[HELLO]))
        status = read_greeting(&link->facts, replies, role, asked_at, error);
    else if (!settings->tls && link->address.port != 0 && link->connection->hung_up &&
             link->connection->activity == 0)
        tl_error_set(error, status, "%s (a server that needs TLS has a rediss:// URL)",
                     error->message);
    tl_replies_free(replies, GREETING_REPLIES);
    return status;
}

/* Without INFO, ROLE lists the replicas. Without that too, the only way to find one that is a
 * little behind is to wait for it. */
static tallis_status count_replicas(tl_link *link, const tl_settings *settings,
                                    const tl_patience *patience, tallis_error *error)
{
    tl_facts *facts = &link->facts;
    if (!settings->waits_for_replica || !facts->primary || !facts->allows_wait ||
        facts->allows_info)
        return TALLIS_OK;
    tallis_status status = TALLIS_OK;
    tl_reply *role = NULL;
    tl_reply *waited = NULL;
    if (facts->replicas == 0) {
        TL_RESP_COMMAND(&link->connection->out, "ROLE");
        status = tl_connection_exchange(link->connection, &role, 1, patience, error);
        facts->replicas = (unsigned)tl_reply_count(tl_reply_at(role, 2));
    }
    if (tl_reply_is_error(role)) {
        tl_patience longer = {patience->deadline, patience->silence + TL_SECOND, patience->cancel};
        TL_RESP_COMMAND(&link->connection->out, "WAIT", "1", "100");
        status = tl_connection_exchange(link->connection, &waited, 1, &longer, error);
        facts->replicas = (unsigned)tl_reply_int(waited);
    }
    facts->listed_replicas = facts->replicas;
    tl_reply_free(role);
    tl_reply_free(waited);
    return status;
}

/* Sentinel and Cluster announce nodes by IP address, while certificates carry names. A node that
 * the URL does not list may therefore show a certificate for the URL's first host. */
static tl_tls_peer tls_peer(const tl_dialer *dialer, const tl_address *address)
{
    const tl_settings *settings = dialer->settings;
    tl_tls_peer peer = {dialer->tls, settings->sni ? settings->sni : address->host, NULL};
    bool listed = settings->sni != NULL;
    for (size_t i = 0; i < settings->seed_count; i++)
        listed = listed || tl_address_equal(&settings->seeds[i], address);
    if (!listed)
        peer.alias = settings->seeds[0].host;
    return peer;
}

void tl_keep_failure(tallis_error *kept, const tallis_error *failure)
{
    if (kept->status == TALLIS_OK || kept->status == TALLIS_NOT_FOUND ||
        (tl_dial_may_recover(kept->status) && failure->status != TALLIS_NOT_FOUND))
        *kept = *failure;
}

static tallis_status write_auth(tl_buffer *auth, tl_link *link, const tl_dialer *dialer,
                                tl_role role, tallis_error *error)
{
    const tl_credentials *sentinel = &dialer->settings->sentinel_login;
    tallis_status status = TALLIS_OK;
    if (role == TL_ROLE_SENTINEL)
        tl_auth_write(auth, sentinel->user, sentinel->password);
    else
        status = tl_login_write_fresh(dialer->login, auth, &link->login_version, error);
    link->login = role != TL_ROLE_SENTINEL ? dialer->login : NULL;
    return auth->failed ? tl_fail_memory(error) : status;
}

tallis_status tl_link_open(tl_link *link, const tl_dialer *dialer, const tl_address *address,
                           tl_role role, const tl_patience *patience, tallis_error *error)
{
    *link = (tl_link){.address = *address};
    tl_tls_peer peer = tls_peer(dialer, address);
    tallis_error kept = {0};
    tl_endpoints endpoints = {0};
    tl_buffer auth = {0};
    if (write_auth(&auth, link, dialer, role, &kept) == TALLIS_OK)
        tl_resolve(address, patience, &endpoints, &kept);

    for (size_t i = 0; i < endpoints.count && kept.status != TALLIS_CANCELLED; i++) {
        /* Only the last address gets more than the usual patience. */
        tl_patience each = *patience;
        if (i + 1 < endpoints.count)
            each.silence = TL_MIN(each.silence, dialer->settings->patience);
        tallis_error failure;
        if (tl_connection_open(&link->connection, &endpoints.items[i], dialer->tls ? &peer : NULL,
                               &each, &failure) == TALLIS_OK &&
            greet(link, dialer->settings, tl_buffer_slice(&auth), role, &each, &failure) ==
                TALLIS_OK &&
            count_replicas(link, dialer->settings, &each, &failure) == TALLIS_OK)
            break;
        tl_link_close(link);
        tl_keep_failure(&kept, &failure);
    }
    tl_buffer_free(&auth);
    if (link->connection)
        return TALLIS_OK;
    return tl_fail(error, kept.status, "cannot connect to %s%s: %s",
                   role == TL_ROLE_SENTINEL ? "the Sentinel at " : "",
                   tl_address_show(address).text, kept.message);
}

void tl_link_close(tl_link *link)
{
    tl_connection_close(link->connection);
    link->connection = NULL;
}

tallis_status tl_link_exchange(tl_link *link, tl_reply **replies, size_t count,
                               const tl_patience *patience, tallis_error *error)
{
    tallis_error cause;
    tallis_status status =
        tl_connection_exchange(link->connection, replies, count, patience, &cause);
    if (status != TALLIS_OK)
        return tl_fail(error, status, "%s: %s", tl_address_show(&link->address).text,
                       cause.message);
    return TALLIS_OK;
}

tl_time tl_link_login_due(const tl_link *link)
{
    return link->login && link->login_version < link->login->version ? link->log_in_at : TL_NEVER;
}

void tl_link_write_login(tl_link *link)
{
    link->login_version = tl_login_write(link->login, &link->connection->out);
}

bool tl_link_read_login(tl_link *link, const tl_reply *reply)
{
    if (!tl_reply_is_error(reply))
        return true;
    link->login_version = 0;
    link->log_in_at = tl_now() + LOGIN_PAUSE;
    return false;
}

tallis_status tl_link_renew_login(tl_link *link, const tl_patience *patience, tallis_error *error)
{
    if (tl_now() < tl_link_login_due(link))
        return TALLIS_OK;
    tl_reply *reply = NULL;
    tl_link_write_login(link);
    tallis_status status = tl_connection_exchange(link->connection, &reply, 1, patience, error);
    tl_link_read_login(link, reply);
    tl_reply_free(reply);
    return status;
}

/* HELLO's map arrives as loose replies, so a PING marks where it ends. */
tallis_status tl_link_prepare_to_subscribe(tl_link *link, const tl_patience *patience,
                                           tallis_error *error)
{
    link->connection->may_get_resp3 = true;
    TL_RESP_COMMAND(&link->connection->out, "HELLO", "3");
    TL_RESP_COMMAND(&link->connection->out, "PING");
    tallis_status status = TALLIS_OK;
    for (bool first = true, ended = false; status == TALLIS_OK && !ended; first = false) {
        tl_reply *reply = NULL;
        status = tl_link_exchange(link, &reply, 1, patience, error);
        ended = tl_slice_is(tl_reply_text(reply), "PONG") || (!first && tl_reply_is_error(reply));
        tl_reply_free(reply);
    }
    return status;
}
