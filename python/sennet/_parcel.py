"""Parcels: arrays, events and bytes handed to another process, over a socket or through multiprocessing."""

import os
import socket
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from multiprocessing import reduction
from typing import Any, Protocol

from . import _core, _tree
from ._arrays import Array
from ._core import Buffer, Device, Event, ParcelCore, RawParcel
from ._errors import BadHandle, InvalidArgument, Unsupported
from ._layout import bounds
from ._outline import Outline
from ._pickling import Ticket, confirm, issue_ticket
from ._placement import plan_parcel
from ._tree import DESCRIPTION, Flat, at_path, spell

_OWN_PREFIX = "sennet."  # of the library's own metadata


def _in_place(arrays: dict[str, Array]) -> dict[str, Buffer]:
    """Wraps the arrays that are in device memory. Each allocation is wrapped once, so a receiver maps it once."""
    groups: dict[tuple[Device, int], dict[str, Array]] = defaultdict(dict)
    for name, array in arrays.items():
        if 0 in array.part.shape or array.is_copy:
            continue
        if place := _core.allocation_at(bounds(array.part)[0]):
            groups[place][name] = array
    buffers = {}
    for (device, _), group in groups.items():
        lows, highs = zip(*(bounds(array.part) for array in group.values()), strict=True)
        low = min(lows)
        whole = _core.wrap(device, low, max(highs) - low, group, {array.stream for array in group.values()})
        for name, (part, *_) in group.items():
            buffers[name] = whole.view(part.shape, part.dtype, part.offset - low, part.strides)
    return buffers


def _copied(
    flat: Flat, arrays: dict[str, Array], device: Device | int | None, any_order: bool = True
) -> dict[str, Buffer]:
    """Packs copies, which keep their overlaps, and the order of their dimensions as plan_parcel says."""
    if device is None:
        device = next((array.gpu for array in arrays.values() if array.gpu is not None), None)
    blocks, buffers = plan_parcel(arrays, any_order), dict[str, Buffer]()
    for block, memory in zip(blocks, _core.create_packed([block.size for block in blocks], device), strict=True):
        parts = {*block.parts.values(), *(part for part, _ in block.copies)}
        views = {part: memory.view(part.shape, part.dtype, part.offset, part.strides) for part in parts}
        buffers |= {name: views[part] for name, part in block.parts.items()}
        try:
            for part, array in block.copies:
                _core.copy_into(views[part], array)
        except InvalidArgument as error:
            raise at_path(error, flat.path(next(iter(block.parts)))) from None
    return buffers


def _object_to_copy(flat: Flat, name: str, array: Array, refuses: bool) -> None:
    """Raises or warns of an array that was to be shared in place, and can only be copied."""
    if array.is_copy:
        why, remedy = "is a lazy tensor, such as a conjugate view", "clone() it"
    else:
        why, remedy = "is in host memory", "move it to the GPU, make it from a sennet.Buffer"
    why = f"{spell(flat.path(name)) if flat.description else repr(name)} {why}, which cannot be shared in place"
    if refuses:
        raise Unsupported(f"{why}; {remedy}, or allow a copy")
    warnings.warn(f"{why}, so later changes will not show; pass copy=True to accept that", RuntimeWarning, 4)


def _check_container(items: Any) -> None:
    """Only a frame can be one array without a name."""
    if _tree.kind_of(type(items)) is not _tree.MAPPING:
        remedy = "give its state_dict()" if hasattr(items, "state_dict") else "give a dict, such as {'name': array}"
        raise TypeError(f"{type(items).__name__!r} is not a dict, list or tuple; arrays need names, so {remedy}")


def pack(
    items: Any,
    metadata: Mapping[str, str] | None,
    *,
    copy: bool | None,
    read_only: bool = False,
    device: Device | int | None = None,
    route: _tree.Route = _tree.PARCEL,
    warns: bool = False,
    any_order: bool = True,
) -> RawParcel:
    """Makes the C parcel for a tree, with the options of Parcel."""
    flat = _tree.flatten(items, route)
    named = flat.leaves
    if flat.description is None and metadata and DESCRIPTION in metadata:
        Outline(metadata[DESCRIPTION], named)  # A description that does not fit would keep every reader out.
    if "" in named:
        _check_container(items)
    tensors = {name: item for name, item in named.items() if not isinstance(item, bytes | Event)}
    shared = {name: item for name, item in tensors.items() if isinstance(item, Buffer) and not copy}
    arrays = _core.read_arrays(flat, {name: item for name, item in tensors.items() if name not in shared}, device)
    shared |= {} if copy else _in_place(arrays)
    rest = {name: array for name, array in arrays.items() if name not in shared}
    to_copy = next((name for name, array in rest.items() if 0 not in array.part.shape), None)
    if not copy and to_copy is not None and (warns or copy is False):
        _object_to_copy(flat, to_copy, rest[to_copy], refuses=copy is False)
    buffers = shared | (_copied(flat, rest, device, any_order) if rest else {})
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
                where = spell(flat.path(name)) if flat.description else repr(name)
                raise Unsupported(f"{error}; or give Parcel copy=True for {where}") from None
    described = {} if flat.description is None else {DESCRIPTION: flat.description}
    for key, value in {**(metadata or {}), **described}.items():
        raw.put_metadata(key, value)
    _core.synchronize_all(buffers.values())
    return raw


class Parcel(ParcelCore, Mapping[Any, Any]):
    """A tree of arrays, events and plain values. Taking an array out gives a Buffer of the same memory, in any process.

    Arrays in device memory are shared in place, after their queued work, and stay alive while any process holds them.
    `copy=True` packs a snapshot into new memory on `device` instead, which outlives this process and can be
    `read_only`. Arrays in host memory can only be copied: by default with a warning, and with `copy=False` not at all.

    `version` is the version of a parcel that came from a store, and otherwise None.
    """

    version: int | None = None

    def __init__(
        self,
        items: object,
        *,
        copy: bool | None = None,
        read_only: bool = False,
        device: Device | int | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        # Programs that were written for release 0.1.0 may count on a transposed array's copy being dense.
        self._adopt(pack(items, metadata, copy=copy, read_only=read_only, device=device, warns=True, any_order=False))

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
        description = self._metadata.pop(DESCRIPTION, None)
        self._outline = None if description is None else Outline(description, self._indices)
        self._keys = self._indices if self._outline is None else self._outline.children

    def _open(self) -> RawParcel:
        if (raw := self._raw) is None:
            raise BadHandle("the parcel has been closed")
        return raw

    def _with_metadata(self, metadata: Mapping[str, str] | None) -> RawParcel:
        """Gives a C parcel of the same memory, with these pairs added."""
        return pack(self, {**self._metadata, **metadata}, copy=None) if metadata else self._open()

    def _is_one_array(self) -> bool:
        return False

    def _leaf(self, name: str) -> Any:
        return self._open().get(self._indices[name])

    def tree(self) -> Any:
        """Gives the containers that went in, with a Buffer for each array."""
        get = self._open().get
        if self._outline is None:
            return {name: get(index) for name, index in self._indices.items()}
        return self._outline.whole(self._leaf)

    def __getitem__(self, key: Any) -> Any:
        """The keys are those of the outermost container, or its indices if it is a list or a tuple."""
        self._open()
        return self._leaf(key) if self._outline is None else self._outline.child(key, self._leaf)

    def get_event(self, name: str, *, allow_record: bool = False, allow_stream_wait: bool = False) -> Event:
        """As parcel[name], for an event that this process also wants to record, or to make its streams wait for.

        A nested event goes by its flat name, such as "events.0".

        If the process that records an event dies first, a stream that waits for it never runs again.
        """
        return self._open().get_event(self._indices[name], allow_record, allow_stream_wait)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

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
        if not items._open().bytes_items():  # A file has room for bytes only in the description.
            return items._with_metadata(metadata)
        metadata = {**items._metadata, **(metadata or {})}
    try:
        return pack(items, metadata, copy=None, route=_tree.FILE)
    except Unsupported:
        return pack(items, metadata, copy=True, route=_tree.FILE)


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
