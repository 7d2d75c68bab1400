"""Stopping a command that is busy."""

import signal
import time

from support import Fault, wait_until


def test_a_second_signal_ends_the_process_unless_it_comes_with_the_first(server, proxy, tallis):
    """timeout(1) signals its command and then its whole group, and means one request by that."""
    proxy.inject(Fault.SILENCE, b"+222", times=1000)
    sender = tallis.start("event", "send", "n", server=proxy)
    sender.write("+222\n")
    proxy.wait_for(Fault.SILENCE)

    def has_died():
        sender.signal(signal.SIGTERM)
        return sender.returncode is not None

    started = time.monotonic()
    wait_until(has_died, "the process to end")
    assert time.monotonic() - started > 0.49
    sender.wait(-signal.SIGTERM)
