/* Locks. A tallis_lock begins as a wait and, if that succeeds, goes on as the user's handle:
 *
 *     WAITING -> HELD -> LOST
 *        `---------`------`-----> ENDED
 *
 * A waiter asks the server for a lock with a *take*. The server's yes is a *grant*: a lease and a
 * fencing token. Its no is a *refusal*, after which the waiter sleeps until the server sends it a
 * *push*, and then asks again. A holder or a waiter *leaves* by telling the server that it has
 * gone. In place of that, a holder may *hand over* its grant to the next waiter of the same client,
 * which needs no request.
 *
 * The server knows each holder and waiter by an *id*. An *owner* is the number that a user gives to
 * make a lock re-entrant, and never leaves the client.
 *
 * A *set* is a tallis_lock that has no lease of its own. It holds ordinary locks as its members,
 * which the user does not see. The user gets one for several names, for a re-entrant lock, and for
 * a *job*, which here is the user's work that is to succeed once in each period. Sets with the same
 * owner share a member, and that is all that makes a lock re-entrant.
 *
 * To follow an ordinary lock, read calls.c, acquire.c, lease.c and release.c. Sets can wait.
 *
 *   calls.c     the calls that start a wait
 *   acquire.c   the wait for one lock
 *   set.c       the wait for a set
 *   runs.c      the record of a job's last run
 *   lease.c     renewing its lease, and noticing that it is lost
 *   release.c   giving it up: to the server, or straight to a waiter of the same client
 *   leave.c     sending a leave or a record until the server has it, or closing gives up
 *   fenced.c    reading and writing under its token
 *   inspect.c   its status, and breaking or resizing it
 *   table.c     the client's locks by name, and the pushes that wake their waiters
 *   request.c   the ops that run lock_change.lua
 *
 * On the server, start at lua/lock_layout.lua, which says what is stored. lua/lock_state.lua reads
 * and writes that, and lua/lock_rules.lua decides who gets the lock. lock_change.lua,
 * lua/lock_bulk.lua and lua/lock_protected.lua only add short cuts for locks with no waiter.
 *
 * Every function here needs the client's mutex, unless it says otherwise.
 */
#ifndef TL_LOCK_LOCK_H
#define TL_LOCK_LOCK_H

#include <limits.h>
#include <tallis/lock.h>
#include <uthash.h>

#include "runtime/service.h"
#include "runtime/subscriber.h"
#include "runtime/wait.h"

/* Comes between the prefix and the name in a lock's key. */
#define TL_LOCK_STEM "lock:"

enum {
    TL_LOCK_PROCESS_MAX = 16 + HOST_NAME_MAX,
    TL_LOCK_ID_MAX = 64 + TL_LOCK_PROCESS_MAX
};

/* The lease clock, on which this feature keeps its times. Unlike tl_now(), it runs on while the
 * host is suspended, as the server's clock does. */
static inline tl_time tl_lease_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * TL_SECOND + now.tv_nsec;
}

/* The same moment by tl_now(), for a timer or a deadline. */
static inline tl_time tl_lease_deadline(tl_time time)
{
    return time - tl_lease_now() + tl_now();
}

/* The client's handles on one lock, oldest first. The entry exists while there are any. */
typedef struct tl_lock_entry {
    UT_hash_handle hh;
    tallis_lock *waiters;
    tallis_lock *holders; /* lost ones too */
    char key[];
} tl_lock_entry;

/* All of a client's locks. */
typedef struct tl_lock_table {
    tl_service service;
    tallis_client *client;
    tl_lock_entry *entries;
    tallis_lock *waiting_sets;
    int64_t last_number;
    char process[TL_LOCK_PROCESS_MAX]; /* PID@HOST */

    tl_subscriber *subscriber;
    tl_subscription *subscription;
    bool is_hearing;
} tl_lock_table;

typedef enum tl_lock_state {
    TL_LOCK_WAITING,
    TL_LOCK_HELD,
    TL_LOCK_LOST,
    TL_LOCK_ENDED
} tl_lock_state;

/* What the server knows a holder or a waiter by; lua/lock_layout.lua describes it. */
typedef struct tl_lock_id {
    int64_t number; /* its NUMBER, by which a push names the waiter */
    size_t size;
    char text[TL_LOCK_ID_MAX];
} tl_lock_id;

/* What the user asked for. */
typedef struct tl_lock_terms {
    int64_t permits; /* 1 is exclusive, and 0 is shared */
    tl_time lease;
    tl_time notice; /* how long before its end a lease counts as lost */
    bool fixed;
    uint64_t owner; /* of a re-entrant lock, or 0 */
} tl_lock_terms;

/* What the server granted. */
typedef struct tl_lock_grant {
    int64_t token;
    tl_time asked_at; /* when its request was made, so no later than the start of its lease */
    tl_time arrived_at;
    tl_time handover_until; /* 0 if it may not be handed over */
    unsigned handovers;     /* how many of this client's callers have had it before */
    bool has_no_replica;    /* the server that granted it had none */
} tl_lock_grant;

/* How far a wait has gone. A waiter asks at once, unless it hopes for a hand-over. The server then
 * grants the lock, queues the waiter, or delays it while an earlier grant may be handed over. */
typedef struct tl_lock_waiter {
    bool queues;            /* it may wait, and is not just a single try */
    bool has_asked;         /* so the server may know of it */
    bool is_queued;         /* the server has said so */
    bool is_delayed;        /* the server has said that the lock will be free in a moment */
    bool is_contended;      /* another of this client's callers has wanted the lock too */
    unsigned delays;        /* how often it has been delayed */
    unsigned stale_grants;  /* how many grants arrived so late that it asked again */
    int64_t permits_in_use; /* as in the latest refusal */
} tl_lock_waiter;

typedef struct tl_lock_lease {
    _Atomic tl_time valid_until; /* read without the mutex; 0 once anyone has seen it pass */
    tl_time ends_by;             /* the latest end that any request has asked for */
    tl_time renews_at;
    bool is_renewing;
    tl_timer timer;

    tallis_lock_lost_fn *on_lost; /* NULL once it has been called */
    void *context;
    bool in_on_lost;
} tl_lock_lease;

/* The callback of an asynchronous release that needs no answer from the server. */
typedef struct tl_lock_completion {
    tl_task task;
    tallis_done_fn *callback;
    void *context;
} tl_lock_completion;

/* Joins a set to one of its members. Sets with one owner share their members. */
typedef struct tl_lock_link {
    tl_slice key;
    tallis_lock *member; /* NULL until the set comes to it */
    tallis_lock *set;    /* NULL once the set has let go of it */
    struct tl_lock_link *prev;
    struct tl_lock_link *next;
} tl_lock_link;

/* How far a leave or a record has come, which is sent again if it fails. */
typedef struct tl_lock_retry {
    tl_time until; /* by tl_now(): when it would no longer do any good */
    unsigned timeouts;
    unsigned early_failures; /* tries that failed before their deadline */
} tl_lock_retry;

/* A job that is to succeed once in each period. */
typedef struct tl_lock_job {
    int64_t period_ms; /* 0 if the set is not for such a job */
    const tl_zone *zone;
    int64_t began_ms;         /* by the server's clock */
    atomic_bool needs_record; /* it is done, and the server does not know yet */
    tl_lock_retry retry;
} tl_lock_job;

/* The steps of a set's wait, in order. Those marked "job" are only for one with a period. */
typedef enum tl_lock_step {
    TL_SET_CHECKING,       /* job: is it due? */
    TL_SET_TAKING,         /* the members, one after another */
    TL_SET_CONFIRMING,     /* that all are still held */
    TL_SET_CHECKING_AGAIN, /* job: has the holder before us done it? */
    TL_SET_GIVING_UP       /* job: the lock was refused, but is it done anyway? */
} tl_lock_step;

/* The rest of a set. Its tallis_lock's key is that of the first name that the user gave. */
typedef struct tl_lock_set {
    tl_lock_step step;
    size_t taken;       /* members, from the first on, that have been granted */
    size_t unconfirmed; /* members whose check is still under way */
    bool has_waited_for_period;
    tallis_lock *next_tied; /* only while the sets that share members are being listed */
    tl_lock_job job;
    size_t count;
    tl_lock_link links[]; /* sorted by key */
} tl_lock_set;

struct tallis_lock {
    tl_wait wait;
    tl_slice key;
    tl_lock_terms terms;
    tl_lock_state state;

    tl_lock_table *table; /* gone once the client has closed */
    tl_lock_entry *entry;
    tallis_lock *prev;
    tallis_lock *next;

    tl_lock_set *as_set; /* the rest of it, if it is a set */
    tl_lock_link *links; /* if it is a member: to the sets that hold it or wait for it */
    unsigned references; /* if it is a member: from sets, even released ones */

    tl_lock_id id;
    tl_lock_waiter waiter;
    tl_lock_grant grant;
    tl_lock_lease lease;
    tl_lock_completion completion;
    tallis_error failure; /* of its latest request, or why it was lost */
};

static inline tallis_client *tl_lock_client(const tallis_lock *lock)
{
    return lock->wait.handle.client;
}

/* The ordinary locks that a handle holds: the members of a set, or else itself. They do not change
 * once it is granted, so these need no mutex. */
static inline size_t tl_lock_count(const tallis_lock *lock)
{
    return lock->as_set ? lock->as_set->count : 1;
}

static inline tallis_lock *tl_lock_at(tallis_lock *lock, size_t index)
{
    return lock->as_set ? lock->as_set->links[index].member : lock;
}

/* Whether this is a member that all its sets have released, and that stays only until a job's run
 * is on record. It is neither renewed nor re-entered. */
static inline bool tl_lock_awaits_record(const tallis_lock *lock)
{
    const tl_lock_link *link = lock->links;
    while (link && link->set->state == TL_LOCK_ENDED)
        link = link->next;
    return lock->links && !link;
}

/* Wakes a set's wait from the timer thread. If it ran at once, it could free the member that is
 * calling this. */
static inline void tl_lock_wake_set(tallis_lock *set)
{
    tl_wait_sleep(&set->wait, 0);
}

static inline tl_slice tl_lock_id_of(const tallis_lock *lock)
{
    return (tl_slice){lock->id.text, lock->id.size};
}

/* For how long the client relies on a lease, counted from when it sent the request. */
static inline tl_time tl_lease_usable(const tl_lock_terms *terms)
{
    return terms->lease - terms->notice;
}

/* request.c, where nothing needs the mutex. */

/* The numbers in both enums are those of lua/lock_rules.lua. The verbs that take come first. */
typedef enum tl_lock_verb {
    TL_LOCK_TAKE = 1,
    TL_LOCK_TAKE_JOINTLY = 2,      /* shared, or one of several permits */
    TL_LOCK_TAKE_TO_HAND_OVER = 3, /* asks for a grant that may be handed over */
    TL_LOCK_RENEW = 4,
    TL_LOCK_LEAVE = 5,
    TL_LOCK_BREAK = 6,
    TL_LOCK_RESIZE = 7
} tl_lock_verb;

typedef enum tl_lock_answer {
    TL_LOCK_GRANTED = 0,
    TL_LOCK_MAY_HAND_OVER = 1, /* granted too */
    TL_LOCK_REFUSED = 2,       /* others hold it, or are ahead in the queue */
    TL_LOCK_ASK_AGAIN = 3      /* it will be free in a moment */
} tl_lock_answer;

typedef struct tl_lock_request tl_lock_request;
struct tl_lock_request {
    tl_op op;
    tl_lock_verb verb;
    tl_slice id;
    tl_time made_at;
    int64_t lease_ms;
    int64_t queue_ms; /* how long a taker that is refused stays in the queue; 0 not to join it */
    int64_t permits;  /* for a resize */

    /* The token that a taker got. For a renewal or a leave, it is one that this client has given
     * out without the server, or 0: the server's later tokens must be above it. */
    int64_t token;

    /* What was known of the server that it was sent to. */
    bool may_evict;
    bool has_no_replica;

    bool is_answered;
    tl_lock_answer answer;  /* to a take, as are the next two */
    int64_t answer_ms;      /* how long a grant may be handed over, or else when to ask again */
    int64_t permits_in_use; /* in a refusal: 0 if shared, and -1 if the server cannot say */

    tallis_lock *lock; /* that a renewal or a user's leave is for */

    /* For a leave. */
    void (*on_free)(tl_lock_request *request);
    tl_lock_retry retry;
    bool was_held;
};

/* Copies `id`. A renewal or a leave by one who is no holder fails with TALLIS_LOST, and a break
 * of a free lock with TALLIS_NOT_FOUND. The callback is a tallis_done_fn. */
tl_lock_request *tl_lock_request_new(tallis_client *client, tl_lock_verb verb, tl_slice key,
                                     tl_slice id, tallis_error *error);

/* The same for the leave of an ordinary lock. */
tl_lock_request *tl_lock_leave_new(const tallis_lock *lock, tallis_error *error);

/* Makes PREFIX lock:NAME, after checking the client and the name. Free the key whatever happens. */
tallis_status tl_lock_key(tl_buffer *key, const tallis_client *client, const char *name,
                          tallis_error *error);

/* Declares the state key of the lock whose key this is. */
void tl_lock_declare_state(tl_request *request, const tallis_client *client, tl_slice key);

/* The arguments of a "%.*s" for the name of a lock. */
#define TL_SHOW_LOCK_KEY(client, key) TL_SHOW_NAME(tl_lock_name_in(client, key))
#define TL_SHOW_LOCK(lock) TL_SHOW_LOCK_KEY(tl_lock_client(lock), (lock)->key)
tl_slice tl_lock_name_in(const tallis_client *client, tl_slice key);

/* table.c */

/* The client's table, which is made at first use. Needs no mutex. */
tl_lock_table *tl_lock_table_of(tallis_client *client, tallis_status *status, tallis_error *error);

tl_lock_entry *tl_lock_table_find(tl_lock_table *table, tl_slice key);

/* Gives a new handle its id, and puts it last among the waiters. Fails without memory. */
bool tl_lock_table_add(tallis_lock *lock);

/* Moves a handle to its next state. Ending the last handle of an entry frees that. */
void tl_lock_move(tallis_lock *lock, tl_lock_state state);

/* Subscribes to the pushes at the first need, and says whether they are getting through. */
bool tl_lock_table_listen(tl_lock_table *table);

/* acquire.c */

extern const tl_wait_type tl_lock_type;

/* Makes a handle whose wait has not begun, or gives NULL if there is no memory. Needs no mutex. */
tallis_lock *tl_lock_new(tl_lock_table *table, tl_slice key, const tl_lock_terms *terms);

/* Opens the wait for one of a set's keys, on the set's terms. The set then wakes it. */
tallis_lock *tl_lock_spawn_member(tallis_lock *set, tl_slice key, tallis_error *error);

/* The `notify` hook of both kinds of wait. */
void tl_lock_notify(tl_wait *wait, const tallis_error *error);

/* set.c */

extern const tl_wait_type tl_lock_set_type;

/* Makes a new handle a set of the locks with these names. Needs no mutex. */
tallis_status tl_lock_set_init(tallis_lock *lock, const char *const *names, size_t count,
                               const tallis_lock_options *options, tallis_error *error);

/* Whether one of the set's names has this key. */
bool tl_lock_set_has(const tallis_lock *set, tl_slice key);

/* runs.c */

/* Refuses options that no job can have, and loads its zone. Needs no mutex. */
tallis_status tl_lock_job_init(tl_lock_job *job, tallis_client *client,
                               const tallis_lock_options *options, tallis_error *error);

/* Makes an op that reads the job's last run or, with `records`, stores this one as that. */
tl_op *tl_lock_job_request(const tallis_lock *set, bool records, tallis_error *error);

/* These three take an op that has read the job's last run. */

/* Whether the job has yet to succeed in this period. */
bool tl_lock_job_is_due(const tl_lock_job *job, const tl_op *read);

/* Notes that this run begins at the server's time of the read. */
void tl_lock_job_begin(tl_lock_job *job, const tl_op *read);

/* How long to wait for a period that has begun by this host's clock but not by the server's. */
tl_time tl_lock_job_earliness(const tl_lock_job *job, const tl_op *read);

/* Declares the two keys of the table of last runs. */
void tl_lock_declare_runs(tl_request *request, const tl_op *op);

/* lease.c */

/* Makes a waiter the holder, and ends its wait. */
void tl_lease_start(tallis_lock *lock, tl_lock_grant grant);

/* The first makes a request that renews an ordinary lock for `span`. Once that has finished, the
 * second extends the lease or marks the lock as lost. */
tl_lock_request *tl_lease_new_renewal(tallis_lock *lock, tl_time span, tallis_error *error);
void tl_lease_judge_renewal(const tl_lock_request *renewal);

/* Ends an ordinary lock that has had a lease. It does not tell the server. */
void tl_lease_stop(tallis_lock *lock);

/* Whether the lock is held. If its lease has run out, this first marks it as lost. */
bool tl_lease_stands(tallis_lock *lock);

/* The handle's `deliver` hook, which calls on_lost. */
bool tl_lease_deliver_loss(tl_handle *handle);

/* A user's call on a lock, which keeps the handle in memory even past a release. */
typedef struct tl_lock_op {
    tl_op op;
    tallis_lock *lock; /* or NULL */
} tl_lock_op;

/* The remaining functions of lease.c take the mutex themselves. */

/* Retains the handle, or refuses a lock that is not held. */
tallis_status tl_lock_ref_if_held(tallis_lock *lock, tallis_error *error);

/* The `release` hook of a tl_lock_op. */
void tl_lock_op_unref(tl_op *op);

/* For the `step` hook of a tl_lock_op. The first spawns a renewal for each lock that the handle
 * holds, and the second judges their results. Either fails the op unless the lock is held. */
void tl_lease_spawn_renewals(tl_lock_op *parent, tl_time lease);
bool tl_lease_end_renewals(tl_lock_op *parent, const tl_op *renewals);

/* leave.c */

/* Tells the server, in the background, that a holder or a waiter has gone. */
void tl_lock_leave(tallis_lock *lock);

/* For a leave that is part of the user's call. The first makes it. Once it has finished or been
 * refused, the second sends it again in the background if the server has not answered it. */
tl_lock_request *tl_lock_prepare_leave(const tallis_lock *lock, tallis_error *error);
void tl_lock_see_through(tallis_lock *lock, const tl_lock_request *leave);

/* Launches one try of a leave or a record. */
void tl_lock_begin_try(tallis_lock *lock, tl_op *op, const tl_lock_retry *retry,
                       void (*finish)(tl_handle *handle, tl_op *op));

/* Counts a try that failed or never ran, and says whether another should follow. */
bool tl_lock_may_retry(const tallis_lock *lock, tl_lock_retry *retry, const tl_op *failed);

/* release.c */

/* Until when a holder in this client may hand its lock to the waiter, or 0. */
tl_time tl_lock_handover_until(const tallis_lock *waiter);

/* Has a set let go of a member. If no other set has it, it is released in the background, or its
 * wait is ended. */
void tl_lock_drop_link(tl_lock_link *link);

/* These give up, in the background, an ordinary lock or a set that is held or lost. */
void tl_lock_abandon(tallis_lock *lock);
void tl_lock_abandon_set(tallis_lock *set);

#endif
