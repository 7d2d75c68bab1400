"""Locks on a server that evicts keys with a TTL."""

import pytest
from redis.lock import Lock

from lock.calls import HOUR_MS, each_form, queue, release, take, waiters
from support import Fault, Proxy, Single, wait_until
from support.eviction import VOLATILE, evict

SCHEDULE = "tallis:expiring-keys:*"


@pytest.fixture
def evicting(start):
    return start(Single, config=VOLATILE)


def is_refused(process):
    return process.ask("acquire 0")["status"] == "conflict"


@each_form
@pytest.mark.parametrize("options", [{}, {"eviction": "allow"}], ids=["default", "allowed"])
def test_eviction_admits_no_second_holder(evicting, client, tallis, form, options):
    url = evicting.url(**options)
    holder, rival = client(url, **form), client(url)
    take(holder)
    assert 0 < evicting.call("PTTL", "lock:job") <= 30_000
    evict(evicting)
    assert tallis("lock", "status", "job", "--json", server=evicting).json["holders"] == 1
    assert is_refused(rival)

    # Whoever asks next writes the key again, which keeps other programs out too.
    assert 0 < evicting.call("PTTL", "lock:job") <= 30_000
    evict(evicting)
    assert holder.ask("extend 60000")["status"] == "ok"
    assert not Lock(evicting.primary().redis, "lock:job").acquire(blocking=False)
    evict(evicting)
    release(holder)
    take(rival)


@pytest.mark.topologies("single", "cluster")
def test_eviction_keeps_the_permits_and_the_order_of_the_queue(topology, start, client):
    servers = start(topology, config=VOLATILE)
    holders = [client(servers, permits=2) for _ in range(2)]
    fence = max(take(holder)["fence"] for holder in holders)
    queued = [queue(servers, client(servers, permits=2)) for _ in range(3)]
    held = holders[0]
    for left, waiter in enumerate(queued):
        evict(servers)
        assert waiters(servers) == len(queued) - left
        release(held)
        granted = waiter.read_json()
        assert granted["status"] == "ok" and granted["fence"] > fence
        held, fence = waiter, granted["fence"]
    release(held)
    release(holders[1])
    assert servers.names("*lock:job") == servers.names(SCHEDULE) == []


def test_eviction_lowers_no_token(evicting, client):
    process = client(evicting)
    ahead = take(process)["fence"] + HOUR_MS * 1000
    release(process)
    (name,) = evicting.names("tallis:lock-token:*")
    evicting.call("SET", name, ahead, "KEEPTTL")
    for step in (1, 2):
        evict(evicting)
        assert take(process)["fence"] == ahead + step
        release(process)


def test_eviction_lets_the_holder_write_and_no_stale_token(evicting, client, tallis):
    holder = client(evicting)
    fence = take(holder)["fence"]
    evict(evicting)
    assert holder.ask("write 7")["status"] == "ok"
    evict(evicting)
    tallis("lock", "write", "value", "stale", "--fence", fence - 1, server=evicting, status=1)
    assert evicting.number("value") == 7


@each_form
def test_a_break_frees_a_lock_whose_key_was_evicted(evicting, client, tallis, form):
    holder, rival = client(evicting, **form), client(evicting)
    take(holder)
    evict(evicting)
    tallis("lock", "break", "job", server=evicting)
    take(rival)
    assert holder.ask("release")["status"] == "lost"


@each_form
def test_a_del_frees_the_lock_if_nothing_was_evicted_meanwhile(evicting, client, tallis, form):
    evicting.call("SET", "victim", 1, "EX", 100)
    evict(evicting)
    holder, rival = client(evicting, **form), client(evicting)
    take(holder)
    evicting.call("DEL", "lock:job")
    assert (
        tallis("lock", "status", "job", "--json", server=evicting, status=None).json["holders"] == 0
    )
    assert form or holder.ask("write 7")["status"] == "lost"
    take(rival)
    assert holder.ask("release")["status"] == "lost"
    release(rival)
    assert evicting.names("*lock:job") == evicting.names(SCHEDULE) == []


def test_an_eviction_before_a_failover_is_not_taken_for_a_del(start, client):
    """The replica has evicted nothing itself, and so has the count that the holder last saw."""
    servers = start(Single, replicas=1, config=VOLATILE)
    primary, replica = servers.nodes
    holder = client(servers)
    take(holder)
    holder.freeze()
    evict(servers)
    wait_until(lambda: not replica.call("EXISTS", "lock:job"), "the replica to drop the key")
    primary.kill()
    replica.call("REPLICAOF", "NO", "ONE")
    assert is_refused(client(servers.url().replace(str(primary.port), str(replica.port))))


def test_a_holder_that_another_program_displaced_keeps_rivals_out_until_it_releases(
    evicting, client
):
    holder, rival = client(evicting), client(evicting)
    take(holder)
    evict(evicting)
    theirs = Lock(evicting.primary().redis, "lock:job", timeout=3600)
    assert theirs.acquire(blocking=False)
    assert holder.ask("extend 1")["status"] == "lost"
    assert is_refused(rival) and theirs.owned()
    theirs.release()
    assert is_refused(rival)
    assert holder.ask("release")["status"] == "lost"
    take(rival, wait_ms=-1)


@pytest.mark.parametrize("value", ["tallis:1:older:1:7@host", "tallis:2:"], ids=["one", "joint"])
def test_a_key_that_no_state_backs_is_respected(evicting, client, value):
    """Release 0.2.0 lists no exclusive holder, and its list of joint ones can be evicted."""
    evicting.call("SET", "lock:job", value, "PX", HOUR_MS)
    process = client(evicting, permits=2)
    assert is_refused(process)
    evicting.call("PEXPIRE", "lock:job", 1)
    take(process, wait_ms=-1)


def test_a_client_that_sees_no_eviction_respects_one_that_saw_it(evicting, client):
    holder = client(evicting)
    take(holder)
    evict(evicting)
    evicting.primary().redis.config_set("maxmemory-policy", "noeviction")
    rival = queue(evicting, client(evicting, ttl_ms=1000))
    (state,) = evicting.names("tallis:lock:*")
    assert evicting.call("PTTL", state) == -1
    release(holder)
    assert rival.read_json()["status"] == "ok"


@each_form
def test_a_dead_holder_costs_one_lease(evicting, client, form):
    holder = client(evicting, ttl_ms=600, **form)
    take(holder, wait_ms=-1)
    holder.kill()
    evict(evicting)
    take(client(evicting), wait_ms=-1)


def test_what_a_dead_holder_left_is_deleted_by_the_users_of_other_locks(evicting, client, tallis):
    holder = client(evicting, ttl_ms=600)
    take(holder, wait_ms=-1)
    holder.kill()
    assert len(evicting.names("tallis:lock:*")) == 1

    def cleaned():
        tallis("lock", "run", "other", "--", "true", server=evicting)
        return evicting.names("tallis:lock:*") == evicting.names(SCHEDULE) == []

    wait_until(cleaned, "the cleanup")


@pytest.mark.parametrize("program", ["lock_set", "lock_runtime", "lock_async"])
def test_the_calls_work_while_keys_keep_being_evicted(evicting, build, program):
    """Without INFO, deleting a lock's key looks like evicting it, and spares the receipts."""
    evicting.everywhere("ACL", "SETUSER", "default", "-info")
    process = build.start(f"tests/api/{program}", server=evicting)
    node = evicting.primary().redis

    def has_ended():
        for key in node.keys("*lock:*"):
            if "tallis:" not in key:
                node.delete(key)
        return process.returncode is not None

    wait_until(has_ended, "the program to end")
    process.wait()


def test_a_cleanup_does_not_hold_up_closing_when_the_server_has_gone(evicting, start, client):
    evicting.call("SET", "lock:job", "another program's", "PX", HOUR_MS)
    proxy = start(Proxy, evicting)
    proxy.inject(Fault.LOSE, match=b"KEYS_PER_STEP")
    rival = client(proxy.url(timeout="1h"))
    assert is_refused(rival)
    proxy.wait_for(Fault.LOSE)
    evicting.primary().kill()
    rival.finish()
