"""A PyTorch module whose parameters are a store's memory. Importing this imports PyTorch."""

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch

from . import _core
from ._core import Device
from ._errors import BadHandle, Denied, InUse, InvalidArgument, Unsupported
from ._modules import ATTRIBUTE, Slot, deriving_hooks, map_contained, replace_tensors, slots_of, stand_in
from ._store import Attachment, Store
from ._torch import is_guarded
from ._tree import Path, spell

# This keeps each attachment for as long as its module lives, and out of the module's copies and pickles.
_attachments: "weakref.WeakKeyDictionary[torch.nn.Module, ModuleAttachment]" = weakref.WeakKeyDictionary()


def _describe(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {tuple(tensor.shape)}"


def _view(tensor: torch.Tensor) -> object:
    """Is equal for tensors that are tied."""
    return (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()) if tensor.numel() else id(tensor)


def _difference(slot: Slot, stored: torch.Tensor | None) -> str | None:
    ours = slot.tensor
    if slot.kind == "parameter" and type(ours) not in (torch.nn.Parameter, SleepingParameter):
        return f"has type {type(ours).__name__}, and only a plain Parameter can be attached"
    if stored is None:
        is_saved = slot.kind in ("parameter", "buffer")
        return "is not in the store" + ("" if is_saved else "; put the module, not its state_dict")
    if (ours.dtype, ours.shape) != (stored.dtype, stored.shape):
        remedy = "; build the module with the stored type" if ours.shape == stored.shape else ""
        return f"is {_describe(ours)} in the module, but {_describe(stored)} in the store{remedy}"
    return None


def _match(
    module: torch.nn.Module, stored: Mapping[str, torch.Tensor], key: str
) -> list[tuple[Slot, torch.Tensor | None]]:
    """Gives each slot its stored tensor, or None if it keeps its own. It raises if the two sides differ."""
    slots = slots_of(module)
    by_tie = {id(slot.tensor): stored[slot.name] for slot in slots if slot.name in stored}  # A file may omit a tie.
    matches: list[tuple[Slot, torch.Tensor | None]] = []
    faults: list[str] = []
    firsts: dict[tuple[int, str], tuple[str, torch.Tensor]] = {}
    for slot in slots:
        found = stored.get(slot.name, by_tie.get(id(slot.tensor)))
        difference = _difference(slot, found)
        may_be_absent = slot.kind == "attribute" or (slot.kind == "non-persistent buffer" and found is None)
        if difference and may_be_absent and not slot.tensor.is_meta:
            found = difference = None
        if found is not None:
            name, first = firsts.setdefault((id(slot.table), slot.key), (slot.name, found))
            if _view(first) != _view(found) and not first.equal(found):  # A file may have the tensor twice.
                difference = f"and {name!r} are in one shared submodule, but differ in the store"
        if difference:
            faults.append(f"the {slot.kind} {slot.name.removesuffix(ATTRIBUTE)!r} {difference}")
        matches.append((slot, found))
    names, ids = {slot.name for slot in slots}, {id(slot.tensor) for slot in slots}
    extra = [name for name in stored if name not in names and not name.endswith(ATTRIBUTE)]
    faults += [f"the stored tensor {name!r} is not in the module" for name in extra]

    def check(path: Path, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_meta and id(tensor) not in ids:
            remedy = "make it a buffer, or make it on a real device"
            faults.append(f"{path[0]}{spell(path[1:])} would stay on the meta device; {remedy}")
        return tensor

    map_contained(module, check)
    if faults:
        more = f" (and {len(faults) - 1} more)" if faults[1:] else ""
        if extra:
            more += "; build the module like the stored one, and store a loaded module rather than its checkpoint"
        raise InvalidArgument(f"the module does not match {key!r}, and is unchanged: {faults[0]}{more}")
    return matches


# The guard on a tensor refuses writes. These methods would instead put private memory in its place, or would change the
# buffers before they came to it.


def _attached_parameters(module: torch.nn.Module, prefix: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    named = module.named_parameters(prefix.removesuffix("."), remove_duplicate=False)
    return ((name, parameter) for name, parameter in named if is_guarded(parameter))


def _apply(module: torch.nn.Module, convert: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Is under to, half, cuda and the like. They pass if they change nothing, or if they go to the meta device."""
    for name, parameter in _attached_parameters(module):
        with torch.no_grad():
            converted = convert(parameter)
        if converted is not parameter and not converted.is_meta:
            raise Denied(
                f"{name!r} is attached to a store as {_describe(parameter)} on {parameter.device}, and converting it "
                "would make a private copy; convert the module before it is put, or convert a copy.deepcopy of it"
            )
    return type(module)._apply(module, convert, *args, **kwargs)


def _load_from_state_dict(module: torch.nn.Module, state: Mapping[str, Any], prefix: str, *args: Any) -> None:
    for name, _ in _attached_parameters(module, prefix):
        if name in state:
            raise Denied(
                f"{name!r} is attached to a store, and so is read-only; "
                "put the new weights and update the attachment, or load them into a copy.deepcopy of the module"
            )
    type(module)._load_from_state_dict(module, state, prefix, *args)


def _flatten_parameters(module: Any) -> None:
    if next(_attached_parameters(module), None) is None:
        type(module).flatten_parameters(module)


class _Override:
    """Takes the place of one module's method. It does not keep the module alive, and a copy has the usual method."""

    def __init__(self, module: torch.nn.Module, name: str, function: Callable[..., Any]) -> None:
        self.module, self.name, self.function = weakref.ref(module), name, function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(self.module(), *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (getattr(type(self.module()), self.name), self.module())


_OVERRIDES: dict[str, Callable[..., Any]] = {
    "_apply": _apply,
    "_load_from_state_dict": _load_from_state_dict,
    "flatten_parameters": _flatten_parameters,
}


class SleepingParameter(torch.nn.Parameter):
    """The class of a parameter while it has no memory. Compiled code checks the class too."""

    _DESCRIBERS = {"size", "dim", "numel", "stride", "element_size", "is_floating_point", "data_ptr"} | set(
        "shape dtype device layout ndim requires_grad grad grad_fn is_leaf is_meta is_cuda is_cpu".split()
    )

    @classmethod
    def __torch_function__(cls, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if (func.__self__.__name__ if name == "__get__" else name) not in cls._DESCRIBERS:
            raise InUse("the module's attachment is asleep, so its parameters have no memory; wake() it first")
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))


class ModuleAttachment(Attachment):
    """An attachment that a module is bound to. A move waits for all work on the GPU, and also renews the buffers."""

    def __init__(
        self, store: Store, key: str, module: torch.nn.Module, device: Device | int | None, timeout: float | None
    ) -> None:
        super().__init__(store, key, device=device, timeout=timeout)
        self._parameters: list[torch.Tensor] = []
        self._copies: list[torch.Tensor] = []  # of `_originals`, as the module's buffers and attributes
        self._originals: list[torch.Tensor] = []
        self._copied_version = self.version
        try:
            with torch.inference_mode(False), torch.no_grad():
                self._bind(module)
        except BaseException:
            self.close()
            raise
        _attachments[module] = self

    def _bind(self, module: torch.nn.Module) -> None:
        """Whatever can fail comes before the first change."""
        maker = _core.TensorMaker(True)
        stored = {name: maker.tensor(self._tensor(name)) for name in self._names}
        device = next(iter(stored.values())).device
        made: dict[object, torch.Tensor] = {}
        changes = []
        for slot, found in _match(module, stored, self.key):
            tie = (slot.kind == "parameter", id(slot.tensor) if found is None else _view(found))
            if tie not in made:
                made[tie] = self._tensor_for(slot, found, device)
            changes.append((slot, made[tie]))
        replace_tensors(module, changes)
        for owner in module.eval().modules():
            for name, function in _OVERRIDES.items():
                if hasattr(type(owner), name):
                    vars(owner)[name] = _Override(owner, name, function)
            for hook in deriving_hooks(owner).values():
                hook(owner, ())
        self._synchronize()

    def _tensor_for(self, slot: Slot, found: torch.Tensor | None, device: torch.device) -> torch.Tensor:
        if slot.kind == "attribute" and not slot.tensor.is_meta:
            device = slot.tensor.device  # Module.to leaves an attribute where it is, too.
        if found is None:
            return slot.tensor.to(device)
        if slot.kind == "parameter":
            self._parameters.append(stand_in(slot, found))
            return self._parameters[-1]
        self._originals.append(found)
        self._copies.append(found.to(device, copy=True))
        return self._copies[-1]

    def _synchronize(self) -> None:
        """Nothing tells on which streams a module or its graphs run, so this waits for all of them."""
        if _core.driver() == "cuda":
            torch.cuda.synchronize(self.device.ordinal)

    @contextmanager
    def _moving(self) -> Iterator[None]:
        """Brings the module in line with what is mapped, even if Ctrl-C comes just after the move."""
        self._synchronize()
        try:
            yield
        except Unsupported as error:
            raise Unsupported(
                f"{error}, or put a module that is built like the first, without a wrapper such as "
                "DistributedDataParallel or torch.compile"
            ) from None
        finally:
            with suppress(BadHandle):
                self._follow(self.version)

    def _follow(self, version: int | None) -> None:
        if version not in (None, self._copied_version):
            torch.clear_autocast_cache()  # It has casts of the old weights.
            if self._copies:
                with torch.no_grad():
                    torch._foreach_copy_(self._copies, self._originals)
                self._synchronize()
            self._copied_version = version
        kind = SleepingParameter if version is None else torch.nn.Parameter
        for parameter in self._parameters:
            if type(parameter) is not kind:
                parameter.__class__ = kind

    def update(self, timeout: float | None = None) -> int:
        with self._moving():
            return super().update(timeout)

    def sleep(self, timeout: float | None = None) -> None:
        with self._moving():
            super().sleep(timeout)

    def wake(self, timeout: float | None = None) -> int:
        with self._moving():
            return super().wake(timeout)
