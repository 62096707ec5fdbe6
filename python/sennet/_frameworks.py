"""What the exchange protocols leave out: which stream a framework is working on, and who owns that stream.

No framework is imported here. One that the program has not imported has no streams.
"""

import sys
from typing import Any

LEGACY_STREAM = 1


def stream_number(stream: Any) -> int:
    """Takes an integer, anything with __cuda_stream__, or a stream of an older PyTorch or CuPy."""
    if hasattr(stream, "__cuda_stream__"):
        version, number = stream.__cuda_stream__()
        if version != 0:
            raise TypeError(f"the stream speaks version {version} of __cuda_stream__, and sennet version 0")
    else:
        number = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(number, int) or number < 0:
        raise TypeError(f"{stream!r} is not a CUDA stream")
    # 2 is each thread's own default stream, which runs in order with the legacy one.
    return number if number > 2 else LEGACY_STREAM


def torch_stream(ordinal: int) -> int:
    torch = sys.modules["torch"]
    raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return (raw_stream(ordinal) if raw_stream else torch.cuda.current_stream(ordinal).cuda_stream) or LEGACY_STREAM


def current_streams(ordinal: int) -> dict[int, tuple[object, bool]]:
    """Gives the streams that this thread may use next, each with its owner and whether it is never destroyed."""
    found: dict[int, tuple[object, bool]] = {}
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        stream = torch.cuda.current_stream(ordinal)
        is_pooled = stream.stream_id != stream.cuda_stream  # An external stream's id is its address.
        found[stream_number(stream)] = (stream, is_pooled)
    if cupy := sys.modules.get("cupy"):
        stream = cupy.cuda.get_current_stream(ordinal)
        found[stream_number(stream)] = (stream, False)  # It is destroyed with its Python object.
    found[LEGACY_STREAM] = (None, True)
    return found
