"""Limiters under lost replies, skewed clocks, outages and moving slots."""

import glob
import time

import pytest

from limit.script import ALGORITHMS
from support import Fault, Proxy, Single, wait_until

KEY = "tallis:limit:api"
DAY = 86400


def skewed(seconds):
    """The environment of a process whose wall clock is off."""
    (library,) = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    return {
        "LD_PRELOAD": library,
        "FAKETIME": f"{seconds:+d}",
        "DONT_FAKE_MONOTONIC": 1,
        "FAKETIME_FORCE_MONOTONIC_FIX": 0,
    }


@pytest.mark.builds("release")
@pytest.mark.topologies
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_eight_skewed_processes_get_exactly_the_limit(server, proxy, build, algorithm):
    # A sanitizer's runtime must be the first library, and so cannot be used with faketime.
    skews = [day * 400 * DAY * (build.name == "release") for day in range(-4, 4)]
    racers = [
        build.driver(
            "limit_race",
            proxy,
            env=skewed(skew) if skew else None,
            threads=4,
            calls=60,
            rule="1000/365d",
            algorithm=ALGORITHMS.index(algorithm),
        )
        for skew in skews
    ]
    for racer, skew in zip(racers, skews):
        assert racer.read_json()["clock"] == pytest.approx(time.time() + skew, abs=DAY)
    proxy.inject(Fault.DROP_REPLY, times=4)
    proxy.randomize(0.05)
    for racer in racers:
        racer.write("go\n")
    assert sum(racer.finish().json["allowed"] for racer in racers) == 1000
    assert proxy.counts[Fault.DROP_REPLY] > 0


@pytest.mark.topologies
def test_a_resent_take_or_refund_counts_once(server, proxy, tallis):
    words = ["api", "--rule", "10/1h"]
    proxy.inject(Fault.DROP_REPLY)
    assert tallis("limit", "take", *words, "--cost", 5, server=proxy).stdout == "5\n"
    proxy.inject(Fault.DROP_REPLY)
    assert tallis("limit", "refund", *words, server=proxy).stdout == "6\n"
    assert proxy.counts[Fault.DROP_REPLY] == 2
    assert tallis("limit", "peek", *words).stdout == "6\n"


def test_a_late_copy_of_a_reset_forgets_nothing(server, proxy, tallis):
    tallis("limit", "reset", "api")
    proxy.inject(Fault.HOLD, match=b"tallis:receipt:")
    tallis("limit", "reset", "api", server=proxy)
    tallis("limit", "take", "api", "--rule", "1/1h")
    proxy.release()
    tallis("limit", "take", "api", "--rule", "1/1h", status=1)


@pytest.mark.parametrize("outage", ["dead", "silent"])
def test_an_outage_is_an_error_unless_the_caller_chose(start, tallis, outage):
    servers = start(Single)
    proxy = start(Proxy, servers)
    url = (servers if outage == "dead" else proxy).url(timeout="200ms")
    servers.primary().kill() if outage == "dead" else proxy.partition()
    take = ["limit", "take", "api", "--rule", "10/1m", "--json"]

    tallis(*take, server=url, status=3)
    for choice, status in (("allow", 0), ("deny", 1)):
        run = tallis(*take, "--on-outage", choice, "--wait", "1h", server=url, status=status)
        assert run.json["allowed"] == (choice == "allow") and run.json["degraded"]
        assert "degraded" in run.stderr and "127.0.0.1" in run.stderr


def test_any_failure_of_the_server_is_an_outage_and_ends_by_itself(start, build):
    servers = start(Single, password="right")
    node = servers.primary()
    # Were a call to wait for its timeout, the test would outlast its patience.
    gate = build.driver("limit_calls", servers.url(timeout="1h"))

    def expect(cause):
        wanted = {"allowed": 1, "degraded": cause != "ok", "cause": cause}
        wait_until(lambda: gate.ask("take") == wanted, f"a decision whose cause is {cause}")

    expect("ok")
    node.redis.config_set("maxmemory", 1)
    expect("server_error")
    node.redis.config_set("maxmemory", 0)
    expect("ok")

    node.redis.config_set("requirepass", "changed")
    node.redis.client_kill_filter(_type="normal", skipme=True)
    expect("denied")
    node.redis.config_set("requirepass", "right")
    expect("ok")

    node.kill()
    expect("unavailable")
    node.start()
    expect("ok")
    gate.finish()


@pytest.mark.topologies("sentinel", "cluster")
def test_a_limit_holds_across_a_failover(fresh, tallis):
    take = ["limit", "take", "api", "--rule", "2/1h"]
    tallis(*take)
    wait_until(lambda: fresh.key(KEY) in fresh.replica(KEY).redis.keys(), "the replica")
    fresh.failover(KEY)
    assert tallis(*take).stdout == "0\n"
    tallis(*take, status=1)


@pytest.mark.topologies("cluster")
def test_a_limit_holds_while_its_slot_moves(fresh, tallis):
    take = ["limit", "take", "api", "--rule", "2/1h"]
    tallis(*take)
    move = fresh.begin_move(KEY)
    move.migrate(KEY)
    takers = [tallis.start(*take) for _ in range(3)]
    move.source.wait_for_redirection()
    move.finish()
    assert sorted(taker.wait(None).returncode for taker in takers) == [0, 1, 1]


def test_a_missing_permission_is_named(fresh, tallis):
    fresh.add_user("gate", "secret", "~* +@all -mget")
    url = fresh.url(user="gate", password="secret")
    for verb in ("take", "peek"):
        words = ["limit", verb, "api", "--rule", "1/1m"]
        assert "MGET" in tallis(*words, server=url, status=3).stderr
        assert "MGET" in tallis(*words, "--on-outage", "allow", server=url).stderr


def test_the_documented_permissions_suffice(fresh, tallis):
    fresh.add_user(
        "gate",
        "secret",
        "~tallis:* +hello +info +ping +eval +evalsha +time +mget +set +setrange +del",
    )
    url = fresh.url(user="gate", password="secret")
    words = ["api", "--rule", "3/1h", "--algorithm", "fixed"]
    assert [
        tallis("limit", verb, *words, server=url).stdout
        for verb in ("take", "take", "refund", "peek", "reset", "peek")
    ] == ["2\n", "1\n", "2\n", "2\n", "", "3\n"]
