"""What sennet offers PyTorch alone. Importing this module does not import PyTorch."""

from collections.abc import Mapping
from typing import Any

from . import _core

__all__ = ["tensors"]


def tensors(items: Mapping[str, Any] | _core.Frame, *, guard: bool = True) -> dict[str, Any]:
    """Gives a parcel, an attachment or a frame as a dict of tensors, with no copy. Bytes and events stay as they are.

    Each tensor is as from Buffer.torch(), so one of read-only memory refuses to be written, unless `guard` is false.
    """
    maker = _core.TensorMaker(guard)
    return {name: maker.tensor(item) if isinstance(item, _core.Buffer) else item for name, item in items.items()}
