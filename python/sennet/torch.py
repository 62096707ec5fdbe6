"""What sennet offers PyTorch alone. Importing this module does not import PyTorch."""

from typing import Any

from . import _core
from ._outline import map_leaves
from ._region import Region
from ._tree import CARRIER, kind_of

__all__ = ["Region", "tensors"]


def tensors(items: Any, *, guard: bool = True) -> Any:
    """Gives the tree of a parcel, an attachment or a frame, or a branch of one, with tensors for its arrays.

    Each tensor is as from Buffer.torch(), so one of read-only memory refuses to be written, unless `guard` is false.
    """
    tree = items.tree() if kind_of(type(items)) is CARRIER else items
    return map_leaves(tree, _core.Buffer, _core.TensorMaker(guard).tensor)
