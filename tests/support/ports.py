"""Loopback ports that stay ours while their server is down, however many test runs there are."""

import random
import socket

# Below the kernel's ephemeral range, as is the Cluster bus of each. All have five digits, which
# lets the proxy put one in place of another.
FIRST, LAST = 10000, 19999
CLUSTER_BUS_OFFSET = 10000


class Port:
    """Holds `number` until it is closed. The claim is an abstract socket, which dies with us."""

    def __init__(self):
        for self.number in random.SystemRandom().sample(range(FIRST, LAST + 1), 200):
            self._claim = socket.socket(socket.AF_UNIX)
            try:
                self._claim.bind(f"\0tallis-test-port-{self.number}")
                for number in (self.number, self.number + CLUSTER_BUS_OFFSET):
                    with socket.socket() as probe:
                        probe.bind(("127.0.0.1", number))
                return
            except OSError:
                self.close()
        raise RuntimeError(f"no free port between {FIRST} and {LAST}")

    def close(self):
        self._claim.close()
