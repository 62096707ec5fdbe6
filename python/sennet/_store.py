"""The store: parcels by key and version, which outlive every process that uses them."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, Literal

from ._core import AttachmentCore, Device, RawParcel, StoreCore
from ._errors import BadHandle, NotFound, Timeout
from ._files import TOOL
from ._outline import Outline
from ._parcel import Parcel, pack
from ._tree import MODULE, kind_of

_RIVAL_SECONDS = 2  # for a server that another process is starting at the same moment


@dataclass(frozen=True)
class StoreEntry:
    """One version of a key. `device` is a Device's `uuid`, and `holders` are process ids."""

    key: str
    version: int
    state: Literal["current", "parked", "old", "making"]
    size: int
    device: str | None
    writable: bool
    holders: tuple[int, ...]


@dataclass(frozen=True)
class StoreStats:
    """A store's totals. `process` is the server's, and `device_bytes` is what counts against `max_bytes`."""

    process: int
    key_count: int
    client_count: int
    device_bytes: int
    parked_bytes: int
    max_bytes: int | None


class Attachment(AttachmentCore, Mapping[Any, Any]):
    """A key's tensors at fixed addresses, so that the arrays made from them, and captured graphs, follow its updates.

    `key` is that key, and `device` is its GPU. Closing it leaves those arrays valid, with the version that they have.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__  # A Mapping compares values, and each lookup makes a new Buffer.

    def __init__(
        self, store: "Store", key: str, *, device: Device | int | None = None, timeout: float | None = 0
    ) -> None:
        self._names = dict.fromkeys(self._attach(store, key, device, timeout))
        self._last_read: tuple[int | None, Outline | None, dict[str, bytes]] = (None, None, {})
        self._read_tree()

    def parcel(self) -> Parcel:
        """Gives the version that is mapped, for its bytes and metadata. The parcel does not follow updates."""
        return Parcel._from_raw(*self._parcel())

    def _read_tree(self) -> tuple[Outline | None, Callable[[str], Any]]:
        """Gives the mapped version's outline and leaves. Asleep or closed, it gives those that it last read."""
        with suppress(NotFound, BadHandle):
            if self.version != self._last_read[0]:
                with self.parcel() as parcel:
                    kept = {} if parcel._outline is None else parcel._open().bytes_items()
                    self._last_read = parcel.version, parcel._outline, kept
        _, outline, kept = self._last_read
        return outline, lambda name: kept[name] if name in kept else self._tensor(name)

    def _keys(self) -> Mapping[Any, Any]:
        outline, _ = self._read_tree()
        return self._names if outline is None else outline.children

    def _is_one_array(self) -> bool:
        return False

    def tree(self) -> Any:
        """Gives the containers that went in. Their Buffers follow updates, but their plain values do not."""
        outline, leaf_named = self._read_tree()
        return {name: self._tensor(name) for name in self._names} if outline is None else outline.whole(leaf_named)

    def __getitem__(self, key: Any) -> Any:
        outline, leaf_named = self._read_tree()
        if outline is not None:
            return outline.child(key, leaf_named)
        if key not in self._names:
            raise KeyError(key)
        return self._tensor(key)

    def __contains__(self, key: object) -> bool:
        return key in self._keys()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys())

    def __len__(self) -> int:
        return len(self._keys())


def _start_server(name: str | os.PathLike[str] | None) -> str:
    """Runs the tool, which returns once its server is ready. Gives what it said if it failed."""
    import subprocess

    command = [TOOL, "store", "serve", "--detach", *([] if name is None else [f"--name={os.fsdecode(name)}"])]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    return (result.stderr.strip() or f"it exited with status {result.returncode}") if result.returncode else ""


class Store(StoreCore):
    """A connection to a store's server, which outlasts restarts of that server. Threads may share it.

    `timeout` waits for a server. `start=True` starts one if there is none, which stays after this process has exited.
    What was got from the store stays valid after it is closed.
    """

    def __init__(
        self, name: str | os.PathLike[str] | None = None, *, timeout: float | None = 0, start: bool = False
    ) -> None:
        try:
            return self._open(name, 0 if start else timeout)
        except Timeout:
            if not start:
                raise
        if not (failure := _start_server(name)):
            return self._open(name, timeout)
        try:
            self._open(name, max(timeout or 0, _RIVAL_SECONDS))
        except Timeout as error:
            raise Timeout(f"{error}; starting one failed: {failure}") from None

    @staticmethod
    def _parcel_to_put(items: Any, metadata: Mapping[str, str] | None, in_place: bool) -> tuple[RawParcel, bool]:
        """Also tells whether to store it in place. A dict is copied here, since that takes arrays in any memory."""
        if isinstance(items, Parcel):
            return items._with_metadata(metadata), in_place
        return pack(items, metadata, copy=not in_place), True

    def get(self, key: str, *, newer_than: int | None = None, timeout: float | EllipsisType | None = ...) -> Parcel:
        """Gives the key's current version, which stays whole for as long as the parcel or any array of it is held.

        A missing key is NotFound, unless a `timeout` waits for it. `newer_than` waits for a version above that one, by
        default for ever.
        """
        if isinstance(timeout, EllipsisType):
            timeout = 0 if newer_than is None else None
        return Parcel._from_raw(*self._get(key, newer_than or 0, timeout))

    async def get_async(self, key: str, *, newer_than: int | None = None, timeout: float | None = None) -> Parcel:
        """Waits for the key, or for a version above `newer_than`, while the event loop runs."""
        import asyncio

        async def get_now() -> Parcel:  # on a thread, since bringing a parked key back is a long copy
            return await asyncio.to_thread(self.get, key, newer_than=newer_than, timeout=0)

        return await self._when_newer(key, newer_than or 0, get_now, timeout)

    def get_or_make(self, key: str, make: Callable[[], Any], *, timeout: float | None = None) -> Parcel:
        """Gets the key. If it is missing, one of all the clients that ask calls `make()`, and the others wait.

        `make` gives what `put` takes. A Parcel is closed, and stored in place if it can be. If `make` raises, so does
        this call, and the next client is chosen. The time that `make` takes does not count against `timeout`.
        """

        def make_raw() -> RawParcel:
            if not isinstance(made := make(), Parcel):
                return pack(made, None, copy=True)
            with made:
                return made._open()

        return Parcel._from_raw(*self._get_or_make(key, make_raw, timeout))

    def load(
        self,
        key: str,
        path: str | os.PathLike[str],
        device: Device | int | None = None,
        *,
        filter: Callable[[str], object] | None = None,
        progress: Callable[[int, int], object] | None = None,
        timeout: float | None = None,
    ) -> Parcel:
        """get_or_make with sennet.load. It reads the files only if the key is missing or they have changed."""
        return Parcel._from_raw(*self._load(key, path, device, filter, progress, timeout))

    def attach(
        self,
        key: str,
        module: Any = None,
        *,
        make: Callable[[], Any] | None = None,
        device: Device | int | None = None,
        timeout: float | EllipsisType | None = ...,
    ) -> Attachment:
        """Gets the key at addresses of its own. An entry on another GPU than a given `device` is InUse.

        A PyTorch `module` gets the key's tensors in place of its own, and is put in eval mode. A missing key is
        NotFound, unless a `timeout` waits for it or `make` is given. Then, as in get_or_make, one client calls `make()`
        for a loaded module. That module's tensors move to the store, which leaves it on the meta device.
        """
        if isinstance(timeout, EllipsisType):
            timeout = 0 if make is None else None
        if module is None and make is None:
            return Attachment(self, key, device=device, timeout=timeout)
        if kind_of(type(module)) is not MODULE:
            raise TypeError(f"module has type {type(module).__name__}; give the torch.nn.Module to attach")
        if make is not None and (not callable(make) or kind_of(type(make)) is MODULE):
            raise TypeError(f"make has type {type(make).__name__}; give a function, such as lambda: load(path)")
        from ._attached_module import ModuleAttachment
        from ._modules import get_or_move

        with nullcontext() if make is None else get_or_move(self, key, make, device, timeout):
            return ModuleAttachment(self, key, module, device, timeout)

    def entries(self, *, timeout: float | None = None) -> list[StoreEntry]:
        """Lists each version, in order of key and then version. It does not start CUDA."""
        return [StoreEntry(*entry) for entry in self._entries(timeout)]

    def stats(self, *, timeout: float | None = None) -> StoreStats:
        """Asks the server for its totals. It does not start CUDA."""
        return StoreStats(*self._stats(timeout))
