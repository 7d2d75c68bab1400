"""tallis lock"""

import os
import pty
import select
import signal

import pytest

from support import wait_until
from support.process import state_of

# Prints the pid of a grandchild that ignores TERM, and says so if it gets TERM itself.
STUBBORN = "(trap '' TERM; exec sleep 120) & trap 'echo term' TERM; echo $!; wait; wait"


def hold(tallis, *options, script="echo held; read line", **keywords):
    process = tallis.start("lock", "run", "job", *options, "--", "sh", "-c", script, **keywords)
    return process, process.read_line()


def status(tallis):
    return tallis("lock", "status", "job", "--json").json


@pytest.mark.topologies
def test_it_runs_the_command_with_its_input_and_a_rising_token(server, tallis):
    words = "lock", "run", "job", "--", "sh", "-c", 'cat; echo " $TALLIS_FENCE $0"', "$HOME; *"
    runs = [
        tallis(*words, input="in", env={"TALLIS_FENCE": "1"}).stdout.split(None, 2)
        for _ in range(2)
    ]
    assert [(run[0], run[2]) for run in runs] == [("in", "$HOME; *\n")] * 2
    assert 1 < int(runs[0][1]) < int(runs[1][1])
    assert server.call("EXISTS", "lock:job") == 0


@pytest.mark.parametrize(
    "words, code",
    [
        (["--", "sh", "-c", "exit 7"], 7),
        (["--", "sh", "-c", "kill -USR1 $$"], 128 + signal.SIGUSR1),
        (["--", "no-such-program"], 127),
        (["--", "/"], 126),
        ([], 125),
        (["--ttl", "1ms", "--", "true"], 125),
        (["--shared", "--permits", "2", "--", "true"], 125),
        (["--url", "unix:///no/such/socket", "--", "true"], 125),
    ],
)
def test_exit_codes(server, tallis, words, code):
    tallis("lock", "run", "job", *words, status=code)
    assert server.call("EXISTS", "lock:job") == 0


def test_a_lock_that_is_taken_runs_nothing(server, tallis):
    holder, _ = hold(tallis)
    for options, code in (
        (["-n"], 1),
        (["-w", "50ms"], 1),
        (["-n", "-E", "0"], 0),
        (["-w", "0", "-E", "75"], 75),
    ):
        assert tallis("lock", "run", "job", *options, "--", "echo", "ran", status=code).stdout == ""
    holder.finish(1)


def test_status_and_break(server, tallis):
    assert tallis("lock", "status", "job").stdout == "state       free\nwaiters     0\n"
    tallis("lock", "break", "job", status=1)

    holders = [hold(tallis, "--permits", "2", "--ttl", "4s")[0] for _ in range(2)]
    waiter = tallis.start("lock", "run", "job", "--", "echo", "mine")
    shown = wait_until(lambda: (now := status(tallis))["waiters"] == 1 and now, "the waiter")
    assert (shown["state"], shown["holders"], shown["permits"]) == ("permits", 2, 2)
    assert int(shown["holder"].split("@")[0]) in [holder.pid for holder in holders]
    assert 0 < shown["ttl_ms"] <= 4000
    assert "holders     2 of 2\n" in tallis("lock", "status", "job").stdout

    tallis("lock", "break", "job")
    assert waiter.wait().stdout == "mine\n"
    for holder in holders:
        assert "was lost" in holder.wait(124).stderr

    server.call("SET", "lock:job", "\033[31m")
    assert "\\x1b[31m\nlease left  no end" in tallis("lock", "status", "job").stdout


def test_it_takes_flocks_words(server, tallis):
    run = tallis("lock", "run", "-x", "--timeout", "60", "job", "echo", "-n", "--json", "--", "x")
    assert run.stdout == "--json -- x"
    hold(tallis, "-s")
    tallis("lock", "run", "-s", "job", "-n", "true")
    tallis("lock", "run", "-x", "--timeout", "0.05", "job", "true", status=1)
    for options in (["-x", "-s"], ["-n", "--timeout", "1"], ["--tz", "UTC"]):
        tallis("lock", "run", *options, "job", "true", status=125)


@pytest.mark.topologies("single", "cluster")
def test_it_holds_several_locks_and_loses_them_as_one(server, tallis):
    script = "tallis lock write {t}a 1 {t}b 2 && echo held && read line"
    holder, _ = hold(tallis, "--also", "b", "--also", "a", "--ttl", "4s", script=script)
    assert (server.number("{t}a"), server.number("{t}b")) == (1, 2)
    tallis("lock", "run", "a", "-n", "true", status=1)
    tallis("lock", "break", "b")
    assert "lock 'b' was lost" in holder.wait(124).stderr
    assert server.names("lock:*") == []
    tallis("lock", "write", "--fence", 1, "k", "v", "odd", status=2)


def test_a_resize_lets_a_waiter_in(server, tallis):
    tallis("lock", "resize", "job", 3, status=1)
    for _ in range(2):
        hold(tallis, "--permits", "2")
    waiter = tallis.start("lock", "run", "job", "--permits", "2", "--", "echo", "in")
    wait_until(lambda: status(tallis)["waiters"] == 1, "the waiter")
    tallis("lock", "resize", "job", 3)
    assert waiter.wait().stdout == "in\n" and status(tallis)["permits"] == 3

    tallis("lock", "resize", "job", 1)
    assert status(tallis)["state"] == "permits"
    assert "holders     2 of 1\n" in tallis("lock", "status", "job").stdout


def test_a_stale_token_writes_nothing(server, tallis):
    old = tallis("lock", "run", "job", "--", "printenv", "TALLIS_FENCE").stdout.strip()
    tallis("lock", "run", "job", "--", "tallis", "lock", "write", "result", "new")
    tallis("lock", "write", "result", "old", "--fence", old, status=1)
    tallis("lock", "write", "result", "none", status=2)
    assert server.call("GET", "result") == "new"


@pytest.mark.parametrize("inherited", ["", "unix:///no/such/socket"], ids=["alone", "overriding"])
def test_the_command_inherits_the_server_of_its_lock(fresh, tallis, inherited):
    fresh.add_user("cron", "hunter2", "~* &* +@all")
    script = "tallis lock write result done && cat /proc/$$/cmdline"
    run = tallis(
        "--url",
        fresh.url(user="cron", password="hunter2"),
        "lock",
        "run",
        "job",
        "--",
        "sh",
        "-c",
        script,
        env={"TALLIS_URL": inherited},
    )
    assert fresh.call("GET", "result") == "done"
    assert "hunter2" not in run.stdout and run.stderr == ""


def test_a_lock_on_the_local_server_says_each_time_how_far_it_reaches(tallis):
    for value in ("1", "2"):
        run = tallis("lock", "run", "job", "--", "tallis", "lock", "write", "result", value)
        assert run.stderr.count("this host only") == 1
        assert tallis("counter", "get", "result").stdout == f"{value}\n"


@pytest.mark.builds("asan", "tsan")
def test_the_lease_is_renewed_and_signals_are_passed_on(server, tallis):
    script = "trap 'echo usr1' USR1; trap 'exit 9' TERM; echo; while :; do read x; done"
    holder, _ = hold(tallis, "--ttl", "2s", "--kill-after", "0", script=script)
    ends = server.primary().redis.time()[0] + 3
    wait_until(lambda: server.primary().redis.time()[0] >= ends, "the first lease to end")
    holder.signal(signal.SIGUSR1)
    assert holder.read_line() == "usr1"
    holder.signal(signal.SIGTERM)
    holder.wait(9)
    assert server.call("EXISTS", "lock:job") == 0


def test_a_signal_ends_a_wait_and_its_place(server, tallis):
    hold(tallis)
    waiter = tallis.start("lock", "run", "job", "--", "true")
    wait_until(lambda: status(tallis)["waiters"] == 1, "the waiter")
    waiter.signal(signal.SIGTERM)
    waiter.wait(128 + signal.SIGTERM)
    assert status(tallis)["waiters"] == 0


@pytest.mark.parametrize("mishap", ["cut off", "stopped"])
def test_the_whole_group_is_ended_before_the_lease(server, proxy, tallis, mishap):
    holder, grandchild = hold(tallis, "--ttl", "10s", script=STUBBORN, server=proxy)
    if mishap == "stopped":
        holder.freeze()
    else:
        proxy.partition()
    wait_until(lambda: not server.call("EXISTS", "lock:job"), "the lease to end")
    assert state_of(grandchild) == "Z"
    proxy.heal()
    holder.thaw()
    assert holder.wait(124).stdout.endswith("term\n")


def test_a_grandchild_that_outlives_the_command_is_ended_after_a_loss(server, tallis):
    holder, grandchild = hold(
        tallis,
        "--ttl",
        "2s",
        "--kill-after",
        "100ms",
        script="(trap '' TERM; exec sh -c 'echo $$; exec sleep 120') & wait",
    )
    server.call("DEL", "lock:job")
    holder.wait(124)
    wait_until(lambda: state_of(grandchild) == "Z", "the grandchild to end")


def test_killing_tallis_kills_the_group(server, tallis):
    holder, grandchild = hold(tallis, "--ttl", "1h", script=STUBBORN)
    os.killpg(holder.pid, signal.SIGKILL)
    wait_until(lambda: state_of(grandchild) == "Z", "the grandchild to end")


class Shell:
    """An interactive shell on a terminal of its own."""

    def __init__(self, build, server):
        self.master, terminal = pty.openpty()
        self.seen = self.passed = ""
        build.start(
            "/usr/bin/setsid",
            "--ctty",
            "--wait",
            "env",
            "--default-signal",
            "bash",
            "--norc",
            "--noediting",
            "-i",
            server=server,
            env={"PS1": "prompt> ", "HISTFILE": "/dev/null"},
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
        )
        os.close(terminal)
        self.type("", until="prompt> ")

    def type(self, keys, until):
        def arrived():
            if select.select([self.master], [], [], 0)[0]:
                self.seen += os.read(self.master, 4096).decode()
            return until in self.seen

        os.write(self.master, keys.encode())
        wait_until(arrived, f"{until!r} on the terminal")
        before, _, self.seen = self.seen.partition(until)
        self.passed += before + until


@pytest.fixture
def shell(build, server):
    made = Shell(build, server)
    yield made
    os.close(made.master)


ASKER = """tallis lock run job -- sh -c 'echo re""ady; while read x; do echo "got $x"; done'"""


@pytest.mark.parametrize("rest", ["", " | cat"], ids=["alone", "in a pipeline"])
def test_the_terminal_works_as_if_the_command_ran_by_itself(server, shell, rest):
    shell.type(f"set -o pipefail; {ASKER}{rest}\n", until="ready")
    shell.type("one\n", until="got one")
    shell.type("\x1a", until="Stopped")
    shell.type("fg\n", until="tallis lock run")
    shell.type("two\n", until="got two")
    shell.type("\x03", until="prompt> ")
    shell.type("echo code=$?\n", until="code=130")
    assert server.call("EXISTS", "lock:job") == 0


def test_a_command_in_the_background_waits_for_the_terminal(server, shell):
    shell.type(f"set -b; {ASKER} &\n", until="Stopped")
    shell.type("fg\n", until="tallis lock run")
    shell.type("one\n", until="got one")
    shell.type("\x04", until="prompt> ")
    shell.type("echo code=$?\n", until="code=0")


def test_a_script_gets_its_terminal_back(server, shell):
    shell.type(
        """sh -c 'tallis lock run job -- true; echo re""ady; read x; echo "got $x"'\n""",
        until="ready",
    )
    shell.type("one\n", until="got one")


@pytest.mark.parametrize("rest", ["", " </dev/null"], ids=["with the terminal", "without it"])
def test_ctrl_c_stops_the_calling_script(server, shell, rest):
    shell.type(
        f"""bash -c 'tallis lock run job -- sh -c "echo re\\\\ady; exec sleep 120"{rest}; """
        "exit 7'\n",
        until="ready",
    )
    shell.type("\x03", until="prompt> ")
    shell.type("echo code=$?.\n", until=".\r\nprompt> ")
    assert "code=130." in shell.passed
    assert server.call("EXISTS", "lock:job") == 0


def test_ctrl_c_during_a_wait_stops_the_calling_script(server, shell, tallis):
    hold(tallis)
    shell.type("bash -c 'tallis lock run job -- true; exit 7'\n", until="exit 7")
    wait_until(lambda: status(tallis)["waiters"] == 1, "the waiter")
    shell.type("\x03", until="prompt> ")
    shell.type("echo code=$?.\n", until=".\r\nprompt> ")
    assert "code=130." in shell.passed and "stopped waiting" in shell.passed
    assert status(tallis)["waiters"] == 0


@pytest.mark.parametrize(
    "start, code", [("", 128 + signal.SIGHUP), ('trap "" HUP;', 137)], ids=["hung up", "killed"]
)
def test_a_command_that_can_never_have_the_terminal_is_ended(server, shell, tmp_path, start, code):
    """The subshell ends, which leaves tallis in a group that no shell will bring forward."""
    gate = tmp_path / "gate"
    script = f"{start} until [ -e {gate} ]; do sleep 0.01; done; read x </dev/tty"
    shell.type(f"( (tallis lock run job -- sh -c '{script}'; echo code=$?) & )\n", until="prompt> ")
    gate.touch()
    shell.type("", until=f"code={code}")
    assert server.call("EXISTS", "lock:job") == 0


def test_an_interrupt_that_was_not_typed_gives_an_exit_code(server, tallis):
    process = tallis.start(
        "lock",
        "run",
        "job",
        "--",
        "env",
        "--default-signal=INT",
        "sh",
        "-c",
        "echo started; exec sleep 60",
        server=server,
    )
    assert process.read_line() == "started"
    process.child.send_signal(signal.SIGINT)
    process.wait(128 + signal.SIGINT)
