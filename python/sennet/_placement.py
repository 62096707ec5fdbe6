"""Where the copies of arrays go, so that names which shared memory still share it."""

import itertools
import os
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from ._arrays import Array
from ._elements import ITEM_SIZES, dense_strides
from ._layout import ALIGNMENT, Layout, Part, bounds, memory_order, permuted, runs, size_of

_SEARCH_STEPS = 20_000  # for a shared byte among one set of interleaved arrays


class Block(NamedTuple):
    """New memory for one array, or for several that overlap. The parts' offsets count from its start."""

    size: int
    parts: dict[str, Part]
    copies: list[tuple[Part, Array]]  # which fill it, in this order


class _Tied(NamedTuple):
    """An array, with all of its names."""

    array: Array
    names: list[str]


@lru_cache(maxsize=1024)
def _compact_strides(part: Part) -> tuple[int, ...]:
    """Gives strides with no gaps that keep the order of the dimensions in memory, such as channels_last."""
    if 0 in part.shape or any(stride == 0 and count > 1 for count, stride in zip(*part[3:], strict=True)):
        return dense_strides(part.dtype, part.shape)
    order = memory_order(part)
    turned = permuted(part, order)
    if len(runs(*turned[2:])) == 1 and min(part.strides, default=1) > 0:
        return part.strides  # PyTorch tells the format by the strides of dimensions of size 1 too.
    return tuple(stride for _, stride in sorted(zip(order, dense_strides(part.dtype, turned.shape), strict=True)))


def _is_channels_last(part: Part) -> bool:
    rank = len(part.shape)
    order = [axis for axis in memory_order(part) if part.shape[axis] > 1]
    return rank in (4, 5) and order == [axis for axis in (0, *range(2, rank), 1) if part.shape[axis] > 1]


def _block_for_one(tied: _Tied, keeps_order: bool) -> Block:
    part = tied.array.part
    strides = _compact_strides(Part("", 0, *part[2:])) if keeps_order else dense_strides(part.dtype, part.shape)
    target = Part("", 0, part.dtype, part.shape, strides)
    return Block(size_of(part), dict.fromkeys(tied.names, target), [(target, tied.array)])


def _block_for_views(views: list[_Tied]) -> Block:
    """Takes all the bytes from the first to the last, placed so that each element stays aligned."""
    lows, highs = zip(*(bounds(view.array.part) for view in views), strict=True)
    low, high = min(lows), max(highs)
    start = low - low % max(ITEM_SIZES[view.array.part.dtype] for view in views)
    parts = {name: array.part._replace(offset=array.part.offset - start) for array, names in views for name in names}
    span = Part("", low, "uint8", (high - low,), (1,))
    # Each copy runs behind the one before, so the last is behind the work of every view's stream.
    by_stream = {array.stream: array._replace(part=span) for array, _ in views}
    return Block(high - start, parts, [(span._replace(offset=low - start), array) for array in by_stream.values()])


def _can_sum_to(total: int, terms: list[tuple[int, int]], steps: Iterator[int]) -> bool:
    """Tells whether multiples of strides, each (stride, most), add up to `total`. Out of `steps`, it says yes."""
    if not terms:
        return total == 0
    (stride, most), *rest = terms
    reach = sum(stride * most for stride, most in rest)
    for count in range(max(0, -((reach - total) // stride)), min(most, total // stride) + 1):
        if next(steps, None) is None or _can_sum_to(total - count * stride, rest, steps):
            return True
    return False


def _share_a_byte(one: Part, other: Part, steps: Iterator[int]) -> bool:
    """They do if steps up from the first byte of one, and down from the last byte of the other, can meet."""
    most = {1: ITEM_SIZES[one.dtype] + ITEM_SIZES[other.dtype] - 2}
    for count, stride in zip(one.shape + other.shape, one.strides + other.strides, strict=True):
        if stride > 0:
            most[stride] = most.get(stride, 0) + count - 1
    distance = bounds(other)[1] - 1 - one.offset
    return next(steps, None) is None or _can_sum_to(distance, sorted(most.items(), reverse=True), steps)


def _can_stay_a_view(part: Part, in_frame: bool) -> bool:
    """A copy suits every framework, so an array with negative strides or unaligned elements gets its own memory."""
    size = ITEM_SIZES[part.dtype]
    if 0 in part.shape or (in_frame and part.strides and not any(part.strides)):
        return False
    return all(step >= 0 and step % size == 0 for step in (part.offset, *part.strides))


def _overlapping(arrays: list[_Tied], in_frame: bool) -> Iterator[list[_Tied]]:
    """Gives the sets of arrays that must stay views of one memory. A matrix's columns only interleave, and need not."""
    sets: list[list[_Tied]] = []
    end = (-1, 0)
    places = {i: (-1 if array.gpu is None else array.gpu, array.part.offset) for i, (array, _) in enumerate(arrays)}
    for i in sorted(places, key=places.__getitem__):
        if _can_stay_a_view(part := arrays[i].array.part, in_frame):
            if places[i] >= end:
                sets.append([])
            sets[-1].append(arrays[i])
            end = max(end, (places[i][0], bounds(part)[1]))
    for views in (views for views in sets if len(views) > 1):
        steps = iter(range(_SEARCH_STEPS))
        if any(_share_a_byte(a.array.part, b.array.part, steps) for a, b in itertools.combinations(views, 2)):
            yield views


def _plan(arrays: Mapping[str, Array], keeps_strides: bool, in_frame: bool, any_order: bool = True) -> list[Block]:
    """Gives blocks in the order of `arrays`. Without `keeps_strides`, they are dense, and only ties share one."""
    distinct: dict[object, _Tied] = {}
    for name, array in arrays.items():
        key = name if 0 in array.part.shape else (array.part, array.gpu)
        distinct.setdefault(key, _Tied(array, [])).names.append(name)
    sets = _overlapping(list(distinct.values()), in_frame) if keeps_strides else ()
    set_of = {view.names[0]: views for views in sets for view in views}
    blocks: dict[int, Block] = {}
    for tied in distinct.values():
        if (views := set_of.get(tied.names[0])) is None:
            keeps_order = keeps_strides and (any_order or _is_channels_last(tied.array.part))
            blocks[id(tied)] = _block_for_one(tied, keeps_order)
        elif id(views) not in blocks:
            blocks[id(views)] = _block_for_views(views)
    return list(blocks.values())


def plan_parcel(arrays: Mapping[str, Array], any_order: bool = True) -> list[Block]:
    """Gives blocks in the order that sn_parcel_copy and sn_parcel_load pack them in, which attachments depend on.

    Without `any_order`, an array of its own keeps the order of its dimensions only if that is channels_last.
    """
    blocks = _plan(arrays, keeps_strides=True, in_frame=False, any_order=any_order)
    return sorted(blocks, key=lambda block: min(map(os.fsencode, block.parts)))


def plan_frame(arrays: Mapping[str, Array], keeps_strides: bool) -> tuple[Layout, list[tuple[str, Part, Array]]]:
    """Gives a frame's layout, and the copies that fill it, each with a name to blame."""
    parts: dict[str, Part] = {}
    copies, end = [], 0
    for block in _plan(arrays, keeps_strides, in_frame=True):
        start = -(-end // ALIGNMENT) * ALIGNMENT
        parts |= {name: Part(name, start + part.offset, *part[2:]) for name, part in block.parts.items()}
        first = next(iter(block.parts))
        copies += [(first, part._replace(offset=start + part.offset), array) for part, array in block.copies]
        end = start + block.size
    return Layout(max(end, 1), tuple(parts[name] for name in arrays)), copies
