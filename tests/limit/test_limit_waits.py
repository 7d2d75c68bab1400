"""The queue of a client's waits, beside other clients and under slow or lost replies."""

from support import Fault, wait_until

KEY = "tallis:limit:api"


def await_kept_room(server):
    wait_until(lambda: server.call("GETBIT", KEY, 0), "room to be kept")


CANCELLED_WAIT = """
import asyncio, tallis

async def main():
    client = tallis.aio.connect()
    limiter = client.limiter("2/1h")
    await limiter.take("api", 2)
    costly = asyncio.create_task(limiter.wait("api", 2))
    cheap = asyncio.create_task(limiter.wait("api"))
    await asyncio.to_thread(input)
    costly.cancel()
    await asyncio.wait([costly])
    print("{}", flush=True)
    print((await cheap).remaining)

asyncio.run(main())
"""


def test_the_permit_of_a_cancelled_wait_goes_to_the_next(build, server, proxy):
    """The costly wait tries every 2 s. One such try is granted, and its reply is held up."""
    process = build.start("bin/python", "-c", CANCELLED_WAIT, server=proxy)
    await_kept_room(server)
    proxy.inject(Fault.SILENCE)
    server.call("DEL", KEY)
    proxy.wait_for(Fault.SILENCE)
    proxy.stall()
    process.ask("cancel")
    proxy.heal()
    assert process.finish().stdout.endswith("1\n")


def test_a_wait_passes_once_the_room_kept_for_a_dead_one_is_free(server, tallis):
    take = ["limit", "take", "api", "--rule", "10/1h"]
    tallis(*take, "--cost", 5)
    costly = tallis.start(*take, "--cost", 10, "--wait", "1d")
    await_kept_room(server)
    costly.kill()
    assert tallis(*take, "--wait", "1d", "--json").json["remaining"] == 4


OLDER_WAITS = """
import asyncio, sys, tallis

async def main():
    mine, theirs = (tallis.aio.connect(url).limiter("400/1s", algorithm="fixed")
                    for url in sys.argv[1:])
    await mine.take("api", 400)
    older = asyncio.gather(*(mine.wait("api") for _ in range(400)))
    await asyncio.sleep(0)
    await mine.peek("api")
    await asyncio.gather(older, theirs.wait("api", 400))

asyncio.run(main())
"""


def test_room_kept_for_a_younger_wait_holds_up_none_of_a_queue(build, server, proxy):
    """If only the first in the queue could pass it, 400 waits would outlast the test's patience."""
    proxy.latency = 0.2  # so that the costly wait comes second in each window
    urls = [route.url(timeout="30s") for route in (server, proxy)]
    build.run("bin/python", "-c", OLDER_WAITS, *urls)


CHEAP_BEHIND_COSTLY = """
import asyncio, json, tallis

async def main():
    limiter = tallis.aio.connect().limiter("10/1h")
    await limiter.take("api", 10)
    first, costly, cheap = (asyncio.create_task(limiter.wait("api", cost)) for cost in (2, 5, 1))
    await first
    print("{}", flush=True)
    await asyncio.to_thread(input)
    await limiter.peek("api")
    print(json.dumps([costly.done(), cheap.done()]), flush=True)

asyncio.run(main())
"""


def test_a_cheap_wait_leaves_the_room_that_is_kept_for_the_one_before(build, server, proxy, tallis):
    """The first wait's reply shows room for both, but another client takes half before it comes."""
    process = build.start("bin/python", "-c", CHEAP_BEHIND_COSTLY, server=proxy)
    await_kept_room(server)
    proxy.inject(Fault.SILENCE)
    server.call("DEL", KEY)
    proxy.wait_for(Fault.SILENCE)
    tallis("limit", "take", "api", "--rule", "10/1h", "--cost", 4)
    proxy.heal()
    process.read_json()
    await_kept_room(server)
    assert process.ask("which are done?") == [False, False]
    process.finish()


SLOW_FIRST_TRY = """
import asyncio, tallis

async def main():
    limiter = tallis.aio.connect().limiter("10/1s", algorithm="bucket")
    await limiter.take("another")
    print("{}", flush=True)
    input()
    async def wait(cost):
        await limiter.wait("api", cost)
        print(cost, end="")
    await asyncio.gather(*map(wait, (4, 4, 4, 1)))

asyncio.run(main())
"""


def test_a_slow_reply_lets_no_cheap_wait_overtake(build, server):
    """The first try is held up on its way to a bucket that is full, and so gains nothing by it."""
    process = build.start("bin/python", "-c", SLOW_FIRST_TRY, server=server.url(timeout="30s"))
    process.read_json()
    server.primary(KEY).call("CLIENT", "PAUSE", 600)
    process.write("go\n")
    assert process.finish().stdout.endswith("4441")


WAIT_AFTER_REFUND = """
import asyncio, tallis

async def main():
    limiter = tallis.aio.connect().limiter("10/1h", algorithm="bucket")
    await limiter.take("api", 10)
    costly = asyncio.create_task(limiter.wait("api", 10))
    await asyncio.to_thread(input)
    await limiter.refund("api", 10)
    cheap = asyncio.create_task(limiter.wait("api", wait=1800))
    await costly
    print("refused" if cheap.done() else "waiting")

asyncio.run(main())
"""


def test_a_refund_brings_forward_the_turn_of_a_wait_behind_kept_room(build, server):
    """The costly wait expected room in an hour. After the refund, the cheap one needs 6 minutes."""
    process = build.start("bin/python", "-c", WAIT_AFTER_REFUND, server=server)
    await_kept_room(server)
    process.write("go\n")
    assert process.finish().stdout == "waiting\n"


WAIT_AFTER_CANCELLED = """
import asyncio, tallis

async def main():
    client = tallis.aio.connect()
    limiter = client.limiter("10/1h", algorithm="bucket")
    await limiter.take("api", 5)
    costly = asyncio.create_task(limiter.wait("api", 10))
    await asyncio.to_thread(input)
    costly.cancel()
    cheap = asyncio.create_task(limiter.wait("api", wait=60))
    await asyncio.sleep(0)
    print("{}", flush=True)
    print((await cheap).allowed)

asyncio.run(main())
"""


def test_a_wait_outlasts_the_room_kept_for_one_that_was_cancelled_during_a_try(
    build, server, proxy
):
    process = build.start("bin/python", "-c", WAIT_AFTER_CANCELLED, server=proxy)
    await_kept_room(server)
    proxy.inject(Fault.SILENCE)
    proxy.wait_for(Fault.SILENCE)
    proxy.stall()
    process.ask("cancel")
    proxy.heal()
    assert process.finish().stdout.endswith("True\n")
