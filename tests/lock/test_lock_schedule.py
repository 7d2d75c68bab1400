"""tallis lock run --once-per"""

import time
from datetime import datetime

import pytest

from support import Single, wait_until

NIGHTLY = "lock", "run", "nightly", "--once-per"
AGES = "10000d"


class Clock:
    """The time of day of the programs that get `env`."""

    def __init__(self, shim, path):
        self.path = path
        self.env = {"LD_PRELOAD": shim("clock_set"), "CLOCK_FILE": str(path)}

    def set(self, text):
        ahead_ms = round((datetime.fromisoformat(text).timestamp() - time.time()) * 1000)
        draft = self.path.with_suffix(".new")
        draft.write_text(str(ahead_ms))
        draft.replace(self.path)


@pytest.fixture
def clock(shim, tmp_path):
    return Clock(shim, tmp_path / "server-clock")


@pytest.fixture
def timed(start, clock, monkeypatch):
    """A server that keeps the time of `clock`."""
    with monkeypatch.context() as patch:
        for name, value in clock.env.items():
            patch.setenv(name, value)
        return start(Single)


def runs(tallis, servers, *options, **keywords):
    return tallis(*NIGHTLY, *options, "--", "echo", "ran", server=servers, **keywords).stdout != ""


@pytest.mark.topologies
def test_many_hosts_run_a_short_job_once(server, tallis):
    hosts = [tallis.start(*NIGHTLY, AGES, "--", "echo", "ran") for _ in range(6)]
    assert "".join(host.finish().stdout for host in hosts) == "ran\n"
    late = tallis(*NIGHTLY, AGES, "-n", "--", "echo", "ran")
    assert late.stdout == late.stderr == ""

    last = tallis("lock", "status", "nightly", "--json").json["last_run"]
    assert int(last["by"].split("@")[0]) in [host.pid for host in hosts]
    assert abs(last["time_ms"] / 1000 - time.time()) < 3600
    assert f"Z by {last['by']}\n" in tallis("lock", "status", "nightly").stdout


@pytest.mark.topologies("single", "cluster")
def test_a_job_that_is_forgotten_runs_once_more(server, tallis):
    assert "no run" in tallis("lock", "forget", "nightly", status=1).stderr
    assert [runs(tallis, server, AGES) for _ in range(2)] == [True, False]
    assert tallis("lock", "forget", "nightly", "--json").json["forgotten"]
    assert server.names("tallis:lock-runs:*") == []
    assert [runs(tallis, server, AGES) for _ in range(2)] == [True, False]


def test_after_a_failure_or_a_crash_another_host_runs_it(server, tallis):
    tallis(*NIGHTLY, AGES, "--", "false", status=1)
    doomed = tallis.start(*NIGHTLY, AGES, "--ttl", "1s", "--", "sh", "-c", "echo; read x")
    doomed.read_line()
    doomed.kill()
    assert [runs(tallis, server, AGES) for _ in range(2)] == [True, False]


def test_without_a_period_a_job_that_is_done_runs_again(server, tallis):
    assert runs(tallis, server, AGES)
    assert tallis("lock", "run", "nightly", "--", "echo", "ran").stdout == "ran\n"
    assert not runs(tallis, server, AGES)


def test_the_record_outlasts_eviction(start, tallis):
    servers = start(Single, config={"maxmemory": "100mb", "maxmemory-policy": "volatile-lru"})
    assert runs(tallis, servers, AGES)
    node = servers.primary().redis
    node.config_set("maxmemory", 1)
    wait_until(lambda: not node.info("keyspace")["db0"]["expires"], "the eviction")
    node.config_set("maxmemory", "100mb")
    assert not runs(tallis, servers, AGES)


@pytest.mark.parametrize(
    "options, times",
    [
        (
            ["1d"],
            {"2090-03-01T00:05Z": True, "2090-03-01T23:50Z": False, "2090-03-02T00:05Z": True},
        ),
        (
            ["1d", "--tz", "Asia/Kolkata"],
            {"2090-03-01T18:20Z": True, "2090-03-01T18:35Z": True, "2090-03-02T00:05Z": False},
        ),
        # New York's clocks go back at 06:00 UTC, so that day has 25 hours.
        (
            ["1d", "--tz", "America/New_York"],
            {"2090-11-05T04:05Z": True, "2090-11-06T04:30Z": False, "2090-11-06T05:05Z": True},
        ),
        (
            ["1h", "--tz", "America/New_York"],
            {"2090-11-05T05:05Z": True, "2090-11-05T06:05Z": True, "2090-11-05T06:30Z": False},
        ),
        # The 6th is a Monday.
        (
            ["7d"],
            {"2090-03-05T12:00Z": True, "2090-03-06T00:05Z": True, "2090-03-12T23:00Z": False},
        ),
    ],
    ids=["days", "a zone's days", "a long day", "a repeated hour", "weeks"],
)
def test_periods_follow_the_servers_clock_and_the_zone(timed, clock, tallis, options, times):
    for moment, due in times.items():
        clock.set(moment)
        assert runs(tallis, timed, *options) == due, moment


@pytest.mark.builds("release")
@pytest.mark.parametrize("ran_yesterday", [True, False])
def test_a_host_whose_clock_is_ahead_runs_the_new_days_job(
    timed, clock, shim, tmp_path, tallis, ran_yesterday
):
    clock.set("2090-03-01T00:05Z")
    assert not ran_yesterday or runs(tallis, timed, "1d")
    early = Clock(shim, tmp_path / "host-clock")
    clock.set("2090-03-01T23:59:59Z")
    early.set("2090-03-02T00:00:05Z")
    asan = {"ASAN_OPTIONS": "verify_asan_link_order=0"}
    assert runs(tallis, timed, "1d", "-n", env=early.env | asan)
    clock.set("2090-03-02T00:05Z")
    assert not runs(tallis, timed, "1d")
