"""Parcels: arrays, events and bytes handed to another process, over a socket or through multiprocessing."""

import os
import socket
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from multiprocessing import reduction
from typing import Any, Protocol

from . import _core
from ._arrays import Array, by_name
from ._core import Buffer, Device, Event, ParcelCore, RawParcel
from ._errors import BadHandle, Unsupported
from ._layout import bounds
from ._pickling import Ticket, confirm, issue_ticket

_OWN_PREFIX = "sennet."  # of the library's own metadata


def _in_place(arrays: dict[str, Array]) -> dict[str, Buffer]:
    """Wraps the arrays that are in device memory. Each allocation is wrapped once, so a receiver maps it once."""
    groups: dict[tuple[Device, int], dict[str, Array]] = defaultdict(dict)
    for name, array in arrays.items():
        if 0 not in array.part.shape and (place := _core.allocation_at(bounds(array.part)[0])):
            groups[place][name] = array
    buffers = {}
    for (device, _), group in groups.items():
        lows, highs = zip(*(bounds(array.part) for array in group.values()), strict=True)
        low = min(lows)
        whole = _core.wrap(device, low, max(highs) - low, group, {array.stream for array in group.values()})
        for name, (part, *_) in group.items():
            buffers[name] = whole.view(part.shape, part.dtype, part.offset - low, part.strides)
    return buffers


def _copied(arrays: dict[str, Array], device: Device | int | None, keeps_ties: bool) -> dict[str, Buffer]:
    """Packs dense copies. With `keeps_ties`, names of the very same array get one copy."""
    if device is None:
        device = next((array.gpu for array in arrays.values() if array.gpu is not None), None)
    keys = {name: array.part if keeps_ties else name for name, array in arrays.items()}
    sources = {keys[name]: array for name, array in arrays.items()}
    copies = dict(zip(sources, _core.packed_like([array.part for array in sources.values()], device), strict=True))
    for key, array in sources.items():
        _core.copy_into(copies[key], array)
    return {name: copies[key] for name, key in keys.items()}


def pack(
    items: Any,
    metadata: Mapping[str, str] | None,
    *,
    copy: bool | None,
    read_only: bool = False,
    device: Device | int | None = None,
    keeps_ties: bool = True,
    warns: bool = False,
) -> RawParcel:
    """Makes the C parcel for a dict, with the options of Parcel."""
    named = by_name(items)
    tensors = {name: item for name, item in named.items() if not isinstance(item, bytes | Event)}
    shared = {name: item for name, item in tensors.items() if isinstance(item, Buffer) and not copy}
    arrays = {name: _core.read_array(item, device) for name, item in tensors.items() if name not in shared}
    shared |= {} if copy else _in_place(arrays)
    rest = {name: array for name, array in arrays.items() if name not in shared}
    if not copy and (on_host := [name for name, array in rest.items() if 0 not in array.part.shape]):
        why = f"{on_host[0]!r} is in host memory, which cannot be shared in place"
        if copy is False:
            raise Unsupported(f"{why}; move it to the GPU, make it from a sennet.Buffer, or allow a copy")
        if warns:
            warnings.warn(f"{why}, so later changes will not show; pass copy=True to accept that", RuntimeWarning, 3)
    buffers = shared | (_copied(rest, device, keeps_ties) if rest else {})
    raw = RawParcel.create()
    for name, item in named.items():
        if isinstance(item, bytes):
            raw.put_bytes(name, item)
        elif isinstance(item, Event):
            raw.put_event(name, item)
        else:
            is_read_only = name in shared and arrays.get(name, shared[name]).read_only
            try:
                raw.put_tensor(name, buffers[name], read_only, is_read_only)
            except Unsupported as error:
                raise Unsupported(f"{error}; or give Parcel copy=True for {name!r}") from None
    for key, value in (metadata or {}).items():
        raw.put_metadata(key, value)
    _core.synchronize_all(buffers.values())
    return raw


class Parcel(ParcelCore, Mapping[str, Any]):
    """Named arrays, events and bytes. Taking an array out gives a Buffer of the same memory, in any process.

    Arrays in device memory are shared in place, after their queued work, and stay alive while any process holds them.
    `copy=True` packs a snapshot into new memory on `device` instead, which outlives this process and can be
    `read_only`. Arrays in host memory can only be copied: by default with a warning, and with `copy=False` not at all.
    """

    version: int | None = None  # of a parcel that came from a store

    def __init__(
        self,
        items: Mapping[str, Any],
        *,
        copy: bool | None = None,
        read_only: bool = False,
        device: Device | int | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        self._adopt(pack(items, metadata, copy=copy, read_only=read_only, device=device, keeps_ties=False, warns=True))

    @classmethod
    def from_c_handle(cls, handle: int, *, take: bool = False) -> "Parcel":
        """Wraps the sn_parcel with this `id`, with the items that it has. C code releases it, unless `take` is true."""
        parcel = cls._from_raw(RawParcel.from_c_handle(handle))
        if take:
            parcel._open().take()
        return parcel

    @property
    def c_handle(self) -> int:
        """The `id` of the sn_parcel. C code may use it while this object is open, and must not release it."""
        return self._open().c_handle

    @property
    def metadata(self) -> dict[str, str]:
        """The strings that describe the parcel, as in a safetensors file."""
        return {key: value for key, value in self._metadata.items() if not key.startswith(_OWN_PREFIX)}

    @classmethod
    def _from_raw(cls, raw: RawParcel, version: int | None = None) -> "Parcel":
        parcel = cls.__new__(cls)
        parcel._adopt(raw)
        parcel.version = version
        return parcel

    def _adopt(self, raw: RawParcel) -> None:
        self._raw: RawParcel | None = raw
        self._indices = raw.indices()
        self._metadata = raw.metadata()

    def _open(self) -> RawParcel:
        if (raw := self._raw) is None:
            raise BadHandle("the parcel has been closed")
        return raw

    def _with_metadata(self, metadata: Mapping[str, str] | None) -> RawParcel:
        """Gives a C parcel of the same memory, with these pairs added."""
        return pack(self, {**self._metadata, **metadata}, copy=None) if metadata else self._open()

    def __getitem__(self, name: str) -> Any:
        return self._open().get(self._indices[name])

    def get_event(self, name: str, *, allow_record: bool = False, allow_stream_wait: bool = False) -> Event:
        """As parcel[name], for an event that this process also wants to record, or to make its streams wait for.

        If the process that records an event dies first, a stream that waits for it never runs again.
        """
        return self._open().get_event(self._indices[name], allow_record, allow_stream_wait)

    def __contains__(self, name: object) -> bool:
        return name in self._indices

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    def close(self) -> None:
        """Drops the parcel. The items that were taken out of it stay valid."""
        self._raw = None

    def __enter__(self) -> "Parcel":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()


def load(
    path: str | os.PathLike[str],
    device: Device | int | None = None,
    *,
    filter: Callable[[str], object] | None = None,
    progress: Callable[[int, int], object] | None = None,
    read_only: bool = False,
) -> Parcel:
    """Reads a safetensors file, a sharded model's index or a model's folder into a few shareable allocations.

    `filter(name)` tells whether to load a tensor. `progress(done, total)` is told the bytes, and cancels by raising.
    """
    return Parcel._from_raw(_core.load(path, device, filter, progress, read_only))


def parcel_to_save(items: Any, metadata: Mapping[str, str] | None) -> RawParcel:
    """A file is written from a parcel. Arrays go into that in place if they can, which takes no more GPU memory."""
    if isinstance(items, Parcel):
        return items._with_metadata(metadata)
    if not hasattr(items, "keys"):
        raise TypeError(f"{type(items).__name__!r} is not a Parcel or a dict of arrays; a file's tensors need names")
    try:
        return pack(items, metadata, copy=None)
    except Unsupported:
        return pack(items, metadata, copy=True)


def _reduce_parcel(parcel: Parcel) -> tuple[Any, ...]:
    return _load_parcel, (issue_ticket(parcel._open()),), {"version": parcel.version}


def _load_parcel(ticket: Ticket) -> Parcel:
    with ticket.connect() as connection:
        parcel = Parcel.receive(connection)
        confirm(connection)
        return parcel


class _SharedDescriptor(Protocol):
    def detach(self) -> int: ...


def _rebuild_parcel(descriptor: _SharedDescriptor) -> Parcel:
    """Loads a pickle from release 0.1.0, which names this function."""
    with socket.socket(fileno=descriptor.detach()) as connection:
        return Parcel.receive(connection)


def _take_item(parcel: Parcel) -> Any:
    with parcel:
        return parcel["item"]


def _reduce_item(item: Buffer | Event) -> tuple[Any, ...]:
    return _take_item, (Parcel({"item": item}),)


reduction.register(Parcel, _reduce_parcel)
reduction.register(Buffer, _reduce_item)
reduction.register(Event, _reduce_item)
