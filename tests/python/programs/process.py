"""Forks, threads, signals, gevent and exit. test_process.py runs these and judges some of them."""

import contextlib
import gc
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import sanitized_forks  # noqa: F401
from checks import Blocking, connect, main, raises, say, until

import tallis


def in_child(function):
    """Forks, and has the child leave through the interpreter's own exit."""
    if child := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    else:
        function()
        sys.exit(0)


# Forks.


def fork(style):
    client = connect(style)
    hits, orders = client.counter("hits"), client.sequence("orders", block=100)
    orders.create()
    assert orders.next() == 1
    client.counter("buffered").add_buffered(5)
    lock = client.lock("job", wait=0)
    grant = lock.__enter__()
    messages = client.subscribe("news")

    def child():
        if style == "asyncio":
            import asyncio

            inherited.append(Blocking.runner)  # Closing it would change the parent's epoll set.
            Blocking.runner = asyncio.Runner()
        assert hits.add() == 1 and orders.next() > 100 and not grant.held
        for call in (grant.release, messages.receive):
            with raises(tallis.Forked):
                call()
        with raises(tallis.NotAcquired):
            lock.acquire()
        lock.__exit__(None, None, None)
        client.counter("buffered").add_buffered(100)
        Blocking.runner.close()

    inherited = []
    in_child(child)
    assert hits.add() == 2 and orders.next() == 2
    assert client.counter("buffered").get() == 100
    client.flush()
    assert client.counter("buffered").get() == 105
    grant.write("state", "still ours")
    lock.__exit__(None, None, None)
    client.publish("news", "still heard")
    assert messages.receive().text == "still heard"
    Blocking.runner.close()


def check_a_client_that_has_made_no_call_has_no_thread():
    clients = [tallis.connect(), tallis.aio.connect()]
    assert len(os.listdir("/proc/self/task")) == 1, clients


def check_a_worker_process_flushes_though_it_skips_exit_handlers():
    client = tallis.connect(os.environ["TALLIS_URL"] + "&flush_interval=1m")
    hits, lock = client.counter("hits"), client.lock("job")

    def later():
        threading.main_thread().join()
        hits.add_buffered(10)

    def work():
        hits.add_buffered()
        lock.acquire()
        threading.Thread(target=later).start()

    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join()
    assert worker.exitcode == 0 and hits.get() == 11 and lock.status().holders == 0


# Threads.


def check_threads_release_the_gil_and_combine():
    assert "free-threading" not in sys.version or not sys._is_gil_enabled()
    with tallis.connect() as client, ThreadPoolExecutor(16) as pool:
        values = list(pool.map(lambda _: client.counter("hits").add(), range(3200)))
        assert sorted(values) == list(range(1, 3201))
        assert client.stats().batches < 3000


def check_threads_share_one_lock_object():
    client = tallis.connect()
    lock, inside = client.lock("pool", permits=3), []

    def hold(_):
        with lock as grant:
            inside.append(grant)
            assert len(inside) <= 3
            client.counter("hits").add()
            assert grant.held
            inside.remove(grant)
        assert not grant.held

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(hold, range(200)))
    with lock as outer:
        with lock as inner:
            pass
        assert outer.held and not inner.held
    assert lock.status().holders == 0


def check_a_thread_never_gets_another_threads_grant():
    client = tallis.connect()
    lock = client.lock("job", reentrant=True)

    def in_new_thread(function):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function).result()

    grant = in_new_thread(lock.acquire)
    with raises(tallis.NotAcquired):
        in_new_thread(lambda: lock.acquire(wait=0))
    with raises(tallis.Invalid, "this thread"):
        lock.release()
    grant.release()

    with lock:
        lock.release()
        grant = in_new_thread(lock.__enter__)
    assert grant.held
    in_new_thread(lambda: lock.__exit__(None, None, None))
    with lock:
        lock.release()
        again = lock.acquire()
    assert not grant.held and not again.held


def check_closing_ends_other_threads_calls():
    client, other = tallis.connect(), tallis.connect()
    messages, watcher = client.subscribe("news"), client.event_counter("stock").watch()

    def add():
        with contextlib.suppress(tallis.Cancelled):
            while True:
                done.append(client.counter("hits").add())

    done = []
    with other.lock("job"), ThreadPoolExecutor(7) as pool:
        waiter, reader = pool.submit(client.lock("job").acquire), pool.submit(list, messages)
        values = pool.submit(list, watcher)
        adders = [pool.submit(add) for _ in range(4)]
        until(lambda: other.lock("job").status().waiters and len(done) > 100)
        client.close()
        assert isinstance(waiter.exception(), tallis.Cancelled) and reader.result() == []
        assert [adder.result() for adder in adders] == [None] * 4 and values.result() in ([], [0])
    assert other.counter("hits").get() == len(done)


def check_decorators():
    client = tallis.connect()

    @client.lock("job")
    @client.limiter("2/1h").limit(lambda user, **_: f"user:{user}")
    def job(user, suffix=""):
        """Its own."""
        return f"{client.lock('job').status().holders}{suffix}"

    assert [job("ada"), job("ada", suffix="!"), job("bob")] == ["1", "1!", "1"]
    with raises(tallis.RateLimited) as caught:
        job("ada")
    assert caught[0].decision.retry_after > 3000 and client.lock("job").status().holders == 0
    copy = pickle.loads(pickle.dumps(caught[0]))  # A pool's worker reports a failure this way.
    assert (type(copy), copy.args) == (tallis.RateLimited, caught[0].args)
    assert copy.retry_after == caught[0].decision.retry_after
    assert (job.__name__, job.__doc__) == ("job", "Its own.")
    paced = client.limiter("1/20ms").limit("paced", wait=None)(time.monotonic)
    assert paced() < paced()

    async def coroutine():
        pass

    for unfit in (coroutine, lambda: (yield)):
        with raises(TypeError):
            client.lock("job")(unfit)


def check_an_update_that_succeeds_records_its_job_though_the_lock_is_then_lost():
    for style in ("blocking", "asyncio"):
        with connect(style) as client:
            job = client.lock(style, once_per="10000d", ttl=1, renew=False)
            with raises(tallis.Lost), job:
                time.sleep(1)
            assert job.update("balance", lambda value: time.sleep(1)) is None
        with tallis.connect() as client, raises(tallis.AlreadyDone):
            client.lock(style, once_per="10000d").acquire()
    Blocking.runner.close()


def check_an_update_fails_if_closing_leaves_its_job_unrecorded():
    client = tallis.connect()
    with raises(tallis.OutcomeUnknown, "may run again"):
        client.lock("job", once_per="10000d").update("balance", lambda value: client.close())


def check_a_blocking_client_refuses_a_callback_that_it_could_not_await():
    async def callback(*_):
        pass

    client = tallis.connect()
    with raises(TypeError, "tallis.aio"):
        client.lock("job", on_lost=callback).acquire()
    with raises(TypeError, "tallis.aio"):
        client.sweeper(on_pass=callback)
    assert client.lock("job").status().holders == 0


def check_dropped_objects_end_what_they_hold():
    import warnings

    witness = tallis.connect()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        witness.lock("job").acquire()
    assert "nothing refers to it" in str(caught[0].message)
    until(lambda: witness.lock("job").status().holders == 0)
    witness.subscribe("news")
    until(lambda: witness.publish("news", "x") == 0)

    def resources():
        return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))

    before = resources()
    for make in (tallis.connect, tallis.aio.connect) * 5:
        make(os.environ["TALLIS_URL"] + "&flush_interval=1m").counter("hits").add_buffered()
    until(lambda: witness.counter("hits").get() == 10)
    until(lambda: all(now <= then for now, then in zip(resources(), before, strict=True)))


def log_to_logging(style):
    """The test cuts the connection."""
    from features import pause

    records = []
    handler = logging.Handler()
    handler.emit = records.append
    logging.getLogger("tallis").addHandler(handler)
    with connect(style) as client:
        assert client.counter("hits").add() == 1
        until(lambda: records, pause)
    say(records[0].levelname)
    Blocking.runner.close()


def check_the_url_comes_from_the_environment():
    url = os.environ.pop("TALLIS_URL")
    with raises(tallis.Invalid, "tallis server url"):
        tallis.aio.connect()
    os.environ["REDIS_URL"] = url
    assert tallis.connect().counter("hits").add() == 1
    os.environ["TALLIS_URL"] = "mongodb://127.0.0.1"
    with raises(tallis.Invalid, "the URL must be redis://"):
        tallis.connect()
    secret = tallis.connect(url.replace("://", "://ada:secret@"), lazy=True)
    assert "127.0.0.1" in repr(secret) and "secret" not in repr(secret)


# Signals.


def interrupted(wait):
    """Gives how long after Ctrl-C the wait ended. The signal goes to a thread other than main."""
    sent = []

    def press():
        waiting.wait()
        time.sleep(0.02)
        sent.append(time.monotonic())
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)

    waiting = threading.Event()
    threading.Thread(target=press).start()
    with raises(KeyboardInterrupt):
        waiting.set()
        wait()
    return time.monotonic() - sent[0]


def check_ctrl_c_ends_every_wait():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    client, other = tallis.connect(), tallis.connect()
    lock, limiter = client.lock("job"), client.limiter("1/1h")
    messages = client.subscribe("news")
    limiter.take("ada")
    events = client.event_counter("stock")
    event, watcher = events.add(), events.watch()
    next(watcher)
    waits = [lock.acquire, lambda: limiter.wait("ada"), messages.receive]
    waits += [lambda: events.wait(event), watcher.__next__, client.sweeper(every="1h").wait]
    log = tempfile.NamedTemporaryFile()
    waits += [lambda: client.visits("shop").import_logs(log.name, follow=True)]
    with other.lock("job"):
        for wait in waits:
            # A busy machine can delay any one try.
            assert any(interrupted(wait) < 0.2 for _ in range(5)), wait
        until(lambda: lock.status().waiters == 0)
    log.close()
    assert lock.status().holders == 0
    client.publish("news", "kept")
    assert messages.receive().text == "kept"


def check_a_signal_that_is_handled_keeps_the_waiter_in_its_queue():
    client, other = tallis.connect(), tallis.connect()
    handled, order = [], []
    signal.signal(signal.SIGUSR1, lambda *_: handled.append(client.counter("signals").add()))
    holder = other.lock("job").acquire()

    def rival():
        until(lambda: other.lock("job").status().waiters == 1)
        threading.Thread(target=signal_and_release).start()
        with other.lock("job"):
            order.append("rival")

    def signal_and_release():
        until(lambda: other.lock("job").status().waiters == 2)
        os.kill(os.getpid(), signal.SIGUSR1)
        until(lambda: handled)
        holder.release()

    thread = threading.Thread(target=rival)
    thread.start()
    with client.lock("job"):
        order.append("main")
    thread.join()
    assert order == ["main", "rival"]


# gevent.


def greenlets(patch):
    client = tallis.connect()
    import gevent
    import gevent.monkey

    if patch == "patched":
        import warnings

        warnings.simplefilter("ignore")
        gevent.monkey.patch_all()
    lock, total = client.lock("job"), [0]

    def hold():
        for _ in range(5):
            with lock as grant:
                seen = total[0]
                gevent.sleep(0.001)
                total[0] = seen + 1
                assert grant.held

    gevent.joinall([gevent.spawn(hold) for _ in range(8)], raise_error=True)
    assert total == [40]

    before = client.stats().batches
    adds = [gevent.spawn(client.counter("hits").add) for _ in range(200)]
    assert sorted(add.get() for add in adds) == list(range(1, 201))
    assert client.stats().batches - before < 200

    def give_up():
        with raises(gevent.Timeout), gevent.Timeout(0.05):
            lock.acquire()

    with lock:
        gevent.spawn(give_up).get()
        until(lambda: lock.status().waiters == 0)

    with client.subscribe("news") as messages:
        reader = gevent.spawn(messages.receive)
        gevent.spawn_later(0.01, client.publish, "news", "hello")
        assert reader.get().text == "hello"

    class WokenEarly:
        """A call that waits again can get the wake-up that was meant for its last wait."""

        looks, waits, other = 0, 0, gevent.spawn_later(0.05, lambda: None)

        def add_done_callback(self, callback):
            self.waits += 1
            if self.waits == 1:
                callback(self)
            else:
                self.other.link(callback)

        def done(self):
            self.looks += 1
            assert self.looks < 100, "the greenlet spins, and lets no other run"
            return self.other.dead

    tallis._glue.wait_in_greenlet(WokenEarly())


# Exit.


def leave(style, how):
    """Leaves a buffered add and a lock behind."""
    global client, grant
    url = os.environ["TALLIS_URL"] + "&flush_interval=1m"
    client = connect(style, url)
    grant = client.lock("job", ttl="10m").acquire()
    client.counter("hits").add_buffered(5)
    connect(style, url).counter("hits").add_buffered(2)
    Blocking.runner.close()
    say("ready")
    sys.stdin.readline()
    if how == "raising":
        raise RuntimeError("the end")


def leave_threads_behind():
    """Daemon threads are in every kind of call, and one is under a lock until it is stopped."""
    client, other = tallis.connect(), tallis.connect()
    messages, started = client.subscribe("news"), threading.Semaphore(0)

    def repeat(function):
        started.release()
        try:
            while True:
                function()
        except BaseException:
            traceback.print_exc()

    def hold():
        with client.lock("held", ttl="10m") as grant:
            repeat(lambda: grant.held or say("ran without the lock"))

    def in_loop():
        import asyncio

        async def add():
            hits = tallis.aio.connect().counter("hits")
            await hits.add()
            started.release()
            while True:
                await hits.add()

        asyncio.run(add())

    global holder
    holder = other.lock("job", ttl="10m").acquire()
    calls = [client.counter("hits").add, client.lock("job").acquire, messages.receive]
    calls += [lambda: client.publish("news", "x"), lambda: client.lock("free")(gc.isenabled)()]
    for call in calls:
        threading.Thread(target=repeat, args=[call], daemon=True).start()
    for target in (hold, in_loop):
        threading.Thread(target=target, daemon=True).start()
    for _ in range(len(calls) + 2):
        started.acquire()
    until(lambda: other.lock("job").status().waiters)


if __name__ == "__main__":
    main(globals())
