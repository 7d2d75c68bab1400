"""The Python package. The checks are in programs/, since they run under the build's sanitizer."""

import re
from pathlib import Path

import pytest

from support import Fault, wait_until

PROGRAMS = Path(__file__).parent / "programs"
STYLES = pytest.mark.parametrize("style", ["blocking", "asyncio"])


def checks_of(program):
    return re.findall(r"^(?:async )?def (check_\w+)", (PROGRAMS / program).read_text(), re.M)


@pytest.mark.parametrize("check", checks_of("features.py"))
def test_feature(build, server, check):
    build.run("bin/python", PROGRAMS / "features.py", check, server=server)


@pytest.mark.parametrize("check", checks_of("process.py"))
def test_process(build, server, check):
    assert build.run("bin/python", PROGRAMS / "process.py", check, server=server).stderr == ""


@pytest.mark.parametrize("check", checks_of("loops.py"))
def test_asyncio(build, server, check):
    assert build.run("bin/python", PROGRAMS / "loops.py", check, server=server).stderr == ""


@STYLES
def test_a_forked_child_has_its_own_connections_and_none_of_the_parents_state(build, server, style):
    url = server.url(timeout="30s", flush_interval="1m")
    build.run("bin/python", PROGRAMS / "process.py", "fork", style, server=url)


@pytest.mark.builds("release")  # Greenlets move their stacks, which confuses the sanitizers.
@pytest.mark.parametrize("patch", ["patched", "unpatched"])
def test_waits_let_other_greenlets_run(build, server, patch):
    if build.name != "release":
        pytest.skip("needs the release build")
    build.run("bin/python", PROGRAMS / "process.py", "greenlets", patch, server=server)


@STYLES
def test_the_log_goes_to_logging(build, server, proxy, style):
    proxy.inject(Fault.DROP_REPLY)
    program = build.run(
        "bin/python", PROGRAMS / "process.py", "log_to_logging", style, server=proxy
    )
    assert program.stdout == "WARNING\n" and proxy.counts[Fault.DROP_REPLY] == 1


@pytest.mark.parametrize("which", ["kept", "dropped"])
def test_a_cancelled_call_is_undone_though_its_loop_has_ended(build, server, proxy, which):
    words = PROGRAMS / "loops.py", "answered_after_the_loop", which
    program = build.start("bin/python", *words, server=proxy)
    assert program.read_line() == "ready"
    proxy.stall()
    program.write("\n")
    assert program.read_line() == "ended"
    proxy.heal()
    wait_until(lambda: server.names("tallis:lock-token:*"), "the grant")
    wait_until(lambda: not server.names("lock:*"), "the lock to be given back")
    if which == "dropped":
        wait_until(lambda: proxy.open_connections() == 0, "the client to close")
    assert program.finish().stderr == ""


def test_no_call_blocks_the_loop(build, server, proxy):
    program = build.start("bin/python", PROGRAMS / "loops.py", "stalled", server=proxy)
    assert program.read_line() == "ready"
    proxy.stall()
    program.write("\n")
    assert program.read_line() == "turning"
    proxy.heal()
    program.finish()
    assert server.number("hits") == 2


@pytest.mark.parametrize("style, how", [("blocking", "raising"), ("asyncio", "returning")])
def test_exit_flushes_and_releases(build, server, style, how):
    program = build.start("bin/python", PROGRAMS / "process.py", "leave", style, how, server=server)
    assert program.read_line() == "ready" and server.call("EXISTS", "lock:job")
    program.finish(1 if how == "raising" else 0)
    assert server.number("hits") == 7 and not server.call("EXISTS", "lock:job")


def test_exit_during_an_outage_ends_and_reports_the_loss(build, server, proxy):
    url = proxy.url(timeout="2s")
    program = build.start(
        "bin/python", PROGRAMS / "process.py", "leave", "blocking", "", server=url
    )
    assert program.read_line() == "ready"
    proxy.partition()
    assert "tallis: " in program.finish(timeout=30).stderr


def test_exit_with_daemon_threads_in_calls(build, server):
    program = build.run(
        "bin/python", PROGRAMS / "process.py", "leave_threads_behind", server=server
    )
    assert (program.stdout, program.stderr) == ("", "")
    assert not server.call("EXISTS", "lock:held") and not server.call("EXISTS", "lock:job")


def test_an_exit_handler_that_was_registered_first_can_use_a_client(build, server):
    code = """if True:
        import atexit
        def last():
            with client.lock("job"):
                client.counter("hits").add_buffered()
        atexit.register(last)
        import tallis
        client = tallis.connect()
        class Closer:
            def __del__(self, other=tallis.connect()):
                other.counter("hits").add_buffered(2)
                other.close()
        closer = Closer()"""
    assert build.run("bin/python", "-c", code, server=server).stderr == ""
    assert server.number("hits") == 3


@pytest.mark.builds("release")
def test_a_million_calls_leak_nothing(build, server):
    count = 1_000_000 if build.name == "release" else 100_000
    program = build.run("bin/python", PROGRAMS / "loops.py", "leaks", count, server=server)
    # A leak shows in every tenth, while a buffer grows to its full size in a few of them.
    references, blocks, heap_bytes = (
        sorted(abs(int(word)) for word in line.split())[2] for line in program.stdout.splitlines()
    )
    rounds = count // 10 // (17 * 64)  # Each makes 17 kinds of call 64 times, and a few once.
    assert references < rounds and blocks < rounds, program.stdout
    assert heap_bytes < max(rounds * 64 * 8, 30_000), program.stdout


@pytest.mark.builds("release")
def test_the_type_information_matches_the_extension(build, tmp_path):
    build.run("bin/python", "-m", "mypy.stubtest", "tallis._tallis", cwd=tmp_path)
