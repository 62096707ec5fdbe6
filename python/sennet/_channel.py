"""Channels: named streams of frames from one process to others."""

import atexit
import math
import multiprocessing
import os
import sys
import threading
import time
import weakref
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from . import _core
from ._arrays import by_name, layout_of
from ._core import Device, Frame
from ._errors import BadHandle, Closed, Error, Interrupted, InvalidArgument, NotFound, PeerGone, Timeout
from ._layout import Shape, pack
from ._waiting import Deadline, Sleepers

Name = str | os.PathLike[str]


@dataclass(frozen=True)
class ConsumerStats:
    process: int
    latest: bool
    writable: bool
    lag: int
    held: int
    missed: int


@dataclass(frozen=True)
class ChannelStats:
    process: int
    frame_size: int
    slots: int
    max_parts: int
    max_user_size: int
    published: int
    consumers: list[ConsumerStats]


def observe(name: Name, timeout: float | None = 0) -> ChannelStats:
    """Asks a producer how it is doing, without joining or starting CUDA. The timeout is for it to start and answer."""
    deadline = Deadline(timeout)
    while True:
        try:
            stats = _core.observe(name, deadline.left())
            return ChannelStats(*stats[:6], [ConsumerStats(*one) for one in stats[6]])
        except NotFound:
            if deadline.left() == 0:
                raise Timeout(f"no producer has answered at {os.fspath(name)!r} in {timeout:g} s") from None
        time.sleep(0.01)


_producers: "weakref.WeakSet[Producer]" = weakref.WeakSet()


def _unseen_failure() -> Exception | None:
    """multiprocessing catches a worker's exception, so there an unclosed producer may stand for one."""
    if multiprocessing.parent_process():
        return RuntimeError("a worker process left its producer open; end a channel by `with` or close()")
    return None


@atexit.register
def _end_channels() -> None:
    """Python may never drop a global, and consumers would take that for a crash."""
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    for producer in list(_producers):
        producer.__exit__(None, uncaught or _unseen_failure(), None)


class Producer(_core.ProducerCore):
    """The writing end. Its frames hold a `shape` of `dtype`, or what `like` holds: an array, a dict of them, a frame or
    a Layout. Anything smaller can be sent too. The other options are those of sn_producer_options.

    An exception that leaves its `with` block reaches the consumers as PeerGone, after the frames before it.
    """

    def __init__(
        self,
        name: Name,
        shape: Shape | None = None,
        dtype: Any = "uint8",
        *,
        like: Any = None,
        device: Device | int | None = None,
        slots: int = 8,
        loans: int = 1,
        max_parts: int | None = None,
        max_user_size: int = 256,
        keep_last: bool = False,
        group: int | None = None,
    ) -> None:
        layout = layout_of(shape, dtype, like)
        max_parts = max(8, len(layout.parts)) if max_parts is None else max_parts
        if min(slots, loans, max_parts) < 1:
            raise InvalidArgument(f"slots, loans and max_parts must be 1 or more, not {slots}, {loans} and {max_parts}")
        self._sleepers = Sleepers()
        self._sending = threading.Lock()
        self._create(name, layout, device, slots, loans, max_parts, max_user_size, keep_last, group)
        _producers.add(self)

    def send(self, data: Any, *, user: bytes = b"", time_ns: int = 0, timeout: float | None = None) -> None:
        """Publishes an array, or a dict of them, at one copy. They may be changed or dropped as soon as it returns."""
        deadline = Deadline(timeout)
        arrays = {name: _core.read_array(array, self.device) for name, array in by_name(data).items()}
        if not arrays:
            raise InvalidArgument("there is no array to send")
        layout = pack({name: array.part for name, array in arrays.items()})
        if not self._sending.acquire(timeout=-1 if timeout is None else min(timeout, threading.TIMEOUT_MAX)):
            raise Timeout(f"another thread is still sending after {timeout:g} s")
        try:
            with self.loan(like=layout, timeout=deadline.left()) as loan:
                loan.user, loan.time_ns = user, time_ns
                for name, array in arrays.items():
                    _core.copy_into(loan[name], array)
        finally:
            self._sending.release()

    async def send_async(self, data: Any, *, user: bytes = b"", time_ns: int = 0, timeout: float | None = None) -> None:
        """The same, but the event loop runs while it waits for a slot."""
        await self._sleepers.retry(lambda: self.send(data, user=user, time_ns=time_ns, timeout=0), self.fileno, timeout)

    def close(self) -> None:
        """Ends the channel in good order, once the published frames have finished."""
        super().close()
        self._sleepers.wake()

    def __del__(self) -> None:
        if not sys.is_finalizing() and (failure := _unseen_failure()):
            with suppress(Error):
                self.fail(str(failure))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        orderly = (
            error is None or isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code)
        )
        if not orderly:
            with suppress(Error):
                self.fail(f"{type(error).__name__}: {error}")
        self.close()


class Consumer(_core.ConsumerCore):
    """A reading end, which waits up to `timeout` for its producer. The options are those of sn_consumer_options.

    `for` and `async for` give its frames until the producer ends in good order, and raise PeerGone if it does not.
    With `reconnect`, they go on to the next producer in either case.
    """

    def __init__(
        self,
        name: Name,
        *,
        timeout: float | None = None,
        latest: bool = False,
        max_held: int | None = None,
        writable: bool = False,
        reconnect: bool = False,
        device: Device | int | None = None,
    ) -> None:
        self._sleepers = Sleepers()
        self._ends: tuple[type[Error], ...] = (Closed, PeerGone) if reconnect else ()
        deadline = Deadline(timeout)
        while True:
            # A handshake that is given up half way can cost the first frames, so it begins only once there is a peer.
            slots = 0 if reconnect else observe(name, deadline.left()).slots
            left = deadline.left()
            patience = math.ceil(1000 * min(1, 1 if left is None else left))
            try:
                return self._open(name, slots, device, latest, max_held or 0, writable, reconnect, patience)
            except Timeout:
                if deadline.left() == 0:
                    raise

    async def receive_async(self, timeout: float | None = None) -> Frame:
        """As receive, but the event loop runs meanwhile. Cancelling it loses no frame."""
        return await self._sleepers.retry(lambda: self.receive(0), self.fileno, timeout)

    def __iter__(self) -> Iterator[Frame]:
        with suppress(Closed, Interrupted, BadHandle):
            while True:
                try:
                    yield self.receive()
                except self._ends:
                    pass

    async def __aiter__(self) -> AsyncIterator[Frame]:
        with suppress(Closed, Interrupted, BadHandle):
            while True:
                try:
                    yield await self.receive_async()
                except self._ends:
                    pass

    def close(self) -> None:
        """Leaves the channel, and ends any loop over it. Frames and arrays that you hold stay valid."""
        super().close()
        self._sleepers.wake()
