"""The tensors of a PyTorch module, and moving them into a store. Importing this imports PyTorch."""

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import torch

from . import _core
from ._core import Buffer, Device
from ._errors import OutOfMemory, Unsupported
from ._layout import ALIGNMENT
from ._parcel import Parcel, _copied
from ._placement import Block, plan_parcel
from ._tree import Flat, Path

if TYPE_CHECKING:
    from ._store import Store

ATTRIBUTE = ":attribute"  # ends the stored name of a tensor that is neither a parameter nor a buffer
_ALLOCATION_SIZE = 1 << 30  # as in sn_buffer_create_packed


class Slot(NamedTuple):
    """A place where a module keeps a tensor. Tied slots have the same tensor."""

    name: str  # in a parcel
    kind: Literal["parameter", "buffer", "non-persistent buffer", "attribute"]
    table: dict[str, Any]
    key: str  # in the table
    tensor: torch.Tensor


def prefixed_modules(module: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
    for path, owner in module.named_modules(remove_duplicate=False):
        yield f"{path}." if path else "", owner


def deriving_hooks(owner: torch.nn.Module) -> dict[str, Callable[..., Any]]:
    """Gives the hooks of weight_norm, spectral_norm and prune, by the attribute that each computes before a call."""
    hooks = [hook for hook in owner._forward_pre_hooks.values() if type(hook).__module__.startswith("torch.nn.utils.")]
    return {getattr(hook, "name", getattr(hook, "_tensor_name", "")): hook for hook in hooks}


def slots_of(module: torch.nn.Module) -> list[Slot]:
    """Lists what state_dict has, in its order, then the other buffers, and then the attributes."""
    saved, unsaved, attributes = [], [], []
    for prefix, owner in prefixed_modules(module):
        if isinstance(owner, torch.jit.ScriptModule):
            raise Unsupported(f"{prefix[:-1] or 'the module'} is TorchScript; use the module that it was made from")
        for key, tensor in owner._parameters.items():
            if tensor is not None:
                saved.append(Slot(prefix + key, "parameter", owner._parameters, key, tensor))
        for key, buffer in owner._buffers.items():
            if buffer is not None and key in owner._non_persistent_buffers_set:
                unsaved.append(Slot(prefix + key, "non-persistent buffer", owner._buffers, key, buffer))
            elif buffer is not None:
                saved.append(Slot(prefix + key, "buffer", owner._buffers, key, buffer))
        for key, value in vars(owner).items():
            if isinstance(value, torch.ScriptObject):
                raise Unsupported(f"{prefix + key!r} hides its tensors, as packed quantized weights do; dequantize it")
            if isinstance(value, torch.Tensor) and key not in deriving_hooks(owner):
                attributes.append(Slot(prefix + key + ATTRIBUTE, "attribute", vars(owner), key, value))
    return saved + unsaved + attributes


def tensors_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Gives what stands for a module in a parcel. An attribute with a grad_fn is only left over from a call."""
    return {slot.name: slot.tensor for slot in slots_of(module) if slot.kind != "attribute" or slot.tensor.is_leaf}


_Mapper = Callable[[Path, torch.Tensor], torch.Tensor]


def _mapped(node: Any, function: _Mapper, path: Path, ancestors: tuple[int, ...]) -> Any:
    if type(node) not in (list, tuple, dict) or id(node) in ancestors:
        return function(path, node) if ancestors and isinstance(node, torch.Tensor) else node
    old = node if type(node) is dict else dict(enumerate(node))
    new = {key: _mapped(item, function, (*path, key), (*ancestors, id(node))) for key, item in old.items()}
    if all(map(operator.is_, old.values(), new.values())):
        return node
    return new if type(node) is dict else type(node)(new.values())


def map_contained(module: torch.nn.Module, function: _Mapper) -> None:
    """Puts what `function` gives in place of each tensor in the attributes that are plain lists, tuples and dicts."""
    for prefix, owner in prefixed_modules(module):
        for key, value in vars(owner).items():
            if key not in ("_parameters", "_buffers", "_modules"):
                vars(owner)[key] = _mapped(value, function, (prefix + key,), ())


def replace_tensors(module: torch.nn.Module, changes: list[tuple[Slot, torch.Tensor]]) -> None:
    """Fills the slots, and the containers that have their tensors too, such as an RNN's list of its weights."""
    by_id = {id(slot.tensor): tensor for slot, tensor in changes}
    for slot, tensor in changes:
        slot.table[slot.key] = tensor
    map_contained(module, lambda _, tensor: by_id.get(id(tensor), tensor))


def stand_in(slot: Slot, tensor: torch.Tensor) -> torch.Tensor:
    """Fits a tensor to the slot. A parameter keeps its requires_grad, on which the choice of kernels depends."""
    if slot.kind != "parameter":
        return tensor
    parameter = torch.nn.Parameter(tensor, slot.tensor.requires_grad)
    vars(parameter).update(vars(slot.tensor))
    return parameter


def _names_by_allocation(blocks: list[Block]) -> list[list[str]]:
    """Splits where packing all the blocks at once would, so that a later put has the same layout."""
    batches: list[list[str]] = [[]]
    end = 0
    for block in blocks:
        if block.size:
            start = -(-end // ALIGNMENT) * ALIGNMENT
            if end and start + block.size > _ALLOCATION_SIZE:
                batches.append([])
                start = 0
            end = start + block.size
        batches[-1 if block.size else 0] += block.parts  # An empty tensor lies in the first allocation.
    return batches


class _Move:
    """Copies a module to shared memory, one allocation at a time, so that the GPU needs no room for two copies.

    A tensor on the GPU is pointed at its copy, which frees its own memory. So the module is whole at every step.
    """

    def __init__(self, module: torch.nn.Module, device: Device | int | None) -> None:
        self.module, self.tensors = module, tensors_of(module)
        arrays = _core.read_arrays(Flat(self.tensors), self.tensors, device)
        gpus = (array.gpu for array in arrays.values() if array.gpu is not None)
        self.device = next(gpus, None) if device is None else device
        self.batches = _names_by_allocation(plan_parcel(arrays))
        self.on_gpu = {  # and still to be moved. An attribute may be a constant that others use, so it is only copied.
            name: self.tensors[name]
            for name, (part, *_) in arrays.items()
            if 0 not in part.shape and not name.endswith(ATTRIBUTE) and _core.allocation_at(part.offset)
        }
        self.moved: list[torch.Tensor] = []
        self.evicted: list[torch.Tensor] = []

    def run(self) -> Parcel:
        buffers: dict[str, Buffer] = {}
        try:
            for names in self.batches:
                buffers |= self._move(names)
        except OutOfMemory as error:
            evicted = len({*map(id, self.evicted)} - {*map(id, self.moved)})
            where = f", but {evicted} of its tensors have left the GPU for the CPU" if evicted else ""
            raise OutOfMemory(f"{error}; nothing was stored, and the module has all its values{where}") from None
        return Parcel({name: buffers[name] for name in self.tensors})

    def _move(self, names: list[str]) -> dict[str, Buffer]:
        try:
            copies = self._copy(names)
        except OutOfMemory:
            if not self.on_gpu:
                raise
            copies = {}
        if names and not copies:  # This is outside the handler, whose traceback holds the tensors' memory.
            self._evict()
            copies = self._copy(names)
        for name in names:
            if (tensor := self.on_gpu.pop(name, None)) is not None:
                tensor.data = copies[name].torch()
                self.moved.append(tensor)
        return copies

    def _copy(self, names: list[str]) -> dict[str, Buffer]:
        torch.cuda.empty_cache()
        flat = Flat({name: self.tensors[name] for name in names})
        copies = _copied(flat, _core.read_arrays(flat, flat.leaves, self.device), self.device)
        _core.synchronize_all(copies.values())
        return copies

    def _evict(self) -> None:
        """Takes the rest through host memory. PyTorch frees a segment only whole, and one may hold the entire model."""
        copies: dict[tuple[int, int], torch.UntypedStorage] = {}
        for tensor in {id(tensor): tensor for tensor in self.on_gpu.values()}.values():
            storage = tensor.untyped_storage()
            if (key := (storage.data_ptr(), storage.nbytes())) not in copies:
                copies[key] = torch.UntypedStorage(storage.nbytes(), device="cpu").copy_(storage)
            on_host = torch.empty(0, dtype=tensor.dtype, device="cpu")
            tensor.data = on_host.set_(copies[key], tensor.storage_offset(), tensor.shape, tensor.stride())
            self.evicted.append(tensor)
        self.on_gpu.clear()

    def finish(self) -> None:
        """Leaves the module on the meta device, and no way to write to what is now the store's memory."""
        slots = [slot for slot in slots_of(self.module) if slot.name in self.tensors]
        empty = {
            id(slot.tensor): stand_in(slot, torch.empty(slot.tensor.shape, dtype=slot.tensor.dtype, device="meta"))
            for slot in slots
        }
        replace_tensors(self.module, [(slot, empty[id(slot.tensor)]) for slot in slots])
        for tensor in self.moved:
            tensor.data = tensor.new_empty(0)


def get_or_move(
    store: "Store", key: str, make: Callable[[], Any], device: Device | int | None, timeout: float | None
) -> Parcel:
    """As get_or_make, but the module that is made gives its tensors up."""
    moves: list[_Move] = []

    def make_parcel() -> Parcel:
        if not isinstance(made := make(), torch.nn.Module):
            raise TypeError(f"make returned {type(made).__name__}; it must give a torch.nn.Module with its weights")
        moves.append(_Move(made, device))
        return moves[-1].run()

    parcel = store.get_or_make(key, make_parcel, timeout=timeout)
    while moves:
        moves.pop().finish()
        torch.cuda.empty_cache()
    return parcel
