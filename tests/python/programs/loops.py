"""asyncio: loops, batches and cancellation."""

import asyncio
import contextvars
import gc
import itertools
import os
import sys
import tempfile
import threading
import warnings

from checks import PATIENCE, has_waiters, main, raises, say, until, until_async

import tallis

client = tallis.aio.connect()
hits = client.counter("hits")


async def add_together(count):
    return await asyncio.gather(*(hits.add() for _ in range(count)))


def check_a_client_outlives_its_loops():
    import anyio
    import uvloop

    async def abandon():
        asyncio.create_task(hits.get())
        await asyncio.sleep(0)

    async def in_group():
        async with anyio.create_task_group() as group:
            group.start_soon(hits.add)
        async with client.subscribe("news") as messages:
            with anyio.move_on_after(0.01) as scope:
                await messages.receive()
        assert scope.cancelled_caught

    assert asyncio.run(hits.add()) == 1
    asyncio.run(abandon())
    assert asyncio.run(add_together(3), debug=True) == [2, 3, 4]
    assert uvloop.run(add_together(2)) == [5, 6]
    anyio.run(in_group)
    assert uvloop.run(hits.get()) == 7


def check_loops_in_several_threads_share_a_client():
    values = []

    async def add():
        for _ in range(50):
            values.extend(await add_together(10))

    threads = [threading.Thread(target=asyncio.run, args=[add()]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(values) == list(range(1, 1501))


async def check_completions_come_in_batches_on_the_loops_thread():
    loop, handles = asyncio.get_running_loop(), []
    schedule = loop._call_soon
    loop._call_soon = lambda callback, *rest: handles.append(callback) or schedule(callback, *rest)
    variable = contextvars.ContextVar("task")

    async def add(number):
        variable.set(number)
        for _ in range(50):
            await hits.add()
            assert variable.get() == number

    await asyncio.gather(*map(add, range(64)))
    assert await hits.get() == 3200

    # How often an idle loop polls for a reply depends on the server's speed, and not on the calls.
    scheduled = [handle for handle in handles if getattr(handle, "__name__", "") != "poll"]
    assert len(scheduled) < 200 and len(sys._current_frames()) == 1


async def check_a_call_is_an_ordinary_coroutine():
    unstarted = hits.add()
    assert asyncio.iscoroutine(unstarted) and not asyncio.isfuture(unstarted)
    assert await hits.get() == 0
    task = asyncio.create_task(unstarted)
    assert "Counter.add" in repr(task) and await task == 1
    with raises(RuntimeError, "only once"):
        await unstarted
    assert await asyncio.wait_for(hits.add(), 60) == 2
    with raises(TypeError, "must be awaited"):
        async with (call := hits.add()):
            pass
    call.close()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        hits.add()
    assert "'Counter.add' was never awaited" in str(caught[0].message)
    assert await hits.get() == 2


def check_tasks_resume_after_one_has_stopped_the_loop():
    async def stop():
        await hits.get()
        raise SystemExit

    async def begin():
        return [asyncio.create_task(stop()), *(asyncio.create_task(hits.get()) for _ in range(50))]

    loop = asyncio.new_event_loop()
    with raises(SystemExit):
        stopper, *others = loop.run_until_complete(begin())
        loop.run_forever()
    assert isinstance(stopper.exception(), SystemExit)
    assert loop.run_until_complete(asyncio.wait_for(asyncio.gather(*others), 60)) == [0] * 50
    loop.close()


async def cancelled(task):
    task.cancel("enough")
    with raises(asyncio.CancelledError, "enough"):
        await task


async def check_a_cancelled_waiter_leaves_the_queue():
    lock = client.lock("job")
    async with lock:
        waiter = asyncio.create_task(lock.acquire())
        await until_async(lambda: has_waiters(lock, 1))
        await cancelled(waiter)
        await until_async(lambda: has_waiters(lock, 0))
        with raises(TimeoutError):
            async with asyncio.timeout(0.02), lock:
                pass
        await until_async(lambda: has_waiters(lock, 0))


async def is_free(name):
    return (await client.lock(name).status()).holders == 0


async def check_a_lock_that_is_granted_late_is_released():
    witness = tallis.connect()
    waiter = asyncio.create_task(client.lock("job", ttl="10m").acquire())
    await asyncio.sleep(0)
    # The loop stands still meanwhile, so the grant is made but has not reached the task.
    until(lambda: witness.lock("job").status().holders == 1)
    until(lambda: witness.counter("pause").add() > 200)
    await cancelled(waiter)
    await until_async(lambda: is_free("job"))


async def check_a_permit_that_is_granted_late_is_given_back():
    limiter, witness = client.limiter("2/1h"), tallis.connect().limiter("2/1h")

    async def is_unused(name):
        return (await limiter.peek(name)).remaining == 2

    # The loop stands still, so the permit is granted but has not reached the task.
    await hits.get()
    waiter = asyncio.create_task(limiter.wait("early", 2))
    await asyncio.sleep(0)
    until(lambda: not witness.peek("early"))
    for _ in range(200):
        witness.peek("pause")
    await cancelled(waiter)
    await until_async(lambda: is_unused("early"))

    # This time it has reached the call, whose task is cancelled before it resumes.
    call = limiter.wait("late", 2)
    call.send(None)
    await until_async(lambda: asyncio.sleep(0, call.done()))
    assert not witness.peek("late")
    with raises(asyncio.CancelledError):
        call.throw(asyncio.CancelledError())
    await until_async(lambda: is_unused("late"))


async def check_a_sweeper_reports_though_no_call_is_awaited():
    passes = asyncio.Queue()
    sweeper = client.sweeper(every="10ms", on_pass=lambda progress, _: passes.put(progress))
    for _ in range(2):
        assert (await asyncio.wait_for(passes.get(), PATIENCE)).complete
    await sweeper.stop()


async def check_a_release_completes_though_its_task_is_cancelled():
    grant = await client.lock("job", ttl="10m").acquire()
    await cancelled(asyncio.create_task(grant.release()))
    await until_async(lambda: is_free("job"))

    async def hold():
        async with client.lock("job", ttl="10m"):
            asyncio.current_task().cancel()

    with raises(asyncio.CancelledError):
        await asyncio.create_task(hold())
    await until_async(lambda: is_free("job"))


async def check_a_cancelled_write_is_applied_and_its_result_dropped():
    writer = asyncio.create_task(hits.add(5))
    await asyncio.sleep(0)
    await cancelled(writer)
    assert await hits.get() == 5


async def check_a_cancelled_receive_loses_no_message():
    publisher = tallis.connect()
    async with client.subscribe("news") as messages:
        reader = asyncio.create_task(messages.receive())
        await asyncio.sleep(0)
        publisher.publish("news", "kept")
        until(lambda: messages.stats().waiting)
        await cancelled(reader)
        assert (await messages.receive(0)).text == "kept"


async def check_a_busy_reader_lets_other_tasks_run():
    async with client.subscribe("news") as messages:
        await asyncio.gather(*(client.publish("news", "x") for _ in range(1000)))
        until(lambda: messages.stats().waiting == 1000)
        other = asyncio.create_task(asyncio.sleep(0))
        for _ in range(1000):
            await anext(messages)
        assert other.done()


async def check_tasks_share_a_lock_and_decorators():
    lock = client.lock("pool", permits=3)

    async def hold(pause):
        async with lock as grant:
            await asyncio.sleep(pause)
            assert grant.held
        assert not grant.held

    await asyncio.gather(*(hold(number % 3 / 200) for number in range(30)))

    @client.lock("job")
    @client.limiter("1/1h").limit("job")
    async def job(value):
        return value, await is_free("job")

    assert await job(7) == (7, False)
    with raises(tallis.RateLimited):
        await job(8)
    with raises(TypeError, "async def"):
        lock(print)

    lost = asyncio.Queue()
    with raises(tallis.Lost):
        async with client.lock("job", ttl=1, on_lost=lost.put):
            await client.lock("job").break_()
            assert isinstance(await lost.get(), tallis.Lost)


async def check_closing_leaves_nothing_in_the_loop():
    selector = asyncio.get_running_loop()._selector
    before = len(selector.get_map())
    for _ in range(3):
        async with tallis.aio.connect() as closed:
            await closed.counter("hits").add()
        await tallis.aio.connect().counter("hits").add()

    async def is_clean():
        return len(selector.get_map()) == before

    await until_async(is_clean)


def answered_after_the_loop(which):
    """The answer to a try comes after the loop has ended. The client is "kept" or "dropped"."""

    async def leave_a_try():
        own = client if which == "kept" else tallis.aio.connect()
        await own.counter("hits").add()
        say("ready")
        sys.stdin.readline()
        asyncio.create_task(own.lock("job", ttl="10m", wait=0).acquire())
        await asyncio.sleep(0)

    asyncio.run(leave_a_try())
    gc.collect()
    say("ended")
    sys.stdin.readline()


async def stalled():
    """The test has stalled the network. Every call is under way, and the loop still turns."""
    grant = await client.lock("held").acquire()
    workers = await client.event_workers("stock")
    say("ready")
    sys.stdin.readline()
    fresh = tallis.aio.connect()
    calls = [hits.add(), fresh.counter("hits").add(), client.limiter("1/s").take("a")]
    calls += [client.lock("job").acquire(), grant.release(), client.subscribe("news")]
    calls += [client.flush(), client.command("PING"), fresh.visitors("v").add("ada")]
    tasks = [asyncio.create_task(call) for call in calls]
    importer = tallis.aio.connect()
    log = tempfile.NamedTemporaryFile(buffering=0)
    log.write(b'1.2.3.4 - - [01/Jun/2015:10:05:03 +0000] "GET / HTTP/1.1" 200 5\n')
    importing = asyncio.create_task(importer.visits("shop").import_logs(log.name, follow=True))
    await until_async(lambda: asyncio.sleep(0, importer.stats().operations))
    tasks.append(asyncio.create_task(importer.close()))
    with raises(tallis.TimedOut):
        await workers.drain(wait=0.01)
    assert not any(task.done() for task in tasks)
    say("turning")
    results = await asyncio.gather(*tasks)
    await results[3].release()
    with raises(tallis.Cancelled):
        await importing
    log.close()


# Leaks.


async def check_a_receive_that_waits_again_wakes_no_other_call():
    publisher = tallis.connect()  # so that no other call completes together with a receive
    async with client.subscribe("shared") as messages:
        calls = [messages.receive() for _ in range(3)]
        first, second, third = map(asyncio.create_task, calls)
        await asyncio.sleep(0)
        publisher.publish("shared", "one")  # This wakes all three, and two wait again.
        assert (await first).payload == b"one"
        third.cancel()

        async def is_let_go():
            return sys.getrefcount(calls[2]) == sys.getrefcount(calls[0])

        await asyncio.wait([third])
        await until_async(is_let_go)
        publisher.publish("shared", "two")
        assert (await second).payload == b"two"
        await asyncio.sleep(0)
        assert await is_let_go()


def leaks(count):
    """Says how references, objects and the heap grow in each tenth of `count` mixed calls."""
    blocking = tallis.connect()
    name, payload = "".join(["na", "me"]), bytes(100)
    blocking.sequence("orders").create()

    async def attempt(call):
        try:
            return await call
        except (tallis.Error, TypeError):
            return None

    async def task(number, messages):
        limiter, key = client.limiter("5/10ms"), f"key{number}"
        await client.counter(name).add(1, ttl="1h")
        await attempt(client.counter(name).add(max=0))
        await attempt(client.counter(name).add(payload))
        client.counter(key).add_buffered()
        await client.counter_get_many([name, key])
        (await limiter.take(key + "limit")).headers()
        async with client.lock(key, on_lost=print) as grant:
            await grant.read(name + key)
        await client.lock(key).status()
        await client.sequence("orders", block=1000).next()
        await client.visitors("seen").add(payload, number)
        await client.command("ECHO", payload)
        await client.publish("news", payload)
        (await messages.receive()).payload
        waiter = asyncio.create_task(client.counter(name).get())
        await asyncio.sleep(0)
        waiter.cancel()
        blocking.counter(key).add_buffered()
        blocking.sequence("orders", block=1000).next()
        if number == 0:
            blocking.counter(name).add(ttl=60)
            blocking.command("ECHO", payload)
            with blocking.lock(name) as grant:
                grant.read(key)

    async def rounds(calls):
        async with client.subscribe("news") as messages:
            for _ in range(calls // (17 * 64)):
                await asyncio.gather(*(task(number, messages) for number in range(64)))
        await client.flush()

    def measure(calls):
        asyncio.run(rounds(calls))
        gc.collect()
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        watched = [None, True, name, payload, client, blocking, tallis.Decision, tallis.aio.Grant]
        references = sum(map(sys.getrefcount, watched))
        return references, sys.getallocatedblocks(), heap_bytes()

    measure(2000)
    totals = [measure(int(count) // 10) for _ in range(10)]
    for series in zip(*totals, strict=True):
        say(*(now - then for then, now in itertools.pairwise(series)))


def heap_bytes():
    import ctypes

    class Totals(ctypes.Structure):
        _fields_ = [("fields", ctypes.c_size_t * 10)]

    process = ctypes.CDLL(None)
    if "asan" in os.environ.get("LD_PRELOAD", ""):
        return process["__sanitizer_get_current_allocated_bytes"]()
    process.mallinfo2.restype = Totals
    fields = process.mallinfo2().fields
    return fields[4] + fields[7]  # In mapped regions, and in use elsewhere.


if __name__ == "__main__":
    main(globals())
