"""Once keys, transfers and waiting for a replica, through the command."""

import pytest

from support import Fault, Single, wait_until

EVICTING = {"maxmemory": "64mb", "maxmemory-policy": "volatile-lru"}
ADD = 'return {redis.call("INCRBY", KEYS[1], ARGV[1]), "a\\0b", {ok = "FINE"}, false, {1.9}}'


def first_and_repeat(tallis, *words, **options):
    first, repeat = (tallis(*words, "--json", **options).json for _ in range(2))
    assert (first.pop("replayed"), repeat.pop("replayed")) == (False, True)
    assert first == repeat
    return first


@pytest.mark.topologies
def test_a_repeat_gives_the_first_result(server, tallis):
    def twice(line):
        return first_and_repeat(tallis, *line.split())

    assert twice("counter set {s}stock 10 --once fill")["previous"] == 0
    assert twice("counter decr {s}stock 2 --min 0 --once order")["value"] == 8
    assert twice("counter incr {s}sold 2 --once order")["value"] == 2
    assert twice("counter transfer {s}stock {s}sold 3 --once move") == {"from": 5, "to": 5}
    tallis("seq", "create", "ids")
    assert twice("seq next ids --once order")["value"] == 1
    random = twice("seq next ids --random-step 1000000000 --once other")["value"]
    twice("event incr score 5 --once order")
    assert tallis("event", "status", "score", "--json").json["backlog"] == 1
    assert [server.number(name) for name in ("{s}stock", "{s}sold", "ids")] == [5, 5, random]


def test_a_refusal_is_repeated_but_a_failure_is_not(server, tallis):
    sale = ("counter", "decr", "stock", "--min", 0, "--once", "order")
    tallis(*sale, status=1)
    tallis("counter", "set", "stock", 5)
    assert tallis(*sale, "--json", status=1).json["replayed"]

    server.call("SET", "text", "abc")
    tallis("counter", "incr", "text", "--once", "k", status=3)
    server.call("DEL", "text")
    assert tallis("counter", "incr", "text", "--once", "k").stdout == "1\n"
    tallis("seq", "next", "ids", "--once", "k", status=1)
    tallis("seq", "create", "ids")
    assert tallis("seq", "next", "ids", "--count", 2, "--once", "k").stdout == "1\n2\n"


def test_other_arguments_and_bad_keys_are_refused(server, tallis):
    tallis("counter", "incr", "a", 2, "--once", "k")
    for line in [
        "counter incr a 3",
        "counter incr a 2 --max 9",
        "counter set a 2",
        "event incr a 2",
        "seq next a",
        "counter transfer a b 2",
    ]:
        assert "other arguments" in tallis(*line.split(), "--once", "k", status=2).stderr
    for words in (["--once", ""], ["--once", "k" * 1025], ["--once-for", "1h"]):
        assert "once key" in tallis("counter", "incr", "a", *words, status=2).stderr
    assert server.number("a") == 2


@pytest.mark.parametrize(
    "line, option, first, second",
    [
        ("limit take a --rule 5/1m --algorithm bucket", "--burst", 2, 3),
        ("limit take a --rule 5/1m --algorithm threshold", "--threshold", 2, 3),
        ("limit take a --rule 5/1m", "--lockout", "1m", "2m"),
        ("limit take-all a=5/1m b=5/month", "--tz", "UTC", "Asia/Tokyo"),
        ("event incr a", "--max-backlog", 2, 3),
        ("topic publish a hello", "--max-backlog", 2, 3),
    ],
)
def test_an_option_that_can_change_the_result_is_an_argument(
    server, tallis, line, option, first, second
):
    words = [*line.split(), "--once", "k", option]
    first_and_repeat(tallis, *words, first)
    assert "other arguments" in tallis(*words, second, status=2).stderr


def test_a_topic_has_other_once_keys_than_a_sequence_of_its_name(server, tallis):
    tallis("seq", "create", "orders")
    first_and_repeat(tallis, "seq", "next", "orders", "--once", "order-7")
    first_and_repeat(tallis, "topic", "publish", "orders", "hello", "--once", "order-7")


def test_keys_cannot_be_evicted_and_are_removed_after_their_time(start, tallis):
    servers = tallis.server = start(config=EVICTING)
    tallis("counter", "incr", "a", "--once", "long", "--ttl", "1h")
    for key in "xyz":
        tallis("counter", "incr", "a", "--once", key, "--once-for", "1ms")
    assert tallis("counter", "incr", "a", "--once", "x", "--once-for", "1h").stdout == "5\n"
    assert servers.call("HLEN", servers.names("tallis:once:{*}")[0]) == 2

    servers.primary().call("CONFIG", "SET", "maxmemory", 1)
    wait_until(lambda: not servers.names("a"))
    servers.primary().call("CONFIG", "SET", "maxmemory", "64mb")
    assert tallis("counter", "incr", "a", "--once", "long", "--ttl", "1h").stdout == "1\n"
    tallis("counter", "incr", "a", "--once", "new", status=3)
    tallis("counter", "transfer", "b", "a", 0, status=3)


def test_a_write_whose_record_is_refused_is_not_applied(fresh, tallis):
    for denied in ("hmget", "zadd", "hset"):
        fresh.add_user("app", "secret", f"~* +@all -{denied}")
        url = fresh.url("app", "secret")
        run = tallis("counter", "incr", "a", "--once", "k", server=url, status=3)
        assert denied.upper() in run.stderr and fresh.number("a") == 0
    assert tallis("counter", "incr", "a", "--once", "k").stdout == "1\n"


def test_a_repeat_of_a_call_that_left_no_result_has_an_unknown_outcome(server, tallis):
    tallis("counter", "incr", "a", "--once", "k")
    (results,) = server.names("tallis:once:*:expiry")
    server.call("DEL", results)
    assert "broke off" in tallis("counter", "incr", "a", "--once", "k", status=4).stderr
    assert server.number("a") == 1


def test_a_repeat_settles_an_unknown_outcome(server, proxy, tallis):
    hurried = proxy.url(timeout="1s")
    proxy.inject(Fault.DROP_REPLY, b"stock", times=1000)
    assert "with a once key" in tallis("counter", "incr", "stock", server=hurried, status=4).stderr
    run = tallis("counter", "incr", "stock", "--once", "k", server=hurried, status=4)
    assert "repeat the call with the same once key" in run.stderr
    assert tallis("counter", "incr", "stock", "--once", "k").stdout == "2\n"
    assert server.number("stock") == 2


@pytest.mark.parametrize(
    "line, takes_key",
    [
        ("limit take stock --rule 5/1m", True),
        ("limit take-all stock=5/1m all=5/1m", True),
        ("script run - stock -- 1", True),
        ("limit take stock --rule 5/1m --wait 1s", False),
        ("limit refund stock --rule 5/1m", False),
        ("counter delete stock", False),
        ("counter reset stock --previous", False),
    ],
)
def test_only_a_call_that_takes_a_once_key_advises_one(server, proxy, tallis, line, takes_key):
    proxy.inject(Fault.DROP_REPLY, b"stock", times=1000)
    run = tallis(*line.split(), server=proxy.url(timeout="2s"), input=ADD, status=4)
    assert ("with a once key" in run.stderr) == takes_key


@pytest.mark.topologies
def test_a_script_with_a_once_key_replies_as_it_does_without(server, tallis):
    plain = tallis("script", "run", "-", "{s}a", "--json", "--", 2, input=ADD).json
    words = ("script", "run", "-", "{s}b", "--once", "k", "--json", "--", 2)
    for replayed in (False, True):
        assert tallis(*words, input=ADD).json == {**plain, "replayed": replayed}
    tallis(*words[:-1], 3, input=ADD, status=2)
    assert server.number("{s}b") == 2


def test_a_script_that_fails_is_not_run_again(server, tallis):
    words = ("script", "run", "-", "a", "--once", "k")
    assert "compile" in tallis(*words, input="return (", status=2).stderr
    for _ in range(2):
        run = tallis(*words, input="redis.call('INCR', KEYS[1]) error('boom')", status=4)
        assert "boom" in run.stderr
    assert server.number("a") == 1


def test_a_replicated_script_waits_for_the_replica(start, tallis):
    servers = start(Single, replicas=1)
    words = ("script", "run", "-", "a", "--replicated", "--", 1)
    assert tallis(*words, server=servers, input=ADD).stdout.startswith("1\n")
    assert servers.replica().call("GET", "a") == "1" and not servers.names("tallis:confirm:*")
    servers.replica().freeze()
    run = tallis(*words, server=servers.url(timeout="1500ms"), input=ADD, status=4)
    assert "no replica is known to have it" in run.stderr
    assert "with a once key, such a call is safe to repeat" in run.stderr


@pytest.mark.topologies("single", "cluster")
def test_several_counters_change_together_or_not_at_all(server, tallis):
    tallis("counter", "set", "{s}stock", 3)
    order = ["counter", "add-all", "{s}a=b=+30", "{s}stock=-2", "--min", 0]
    assert [tallis(*order, "--once", "7").stdout for _ in range(2)] == ["30\n1\n"] * 2
    assert "{s}stock" in tallis(*order, status=1).stderr
    for words in (["stock"], ["stock=x"], ["=1"], [f"{{s}}{n}=1" for n in range(101)]):
        tallis("counter", "add-all", *words, status=2)
    assert (server.number("{s}a=b"), server.number("{s}stock")) == (30, 1)


@pytest.mark.topologies("single", "cluster")
def test_a_transfer_changes_both_or_neither(server, tallis, topology):
    tallis("counter", "set", "{b}ada", 5)
    assert tallis("counter", "transfer", "{b}ada", "{b}bob", 2).stdout == "3\n2\n"
    for line, status in [
        ("{b}bob 4", 1),
        ("{b}bob 1 --max 2", 1),
        ("{b}bob -1", 2),
        ("{b}ada 1", 2),
    ]:
        tallis("counter", "transfer", "{b}ada", *line.split(), status=status)
    server.call("SET", "{b}full", 2**63 - 1)
    server.call("RPUSH", "{b}list", "x")
    for name in ("{b}full", "{b}list"):
        assert name in tallis("counter", "transfer", "{b}ada", name, 1, status=3).stderr
    assert tallis("counter", "transfer", "{b}ada", "{b}bob", 4, "--min", -1).stdout == "-1\n6\n"
    if topology == "cluster":
        assert "{shop}:stock" in tallis("counter", "transfer", "a", "b", 0, status=2).stderr
