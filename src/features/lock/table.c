/* A client's locks by key, and the pushes that wake their waiters. The client hears all of those on
 * one channel of its own. */
#include "features/lock/lock.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

#include "base/number.h"
#include "runtime/keys.h"

static tallis_status create(tallis_client *client, tl_service **service, tallis_error *error)
{
    tallis_status status;
    tl_subscriber *subscriber = tl_subscriber_of(client, &status, error);
    if (!subscriber)
        return status;
    tl_lock_table *table = malloc(sizeof *table);
    if (!table)
        return tl_fail_memory(error);
    *table = (tl_lock_table){.client = client, .subscriber = subscriber};
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host);
    snprintf(table->process, sizeof table->process, "%d@%s", getpid(), host);
    *service = &table->service;
    return TALLIS_OK;
}

/* Every handle has ended by now, so there are no entries. A subscription frees the table when it
 * ends. */
static tallis_status destroy(tl_service *service, tallis_error *error)
{
    (void)error;
    tl_lock_table *table = (tl_lock_table *)service;
    if (table->subscription)
        tl_unsubscribe(table->subscription);
    else
        free(table);
    return TALLIS_OK;
}

tl_lock_table *tl_lock_table_of(tallis_client *client, tallis_status *status, tallis_error *error)
{
    static const tl_service_type type = {.create = create, .close = destroy};
    return tl_service_of(client, &type, status, error);
}

tl_lock_entry *tl_lock_table_find(tl_lock_table *table, tl_slice key)
{
    tl_lock_entry *entry = NULL;
    HASH_FIND_BYHASHVALUE(hh, table->entries, key.data, (unsigned)key.size, tl_slice_hash(key),
                          entry);
    return entry;
}

static tl_lock_entry *new_entry(tl_lock_table *table, tl_slice key)
{
    tl_lock_entry *entry = calloc(1, sizeof *entry + key.size);
    if (!entry)
        return NULL;
    memcpy(entry->key, key.data, key.size);
    uint32_t hash = tl_slice_hash(key);
    HASH_ADD_KEYPTR_BYHASHVALUE(hh, table->entries, entry->key, (unsigned)key.size, hash, entry);
    if (entry->hh.tbl)
        return entry;
    free(entry);
    return NULL;
}

static void add_field(tl_lock_id *id, tl_slice text)
{
    if (id->size > 0)
        id->text[id->size++] = ':';
    memcpy(id->text + id->size, text.data, text.size);
    id->size += text.size;
}

static void make_id(tl_lock_id *id, tl_lock_table *table, int64_t permits)
{
    tl_digits digits;
    id->number = ++table->last_number;
    add_field(id, tl_text("tallis"));
    add_field(id, tl_int_format(permits, &digits));
    add_field(id, tl_client_id(table->client));
    add_field(id, tl_int_format(id->number, &digits));
    add_field(id, tl_text(table->process));
}

bool tl_lock_table_add(tallis_lock *lock)
{
    tl_lock_entry *found = tl_lock_table_find(lock->table, lock->key);
    lock->entry = found ? found : new_entry(lock->table, lock->key);
    if (!lock->entry)
        return false;
    make_id(&lock->id, lock->table, lock->terms.permits);
    DL_APPEND(lock->entry->waiters, lock);
    return true;
}

void tl_lock_move(tallis_lock *lock, tl_lock_state state)
{
    tl_lock_entry *entry = lock->entry;
    if (lock->as_set) {
        lock->state = state;
        return;
    }
    if (lock->state == TL_LOCK_WAITING)
        DL_DELETE(entry->waiters, lock);
    else if (state == TL_LOCK_ENDED)
        DL_DELETE(entry->holders, lock);
    if (state == TL_LOCK_HELD)
        DL_APPEND(entry->holders, lock);
    lock->state = state;
    if (!entry->waiters && !entry->holders) {
        HASH_DELETE(hh, lock->table->entries, entry);
        free(entry);
    }
}

/* A push is the number in a waiter's id, a space and the lock's key. */
static void on_push(void *context, tl_slice channel, tl_slice payload)
{
    (void)channel;
    tl_lock_table *table = context;
    int64_t number = 0;
    if (!tl_int_parse(tl_slice_cut(&payload, ' '), &number))
        return;
    tl_client_lock(table->client);
    const tl_lock_entry *entry = tl_lock_table_find(table, payload);
    tallis_lock *lock = entry ? entry->waiters : NULL;
    while (lock && lock->id.number != number)
        lock = lock->next;
    if (lock)
        tl_wait_wake(&lock->wait);
    tl_client_unlock(table->client);
}

/* After any notice, a push may have been missed or the next one may be. */
static void on_notice(void *context, tl_notice notice, const tallis_error *cause)
{
    tl_lock_table *table = context;
    if (notice == TL_NOTICE_REFUSED)
        tl_log(table->client, TALLIS_LOG_WARNING, "waiters for locks have to poll: %s",
               cause->message);
    tl_client_lock(table->client);
    table->is_hearing = notice == TL_NOTICE_CONFIRMED || notice == TL_NOTICE_GAP;
    for (const tl_lock_entry *entry = table->entries; entry; entry = entry->hh.next) {
        for (tallis_lock *lock = entry->waiters; lock && lock->waiter.has_asked; lock = lock->next)
            tl_wait_wake(&lock->wait);
    }
    tl_client_unlock(table->client);
}

bool tl_lock_table_listen(tl_lock_table *table)
{
    static const tl_subscription_type type = {
        .message = on_push, .notice = on_notice, .ended = free};
    if (table->subscription)
        return table->is_hearing;
    tl_buffer channel = {0};
    tl_key_named(&channel, table->client, tl_text(TL_OWN_KEYS "lock-wake:"));
    tl_buffer_put(&channel, tl_client_id(table->client));
    if (!channel.failed)
        tl_subscribe(table->subscriber, TL_CHANNEL_PLAIN, tl_buffer_slice(&channel), &type, table,
                     &table->subscription, NULL);
    tl_buffer_free(&channel);
    return false;
}
