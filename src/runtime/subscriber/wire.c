/* What is said on a receiver: subscriptions and their answers, messages, and signs of life. */
#include "net/resp.h"
#include "route/cluster.h"
#include "runtime/subscriber/state.h"

/* In RESP2, key tracking reports with plain messages on this channel. */
#define TRACKING_CHANNEL "__redis__:invalidate"

/* The first two are both a command and the first word of its answer. */
static const struct {
    const char *subscribe;
    const char *unsubscribe;
    const char *message;
} words[TL_CHANNEL_KINDS] = {
    [TL_CHANNEL_PLAIN] = {"subscribe", "unsubscribe", "message"},
    [TL_CHANNEL_PATTERN] = {"psubscribe", "punsubscribe", "pmessage"},
    [TL_CHANNEL_SHARDED] = {"ssubscribe", "sunsubscribe", "smessage"},
    [TL_CHANNEL_KEYS] = {"subscribe", "unsubscribe", "invalidate"},
};

static const char *command_of(const tl_binding *binding)
{
    tl_channel_kind kind = binding->channel->kind;
    return binding->leaving ? words[kind].unsubscribe : words[kind].subscribe;
}

static tl_slice operand_of(const tl_binding *binding)
{
    const tl_channel *channel = binding->channel;
    return channel->kind == TL_CHANNEL_KEYS ? tl_text(TRACKING_CHANNEL) : channel->name;
}

static bool is_owed_reply(const tl_receiver *receiver)
{
    return receiver->bindings[TL_BINDING_ASKED] || receiver->pinged;
}

/* A command names one channel, so that an error is known to be that channel's. */
static void ask(tl_subscriber *subscriber, tl_receiver *receiver, tl_binding *binding)
{
    if (binding->channel->kind == TL_CHANNEL_SHARDED &&
        !tl_facts_reach_version(&receiver->link.facts, 7, 0)) {
        tallis_error cause;
        tl_error_set(&cause, TALLIS_SERVER_ERROR, "sharded channels need Redis 7, and %s runs %s",
                     tl_address_show(&receiver->address).text, receiver->link.facts.version);
        tl_binding_failed(subscriber, binding, &cause);
        return;
    }
    if (!is_owed_reply(receiver))
        receiver->silent_since = subscriber->now;
    binding->asked_for = subscriber->last_serial;
    binding->leaving = !binding->channel->subscriptions;
    if (binding->leaving)
        binding->heard = false;
    tl_binding_set_phase(binding, TL_BINDING_ASKED);

    tl_buffer *out = &receiver->link.connection->out;
    tl_resp_array(out, 2);
    tl_resp_bulk(out, tl_text(command_of(binding)));
    tl_resp_bulk(out, operand_of(binding));
}

/* Giving up on a receiver loses messages, so a server gets twice the usual patience to answer. */
static tallis_status check_life(tl_subscriber *subscriber, tl_receiver *receiver,
                                tallis_error *error)
{
    if (!is_owed_reply(receiver) && receiver->binding_count == 0)
        return TALLIS_OK;
    tl_time patience = tl_client_settings(subscriber->client)->patience;
    if (!is_owed_reply(receiver) && subscriber->now >= receiver->silent_since + patience) {
        TL_RESP_COMMAND(&receiver->link.connection->out, "PING");
        receiver->pinged = true;
        receiver->silent_since = subscriber->now;
    }
    tl_time due = receiver->silent_since + (is_owed_reply(receiver) ? 2 * patience : patience);
    if (subscriber->now >= due)
        return tl_fail(error, TALLIS_UNAVAILABLE, "it has stopped answering");
    tl_subscriber_wake_at(subscriber, due);
    return TALLIS_OK;
}

/* The AUTH takes the place of a ping, and so waits until no reply is owed. */
static void log_in_if_due(tl_subscriber *subscriber, tl_receiver *receiver)
{
    tl_time due = tl_link_login_due(&receiver->link);
    if (subscriber->now < due) {
        tl_subscriber_wake_at(subscriber, due);
    } else if (!is_owed_reply(receiver)) {
        tl_link_write_login(&receiver->link);
        receiver->pinged = receiver->logging_in = true;
        receiver->silent_since = subscriber->now;
    }
}

tallis_status tl_receiver_send(tl_subscriber *subscriber, tl_receiver *receiver,
                               tallis_error *error)
{
    log_in_if_due(subscriber, receiver);
    while (receiver->bindings[TL_BINDING_QUEUED])
        ask(subscriber, receiver, receiver->bindings[TL_BINDING_QUEUED]);
    tallis_status status = check_life(subscriber, receiver, error);
    return status == TALLIS_OK ? tl_connection_flush(receiver->link.connection, error) : status;
}

static tl_slice word_at(const tl_reply *reply, size_t index)
{
    return tl_reply_text(tl_reply_at(reply, index));
}

static tl_binding *find_binding(const tl_subscriber *subscriber, const tl_receiver *receiver,
                                tl_channel_kind kind, tl_slice name)
{
    return tl_channel_binding(tl_channel_find(subscriber, kind, name), receiver);
}

static void deliver(const tl_channel *channel, tl_slice name, tl_slice payload)
{
    for (tl_subscription *each = channel->subscriptions; each != channel->unconfirmed;
         each = each->next)
        tl_subscription_deliver(each, name, payload);
}

/* `keys` is no array when the database has been flushed. */
static void take_changed_keys(const tl_subscriber *subscriber, const tl_receiver *receiver,
                              const tl_reply *keys)
{
    const tl_binding *binding =
        find_binding(subscriber, receiver, TL_CHANNEL_KEYS, receiver->tracked);
    if (!binding || !binding->heard)
        return;
    if (tl_reply_type_of(keys) != TL_REPLY_ARRAY && binding->channel->live)
        tl_channel_announce_gap(binding->channel);
    for (size_t i = 0; i < tl_reply_count(keys); i++)
        deliver(binding->channel, word_at(keys, i), tl_text(""));
}

/* Returns false if the reply is not a message. */
static bool take_message(const tl_subscriber *subscriber, const tl_receiver *receiver,
                         const tl_reply *reply)
{
    tl_slice word = word_at(reply, 0);
    tl_channel_kind kind = TL_CHANNEL_PLAIN;
    while (!tl_slice_is(word, words[kind].message)) {
        if (kind++ == TL_CHANNEL_KEYS)
            return false;
    }
    if (receiver->tracked.data) {
        take_changed_keys(subscriber, receiver, tl_reply_at(reply, tl_reply_count(reply) - 1));
        return true;
    }
    const tl_binding *binding = find_binding(subscriber, receiver, kind, word_at(reply, 1));
    if (!binding || !binding->heard)
        return true;
    binding->channel->heard_from = receiver->id;
    binding->channel->echoes_until = subscriber->now + TL_RELAY_TIME;
    size_t at = kind == TL_CHANNEL_PATTERN ? 2 : 1;
    deliver(binding->channel, word_at(reply, at), word_at(reply, at + 1));
    return true;
}

/* A server drops the sharded channels of a slot that it has lost, and says so unasked. */
static void take_eviction(tl_subscriber *subscriber, const tl_receiver *receiver, tl_slice name)
{
    tl_binding *binding = find_binding(subscriber, receiver, TL_CHANNEL_SHARDED, name);
    if (binding && binding->subscribed)
        tl_binding_evicted(subscriber, binding);
}

static tallis_status take_refusal(tl_subscriber *subscriber, tl_binding *binding,
                                  const tl_reply *reply, tallis_error *error)
{
    tallis_error cause;
    tallis_status status = tl_link_refusal(reply, command_of(binding), &cause);

    /* Hanging up is the one other way to unsubscribe. */
    if (binding->leaving && binding->subscribed)
        return tl_fail(error, TALLIS_UNAVAILABLE, "%s", cause.message);

    tl_slice name = operand_of(binding);
    tl_error_set(&cause, status, "channel '%.*s' on %s: %s", TL_SHOW_NAME(name),
                 tl_address_show(&binding->receiver->address).text, cause.message);
    tl_binding_failed(subscriber, binding, &cause);
    return TALLIS_OK;
}

/* A refusal shows life as well as a pong does. */
static void take_pong(tl_receiver *receiver, const tl_reply *reply)
{
    if (receiver->logging_in)
        tl_link_read_login(&receiver->link, reply);
    receiver->pinged = receiver->logging_in = false;
}

/* The answer to the last SUBSCRIBE counts as news, since a switch may have come just before it. */
static void take_announcement(tl_subscriber *subscriber, const tl_reply *reply)
{
    const char *name = tl_client_settings(subscriber->client)->sentinel_name;
    subscriber->refresh.wanted |=
        !tl_slice_is(word_at(reply, 0), "message") || tl_slice_has(word_at(reply, 2), name);
    subscriber->sentinel_tries = 0;
}

static tallis_status take_reply(tl_subscriber *subscriber, tl_receiver *receiver,
                                const tl_reply *reply, tallis_error *error)
{
    if (take_message(subscriber, receiver, reply))
        return TALLIS_OK;
    tl_slice word = word_at(reply, 0);
    tl_slice name = word_at(reply, 1);
    tl_binding *due = receiver->pinged ? NULL : receiver->bindings[TL_BINDING_ASKED];
    if (due && tl_slice_is(word, command_of(due)) && tl_slice_equal(name, operand_of(due)))
        tl_binding_answered(subscriber, due);
    else if (tl_slice_is(word, words[TL_CHANNEL_SHARDED].unsubscribe))
        take_eviction(subscriber, receiver, name);
    else if (receiver->pinged)
        take_pong(receiver, reply);
    else if (due && tl_reply_is_error(reply))
        return take_refusal(subscriber, due, reply, error);
    else
        return tl_fail(error, TALLIS_UNAVAILABLE, "its replies are out of step");
    return TALLIS_OK;
}

tallis_status tl_receiver_receive(tl_subscriber *subscriber, tl_receiver *receiver,
                                  tallis_error *error)
{
    tl_connection *connection = receiver->link.connection;
    receiver->silent_since = subscriber->now;
    tallis_status status = tl_connection_receive(connection, error);
    while (status == TALLIS_OK) {
        tl_reply *reply = NULL;
        status = tl_connection_next(connection, &reply, error);
        if (!reply)
            break;
        if (receiver == subscriber->sentinel)
            take_announcement(subscriber, reply);
        else
            status = take_reply(subscriber, receiver, reply, error);
        tl_reply_free(reply);
    }
    tl_subscriber_end_burst(subscriber);
    return status;
}
