"""Joint decisions, calendars, lockouts and statuses through the command."""

import random
import struct
from collections import Counter
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from limit.script import SECOND, START, TAKE, Limiter, Rule, joint_script
from support import Cluster, Fault, wait_until


@pytest.mark.topologies
def test_all_are_charged_or_none(server, tallis):
    take = ["limit", "take-all", "user=a:ada=1/1h", "org:7=3/1h,10/1d"]
    assert tallis(*take, "--json").json["refused_by"] is None
    assert tallis(*take, "--json", status=1).json["refused_by"] == "user=a:ada"
    assert "denied by 'user=a:ada'" in tallis(*take, status=1).stderr
    headers = tallis(*take, "--headers", status=1).stdout
    assert '"limit-1";q=1;w=3600, "limit-2";q=3' in headers
    assert "ada" not in headers and "org" not in headers
    status = tallis("limit", "status", "org:7", "--json").json
    assert [rule["used"] for rule in status["rules"]] == [1, 1] and not status["blocked"]
    assert "blocked" in tallis("limit", "status", "user=a:ada").stdout
    assert "NAME=RULE" in tallis("limit", "take-all", "ada", status=2).stderr


def test_a_monthly_quota_joins_a_window(server, tallis):
    tallis("limit", "take-all", "ada=1/1h", "org=9/month", "--tz", "Asia/Tokyo")
    rules = [tallis("limit", "status", name, "--json").json["rules"][0] for name in ("ada", "org")]
    assert [rule["algorithm"] for rule in rules] == ["sliding", "calendar"]
    assert "time zone" in tallis("limit", "take-all", "ada=1/1h", "--tz", "UTC", status=2).stderr


@pytest.mark.parametrize("schedule", ["", "schedule"])
def test_a_batch_decides_as_its_decisions_would_one_by_one(server, size, schedule):
    minute = 60 * SECOND
    policies = [
        [Rule("sliding", 40, minute)],
        [Rule("sliding", 12, minute)],
        [Rule("fixed", 25, minute)],
        [Rule("bucket", 20, minute, 20)],
        [Rule("sliding", 30, minute), Rule("sliding", 4, SECOND)],
    ]
    run, redis = joint_script(server), server.primary().raw

    def room(rules, result):
        if isinstance(result, bytes):
            return min(room for room, *_ in struct.iter_unpack("<dddd", result[8:]))
        return rules[0].limit - result // (minute + 1)

    def expiry_us(name):
        if schedule:
            assert redis.pttl(server.key(name)) == -1
            return redis.zscore(server.key(schedule), server.key(name)) * 1000
        left_ms = redis.pttl(server.key(name))
        seconds, microseconds = redis.time()
        return left_ms * 1000 + seconds * SECOND + microseconds

    def check_group(group, results, now):
        spent = Counter()
        for decision in group:
            ((_, alone),) = run(now, [[(f"{name}:alone", rules) for name, rules in decision]])
            rooms = [room(rules, results[name]) - spent[name] for name, rules in decision]
            assert rooms == [room(rules, alone[f"{name}:alone"]) for name, rules in decision]
            verdicts.append(min(rooms) >= 1)
            for name, rules in decision if verdicts[-1] else []:
                spent[name] += 1
                if isinstance(results[name], int) and rules[0].algorithm == "sliding":
                    assert expiry_us(name) >= now + minute - 2000
        sizes.append(len(group))

    verdicts, sizes = [], []
    for seed in range(size(12, 300)):
        chance, now = random.Random(seed), START
        usual = chance.choices(policies, [4, 2, 2, 1, 1], k=3)
        for _ in range(25):
            now += chance.choice([0, 1, SECOND // 3, 2 * SECOND, 15 * SECOND])
            batch = []
            for _ in range(chance.randint(1, 6)):
                pair = chance.sample(range(5), 2)
                pair = pair if chance.random() < 0.2 else [chance.randrange(3), 3 + pair[0] % 2]
                names = [f"{seed}:{name}" for name in [*pair, "all"]]
                rules = usual if seed % 2 or chance.random() < 0.9 else chance.sample(policies, 3)
                batch.append(list(zip(names, rules)))
            for group, results in run(now, batch, schedule):
                check_group(group, results, now)
    assert sum(count > 2 for count in sizes) > 50
    assert min(verdicts.count(True), verdicts.count(False)) > 100


@pytest.mark.topologies("single", "cluster")
def test_a_lost_reply_charges_once(server, proxy, tallis):
    proxy.inject(Fault.DROP_REPLY)
    take = ["limit", "take-all", "{o}ada=5/1h", "{o}all=9/1h"]
    assert tallis(*take, server=proxy).stdout == "4\n"
    assert proxy.counts[Fault.DROP_REPLY] == 1
    for replayed in (False, True):
        result = tallis(*take, "--once", "request-1", "--json").json
        assert (result["remaining"], result["replayed"]) == (3, replayed)


MIXED_DECISIONS = """
import asyncio, tallis

async def main():
    client = tallis.aio.connect()
    limiter = client.limiter("100/1h")
    calls = [client.take_all({name: limiter, "all": limiter}) for name in ["ada", "eve"] * 20]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    print(*(int(isinstance(each, tallis.Error)) for each in outcomes), sep="")

asyncio.run(main())
"""


def test_a_forbidden_key_fails_none_of_the_decisions_that_combined_with_it(build, fresh):
    fresh.add_user("gate", "secret", "~tallis:receipt:* ~tallis:limit:a* +@all")
    url = fresh.url(user="gate", password="secret")
    assert build.run("bin/python", "-c", MIXED_DECISIONS, server=url).stdout == "01" * 20 + "\n"


@pytest.mark.topologies("cluster")
def test_across_slots_a_lockout_starts_and_a_once_key_is_refused(server, tallis):
    take = ["limit", "take-all", "{a}ada=1/1h", "{b}all=9/1h", "--lockout", "2d"]
    tallis(*take)
    assert tallis(*take, "--json", status=1).json["retry_after_ms"] == 2 * 86_400_000
    assert not tallis("limit", "status", "{b}all", "--json").json["blocked"]
    assert "hash tag" in tallis(*take, "--once", "x", status=2).stderr


def test_across_slots_a_refusal_stands_whatever_happens_next(start, tallis):
    servers = start(Cluster, replicas=0, steady=True)
    users, organisations = (servers.primary(f"tallis:limit:{name}") for name in "ab")
    assert users is not organisations
    take = ["limit", "take-all", "b=1/1h", "a=2/1h", "--json"]
    tallis("limit", "take", "a", "--rule", "2/1h", "--cost", 2, server=servers)
    organisations.freeze()
    run = tallis(*take, "--on-outage", "allow", server=servers.url(timeout="15s"), status=1)
    assert run.json["refused_by"] == "a" and run.json["retry_after_ms"] > 0

    # Room comes free between the look and the take that was to start the lockout.
    users.call("CONFIG", "RESETSTAT")
    run = tallis.start(*take, "--lockout", "1h", server=servers)
    wait_until(lambda: "cmdstat_mget" in users.redis.info("commandstats"), "the look")
    users.call("DEL", "tallis:limit:a")
    organisations.thaw()
    decision = run.finish(status=1).json
    assert decision["refused_by"] == "a" and decision["retry_after_ms"] > 0
    assert tallis("limit", "status", "a", "--json", server=servers).json["rules"] == []


FLOOD = """
import asyncio, tallis

async def main():
    client = tallis.aio.connect()
    limiter = client.limiter("1/1h", remember_refusals="1h", on_outage="allow")
    assert await limiter.take("eve") and not await limiter.take("eve")
    for take in lambda: limiter.take("eve"), lambda: client.take_all({"eve": limiter}):
        print(sum(each.remembered for each in await asyncio.gather(*(take() for _ in range(200)))))

asyncio.run(main())
"""


def test_a_flood_that_fills_the_queue_is_still_refused(build, server):
    url = server.url(queue=8, timeout="30s")
    assert build.run("bin/python", "-c", FLOOD, server=url).stdout == "200\n200\n"


JOINT_REFUNDS = """
import tallis

client = tallis.connect()
tight, wide = (client.limiter(rule, algorithm="fixed") for rule in ("5/1h", "9/1h"))
for limiters in {"{a}1": tight, "{b}1": wide}, {"{a}2": wide, "{b}2": tight}:
    taken = client.take_all(limiters)
    print(*(each.refund(name, taken=taken).remaining for name, each in limiters.items()))
"""


@pytest.mark.topologies("cluster")
def test_a_refund_takes_the_joint_decision(build, server):
    assert build.run("bin/python", "-c", JOINT_REFUNDS, server=server).stdout == "5 9\n9 5\n"


def test_a_wait_starts_only_one_lockout_and_then_has_room_kept(server, tallis):
    take = ["limit", "take", "a", "--rule", "3/1d", "--cost", 2]
    tallis(*take)
    tallis.start(*take, "--lockout", "100ms", "--wait", "2d")
    peek = ["limit", "peek", "a", "--rule", "3/1d", "--json"]
    wait_until(lambda: tallis(*peek, status=None).json["retry_after_ms"] > 100, "room to be kept")


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu", "America/Los_Angeles"])
@pytest.mark.parametrize("period", ["day", "month"])
def test_a_calendar_ends_with_the_day_or_month_in_its_zone(server, tallis, zone, period):
    def end_ms():
        seconds, _ = server.primary().redis.time()
        day = datetime.fromtimestamp(seconds, ZoneInfo(zone)).date()
        day = (
            day + timedelta(1)
            if period == "day"
            else (day.replace(day=1) + timedelta(31)).replace(day=1)
        )
        return datetime(day.year, day.month, day.day, tzinfo=ZoneInfo(zone)).timestamp() * 1000

    before = end_ms()
    tallis("limit", "take", "api", "--algorithm", "calendar", "--rule", f"2/{period}", "--tz", zone)
    seconds, microseconds = server.primary().redis.time()
    expiry_ms = seconds * 1000 + microseconds / 1000 + server.call("PTTL", "tallis:limit:api")
    assert min(abs(expiry_ms - end) for end in (before, end_ms())) < 20_000


def test_the_servers_clock_chooses_the_calendars_period(server):
    midnight = START // SECOND + 3600
    rule = Rule("calendar", 2, 86_400 * SECOND, midnight * 65536 + 25 * 60)
    limiter = Limiter(server)
    assert limiter.take(rule, calls=3) == 2
    limiter.now = midnight * SECOND - 1
    assert limiter.run(TAKE, [rule])[0].wait == 1
    limiter.now += 1
    assert limiter.run(TAKE, [rule])[0][::3] == (2, 25 * 3600 * SECOND)


def test_a_calendars_rules_and_zone_are_checked(tallis):
    def refusal(*words):
        return tallis("limit", "take", "api", *words, status=2).stderr

    assert "calendar algorithm" in refusal("--rule", "5/month")
    assert "a day or a month" in refusal("--rule", "5/1h", "--algorithm", "calendar")
    assert "Mars" in refusal("--rule", "5/day", "--algorithm", "calendar", "--tz", "Mars/Olympus")
    assert "time zone" in refusal("--rule", "5/day", "--tz", "UTC")
    for algorithm in ("sliding", "calendar"):
        mixed = refusal("--rule", "5/1m", "--rule", "8/month", "--algorithm", algorithm)
        assert "take_all" in mixed and "limit take-all" in mixed
