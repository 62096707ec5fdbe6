"""What a producer says once about all of its frames."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass

from ._errors import InvalidArgument
from ._layout import Layout, Shape, dtype_name, new_part
from ._tree import DESCRIPTION as TREE_PART


def as_bytes(given: bytes | bytearray | memoryview, what: str) -> bytes:
    try:
        return memoryview(given).tobytes()
    except TypeError:
        raise TypeError(f"{what} has type {type(given).__name__}; give bytes, such as json.dumps(x).encode()") from None


@dataclass(frozen=True, init=False)
class Description:
    """A media type with up to 64 KiB of `data`, such as a video format or a camera's calibration. Text becomes UTF-8.

    `shape` and `dtype` are those of a frame that is one array. A producer fills them in when it knows them.
    """

    media_type: str
    data: bytes
    shape: tuple[int, ...] | None
    dtype: str | None

    def __init__(
        self,
        media_type: str = "",
        data: bytes | bytearray | memoryview | str = b"",
        shape: Shape | None = None,
        dtype: object = None,
    ) -> None:
        if not isinstance(media_type, str):
            raise TypeError(f"the media type {media_type!r} is not a string, such as 'application/json'")
        if shape is not None:
            shape = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
        vars(self).update(
            media_type=media_type,
            data=data.encode() if isinstance(data, str) else as_bytes(data, "the description's data"),
            shape=shape,
            dtype=None if dtype is None else dtype_name(dtype),
        )


def completed(given: Description | None, layout: Layout) -> Description:
    """Takes the missing shape and type from a producer's layout, if that is one array. A scalar has neither."""
    if not isinstance(given := Description() if given is None else given, Description):
        raise TypeError(f"the description has type {type(given).__name__}; give a sennet.Description(media_type, data)")
    shape, dtype = given.shape, given.dtype
    if len(layout.parts) == 1 and (only := layout.parts[0]).name != TREE_PART:
        shape, dtype = only.shape if shape is None else shape, dtype or only.dtype
    if (shape is None) != (dtype is None):
        raise InvalidArgument("the frames are not one array, so give the description both shape and dtype, or neither")
    if not shape:
        return Description(given.media_type, given.data)
    return Description(given.media_type, given.data, new_part("", 0, dtype, shape).shape, dtype)
