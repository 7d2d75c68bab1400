"""Releases and jobs' records that are slow to get through, and closing a client meanwhile."""

import pytest

from lock.calls import HOUR_MS, scripts_run
from support import wait_until

JOB = {"once_per_ms": 10_000 * 24 * HOUR_MS}


def recorded(servers):
    tables = servers.names("tallis:lock-runs:*")
    return sum(
        servers.call("HLEN", name) for name in tables if servers.call("TYPE", name) == "hash"
    )


def hold(client, proxy, count, steps, timeout="1s", ttl_ms=HOUR_MS):
    """Gives a process that holds `count` locks, which are finished jobs if `steps` has "done"."""
    is_job = "done" in steps
    process = client(proxy.url(timeout=timeout), ttl_ms=ttl_ms, **JOB if is_job else {})
    assert process.ask(f"many {count}")["held"] == count
    if is_job:
        process.ask("done")
    return process


def test_closing_releases_in_full_batches_whenever_the_leases_end(fresh, client):
    process = client(fresh, ttl_ms=20_000)
    process.ask("vary 100")
    process.ask("many 1000")
    before = scripts_run(fresh.primary())
    process.finish()
    assert scripts_run(fresh.primary()) - before < 100
    assert fresh.names("lock:*") == []


@pytest.mark.builds("release")
@pytest.mark.parametrize(
    "steps, count",
    [("close", 3000), ("drop close", 1600), ("done close", 600), ("done drop close", 600)],
)
def test_closing_outlasts_the_timeout_while_the_server_answers(server, proxy, client, steps, count):
    process = hold(client, proxy, count, steps, timeout="2s")
    proxy.bandwidth = 75_000  # the releases then take two timeouts or more
    if "drop" in steps:
        process.ask("drop")
    process.finish()
    assert len(server.names("lock:*")) == 0
    assert recorded(server) == (count if "done" in steps else 0)


def test_a_short_lease_does_not_shorten_the_timeout_of_its_release(server, proxy, client):
    process = hold(client, proxy, 1, "close", timeout="30s", ttl_ms=1200)
    proxy.latency = 2.6
    process.finish()
    assert server.names("lock:*") == []


@pytest.mark.parametrize("steps", ["close", "drop close", "done close", "done drop close"])
def test_closing_gives_up_on_a_server_that_is_silent(proxy, client, steps):
    process = hold(client, proxy, 3, steps)
    proxy.partition()
    if "drop" in steps:
        process.ask("drop")
    errors = process.finish(status=1).stderr
    assert errors.count("stays until its lease ends") >= 3
    assert ("the job 'many:2' may run again" in errors) == ("done" in steps)


@pytest.mark.builds("asan", "tsan")
def test_a_record_that_fails_is_made_later_and_before_the_lock_is_free(server, proxy, client):
    process = hold(client, proxy, 1, "done")
    proxy.partition()
    process.ask("drop")
    assert process.ask("dropped 1")["status"] in ("outcome_unknown", "unavailable")
    proxy.heal()
    wait_until(lambda: not server.names("lock:*"), "the lock to be given back")
    assert recorded(server) == 1
    process.finish()


@pytest.mark.parametrize("steps", ["close", "done close", "flush close"])
def test_a_release_with_no_callback_that_gets_through_late_fails_no_close(
    server, proxy, client, steps
):
    process = hold(client, proxy, 1, steps, timeout="1500ms")
    proxy.stall()
    process.ask("shed")
    wait_until(lambda: "timed out" in process.stderr, "the release to time out")
    if "flush" in steps:
        assert process.ask("flush")["status"] in ("outcome_unknown", "unavailable")
    proxy.heal()
    process.finish()
    assert server.names("lock:*") == [] and recorded(server) == ("done" in steps)


@pytest.mark.server_version(7, 0)  # before that, scripts ignore min-replicas-to-write
def test_a_release_that_times_out_and_is_then_refused_fails_the_close(fresh, client):
    process = client(fresh.url(timeout="1500ms"), ttl_ms=HOUR_MS)
    process.ask("many 1")
    fresh.everywhere("CONFIG", "SET", "min-replicas-to-write", 1)
    process.ask("shed")
    wait_until(lambda: "timed out" in process.stderr, "the release to time out")
    fresh.everywhere("ACL", "SETUSER", "default", "-@scripting")
    wait_until(lambda: "stays until" in process.stderr, "the client to give up", timeout=10)
    process.finish(status=1)


def test_a_release_with_no_callback_that_finds_its_lock_gone_fails_the_close(server, proxy, client):
    process = hold(client, proxy, 1, "close", timeout="30s")
    server.call("DEL", "lock:many:0")
    process.ask("shed")
    assert "was lost" in process.finish(status=1).stderr


@pytest.mark.parametrize("steps", ["done close", "done drop close"])
def test_a_job_that_is_done_is_recorded_even_if_its_lock_is_then_lost(server, proxy, client, steps):
    process = hold(client, proxy, 1, steps, timeout="30s", ttl_ms=3000)
    server.call("DEL", "lock:many:0")
    assert process.ask("lost")["status"] == "lost"
    if "drop" in steps:
        process.ask("drop")
    process.finish()
    assert recorded(server) == 1


def test_a_record_that_is_refused_is_reported_and_frees_the_lock(fresh, client):
    fresh.add_user("plain", "secret", "~* +@all -hset")
    process = client(fresh.url(user="plain", password="secret"), ttl_ms=HOUR_MS, **JOB)
    for line in ("many 1", "done"):
        process.ask(line)
    assert "the job 'many:0' may run again" in process.finish(status=1).stderr
    assert fresh.names("lock:*") == []


@pytest.mark.parametrize("comes_back", [True, False])
def test_the_command_keeps_its_exit_code_and_tries_again(server, proxy, tallis, comes_back):
    words = "lock", "run", "job", "--once-per", "10000d", "--", "sh", "-c", "echo; read x"
    process = tallis.start(*words, env={"TALLIS_URL": proxy.url(timeout="2s")})
    process.read_line()
    proxy.partition()
    process.write("\n")
    wait_until(lambda: "may not be on record" in process.stderr, "the release to fail")
    if comes_back:
        proxy.heal()
    assert ("may run again" in process.finish().stderr) != comes_back
    assert recorded(server) == comes_back
