"""Closing finishes its writes for as long as servers answer, and no longer."""

import pytest

from lock.calls import HOUR_MS
from support import Cluster, Sentinel, let_pass, wait_until

SUMS = 30_000
BANDWIDTH = 150_000  # the sums then take more than two timeouts
TIMEOUT = "1500ms"


@pytest.mark.builds("release")
def test_buffered_adds_get_through_a_slow_link(build, server, proxy):
    process = build.driver("lock_calls", proxy.url(timeout=TIMEOUT, flush_interval="1h"))
    process.ask(f"buffer {SUMS}")
    proxy.bandwidth = BANDWIDTH
    process.finish()
    assert len(server.names("sum:*")) == SUMS


@pytest.mark.builds("release")
@pytest.mark.slow
def test_acknowledgements_get_through_a_slow_link(build, server, proxy):
    url = proxy.url(timeout=TIMEOUT, flush_interval="100ms")
    process = build.driver("topic_ack", url, sums=SUMS)
    process.read_json()
    proxy.bandwidth = BANDWIDTH
    process.write("\n")
    wait_until(lambda: server.names("sum:*"), "the sums to fill the link")
    process.finish()


def test_acknowledgements_are_given_up_on_a_silent_server(build, proxy):
    process = build.driver("topic_ack", proxy.url(timeout=TIMEOUT))
    process.read_json()
    proxy.partition()
    assert "timed out" in process.finish(status=1, timeout=15).stderr


@pytest.mark.builds("release")
@pytest.mark.slow
@pytest.mark.server_version(7, 0)  # before that, scripts ignore min-replicas-to-write
def test_retries_that_a_server_refuses_one_after_another_do_not_prolong_a_close(build, fresh):
    process = build.driver("lock_calls", fresh.url(timeout=TIMEOUT), ttl_ms=HOUR_MS)
    assert process.ask("many 50")["held"] == 50
    fresh.everywhere("CONFIG", "SET", "min-replicas-to-write", 1)
    process.ask("shed 400")
    let_pass(42)  # the releases' third tries now begin, over 20 s
    assert "NOREPLICAS" in process.finish(status=1, timeout=10).stderr


@pytest.mark.builds("release")
def test_a_write_that_no_replica_confirms_does_not_prolong_a_close(build, start):
    """Without INFO or a quorum, the client keeps reconnecting and gets the write's reply again."""
    servers = start(Sentinel, steady=True)
    servers.add_user("plain", "secret", "~* &* +@all -info")
    url = servers.url(user="plain", password="secret", timeout="4s", flush_interval="1h")
    process = build.driver("lock_calls", url)
    process.ask("buffer 1")
    assert process.ask("flush")["status"] == "ok"
    for node in servers.nodes[1:] + servers.sentinels[1:]:
        node.kill()
    process.ask("buffer 1")
    assert "outcome unknown" in process.finish(status=1, timeout=20).stderr


@pytest.fixture
def cluster(start):
    return start(Cluster, replicas=0, steady=True)


def hold_with_one_server_frozen(build, cluster, locks, **options):
    url = cluster.url(timeout=TIMEOUT, **options)
    process = build.driver("lock_calls", url, ttl_ms=HOUR_MS)
    assert process.ask(f"many {locks}")["held"] == locks
    cluster.nodes[0].freeze()
    return process


def test_sums_that_one_server_refuses_do_not_prolong_the_wait_for_another(build, cluster):
    process = hold_with_one_server_frozen(build, cluster, 20, flush_interval="50ms")
    for node in cluster.nodes[1:]:
        node.redis.config_set("maxmemory", 1)
    process.ask("buffer 20")
    assert "stays until its lease ends" in process.finish(status=1, timeout=20).stderr


@pytest.mark.builds("release")
@pytest.mark.slow
def test_sums_that_are_stuck_at_one_server_hold_back_no_others(build, cluster):
    process = hold_with_one_server_frozen(build, cluster, 0, flush_interval="100ms")
    names = [f"sum:{i}" for i in range(20) if cluster.primary(f"sum:{i}") is not cluster.nodes[0]]
    frozen, *others = cluster.nodes
    process.ask("buffer 18000")  # a third of them stay under way, which stops the passes
    wait_until(lambda: sum(node.redis.dbsize() for node in others) > 11_000, "the first pass")
    process.ask("buffer 20")
    process.finish(status=1)
    frozen.thaw()
    assert {cluster.number(name) for name in names} == {2}


@pytest.mark.builds("asan")
@pytest.mark.slow
def test_giving_up_on_one_servers_locks_costs_the_others_no_sums(build, cluster):
    process = hold_with_one_server_frozen(build, cluster, 9000, flush_interval="1h")
    process.ask("buffer 20")
    process.finish(status=1)
    assert all(node.redis.keys("*sum:*") for node in cluster.nodes[1:])
