"""What a sweep frees, what its rules change, and what they must leave."""

import itertools
import threading

import pytest
from ttl.keyspace import fill, idle, outlive, replicate, start_without_active_expiry, stored

from support import Single, wait_until

BRIEF_MS = 200
DELETE = ["ttl", "sweep", "--json", "--apply", "--match", "*", "--delete-idle"]


@pytest.mark.topologies
def test_a_sweep_frees_only_expired_keys(start, topology, tallis):
    server = start_without_active_expiry(start, topology)
    fill(server, "plain:", 1000)
    fill(server, "live:", 1000, ttl_ms=3600_000)
    fill(server, "gone:", 1500, ttl_ms=BRIEF_MS)
    fill(server, "other:", 600, ttl_ms=BRIEF_MS)
    outlive(server, BRIEF_MS)
    assert stored(server) == 4100
    some = tallis("ttl", "sweep", "--match", "other:*", "--json", server=server)
    assert some.json["freed"] == 600
    assert tallis("ttl", "sweep", server=server).stdout == "scanned 2000 keys, freed 1500 expired\n"
    assert stored(server) == 2000


@pytest.mark.topologies
def test_a_rule_reports_until_it_is_applied(server, tallis):
    fill(server, "cache:", 1100)
    fill(server, "cache:timed:", 10, ttl_ms=600_000)
    fill(server, "user:", 10)
    rule = ["ttl", "sweep", "--match", "cache:*", "--expire-in", "2h", "--jitter", "1h"]
    assert "would give 1100 a TTL" in tallis(*rule).stdout
    assert server.call("PTTL", "cache:{0}0") == -1
    assert "gave 1100 a TTL" in tallis(*rule, "--apply", "--threads", 2).stdout
    given = [server.call("TTL", f"cache:{{0}}{i}") for i in range(100)]
    assert 7000 < min(given) < 9000 < max(given) <= 10800
    assert server.call("TTL", "cache:timed:{0}0") <= 600
    assert server.call("TTL", "user:{0}0") == -1
    assert tallis(*rule, "--json").json["selected"] == 0


def test_a_rule_keeps_to_its_prefix_and_skips_bookkeeping(fresh, tallis):
    own = ["a*:tallis:anything", "a*:lock:job", "a*:inner:tallis:events:{12}:hits"]
    for name in [*own, "a*:data", "a*:on-tallis:data", "ab:data"]:
        fresh.call("SET", name, "v")
    tallis("ttl", "sweep", "--match", "*", "--expire-in", "1h", "--apply",
           server=fresh.url(prefix="a*:"))
    assert [name for name in fresh.names() if fresh.call("TTL", name) > 0] == [
        "a*:data", "a*:on-tallis:data"]


def test_a_rule_skips_what_features_keep_under_another_prefix(fresh, tallis):
    app = fresh.url(prefix="app:")
    tallis("event", "incr", "hits", server=app)
    tallis("visits", "add", "site", "ada", server=app)
    result = tallis("ttl", "sweep", "--json", "--match", "*", "--expire-in", "1h", server=fresh)
    assert fresh.names("app:tallis:events*") and fresh.names("app:tallis:visits*")
    assert result.json["selected"] == 0


@pytest.mark.topologies("single", "cluster")
def test_the_idle_rule_deletes_only_what_is_idle(server, tallis):
    for name in ("old", "read", "written"):
        server.call("SET", name, "value")
    server.call("SET", "timed", "value", "EX", 3600)
    wait_until(lambda: idle(server, "timed") >= 6)
    server.call("GET", "read")
    server.call("SET", "written", "again")
    # Before Redis 8 this takes the idle time of the server's one 7351, which nothing has used.
    server.call("SET", "number", 7351)
    assert tallis(*DELETE, "4s").json["changed"] == 1
    assert server.names() == ["number", "read", "timed", "written"]


def test_a_key_used_after_it_was_listed_survives(fresh, tallis):
    """The pause lets SCAN and GET through, and holds scripts back."""
    node = fresh.primary()
    for name in ("old", "read"):
        fresh.call("SET", name, "value")
    wait_until(lambda: idle(fresh, "read") >= 6)
    node.call("CLIENT", "PAUSE", 60000, "WRITE")
    sweep = tallis.start(*DELETE, "4s")
    wait_until(lambda: node.calls("scan") and node.redis.info("clients")["blocked_clients"])
    fresh.call("GET", "read")
    node.call("CLIENT", "UNPAUSE")
    assert sweep.wait().json["changed"] == 1
    assert fresh.names() == ["read"]


def test_the_idle_rule_refuses_without_idle_times(start, tallis):
    server = start(Single, config={"maxmemory": "1gb", "maxmemory-policy": "allkeys-lfu"})
    fill(server, "k:", 10)
    for more in ([], ["--every", "1s"]):
        assert "allkeys-lfu" in tallis(*DELETE, "1s", *more, server=server, status=3).stderr
    assert tallis("ttl", "audit", "--json", server=server).json["total"]["keys"] == 10
    repeating = tallis.start("ttl", "sweep", "--json", "--every", "10ms", server=server)
    assert repeating.read_json()["complete"] and repeating.read_json()["complete"]


def restore_idle(server, name, seconds):
    node = server.primary()
    node.raw.set(name, "value")
    node.raw.restore(name, 0, node.raw.dump(name), replace=True, idletime=seconds)


def test_idle_times_from_a_snapshot_are_not_trusted(start, tallis):
    server = start(Single, config={"maxmemory-policy": "allkeys-lru"})
    restore_idle(server, "used", 7200)
    server.primary().call("SAVE")
    server.call("GET", "used")
    server.primary().restart()
    assert idle(server, "used") >= 7200
    assert tallis(*DELETE, "1h", server=server).json["doubtful"] == 1
    assert server.names() == ["used"]


@pytest.mark.parametrize("command", ["BGSAVE", "BGREWRITEAOF"])
def test_a_key_written_during_a_snapshot_survives(start, tallis, command):
    server = start(Single, config={"rdb-key-save-delay": 120_000_000})
    server.call("HSET", "cart", "apples", 1)
    wait_until(lambda: idle(server, "cart") >= 2)
    server.primary().call(command)
    server.call("HSET", "cart", "pears", 1)
    tallis(*DELETE, "1s", server=server)
    assert server.names() == ["cart"]


def test_a_promoted_replica_must_first_see_a_key_idle(start, tallis):
    server = start(Single, replicas=1)
    server.call("SET", "used", "value")
    replicate(server)
    wait_until(lambda: server.replica().redis.object("idletime", "used") >= 4)
    server.call("GET", "used")
    new = server.failover()
    url = f"redis://127.0.0.1:{new.port}"
    assert "may be wrong" in tallis(*DELETE, "2s", server=url).stderr
    assert "used" in server.names()
    wait_until(lambda: tallis(*DELETE, "2s", server=url).json["changed"])
    assert [server.call("TTL", name) > 0 for name in server.names()] == [True]


MIXED = """
for i = ARGV[2], ARGV[3] do
    local key = ARGV[1] .. i
    if i % 4 == 0 then redis.call("HSET", key, "field", i)
    elseif i % 4 == 1 then redis.call("RPUSH", key, i, "item")
    else redis.call("SET", key, i % 4 == 2 and i or "\\0\\255" .. i) end
    if ARGV[4] ~= "0" then redis.call("PEXPIRE", key, ARGV[4]) end
end
"""

# For a page of keys: its cursor, how many have no TTL, and a sum over names, values and TTL hours.
CENSUS = """
local page = redis.call("SCAN", ARGV[1], "MATCH", ARGV[2], "COUNT", 20000)
local plain, sum = 0, 0
for _, key in ipairs(page[2]) do
    local ttl = redis.call("TTL", key)
    plain = plain + (ttl < 0 and 1 or 0)
    local text = key .. redis.call("DUMP", key) .. math.ceil(ttl / 3600)
    sum = sum + tonumber(redis.sha1hex(text):sub(1, 8), 16)
end
return { page[1], #page[2], plain, sum }
"""


def census(server, pattern):
    """(keys, those with no TTL, a digest of them all)."""
    totals, cursor = (0, 0, 0), None
    while cursor != "0":
        cursor, *figures = server.primary().call("EVAL", CENSUS, 0, cursor or 0, pattern)
        totals = tuple(map(sum, zip(totals, figures)))
    return totals


class Writer(threading.Thread):
    """Counts in keys that have no TTL, and stores ones that have a TTL and match the rule."""

    def __init__(self, node, name):
        super().__init__(name=name, daemon=True)
        self.redis, self.writes, self.going = node.connect(), 0, True
        self.start()

    def run(self):
        while self.going:
            self.redis.incr(f"count:{self.name}:{self.writes % 100}")
            self.redis.set(f"cache:new:{self.name}:{self.writes}", "v", ex=3000)
            self.writes += 1

    def check(self):
        self.going = False
        self.join()
        counts = [f"count:{self.name}:{i}" for i in range(min(self.writes, 100))]
        assert sum(map(int, self.redis.mget(counts))) == self.writes > 0
        reads = self.redis.pipeline(transaction=False)
        for key in itertools.chain(counts, (f"cache:new:{self.name}:{i}"
                                            for i in range(self.writes))):
            reads.ttl(key)
        ttls = reads.execute()
        assert set(ttls[:len(counts)]) == {-1} and all(0 < t <= 3000 for t in ttls[len(counts):])


@pytest.mark.builds("release")
def test_mixed_keys_with_writers_running(start, tallis, size):
    each = size(20_000, 250_000)
    server = start_without_active_expiry(start, Single)
    for stem, ttl_ms in (("gone:", BRIEF_MS), ("user:", 0), ("cache:old:", 0),
                         ("cache:hot:", 36000_000)):
        fill(server, stem, each, ttl_ms, MIXED)
    outlive(server, BRIEF_MS)
    before = {stem: census(server, stem + "*") for stem in ("user:", "cache:old:", "cache:hot:")}
    assert stored(server) == 4 * each
    writers = [Writer(server.primary(), name) for name in "ab"]

    assert tallis("ttl", "sweep", "--json", server=server).json["freed"] == each
    assert server.primary().redis.info("stats")["expired_keys"] == each + 1
    assert {stem: census(server, stem + "*")[2] for stem in before} == {
        stem: figures[2] for stem, figures in before.items()}

    rule = tallis("ttl", "sweep", "--json", "--match", "cache:*", "--expire-in", "2h", "--apply",
                  server=server)
    for writer in writers:
        writer.check()
    assert rule.json["changed"] == each
    assert census(server, "cache:old:*")[:2] == (each, 0)
    assert all(census(server, stem + "*") == before[stem] for stem in ("user:", "cache:hot:"))
