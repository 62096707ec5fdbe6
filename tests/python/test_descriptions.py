"""What a producer says about its frames, and what an observer learns."""

import os

import numpy as np
import pytest
from support import PATIENCE, channel, pattern

import sennet
from sennet import Description


@pytest.mark.parametrize(
    "frames, given, expected",
    [
        ({"shape": (2, 3), "dtype": np.int32}, None, Description(shape=(2, 3), dtype="int32")),
        ({"like": pattern(0, 5)}, Description("text/plain", "é"), Description("text/plain", b"\xc3\xa9", 5, "int32")),
        ({"shape": 6}, Description(shape=[2, 3]), Description(shape=(2, 3), dtype="uint8")),
        ({"shape": 8}, Description(shape=2, dtype=np.float32), Description(shape=(2,), dtype="float32")),
        ({"like": {"a": pattern(0, 2), "b": pattern(0, 3)}}, Description("a/b"), Description("a/b")),
        ({"like": {"step": 1}}, None, Description()),
        ({"like": sennet.Layout(64, ())}, Description(data=bytearray(65536)), Description(data=bytes(65536))),
        ({"shape": ()}, Description("x" * 255), Description("x" * 255)),
    ],
)
def test_consumers_and_observers_read_the_description(frames, given, expected):
    with channel(**frames, description=given) as (_, consumer):
        assert consumer.description == sennet.describe("frames", PATIENCE) == expected


@pytest.mark.parametrize(
    "given, error, words",
    [
        (Description(data=bytes(65537)), sennet.Limit, "65537 bytes"),
        (Description("x" * 256), sennet.Limit, "media type"),
        (Description("tëxt"), sennet.InvalidArgument, "ASCII"),
        (Description("a\0b"), sennet.InvalidArgument, "zero byte"),
        (Description(shape=(1,) * 9, dtype="uint8"), sennet.Limit, "9 dimensions"),
        (Description(shape=-1, dtype="uint8"), sennet.InvalidArgument, "not a shape"),
        (Description(shape=4), sennet.InvalidArgument, "both shape and dtype"),
        ("a camera", TypeError, "sennet.Description"),
    ],
)
def test_bad_description_is_refused(names, given, error, words):
    with pytest.raises(error, match=words):
        sennet.Producer("frames", like=sennet.Layout(4, ()), description=given)
    assert os.listdir(names) == []


def test_what_is_not_bytes_is_named():
    with pytest.raises(TypeError, match="description's data has type dict; give bytes"):
        Description("application/json", {"fx": 500})
    with sennet.Producer("frames", 4) as producer, pytest.raises(TypeError, match="user has type str; give bytes"):
        producer.send(b"1234", user="left")


def test_description_follows_a_reconnecting_consumer():
    consumer = sennet.Consumer("frames", reconnect=True)
    with pytest.raises(sennet.NotFound, match="yet to meet"):
        _ = consumer.description
    with pytest.raises(sennet.Timeout, match="no producer"):
        sennet.describe("frames")
    for size in (4, 8):
        with sennet.Producer("frames", size, keep_last=True) as producer:
            producer.send(bytes(size))
            consumer.receive(PATIENCE)
        with pytest.raises(sennet.Closed):
            consumer.receive(PATIENCE)
        assert consumer.description.shape == (size,)


def test_statistics_tell_who_holds_the_producer_back():
    with channel(4, slots=1) as (producer, consumer):
        producer.send(b"1234")
        frame = consumer.receive(PATIENCE)
        stats = sennet.observe("frames", PATIENCE)
        assert stats == producer.stats() and stats.full and stats.device_bytes >= 4 and not stats.queue
        (one,) = stats.consumers
        assert (frame.deliveries, one.worker, one.blocking, one.received, one.redelivered) == (1, False, True, 1, 0)
        assert one.age_ns > 0
