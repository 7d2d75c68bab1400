"""Under faults every group still gets every message, and a write keyed by its id happens once."""

import shutil
import signal

import pytest

from support import Cluster, Fault, Proxy, Single, wait_until


def status(tallis, topic="jobs", **options):
    return tallis("topic", "status", topic, "--json", **options).json


def sum_up_to(count):
    return count * (count + 1) // 2


def consumer(build, server, group):
    process = build.driver("topic_load", server, role="consume", group=group)
    process.read_json()
    return process


def test_two_groups_handle_everything_exactly_under_faults(build, start, tallis, size):
    count = size(8000, 100000)
    cluster = start(Cluster, steady=True)
    proxy = start(Proxy, cluster)
    groups = ["one", "one", "two", "two"]
    consumers = [consumer(build, proxy, group) for group in groups]
    proxy.randomize(0.01)

    def kill(index):
        consumers[index].kill()
        consumers[index] = consumer(build, proxy, groups[index])

    faults = [
        lambda: proxy.inject(Fault.DROP_REPLY, times=5),
        lambda: cluster.move_slot("jobs"),
        lambda: cluster.failover("jobs"),
        lambda: cluster.failover("one"),
    ]
    share = count // len(faults)
    for index, fault in enumerate(faults):
        before = cluster.number(groups[index])
        publisher = build.driver(
            "topic_load", proxy, role="publish", first=index * share + 1, count=(index + 1) * share
        )
        wait_until(lambda: cluster.number(groups[index]) > before, "messages to flow")
        kill(index)
        fault()
        publisher.finish()

    wait_until(lambda: status(tallis, server=cluster)["backlog"] == 0, "the groups to finish")
    assert [cluster.number("one"), cluster.number("two")] == [sum_up_to(count)] * 2
    assert proxy.counts[Fault.DROP_REPLY] >= 5
    for each in consumers:
        each.finish()


@pytest.mark.topologies("sentinel", "cluster")
def test_a_killed_primary_loses_and_repeats_nothing(build, fresh, tallis):
    count = 3000
    worker = consumer(build, fresh, "{jobs}sum")
    fresh.wait_healthy()
    publisher = build.driver("topic_load", fresh, role="publish", count=count)
    wait_until(lambda: fresh.number("{jobs}sum"), "messages to flow")
    old = fresh.primary("jobs")
    old.kill()
    fresh.wait_replaced(old, "jobs")
    publisher.finish()
    wait_until(lambda: status(tallis)["backlog"] == 0, "the group to finish")
    assert fresh.number("{jobs}sum") == sum_up_to(count)
    worker.finish()


def test_entries_that_expire_with_no_worker_each_yield_one_message(build, start, tallis, size):
    count = size(5000, 100000)
    server = start(Single, config={"maxmemory": "200mb", "maxmemory-policy": "volatile-lru"})
    proxy = start(Proxy, server)
    tallis("entry", "expired", "jobs", "--group", "g", "--drain", server=server)
    proxy.randomize(0.01)
    build.driver(
        "topic_load", proxy.url(timeout="30s"), role="put", count=count, ttl_ms=200
    ).finish()
    wait_until(lambda: tallis("entry", "count", "jobs", server=server).stdout == "0\n")
    keys = server.primary().redis.keys("tallis:topic*")
    assert keys and all(server.primary().redis.pttl(key) == -1 for key in keys)

    heard = tallis("entry", "expired", "jobs", "--group", "g", "--drain", server=proxy).stdout
    assert sorted(heard.splitlines()) == sorted(f"{n}\t{n}" for n in range(1, count + 1))


def hang(tallis, *words, **options):
    """Starts a consumer whose command says what it got, and then lasts as long as the consumer."""
    script = "cat; echo; exec tail --pid $PPID -s 0.05 -f /dev/null"
    return tallis.start(
        "topic", "consume", "jobs", "--group", "g", *words, "--", "sh", "-c", script, **options
    )


def test_the_message_of_a_dead_consumer_moves_on(tallis):
    tallis("topic", "publish", "jobs", "first")
    dying = hang(tallis, "--lease", "2s")
    assert dying.read_line() == "first"
    tallis("topic", "publish", "jobs", "second")
    heir = tallis.start("topic", "consume", "jobs", "--group", "g", "--drain", "--json")
    assert heir.read_json()["payload"] == "second"
    dying.kill()
    moved = heir.read_json()
    assert (moved["payload"], moved["tries"]) == ("first", 2)
    heir.wait()


def test_a_message_that_kills_its_consumers_takes_no_other_with_it(build, server, tallis):
    tallis("topic", "publish", "jobs", input="".join(f"{n}\n" for n in range(60)))
    program = """if 1:
        import os, tallis
        jobs = tallis.connect().topic("jobs")
        with jobs.consume("g", lease=0.3, tries=2, drain=True) as messages:
            for message in messages:
                if message.text == "20":
                    os.kill(os.getpid(), 9)
                message.ack()
    """
    for _ in range(2):
        build.run("bin/python", "-c", program, server=server, status=-signal.SIGKILL)
    build.run("bin/python", "-c", program, server=server)
    assert tallis("topic", "dead", "jobs", "--group", "g").stdout == "20\n"


def test_a_consumer_outlasts_a_restart_that_loses_the_data(tallis, fresh):
    worker = tallis.start("topic", "consume", "jobs", "--group", "g")
    tallis("topic", "publish", "jobs", "before")
    assert worker.read_line() == "before"
    fresh.primary().restart()
    tallis("topic", "publish", "jobs", "after")
    assert worker.read_line() == "after"
    wait_until(lambda: "starts anew" in worker.stderr)


def test_an_old_acknowledgement_drops_no_message_of_a_new_topic(tallis, fresh, tmp_path):
    """Both messages have the first offset. Denied commands make the consumer repeat its verdict."""
    gate = tmp_path / "gate"
    script = 'cat; echo; until [ -e "$0" ]; do sleep 0.02; done'
    tallis("topic", "publish", "jobs", "old")
    worker = tallis.start(
        "topic",
        "consume",
        "jobs",
        "-g",
        "g",
        "--lease=1h",
        "--drain",
        "--",
        "sh",
        "-c",
        script,
        gate,
    )
    assert worker.read_line() == "old"
    tallis("topic", "delete", "jobs")
    tallis("topic", "publish", "jobs", "new")

    def wait_until_denied(command):
        log = fresh.primary().redis.acl_log
        wait_until(lambda: command in [entry["object"] for entry in log()], f"a denied {command}")

    fresh.everywhere("ACL", "SETUSER", "default", "-hmget")
    gate.touch()
    wait_until_denied("hmget")
    fresh.everywhere("ACL", "SETUSER", "default", "+hmget", "-lrange")
    wait_until_denied("lrange")
    fresh.everywhere("ACL", "SETUSER", "default", "+lrange")
    assert worker.wait().stdout.split()[-1:] == ["new"]


def test_steps_that_fail_cost_a_retried_message_no_try(tallis, fresh, proxy, tmp_path):
    """Each step runs, with at least one HDEL, and loses its reply. So each repeats the verdict."""
    gate = tmp_path / "gate"
    script = 'cat; echo; [ -e "$0" ] && exit; until [ -e "$0" ]; do sleep 0.02; done; false'
    words = "topic consume jobs -g g --lease=1h --tries=2 --backoff=1ms --drain -- sh -c".split()
    tallis("topic", "publish", "jobs", "job")
    worker = tallis.start(*words, script, gate, server=proxy.url(timeout="1s"))
    assert worker.read_line() == "job"
    goal = fresh.primary().calls("hdel") + 5
    proxy.inject(Fault.DROP_REPLY, b"tallis:receipt", times=10_000)
    gate.touch()
    wait_until(lambda: fresh.primary().calls("hdel") >= goal, "several steps")
    proxy.heal()
    assert worker.wait().stdout.split() == ["job", "job"]


def test_a_consumer_empties_a_full_server(tallis, fresh):
    tallis("topic", "publish", "jobs", input="a\nb\n")
    fresh.everywhere("CONFIG", "SET", "maxmemory", 1)
    assert "OOM" in tallis("topic", "publish", "jobs", "c", status=3).stderr
    assert tallis("topic", "consume", "jobs", "--group", "g", "--drain").stdout == "a\nb\n"


def test_a_consumer_polls_where_tracking_is_denied(tallis, fresh):
    fresh.everywhere("ACL", "SETUSER", "default", "-client")
    worker = tallis.start("topic", "consume", "jobs", "--group", "g", "--count", 1)
    wait_until(lambda: "poll" in worker.stderr)
    tallis("topic", "publish", "jobs", "late")
    assert worker.wait().stdout == "late\n"


def test_an_idle_consumer_runs_no_script_and_receipts_hold_no_payload(tallis, fresh):
    node = fresh.primary()
    worker = tallis.start("topic", "consume", "jobs", "-g", "g", server=fresh.url(timeout="2s"))
    tallis("topic", "publish", "jobs", "a secret")
    assert worker.read_line() == "a secret"
    receipts = [node.raw.get(key) for key in node.raw.keys("tallis:receipt:*")]
    assert receipts and not any(b"secret" in receipt for receipt in receipts)

    def scripts_after_a_ping():
        pings = node.calls("ping")
        wait_until(lambda: node.calls("ping") > pings)
        return node.calls("evalsha") + node.calls("eval")

    wait_until(lambda: scripts_after_a_ping() == scripts_after_a_ping())


def test_a_message_is_kept_if_the_output_fails(build, server, tallis):
    tallis("topic", "publish", "jobs", "precious")
    line = "tallis topic consume jobs --group g --drain >/dev/full"
    assert build.run(shutil.which("sh"), "-c", f"! {line}", server=server).stderr
    kept = tallis("topic", "consume", "jobs", "--group", "g", "--drain", "--json").json
    assert (kept["payload"], kept["tries"]) == ("precious", 1)
