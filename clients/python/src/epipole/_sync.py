"""Waiting primitives, the only difference between the blocking and the asyncio classes.

The logic is written once, as coroutines that wait only through a Waiter. With BlockingWaiter a
coroutine never suspends, so `run_blocking` runs it without an event loop.
"""

import asyncio
import functools
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Monitor:
    """A condition variable that wakes both threads and asyncio tasks."""

    def __init__(self) -> None:
        self.lock = threading.Condition()
        self.futures: dict[Future[None], Callable[[], object]] = {}

    def notify(self) -> None:
        """Wakes the waiters. The caller must hold `lock`."""
        self.lock.notify_all()
        for future in [future for future, predicate in self.futures.items() if predicate()]:
            del self.futures[future]
            if future.set_running_or_notify_cancel():
                future.set_result(None)


class Waiter(Protocol):
    async def wait_until(self, monitor: Monitor, predicate: Callable[[], object]) -> None: ...
    async def call(self, function: Callable[[], T]) -> T: ...


class BlockingWaiter:
    async def wait_until(self, monitor: Monitor, predicate: Callable[[], object]) -> None:
        with monitor.lock:
            monitor.lock.wait_for(predicate)

    async def call(self, function: Callable[[], T]) -> T:
        return function()


class AsyncWaiter:
    async def wait_until(self, monitor: Monitor, predicate: Callable[[], object]) -> None:
        future: Future[None] = Future()
        with monitor.lock:
            if predicate():
                return
            monitor.futures[future] = predicate
        try:
            await asyncio.wrap_future(future)
        finally:
            with monitor.lock:
                monitor.futures.pop(future, None)

    async def call(self, function: Callable[[], T]) -> T:
        future: Future[T] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except Exception as error:  # noqa: BLE001 - It is raised in the task.
                    future.set_exception(error)

        # A dedicated thread, because idle watchers would exhaust the loop's default executor.
        threading.Thread(target=run, daemon=True).start()
        return await asyncio.wrap_future(future)


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    coroutine.close()
    raise TypeError("a blocking session cannot await; use AsyncClient")


def make_blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(method(self, *args, **kwargs))

    return run


def make_generator(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Any, P], Generator[T, None, None]]:
    @functools.wraps(method)
    def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        items = method(self, *args, **kwargs)
        try:
            with suppress(StopAsyncIteration):
                while True:
                    yield run_blocking(items.asend(None))
        finally:
            run_blocking(items.aclose())

    return run
