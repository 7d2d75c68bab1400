"""The harness does what the fault tests rely on. redis-py is the client here."""

import pytest
import redis

from support import Fault, wait_until


def connect(proxy):
    return redis.Redis.from_url(proxy.url(prefix=None), socket_timeout=30)


def increment(client, key):
    return client.eval("return redis.call('INCR', KEYS[1])", 1, key)


@pytest.mark.parametrize("fault, applied", [(Fault.DROP_REPLY, 1), (Fault.CUT, 0)])
def test_a_cut_comes_before_or_after_the_request(server, proxy, fault, applied):
    proxy.inject(fault)
    with pytest.raises(redis.ConnectionError):
        increment(connect(proxy), server.key("n"))
    proxy.wait_for(fault)
    assert server.number("n") == applied


def test_a_late_request_runs_after_its_resend(server, proxy):
    proxy.inject(Fault.LATE)
    with pytest.raises(redis.ConnectionError):
        increment(connect(proxy), server.key("n"))
    assert increment(connect(proxy), server.key("n")) == 1
    proxy.wait_for(Fault.LATE)
    assert proxy.late_replies == [b":2\r\n"]


@pytest.mark.topologies("cluster")
def test_a_redirection_leads_back_to_the_proxy(server, proxy):
    first, *others = proxy.url(prefix=None).split(",")
    slots = redis.Redis.from_url(first).execute_command("CLUSTER", "SLOTS")
    assert {f"127.0.0.1:{owner[1]}" for _, _, owner, *_ in slots} > set(others)


@pytest.mark.slow
@pytest.mark.topologies("sentinel", "cluster")
@pytest.mark.parametrize("secure", [False, True])
def test_a_replica_takes_over(start, topology, authority, secure):
    servers = start(topology, tls=authority if secure else None, password="secret")
    servers.call("SET", "n", 1)
    old = servers.primary("n")
    wait_until(lambda: servers.replica("n").redis.dbsize())
    old.kill()
    assert servers.wait_replaced(old, "n") is not old
    assert servers.number("n") == 1


@pytest.mark.slow
@pytest.mark.topologies
def test_a_planned_failover_changes_the_primary(start, topology):
    servers = start(topology, replicas=1)
    replica = servers.replica("n")
    assert servers.failover("n") is replica is servers.primary("n")


@pytest.mark.slow
@pytest.mark.topologies("cluster")
def test_a_slot_moves_with_its_keys(fresh):
    fresh.call("SET", "n", 1)
    source = fresh.primary("n")
    assert fresh.move_slot("n") is fresh.primary("n") is not source
    assert fresh.number("n") == 1
