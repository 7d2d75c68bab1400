"""Ops that go first, and ops that fail at once while their server is known to be down."""

import pytest

from faults.clients import Client
from support import wait_until

# Each call has this long, so one that returns much sooner has not waited for its deadline.
TIMEOUT = "60s"
SOON_MS = 10_000
AT_ONCE_MS = 1000


def client_of(build, route, **options):
    return Client(build, route.url(timeout=TIMEOUT, **options), program="tests/engine/engine")


def assert_down(client, status, cause):
    for limit_ms in (SOON_MS, AT_ONCE_MS, AT_ONCE_MS):
        answer = client.call("ping")
        assert answer.status == status and cause in answer.message, answer.message
        assert answer.elapsed_ms < limit_ms


def assert_recovers_unaided(client, node, outage="unavailable"):
    """No call is made until the server sees the client. Calls still fail as in the outage until
    the client has read the replies to its login."""

    def is_back():
        return any(
            other["cmd"] in ("info", "ping") and other["user"] != "witness"
            for other in node.redis.client_list()
        )

    wait_until(is_back, "the client to connect by itself")
    client.insist("ping", outage)


@pytest.mark.builds("asan", "tsan")
@pytest.mark.parametrize("connected", [False, True])
def test_a_closed_port(build, fresh, connected):
    client = client_of(build, fresh)
    if connected:
        client.must("ping")
    fresh.primary().kill()
    assert_down(client, "unavailable", "refused")
    fresh.primary().start()
    assert_recovers_unaided(client, fresh.primary())

    fresh.primary().kill()
    assert_down(client, "unavailable", "refused")
    client.process.finish()


@pytest.mark.parametrize("connected", [False, True])
def test_a_silent_server(build, fresh, connected):
    client = client_of(build, fresh)
    if connected:
        client.must("ping")
    fresh.primary().freeze()
    assert_down(client, "unavailable", "silent" if connected else "no answer")
    fresh.primary().thaw()
    assert_recovers_unaided(client, fresh.primary())


def test_a_changed_password(build, fresh):
    fresh.add_user("app", "old", "~* +@all")
    client = client_of(build, fresh, user="app", password="old")
    client.must("ping")
    fresh.add_user("app", "new", "~* +@all")
    fresh.primary().call("CLIENT", "KILL", "USER", "app")
    assert_down(client, "denied", "password")
    fresh.add_user("app", "old", "~* +@all")
    assert_recovers_unaided(client, fresh.primary(), "denied")


def test_an_op_that_goes_first_passes_those_that_wait(build, server, proxy):
    client = client_of(build, proxy)
    client.must("ping")
    proxy.stall()
    queued = client.process.ask("overtake")["queued"]
    proxy.heal()
    answer = client.answer()
    assert answer.status == "ok" and answer.value < queued / 2
