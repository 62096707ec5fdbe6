"""A tensor that refuses to be written, since PyTorch has none and a write to a received frame faults the device."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from ._errors import Denied

_OPERATORS = "add sub mul div truediv floordiv mod pow matmul and or xor lshift rshift".split()
_WRITERS = {"__setitem__", *(f"__i{name}__" for name in _OPERATORS)}
_COPIERS = {"__format__", "__reduce_ex__"}  # These fail on a subclass, so they get a plain copy.
_RESHAPERS = {"squeeze_", "unsqueeze_", "t_", "transpose_", "swapaxes_", "swapdims_", "detach_", "requires_grad_"}


def _guarded(value: object) -> Iterator["ReadOnlyTensor"]:
    if isinstance(value, ReadOnlyTensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _guarded(item)


def _guard_views(result: Any, storages: set[int]) -> Any:
    if type(result) in (list, tuple):
        return type(result)(_guard_views(item, storages) for item in result)
    if type(result) is torch.Tensor and result.layout == torch.strided:
        if result.untyped_storage().data_ptr() in storages:
            return result.as_subclass(ReadOnlyTensor)
    return result


class ReadOnlyTensor(torch.Tensor):
    """Its views are read-only too. Whatever is computed from it is a plain tensor."""

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        inputs = (*args, *kwargs.values())
        name = getattr(func, "__name__", "").partition(".")[0]
        in_place = name in _WRITERS or (name[-1:] == "_" and name[-2:] != "__" and name not in _RESHAPERS)
        targets = [kwargs.get("out"), inputs[0] if in_place or kwargs.get("inplace") else None]
        if list(_guarded(targets)):
            raise Denied(f"{name} would write to read-only memory; clone() the tensor, or open a writable consumer")
        with torch._C.DisableTorchFunctionSubclass():
            if name == "__deepcopy__":
                return args[0].detach().clone()
            if name in _COPIERS:
                return func(args[0].clone(), *args[1:], **kwargs)
            result = func(*args, **kwargs)
            if name in ("numpy", "__array__") and not result.flags.owndata and not args[0].is_cuda:
                result.flags.writeable = False
            storages = {tensor.untyped_storage().data_ptr() for tensor in _guarded(inputs)}
            return _guard_views(result, storages)
