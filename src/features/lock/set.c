/* The wait for a set of locks. It takes its members one after another, in the order of their keys,
 * so two sets cannot deadlock. Each member is an ordinary wait, which wakes the set when it ends,
 * and then renews its own lease. If one is lost before all are held, the set starts again. */
#include "features/lock/lock.h"

#include <stdlib.h>
#include <utlist.h>

static int compare_links(const void *one, const void *other)
{
    tl_slice a = ((const tl_lock_link *)one)->key;
    tl_slice b = ((const tl_lock_link *)other)->key;
    int order = memcmp(a.data, b.data, TL_MIN(a.size, b.size));
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

bool tl_lock_set_has(const tallis_lock *set, tl_slice key)
{
    const tl_lock_link wanted = {.key = key};
    return bsearch(&wanted, set->as_set->links, set->as_set->count, sizeof wanted, compare_links);
}

static void free_set(tl_lock_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        free((char *)set->links[i].key.data);
    free(set);
}

/* A name that is given twice counts once. */
static tallis_status add_name(tallis_lock *lock, const char *name, tallis_error *error)
{
    tl_lock_set *set = lock->as_set;
    tl_buffer key;
    tallis_status status = tl_lock_key(&key, tl_lock_client(lock), name, error);
    bool is_new = status == TALLIS_OK;
    for (size_t i = 0; is_new && i < set->count; i++)
        is_new = !tl_slice_equal(set->links[i].key, tl_buffer_slice(&key));
    char *copy = is_new ? tl_slice_copy(tl_buffer_slice(&key)) : NULL;
    if (copy)
        set->links[set->count++].key = (tl_slice){copy, key.size};
    else if (is_new)
        status = tl_fail_memory(error);
    tl_buffer_free(&key);
    return status;
}

tallis_status tl_lock_set_init(tallis_lock *lock, const char *const *names, size_t count,
                               const tallis_lock_options *options, tallis_error *error)
{
    tl_lock_set *set = lock->as_set = calloc(1, sizeof *set + count * sizeof *set->links);
    if (!set)
        return tl_fail_memory(error);
    tallis_status status = tl_lock_job_init(&set->job, tl_lock_client(lock), options, error);
    for (size_t i = 0; status == TALLIS_OK && i < count; i++)
        status = add_name(lock, names[i], error);
    if (status != TALLIS_OK) {
        free_set(set);
        return status;
    }
    qsort(set->links, set->count, sizeof *set->links, compare_links);
    set->step = set->job.period_ms ? TL_SET_CHECKING : TL_SET_TAKING;
    return TALLIS_OK;
}

static void join(tallis_lock *lock, tl_lock_link *link, tallis_lock *member)
{
    link->set = lock;
    link->member = member;
    member->references++;
    DL_APPEND(member->links, link);
}

/* Lets go of every member, and frees those that no other set points at. */
static void drop_members(tl_lock_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        tl_lock_link *link = &set->links[i];
        tl_lock_drop_link(link);
        if (link->member && --link->member->references == 0)
            tl_handle_free(&link->member->wait.handle);
        link->member = NULL;
    }
    set->taken = 0;
}

/* The lock that the set's owner already has on this key, or NULL. */
static tallis_lock *find_owned(const tallis_lock *lock, tl_slice key)
{
    const tl_lock_entry *entry = lock->terms.owner ? tl_lock_table_find(lock->table, key) : NULL;
    tallis_lock *held = entry ? entry->holders : NULL;
    while (held && (held->terms.owner != lock->terms.owner || tl_lock_awaits_record(held)))
        held = held->next;
    return held;
}

/* Whether the set is for a job that its owner is running already, under this member. The inner
 * run's success would be recorded even if the outer one then failed. */
static bool is_inside_itself(const tallis_lock *lock, const tallis_lock *held)
{
    for (const tl_lock_link *link = held->links; link; link = link->next) {
        const tallis_lock *outer = link->set;
        if (lock->as_set->job.period_ms && outer->as_set->job.period_ms &&
            outer->state != TL_LOCK_ENDED && tl_slice_equal(outer->key, lock->key))
            return true;
    }
    return false;
}

static void reenter(tallis_lock *lock, tl_lock_link *link, tallis_lock *held)
{
    if (held->terms.permits != lock->terms.permits)
        tl_wait_fail(&lock->wait, TALLIS_INVALID, "the owner holds lock '%.*s' in another form",
                     TL_SHOW_LOCK(held));
    else if (is_inside_itself(lock, held))
        tl_wait_fail(&lock->wait, TALLIS_INVALID, "the owner is already running the job '%.*s'",
                     TL_SHOW_LOCK(lock));
    else if (!tl_lease_stands(held))
        tl_wait_end(&lock->wait, &held->failure);
    else
        join(lock, link, held);
}

/* Gives the link a member, or ends the set's wait. */
static void start_member(tallis_lock *lock, tl_lock_link *link)
{
    tallis_lock *held = find_owned(lock, link->key);
    if (held) {
        reenter(lock, link, held);
        return;
    }
    tallis_lock *member = tl_lock_spawn_member(lock, link->key, &lock->failure);
    if (!member) {
        tl_wait_end(&lock->wait, &lock->failure);
        return;
    }
    join(lock, link, member);
    tl_wait_wake(&member->wait);
}

/* A member's wait has failed. For a job, the set first checks once more whether another process has
 * done it, since that is then the better answer. */
static void give_up(tallis_lock *lock, const tallis_error *cause)
{
    lock->failure = *cause;
    bool is_busy = cause->status == TALLIS_CONFLICT || cause->status == TALLIS_TIMED_OUT;
    if (is_busy && lock->as_set->job.period_ms) {
        drop_members(lock->as_set);
        lock->as_set->step = TL_SET_GIVING_UP;
    } else {
        tl_wait_end(&lock->wait, &lock->failure);
    }
}

/* Goes as far as it can without waiting, and says whether it has all the members. */
static bool take_members(tallis_lock *lock)
{
    tl_lock_set *set = lock->as_set;
    for (; set->taken < set->count; set->taken++) {
        tl_lock_link *link = &set->links[set->taken];
        if (!link->member)
            start_member(lock, link);
        if (!link->member || !link->member->wait.has_ended)
            return false;
        if (link->member->wait.result.status != TALLIS_OK) {
            give_up(lock, &link->member->wait.result);
            return false;
        }
    }
    return true;
}

static void finish_confirming(tl_handle *handle, tl_op *op)
{
    tallis_lock *lock = (tallis_lock *)handle;
    const tl_lock_request *renewal = (const tl_lock_request *)op;
    tl_lease_judge_renewal(renewal);
    if (op->status == TALLIS_OK)
        renewal->lock->grant.token = TL_MAX(renewal->lock->grant.token, renewal->token);
    tl_handle_release(&renewal->lock->wait.handle);
    lock->as_set->unconfirmed--;
    if (!lock->wait.has_ended && op->status != TALLIS_OK && op->status != TALLIS_LOST) {
        tl_op_result(op, &lock->failure);
        tl_wait_end(&lock->wait, &lock->failure);
    }
    tl_wait_wake(&lock->wait);
}

/* A hand-over does not go through the server. It would let the next caller in before a job's run
 * is recorded, and could give it a token below that of a set with several members. */
static void forbid_handovers(tl_lock_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        set->links[i].member->grant.handover_until = 0;
}

static void confirm_member(tallis_lock *lock, tallis_lock *member)
{
    if (lock->wait.has_ended)
        return;
    tl_lock_request *renewal = tl_lease_new_renewal(member, 0, &lock->failure);
    if (!renewal) {
        tl_wait_end(&lock->wait, &lock->failure);
        return;
    }
    renewal->token = lock->grant.token;
    lock->as_set->unconfirmed++;
    tl_handle_retain(&member->wait.handle);
    tl_handle_launch(&lock->wait.handle, &renewal->op, finish_confirming);
}

/* Two sets are *tied* if they share a member, or are both tied to a third. This chains the held
 * sets that are tied to `first` after it. */
static void list_tied_sets(tallis_lock *first)
{
    tallis_lock *last = first;
    for (const tallis_lock *each = first; each; each = each->as_set->next_tied) {
        for (size_t i = 0; i < each->as_set->count; i++) {
            for (tl_lock_link *link = each->as_set->links[i].member->links; link;
                 link = link->next) {
                tallis_lock *other = link->set;
                if (other->state == TL_LOCK_HELD && other != last && !other->as_set->next_tied)
                    last = last->as_set->next_tied = other;
            }
        }
    }
}

/* An owner holds {a, b} and then takes {b, c}, which gets a higher token. The first set writes with
 * the least of its members' tokens, so a's must rise too. Otherwise a key that the second set has
 * written would refuse the first as stale. */
static void raise_tied_sets(tallis_lock *lock)
{
    list_tied_sets(lock);
    for (tallis_lock *each = lock, *next = NULL; each; each = next) {
        next = each->as_set->next_tied;
        each->as_set->next_tied = NULL;
        for (size_t i = 0; each != lock && i < each->as_set->count; i++) {
            tallis_lock *member = each->as_set->links[i].member;
            if (member->grant.token < lock->grant.token && !tl_lock_set_has(lock, member->key))
                confirm_member(lock, member);
        }
    }
}

/* The set's token is the greatest of its members'. Each is then renewed for 0 ms with that token,
 * which shows that it is still held, and keeps its later grants above the token even on another
 * node of a Cluster. */
static void confirm_members(tallis_lock *lock)
{
    tl_lock_set *set = lock->as_set;
    for (size_t i = 0; i < set->count; i++)
        lock->grant.token = TL_MAX(lock->grant.token, set->links[i].member->grant.token);
    if (set->count > 1 || set->job.period_ms)
        forbid_handovers(set);
    if (set->count == 1)
        return;
    raise_tied_sets(lock);
    for (size_t i = 0; i < set->count; i++)
        confirm_member(lock, set->links[i].member);
}

/* Says whether every member that was taken is still held. If not, the set starts again, or fails if
 * its time is up. */
static bool check_members_or_restart(tallis_lock *lock)
{
    tl_lock_set *set = lock->as_set;
    for (size_t i = 0; i < set->taken; i++) {
        tallis_lock *member = set->links[i].member;
        if (tl_lease_stands(member))
            continue;
        if (tl_now() >= lock->wait.deadline) {
            tl_wait_end(&lock->wait, &member->failure);
        } else {
            drop_members(set);
            set->step = TL_SET_TAKING;
            tl_lock_wake_set(lock);
        }
        return false;
    }
    return true;
}

static void succeed(tallis_lock *lock)
{
    lock->failure.status = TALLIS_OK;
    tl_lock_move(lock, TL_LOCK_HELD);
    tl_wait_end(&lock->wait, NULL);
}

static tl_op *check_job(tallis_lock *lock)
{
    tl_op *read = tl_lock_job_request(lock, false, &lock->failure);
    if (!read)
        tl_wait_end(&lock->wait, &lock->failure);
    return read;
}

/* Goes through the steps of tl_lock_step for as far as it can without waiting. It runs again when a
 * member's wait ends, when a member is confirmed or lost, and when a job is found to be due. */
static tl_op *attempt(tl_wait *wait)
{
    tallis_lock *lock = (tallis_lock *)wait;
    tl_lock_set *set = lock->as_set;
    bool is_listed = lock->prev != NULL;
    if (!is_listed)
        DL_APPEND(lock->table->waiting_sets, lock);
    if (set->unconfirmed > 0 || !check_members_or_restart(lock))
        return NULL;
    if (set->step == TL_SET_TAKING && take_members(lock)) {
        set->step = TL_SET_CONFIRMING;
        confirm_members(lock);
    }
    if (wait->has_ended || set->step == TL_SET_TAKING || set->unconfirmed > 0)
        return NULL;
    if (set->step == TL_SET_CONFIRMING && set->job.period_ms == 0) {
        succeed(lock);
        return NULL;
    }
    if (set->step == TL_SET_CONFIRMING)
        set->step = TL_SET_CHECKING_AGAIN;
    return check_job(lock);
}

/* Judges a read of the job's last run, which is the only op that the set itself tries. A read that
 * succeeds leaves lock->failure alone, so a set that is giving up still has its member's failure.
 */
static void judge(tl_wait *wait, tl_op *read)
{
    tallis_lock *lock = (tallis_lock *)wait;
    tl_lock_set *set = lock->as_set;
    if (wait->has_ended)
        return;
    if (tl_op_result(read, &lock->failure) != TALLIS_OK) {
        tl_wait_end(wait, &lock->failure);
        return;
    }
    bool is_first = set->step == TL_SET_CHECKING && !set->has_waited_for_period;
    tl_time earliness = is_first ? tl_lock_job_earliness(&set->job, read) : 0;
    if (earliness > 0) {
        set->has_waited_for_period = true;
        tl_wait_sleep(wait, tl_now() + earliness);
    } else if (!tl_lock_job_is_due(&set->job, read)) {
        tl_wait_fail(wait, TALLIS_NOT_FOUND, "the job '%.*s' has already succeeded in this period",
                     TL_SHOW_LOCK(lock));
    } else if (set->step == TL_SET_GIVING_UP) {
        tl_wait_end(wait, &lock->failure);
    } else if (set->step == TL_SET_CHECKING) {
        set->step = TL_SET_TAKING;
        tl_wait_wake(wait);
    } else if (check_members_or_restart(lock)) {
        tl_lock_job_begin(&set->job, read);
        succeed(lock);
    }
}

/* The set itself does nothing at its deadline. Its members have the same deadline and get at least
 * one try each, and their results end the set. */
static void expire(tl_wait *wait)
{
    (void)wait;
}

static void ended(tl_wait *wait)
{
    tallis_lock *lock = (tallis_lock *)wait;
    if (lock->prev)
        DL_DELETE(lock->table->waiting_sets, lock);
    if (lock->state != TL_LOCK_WAITING)
        return;
    tl_lock_move(lock, TL_LOCK_ENDED);
    drop_members(lock->as_set);
}

static void close_set(tl_handle *handle)
{
    tallis_lock *lock = (tallis_lock *)handle;
    tl_wait_fail(&lock->wait, TALLIS_CANCELLED, "the client is closing");
    if (lock->state != TL_LOCK_ENDED)
        tl_lock_abandon_set(lock);
}

static void destroy(tl_handle *handle)
{
    tl_lock_set *set = ((tallis_lock *)handle)->as_set;
    drop_members(set);
    free_set(set);
}

const tl_wait_type tl_lock_set_type = {
    .handle = {.delivery = TL_URGENTLY,
               .deliver = tl_lease_deliver_loss,
               .close = close_set,
               .destroy = destroy},
    .attempt = attempt,
    .judge = judge,
    .expire = expire,
    .ended = ended,
    .notify = tl_lock_notify,
    .becomes_handle = true,
};
