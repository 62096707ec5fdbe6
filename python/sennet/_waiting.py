"""Ways to wait that the C library does not have: in an event loop, and for a socket while yielding to Ctrl-C."""

import math
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ._errors import InvalidArgument, Timeout

T = TypeVar("T")


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and not timeout >= 0:
            raise InvalidArgument(f"the timeout is {timeout}; give seconds, or None to wait for ever")
        self._at = None if timeout is None or timeout == math.inf else time.monotonic() + timeout

    def left(self) -> float | None:
        return None if self._at is None else max(0, self._at - time.monotonic())

    def left_ms(self) -> int:
        left = self.left()
        return -1 if left is None else min(math.ceil(left * 1000), 2**31 - 1)


class Sleepers:
    """The tasks that are waiting on one end of a channel."""

    def __init__(self) -> None:
        self._wakers: set[Callable[[], object]] = set()

    def wake(self) -> None:
        for waker in list(self._wakers):
            with suppress(RuntimeError):  # Its loop has closed.
                waker()

    async def retry(self, attempt: Callable[[], T], fileno: Callable[[], int], timeout: float | None) -> T:
        import asyncio

        deadline = Deadline(timeout)
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        await asyncio.sleep(0)  # A channel that is always ready would starve the other tasks.
        fd = os.dup(fileno())  # A loop takes one reader for each number, and closing the end closes the original.

        def waker() -> object:
            return loop.call_soon_threadsafe(woken.set)

        self._wakers.add(waker)
        timer = None if (left := deadline.left()) is None else loop.call_later(left + 0.001, woken.set)
        try:
            while True:
                woken.clear()
                try:
                    return attempt()
                except Timeout as error:
                    if deadline.left() == 0:
                        raise Timeout(str(error).replace(" 0 s", f" {timeout:g} s")) from None
                loop.add_reader(fd, woken.set)
                await woken.wait()
        finally:
            self._wakers.discard(waker)
            if timer:
                timer.cancel()
            loop.remove_reader(fd)
            os.close(fd)


def on_socket(fd: int, call: Callable[[], T]) -> T:
    """Runs a transfer, which no signal can end, on a thread. Ctrl-C shuts the socket down, since half may have gone."""
    results: list[T] = []
    errors: list[Exception] = []
    finished = threading.Event()

    def run() -> None:
        try:
            results.append(call())
        except Exception as error:
            errors.append(error)
        finished.set()

    threading.Thread(target=run, name="sennet-parcel", daemon=True).start()
    try:
        finished.wait()
    except BaseException:
        with suppress(OSError), socket.socket(fileno=os.dup(fd)) as copy:
            copy.shutdown(socket.SHUT_RDWR)
            finished.wait()
        raise
    if errors:
        raise errors.pop()
    return results.pop()
