"""Finds the pictures in a frame, takes their pixels out of its bytes, and puts them back."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._elements import ITEM_SIZES
from ._layout import Layout, Part, runs

Bytes = NDArray[np.uint8]
CAPS = "application/x-gst-caps"
MAX_PICTURES = 16  # of one frame

# A viewer's encoding for each element type and number of channels.
ARRAYS = {
    ("uint8", 1): "mono8",
    ("uint8", 3): "rgb8",
    ("uint8", 4): "rgba8",
    ("uint16", 1): "mono16",
    ("float32", 1): "32FC1",
}
# For GStreamer's formats with one plane: the encoding, a pixel's size, and the range of its bytes that is shown.
PACKED = {
    "GRAY8": ("mono8", 1, range(1)),
    "GRAY16_LE": ("mono16", 2, range(2)),
    "GRAY16_BE": ("mono16", 2, range(1, -1, -1)),
    "RGB": ("rgb8", 3, range(3)),
    "BGR": ("bgr8", 3, range(3)),
    "RGBA": ("rgba8", 4, range(4)),
    "BGRA": ("bgra8", 4, range(4)),
    "ABGR": ("rgba8", 4, range(3, -1, -1)),
    "ARGB": ("bgra8", 4, range(3, -1, -1)),
    "RGBx": ("rgb8", 4, range(3)),
    "BGRx": ("bgr8", 4, range(3)),
    "xRGB": ("rgb8", 4, range(1, 4)),
    "xBGR": ("bgr8", 4, range(1, 4)),
    "YUY2": ("yuv422_yuy2", 2, range(2)),
    "UYVY": ("uyvy", 2, range(2)),
}
PLANE_COUNTS = {"NV12": 2, "NV21": 2, "I420": 3, "YV12": 3}


def copy(to: Bytes, source: Bytes) -> Bytes:
    """NumPy is slow over pixels whose few bytes are scattered, so those go one byte of every pixel at a time."""
    is_scattered = math.prod(to.shape[2:]) <= 4 and not (to[:1].flags.c_contiguous and source[:1].flags.c_contiguous)
    for index in np.ndindex(to.shape[2:] if is_scattered else ()):
        to[(..., *index)] = source[(..., *index)]
    return to


class Plane(NamedTuple):
    """A strided array of a frame's bytes, in the order in which a viewer wants them."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def of(self, frame: Bytes) -> Bytes:
        """Raises ValueError if the plane reaches outside the frame."""
        return np.ndarray(self.shape, np.uint8, frame, self.offset, self.strides)

    def dense(self, frame: Bytes) -> Bytes:
        """Gives its bytes in order, which are the frame's own if they lie that way."""
        view = self.of(frame)
        return view if view.flags.c_contiguous else copy(np.empty(self.shape, np.uint8), view)

    def lies_within(self, size: int) -> bool:
        reaches = [(count - 1) * stride for count, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(n, 0) for n in reaches), sum(max(n, 0) for n in reaches)
        return 0 < self.size <= size and 0 <= self.offset + low and self.offset + high < size


class Picture(NamedTuple):
    name: str  # its part's, or empty if it is the whole frame
    encoding: str
    planes: tuple[Plane, ...]  # The first one's shape starts with the height and the width.


def from_array(part: Part) -> Picture | None:
    axes = list(zip(part.shape, part.strides, strict=True))
    if len(axes) == 4 and part.shape[0] == 1:  # a batch of one
        del axes[0]
    if len(axes) == 2:
        axes.append((1, 0))
    if len(axes) != 3:
        return None
    if (part.dtype, axes[2][0]) not in ARRAYS:  # The channels may come first.
        axes.append(axes.pop(0))
    encoding = ARRAYS.get((part.dtype, axes[2][0]))
    if encoding is None or min(axes[0][0], axes[1][0]) < 2:
        return None
    shape, strides = zip(*axes, (ITEM_SIZES[part.dtype], 1), strict=True)
    return Picture(part.name, encoding, (Plane(part.offset, shape, strides),))


def from_video(format: str, width: int, height: int, parts: tuple[Part, ...]) -> Picture | None:
    """Each part is a plane, whose first stride is its pitch. Viewers know NV12 alone of the planar formats."""
    if len(parts) != PLANE_COUNTS.get(format, 1) or not all(part.strides for part in parts):
        return None
    offset, pitch = parts[0].offset, parts[0].strides[0]
    if format in PACKED:
        encoding, size, shown = PACKED[format]
        width -= width % 2 if format in ("YUY2", "UYVY") else 0  # Two pixels share their colour.
        plane = Plane(offset + shown.start, (height, width, len(shown)), (pitch, size, shown.step))
        return Picture("", encoding, (plane,))
    if format not in PLANE_COUNTS or parts[1].strides[0] != parts[-1].strides[0]:
        return None
    u = parts[1].offset
    v, step = (u + 1, 2) if len(parts) == 2 else (parts[2].offset, 1)
    if format in ("NV21", "YV12"):
        u, v = v, u
    luma = Plane(offset, (height - height % 2, width - width % 2), (pitch, 1))
    chroma = Plane(u, (height // 2, width // 2, 2), (parts[1].strides[0], step, v - u))
    return Picture("", "nv12", (luma, chroma))


def from_caps(caps: bytes, parts: tuple[Part, ...]) -> Picture | None:
    text = caps.decode(errors="replace")
    fields = dict(re.findall(r',\s*([\w-]+)\s*=\s*(?:\(\w+\))?\s*"?(\w+)', text))
    width, height = fields.get("width", ""), fields.get("height", "")
    if not text.startswith("video/x-raw") or not re.fullmatch(r"\d{1,9}x\d{1,9}", f"{width}x{height}"):
        return None
    return from_video(fields.get("format", ""), int(width), int(height), parts)


def from_named_planes(parts: tuple[Part, ...]) -> Picture | None:
    format = {("y", "uv"): "NV12", ("y", "u", "v"): "I420"}.get(tuple(part.name.lower() for part in parts))
    if format is None or len(parts[0].shape) != 2:
        return None
    height, width = parts[0].shape
    rows, columns = (height + 1) // 2, (width + 1) // 2
    chroma = (rows, columns * 2 if format == "NV12" else columns)
    for part, (count, length) in zip(parts, [(height, width), chroma, chroma], strict=False):
        row = runs(part.dtype, part.shape[1:], part.strides[1:])  # UV may be pairs of uint8, or uint16.
        if part.shape[:1] != (count,) or row != ((length, 1),) or part.dtype not in ("uint8", "uint16"):
            return None
    return from_video(format, width, height, parts)


@lru_cache(maxsize=64)
def find(layout: Layout, caps: bytes | None) -> tuple[Picture, ...]:
    if caps is not None:
        found = [from_caps(caps, layout.parts)]
    elif video := from_named_planes(layout.parts):
        found = [video]
    else:
        found = [from_array(part) for part in layout.parts]
    pictures: list[Picture] = []
    room = layout.size  # Parts may share their bytes, which are not to be stored twice.
    for picture in filter(None, found):
        size = sum(plane.size for plane in picture.planes)
        if size <= room and all(plane.lies_within(layout.size) for plane in picture.planes):
            pictures.append(picture)
            room -= size
    return tuple(pictures[:MAX_PICTURES])


@lru_cache(maxsize=8)
def outside(size: int, planes: tuple[Plane, ...]) -> slice | NDArray[np.bool_]:
    """Gives an index for the bytes of a frame that are in no plane."""
    if not planes:
        return slice(None)
    mask = np.ones(size, np.uint8)
    for plane in planes:
        plane.of(mask)[...] = 0
    first, count = int(mask.argmax()), int(np.count_nonzero(mask))
    step = int(mask[first + 1 :].argmax()) + 1 if count > 1 else 1
    evenly = slice(first, first + count * step, step)  # A slice is much quicker than a mask.
    return evenly if np.count_nonzero(mask[evenly]) == count else mask.view(np.bool_)


def assemble(size: int, planes: tuple[Plane, ...], pixels: bytes, rest: bytes) -> Bytes:
    """Makes a frame from the pixels of its planes and its other bytes."""
    counts = [plane.size for plane in planes]
    if sum(counts) != len(pixels) or not len(rest) <= size <= len(pixels) + len(rest):
        raise ValueError(f"a frame of {size} bytes has {len(pixels)} in its pictures, and {len(rest)} others")
    if not planes:
        return np.frombuffer(rest, np.uint8)
    frame, start = np.empty(size, np.uint8), 0
    frame[outside(size, planes)] = np.frombuffer(rest, np.uint8)
    for plane, count in zip(planes, counts, strict=True):
        copy(plane.of(frame), np.frombuffer(pixels, np.uint8, count, start).reshape(plane.shape))
        start += count
    return frame
