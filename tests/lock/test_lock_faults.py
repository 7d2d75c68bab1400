"""Locks beside other programs, and when clients, networks and servers fail."""

import time

import pytest
from redis.lock import Lock

from lock.calls import HOUR_MS, each_form, queue, release, scripts_run, take, waiters
from support import Fault, Proxy, Single, let_pass, wait_until


def server_ms(servers):
    seconds, microseconds = servers.primary().redis.time()
    return seconds * 1000 + microseconds // 1000


@each_form
@pytest.mark.topologies("single", "cluster")
def test_it_and_redis_pys_lock_exclude_each_other(server, client, form):
    theirs = Lock(server.primary("lock:job").redis, server.key("lock:job"), timeout=3600)
    ours = client(server, **form)
    take(ours)
    assert not theirs.acquire(blocking=False)
    release(ours)

    assert theirs.acquire(blocking=False)
    assert ours.ask("acquire 0")["status"] == "conflict"
    queue(server, ours)
    assert theirs.owned()
    theirs.release()
    assert ours.read_json()["status"] == "ok"


def test_a_waiter_is_woken_by_a_push_and_does_not_poll(fresh, client):
    node = fresh.primary()
    holder = client(fresh)
    take(holder)
    waiter = queue(fresh, client(fresh))
    wait_until(node.redis.pubsub_channels, "the subscription")

    # Each renews its lease or its place every three seconds, and polling would be ten a second.
    before, started = scripts_run(node), time.monotonic()
    wait_until(lambda: time.monotonic() > started + 1)
    assert scripts_run(node) - before <= 4 + (time.monotonic() - started)

    (channel,) = node.redis.pubsub_channels()
    listener = node.redis.pubsub(ignore_subscribe_messages=True)
    listener.subscribe(channel)
    wait_until(lambda: node.redis.pubsub_numsub(channel)[0][1] == 2)
    release(holder)
    assert wait_until(listener.get_message, "a push")["data"].endswith(" lock:job")
    assert waiter.read_json()["status"] == "ok"


def test_many_dead_waiters_cost_one_lease(server, client):
    """One lease each would be far beyond the test's patience."""
    holder, doomed = client(server), client(server, ttl_ms=1500)
    take(holder)
    doomed.ask("queue 500")
    wait_until(lambda: waiters(server) == 500, "a long queue")
    living = queue(server, client(server))
    doomed.kill()
    release(holder)
    assert living.read_json()["status"] == "ok"
    assert waiters(server) == 0


@each_form
def test_a_dead_holder_costs_one_lease(server, client, form):
    holder = client(server, ttl_ms=600, **form)
    take(holder)
    holder.kill()
    take(client(server), wait_ms=-1)


@pytest.mark.topologies("single", "cluster")
@pytest.mark.parametrize("fault", [Fault.DROP_REPLY, Fault.LATE, Fault.CUT], ids=lambda f: f.name)
def test_a_lost_reply_strands_nothing(server, proxy, client, fault):
    process = client(proxy, ttl_ms=HOUR_MS)
    take(process)
    release(process)
    for times, step in enumerate((take, release), 1):
        proxy.inject(fault)
        step(process)
        proxy.wait_for(fault, times)
    assert server.call("EXISTS", "lock:job") == 0


def test_a_request_that_arrives_after_the_release_takes_nothing(server, proxy, client):
    process = client(proxy, ttl_ms=HOUR_MS)
    take(process)
    release(process)
    proxy.inject(Fault.HOLD)
    take(process)
    release(process)
    proxy.release()
    assert server.call("EXISTS", "lock:job") == 0


def test_an_acquire_whose_outcome_is_unknown_is_undone(server, proxy, client):
    process = client(proxy.url(timeout="1s"), ttl_ms=HOUR_MS)
    take(process)
    release(process)
    proxy.inject(Fault.SILENCE)
    proxy.inject(Fault.CUT, match=b"", times=1000)  # so that no resend comes before the partition
    process.write("acquire 0\n")
    proxy.wait_for(Fault.SILENCE)
    proxy.partition()
    assert process.read_json()["status"] == "outcome_unknown"
    assert server.call("EXISTS", "lock:job") == 1
    proxy.heal()
    wait_until(lambda: not server.call("EXISTS", "lock:job"), "the lock to be given back")


def test_a_release_that_fails_is_made_later(server, proxy, client):
    process = client(proxy.url(timeout="1s"), ttl_ms=HOUR_MS)
    take(process)
    proxy.partition()
    assert process.ask("release")["status"] in ("outcome_unknown", "unavailable")
    proxy.heal()
    wait_until(lambda: not server.call("EXISTS", "lock:job"), "the lock to be given back")


@pytest.mark.builds("asan", "tsan")
def test_a_holder_that_is_cut_off_is_told_before_a_rival_gets_in(server, proxy, client):
    holder = client(proxy, ttl_ms=2000, notice_ms=1000)
    first = take(holder)
    rival = queue(server, client(server))
    proxy.partition()
    told, second = holder.ask("lost"), rival.read_json()
    assert (told["status"], told["held"]) == ("lost", 0)
    assert told["at_ms"] < second["at_ms"] and first["fence"] < second["fence"]
    proxy.heal()
    assert holder.ask("release")["status"] == "lost"
    release(rival)


def test_a_holder_that_was_stopped_knows_at_once_and_by_itself(server, proxy, client):
    holder = client(proxy, ttl_ms=600)
    take(holder, wait_ms=-1)
    holder.freeze()
    take(client(server), wait_ms=-1)
    holder.write("held\n")
    proxy.stall()
    holder.thaw()
    assert holder.read_json()["held"] == 0


def test_a_lease_is_counted_from_its_request(server, proxy, client):
    """The first grant's reply is held up until its lease has ended and a rival has the lock."""
    late = client(proxy, ttl_ms=500)
    take(late, wait_ms=-1)
    assert late.ask("release")["status"] in ("ok", "lost")  # This only loads the scripts.
    proxy.inject(Fault.SILENCE)
    late.write("acquire 0\n")
    proxy.wait_for(Fault.SILENCE)
    proxy.stall()
    take(client(server), wait_ms=-1)
    proxy.heal()
    assert late.read_json()["status"] == "conflict"


def test_a_wait_outlasts_a_restart_and_tokens_rise_after_it(fresh, client):
    holder = client(fresh)
    first = take(holder)
    waiter = queue(fresh, client(fresh.url(timeout="1s")))
    fresh.primary().restart()
    second = waiter.read_json()
    assert second["status"] == "ok" and second["fence"] > first["fence"]
    assert holder.ask("lost")["status"] == "lost"


def test_tokens_rise_when_the_clock_is_behind_them(server, client):
    process = client(server)
    ahead = take(process)["fence"] + HOUR_MS * 1000
    release(process)
    (name,) = server.names("tallis:lock-token:*")
    server.call("SET", name, ahead)
    for step in (1, 2):
        assert take(process)["fence"] == ahead + step
        release(process)


def test_a_release_stores_the_tokens_that_were_handed_over(start, client, shim, monkeypatch):
    """The clock goes back before the release, so only the stored token can keep the next above."""
    with monkeypatch.context() as patch:
        patch.setenv("LD_PRELOAD", shim("clock_jump"))
        servers = start(Single)
    jump = servers.primary().directory / "jump"
    jump.touch()
    process = client(servers)

    def handed_over_thrice():
        release(process)
        fence = process.ask("hand 3")["fence"]
        (name,) = servers.names("tallis:lock-token:*")
        return fence == servers.number(name) + 3 and fence

    last = wait_until(handed_over_thrice, "three hand-overs that the server did not see")
    jump.unlink()
    release(process)
    assert server_ms(servers) * 1000 < last < take(client(servers))["fence"]


def test_no_key_is_left_for_a_name(server, client):
    process = client(server, shared=1)
    assert process.ask("many 200")["held"] == 200
    process.finish()
    left = [name for name in server.names() if not name.startswith("tallis:receipt:")]
    assert len(left) == 1 and server.call("PTTL", left[0]) > 0


@pytest.mark.topologies
@pytest.mark.builds("release")
def test_ten_thousand_locks_stay_held(server, client):
    lease_ms = 4500
    process = client(server, ttl_ms=lease_ms)
    assert process.ask("many 10000")["held"] == 10_000
    end = server_ms(server) + lease_ms
    wait_until(lambda: server_ms(server) > end, "the first leases to end")
    assert process.ask("held")["held"] == len(server.names("lock:*")) == 10_000
    process.finish()
    assert server.names("lock:*") == []


def test_renewals_share_batches(fresh, client):
    node = fresh.primary()
    process = client(fresh, ttl_ms=3000)
    process.ask("many 1000")
    before = scripts_run(node)
    wait_until(lambda: node.calls("pttl") >= 1000, "a renewal of each")
    assert scripts_run(node) - before < node.calls("pttl") / 3


class Overtaking(Proxy):
    """Notes how many buffered adds had passed when each request for the lock came."""

    def __init__(self, topology):
        self.adds, self.adds_before = 0, []
        super().__init__(topology)

    def _choose(self, request):
        before, found, after = request.partition(b"lock:job")
        self.adds += before.count(b"sum:")
        self.adds_before += [self.adds] if found else []
        self.adds += after.count(b"sum:")
        return None, None


def test_a_renewal_passes_a_flush_of_buffered_adds(fresh, start, client):
    adds = 80_000
    proxy = start(Overtaking, fresh)
    holder = client(proxy.url(timeout="60s", flush_interval="100ms"), ttl_ms=30_000)
    take(holder)
    proxy.stall()
    proxy.adds_before.clear()
    holder.ask(f"buffer {adds}")
    let_pass(3)  # so that a renewal is due
    proxy.heal()
    wait_until(lambda: proxy.adds_before, "the renewal")
    assert proxy.adds_before[0] < adds / 2


@each_form
def test_renewal_and_release_work_when_memory_is_full(fresh, client, form):
    node = fresh.primary()
    holder = client(fresh, ttl_ms=1500, **form)
    take(holder)
    node.redis.config_set("maxmemory", 1)
    end = server_ms(fresh) + node.redis.pttl("lock:job")
    wait_until(lambda: server_ms(fresh) + node.redis.pttl("lock:job") > end + 100, "a renewal")
    release(holder)
    assert fresh.call("EXISTS", "lock:job") == 0


def test_without_channels_a_release_works_and_waiters_poll(fresh, client):
    fresh.add_user("plain", "secret", "~* +@all")
    url = fresh.url(user="plain", password="secret")
    holder = client(url)
    take(holder)
    waiter = queue(fresh, client(url))
    release(holder)
    assert waiter.read_json()["status"] == "ok"
    wait_until(lambda: "have to poll" in waiter.stderr, "a warning")


def test_a_server_that_may_evict_any_key_is_refused(start, client):
    evicting = start(Single, config={"maxmemory": "100mb", "maxmemory-policy": "allkeys-lru"})
    assert client(evicting).ask("acquire -1")["status"] == "unsafe_server"
    take(client(evicting.url(eviction="allow")))


def test_a_grant_waits_for_the_replica(start, client):
    servers = start(Single, replicas=1)
    process = client(servers.url(timeout="1500ms"))
    servers.replica().freeze()
    assert process.ask("acquire 0")["status"] == "outcome_unknown"


@pytest.mark.topologies("sentinel", "cluster")
def test_a_lock_and_its_queue_survive_a_failover(fresh, client):
    holder = client(fresh)
    first = take(holder)
    waiter = queue(fresh, client(fresh))
    old = fresh.primary("lock:job")
    old.kill()
    fresh.wait_replaced(old, "lock:job")
    assert holder.ask("held")["held"] == 1 and not waiter.stdout
    release(holder)
    assert waiter.read_json()["fence"] > first["fence"]


@pytest.mark.topologies("cluster")
def test_a_lock_and_its_queue_move_with_their_slot(fresh, client):
    holder = client(fresh)
    first = take(holder)
    waiter = queue(fresh, client(fresh))
    move = fresh.begin_move("lock:job")
    move.migrate("lock:job")
    holder.write("release\n")
    move.finish()
    assert holder.read_json()["status"] == "ok"
    assert waiter.read_json()["fence"] > first["fence"]


@pytest.mark.topologies("cluster")
def test_a_sets_token_is_below_later_grants_on_a_node_whose_clock_is_behind(server, tallis):
    def token(*names):
        return int(tallis("lock", "run", *names, "printenv", "TALLIS_FENCE").stdout)

    ahead = token("a") + HOUR_MS * 1000
    (name,) = server.names("tallis:lock-token:*")
    server.call("SET", name, ahead)
    assert ahead < token("a", "--also", "b") < token("b")
