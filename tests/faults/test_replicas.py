"""An acknowledged write is on a replica, as long as there is one."""

import pytest

from faults.clients import HOT, Load, MixedLoad, connect
from support import Fault, Proxy, Sentinel, Single, let_pass, wait_until


@pytest.mark.topologies
def test_a_write_is_not_acknowledged_while_the_replica_lacks_it(build, start, topology):
    servers = start(topology, replicas=1, steady=True)
    client = connect(build, servers.url(timeout="1500ms"))
    client.insist("add n")
    servers.replica("n").freeze()
    answer = client.call("add n")
    assert answer.status == "outcome_unknown"
    assert "replica" in answer.message


def test_a_resend_waits_for_the_replica_too(build, start):
    servers = start(Single, replicas=1)
    proxy = start(Proxy, servers)
    client = connect(build, proxy.url(timeout="500ms"))
    client.insist("add warm")
    servers.replica().freeze()
    proxy.inject(Fault.DROP_REPLY)
    assert client.call("add n").status == "outcome_unknown"
    proxy.wait_for(Fault.DROP_REPLY)
    assert servers.number("n") == 1


def test_durability_primary_does_not_wait(build, start):
    servers = start(Single, replicas=1)
    servers.replica().freeze()
    client = connect(build, servers.url(durability="primary", timeout="30s"))
    assert [client.must("add n") for _ in range(20)] == list(range(1, 21))
    assert servers.primary().calls("wait") < 20 and "replica" not in client.log


def test_one_wait_serves_many_adds(build, start):
    servers = start(Single, replicas=1)
    report = Load(build, servers, count=6400).assert_exact()
    assert 100 < servers.primary().calls("wait") < report.ok / 2
    assert int(servers.replica().call("GET", HOT)) == report.ok


@pytest.mark.topologies
def test_writes_go_on_without_the_replica_and_wait_for_it_again(build, start, topology):
    servers = start(topology, replicas=1)
    load = Load(build, servers, pause_ms=5)
    load.wait_for_progress()
    primary, replica = servers.primary(HOT), servers.replica(HOT)
    replica.kill()
    wait_until(lambda: "unreplicated" in load.process.stderr, "a warning")
    load.wait_for_progress()

    replica.start()
    if topology != "cluster":
        replica.follow(primary)
    replica.wait_following(primary)
    waits = primary.calls("wait")
    wait_until(lambda: primary.calls("wait") > waits + 50, "writes to wait again")
    load.assert_exact()


def test_writes_do_not_queue_behind_the_waits_for_a_lost_replica(build, start):
    servers = start(Single, replicas=1)
    proxy = start(Proxy, servers, latency=0.01)
    # Its adds leave a few at a time, so there are many rounds in flight, each with its WAIT.
    load = Load(build, servers, proxy.url(timeout="10s"), driver="counter_order")
    load.wait_for_progress()
    servers.replica().kill()
    wait_until(lambda: "unreplicated" in load.process.stderr, "a warning")
    report = load.finish()
    assert (report.ok, report.misplaced) == (load.total(), 0)


def test_a_replica_that_joins_later_is_waited_for(build, start):
    servers, other = start(Single), start(Single)
    load = Load(build, servers, threads=2, pause_ms=5)
    load.wait_for_progress(10)
    other.primary().follow(servers.primary())
    wait_until(lambda: servers.primary().calls("wait") > 20, "writes to wait")
    load.assert_exact()


@pytest.mark.parametrize("rules", ["+@all", "+@all -info"])
def test_the_first_write_after_a_pause_waits_for_a_replica_that_has_joined(build, start, rules):
    servers, other = start(Single), start(Single)
    servers.add_user("app", "secret", f"~* {rules}")
    client = connect(build, servers.url("app", "secret", timeout="500ms"))
    client.insist("add n")
    other.primary().follow(servers.primary())
    let_pass(1)
    other.primary().freeze()
    assert client.call("add n").status == "outcome_unknown"


@pytest.fixture
def replication(start):
    """A primary whose replica follows it through a proxy, and that proxy."""
    servers = start(Single, replicas=1)
    link = start(Proxy, servers)
    link.carry_replication()
    return servers, link


def test_a_slow_replica_slows_only_the_calls_that_wait_for_it(build, replication):
    servers, link = replication
    load = MixedLoad(build, servers.url(timeout="10s"), lease_ms=6000)
    link.latency = 1.0
    report = load.run_until(lambda: servers.number("n") > 2500)
    assert (report.failed, report.slow_reads, report.held) == (0, 0, True), repr(load.process)
    assert report.ok == servers.number("n") == int(servers.nodes[1].call("GET", "n"))
    assert report.retries < 100 < report.reads


def test_a_write_waits_for_a_slow_replica_and_then_for_a_quick_one(build, replication):
    servers, link = replication
    client = connect(build, servers)
    for latency in (0.3, 0.3, 0.3, 0, 0, 0):
        link.latency = latency
        assert client.must("add n") == int(servers.nodes[1].call("GET", "n"))


@pytest.mark.builds("tsan")
def test_adds_stay_exact_through_faults_while_a_replica_is_now_slow_and_now_quick(
    build, start, replication, size
):
    servers, link = replication
    proxy = start(Proxy, servers)
    proxy.randomize(0.03)
    load = Load(build, servers, proxy, keys=4)
    for latency in (0.15, 0) * size(2, 20):
        link.latency = latency
        load.wait_for_progress(100 if latency else 2000)
    link.latency = 0.15
    report = load.assert_exact()
    assert sum(int(servers.nodes[1].call("GET", name)) for name in load.names) == report.ok


def test_under_sentinel_writes_wait_for_the_replica_that_is_left(build, start):
    servers = start(Sentinel, steady=True, replicas=2)
    client = connect(build, servers)
    client.must("add n")
    servers.nodes[1].kill()
    assert client.must("add n") == int(servers.nodes[2].call("GET", "n")) == 2
    wait_until(lambda: "wait for the rest" in client.log, "a warning")


@pytest.mark.parametrize("rules", ["+@all", pytest.param("+@all -info", marks=pytest.mark.slow)])
def test_no_lock_or_number_is_given_without_a_replica_that_is_listed(replication, tallis, rules):
    servers, link = replication
    servers.add_user("app", "secret", f"~* &* {rules}")
    patient, brief = (servers.url("app", "secret", timeout=limit) for limit in ("30s", "700ms"))
    tallis("seq", "create", "ids", server=patient)
    link.stall()
    wait_until(lambda: servers.primary().redis.info("replication")["slave0"]["lag"] > 2, "a stall")

    lock = tallis.start("lock", "run", "job", "--", "echo", "ran", server=brief)
    number = tallis.start("seq", "next", "ids", server=brief)
    for refused in (lock.finish(None), number.finish(None)):
        assert refused.returncode != 0 and refused.stdout == "", repr(refused)
        assert "replica" in refused.stderr
    assert tallis("counter", "incr", "n", server=patient).stdout == "1\n"

    waiting = tallis.start("seq", "next", "ids", server=patient)
    wait_until(lambda: servers.primary().redis.info("clients")["blocked_clients"], "a WAIT")
    assert waiting.returncode is None
    servers.nodes[1].kill()
    servers.primary().call("CLIENT", "KILL", "TYPE", "replica")
    assert waiting.finish().stdout
