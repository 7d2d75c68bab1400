"""A counter with a TTL that is evicted before its time is lost, and does not start again."""

import pytest

from support import Single, wait_until
from support.services import Sharded

EVICTING = {"maxmemory": "64mb", "maxmemory-policy": "volatile-lru"}


@pytest.fixture
def fresh(start, topology):
    return start(topology, config=EVICTING)


def evict(servers, name, limit="64mb"):
    """Has the server evict every key with a TTL, and then gives it room again."""
    node = servers.primary(name)
    node.call("SET", f"{{{name}}}filler", "x", "EX", 1000)
    node.call("CONFIG", "SET", "maxmemory", 1)
    wait_until(lambda: not any(db["expires"] for db in node.redis.info("keyspace").values()))
    node.call("CONFIG", "SET", "maxmemory", limit)


def counter(tallis, line, **options):
    return tallis("counter", *line.split(), **options).stdout.strip()


def assert_lost(tallis, line):
    error = tallis("counter", *line.split(), "--json", status=3).json["error"]
    assert error["status"] == "lost" and "evicted" in error["message"], line


def recorded(servers):
    return sum(servers.call("HLEN", name) for name in servers.names("tallis:counter-ttl:{*}"))


@pytest.mark.topologies("single", "cluster")
def test_an_evicted_counter_is_lost_until_it_is_set_or_deleted(fresh, tallis):
    assert counter(tallis, "incr a 5 --ttl 30d") == "5"
    assert fresh.number("a") == 5 and fresh.call("TTL", "a") > 29 * 86400
    evict(fresh, "a")
    for line in [
        "incr a",
        "incr a --ttl 30d",
        "decr a --min -9",
        f"incr a {2**60}",
        "incr a 0",
        "get a",
        "get b a",
        "set a 1 --if 0",
        "reset a --previous",
    ]:
        assert_lost(tallis, line)
        assert fresh.call("EXISTS", "a") == 0, line
    assert counter(tallis, "incr {a}other") == "1"

    assert counter(tallis, "set a 7") == "7"
    assert fresh.call("TTL", "a") > 29 * 86400
    assert counter(tallis, "incr a") == "8"
    evict(fresh, "a")
    assert_lost(tallis, "get a")
    counter(tallis, "delete a")
    assert recorded(fresh) == 0
    assert counter(tallis, "incr a") == "1"


def test_a_loss_outlasts_the_eviction_policy(fresh, tallis):
    counter(tallis, "incr a --ttl 1h")
    evict(fresh, "a", limit=0)
    fresh.primary().call("CONFIG", "SET", "maxmemory-policy", "noeviction")
    assert_lost(tallis, "incr a")
    assert counter(tallis, "reset a") == "0"
    assert counter(tallis, "incr a") == "1"


def test_a_counter_that_expires_is_deleted_or_passes_zero_is_not_lost(fresh, tallis):
    evict(fresh, "filler")
    counter(tallis, "incr deleted 5 --ttl 1h")
    fresh.call("DEL", "deleted")
    assert counter(tallis, "get deleted") == "0"
    assert counter(tallis, "incr deleted") == "1"

    counter(tallis, "incr refused 5 --max 1 --ttl 1h", status=1)
    counter(tallis, "incr brief --ttl 50ms")
    wait_until(lambda: fresh.call("EXISTS", "brief") == 0)
    evict(fresh, "filler")
    assert counter(tallis, "get brief refused").split() == ["0", "0"]

    counter(tallis, "set zero 0 --ttl 1h")
    assert counter(tallis, "incr zero") == "1"
    assert recorded(fresh) == 1


def test_the_record_follows_changes_of_the_ttl(fresh, tallis):
    for name in ["given", "extended", "shortened", "cleared", "older"]:
        counter(tallis, f"incr {name}" + ("" if name in ("given", "older") else " --ttl 1h"))
    tallis("ttl", "set", "given", "1h")
    tallis("ttl", "set", "extended", "2h")
    tallis("ttl", "set", "shortened", "1ms")
    tallis("ttl", "clear", "cleared")
    fresh.call("DEL", "cleared")
    fresh.call("EXPIRE", "older", 3600)
    counter(tallis, "incr older --ttl 1h")
    fresh.call("SET", "text", "abc")
    tallis("ttl", "set", "text", "1h")

    evict(fresh, "filler")
    for name in ["given", "extended", "older"]:
        assert_lost(tallis, f"get {name}")
    assert counter(tallis, "get shortened cleared text").split() == ["0", "0", "0"]


def test_batches_and_buffered_adds_report_the_loss(fresh, build, tallis):
    counter(tallis, "incr lost --ttl 1h")
    evict(fresh, "lost")
    assert build.driver("counter_lost", fresh).finish().json == {
        "lost": 100,
        "added": 100,
        "flush": "lost",
    }
    assert (fresh.call("EXISTS", "lost"), fresh.number("sound")) == (0, 101)


def test_expired_records_are_removed_by_later_writes(fresh, tallis):
    for i in range(8):
        counter(tallis, f"incr old{i} --ttl 1h")
    for i in range(8):
        tallis("ttl", "set", f"old{i}", "1ms" if i else "50ms")
    wait_until(lambda: not fresh.names("old*"))
    counter(tallis, "incr new --ttl 1h")
    assert recorded(fresh) == 1
    assert {fresh.call("TTL", name) for name in fresh.names("tallis:counter-ttl:*")} == {-1}


def test_a_server_that_cannot_evict_keeps_no_record(server, tallis):
    counter(tallis, "incr a --ttl 1h")
    tallis("ttl", "set", "a", "2h")
    assert server.names("tallis:counter*") == []


def test_an_acl_that_denies_the_record_is_refused_only_where_eviction_is_known(fresh, tallis):
    rules = "~* +eval +evalsha +time +mget +set +get +incr +incrby +decrby +exists +pexpire +wait"
    fresh.add_user("blind", "secret", rules)
    assert counter(tallis, "incr a --ttl 1h", server=fresh.url("blind", "secret")) == "1"
    fresh.add_user("seeing", "secret", rules + " +info")
    run = tallis(
        "counter", "incr", "a", "--ttl", "1h", server=fresh.url("seeing", "secret"), status=3
    )
    assert "PTTL" in run.stderr and fresh.number("a") == 1


@pytest.mark.topologies("single", "cluster")
def test_events_wait_for_an_evicted_counter_to_be_set_again(fresh, tallis):
    counter(tallis, "incr a 5 --ttl 30d")
    evict(fresh, "a")
    for name in "ab":
        tallis("event", "incr", name, 2)
    assert "evicted" in tallis("event", "work", "a", "b", "--drain", status=None).stderr
    assert "evicted" in tallis("event", "status", "a", status=3).stderr
    assert (fresh.call("EXISTS", "a"), fresh.number("b")) == (0, 2)

    counter(tallis, "set a 5 --ttl 30d")
    tallis("event", "work", "a", "--drain")
    assert fresh.number("a") == 7
    evict(fresh, "a")
    tallis("event", "delete", "a")
    assert counter(tallis, "get a") == "0"


CAP = ["ttl", "sweep", "--match", "*", "--cap-ttl", "1h", "--apply", "--no-undo"]


@pytest.mark.parametrize("kind", [Single, Sharded])
def test_a_cap_on_ttls_spares_a_counter_whose_early_end_would_look_like_a_loss(start, tallis, kind):
    servers = start(kind, config=EVICTING)
    counter(tallis, "incr a --ttl 30d", server=servers)
    servers.call("SET", "plain", 1, "EX", 86400)
    tallis(*CAP, server=servers)
    assert servers.call("TTL", "plain") <= 3600
    assert servers.call("TTL", "a") > 29 * 86400


def test_a_cap_on_ttls_stops_if_it_may_not_ask_which_keys_are_counters(start, tallis):
    servers = start(Single, config=EVICTING)
    counter(tallis, "incr a --ttl 30d", server=servers)
    servers.call("ACL", "SETUSER", "default", "-hget")
    assert "hget" in tallis(*CAP, server=servers, status=3).stderr
    assert servers.call("TTL", "a") > 29 * 86400
