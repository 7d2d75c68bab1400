/* Making a receiver, and getting its connection ready to subscribe. */
#include <stdlib.h>
#include <utlist.h>

#include "net/resp.h"
#include "runtime/subscriber/state.h"

/* Sends the command that is in the link's buffer, and gives its reply if that is a number. */
static int64_t run_setup_command(tl_dial_job *job, const char *command, const tl_patience *patience)
{
    tl_reply *reply = NULL;
    tl_link_exchange(&job->link, &reply, 1, patience, &job->failure);
    if (tl_reply_is_error(reply)) {
        tallis_status status = tl_link_refusal(reply, command, &job->failure);
        tl_error_set(&job->failure, status, "%s: %s", tl_address_show(&job->address).text,
                     job->failure.message);
        TL_CONTAINER_OF(tl_receiver, dial, job)->tracking_refused = !tl_dial_may_recover(status);
    }
    int64_t number = tl_reply_int(reply);
    tl_reply_free(reply);
    return number;
}

/* The reports go to a subscribed connection, which can be the one that asks for them. */
static void start_tracking(tl_dial_job *job, const tl_patience *patience)
{
    static const char *const before_id[] = {"CLIENT", "TRACKING", "ON", "BCAST", "REDIRECT"};
    tl_buffer *out = &job->link.connection->out;
    TL_RESP_COMMAND(out, "CLIENT", "ID");
    int64_t id = run_setup_command(job, "CLIENT ID", patience);
    if (job->failure.status != TALLIS_OK)
        return;
    tl_resp_array(out, TL_COUNT(before_id) + 3);
    for (size_t i = 0; i < TL_COUNT(before_id); i++)
        tl_resp_bulk(out, tl_text(before_id[i]));
    tl_resp_int(out, id);
    tl_resp_bulk(out, tl_text("PREFIX"));
    tl_resp_bulk(out, TL_CONTAINER_OF(tl_receiver, dial, job)->tracked);
    run_setup_command(job, "CLIENT TRACKING", patience);
}

/* The last step of a receiver's dial job. */
static void prepare(tl_dial_job *job, const tl_patience *patience)
{
    if (job->purpose == TL_DIAL_SENTINEL) {
        /* The leader of a failover announces the promotion well before the switch. */
        TL_RESP_COMMAND(&job->link.connection->out, "SUBSCRIBE", "+switch-master");
        run_setup_command(job, "SUBSCRIBE", patience);
        TL_RESP_COMMAND(&job->link.connection->out, "SUBSCRIBE", "+promoted-slave");
    } else if (tl_link_prepare_to_subscribe(&job->link, patience, &job->failure) == TALLIS_OK &&
               TL_CONTAINER_OF(tl_receiver, dial, job)->tracked.data) {
        start_tracking(job, patience);
    }
}

tl_receiver *tl_receiver_new(tl_subscriber *subscriber, const tl_channel *channel,
                             const tl_address *address)
{
    struct pollfd *polled =
        reallocarray(subscriber->polled, subscriber->receiver_count + 2, sizeof *polled);
    if (!polled)
        return NULL;
    subscriber->polled = polled;
    bool tracks = channel && channel->kind == TL_CHANNEL_KEYS;
    tl_slice name = tracks ? channel->name : (tl_slice){0};
    tl_receiver *receiver = calloc(1, sizeof *receiver + name.size);
    if (!receiver)
        return NULL;
    receiver->address = *address;
    receiver->id = tl_slice_hash(tl_text(tl_address_show(address).text));
    if (tracks)
        receiver->tracked = (tl_slice){memcpy(receiver + 1, name.data, name.size), name.size};
    receiver->dial.prepare = prepare;
    LL_PREPEND(subscriber->receivers, receiver);
    subscriber->receiver_count++;
    tl_subscriber_dial(subscriber, &receiver->dial, channel ? TL_DIAL_CONNECT : TL_DIAL_SENTINEL,
                       address);
    return receiver;
}

static bool can_serve(const tl_receiver *receiver, const tl_channel *channel)
{
    if (channel->kind != TL_CHANNEL_KEYS)
        return !receiver->tracked.data;
    return receiver->tracked.data && tl_slice_equal(receiver->tracked, channel->name);
}

tl_receiver *tl_receiver_for(tl_subscriber *subscriber, const tl_channel *channel,
                             const tl_address *address)
{
    for (tl_receiver *receiver = subscriber->receivers; receiver; receiver = receiver->next) {
        if (!receiver->closed && tl_address_equal(&receiver->address, address) &&
            can_serve(receiver, channel))
            return receiver;
    }
    return tl_receiver_new(subscriber, channel, address);
}
