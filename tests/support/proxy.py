"""A proxy that makes the network fail in chosen ways."""

import asyncio
import collections
import contextlib
import enum
import functools
import random
import re
import socket
import threading

from .node import HOST
from .ports import Port
from .wait import PATIENCE, wait_until


class Fault(enum.Enum):
    DROP_REPLY = "the request runs; its reply is swallowed and the connection cut"
    SILENCE = "the request runs; the connection stays open and never answers again"
    CUT = "the connection is cut in mid-request, so the request does not run"
    LOSE = "the request and those after it vanish; earlier ones are still answered"
    STALL = "the request waits for a moment"
    LATE = "the connection is cut; the request arrives after another has been answered"
    HOLD = "the connection is cut; the request arrives at release()"


# The faults that a client can overcome without waiting for a timeout.
PASSING = (Fault.DROP_REPLY, Fault.CUT, Fault.STALL, Fault.LATE)

# An address in a URL, a redirection, CLUSTER SLOTS, or a Sentinel's answer or announcement.
_ADDRESS = re.compile(rb"(127\.0\.0\.1(?::| |\r\n:|(?:\r\n\$4\r\nport)?\r\n\$5\r\n))(\d{5})\b")
_CHUNK = 1 << 20
_NARROW = 1024

# A client's first greeting has this script, which is not the request that a test waits for.
_PROBE = b"EVAL\r\n$30\r\n#!lua flags=no-writes\nreturn 0\r\n"


class Proxy:
    """Stands before every node of a topology that has no TLS.

    Addresses in replies are rewritten, so a client stays behind it on Sentinel and Cluster too.
    `counts` says how often each Fault really happened, and `late_replies` holds the server's
    answers to late requests. `latency` seconds are added to each round trip, and
    `bandwidth` limits each direction to that many bytes a second.
    """

    def __init__(self, topology, seed=1, latency=0.0):
        self.topology = topology
        self.latency = latency
        self.bandwidth = None
        self.counts = collections.Counter()
        self.connections = 0
        self.held = 0
        self.late_replies = []
        self._random = random.Random(seed)
        self._rate, self._faults = 0.0, PASSING
        self._script = []
        self._links = set()
        self._partitioned = self._narrow = False
        self._replacement = b"", b""
        self._ports = {node.port: Port() for node in topology.nodes + topology.sentinels}
        self._targets = {port: port for port in self._ports}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._listen())

    def url(self, **options):
        return self._rewrite(self.topology.url(**options).encode()).decode()

    def open_connections(self):
        return len(self._links)

    def port_for(self, node):
        return self._ports[node.port].number

    def env(self):
        return {**self.topology.env(), "TALLIS_URL": self.url(timeout="30s")}

    def inject(self, fault, match=b"EVAL", times=1):
        """Applies a fault to the next requests that contain `match`, after any injected before."""
        self._do(self._script.extend, [(fault, match)] * times)

    def randomize(self, rate=0.02, faults=PASSING):
        """From now on, each request meets one of `faults` with probability `rate`."""
        self._rate, self._faults = rate, tuple(faults)

    def wait_for(self, fault, times=1):
        wait_until(lambda: self.counts[fault] >= times, f"{times} of {fault}")

    def release(self):
        """Delivers the requests that HOLD kept, and waits for the server's answers."""
        expected = self.counts[Fault.HOLD] + wait_until(lambda: self.held, "a request to hold")
        self._do(self._pulse, self._released)
        self.wait_for(Fault.HOLD, expected)

    def narrow(self):
        """New connections take in little more than they have passed on, like a real slow link."""
        self._narrow = True
        for listener in self._listeners:
            listener.sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _NARROW)

    def cut(self):
        """Closes every open connection."""
        self._do(lambda: [link.client.transport.abort() for link in self._links])

    def stall(self):
        """Keeps all traffic, in both directions, until heal()."""
        self._do(self._flowing.clear)

    def half_open(self):
        """Open connections lose all they carry from now on, and stay open. New ones work."""

        def deafen():
            for link in self._links:
                link.deaf = link.mute = True

        self._do(deafen)

    def partition(self):
        """Like half_open(), for new connections too, until heal()."""
        self._partitioned = True
        self.half_open()

    def heal(self):
        """Ends every kind of fault, and closes the connections that have lost traffic."""

        def restore():
            self._rate, self._partitioned = 0.0, False
            self._script.clear()
            self._flowing.set()
            for link in self._links:
                if link.mute or link.deaf:
                    link.client.transport.abort()

        self._do(restore)

    def point_at(self, node):
        """Sends new connections to `node`, like an endpoint that moves. Open ones stay."""
        self._targets = dict.fromkeys(self._targets, node.port)

    def carry_replication(self):
        """Has a Single's replica follow its primary through this proxy."""
        primary, replica = self.topology.nodes
        replica.call("REPLICAOF", HOST, self.port_for(primary))
        wait_until(lambda: self.connections, "the replica to connect")
        replica.wait_following(primary)

    def replace_in_replies(self, old, new):
        """Makes the server seem to say something else, which must be of the same length."""
        assert len(old) == len(new)
        self._replacement = old, new

    def close(self):
        self._run(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        for port in self._ports.values():
            port.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(PATIENCE)

    def _do(self, function, *arguments):
        async def call():
            function(*arguments)

        self._run(call())

    @staticmethod
    def _pulse(event):
        event.set()
        event.clear()

    async def _listen(self):
        self._flowing, self._answered, self._released = (asyncio.Event() for _ in range(3))
        self._flowing.set()
        self._listeners = [
            await asyncio.start_server(functools.partial(self._serve, behind), HOST, port.number)
            for behind, port in self._ports.items()
        ]

    async def _shut_down(self):
        for listener in self._listeners:
            listener.close()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        await asyncio.sleep(0)

    async def _serve(self, behind, requests, client):
        self.connections += 1
        if self._narrow:
            requests._limit = _NARROW  # asyncio has no public way to change it
        faulty = all(sentinel.port != behind for sentinel in self.topology.sentinels)
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(client):
            replies, server = await asyncio.open_connection(HOST, self._targets[behind])
            link = _Link(self, client, server, faulty)
            self._links.add(link)
            try:
                await link.run(requests, replies)
            finally:
                self._links.discard(link)
                server.close()

    def _choose(self, request):
        """The fault that a request meets, and the script's entry if it comes from there."""
        if self._script and self._script[0][1] in request.replace(_PROBE, b""):
            entry = self._script.pop(0)
            return entry[0], entry
        if self._rate and self._random.random() < self._rate:
            return self._random.choice(self._faults), None
        return None, None

    def _rewrite(self, data):
        def ours(match):
            port = self._ports.get(int(match[2]))
            return match[1] + b"%d" % port.number if port else match[0]

        return _ADDRESS.sub(ours, data.replace(*self._replacement))


class _Link:
    """One client's connection, and ours to the server on its behalf."""

    def __init__(self, proxy, client, server, faulty):
        self.proxy, self.client, self.server, self.faulty = proxy, client, server, faulty
        self.deaf = self.mute = proxy._partitioned
        self._doomed = None  # the fault that awaits the next reply, and its script entry
        self._late = None  # the fault under which a request is being kept
        self._working = False  # whether the latest request ran a script

    async def run(self, requests, replies):
        pumps = [
            asyncio.create_task(self._requests(requests)),
            asyncio.create_task(self._replies(replies)),
        ]
        try:
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
            if self.mute:
                await pumps[0]
            await asyncio.sleep(self.proxy.latency)
        finally:
            for pump in pumps:
                pump.cancel()
            # The client gave up before the reply, so the fault waits for another request.
            if self._doomed and self._doomed[1]:
                self.proxy._script.insert(0, self._doomed[1])

    async def _chunks(self, reader):
        with contextlib.suppress(OSError):
            while data := await reader.read(4096 if self.proxy.bandwidth else _CHUNK):
                if self.proxy.bandwidth:
                    await asyncio.sleep(len(data) / self.proxy.bandwidth)
                await self.proxy._flowing.wait()
                yield data

    async def _send(self, writer, data):
        def write():
            if not writer.is_closing():
                writer.write(data)

        if self.proxy.latency:
            self.proxy._loop.call_later(self.proxy.latency / 2, write)
        else:
            write()
        with contextlib.suppress(OSError):
            await writer.drain()

    async def _requests(self, reader):
        proxy = self.proxy
        async for data in self._chunks(reader):
            if self.deaf:
                continue
            exposed = self.faulty and not self._doomed and not self.mute
            fault, entry = proxy._choose(data) if exposed else (None, None)
            self._working = b"EVAL" in data.replace(_PROBE, b"")
            if fault is Fault.LOSE:
                self.deaf = True
                proxy.counts[fault] += 1
                continue
            if fault is Fault.CUT:
                await self._send(self.server, data[: proxy._random.randrange(min(len(data), 64))])
                self.client.transport.abort()
                proxy.counts[fault] += 1
                return
            if fault in (Fault.LATE, Fault.HOLD):
                await self._deliver_late(fault, data)
                return
            if fault is Fault.STALL:
                await asyncio.sleep(proxy._random.uniform(0.005, 0.05))
                proxy.counts[fault] += 1
            elif fault:
                self._doomed = fault, entry
            await self._send(self.server, data)

    async def _deliver_late(self, fault, data):
        proxy = self.proxy
        self.client.transport.abort()
        if fault is Fault.HOLD:
            proxy.held += 1
            await proxy._released.wait()
            proxy.held -= 1
        else:
            await proxy._answered.wait()
        self._late = fault
        await self._send(self.server, data)
        # The answer ends the link sooner, unless what was kept was only part of a request.
        await asyncio.sleep(PATIENCE)

    async def _replies(self, reader):
        proxy = self.proxy
        async for data in self._chunks(reader):
            if self._late:
                proxy.late_replies.append(data)
                proxy.counts[self._late] += 1
                return
            if self._doomed and self._swallow(data):
                return
            if not self.mute and not self.client.is_closing():
                await self._send(self.client, proxy._rewrite(data))
                if self._working and not data.startswith(b"-"):
                    proxy._pulse(proxy._answered)

    def _swallow(self, reply):
        """Applies the awaiting fault, and says whether it ends the link."""
        (fault, entry), self._doomed = self._doomed, None
        if entry and reply.startswith((b"-NOSCRIPT", b"-MOVED")):
            # Nothing ran, so the fault waits for the request that will.
            self.proxy._script.insert(0, entry)
            return False
        self.proxy.counts[fault] += 1
        if fault is Fault.SILENCE:
            self.mute = True
            return False
        self.client.transport.abort()
        return True
