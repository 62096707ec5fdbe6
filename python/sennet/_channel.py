"""A channel's statistics."""

import os
from dataclasses import dataclass

from . import _core


@dataclass(frozen=True)
class ConsumerStats:
    process: int
    latest: bool
    writable: bool
    lag: int
    held: int
    missed: int


@dataclass(frozen=True)
class ChannelStats:
    process: int
    frame_size: int
    slots: int
    max_parts: int
    max_user_size: int
    published: int
    consumers: list[ConsumerStats]


def observe(name: str | os.PathLike[str], timeout: float | None = 0) -> ChannelStats:
    """Asks a producer how it is doing, without joining or starting CUDA. It has `timeout` to start and to answer."""
    stats = _core.observe(name, timeout)
    return ChannelStats(*stats[:6], [ConsumerStats(*one) for one in stats[6]])
