"""The example gateway on libuv."""

import os
import signal
import socket
from pathlib import Path

import pytest

from support import wait_until
from support.process import state_of
from support.web import assert_admits_exactly, get


def start_gateway(build, server, rule, workers):
    gateway = build.start("examples/gateway/gateway", 0, rule, workers, server=server)
    return gateway, int(gateway.read_line().rpartition(":")[2])


def workers_of(gateway):
    children = Path(f"/proc/{gateway.pid}/task/{gateway.pid}/children")
    return [int(pid) for pid in children.read_text().split()]


def stop(gateway):
    gateway.signal(signal.SIGTERM)
    gateway.wait()


@pytest.mark.builds("asan", "tsan")
def test_four_workers_admit_exactly_the_limit(build, server, proxy):
    gateway, port = start_gateway(build, proxy, "100/1h", 4)
    wait_until(lambda: len(workers_of(gateway)) == 4, "the workers")
    assert_admits_exactly(port, 100, proxy)
    stop(gateway)


def test_a_worker_goes_on_serving_while_a_decision_is_late(build, server, proxy):
    gateway, port = start_gateway(build, proxy, "5/1h", 1)
    assert get(port).status == 200
    proxy.stall()
    with socket.create_connection(("127.0.0.1", port)) as waiting:
        waiting.sendall(b"GET / HTTP/1.1\r\n\r\n")
        with pytest.raises(ConnectionError):
            get(port, headers={"Too-Long": "x" * 10_000})
        gateway.signal(signal.SIGTERM)
        proxy.heal()
        assert waiting.recv(100).startswith(b"HTTP/1.1 200 OK")
    gateway.wait()


def test_the_gateway_and_its_workers_survive_a_suspension(build, server):
    gateway, port = start_gateway(build, server, "5/1h", 1)
    assert get(port).status == 200
    wait_until(lambda: state_of(gateway.pid) == "S", "the gateway to wait for a signal")
    (worker,) = workers_of(gateway)
    gateway.freeze()
    os.kill(worker, signal.SIGSTOP)
    wait_until(lambda: state_of(worker) == "T", "the worker to stop")
    os.killpg(gateway.pid, signal.SIGCONT)
    wait_until(lambda: state_of(gateway.pid) in "SZ", "the gateway to wait again")
    assert get(port).status == 200
    os.kill(worker, signal.SIGSTOP)
    wait_until(lambda: state_of(worker) == "T", "the worker to stop again")
    stop(gateway)


def test_an_outage_gives_503(build, fresh):
    fresh.primary().kill()
    gateway, port = start_gateway(build, fresh.url(timeout="100ms"), "5/1h", 1)
    assert get(port).status == 503
    stop(gateway)
