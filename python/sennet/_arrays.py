"""Reading other libraries' arrays, by whichever protocol each speaks."""

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from . import _dlpack, _odd_tensors
from ._elements import ITEM_SIZES, dense_strides, extent
from ._frameworks import LEGACY_STREAM, stream_number, torch_stream
from ._layout import Layout, Part, Shape, dtype_name, new_part, pack, padded, typestr, with_description
from ._tree import FRAME, at_path, flatten

Extents = tuple[int, ...]
_BY_TYPESTR = {typestr(name)[1:]: name for name in ITEM_SIZES if typestr(name)[1] != "V"}


class Array(NamedTuple):
    """Another library's array."""

    part: Part  # whose offset is the address
    gpu: int | None  # None for host memory, and -1 where only the address can tell
    stream: int | None  # where the library queues the array's work, or None if the array is ready for our stream
    read_only: bool
    owner: object  # keeps the memory alive
    is_copy: bool = False  # The array was lazy, so its values had to be worked out in new memory.
    memory: object = None  # the device memory that it is in, if the array is a Buffer


def _from_capsule(capsule: object) -> Array:
    address, (kind, ordinal), dtype, shape, strides, read_only = _dlpack.read(capsule)
    if kind not in (_dlpack.CPU, _dlpack.CUDA, _dlpack.CUDA_HOST, _dlpack.CUDA_MANAGED):
        raise TypeError(f"the array is on DLPack device type {kind}, which is neither the CPU nor CUDA")
    part = Part("", address, dtype, shape, strides or dense_strides(dtype, shape))
    if kind in (_dlpack.CPU, _dlpack.CUDA_HOST):
        return Array(part, None, None, read_only, capsule)
    return Array(part, ordinal, None, read_only, capsule)


def _from_interface(array: Any, interface: dict[str, Any], gpu: int | None, stream: int | None) -> Array:
    if interface.get("mask") is not None or hasattr(array, "_mask"):
        raise TypeError("a masked array would lose its mask; send its data and its mask as two arrays")
    spelling = interface["typestr"]
    if spelling[0] == ">":
        raise TypeError("the array is big-endian; convert it to the machine's byte order")
    dtype = _BY_TYPESTR.get(spelling[1:]) or dtype_name(getattr(array, "dtype", spelling))
    address, read_only = interface["data"]
    shape = tuple(interface["shape"])
    part = Part("", address, dtype, shape, tuple(interface.get("strides") or dense_strides(dtype, shape)))
    return Array(part, gpu, stream, bool(read_only), array)


@lru_cache(maxsize=1024)
def _tensor_layout(dtype: object, shape: Any, steps: tuple[int, ...]) -> tuple[str, Extents, Extents, int]:
    """Gives the type's name, the shape, the strides in bytes, and how many bytes they span."""
    if (name := str(dtype).removeprefix("torch.")) not in ITEM_SIZES:
        raise TypeError(f"sennet has no element for {dtype}; view the tensor as a common type, such as uint8")
    strides = tuple(step * ITEM_SIZES[name] for step in steps)
    return name, tuple(shape), strides, extent(name, tuple(shape), strides)[1]


def _from_tensor(torch: Any, tensor: Any) -> Array:
    """PyTorch's DLPack would give a null or stale address for many tensors, and wrong values for lazy ones."""
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise _odd_tensors.layout_error(tensor)
    plain = tensor.detach()  # This keeps the memory, whatever is assigned to the tensor's `data`.
    if type(plain) is not torch.Tensor:  # A mode, such as FakeTensorMode, has made it.
        _odd_tensors.check_subclass(torch, type(plain))
    if not (on_gpu := plain.is_cuda) and not plain.is_cpu:
        raise _odd_tensors.device_error(plain)
    dtype, shape, strides, span = _tensor_layout(plain.dtype, plain.shape, plain.stride())
    try:
        storage = plain.untyped_storage()
        start, size = storage.data_ptr(), storage.nbytes()
    except RuntimeError:
        start = size = None
    if not start and plain._is_zerotensor():
        return _from_tensor(torch, torch.zeros(shape, dtype=plain.dtype, device=plain.device))._replace(is_copy=True)
    if start is None:
        raise _odd_tensors.no_storage_error()
    if span and (not start or plain.data_ptr() + span > start + size):
        raise _odd_tensors.freed_storage_error(size)
    if plain.is_conj() or plain.is_neg():
        return _from_tensor(torch, plain.resolve_conj().resolve_neg())._replace(is_copy=True)
    gpu = plain.get_device() if on_gpu else None
    part = Part("", plain.data_ptr(), dtype, shape, strides)
    return Array(part, gpu, None if gpu is None else torch_stream(gpu), False, plain)


def read(array: Any, our_stream: Callable[[int], int]) -> Array:
    """Describes an array. If it names no stream of its own, it is made ready for `our_stream(its GPU)`."""
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        if type(array) is torch.Tensor:
            return _from_tensor(torch, array)
        with torch._C.DisableTorchFunctionSubclass():
            if not array.is_nested:
                _odd_tensors.check_subclass(torch, type(array))
            return _from_tensor(torch, array)
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        stream = stream_number(cupy.cuda.get_current_stream(array.device.id))
        return _from_interface(array, array.__cuda_array_interface__, array.device.id, stream)
    # NumPy's DLPack leaves out bfloat16, and before 2.1 read-only arrays too.
    if (numpy := sys.modules.get("numpy")) and isinstance(array, numpy.ndarray | numpy.generic):
        array = numpy.asanyarray(array)
        return _from_interface(array, array.__array_interface__, None, None)
    if hasattr(array, "__dlpack__"):
        # The array's library orders the stream that we give behind the array's work. It must be on the same GPU.
        kind, ordinal = array.__dlpack_device__()
        order = {"stream": our_stream(ordinal)} if kind in (_dlpack.CUDA, _dlpack.CUDA_MANAGED) else {}
        try:
            return _from_capsule(array.__dlpack__(max_version=_dlpack.VERSION, **order))
        except TypeError:
            return _from_capsule(array.__dlpack__(**order))
    if interface := getattr(array, "__cuda_array_interface__", None):
        told = interface.get("stream")
        return _from_interface(array, interface, -1, None if told is None else stream_number(told))
    try:
        view = memoryview(array)
    except TypeError:
        raise TypeError(f"{type(array).__name__!r} is not an array; {_remedy_for(array)}") from None
    return _from_view(view)


def _remedy_for(thing: object) -> str:
    """Tells how to send what is neither an array nor a container."""
    if hasattr(thing, "state_dict"):
        return "give its state_dict()"
    return "convert it to one, or to a dict, list or tuple of arrays, numbers, strings and bytes"


def _from_view(view: memoryview) -> Array:
    letter = view.format.lstrip("@=<")
    kinds = {"b": "?", "u": "BHILQNc", "i": "bhilqn", "f": "efd"}
    kind = next((kind for kind, letters in kinds.items() if len(letter) == 1 and letter in letters), None)
    if kind is None:
        raise TypeError(f"sennet has no element for the buffer format {view.format!r}")
    dtype = _BY_TYPESTR[f"{kind}{view.itemsize}"]
    part = Part("", _dlpack.address_of(view), dtype, view.shape or (), view.strides or ())
    return Array(part, None, None, view.readonly, view)


def _type_and_shape(array: Any) -> Part:
    if hasattr(array, "dtype") and hasattr(array, "shape"):
        return new_part("", 0, array.dtype, array.shape)
    return read(array, lambda ordinal: LEGACY_STREAM).part


def layout_of(shape: Shape | None, dtype: Any, like: Any) -> tuple[Layout, bytes | None]:
    """Also gives the description, if `like` is a tree that needs one."""
    if (shape is None) == (like is None):
        raise TypeError("give either a shape, or an array or a dict of arrays as `like`")
    if shape is not None:
        return pack({"": new_part("", 0, dtype, shape)}), None
    if isinstance(layout := getattr(like, "layout", None), Layout):
        return layout, like._description() if hasattr(like, "_description") else None
    if isinstance(like, Layout):
        return like, None
    flat, parts = flatten(like, FRAME), {}
    for name, array in flat.leaves.items():
        try:
            parts[name] = _type_and_shape(array)
        except Exception as error:
            raise at_path(error, flat.path(name)) from None
    description = padded(flat.description)
    return with_description(pack(parts), description), description
