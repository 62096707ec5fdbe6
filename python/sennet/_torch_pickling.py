"""Makes multiprocessing share a tensor of sennet's memory, or refuse it. Importing this module sets that up.

PyTorch's own way would move a CPU tensor to new memory without a word, on the sender's side too, and fails on a GPU.
It still gets every other tensor.
"""

from collections.abc import Callable
from multiprocessing import reduction
from typing import Any

import torch
from torch.multiprocessing import reductions

from . import _core
from ._errors import Unsupported
from ._parcel import Parcel

_Reducer = Callable[[Any], Any]


def _shared_storage(storage: Any) -> _core.Buffer | None:
    """Gives the bytes of a storage that sennet has exported. PyTorch's own storages can be resized."""
    if storage.resizable() or not storage.nbytes():
        return None
    return _core.exported_at(storage.data_ptr(), storage.nbytes())


def _shared_tensor(tensor: Any) -> _core.Buffer | None:
    if tensor.layout is not torch.strided or tensor.is_nested or not torch._C._has_storage(tensor):
        return None
    if (whole := _shared_storage(tensor.untyped_storage())) is None:
        return None
    if tensor.is_conj() or tensor.is_neg():
        raise Unsupported("a conjugate or negated view cannot be shared; send the tensor that it views, or a clone()")
    size = tensor.element_size()
    offset = tensor.storage_offset() * size if tensor.numel() else 0
    return whole.view(tensor.shape, tensor.dtype, offset, [stride * size for stride in tensor.stride()])


def _load_tensor(parcel: Parcel, is_parameter: bool, requires_grad: bool) -> Any:
    with parcel:
        tensor = parcel["tensor"].torch()
    return torch.nn.Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)


def _tensor_reducer(otherwise: _Reducer) -> _Reducer:
    def reduce(tensor: Any) -> Any:
        if (buffer := _shared_tensor(tensor)) is None:
            return otherwise(tensor)
        try:
            parcel = Parcel({"tensor": buffer})
        except Unsupported as error:
            raise Unsupported(
                f"the tensor's memory cannot go to another process ({error.__context__ or error}); "
                "send its clone(), or let that process open the channel or the store itself"
            ) from None
        return _load_tensor, (parcel, isinstance(tensor, torch.nn.Parameter), tensor.requires_grad)

    return reduce


def _storage_reducer(otherwise: _Reducer) -> _Reducer:
    """This is also where a tensor of a subclass ends up."""

    def reduce(storage: Any) -> Any:
        if _shared_storage(storage) is not None:
            raise Unsupported(
                "sennet's memory is not shared as a storage or a subclass; send a plain tensor or a clone()"
            )
        return otherwise(storage)

    return reduce


def _register() -> None:
    earlier = dict(reduction.ForkingPickler._extra_reducers)  # type: ignore[attr-defined]
    for cls in (torch.Tensor, torch.nn.Parameter):
        reduction.register(cls, _tensor_reducer(earlier.get(cls, reductions.reduce_tensor)))
    storage = torch.UntypedStorage
    reduction.register(storage, _storage_reducer(earlier.get(storage, reductions.reduce_storage)))


_register()
