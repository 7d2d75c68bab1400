"""Talking to the driver lock_calls."""

import pytest

from support import wait_until

HOUR_MS = 3_600_000
FORMS = {"exclusive": {}, "shared": {"shared": 1}, "permits": {"permits": 2}}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def take(process, wait_ms=0):
    answer = process.ask(f"acquire {wait_ms}")
    assert answer["status"] == "ok", process
    return answer


def release(process):
    assert process.ask("release")["status"] == "ok", process


def scripts_run(node):
    return node.calls("evalsha") + node.calls("eval")


def waiters(servers):
    """Each waiter has two members in the state key, and one is in the highest band."""
    return sum(
        servers.call("ZCOUNT", name, 2e14, "+inf")
        for name in servers.names("tallis:lock:*:lock:job")
    )


def queue(servers, process):
    before = waiters(servers)
    process.write("acquire -1\n")
    wait_until(lambda: waiters(servers) > before, "a place in the queue")
    return process
