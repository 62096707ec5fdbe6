"""Where arrays lie in memory."""

import math
import operator
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ._elements import ITEM_SIZES, MAX_RANK, dense_strides, extent
from ._errors import InvalidArgument, Limit, OutOfRange
from ._tree import DESCRIPTION

Shape = int | Iterable[int]
ALIGNMENT = 256  # of the arrays in a frame, as from cudaMalloc
_TYPE_LETTERS = {"bool": "b", "int": "i", "uint": "u", "float": "f", "complex": "c"}


class Part(NamedTuple):
    """One array in a frame. The offset and the strides are in bytes, and no strides means dense."""

    name: str
    offset: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] = ()


class Layout(NamedTuple):
    """A frame's size in bytes, and the arrays in it."""

    size: int
    parts: tuple[Part, ...]


def dtype_name(dtype: Any) -> str:
    """Takes a name, or a dtype of NumPy, PyTorch, CuPy or JAX."""
    name = (dtype.__name__ if isinstance(dtype, type) else str(dtype)).removeprefix("torch.")
    if name not in ITEM_SIZES:
        raise TypeError(f"{name!r} is not one of the element types: {', '.join(ITEM_SIZES)}")
    return name


def typestr(dtype: str) -> str:
    """Spells a type as the array interfaces do. A type that they lack is spelled as plain bytes."""
    letter = "V" if dtype == "complex32" else _TYPE_LETTERS.get(dtype.rstrip("0123456789"), "V")
    return f"{'|' if ITEM_SIZES[dtype] == 1 else '<'}{letter}{ITEM_SIZES[dtype]}"


def new_part(name: str, offset: int, dtype: Any, shape: Shape, strides: Iterable[int] | None = None) -> Part:
    """Checks what a user or a peer gave, and fills in the strides."""
    extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
    if len(extents) > MAX_RANK:
        raise Limit(f"the array has {len(extents)} dimensions, and the limit is {MAX_RANK}")
    if any(not 0 <= n < 1 << 63 for n in extents):
        raise InvalidArgument(f"{extents} is not a shape")
    dtype = dtype_name(dtype)
    steps = tuple(map(operator.index, strides or ())) or dense_strides(dtype, extents)
    if len(steps) != len(extents):
        raise InvalidArgument(f"the strides {steps} do not go with the shape {extents}")
    return Part(name, operator.index(offset), dtype, extents, steps)


def size_of(part: Part) -> int:
    """Counts the bytes of an array's elements, leaving out any gaps."""
    return ITEM_SIZES[part.dtype] * math.prod(part.shape)


def bounds(part: Part) -> tuple[int, int]:
    """Gives the offsets of an array's lowest byte, and of the byte after its highest."""
    low, high = extent(part.dtype, part.shape, part.strides)
    return part.offset + low, part.offset + high


def check_within(part: Part, size: int) -> None:
    low, high = bounds(part)
    if low < 0 or high > size:
        raise OutOfRange(f"{part.dtype} {part.shape} takes bytes {low} to {high}, but the memory has {size}")


@lru_cache(maxsize=4096)
def runs(dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    """Gives the fewest (count, stride) pairs that visit an array's bytes, innermost first. A dense array has one."""
    found = [(ITEM_SIZES[dtype], 1)]
    for count, stride in zip(reversed(shape), reversed(strides), strict=True):
        inner_count, inner_stride = found[-1]
        if stride == inner_count * inner_stride:
            found[-1] = (count * inner_count, inner_stride)
        elif count != 1:
            found.append((count, stride))
    return ((0, 1),) if 0 in shape else tuple(found)


def memory_order(part: Part) -> list[int]:
    """Gives an array's dimensions from the one with the longest stride to the one with the shortest."""
    return sorted(range(len(part.shape)), key=lambda axis: -abs(part.strides[axis]))


def permuted(part: Part, order: list[int]) -> Part:
    return Part(*part[:3], tuple([part.shape[axis] for axis in order]), tuple([part.strides[axis] for axis in order]))


@lru_cache(maxsize=64)
def _pack(arrays: tuple[tuple[str, str, tuple[int, ...]], ...]) -> Layout:
    parts, end = [], 0
    for name, dtype, shape in arrays:
        parts.append(new_part(name, -(-end // ALIGNMENT) * ALIGNMENT, dtype, shape))
        end = bounds(parts[-1])[1]
    return Layout(max(end, 1), tuple(parts))


def pack(arrays: Mapping[str, Part]) -> Layout:
    """Lays arrays of these types and shapes out densely, one after another."""
    return _pack(tuple([(name, part.dtype, part.shape) for name, part in arrays.items()]))


def with_description(layout: Layout, description: bytes | None) -> Layout:
    """Adds the part that describes a tree."""
    if description is None:
        return layout
    start = -(-layout.size // ALIGNMENT) * ALIGNMENT if layout.parts else 0
    part = Part(DESCRIPTION, start, "uint8", (len(description),), (1,))
    return Layout(start + len(description), (*layout.parts, part))


def padded(description: str | None) -> bytes | None:
    """Spaces keep a frame's layout the same while the numbers in its description change."""
    return None if description is None else description.encode() + b" " * (-len(description) % 64)


def capacity_for(layout: Layout) -> int:
    """Gives a frame size that holds the same arrays in any order, and leaves a description room to grow."""
    room = sum(max(size_of(part), 4096) for part in layout.parts if part.name == DESCRIPTION)
    return room + (layout.size if len(layout.parts) < 2 else -(-layout.size // ALIGNMENT) * ALIGNMENT)
