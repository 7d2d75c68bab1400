"""Child processes that cannot outlive the test run."""

import json
import os
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .wait import PATIENCE, wait_until

# The kernel sends the death signal when the starting *thread* ends, so one thread starts them all.
_starter = ThreadPoolExecutor(max_workers=1)

_SANITIZER_REPORT = re.compile(
    r"(ERROR|WARNING|FATAL): \w+Sanitizer(?! failed to allocate 0x\w+ bytes\n)"
    r"|:\d+:\d+: runtime error:"
)


def spawn(command, **options):
    """Like subprocess.Popen, in a process group of its own that `reap` ends."""
    command = ["/usr/bin/setpriv", "--pdeathsig", "KILL", "--"] + [
        word if isinstance(word, bytes) else str(word) for word in command
    ]
    return _starter.submit(subprocess.Popen, command, start_new_session=True, **options).result()


def reap(child):
    """Kills a child that has not been waited for, and whatever else is in its group."""
    if child.returncode is None:
        os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def state_of(pid):
    """The kernel's letter for a process, such as "S" or "T". One that has gone counts as "Z"."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "Z"


def freeze(child):
    child.send_signal(signal.SIGSTOP)
    wait_until(lambda: state_of(child.pid) == "T", "the process to stop")


def _text(data):
    return data.decode(errors="surrogateescape")


class Process:
    """A running program. Its output is collected as it comes, so it never blocks on a pipe."""

    def __init__(self, command, **options):
        self.command = " ".join(map(str, command))
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.child = spawn(command, bufsize=0, **{**pipes, **options})
        self.pid = self.child.pid
        self._out, self._err = bytearray(), bytearray()
        self._consumed = 0
        self._readers = [
            threading.Thread(target=self._collect, args=pair, daemon=True)
            for pair in ((self.child.stdout, self._out), (self.child.stderr, self._err))
            if pair[0]
        ]
        for reader in self._readers:
            reader.start()

    @staticmethod
    def _collect(pipe, collected):
        with pipe:
            while chunk := pipe.read(1 << 16):
                collected += chunk

    def __repr__(self):
        return (
            f"{self.command}\nstatus: {self.child.returncode}\n"
            f"stdout: {self.stdout[-4000:]}\nstderr: {self.stderr[-8000:]}"
        )

    @property
    def stdout(self):
        return _text(bytes(self._out))

    @property
    def stderr(self):
        return _text(bytes(self._err))

    @property
    def returncode(self):
        """None while it runs."""
        return self.child.poll()

    @property
    def json(self):
        """The last line of output, parsed."""
        return json.loads(self.stdout.splitlines()[-1])

    def write(self, data):
        rest = memoryview(data.encode(errors="surrogateescape") if isinstance(data, str) else data)
        while rest:
            rest = rest[self.child.stdin.write(rest) :]

    def read_line(self):
        """Waits for the next line of output."""

        def arrived():
            ended = not self._readers[0].is_alive()
            end = self._out.find(b"\n", self._consumed) + 1
            assert end or not ended, f"no more output from {self.wait(None)!r}"
            return end

        start, self._consumed = self._consumed, wait_until(arrived, f"a line from {self.command}")
        return _text(self._out[start : self._consumed - 1])

    def read_json(self):
        return json.loads(self.read_line())

    def ask(self, line):
        """Sends a line and returns the JSON line that answers it."""
        self.write(line + "\n")
        return self.read_json()

    def signal(self, number):
        self.child.send_signal(number)

    def freeze(self):
        freeze(self.child)

    def thaw(self):
        self.signal(signal.SIGCONT)

    def kill(self):
        """kill -9 of this process alone."""
        self.child.kill()
        self.child.wait()

    def wait(self, status=0, timeout=2 * PATIENCE):
        """Waits for the exit and checks its status, unless that is None. Returns self."""
        try:
            self.child.wait(timeout)
        except subprocess.TimeoutExpired:
            reap(self.child)
            raise AssertionError(f"still running after {timeout} s: {self!r}") from None
        # A grandchild may hold the pipes open for much longer.
        for reader in self._readers:
            reader.join(5)
        assert not _SANITIZER_REPORT.search(self.stderr), repr(self)
        assert status in (None, self.child.returncode), f"expected status {status} from {self!r}"
        return self

    def finish(self, status=0, timeout=2 * PATIENCE):
        """Closes its input, which tells a driver to stop, and waits."""
        if self.child.stdin:
            self.child.stdin.close()
        return self.wait(status, timeout)

    def close(self):
        reap(self.child)
        if self.child.stdin:
            self.child.stdin.close()
        assert not _SANITIZER_REPORT.search(self.stderr), repr(self)
