"""Under faults a message comes at most once and in order, and a missed one is announced."""

from functools import partial
from types import SimpleNamespace

import pytest

from support import Cluster, Fault, Proxy, Single, wait_until
from support.node import HOST

CHANNELS, PATTERNS, SHARDED = range(3)
KINDS = [
    pytest.param(CHANNELS, id="channel"),
    pytest.param(SHARDED, id="sharded", marks=pytest.mark.server_version(7, 0)),
]


class Load:
    """A subscriber and a publisher, each of which reaches the servers by its own route."""

    def __init__(self, build, subscriber, publisher, kind=CHANNELS, timeout="30s", **settings):
        self.process = build.driver(
            "pubsub_load",
            subscriber.url(timeout=timeout),
            kind=kind,
            env={"PUBLISHER_URL": publisher.url(timeout=timeout)},
            **settings,
        )
        self.hear_more()

    def hear_more(self):
        """Gives the number of gap notices so far."""
        return self.process.ask("more")["gaps"]

    def finish(self):
        self.hear_more()
        report = self.process.finish().json
        for fault in ("repeated", "reordered", "unannounced", "phantom"):
            assert report[fault] == 0, repr(self.process)
        return report


@pytest.mark.topologies
@pytest.mark.builds("asan", "tsan")
def test_a_subscription_comes_back_after_a_cut(build, server, proxy):
    load = Load(build, proxy, server)
    proxy.cut()
    assert load.finish()["gaps"] > 0


def test_a_pattern_comes_back_after_a_restart(build, fresh):
    load = Load(build, fresh, fresh, PATTERNS)
    fresh.primary().restart()
    assert load.finish()["gaps"] > 0


@pytest.mark.topologies("single", "cluster")
def test_a_half_open_link_is_noticed(build, server, proxy):
    load = Load(build, proxy, server, timeout="4s")
    proxy.half_open()
    assert load.finish()["gaps"] > 0


@pytest.mark.topologies
def test_a_publish_whose_reply_is_lost_is_not_sent_again(build, server, proxy):
    load = Load(build, server, proxy)
    proxy.inject(Fault.DROP_REPLY, b"PUBLISH", times=3)
    proxy.inject(Fault.CUT, b"PUBLISH", times=2)
    proxy.wait_for(Fault.CUT, 2)
    report = load.finish()
    assert report["unknown"] > 0 and report["gaps"] == 0


def test_a_server_that_is_busy_now_and_then_doubles_and_reorders_nothing(build, start):
    servers = start(Single, config={"lua-time-limit": 1})
    # A batch of large messages takes the server several reads, between which a script may begin.
    load = Load(build, servers, servers, padding=1000)
    for _ in range(150):
        servers.primary().call("EVAL", "for _ = 1, 1000000 do end", 0)
    load.finish()
    assert "errorstat_BUSY" in servers.primary().redis.info("errorstats")


@pytest.mark.topologies("sentinel", "cluster")
@pytest.mark.parametrize("kind", KINDS)
def test_a_primary_is_killed(build, fresh, kind):
    load = Load(build, fresh, fresh, kind)
    old = fresh.primary("load")
    fresh.wait_healthy()
    old.kill()
    fresh.wait_replaced(old, "load")
    assert load.finish()["gaps"] > 0


@pytest.mark.topologies("sentinel")
def test_a_sentinel_switch_is_followed_while_the_old_primary_lives(build, fresh):
    load = Load(build, fresh, fresh)
    # Sentinel would otherwise hang up on the old primary's clients in the end.
    fresh.primary().call("ACL", "SETUSER", "witness", "-client")
    fresh.failover()
    assert load.finish()["gaps"] > 0


def test_a_managed_service_swaps_its_primary(build, start):
    servers = start(Single, replicas=1)
    endpoint = start(Proxy, servers)
    load = Load(build, endpoint, endpoint)
    endpoint.point_at(servers.failover())
    load.hear_more()
    endpoint.cut()
    load.finish()


@pytest.mark.server_version(7, 0)
def test_slots_move_and_a_replica_takes_over(build, start):
    cluster = start(Cluster, steady=True)
    plain, sharded = (Load(build, cluster, cluster, kind) for kind in (CHANNELS, SHARDED))
    for moves in (1, 2):
        move = cluster.begin_move("load")
        sharded.hear_more()
        move.finish()
        assert sharded.hear_more() >= moves
    assert plain.hear_more() == 0
    cluster.failover("load")
    sharded.finish()
    plain.finish()


@pytest.mark.server_version(7, 0)
def test_a_sharded_subscription_does_not_settle_on_a_demoted_primary(build, start):
    """It accepts SSUBSCRIBE as a replica, but gets no message until the new primary knows it."""
    cluster = start(Cluster, steady=True)
    cluster.add_user("publisher", "secret", "~* &* +@all")
    publisher = SimpleNamespace(url=partial(cluster.url, user="publisher", password="secret"))
    load = Load(build, cluster, publisher, SHARDED)
    old = cluster.primary("load")

    # The subscriber keeps its old map, as when it asks a node that has not heard the news.
    cluster.everywhere("ACL", "SETUSER", "default", "-cluster|slots")
    new = cluster.failover("load")
    wait_until(lambda: old.calls("ssubscribe") > 1, "the subscriber to try the old primary")
    wait_until(lambda: new.calls("spublish"), "the publisher to move")
    new.call("CLUSTER", "FORGET", cluster.ids[old])
    published = new.calls("spublish")
    wait_until(lambda: new.calls("spublish") > published + 1000, "messages that are not passed on")
    new.call("CLUSTER", "MEET", HOST, old.port)
    cluster.everywhere("ACL", "SETUSER", "default", "+cluster|slots")
    load.hear_more()
    at_the_primary = new.call("PUBSUB", "SHARDCHANNELS")
    assert load.finish()["gaps"] > 0
    assert at_the_primary == ["load"]


def test_a_subscriber_follows_an_address_that_moves_while_the_old_primary_lives(build, start):
    servers = start(Single, replicas=1)
    endpoint, publisher = start(Proxy, servers), start(Proxy, servers)
    load = Load(build, endpoint, publisher, timeout="2s")
    new = servers.replica()
    new.call("REPLICAOF", "NO", "ONE")
    endpoint.point_at(new)
    publisher.point_at(new)
    publisher.cut()
    assert load.finish()["gaps"] > 0


def slow_the_link(start, source, target):
    """What `source` passes on to `target` then takes 50 ms."""
    bus = SimpleNamespace(port=target.port + 10000)
    port = start(Proxy, SimpleNamespace(nodes=[bus], sentinels=[]), latency=0.1).port_for(bus)
    target.call("CONFIG", "SET", "cluster-announce-bus-port", port)
    wait_until(
        lambda: any(
            f"@{port}" in line and " connected" in line
            for line in source.call("CLUSTER", "NODES").splitlines()
        ),
        "the link to go through the proxy",
    )


@pytest.mark.parametrize("own", [0, 1], ids=["publish", "command"])
def test_messages_on_their_way_between_nodes_are_neither_doubled_nor_passed(build, start, own):
    cluster = start(Cluster, replicas=0, config={"cluster-node-timeout": 5000})
    subscriber, publisher = start(Proxy, cluster), start(Proxy, cluster)
    load = Load(build, subscriber, publisher, by_command=own)
    move = cluster.begin_move("load")
    slow_the_link(start, move.source, move.target)
    move.finish()
    subscriber.cut()
    wait_until(lambda: move.target.redis.pubsub_channels(), "the subscriber to move")
    load.hear_more()
    publisher.cut()
    wait_until(lambda: move.target.calls("publish"), "the publisher to move")
    load.finish()
