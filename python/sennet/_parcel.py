"""Parcels: arrays, events and bytes handed to another process, over a socket or through multiprocessing."""

import json
import socket
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from multiprocessing import reduction
from typing import Any, Protocol

from . import _core
from ._arrays import Array, by_name
from ._core import Buffer, Device, Event, ParcelCore, RawParcel
from ._errors import BadHandle, BadMessage, Unsupported
from ._layout import bounds, pack
from ._pickling import Ticket, confirm, issue_ticket

# The item that gives each buffer's type and shape.
ARRAYS = "sennet.arrays"
ARRAYS_VERSION = 1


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


def _copied(arrays: dict[str, Array], device: Device | int | None) -> dict[str, Buffer]:
    layout = pack({name: array.part for name, array in arrays.items()})
    whole = Buffer(layout.size, device=device)
    buffers = {part.name: whole.view(part.shape, part.dtype, part.offset) for part in layout.parts}
    for name, buffer in buffers.items():
        _core.copy_into(buffer, arrays[name])
    return buffers


def _as_buffers(
    items: dict[str, Any], copy: bool | None, device: Device | int | None
) -> tuple[dict[str, Buffer], list[str]]:
    """Gives a buffer for each array, and the names of those shared in place that their owners marked read-only."""
    buffers = {name: item for name, item in items.items() if isinstance(item, Buffer) and not copy}
    arrays = {name: _core.read_array(item, device) for name, item in items.items() if name not in buffers}
    buffers |= {} if copy else _in_place(arrays)
    rest = {name: array for name, array in arrays.items() if name not in buffers}
    if not copy and (on_host := [name for name, array in rest.items() if 0 not in array.part.shape]):
        why = f"{on_host[0]!r} is in host memory, which cannot be shared in place"
        if copy is False:
            raise Unsupported(f"{why}; move it to the GPU, make it from a sennet.Buffer, or allow a copy")
        warnings.warn(f"{why}, so later changes will not show; pass copy=True to accept that", RuntimeWarning, 3)
    read_only_names = [name for name in buffers if arrays.get(name, buffers[name]).read_only]
    return buffers | (_copied(rest, device) if rest else {}), read_only_names


class Parcel(ParcelCore, Mapping[str, Any]):
    """Named arrays, events and bytes. Taking an array out gives a Buffer of the same memory, in any process.

    Arrays in device memory are shared in place, after their queued work, and stay alive while any process holds them.
    `copy=True` packs a snapshot into one new allocation on `device` instead, which outlives this process and can be
    `read_only`. Arrays in host memory can only be copied: by default with a warning, and with `copy=False` not at all.
    """

    def __init__(
        self,
        items: Mapping[str, Any],
        *,
        copy: bool | None = None,
        read_only: bool = False,
        device: Device | int | None = None,
    ) -> None:
        named = by_name(items)
        arrays = {name: item for name, item in named.items() if not isinstance(item, bytes | Event)}
        buffers, read_only_names = _as_buffers(arrays, copy, device)
        raw, described = RawParcel.create(), {}
        for name, item in named.items():
            if isinstance(item, bytes):
                raw.put_bytes(name, item)
            elif isinstance(item, Event):
                raw.put_event(name, item)
            else:
                try:
                    part = raw.put_buffer(name, buffers[name], read_only)
                except Unsupported as error:
                    raise Unsupported(f"{error}; or give Parcel copy=True for {name!r}") from None
                described[name] = (part.shape, part.dtype, part.offset, part.strides)
        _core.synchronize_all(buffers.values())
        if described:
            raw.put_bytes(
                ARRAYS,
                json.dumps({"version": ARRAYS_VERSION, "arrays": described, "read_only": read_only_names}).encode(),
            )
        self._adopt(raw)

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

    @classmethod
    def _from_raw(cls, raw: RawParcel) -> "Parcel":
        return cls.__new__(cls)._adopt(raw)

    def _adopt(self, raw: RawParcel) -> "Parcel":
        self._raw: RawParcel | None = raw
        self._indices = {name: index for index, name in enumerate(raw.names())}
        self._arrays: dict[str, Any] = {}
        self._read_only_names: set[str] = set()
        if ARRAYS in self._indices:
            try:
                described = json.loads(raw.get(self._indices.pop(ARRAYS)))
                if described["version"] != ARRAYS_VERSION:
                    raise Unsupported(f"the parcel's arrays are of version {described['version']}; update sennet")
                self._arrays = dict(described["arrays"])
                self._read_only_names = set(described.get("read_only", ()))
            except (ValueError, TypeError, KeyError, RecursionError) as error:
                raise BadMessage(f"the parcel's {ARRAYS!r} is malformed: {error!r}") from None
        return self

    def _open(self) -> RawParcel:
        if (raw := self._raw) is None:
            raise BadHandle("the parcel has been closed")
        return raw

    def __getitem__(self, name: str) -> Any:
        item = self._open().get(self._indices[name], name in self._read_only_names)
        if not isinstance(item, Buffer) or name not in self._arrays:
            return item
        try:
            return item.view(*self._arrays[name])
        except (ValueError, TypeError) as error:
            raise BadMessage(f"the parcel's description of {name!r} is wrong: {error}") from None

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


def _reduce_parcel(parcel: Parcel) -> tuple[Any, ...]:
    return _load_parcel, (issue_ticket(parcel._open()),)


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
