"""The extension's links to asyncio, gevent, multiprocessing and logging."""

import _thread
import contextlib
import contextvars
import functools
import inspect
import itertools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from datetime import date, datetime
from typing import TYPE_CHECKING, Any, Protocol

from ._errors import (
    AlreadyDone,
    Error,
    NotAcquired,
    OutcomeUnknown,
    RateLimited,
    WrongArgumentType,
    from_status,
)

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from ._tallis import Decision, Message

__all__ = ["AlreadyDone", "NotAcquired", "from_status"]

WARNING = 1  # The library's number for that level.
STAND_BY_PAUSE = 0.05


class Connection(Protocol):
    def dispatch(self, loop: "AbstractEventLoop | None", /) -> None: ...
    def stand_down(self) -> bool: ...
    def dispatch_until_closed(self) -> None: ...


class Call(Protocol):
    def add_done_callback(self, callback: Callable[[Any], object], /) -> None: ...
    def done(self) -> bool: ...


# Text for people.


def wrong_type(name: str, expected: str, value: object) -> Exception:
    return WrongArgumentType(f"{name} must be {expected}, not {type(value).__name__}")


def describe(instance: object, name: str | None, details: str | None) -> str:
    kind = type(instance)
    words = [f"{kind.__module__}.{kind.__name__}", None if name is None else repr(name), details]
    return f"<{' '.join(filter(None, words))}>"


def describe_client(url: str, closed: bool) -> str:
    """Leaves out the credentials and the options, which may hold passwords."""
    scheme, _, rest = (url if "://" in url else f"redis://{url}").partition("://")
    location, _, options = rest.partition("?")
    address = "..." if "@" in options else location.rpartition("@")[2]
    return f"{scheme}://{address}{' closed' if closed else ''}"


def describe_limiter(rules: tuple[object, ...], algorithm: str) -> str:
    return " ".join([*map(str, rules), algorithm])


def describe_decision(decision: "Decision") -> str:
    verdict = "allowed" if decision else "refused"
    if decision.degraded:
        return f"<tallis.Decision {verdict} degraded>"
    retry = "" if decision else f" retry_after={decision.retry_after:.15g}"
    return f"<tallis.Decision {verdict} remaining={decision.remaining}{retry}>"


def describe_message(message: "Message") -> str:
    if message.kind != "published":
        return f"<tallis.Message {message.kind} {message.dropped or ''}".rstrip() + ">"
    payload = message.payload
    return f"<tallis.Message {message.channel!r} {payload[:60]!r}{'...' * (len(payload) > 60)}>"


def date_text(name: str, value: object) -> str:
    if not isinstance(value, date) or isinstance(value, datetime):
        raise wrong_type(name, "a date or a str", value)
    return value.isoformat()


def explain_failures(failures: list[Error | None], known: Error | None) -> list[Error | None]:
    """The library words one failure of a list, which is placed if only one can be meant."""
    kinds = [type(failure) for failure in failures] if known else []
    if kinds.count(type(known)) == 1:
        failures[kinds.index(type(known))] = known
    return failures


def log_notice(notice: "Message") -> None:
    if notice.kind == "gap":
        log(WARNING, "a subscription was interrupted, and may have missed messages")
    else:
        log(WARNING, f"a subscription's queue was full, and it dropped {notice.dropped} messages")


def log(level: int, message: str) -> None:
    import logging

    logging.getLogger("tallis").log((logging.INFO, logging.WARNING, logging.ERROR)[level], message)


# Threads and processes.


def start_thread(function: Callable[..., object], *arguments: object) -> None:
    """Starts a real daemon thread, whatever gevent has patched, and does not wait for it."""
    start = _thread.start_new_thread
    if monkey := sys.modules.get("gevent.monkey"):
        start = monkey.get_original("_thread", "start_new_thread")
    start(function, arguments)


def serve(connection: Connection) -> None:
    start_thread(connection.dispatch_until_closed)


def close_with_worker_process() -> None:
    """A process that multiprocessing has forked ends with os._exit(), which skips our closing."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        register_finalizer(os.getpid())


@functools.cache
def register_finalizer(process: int) -> None:
    from multiprocessing.util import Finalize

    from ._tallis import _close_all

    def close_after_other_threads() -> None:
        this = threading.current_thread()
        while others := [
            thread
            for thread in threading.enumerate()
            if thread is not this and thread.is_alive() and not thread.daemon
        ]:
            others[0].join()
        _close_all()

    def finalize() -> None:
        # Some versions of Python run finalizers before they wait for the process's threads.
        if threading.main_thread().is_alive():
            threading.Thread(target=close_after_other_threads).start()
        else:
            _close_all()

    Finalize(None, finalize, exitpriority=-100)


# asyncio.


def attach(
    connection: Connection, fd: int, loops: set["AbstractEventLoop"], loop: "AbstractEventLoop"
) -> None:
    loops.difference_update([old for old in loops.copy() if old.is_closed()])
    # The reader would otherwise keep the context of the task that happened to come first.
    contextvars.Context().run(loop.add_reader, fd, connection.dispatch, loop)
    loops.add(loop)


def detach(fd: int, loops: set["AbstractEventLoop"]) -> None:
    while loops:
        loop = loops.pop()
        schedule(loop, loop.remove_reader, fd, None)


def stand_by(connection: Connection, loops: set["AbstractEventLoop"]) -> None:
    """Finishes cancelled calls while no loop runs, so that a late grant is still given back."""

    def run() -> None:
        while True:
            time.sleep(STAND_BY_PAUSE)
            if connection.stand_down():
                return
            if not any(loop.is_running() for loop in loops.copy()):
                connection.dispatch(None)

    start_thread(run)


def schedule(
    loop: "AbstractEventLoop",
    function: Callable[[Any], object],
    argument: object,
    context: contextvars.Context | None,
) -> None:
    with contextlib.suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(function, argument, context=context)


def cancelled(message: object) -> BaseException:
    from asyncio import CancelledError

    return CancelledError() if message is None else CancelledError(message)


# gevent.


def current_greenlet() -> object:
    """The running greenlet, if blocking this thread would hold up others."""
    gevent = sys.modules["gevent"]
    if not hasattr(gevent, "Greenlet"):  # Another thread is still importing it.
        return None
    current = gevent.getcurrent()
    if isinstance(current, gevent.hub.Hub):
        return None
    monkey = sys.modules.get("gevent.monkey")
    patched = monkey and monkey.is_module_patched("socket")
    return current if patched or isinstance(current, gevent.Greenlet) else None


def wait_in_greenlet(call: Call) -> None:
    import gevent.event  # type: ignore[import-untyped]

    loop = gevent.get_hub().loop
    finished = gevent.event.Event()
    # A call that waits a second time may be woken for its first wait, so each turn asks anew.
    while not call.done():
        finished.clear()
        call.add_done_callback(lambda _: loop.run_callback_threadsafe(finished.set))
        # A hub that has nothing else to wait for would give up, so this keeps a timer running.
        finished.wait(60)


# Who holds a lock.

_owners: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()
_owner_numbers = itertools.count(1)


def current_owner(asyncio: bool) -> int:
    """A number of the running task's or greenlet's own, or 0 outside any."""
    if not asyncio:
        owner = current_greenlet()
    elif (module := sys.modules.get("asyncio")) and (loop := module._get_running_loop()):
        owner = module.current_task(loop)
    else:
        owner = None
    if owner is None:
        return 0
    return _owners.get(owner) or _owners.setdefault(owner, next(_owner_numbers))


# Users' callbacks.


def notifier(function: Callable[..., object], asyncio: bool) -> Callable[..., None]:
    """Gives a function that has `function` called soon, where it may use the client."""
    if asyncio:
        return task_notifier(function)
    if inspect.iscoroutinefunction(function):
        raise WrongArgumentType("only a tallis.aio client can call back an `async def`")
    if "gevent" in sys.modules and current_greenlet():
        gevent = sys.modules["gevent"]
        schedule = gevent.get_hub().loop.run_callback_threadsafe
        return lambda *arguments: schedule(gevent.spawn, function, *arguments)
    return lambda *arguments: start_thread(function, *arguments)


_tasks: set[object] = set()


def task_notifier(function: Callable[..., object]) -> Callable[..., None]:
    import asyncio

    home = asyncio.get_running_loop()

    def run(arguments: tuple[object, ...]) -> None:
        result = function(*arguments)
        if inspect.isawaitable(result):
            task = asyncio.ensure_future(result)
            _tasks.add(task)  # A loop keeps only weak references to its tasks.
            task.add_done_callback(_tasks.discard)

    def notify(*arguments: object) -> None:
        loop = asyncio._get_running_loop() if home.is_closed() else home
        schedule(loop or home, run, arguments, None)

    return notify


# Decorators.


def check_decorated(function: Callable[..., Any], asyncio: bool) -> None:
    if not callable(function):
        raise wrong_type("what is decorated", "a function", function)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise WrongArgumentType("a generator runs after its call returns, so it cannot be guarded")
    if inspect.iscoroutinefunction(function) != asyncio:
        raise WrongArgumentType(
            "decorate an `async def` with a tallis.aio client, and a `def` with a blocking one"
        )


def locked(lock: Any, function: Callable[..., Any], asyncio: bool) -> Callable[..., Any]:
    check_decorated(function, asyncio)

    def blocking(*arguments: object, **keywords: object) -> object:
        with lock:
            return function(*arguments, **keywords)

    async def awaited(*arguments: object, **keywords: object) -> object:
        async with lock:
            return await function(*arguments, **keywords)

    return functools.wraps(function)(awaited if asyncio else blocking)


def mark_done(grant: Any) -> None:
    """Only closing can prevent this. Any other Error would say that nothing was written."""
    try:
        grant.mark_done()
    except Error as error:
        raise OutcomeUnknown(f"the update was made, but its job may run again: {error}") from error


def update(lock: Any, key: str, function: Callable[[bytes | None], object], is_job: bool) -> object:
    """The release cannot undo the write, so its failure is not the caller's."""
    grant = lock.acquire()
    try:
        if (value := function(grant.read(key))) is not None:
            grant.write(key, value)
        if is_job:
            mark_done(grant)
        return value
    finally:
        with contextlib.suppress(Error):
            grant.release()


async def update_awaited(
    lock: Any, key: str, function: Callable[[bytes | None], object], is_job: bool
) -> object:
    grant = await lock.acquire()
    try:
        value = function(await grant.read(key))
        value = await value if inspect.isawaitable(value) else value
        if value is not None:
            await grant.write(key, value)
        if is_job:
            mark_done(grant)
        return value
    finally:
        with contextlib.suppress(Error):
            await grant.release()


def limited(
    limiter: Any, name: str | Callable[..., str], cost: int, wait: float, asyncio: bool
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decide(arguments: tuple[object, ...], keywords: dict[str, object]) -> Any:
        chosen = name if isinstance(name, str) else name(*arguments, **keywords)
        return limiter.take(chosen, cost) if wait == 0 else limiter.wait(chosen, cost, wait=wait)

    def enforce(decision: "Decision") -> None:
        if not decision:
            error = RateLimited(f"the limit is reached; retry in {decision.retry_after:.15g} s")
            error.decision, error.retry_after = decision, decision.retry_after
            raise error

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        check_decorated(function, asyncio)

        def blocking(*arguments: object, **keywords: object) -> object:
            enforce(decide(arguments, keywords))
            return function(*arguments, **keywords)

        async def awaited(*arguments: object, **keywords: object) -> object:
            enforce(await decide(arguments, keywords))
            return await function(*arguments, **keywords)

        return functools.wraps(function)(awaited if asyncio else blocking)

    return decorate
