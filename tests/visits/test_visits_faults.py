"""Views stay exact when importers die, race or lose their server."""

import pytest

from support import Fault, Single, wait_until
from visits.logs import DAY, MAY_17, Site, assert_exact, make, stored, text

# Only an import's writes name this key.
WRITE = b"tallis:scratch"

COMMANDS = (
    "+del +exists +get +hget +hgetall +hincrby +hkeys +hlen +hmget +hset "
    "+persist +pfadd +pfcount +pfmerge +pttl +set +unlink +zadd +zrangebyscore +zrem "
    "+zremrangebyscore +zscore"
)
ENGINE = "+eval +evalsha +mget +time +hello +ping +info +role +wait"


def write(folder, lines, name="log"):
    (folder / name).write_text(text(lines))
    return folder / name


def many_hours(seed=1):
    return make(3000, seed, span=60 * DAY, shuffled=True)


def kill_after_one_write(tallis, proxy, site, log):
    """The write runs, and the importer dies without hearing of it."""
    before = site.total()
    proxy.inject(Fault.SILENCE, WRITE)
    importer = tallis.start("visits", "import", site.name, log, server=proxy)
    wait_until(lambda: site.total() > before, "a write")
    importer.kill()


@pytest.fixture
def site(tallis):
    """A site on servers that have the scripts, so that the first request to name one runs it."""
    Site(tallis, "site").load(make(1))
    tallis("visits", "delete", "site")
    return Site(tallis)


@pytest.mark.topologies("single", "cluster")
def test_an_import_that_is_killed_again_and_again_ends_exact(tmp_path, server, proxy, tallis, site):
    """The log has so many hours that the writes which are in flight at once cannot finish it."""
    lines = make(3000, span=900 * DAY, shuffled=True)
    for count in (1500, 1500, 3000, 3000):
        kill_after_one_write(tallis, proxy, site, write(tmp_path, lines[:count]))
        assert site.total() < count
    site.load(lines[:700])
    site.load(lines)
    assert_exact(site, server, lines, "hour")


def test_a_log_that_forked_is_finished_after_a_kill(tmp_path, server, proxy, tallis, site):
    shared = [line._replace(client="10.9.9.9") for line in many_hours()]
    first, second = shared + make(300, seed=2), shared + make(200, seed=3)
    site.load(first)
    follower = tallis.start("visits", "import", "site", "-", server=proxy)
    proxy.inject(Fault.STALL, b"visits:fingerprints")
    follower.write(text(shared))
    proxy.wait_for(Fault.STALL)
    proxy.inject(Fault.SILENCE, WRITE)
    follower.write(text(second[len(shared) :]))
    wait_until(lambda: site.total() > len(first), "a write")
    follower.kill()
    assert site.total() < len(first + second)
    site.load(second)
    assert_exact(site, server, first + second, "hour")


def test_a_write_from_a_dead_importer_that_arrives_late_adds_nothing(
    tmp_path, server, proxy, tallis, site
):
    lines = many_hours()
    proxy.inject(Fault.HOLD, WRITE)
    proxy.inject(Fault.CUT, WRITE, times=10000)
    importer = tallis.start("visits", "import", "site", write(tmp_path, lines), server=proxy)
    wait_until(lambda: proxy.held, "a write to be held")
    importer.kill()
    assert site.load(lines)["counted"] == len(lines)
    proxy.release()
    assert b"overtaken" in proxy.late_replies[-1]
    assert_exact(site, server, lines)


@pytest.mark.topologies
def test_racing_importers_on_a_bad_network_count_each_line_once(tmp_path, server, proxy, tallis):
    lines = many_hours()
    other = lines[:1000] + many_hours(seed=2)[:500]
    logs = [
        write(tmp_path, content, str(index))
        for index, content in enumerate((lines, lines, lines[:2000], other))
    ]
    proxy.inject(Fault.DROP_REPLY, WRITE, times=3)
    proxy.randomize(0.1)
    importers = [tallis.start("visits", "import", "site", log, server=proxy) for log in logs]
    assert sum(int(importer.finish().stdout) for importer in importers) == len(lines) + 500
    assert proxy.counts[Fault.DROP_REPLY] >= 3
    assert_exact(Site(tallis), server, lines + other[1000:], "hour")


@pytest.mark.parametrize("fault", [Fault.DROP_REPLY, Fault.LATE])
def test_a_visit_whose_request_is_repeated_counts_once(server, proxy, tallis, fault):
    tallis("visits", "add", "site", "ada")
    proxy.inject(fault, b"visits:views")
    tallis("visits", "add", "site", "ada", server=proxy)
    proxy.wait_for(fault)
    assert Site(tallis).total() == 2


def test_views_wait_for_the_replica_until_it_is_given_up(tmp_path, start, tallis):
    server = start(Single, replicas=1)
    server.replica().freeze()
    writers = [
        tallis.start("visits", *words, server=server)
        for words in (("add", "site", "ada"), ("import", "site", write(tmp_path, make(1))))
    ]
    for writer in writers:
        assert "unreplicated" in writer.finish().stderr


@pytest.mark.topologies("sentinel", "cluster")
def test_an_import_across_a_failover_ends_exact(fresh, tallis):
    site, lines = Site(tallis), many_hours()
    follower = tallis.start("visits", "import", "site", "-")
    follower.write(text(lines[:1500]))
    wait_until(lambda: site.total() > 0, "the first write")
    primary = fresh.primary("site")
    primary.kill()
    follower.write(text(lines[1500:]))
    fresh.wait_replaced(primary, "site")
    follower.finish(None)
    site.load(lines)
    assert_exact(site, fresh, lines, "hour")


@pytest.mark.topologies("cluster")
def test_an_import_follows_its_slot(fresh, tallis):
    site, lines = Site(tallis), make(400)
    follower = tallis.start("visits", "import", "site", "-")
    follower.write(text(lines[:200]))
    wait_until(lambda: site.total() == 200, "the first lines")
    move = fresh.begin_move("site")
    move.migrate(*stored(fresh)[::2])
    follower.write(text(lines[200:]))
    assert site.total() == 200
    move.finish()
    assert follower.finish().stdout == "400\n"
    assert_exact(site, fresh, lines, "hour")


def test_a_damaged_key_stops_a_write_before_any_view(server, tallis):
    site, lines = Site(tallis), make(300)
    tallis("visits", "add", "site", "ada", "--at", f"@{MAY_17 + 2 * DAY}")
    [damaged] = server.names("tallis:visits:views:*")
    server.call("HSET", damaged, "05:00+00:00", "many")
    assert damaged in site.load(lines, status=3)["error"]["message"]
    server.call("HDEL", damaged, "05:00+00:00")
    assert site.total() == 1
    assert site.load(lines)["counted"] == 300


def test_an_import_that_fails_midway_does_not_claim_that_nothing_was_done(tmp_path, server, tallis):
    site, lines = Site(tallis), many_hours()
    tallis("visits", "add", "site", "ada", "--at", f"@{MAY_17 + 50 * DAY}")
    [damaged] = server.names("tallis:visits:views:*")
    server.call("SET", damaged, "text")
    failed = tallis("visits", "import", "site", write(tmp_path, lines), status=4)
    server.call("DEL", damaged)
    assert f"stopped after {site.total()} new views" in failed.stderr


def test_an_import_of_a_truncated_log_says_what_it_counted(tmp_path, server, proxy, tallis, site):
    """The list of fields keeps changing, so what was read ahead has to be read again."""
    rows = [f"{MAY_17 + index // 9} 10.0.0.{index % 251} /{index:030}\n" for index in range(90000)]
    for index in range(0, len(rows), 1000):
        rows[index] = f"#Fields: timestamp c-ip x-{index}\n"
    log = tmp_path / "log"
    log.write_text("".join(rows))
    proxy.inject(Fault.SILENCE, b"visits:fingerprints")
    importer = tallis.start("visits", "import", site.name, log, server=proxy)
    proxy.wait_for(Fault.SILENCE)
    log.write_text("")
    proxy.heal()
    failed = importer.wait(4)
    assert f"stopped after {site.total()} new views" in failed.stderr
    assert site.total() > 1 << 16


def test_a_delete_that_fails_midway_does_not_claim_that_nothing_was_done(fresh, tallis):
    Site(tallis).load(make(10))
    fresh.add_user("app", "secret", f"~* {ENGINE} {COMMANDS} -exists")
    failed = tallis("visits", "delete", "site", server=fresh.url("app", "secret"), status=4)
    assert "partly deleted" in failed.stderr and "EXISTS" in failed.stderr
    tallis("visits", "delete", "site")
    assert stored(fresh) == []


def test_the_documented_permissions_suffice_and_a_refusal_counts_nothing(fresh, tallis):
    lines = make(3000, span=60, clients=60000) + make(3000, 2, span=60, clients=60000)
    options = ("--retention", "9000d")
    Site(tallis).load(lines[:3000], *options)
    for denied in ("hset", "hincrby", "persist", "pfmerge", "zadd"):
        fresh.add_user("app", "secret", f"~* {ENGINE} {COMMANDS} -{denied}")
        refusal = Site(tallis).load(lines, server=fresh.url("app", "secret"), status=3)
        assert denied in refusal["error"]["message"].lower()
        assert Site(tallis).total() == 3000
    fresh.add_user("app", "secret", f"~* {ENGINE} {COMMANDS}")
    for words in (
        ("import", "site", "-"),
        ("add", "site", "ada"),
        ("report", "site", "--by", "hour"),
        ("delete", "site"),
    ):
        tallis("visits", *words, input=text(lines), server=fresh.url("app", "secret"))
    assert stored(fresh) == []


def test_a_server_that_may_evict_anything_is_refused(start, tallis):
    server = start(Single, config={"maxmemory": "100mb", "maxmemory-policy": "allkeys-lru"})
    for words in (("add", "site", "ada"), ("import", "site", "-")):
        done = tallis("visits", *words, input=text(make(1)), server=server, status=3)
        assert "allkeys-lru" in done.stderr
    assert stored(server) == []
