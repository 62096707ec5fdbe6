"""PyTorch's tensors in memory that can sleep."""

import contextlib
import ctypes
import functools
import os
import threading
import weakref
from typing import Any, NamedTuple

from . import _core
from ._errors import InUse, InvalidArgument, OutOfMemory, Unsupported


class _Entry(NamedTuple):
    """One `with` block that a thread is in."""

    region: "Region"
    pool: Any
    context: contextlib.ExitStack
    is_captured: bool


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.entries: list[_Entry] = []

    def route(self, ordinal: int) -> None:
        """PyTorch picks the innermost pool on a device, and this makes its allocator pick the same region."""
        regions = [entry.region._memory for entry in self.entries if entry.region._ordinal == ordinal]
        _core.route_allocations(ordinal, regions[-1] if regions else None)


_this_thread = _ThisThread()


def _immortal(value: Any) -> Any:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


@functools.cache
def _allocator() -> Any:
    import torch

    plugin = torch.cuda.memory.CUDAPluggableAllocator(_core.__file__, "sennet_torch_allocate", "sennet_torch_free")
    return _immortal(plugin.allocator())


def _new_pool(ordinal: int) -> Any:
    """A MemPool's destructor aborts the process if any other pool or capture is active, as one may be whenever the
    garbage collector runs. So the object is never destroyed, and _let_go gives up its memory instead."""
    import torch

    with torch.cuda.device(ordinal):
        return _immortal(torch.cuda.MemPool(_allocator()))


def _let_go(memory: _core.RegionCore, ordinal: int, pools: list[Any], process: int) -> None:
    if os.getpid() != process:
        return
    import torch

    for pool in pools:
        torch._C._cuda_releasePool(ordinal, pool.id)
    with contextlib.suppress(InUse):
        memory.trim()


def _ordinal_of(device: Any) -> int:
    import torch

    if not torch.cuda.is_available():
        raise Unsupported("a Region holds PyTorch's CUDA tensors, but PyTorch has no GPU here")
    if _core.driver() != "cuda":
        raise Unsupported("a Region needs a GPU, but sennet is on its software device; unset SENNET_DRIVER")
    if isinstance(device, _core.Device):
        return device.ordinal
    chosen = torch.device("cuda" if device is None else device)
    if chosen.type != "cuda":
        raise InvalidArgument(f"a Region is on a GPU, not on {device!r}")
    return torch.cuda.current_device() if chosen.index is None else chosen.index


class Region:
    """Inside `with region:`, the CUDA tensors that this thread makes come from memory that can sleep and be shared.

    `device` is PyTorch's current one by default. A region can be entered any number of times, and on any thread. Its
    tensors may outlive it, and torch.cuda.empty_cache() then frees whatever no tensor is using.
    """

    def __init__(self, device: Any = None) -> None:
        self._ordinal = _ordinal_of(device)
        self._memory = _core.RegionCore(self._ordinal)
        self._lock = threading.Lock()  # guards the rest, and is held through a sleep
        self._pools: list[Any] = []
        self._idle_pools: list[Any] = []  # PyTorch lets only one block at a time use a pool.
        self._entered = 0
        finalizer: Any = weakref.finalize(self, _let_go, self._memory, self._ordinal, self._pools, os.getpid())
        finalizer.atexit = False

    @property
    def size(self) -> int:
        """The bytes of GPU memory that it takes while it is awake. That includes what PyTorch has cached in it."""
        return self._memory.size

    @property
    def host_size(self) -> int:
        """The bytes of pinned host memory that it has."""
        return self._memory.host_size

    @property
    def is_asleep(self) -> bool:
        """True from a sleep() until a wake() succeeds."""
        return self._memory.is_asleep

    def _refuse_if_asleep(self) -> None:
        if self.is_asleep:
            raise InUse("the region is asleep; wake it first")

    def __enter__(self) -> "Region":
        import torch

        self._refuse_if_asleep()  # This also refuses a forked child, in which the lock may be held for ever.
        # A graph goes on using memory that its capture has freed, so no other tensor may come from that pool.
        is_captured = torch.cuda.is_current_stream_capturing()
        with self._lock:
            self._refuse_if_asleep()
            if is_captured or not self._idle_pools:
                self._pools.append(pool := _new_pool(self._ordinal))
            else:
                pool = self._idle_pools.pop()
            context = contextlib.ExitStack()
            context.enter_context(torch.cuda.use_mem_pool(pool, self._ordinal))
            self._entered += 1
        _this_thread.entries.append(_Entry(self, pool, context, is_captured))
        _this_thread.route(self._ordinal)
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        places = [index for index, entry in enumerate(_this_thread.entries) if entry.region is self]
        if not places:
            raise InvalidArgument("a region must be left on the thread that entered it")
        entry = _this_thread.entries.pop(places[-1])
        entry.context.close()
        _this_thread.route(self._ordinal)
        with self._lock:
            self._entered -= 1
            if not entry.is_captured:
                self._idle_pools.append(entry.pool)

    def sleep(self, *, discard: bool = False) -> None:
        """Waits for the GPU's queued work, and gives the region's memory back. Use no tensor of it until wake().

        The values are copied to the host first, unless `discard` leaves them unspecified after waking. While a parcel
        or another process holds any of the memory, this raises InUse and names the holder.
        """
        import torch

        if self.is_asleep:
            return
        if torch.cuda.is_current_stream_capturing():
            raise InUse("a region cannot sleep while a graph is being captured; end the capture first")
        with self._lock:
            if self._entered:
                raise InUse("a thread is still inside `with region:`; leave that block first")
            torch.cuda.synchronize(self._ordinal)
            self._memory.sleep(discard=discard)

    def wake(self) -> None:
        """Puts memory at every address again. After OutOfMemory, the region is still asleep and can be woken later."""
        import torch

        try:
            return self._memory.wake()
        except OutOfMemory:
            torch.cuda.empty_cache()
        self._memory.wake()

    def trim(self) -> None:
        """Frees the pinned host memory that the region keeps to make its next sleep quick."""
        self._memory.trim()

    def __reduce__(self) -> Any:
        raise TypeError("a Region cannot be pickled; put its tensors into a sennet.Parcel")

    def __repr__(self) -> str:
        state = "asleep" if self.is_asleep else "awake"
        return f"<sennet.torch.Region: {self.size} bytes on device {self._ordinal}, {state}>"
