"""What `visits import` counts, and what it recognises."""

import concurrent.futures
import gzip
import os
import random
import signal
import time

import pytest

from support import wait_until
from visits.logs import DAY, HOUR, MAY_17, Line, Site, assert_exact, make, stored, text, views

WINDOW = 1 << 19


@pytest.fixture
def site(server, tallis):
    return Site(tallis)


@pytest.mark.topologies
def test_periods_match_the_lines_and_the_servers_own_counts(server, tallis):
    site = Site(tallis, "a{}b}")
    lines = make(6000, start=MAY_17 + 14 * DAY, span=2 * DAY, clients=20000, shuffled=True)
    lines += make(3000, seed=2, start=MAY_17 + 14 * DAY, span=HOUR, clients=20000)
    assert site.load(lines[:7000])["counted"] == 7000
    assert site.load(lines)["counted"] == 2000
    for by in ("hour", "day", "month"):
        assert_exact(site, server, lines, by)
    tallis("visits", "delete", site.name)
    assert stored(server) == []
    assert site.load(lines[:10])["counted"] == 10


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "Pacific/Chatham"])
def test_hours_follow_the_sites_zone_whatever_the_logs_offset(server, site, zone):
    changes = [1425798000, 1446357600, 1428159600, 1443886200, 1443276000, 2551327200]
    lines = [
        Line(f"10.0.0.{step % 7}", at + step * 600, offset_minutes=step % 5 * 345 - 690)
        for at in changes
        for step in range(-150, 150)
    ]
    site.load(lines, "--tz", zone)
    assert_exact(site, server, lines, "hour", zone)
    assert_exact(site, server, lines, "day", zone)


def test_a_log_is_known_however_it_is_saved(tmp_path, site, tallis):
    lines = make(3000)
    clean = text(lines).encode()
    forms = {
        "log": clean,
        "log.1": clean,
        "log.2.gz": gzip.compress(clean),
        "cut": clean[:-1],
        "windows": b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n"),
        "wide": text(lines).encode("utf-16"),
        "spaced": b"\0" * 70000 + clean.replace(b"\n", b" \n\n"),
        "older": text(lines[:2077]).encode(),
        "oldest": clean[:60],
        "rotated": b"",
    }
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
    assert tallis("visits", "import", "site", *forms, cwd=tmp_path).stdout == "3000\n"
    assert site.load(forms["log.2.gz"])["already_counted"] == 3000
    assert site.views() == views(lines)


def test_a_growing_log_counts_each_line_once(site):
    lines = make(6)
    whole, size = text(lines), len(text(lines[:2]))
    for cut in (
        size + 5,
        size + 45,
        size + 50,
        size + 60,
        size + 50,
        whole.index("\n", size),
        len(text(lines[:3])),
        len(whole) - 1,
        len(whole),
        size + 50,
    ):
        site.load(whole[:cut])
    assert site.views("hour") == views(lines, "hour")


@pytest.mark.parametrize("shared", [1, 1000, 5000])
def test_logs_that_start_alike_each_count_in_full(server, site, shared):
    checks = [Line("10.9.9.9", MAY_17 + second * 5, "/health") for second in range(shared)]
    hosts = [checks + make(count, seed) for seed, count in ((1, 40), (2, 400), (3, 10), (4, 400))]
    assert [site.load(lines)["counted"] for lines in hosts] == list(map(len, hosts))
    assert site.load(hosts[0] + hosts[0])["counted"] == 0
    assert site.load(checks)["counted"] == 0
    assert_exact(site, server, sum(hosts, []), "hour")


def test_a_difference_in_the_last_request_makes_another_log(site):
    line = Line("10.0.0.1", MAY_17)
    assert site.load([line] * 5)["counted"] == 5
    assert site.load([line] * 7)["counted"] == 2
    assert site.load([line] * 4 + [line._replace(path="/a")])["counted"] == 5
    assert site.load([line] * 2 + [line._replace(path="/b")])["counted"] == 3


@pytest.mark.builds("release")
def test_logs_longer_than_the_window(site):
    hours = [Line("10.9.9.9", MAY_17 + hour * HOUR) for hour in range(30)]
    start = "".join(str(line) * 20000 for line in hours)
    assert WINDOW < start.count("\n")
    assert site.load(start[: len(start) // 2])["counted"] == 300000
    assert site.load(start + text(make(5000)))["counted"] == 305000
    assert site.load(start[:-12345])["counted"] == 0
    assert site.load(start + text(make(3000, seed=2)))["counted"] == 3000
    expected = dict(views(make(5000) + make(3000, seed=2), "hour"))
    for period, _ in views(hours, "hour"):
        expected[period] += 20000
    assert dict(site.views("hour")) == expected


def peak_memory_kb(process):
    with open(f"/proc/{process.pid}/status") as status:
        return int(status.read().split("VmHWM:")[1].split()[0])


@pytest.mark.builds("release")
def test_memory_does_not_grow_with_a_log_that_spans_years_in_any_order(site, tallis, size):
    lines = make(20000, span=size(2, 20) * 365 * DAY, shuffled=True)
    follower = tallis.start("visits", "import", "site", "-")
    chunk, repeats = text(lines), size(30, 150)
    for repeat in range(repeats):
        follower.write(chunk.replace("GET /", f"GET /{repeat}"))
    follower.write("x" * (64 << 20))
    peak_kb = peak_memory_kb(follower)
    follower.finish()
    assert tallis.build.name != "release" or peak_kb < 48 << 10
    assert site.views("month") == [
        (month, count * repeats) for month, count in views(lines, "month")
    ]


@pytest.mark.builds("release")
def test_memory_does_not_grow_with_a_long_log_in_no_order(site, tallis, size):
    chunk, repeats = text(make(50000, span=30 * DAY, shuffled=True)), size(30, 200)
    follower = tallis.start("visits", "import", "site", "-")
    for repeat in range(repeats):
        follower.write(chunk.replace("GET /", f"GET /{repeat}"))
    follower.write("x" * (4 << 20))
    peak_kb = peak_memory_kb(follower)
    follower.finish()
    assert tallis.build.name != "release" or peak_kb < 48 << 10
    assert site.total() == 50000 * repeats


def test_unreadable_lines_are_counted_and_located(tmp_path, site, tallis):
    good = text(make(2))
    long_line = str(Line("::1", MAY_17, "/" + "x" * 300000))
    (tmp_path / "log").write_text(f"{good}\noops\n{long_line}{good[:20]}\0\0\0{good}")
    done = tallis("visits", "import", "site", tmp_path / "log", "--json")
    assert done.json == {
        "lines": 5,
        "counted": 5,
        "already_counted": 0,
        "expired": 0,
        "unreadable": 2,
        "first_unreadable_line": 4,
        "doubtful": 2,
    }
    assert "2 unreadable lines, the first at line 4" in done.stderr


@pytest.mark.builds("asan", "tsan")
@pytest.mark.parametrize("name", ["log", "log.gz", "-"])
def test_a_log_that_two_threads_read_counts_as_on_one(tmp_path, server, site, tallis, name):
    """What a line means depends on the site's exclusions and on the latest list of fields."""
    site.load(make(1, seed=2), "--exclude", "assets")
    lines = make(24000, clients=5000)
    rows = []
    for index, line in enumerate(lines):
        is_swapped = index // 5000 % 2
        if index % 5000 == 0:
            rows.append(f"#Fields: date time {'s-ip c-ip' if is_swapped else 'c-ip s-ip'} cs-uri")
        addresses = f"10.9.9.9 {line.client}" if is_swapped else f"{line.client} 10.9.9.9"
        start = f"{time.strftime('%F %T', time.gmtime(line.at))} {addresses} /{'x' * 60}"
        rows += [start, start + ".png"]
    rows.insert(40000, "oops")
    log = "\r\n".join(rows).encode()
    (tmp_path / "log").write_bytes(log)
    (tmp_path / "log.gz").write_bytes(gzip.compress(log, 1))
    piped = log if name == "-" else b""
    totals = tallis("visits", "import", "site", name, "--json", input=piped, cwd=tmp_path).json
    assert (totals["counted"], totals["excluded"]["assets"]) == (24000, 24000)
    assert (totals["unreadable"], totals["first_unreadable_line"]) == (1, 40001)
    assert_exact(site, server, lines + make(1, seed=2))


def test_a_long_untidy_file_counts_as_it_does_from_a_pipe(tmp_path, server, tallis):
    """A file's spans start at fixed places, whatever lies there."""
    chance = random.Random(1)
    ends = ["\n", "\r\n", "\r", "\0\0", " \n\n", "x" * 300 + "\n"]
    rows = [str(line).strip() + chance.choice(ends) for line in make(30000)]
    rows[15000:18000] = [row.strip() + "\r" for row in rows[15000:18000]]
    rows[20000:20000] = ["y" * 300000 + "\n"]
    (tmp_path / "log").write_bytes("".join(rows).encode())
    totals = tallis("visits", "import", "file", tmp_path / "log", "--json").json
    assert (totals["counted"], totals["unreadable"]) == (30000, 1)
    assert Site(tallis, "pipe").load("".join(rows)) == totals
    assert Site(tallis, "file").load("".join(rows))["counted"] == 0


@pytest.mark.builds("asan", "tsan")
def test_an_interrupted_import_counts_all_that_it_took_from_a_pipe(site, tallis):
    chunk, repeats = text(make(20000)), 40
    read_end, write_end = os.pipe()
    with open(read_end, "rb") as left, open(write_end, "wb") as pipe:

        def write():
            for repeat in range(repeats):
                pipe.write(chunk.replace("GET /", f"GET /{repeat}").encode())
                if repeat == 2:
                    importer.signal(signal.SIGINT)

        importer = tallis.start("visits", "import", "site", f"/proc/{os.getpid()}/fd/{read_end}")
        with concurrent.futures.ThreadPoolExecutor() as pool:
            pool.submit(write).add_done_callback(lambda _: pipe.close())
            counted = int(importer.wait(130).stdout)
            assert counted + left.read().count(b"\n") == 20000 * repeats


def test_a_bad_file_does_not_stop_the_others(tmp_path, site, tallis):
    first, second = make(5000), make(10, seed=2)
    (tmp_path / "cut.gz").write_bytes(gzip.compress(text(first).encode())[:-3000])
    (tmp_path / "good").write_text(text(second))
    done = tallis("visits", "import", "site", "missing", "cut.gz", "good", cwd=tmp_path, status=2)
    assert "missing" in done.stderr and "cut short" in done.stderr
    assert 10 < site.total() < 5010
    site.load(first)
    assert site.views() == views(first + second)


def test_another_zone_is_refused(site):
    site.load(make(5), "--tz", "Asia/Kolkata")
    refusal = site.load(make(9, seed=2), "--tz", "Europe/Paris", status=2)
    assert "Asia/Kolkata, not Europe/Paris" in refusal["error"]["message"]
    assert site.total() == 5


def test_an_open_pipe_is_counted_as_it_goes(site, tallis):
    whole = text(make(4))
    follower = tallis.start("visits", "import", "site", "-")
    follower.write(whole[:-10])
    wait_until(lambda: site.total() == 3, "the whole lines")
    follower.write(whole[-10:])
    wait_until(lambda: site.total() == 4, "the last line")
    follower.signal(signal.SIGINT)
    assert follower.wait(130).stdout == "4\n"
