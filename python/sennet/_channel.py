"""A channel's statistics. The fields that have a default are unknown to a producer of release 0.1.0."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ConsumerStats:
    """The fields of sn_consumer_stats and sn_consumer_details."""

    process: int
    latest: bool
    writable: bool
    lag: int
    held: int
    missed: int
    worker: bool = False
    blocking: bool = False
    received: int = 0
    redelivered: int = 0
    age_ns: int = 0


@dataclass(frozen=True)
class ChannelStats:
    """The fields of sn_channel_stats."""

    process: int
    frame_size: int
    slots: int
    max_parts: int
    max_user_size: int
    published: int
    consumers: list[ConsumerStats]
    device_bytes: int = 0
    full: bool = False
    queue: bool = False
    waiting: int = 0
    finished: int = 0
    dropped: int = 0
    redelivered: int = 0
