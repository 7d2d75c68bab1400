"""Every call, with its results and failures. Each check runs blocking and under asyncio."""

import asyncio
import gzip
import io
import math
import os
import sys
import tempfile
import time
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from checks import Blocking, connect, raises, until

import tallis
from tallis import TtlChange

INT64_MAX = 2**63 - 1


def pause(seconds):
    """Sleeps with the loop running, so that an asyncio client's callbacks arrive."""
    Blocking.settle(asyncio.sleep(seconds))


def check_counters(client):
    hits = client.counter("hits")
    assert (hits.name, repr(hits)) == ("hits", "<tallis.Counter 'hits'>")
    assert [hits.get(), hits.add(), hits.add(5), hits.add(delta=-2)] == [0, 1, 6, 4]
    with raises(tallis.Conflict) as caught:
        hits.add(-5, min=0)
    assert caught[0].value == 4
    assert hits.add(-4, min=0, max=None) == 0
    with raises(tallis.Conflict):
        hits.add(max=0)
    assert hits.set(INT64_MAX) == 0
    with raises(tallis.Overflow):
        hits.add()
    assert hits.compare_set(1, 2) is False
    assert hits.compare_set(INT64_MAX, 2) is True
    assert [hits.reset(), hits.delete(), hits.delete()] == [2, True, False]

    for ttl in (90, 90.0, "1.5m", timedelta(seconds=90)):
        hits.add(ttl=ttl)
        assert 30 < client.ttl("hits").get() <= 90
        hits.delete()
    for _ in range(1000):
        hits.add_buffered(2)
    client.flush()
    client.counter("caf\xe9 \udcff").add(7)
    assert client.counter_get_many(iter(["hits", "none", "caf\xe9 \udcff"])) == [2000, 0, 7]
    assert client.command("GET", b"caf\xc3\xa9 \xff") == b"7"
    client.command("RPUSH", "list", 1)
    with raises(tallis.WrongType, "list"):
        client.counter("list").add()
    assert client.stats().operations > 20


def check_once_keys_and_transfers(client):
    stock, sold = client.counter("{s}stock"), client.counter("{s}sold")
    ids, score = client.sequence("ids", block=10), client.event_counter("score")
    script = client.script("return redis.call('INCR', KEYS[1])")
    ids.create()
    changes = [tallis.CounterChange("{s}sold", -1, min=0), tallis.CounterChange("{s}lost", 1)]
    calls = [
        (lambda once: stock.set(10, once=once), 0),
        (lambda once: stock.add(-2, min=0, once=once), 8),
        (lambda once: stock.compare_set(7, 1, once=once), False),
        (lambda once: stock.transfer("{s}sold", 3, once=once), [5, 3]),
        (lambda once: client.counter_add_all(changes, once=once), [2, 1]),
        (lambda once: ids.next(once=once), 1),
        (lambda once: ids.reserve(2, once=once), range(2, 4)),
        (lambda once: script.run(["runs"], once=once), 1),
    ]
    for index, (call, result) in enumerate(calls):
        once = tallis.Once(f"order-{index}", ttl="1h")
        assert (call(once), once.replayed) == (result, False)
        assert (call(once), once.replayed) == (result, True)
        assert call(once.key) == result
    assert score.add(5, once="k") == score.send([5], once="k") and score.status().backlog == 1

    with raises(tallis.Conflict) as caught:
        stock.transfer(sold.name, 6)
    assert caught[0].values == [5, 2]
    with raises(tallis.Invalid, "other arguments"):
        stock.add(once="order-1")
    for call in (lambda: stock.add(once=7), lambda: client.counter_add_all([("a", 1)])):
        with raises(TypeError):
            call()
    with raises(TypeError, "integer"):
        client.counter_add_all([tallis.CounterChange("a", None)])
    assert client.transaction(["INCR", "runs"], replicated=True) == [2]
    assert script.run(["runs"], replicated=True) == 3


def check_bad_arguments(client):
    hits = client.counter("hits")
    wrong_types = [
        (lambda: hits.add("1"), "delta must be an integer, not str"),
        (lambda: hits.add(1.5), "delta must be an integer"),
        (lambda: hits.add(None), "not NoneType"),
        (lambda: hits.add(1, 2), "at most 1 positional"),
        (lambda: hits.add(1, delta=2), "multiple values for argument 'delta'"),
        (lambda: hits.add(tll=2), "unexpected keyword argument 'tll'"),
        (lambda: hits.set(), "missing the argument 'value'"),
        (lambda: hits.add(ttl=[]), "ttl must be seconds"),
        (lambda: hits.add(ttl=True), "ttl must be seconds"),
        (lambda: client.counter(b"hits"), "name must be a str"),
        (lambda: client.counter_get_many("hits"), "names must be a list"),
        (lambda: client.counter_get_many(["a", 1]), "names must be a str"),
        (lambda: client.visitors("v").add(None), "ids must be a str, bytes or a number"),
        (lambda: client.visitors("v").update("ada"), "ids must be a list"),
        (lambda: client.limiter(100), "rules must be text"),
        (lambda: client.limiter("1/s").refund("a", taken=1), "taken must be a Decision"),
        (lambda: client.lock("a", shared="no"), "shared must be True or False"),
        (lambda: client.lock("a", on_lost=1), "on_lost must be a function"),
        (lambda: client.ttl_change_many([("set", "a")]), "changes must be TtlChange"),
        (lambda: client.transaction("SET", "a"), "commands must be a list"),
        (lambda: tallis.Counter(), "cannot create"),
    ]
    wrong_values = [
        (lambda: hits.add(2**63), "delta does not fit in 64 bits"),
        (lambda: hits.add(ttl=0), "ttl must be above zero"),
        (lambda: hits.add(ttl=-1), "ttl cannot be -1"),
        (lambda: hits.add(ttl=math.nan), "ttl cannot be nan"),
        (lambda: hits.add(ttl="1M"), "ttl: '1M' is not a duration"),
        (lambda: client.counter("a\0b"), "name contains a NUL"),
        (lambda: client.counter("").add(), "empty"),
        (lambda: client.limiter(), "1 to 8 rules"),
        (lambda: client.limiter(*["1/s"] * 9), "1 to 8 rules"),
        (lambda: client.limiter("ten"), "not a rule"),
        (lambda: client.limiter("1/s", algorithm="leaky"), "one of 'sliding', 'fixed'"),
        (lambda: client.limiter("1/s", algorithm="bucket", burst=[1, 2]), "one for each rule"),
        (lambda: client.lock("a", permits=0), "permits must be above zero"),
        (lambda: client.lock("a").release(), "has not been acquired"),
        (lambda: client.ttl("a").set(datetime(2100, 1, 1)), "no time zone"),
        (lambda: client.subscribe("a", pattern=True, sharded=True), "cannot have patterns"),
    ]
    for kind, calls in ((TypeError, wrong_types), (ValueError, wrong_values)):
        for call, words in calls:
            with raises(kind, words) as caught:
                call()
            assert kind is TypeError or isinstance(caught[0], tallis.Invalid)
    assert client.command("EXISTS", "hits") == 0


def check_limiters(client):
    api = client.limiter("3/1h", (100, timedelta(days=1)))
    first = api.take("ada")
    assert first and first.allowed and not first.degraded
    assert (first.remaining, first.retry_after, first.limit, first.period) == (2, 0, 3, 3600)
    assert abs(first.decided_at - time.time()) < 100 and first.reset_after >= 3600
    assert repr(first) == "<tallis.Decision allowed remaining=2>"
    assert set(first.headers()) == {"RateLimit", "RateLimit-Policy"}
    second = api.take("ada", cost=2)
    refused = api.take("ada")
    assert not refused and 3000 < refused.retry_after < 4000
    assert int(refused.headers()["Retry-After"]) == math.ceil(refused.retry_after)
    assert not api.wait("ada", wait=1)
    assert api.refund("ada", 2, taken=second).remaining == 2
    api.reset("ada")
    assert [api.peek("ada").remaining, api.peek("ada").remaining] == [3, 3]

    paced = client.limiter("20/1s", "100/1s", algorithm="bucket", burst=[1, 50])
    assert repr(paced) == "<tallis.Limiter 20/1s 100/1s bucket>"
    times = [paced.wait("bob").decided_at for _ in range(3)]
    assert times[2] - times[0] > 0.09


def check_joint_limiters(client):
    users = client.limiter("1/1h", lockout="2h", remember_refusals=60)
    plans = client.limiter("5/month", algorithm="calendar", tz="Asia/Tokyo")
    both = {"ada": getattr(users, "target", users), "plan": getattr(plans, "target", plans)}
    first = client.take_all(both)
    assert first and first.refused_by is None and first.each["plan"].remaining == 4
    second = client.take_all(both)
    assert (second.allowed, second.refused_by, second.retry_after) == (False, "ada", 7200)
    assert second.headers()["RateLimit-Policy"] == '"limit-1";q=1;w=3600, "limit-2";q=5'
    assert second.headers("user", "plan")["RateLimit-Policy"] == '"user";q=1;w=3600, "plan";q=5'
    with raises(ValueError):
        second.headers("user")
    with raises(TypeError):
        second.headers("user", 7)
    assert users.take("ada").remembered
    status = client.limit_status("ada")
    assert status.blocked and status.lockout > 3600 and status.rules[0].limit == 1
    assert plans.refund("plan", taken=first.each["plan"]).remaining == 5
    assert [plans.take("plan", once="request").remaining for _ in range(2)] == [4, 4]
    yearly = client.limiter("1/365d", algorithm="fixed", lockout="400d")
    assert yearly.take("bob") and repr(yearly.take("bob")).endswith("retry_after=34560000>")


def check_locks(client):
    lock = client.lock("job", ttl="1m")
    with lock as grant:
        assert grant.held and grant.name == "job" and 0 < grant.remaining <= 60
        status = lock.status()
        assert (status.holders, status.permits, status.foreign) == (1, 1, False)
        assert status.holder.startswith(f"{os.getpid()}@") and 0 < status.ttl <= 60
        for wait in (0, 0.02):
            with raises(tallis.NotAcquired, "job"):
                client.lock("job", wait=wait).acquire()
        assert grant.read("state") is None
        grant.write("state", "one")
        grant.extend("10m")
        assert grant.remaining > 60
    assert not grant.held and grant.remaining == 0 and lock.status().holders == 0
    with raises(tallis.Cancelled):
        grant.write("state", "late")

    later = lock.acquire()
    assert later.token > grant.token and later.read("state") == b"one"
    with raises(tallis.Lost):
        client.write_fenced(grant.token, "state", "stale")
    client.write_fenced(later.token, "state", 2)
    lock.release()
    later.release()
    assert client.command("GET", "state") == b"2" and lock.break_() is False

    two = client.lock("pool", permits=2, wait=0)
    with two, two, raises(tallis.NotAcquired):
        two.acquire()

    reasons = []
    with raises(tallis.Lost), client.lock("job", ttl=1, on_lost=reasons.append) as grant:
        assert lock.break_() is True
        until(lambda: reasons, pause)
        assert isinstance(reasons[0], tallis.Lost) and not grant.held
    with raises(KeyError), lock:
        lock.break_()
        raise KeyError("this is not hidden by the loss")


def check_lock_updates(client):
    lock = client.lock("tally", wait=0)
    assert [lock.update("sum", lambda old: int(old or 0) + 5) for _ in range(2)] == [5, 10]
    assert lock.update("sum", lambda old: None) is None
    with raises(ZeroDivisionError):
        lock.update("sum", lambda old: 1 / 0)
    with raises(TypeError, "function"):
        lock.update("sum", 3)
    with lock, raises(tallis.NotAcquired):
        lock.update("sum", bytes)
    assert client.counter("sum").get() == 10 and lock.status().holders == 0


def check_lock_sets(client):
    with client.lock("to", also=iter(["from"])) as grant:
        assert [user.waiting for user in client.lock("from").users()] == [False]
        grant.write_many({"{k}from": 7, "{k}to": b"3"})
        with raises(tallis.Lost):
            client.write_fenced_many(grant.token - 1, {"{k}from": 0, "{k}to": 0})
        with raises(TypeError, "mapping"):
            grant.write_many(["{k}to"])
    assert client.counter_get_many(["{k}from", "{k}to"]) == [7, 3]
    with raises(TypeError, "also"):
        client.lock("to", also="from")

    pool = client.lock("sized", permits=2, wait=0)
    with pool, pool:
        pool.resize(3)
        with pool:
            assert pool.status().permits == len(pool.users()) == 3

    nightly = client.lock("nightly", once_per="10000d", tz="Asia/Kolkata")
    with raises(KeyError), nightly:
        raise KeyError("a job that fails is still due")
    assert nightly.status().last_run is None
    with nightly:
        pass
    with raises(tallis.AlreadyDone, "nightly"):
        nightly.acquire()
    assert abs(nightly.status().last_run - time.time()) < 3600
    assert [nightly.forget(), nightly.forget()] == [True, False]
    with nightly:
        pass

    manual = client.lock("manual", once_per="10000d")
    manual.acquire().mark_done()
    manual.release()
    assert manual.status().last_runner.startswith(f"{os.getpid()}@")

    interest = client.lock("interest", once_per="10000d")
    with raises(ZeroDivisionError):
        interest.update("balance", lambda value: 1 // 0)
    assert interest.update("balance", lambda value: 105) == 105
    with raises(tallis.AlreadyDone):
        interest.update("balance", lambda value: 110)


def check_sequences(client):
    orders = client.sequence("orders")
    with raises(tallis.NotFound):
        orders.next()
    assert [orders.create(start=1000), orders.create()] == [True, False]
    assert [orders.next(), orders.reserve(3)] == [1000, range(1001, 1004)]
    assert client.sequence("orders", block=100).next() == 1004
    assert orders.raise_to(5000) == 5000
    assert 5000 < client.sequence("orders", random_step=9).next() <= 5009
    orders.raise_to(INT64_MAX - 2)
    assert list(orders.reserve(2)) == [INT64_MAX - 1, INT64_MAX]
    assert orders.delete() is True


def check_visitors(client):
    monday, tuesday = client.visitors("monday"), client.visitors("tuesday")
    monday.add("ada", b"ada", bytearray(b"ada"), 7, "7", ttl="1h")
    assert monday.count() == 2 and client.ttl("monday").get() <= 3600
    tuesday.update(range(5000))
    client.command("PFADD", "witness", *range(5000))
    assert tuesday.count() == client.command("PFCOUNT", "witness")
    union = monday.count("tuesday")
    monday.merge("tuesday")
    assert monday.count() == union >= tuesday.count()

    def failing():
        yield "ada"
        raise KeyError

    with raises(KeyError):
        client.visitors("none").update(failing())
    assert [client.visitors("none").delete(), monday.delete()] == [False, True]


def check_pubsub(client):
    with client.subscribe("news", "sport") as messages:
        assert messages.receive(0) is None and messages.receive(wait=0.02) is None
        assert client.publish("news", "caf\xe9") == 1
        message = messages.receive()
        assert (message.kind, message.channel, message.pattern) == ("published", "news", None)
        assert (message.payload, message.text) == (b"caf\xc3\xa9", "caf\xe9")
        for number in range(300):
            client.publish("sport", number)
        received = []
        for message in messages:
            received.append(int(message.text))
            if len(received) == 300:
                assert messages.stats().delivered == 301
                messages.close()
        assert received == list(range(300))
    with raises(tallis.Cancelled):
        messages.receive()

    for notices, kinds in ((True, ["published", "dropped"]), (False, ["published"])):
        with client.subscribe("n*", pattern=True, notices=notices, max_messages=1) as messages:
            for _ in range(3):
                client.publish("news", "x")
            until(lambda: messages.stats().dropped == 2)
            received = list(iter(lambda: messages.receive(0), None))
            assert [message.kind for message in received] == kinds
            assert received[0].pattern == "n*"


def check_events(client):
    stock = client.event_counter("stock")
    first = stock.add(1000)
    last = stock.send([-500, "reset", "+7", INT64_MAX])
    assert first < last and last.position == 3
    assert (stock.get(), stock.status().backlog) == (0, 5)
    with raises(tallis.TimedOut):
        stock.wait(first, wait=0.01)
    with raises(tallis.QueueFull):
        stock.send([1], max_backlog=5)
    with raises(tallis.Invalid):
        stock.send([1, "+x"])

    with stock.watch() as values:
        assert next(values) == 0
        with client.event_workers("stock", workers=1) as workers:
            workers.drain()
            assert next(values) == 7 and stock.wait(first) == 7
            with raises(tallis.Overflow):
                stock.wait(last)
            assert workers.stop() == tallis.EventTotals(applied=4, rejected=1)
    assert list(values) == []
    assert [(entry.reset, entry.value) for entry in stock.log(2)] == [(True, 0), (False, 7)]
    assert [(entry.id, entry.reason) for entry in stock.rejections()] == [(last, "overflow")]
    with client.event_workers():
        assert stock.wait(stock.reset()) == 0
    stock.delete()
    assert stock.log() == []


def check_expiry(client):
    session = client.ttl("session")
    assert session.load() is None
    with raises(tallis.NotFound):
        session.get()
    session.store("cart", "1m", jitter=1)
    assert session.load(renew="1h") == b"cart" and 3000 < session.get() <= 3600
    assert session.set("1m", only_if="longer") is False
    assert session.set(datetime.now(UTC) + timedelta(days=1)) is True
    assert 86000 < session.get() < 86500
    session.clear()
    assert client.ttl_get_many(["session", b"\0"]) == [math.inf, None]

    changes = [TtlChange.store(b"\0", "x", 60), TtlChange.set("no", 5), TtlChange.clear("session")]
    with raises(tallis.NotFound):
        client.ttl_change_atomic(changes)
    assert client.ttl_get_many([b"\0"]) == [None]
    stored, missing, cleared = client.ttl_change_many(changes)
    assert stored is cleared is None and isinstance(missing, tallis.NotFound)
    assert 0 < client.ttl_get_many([b"\0"])[0] <= 60
    with raises(tallis.Invalid):
        client.ttl_change_many([TtlChange.set("session", "36500d", jitter="36500d")] * 100_001)


def check_audits_and_sweeps(client):
    for number in range(30):
        client.command("SET", f"cart:{number}", "x")
    client.ttl("cart:0").set("30s")
    audit = client.audit(match="cart:*")
    assert (audit.total.keys, audit.total.keys_without_ttl) == (30, 29)
    assert audit.total.time_left[60] == 1 and audit.total.time_left[math.inf] == 0
    assert sum(row.bytes for row in audit.rows) == audit.total.bytes > 0
    assert len(client.audit(top_keys=3).top_keys) == 3 and audit.top_keys[0].name.startswith("cart")
    assert client.sweep(match="cart:*", cap_ttl=1).selected == 1

    dry = client.sweep(match="cart:*", expire_in="1h")
    assert (dry.complete, dry.selected, dry.changed) == (True, 29, 0)
    assert all(name.startswith("cart:") for name in dry.samples) and dry.samples
    applied = client.sweep(match="cart:*", expire_in="1h", apply=True)
    assert applied.changed == 29 and client.ttl("cart:1").get() <= 3600
    assert client.sweep_undo(Path(applied.undo_file)) == tallis.UndoTotals(29, 0, False)
    assert client.ttl("cart:1").get() == math.inf
    with raises(tallis.Invalid):
        client.sweep(expire_in="1h")

    passes = []
    with client.sweeper(every="10ms", on_pass=lambda *news: passes.append(news)) as sweeper:
        until(lambda: len(passes) >= 2, pause)
        assert passes[0][0].complete and passes[0][1] is None and sweeper.progress().passes >= 2
        with raises(tallis.TimedOut):
            sweeper.wait(0.01)
        assert sweeper.stop().state == "ended"
    client.sweeper().wait()


def check_doctor(client):
    findings = {finding.check: finding for finding in client.doctor()}
    assert (findings["eviction"].verdict, findings["eviction"].fix) == ("ok", None)
    assert findings["persistence"].verdict != "ok" and findings["persistence"].fix
    assert "127.0.0.1" in findings["version"].server


def check_visits(client):
    site = client.visits("shop", zone="Asia/Tokyo", exclude=["assets"])
    site.add("ada", at=datetime(2015, 5, 17, 16, tzinfo=UTC))
    site.add("ada", at="2015-05-17T10:05")
    site.add(b"bob", at=0)
    report = site.report(first=date(2015, 5, 1), last="2015-05")
    assert report.rows == [tallis.VisitsRow(f"2015-05-{day}", 1, 1) for day in (17, 18)]
    assert (report.views, report.visitors, report.zone) == (2, 1, "Asia/Tokyo")
    assert (report.retention, report.exclude) == (None, ["assets"])
    assert site.report("month").rows[0].period == "1970-01"

    line = '1.2.3.{} - - [01/Jun/2015:10:05:03 +0000] "GET /{} HTTP/1.1" 200 5\n'
    log = "".join(line.format(number, "a.css" * (number < 10)) for number in range(50)).encode()
    with tempfile.NamedTemporaryFile() as file:
        file.write(gzip.compress(log))
        file.flush()
        totals = site.import_logs(Path(file.name))
    assert (totals.counted, totals.assets) == (40, 10)
    assert site.import_logs(io.BytesIO(log + line.format(99, "").encode())).counted == 1
    assert site.report(first="2015-06").views == 41
    with raises(tallis.Error, "missing.log") as caught:
        site.import_logs("/missing.log")
    assert caught[0].progress.lines == 0
    with raises(ValueError, "bytes"):
        site.import_logs(io.StringIO("text"))
    site.delete()
    assert site.report().zone is None


def check_lists_and_metrics(client):
    api = client.limiter("1/1h")
    assert api.take("ada") and not api.take("ada") and client.limiter("9/1h").take("bob")
    client.topic("mail").publish("hello")
    grant = client.lock("backup").acquire()
    assert (client.list_locks(), client.list_locks("x*")) == (["backup"], [])
    grant.release()
    assert (client.list_limiters(), client.list_limiters(blocked=True)) == (["ada", "bob"], ["ada"])
    assert (client.list_topics(), client.list_sites()) == (["mail"], [])
    assert client.list_event_counters() == []
    assert "\ntallis_client_limit_refusals_total 1\n" in client.metrics()
    tried = {finding.check: finding.observed for finding in client.doctor(try_features=True)}
    assert {tried[name] for name in ("lock", "event", "pubsub", "topic")} == {"it works"}


def check_commands(client):
    assert client.command("SET", "k", 1.5) == "OK"
    assert client.command("MGET", "k", "none", idempotent=True) == [b"1.5", None]
    assert client.transaction(["INCR", "n"], ("INCRBY", "n", 2)) == [1, 3]
    with raises(tallis.OutcomeUnknown) as caught:
        client.transaction(["INCR", "n"], ["INCR", "k"])
    assert caught[0].replies[0] == 4 and isinstance(caught[0].replies[1], tallis.ServerError)
    script = client.script("return {redis.call('GET', KEYS[1]), {ARGV[1]}}")
    assert script.run(["n"], [memoryview(b"\0")]) == [b"4", [b"\0"]]
    with raises(tallis.Invalid):
        client.script("return (").run()
    with raises(tallis.Invalid):
        client.command("BLPOP", "list", 0)


def check_topics(client):
    orders = client.topic("orders")
    first = orders.publish("caf\xe9", once="k")
    assert orders.publish("caf\xe9", once="k") == first
    orders.publish(2, delay="20ms")
    with raises(tallis.QueueFull):
        orders.publish(3, max_backlog=2)
    with raises(TypeError):
        orders.publish(3, at=5)
    with orders.consume("g", tries=2, backoff=0.001, drain=True) as messages:
        message = messages.receive()
        assert (message.id, message.text, message.key, message.tries) == (first, "caf\xe9", None, 1)
        assert message.ack() and not message.ack() and message.payload == b"caf\xc3\xa9"
        for message in messages:
            with raises(KeyError), message:
                raise KeyError
        with raises(tallis.NotFound):
            messages.receive()
    assert [(letter.payload, letter.tries) for letter in orders.dead("g")] == [(b"2", 2)]
    assert orders.status().groups == [tallis.GroupStatus("g", 0, 0, 0, 1, 0)]

    assert orders.retry_dead("g") == 1 and orders.discard_dead("g") == 0
    orders.publish("later", at=datetime.now(UTC) + timedelta(hours=1))
    with orders.consume("g", backoff=0.001) as messages:
        assert messages.receive().tries == 1  # It is dropped, and so is tried again.
        with messages.receive() as message:
            assert message.tries == 2
        assert messages.receive(0.02) is None
    assert orders.status().backlog == orders.status().scheduled == 1
    assert orders.delete_group("g") and orders.delete() and not orders.delete()


def check_entries(client):
    carts = client.entries("carts")
    with carts.expired("g") as expiries:
        for number in range(600):
            carts.put(f"k\xe9{number}", number, ttl="1h")
        assert (carts.count(), carts.get("k\xe97"), carts.get("none")) == (600, b"7", None)
        assert sorted(int(entry.value) for entry in carts.list()) == list(range(600))
        assert carts.delete("k\xe91") and not carts.touch("k\xe91", 1)
        assert carts.touch("k\xe97", 0.01)
        with expiries.receive() as message:
            assert (message.key, message.payload) == ("k\xe97", b"7")
    assert client.topic("carts").status().is_map


def check_closing(client):
    hits = client.counter("hits")
    grant = client.lock("job").acquire()
    messages = client.subscribe("news")
    hits.add_buffered(3)
    client.close()
    client.close()
    assert repr(client).endswith(" closed>") and not grant.held and list(messages) == []
    for call in (hits.add, hits.add_buffered, client.stats, lambda: grant.extend(1)):
        with raises(tallis.Cancelled):
            call()
    with tallis.connect(os.environ["TALLIS_URL"]) as other:
        assert other.counter("hits").get() == 3 and other.lock("job").status().holders == 0


if __name__ == "__main__":
    url = os.environ["TALLIS_URL"]
    for style in ("blocking", "asyncio"):
        os.environ["TALLIS_URL"] = url.replace("prefix=", f"prefix={style}:")
        with connect(style) as made:
            globals()[sys.argv[1]](made)
    Blocking.runner.close()
