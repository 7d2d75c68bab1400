"""Managed services, as the stand-ins of support/services.py play them."""

import pytest

from faults.clients import Client, Load, connect
from support import ROOT, Single, let_pass, wait_until
from support.services import Evicting, OwnPolicy, SelfSigned, Serverless, Sharded, Tokens

SERVICES = {
    "evicting": lambda start, directory: start(Evicting),
    "sharded": lambda start, directory: start(Sharded),
    "serverless": lambda start, directory: start(Serverless),
    "own_policy": lambda start, directory: start(OwnPolicy),
    "tokens": lambda start, directory: start(Tokens, directory=directory, interval=1),
    "self_signed": lambda start, directory: start(SelfSigned, directory=directory),
}
PROGRAMS = sorted(path.stem for path in (ROOT / "tests/api").glob("*.c"))


def findings(tallis, url, *options):
    report = tallis("doctor", "--json", *options, server=url, status=None).json
    return {finding["check"]: finding for finding in report["findings"]}


@pytest.mark.parametrize("service", SERVICES)
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name == "counter" else pytest.mark.slow) for name in PROGRAMS],
)
def test_the_api_suite_passes(build, start, tmp_path, service, name):
    servers = SERVICES[service](start, tmp_path)
    # The stand-ins are too slow for the full sizes.
    build.run(f"tests/api/{name}", server=servers.isolated(), env={"TALLIS_TEST_FULL": None})


def test_the_evicting_stand_in_takes_only_the_keys_of_tallis(start, tallis):
    servers = start(Evicting)
    tallis("counter", "incr", "hits", "--ttl", "1h", server=servers)
    wait_until(lambda: not servers.names("tallis:receipt:*"), "the receipt to go")
    assert servers.call("TTL", "hits") > 0


def test_a_sharded_database_is_recognised(build, start, tallis):
    servers = start(Sharded)
    Load(build, servers, keys=8, count=1600).assert_exact()
    found = findings(tallis, servers.url(timeout="30s"), "--try")
    assert "sharded" in found["topology"]["observed"]
    assert [found[name]["verdict"] for name in ("counter", "lock", "event")] == ["ok"] * 3


def test_a_server_without_wait_refuses_and_gives_the_url(build, start, tallis):
    servers = start(Serverless)
    url = servers.url(durability=None, timeout="30s")
    client = connect(build, url)
    answer = client.call("add n")
    assert answer.status == "denied"
    assert url.partition("?")[0] + "?durability=primary" in answer.message
    assert "+wait" not in answer.message
    assert client.must("get n") == servers.number("n") == 0

    found = findings(tallis, url)
    assert found["replicas"]["verdict"] == "problem"
    assert "durability=primary" in found["replicas"]["fix"]
    assert "replica" not in found["replicas"]["fix"]
    assert found["permissions"]["verdict"] != "problem"
    assert "input keys" not in found["permissions"]["observed"]

    found = findings(tallis, servers.url(timeout="30s"), "--try")
    assert [name for name in found if found[name]["verdict"] == "problem"] == []


def test_what_a_reduced_server_cannot_do_fails_with_the_reason(start, tallis):
    servers = start(Serverless)
    servers.call("SET", "old", "value")
    for words, reason in [
        (["sub", "--pattern", "news.*"], "psubscribe"),
        (["ttl", "sweep", "--match", "*", "--delete-idle", "1h"], "object"),
    ]:
        assert reason in tallis(*words, server=servers, status=None).stderr.lower()
    assert servers.names() == ["old"]


def test_no_request_has_more_words_than_a_serverless_cache_takes(build, start):
    servers = start(Serverless)
    program = ROOT / "tests/python/programs/one_slot.py"
    build.run("bin/python", program, server=servers.url(prefix="{app}:", timeout="30s"))


@pytest.mark.slow
def test_idle_workers_poll_less_and_less_often(start, tallis):
    def scans():
        return servers.primary().redis.info("commandstats").get("cmdstat_scan", {}).get("calls")

    def a_second_passes_with_no_scan():
        before = scans()
        let_pass(1)
        return scans() == before

    servers = start(Serverless)
    tallis.start("event", "work", "--all", server=servers)
    wait_until(scans, "the first poll")
    wait_until(a_second_passes_with_no_scan, "the polls to slow down")
    assert tallis("event", "incr", "n", "--wait", "30s", server=servers).stdout == "1\n"


def test_a_server_that_hides_its_clock_from_scripts_applies_nothing(build, start):
    servers = start(Serverless)
    servers.denied_in_scripts = (b"TIME",)
    answer = connect(build, servers).call("add n")
    assert (answer.status, servers.number("n")) == ("server_error", 0)
    assert "TIME" in answer.message


@pytest.mark.parametrize("policy", ["optimistic-volatile", "eviction"])
def test_a_policy_with_an_unknown_name_is_refused(build, start, policy):
    servers = start(OwnPolicy, policy=policy)
    answer = connect(build, servers.url(eviction=None, timeout="30s")).call("add n")
    assert (answer.status, servers.number("n")) == ("unsafe_server", 0)
    assert policy in answer.message


def test_a_self_signed_server_is_trusted_only_by_its_pin(build, start, tmp_path):
    servers = start(SelfSigned, directory=tmp_path)
    other = "0" * 64
    for pin in (None, other):
        answer = Client(build, servers.url(pin=pin, timeout="30s")).call("open")
        assert answer.status == "denied"
        assert f"pin={servers.fingerprint}" in answer.message
    with_colons = bytes.fromhex(servers.fingerprint).hex(":").upper()
    assert connect(build, servers.url(pin=f"{other},{with_colons}")).must("add n") == 1


@pytest.mark.builds("asan", "tsan")
@pytest.mark.parametrize("source", ["file", "callback", "call"])
def test_every_connection_logs_in_again_before_its_token_expires(build, start, tmp_path, source):
    servers = start(Tokens, directory=tmp_path)
    url = servers.url(timeout="30s", **({} if source == "file" else {"password_file": None}))
    holder = build.driver("credentials", url, source=source, path=servers.file)
    holder.read_json()
    for _ in range(2):
        token = servers.issue()
        holder.ask("renew")
        wait_until(lambda: servers.sessions() == [token] * 2, "both connections to have the token")
        servers.expire()
        assert holder.ask("check") == {"held": 1, "reconnects": 0, "gaps": 0}
    assert "warning" not in holder.finish().stderr


def test_a_subscription_that_began_with_no_password_logs_in_too(build, start, tmp_path):
    servers = start(Single)
    servers.add_user("app", "secret", "~* &* +@all")
    path = tmp_path / "password"
    path.write_text("secret")
    holder = build.driver("credentials", servers, source="later", user="app", path=path)
    holder.read_json()
    holder.ask("renew")
    admin = servers.primary().redis
    wait_until(lambda: [c["user"] for c in admin.client_list("pubsub")] == ["app"], "the login")
    assert holder.ask("check") == {"held": 1, "reconnects": 0, "gaps": 0}
    assert "warning" not in holder.finish().stderr


def test_without_resp3_a_subscription_lasts_as_long_as_its_token(build, start, tmp_path):
    servers = start(Tokens, directory=tmp_path)
    servers.has_resp3 = False
    holder = build.driver("credentials", servers)
    holder.read_json()
    token = servers.issue()
    wait_until(lambda: token in servers.sessions(), "a connection to have the token")
    assert holder.ask("check") == {"held": 1, "reconnects": 0, "gaps": 0}
    holder.finish()


def test_a_scan_logs_in_again_before_its_token_expires(start, tallis, tmp_path):
    servers = start(Tokens, directory=tmp_path)
    servers.primary().redis.mset({f"key:{n}": n for n in range(10000)})
    tallis.start("ttl", "audit", "--rate", 50, server=servers)
    wait_until(lambda: "cmdstat_scan" in servers.primary().redis.info("commandstats"), "a page")
    token = servers.issue()
    wait_until(lambda: set(servers.sessions()) == {token}, "the scan to have the token")


@pytest.mark.topologies("single", "cluster")
def test_locks_are_kept_through_ten_rotations(build, start, topology, tmp_path):
    servers = start(topology, steady=True, replicas=0)
    path = tmp_path / "password"

    def rotate(password):
        servers.everywhere("ACL", "SETUSER", "app", "on", f">{password}", "~*", "&*", "+@all")
        path.write_text(password)
        servers.everywhere("ACL", "SETUSER", "app", "resetpass", f">{password}")
        servers.everywhere("CLIENT", "KILL", "USER", "app")

    rotate("first")
    env = {"TALLIS_USER": "app", "TALLIS_PASSWORD_FILE": path}
    holder = build.driver("credentials", servers, env)
    holder.read_json()
    for rotation in range(10):
        rotate(f"password-{rotation}")
        assert holder.ask("check")["held"] == 1
    assert holder.ask("check")["reconnects"] >= 10
    holder.finish()


def test_a_password_file_that_is_of_no_use_is_named(start, tallis, tmp_path):
    url = start(Single, password="secret").url(password="", timeout="300ms")
    path = tmp_path / "password"

    def failure():
        env = {"TALLIS_PASSWORD_FILE": path}
        return tallis("--url", url, "counter", "get", "n", env=env, status=None).stderr

    assert f"'{path}': No such file" in failure()
    path.write_text("\n")
    assert f"'{path}' is empty" in failure()
    path.write_text("secret" * 3000)
    assert "too long" in failure()
    assert "secretsecret" not in failure()


def test_python_sets_new_credentials(build, start, tmp_path):
    servers = start(Tokens, directory=tmp_path)
    url = servers.url(timeout="30s", password_file=None)
    program = ROOT / "tests/python/programs/credentials.py"
    holder = build.start("bin/python", program, servers.file, server=url)
    holder.read_json()
    token = servers.issue()
    holder.ask("renew")
    wait_until(lambda: set(servers.sessions()) == {token}, "the connections to have the token")
    servers.expire()
    assert holder.ask("fork") == {"child": 0}
    holder.finish()
    assert servers.number("hits") == 3


def test_python_asks_a_function_for_credentials(build, start, tmp_path):
    servers = start(Tokens, directory=tmp_path)
    url = servers.url(password_file=None, flush_interval="1h")
    program = ROOT / "tests/python/programs/credentials_callback.py"
    holder = build.start("bin/python", program, servers.file, server=url)
    holder.read_json()
    token = servers.issue()
    wait_until(lambda: servers.sessions() == [token], "the connection to have the token")
    servers.expire()
    holder.finish()
    assert servers.number("hits") == 3


def test_a_flush_does_not_cut_off_a_worker_with_a_password(start, tallis):
    servers = start(Single, password="secret")
    worker = tallis.start("event", "work", "--all", server=servers)
    for _ in range(2):
        wait_until(lambda: servers.primary().redis.client_list("pubsub"), "the worker to listen")
        servers.everywhere("FLUSHALL")
        assert tallis("event", "incr", "n", "--wait", "30s", server=servers).stdout == "1\n"
    assert "warning" not in worker.stderr
