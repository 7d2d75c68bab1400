"""docs/limits.md: input at a limit works, and input past it is refused, under a memory cap."""

import datetime
import gzip
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytestmark = pytest.mark.builds("release")

MIB = 1 << 20
CAP_MIB = 128


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture
def capped(build, fresh):
    """Runs a program with so much address space and, if it is to refuse, 2 s of CPU time."""

    def run(program, *words, mib=CAP_MIB, refuses=False, **options):
        caps = [f"--as={mib * MIB}", f"--stack={MIB}", f"--cpu={2 if refuses else 100}"]
        # A sanitizer needs terabytes of addresses, and each further heap of glibc's 64 MiB.
        return build.run(
            shutil.which("prlimit"),
            *(caps if build.name == "release" else []),
            build.directory / program,
            *words,
            server=fresh,
            env={"MALLOC_ARENA_MAX": 1},
            **options,
        )

    return run


# What, its limit, what the refusal says, and the MiB that are enough, the input included.
LIBRARY = [
    ("url", 16384, "16384 bytes", CAP_MIB),
    ("hosts", 64, "64 hosts", CAP_MIB),
    ("host", 255, "too long", CAP_MIB),
    ("queue", 2**31 - 1, "2147483647", CAP_MIB),
    ("prefix", 1024, "1024 bytes", CAP_MIB),
    ("duration", 36525 * 86400 * 1000, "100 years", CAP_MIB),
    ("counters", 1000000, "1000000", 512),
    ("step", 100, "100 counters", CAP_MIB),
    ("once_key", 1024, "1024 bytes", CAP_MIB),
    ("sets", 100000, "100000", CAP_MIB),
    ("visit_time", 253402214399, "9999", CAP_MIB),
    ("events", 1000, "1000 events", CAP_MIB),
    ("workers", 1024, "1024", CAP_MIB),
    ("history", 10000, "10000 events", CAP_MIB),
    ("rules", 8, "8 rules", CAP_MIB),
    ("quota", 10**15 - 1, "15 digits", CAP_MIB),
    ("permits", 1000000, "1000000", CAP_MIB),
    ("lock_names", 100, "100 names", CAP_MIB),
    ("fence", 2**53 - 1, "token", CAP_MIB),
    ("fenced_value", 16 * MIB, "16777216 bytes", CAP_MIB),
    ("block", 10**9, "1000000000 numbers", CAP_MIB),
    ("stored_value", 4 * MIB, "4194304 bytes", CAP_MIB),
    ("expiry_time", 2 * 36525 * 86400 * 1000, "2170", CAP_MIB),
    ("changes", 100000, "100000", CAP_MIB),
    ("atomic_changes", 500, "500", CAP_MIB),
    ("atomic_bytes", 4 * MIB, "4194304 bytes", CAP_MIB),
    ("sweep_threads", 64, "64", CAP_MIB),
    ("audit_rows", 1000, "1000", CAP_MIB),
    ("words", 1000000, "1000000 words", CAP_MIB),
    ("channels", 1000000, "1000000 names", 512),
    ("payload", 512 * MIB, "512 MiB", 2304),
    ("command_bytes", 512 * MIB, "512 MiB", 2816),
    ("script", 512 * MIB, "512 MiB", 1280),
]
HEAVY = ("channels", "payload", "command_bytes", "script")


@pytest.mark.parametrize(
    "what, limit, mib",
    [
        slow(what, limit, mib) if what in HEAVY else (what, limit, mib)
        for what, limit, _, mib in LIBRARY
    ],
)
def test_a_call_at_its_limit_works(capped, what, limit, mib):
    answer = capped("tests/limits/limits", f"what={what}", f"amount={limit}", mib=mib)
    assert answer.stdout.startswith("ok:")


@pytest.mark.parametrize("what, limit, cause", [row[:3] for row in LIBRARY])
def test_a_call_past_its_limit_is_refused(capped, what, limit, cause):
    input_mib = 512 if limit == 512 * MIB else 0
    answer = capped(
        "tests/limits/limits",
        f"what={what}",
        f"amount={limit + 1}",
        refuses=True,
        mib=CAP_MIB + input_mib,
    ).stdout
    assert answer.startswith("invalid:") and cause in answer


def test_a_call_that_outgrows_the_memory_fails_cleanly(capped, build):
    if build.name != "release":
        pytest.skip("only the release build runs under a cap")
    answer = capped("tests/limits/limits", "what=payload", f"amount={80 * MIB}")
    assert answer.stdout.startswith("no_resources:")


@pytest.mark.parametrize(
    "line",
    [
        "counter incr @",
        "uv add @ ann",
        "visits add @ ann",
        "event incr @",
        "limit take @ --rule 1/s",
        "lock run @ -- true",
        "seq create @",
        "pub @ hello",
    ],
)
def test_the_longest_name(capped, line):
    def words(size):
        return ["n" * size if word == "@" else word for word in line.split()]

    capped("bin/tallis", *words(65536))
    assert "65536 bytes" in capped("bin/tallis", *words(65537), refuses=True, status=None).stderr


def test_the_shortest_lease(capped):
    refused = capped(
        "bin/tallis", "lock", "run", "job", "--ttl", "9ms", "--", "true", refuses=True, status=None
    )
    assert refused.returncode and "10 ms" in refused.stderr


def test_the_longest_socket_path(capped, fresh):
    def words(size):
        node = fresh.primary()
        path = f"{node.directory}/".ljust(size, "s")
        os.symlink(node.socket, path)
        return "bin/tallis", "--url", f"unix://{path}", "counter", "incr", "hits"

    capped(*words(107))
    assert "under 108 bytes" in capped(*words(108), refuses=True, status=2).stderr


def test_the_longest_glob(capped):
    capped("bin/tallis", "ttl", "audit", "--match", "g" * 4096)
    refused = capped("bin/tallis", "ttl", "audit", "--match", "g" * 4097, refuses=True, status=2)
    assert "4096 bytes" in refused.stderr


@pytest.mark.parametrize("line", ["uv add ids -f -", "pub news"])
def test_the_longest_line(capped, line):
    capped("bin/tallis", *line.split(), input=b"x" * 16 * MIB + b"\n")
    refused = capped(
        "bin/tallis", *line.split(), input=b"x" * (16 * MIB + 1), refuses=True, status=2
    )
    assert "line 1 is over 16 MiB" in refused.stderr


@pytest.mark.parametrize("line", ["uv add ids -f -", "pub news", "event send score"])
def test_a_line_larger_than_the_memory_is_refused(capped, line):
    packed = gzip.compress(b"1" * 8 * MIB) * 128
    refused = capped("bin/tallis", *line.split(), input=packed, refuses=True, status=2)
    assert "over 16 MiB" in refused.stderr


def test_the_largest_script(capped):
    source = b"return 7".ljust(16 * MIB)
    assert capped("bin/tallis", "script", "run", "-", input=source).stdout == "7\n"
    refused = capped(
        "bin/tallis", "script", "run", "-", input=source + b" ", refuses=True, status=2
    )
    assert "over 16777216 bytes" in refused.stderr


def test_files_may_be_larger_than_the_memory(capped):
    view = b'10.0.0.1 - - [17/May/2015:10:05:03 +0000] "GET /' + b"a" * 8 * MIB + b'" 200 1\n'
    packed = gzip.compress(view) * 20
    assert (
        capped("bin/tallis", "visits", "import", "blog", "-", "--json", input=packed).json[
            "counted"
        ]
        == 20
    )
    capped("bin/tallis", "uv", "add", "ids", "-f", "-", input=packed)
    assert capped("bin/tallis", "uv", "count", "ids").stdout == "1\n"


@pytest.mark.slow
def test_a_log_may_have_any_number_of_hours(capped):
    def log(hours):
        start = datetime.datetime(1970, 1, 2)
        times = (start + datetime.timedelta(hours=hour) for hour in range(hours))
        return "".join(f"a - - [{time:%d/%b/%Y:%H:%M:%S} +0000]\n" for time in times)

    words = "bin/tallis", "visits", "import", "blog", "-", "--retention", "1d", "--json"
    assert capped(*words, input=log(1000001), mib=512).json["lines"] == 1000001


def test_the_longest_format(capped):
    words = "bin/tallis", "visits", "import", "blog", "-", "--format"
    longest = ("$msec $remote_addr" + " $a" * 498).ljust(8191, "x")
    assert capped(*words, longest, input="1431857103 1.2.3.4 x\n").stdout == "1\n"
    assert "8191 bytes" in capped(*words, longest + "x", input="", status=2).stderr
    assert (
        "too many fields" in capped(*words, longest[:2000] + " $a" * 20, input="", status=2).stderr
    )


def test_a_cap_on_address_space_does_not_make_threads_map_each_allocation(build, fresh):
    if build.name != "release":
        pytest.skip("a sanitizer has an allocator of its own")

    def page_faults_for_2000_messages(load):
        stat = Path(f"/proc/{load.pid}/stat")
        before = int(stat.read_text().split()[9])
        for _ in range(10):
            load.ask("hear 200")
        return int(stat.read_text().split()[9]) - before

    load = build.start(
        shutil.which("prlimit"),
        f"--as={CAP_MIB * MIB}",
        build.directory / "tests/drivers/pubsub_load",
        server=fresh,
        env={"PUBLISHER_URL": fresh.url()},
    )
    assert page_faults_for_2000_messages(load) < 2000
    load.finish()


def test_a_cap_on_address_space_leaves_room_for_the_stacks_of_threads(build, server):
    """Whether glibc finds room for an arena depends on timing and on randomised addresses."""
    if build.name != "release":
        pytest.skip("a sanitizer has an allocator of its own")

    def start_and_finish(_):
        build.run(
            shutil.which("prlimit"),
            f"--as={CAP_MIB * MIB}",
            build.directory / "tests/drivers/pubsub_load",
            server=server,
            env={"PUBLISHER_URL": server.isolated().url()},
        )

    with ThreadPoolExecutor(6) as starters:
        list(starters.map(start_and_finish, range(200)))
