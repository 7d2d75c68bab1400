"""--delete-idle deletes no key whose use a server has seen, or may have missed."""

import pytest

from support import Cluster, Proxy, Single, wait_until
from ttl.keyspace import DELETE, fill, idle, needs_an_empty_start, replicate, restore_idle


@pytest.mark.topologies("single", "cluster")
def test_only_what_is_idle_is_deleted(server, tallis):
    for name in ("old", "read", "written"):
        server.call("SET", name, "value")
    server.call("SET", "timed", "value", "EX", 3600)
    # The time that the snapshot for a replica took, in whole seconds, does not count as idle.
    took = max(server.primary("old").redis.info()["rdb_last_bgsave_time_sec"], 0)
    wait_until(lambda: min(idle(server, "old"), idle(server, "timed")) >= 6 + took)
    server.call("GET", "read")
    server.call("SET", "written", "again")
    # Before Redis 8 this takes the idle time of the server's one 7351, which nothing has used.
    server.call("SET", "number", 7351)
    assert tallis(*DELETE, "4s").json["changed"] == 1
    assert server.names() == ["number", "read", "timed", "written"]


@pytest.mark.server_version(7, 0)
def test_a_key_used_after_it_was_listed_survives(fresh, tallis):
    """The pause lets SCAN and GET through, and holds back the rule's script.

    Redis 6.2 holds back every script, and so the greeting too.
    """
    node = fresh.primary()
    for name in ("old", "read"):
        fresh.call("SET", name, "value")
    wait_until(lambda: idle(fresh, "read") >= 6)
    node.call("CLIENT", "PAUSE", 60000, "WRITE")
    sweep = tallis.start(*DELETE, "4s")
    wait_until(lambda: node.calls("scan") and node.redis.info("clients")["blocked_clients"])
    fresh.call("GET", "read")
    node.call("CLIENT", "UNPAUSE")
    assert sweep.wait().json["changed"] == 1
    assert fresh.names() == ["read"]


def test_the_idle_rule_refuses_without_idle_times(start, tallis):
    server = start(Single, config={"maxmemory": "1gb", "maxmemory-policy": "allkeys-lfu"})
    fill(server, "k:", 10)
    for more in ([], ["--every", "1s"]):
        assert "allkeys-lfu" in tallis(*DELETE, "1s", *more, server=server, status=3).stderr
    assert tallis("ttl", "audit", "--json", server=server).json["total"]["keys"] == 10
    repeating = tallis.start("ttl", "sweep", "--json", "--every", "10ms", server=server)
    assert repeating.read_json()["complete"] and repeating.read_json()["complete"]


def test_idle_times_from_a_snapshot_are_not_trusted(start, tallis):
    server = start(Single, config={"maxmemory-policy": "allkeys-lru"})
    restore_idle(server, "used", 7200)
    server.primary().call("SAVE")
    server.call("GET", "used")
    server.primary().restart()
    assert idle(server, "used") >= 7200
    assert tallis(*DELETE, "1h", server=server).json["doubtful"] == 1
    assert server.names() == ["used"]


@pytest.mark.parametrize("command", ["BGSAVE", "BGREWRITEAOF"])
def test_a_key_written_during_a_snapshot_survives(start, tallis, command):
    server = start(Single, config={"rdb-key-save-delay": 120_000_000})
    server.call("HSET", "cart", "apples", 1)
    wait_until(lambda: idle(server, "cart") >= 2)
    server.primary().call(command)
    server.call("HSET", "cart", "pears", 1)
    tallis(*DELETE, "1s", server=server)
    assert server.names() == ["cart"]


def test_a_promoted_replica_must_first_see_a_key_idle(start, tallis):
    server = start(Single, replicas=1)
    server.call("SET", "used", "value")
    replicate(server)
    wait_until(lambda: server.replica().redis.object("idletime", "used") >= 4)
    server.call("GET", "used")
    new = server.failover()
    url = f"redis://127.0.0.1:{new.port}"
    assert "may be wrong" in tallis(*DELETE, "2s", server=url).stderr
    assert "used" in server.names()
    wait_until(lambda: tallis(*DELETE, "2s", server=url).json["changed"])
    assert [server.call("TTL", name) > 0 for name in server.names()] == [True]


@pytest.mark.server_version(8, 6)
@pytest.mark.parametrize("policy", ["volatile-lrm", "allkeys-lrm"])
def test_a_policy_that_records_only_writes_is_refused(start, tallis, policy):
    server = start(Single, config={"maxmemory-policy": policy})
    restore_idle(server, "read", 7200)
    server.call("GET", "read")
    assert policy in tallis(*DELETE, "1h", server=server, status=3).stderr
    assert server.names() == ["read"]


@pytest.mark.parametrize("policy", [b"volatile-lrm", b"optimistic-1"])
def test_a_policy_that_is_not_known_to_record_reads_is_refused(start, tallis, policy):
    """The proxy stands in for servers that have such a policy."""
    server = start(Single, config={"maxmemory-policy": "volatile-lru"})
    restore_idle(server, "read", 7200)
    proxy = start(Proxy, server)
    proxy.replace_in_replies(b"volatile-lru", policy)
    assert policy.decode() in tallis(*DELETE, "1h", server=proxy, status=3).stderr
    assert server.names() == ["read"]


def idle_everywhere(server, *names):
    for name in names:
        restore_idle(server, name, 7200)
    replicate(server)

    # The rule deletes nothing during a snapshot, and the one that a replica got may not have ended.
    wait_until(lambda: not any(n.redis.info()["rdb_bgsave_in_progress"] for n in server.nodes))


@pytest.mark.parametrize("kind", [Single, Cluster])
@needs_an_empty_start
def test_a_key_that_is_read_only_on_a_replica_survives(start, tallis, kind):
    server = start(kind, replicas=1, steady=True)
    idle_everywhere(server, "{a}read", "{a}old")
    reader = server.replica("{a}").connect(single_connection_client=True)
    if kind is Cluster:
        reader.readonly()
    assert reader.get("{a}read") == b"value"
    assert tallis(*DELETE, "1h", server=server).json["changed"] == 1
    assert server.names() == ["{a}read"]


@needs_an_empty_start
def test_a_replica_of_a_replica_is_asked_too(start, tallis):
    server = start(Single, replicas=1)
    far = start(Single).primary()
    far.follow(server.replica())
    idle_everywhere(server, "read", "old")
    wait_until(lambda: far.redis.dbsize() == 2)
    far.call("GET", "read")
    assert tallis(*DELETE, "1h", server=server).json["changed"] == 1
    assert server.names() == ["read"]


@needs_an_empty_start
def test_nothing_is_deleted_while_a_replica_cannot_be_asked(start, tallis):
    server = start(Single, replicas=1)
    idle_everywhere(server, "old")
    server.replica().call("ACL", "SETUSER", "default", "off")
    result = tallis(*DELETE, "1h", server=server)
    assert (result.json["changed"], result.json["doubtful"]) == (0, 1)
    assert str(server.replica().port) in result.stderr
    assert tallis(*DELETE, "1h", "--ignore-replicas", server=server).json["changed"] == 1


def test_a_replica_that_records_no_reads_is_refused(start, tallis):
    server = start(Single, replicas=1)
    idle_everywhere(server, "old")
    server.replica().call("CONFIG", "SET", "maxmemory-policy", "allkeys-lfu")
    assert "allkeys-lfu" in tallis(*DELETE, "1h", server=server, status=3).stderr
    assert server.names() == ["old"]


def is_saving(node):
    facts = node.redis.info("persistence")
    return facts["rdb_bgsave_in_progress"] or facts["aof_rewrite_in_progress"]


@pytest.mark.parametrize("command, span", [("BGSAVE", "1h"), ("BGREWRITEAOF", "1s")])
def test_a_key_written_during_a_snapshot_that_has_just_ended_survives(start, tallis, command, span):
    server = start(Single, config={"rdb-key-save-delay": 3_000_000 if span == "1s" else 500_000})
    node = server.primary()
    server.call("HSET", "cart", "apples", 1)
    if span == "1h":
        node.raw.restore("cart", 0, node.raw.dump("cart"), replace=True, idletime=7200)
    node.call(command)
    while is_saving(node):
        server.call("HINCRBY", "cart", "apples", 1)
    tallis(*DELETE, span, server=server)
    assert server.names() == ["cart"]


def test_the_rule_works_again_after_a_snapshot(start, tallis):
    server = start(Single)
    restore_idle(server, "old", 7200)
    server.primary().call("BGSAVE")
    wait_until(lambda: tallis(*DELETE, "1s", server=server).json["changed"])
