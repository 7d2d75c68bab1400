"""A call that cannot finish returns at its deadline, and says truly whether it may have run."""

import pytest

from faults.clients import Client, Load, connect
from support import Fault, Proxy, Single, wait_until

TIMEOUT_MS = 700
TIMEOUT = f"{TIMEOUT_MS}ms"

# What a loaded machine may add. It is well short of the default timeout.
SLACK_MS = 2500


def assert_at_deadline(answer, status):
    assert answer.status == status, answer.message
    assert TIMEOUT_MS - 50 <= answer.elapsed_ms <= TIMEOUT_MS + SLACK_MS


def warm(build, route):
    client = connect(build, route.url(timeout=TIMEOUT))
    client.insist("add warm")
    return client


def test_a_write_to_a_server_that_is_down_was_not_applied(build, fresh):
    client = warm(build, fresh)
    fresh.primary().kill()
    assert client.call("get n").status == "unavailable"
    assert_at_deadline(client.call("add n"), "unavailable")
    fresh.primary().start()
    client.insist("get n")
    assert fresh.number("n") == 0


def test_a_write_to_a_frozen_server_is_unknown_and_a_read_is_not(build, fresh):
    client = warm(build, fresh)
    fresh.primary().freeze()
    assert_at_deadline(client.call("add n"), "outcome_unknown")
    assert_at_deadline(client.call("get n"), "unavailable")
    fresh.primary().thaw()
    client.insist("get n")
    assert fresh.number("n") <= 1


def test_a_write_whose_reply_was_lost_stays_unknown_while_the_server_is_away(build, server, proxy):
    client = warm(build, proxy)
    proxy.inject(Fault.DROP_REPLY)
    proxy.inject(Fault.CUT, match=b"", times=1000)
    assert_at_deadline(client.call("add n"), "outcome_unknown")
    assert server.number("n") == 1


def test_a_refused_resend_does_not_hide_that_the_first_copy_ran(build, fresh, proxy):
    client = warm(build, proxy)
    proxy.inject(Fault.SILENCE)
    proxy.inject(Fault.CUT, match=b"", times=1000)  # so that no resend comes before the refusal
    client.send("add n")
    proxy.wait_for(Fault.SILENCE)
    fresh.primary().call("ACL", "SETUSER", "default", "-@scripting")
    proxy.heal()
    assert client.answer().status == "outcome_unknown"
    assert fresh.number("n") == 1


@pytest.mark.builds("release")
def test_a_batch_that_is_slowly_crossing_a_link_is_not_taken_for_silence(build, fresh, proxy):
    proxy.narrow()
    url = proxy.url(timeout="1500ms", flush_interval="100ms", prefix="p" * 200)
    process = build.driver("lock_calls", url)
    process.ask("held")
    proxy.bandwidth = 150_000  # the one batch of these sums then takes a whole timeout
    process.ask("buffer 1000")
    wait_until(lambda: len(fresh.primary().redis.keys("*sum:*")) == 1000, "the sums", timeout=20)
    process.finish()


def test_opening_a_silent_server_ends_at_the_deadline(build, proxy):
    proxy.partition()
    assert_at_deadline(Client(build, proxy.url(timeout=TIMEOUT)).call("open"), "unavailable")


def test_a_flush_that_cannot_write_says_so(build, fresh):
    client = warm(build, fresh)
    fresh.primary().kill()
    assert client.call("get n").status == "unavailable"
    client.must("buffer n")
    answer = client.call("close")
    assert answer.status == "unavailable"
    assert answer.elapsed_ms <= 2 * TIMEOUT_MS + SLACK_MS


@pytest.mark.builds("asan", "tsan")
def test_statuses_stay_true_under_load_when_deadlines_pass(build, start):
    servers = start(Single)
    proxy = start(Proxy, servers)
    load = Load(build, servers, proxy.url(timeout=TIMEOUT), pause_ms=1)
    load.wait_for_progress()
    proxy.partition()
    wait_until(lambda: "unavailable:" in load.process.stderr, "calls to fail")
    proxy.heal()
    proxy.randomize(0.05)
    load.wait_for_progress(2000)
    report = load.assert_accounted_for()
    assert report.unknown and report.failed


def test_what_a_closed_connection_had_not_sent_never_arrives(fresh, tallis):
    def publishes():
        return node.redis.info("commandstats").get("cmdstat_publish", {}).get("calls")

    node = fresh.primary()
    publisher = tallis.start("pub", "news", server=fresh.url(timeout=TIMEOUT))
    publisher.write("first\n")
    wait_until(publishes, "the first message")
    node.freeze()
    publisher.write("x" * 1_000_000 + "\n")  # Only the client's socket has room for it.
    publisher.finish(status=None)
    node.thaw()
    wait_until(lambda: len(node.redis.client_list()) == 1, "the server to see the client go")
    assert publishes() == 1
