"""`visits import --follow`."""

import concurrent.futures
import fcntl
import gzip
import os
import signal

import pytest

from support import Fault, Single, wait_until
from visits.logs import DAY, MAY_17, Line, Site, assert_exact, make, text

LINES = make(600)


class Log:
    """A log that takes LINES in order, and is rotated as logrotate would."""

    def __init__(self, folder):
        self.path = folder / "access.log"
        self.path.touch()
        self.written = 0
        self.rotations = 0

    def add(self, count, path=None):
        with open(path or self.path, "a") as file:
            file.write(text(LINES[self.written : self.written + count]))
        self.written += count

    def older(self, number, ending=""):
        return self.path.with_name(f"access.log.{number}{ending}")

    def rotate(self, how):
        for number in range(self.rotations, 0, -1):
            self.older(number).rename(self.older(number + 1))
        self.rotations += 1
        if how == "rename":
            self.path.rename(self.older(1))
        else:
            self.older(1).write_bytes(self.path.read_bytes())
        self.path.write_bytes(b"")


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)


def follow(tallis, log, **options):
    return tallis.start("visits", "import", "site", log.path, "--follow", **options)


def await_all(tallis, log):
    wait_until(lambda: Site(tallis).total() >= log.written, "every line")


def stop(follower):
    follower.signal(signal.SIGINT)
    return int(follower.wait(130).stdout)


@pytest.mark.builds("asan", "tsan")
@pytest.mark.parametrize("how", ["rename", "copytruncate"])
def test_rotation_beside_a_cron_import(server, tallis, log, how):
    log.add(100)
    follower = follow(tallis, log)
    await_all(tallis, log)

    # It sees none of this happen, and the new log grows past where it was in the old one.
    follower.freeze()
    log.add(20)
    log.rotate(how)
    log.add(30)
    log.rotate(how)
    log.add(150)
    follower.thaw()
    await_all(tallis, log)

    by_cron = 0
    for count in (1, 3, 50):
        log.add(count)
        by_cron += int(tallis("visits", "import", "site", *log.path.parent.glob("access*")).stdout)
    log.add(5)
    await_all(tallis, log)
    assert stop(follower) + by_cron == log.written
    assert_exact(Site(tallis), server, LINES[: log.written])


@pytest.mark.builds("tsan")
def test_a_long_log_that_is_truncated_while_it_is_read(server, proxy, tallis, log):
    """The follower's first batch is kept waiting, with most of the file still to be read."""
    lines = make(300000, seed=2)
    log.path.write_text(text(lines))
    proxy.inject(Fault.STALL, b"visits:fingerprints")
    follower = follow(tallis, log, server=proxy.url(timeout="1s"))
    proxy.wait_for(Fault.STALL)
    log.rotate("copytruncate")
    log.add(100)
    wait_until(lambda: Site(tallis).total() >= 300100, "every line")
    stop(follower)
    assert Site(tallis).total() == 300100


def test_a_renamed_log_is_read_until_the_server_leaves_it(server, tallis, log):
    log.add(10)
    follower = follow(tallis, log)
    await_all(tallis, log)
    log.rotate("rename")
    log.add(10, log.older(1))
    await_all(tallis, log)
    assert stop(follower) == 20


def test_a_log_that_grows_and_is_moved_away_during_an_outage(server, proxy, tallis, log):
    """The second thread finds the log's end before the outage, which is no longer its end after."""
    batch = (1 << 16) + 1
    log.path.write_text(text(make(batch, seed=2, start=MAY_17 - DAY, span=600)))
    proxy.inject(Fault.SILENCE, b"visits:fingerprints", times=2)
    proxy.inject(Fault.SILENCE, b"tallis:scratch", times=100)
    follower = follow(tallis, log, server=proxy.url(timeout="1s"))
    proxy.wait_for(Fault.SILENCE, 3)
    log.add(20)
    log.path.rename(log.path.with_name("elsewhere"))
    log.add(30)
    wait_until(lambda: "still trying" in follower.stderr, "the outage to be noticed")
    proxy.heal()
    wait_until(lambda: Site(tallis).total() >= batch + 30, "the new log")
    stop(follower)
    assert Site(tallis).total() == batch + 50


def test_a_restart_catches_up_on_what_it_missed_and_no_more(server, tallis, log):
    log.older(9).write_text(text(make(50, seed=2, start=MAY_17 - 9 * DAY)))
    log.add(100)
    follower = follow(tallis, log)
    await_all(tallis, log)
    follower.kill()

    log.add(20)
    log.rotate("rename")
    log.add(30)
    log.rotate("rename")
    log.older(2, ".gz").write_bytes(gzip.compress(log.older(2).read_bytes()))
    log.older(2).unlink()
    log.add(40)
    follower = follow(tallis, log)
    await_all(tallis, log)
    assert stop(follower) == 90
    assert_exact(Site(tallis), server, LINES[: log.written])


@pytest.mark.parametrize("keeps_data", [True, False])
def test_an_outage_across_rotations(start, tallis, log, keeps_data):
    server = start(Single, aof=keeps_data)
    log.add(100)
    follower = follow(tallis, log, server=server.url(timeout="1s"))
    wait_until(lambda: tallis("visits", "report", "site", "--json", server=server).json["rows"])
    server.primary().kill()
    log.add(20)
    wait_until(lambda: "still trying" in follower.stderr, "the outage to be noticed")
    for _ in range(2):
        log.rotate("copytruncate")
        log.add(30)
    server.primary().start()

    def total():
        return tallis("visits", "report", "site", "--json", server=server).json["total"]["views"]

    wait_until(lambda: total() >= log.written, "every line")
    stop(follower)
    assert total() == log.written


def test_a_half_written_line_waits_for_its_end(server, tallis, log):
    whole = text(LINES[:3])
    log.path.write_text(whole[:-30])
    follower = follow(tallis, log)
    wait_until(lambda: Site(tallis).total() == 2, "the whole lines")
    with open(log.path, "a") as file:
        file.write(whole[-30:])
    wait_until(lambda: Site(tallis).total() == 3, "the last line")
    assert stop(follower) == 3


def test_an_interrupted_follower_counts_all_that_it_took_from_each_pipe(server, proxy, tallis):
    """The signal comes while the busy pipe's lines are being flushed, and its second thread has
    read on. One idle pipe's report then notes the signal, and the other ends the import."""
    block = text([Line("10.0.0.1", MAY_17, "/" + "x" * 16000)] * 64).encode()
    pipes = [os.pipe() for _ in range(3)]
    fcntl.fcntl(pipes[-1][1], fcntl.F_SETPIPE_SZ, 1 << 20)
    proxy.latency = 0.15
    proxy.inject(Fault.STALL, b"visits:fingerprints")
    paths = [f"/proc/{os.getpid()}/fd/{read_end}" for read_end, _ in pipes]
    follower = tallis.start("visits", "import", "site", *paths, "--follow", server=proxy)

    def write():
        lines = 0
        with open(pipes[-1][1], "wb") as pipe:
            while follower.returncode is None:
                pipe.write(block)
                lines += 64
        return lines

    with concurrent.futures.ThreadPoolExecutor() as pool, open(pipes[-1][0], "rb") as left:
        written = pool.submit(write)
        proxy.wait_for(Fault.STALL)
        counted = stop(follower)
        assert counted + left.read().count(b"\n") == written.result()
    for end in pipes[0] + pipes[1]:
        os.close(end)


def test_a_missing_file_or_an_unknown_format_is_refused(server, tallis, log):
    assert "typo" in tallis("visits", "import", "site", "typo", "--follow", status=2).stderr
    log.path.write_text("no log\n" * 200)
    assert "no log" in follow(tallis, log).wait(2).stderr
