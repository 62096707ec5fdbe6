"""Buffers, streams and events, and arrays of every layout and type."""

import array
import importlib.metadata
import pickle
import random
import re

import ml_dtypes
import numpy as np
import pytest
from support import PATIENCE, channel, host, pattern

import sennet
from sennet import _core, _dlpack, _elements

PLAIN = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 complex64 complex128".split()
SMALL = ["bfloat16", *(name for name in _elements.ITEM_SIZES if name.startswith("float8") and hasattr(ml_dtypes, name))]


def test_versions_agree():
    assert sennet.__version__ == importlib.metadata.version("sennet")


@pytest.mark.parametrize("dtype", PLAIN + SMALL)
def test_every_element_type_arrives(dtype):
    sent = (pattern(1, 5, 7) % 3 + 1).astype(getattr(ml_dtypes, dtype, dtype)).T
    with channel(like=sent) as (producer, consumer):
        producer.send(sent)
        frame = consumer.receive(PATIENCE)
        assert (frame.dtype, frame.shape, frame.tobytes()) == (dtype, (7, 5), sent.tobytes())
        if dtype in PLAIN:
            assert host(frame).dtype == dtype


def test_c_measures_each_element_as_python_does():
    for dtype, size in _elements.ITEM_SIZES.items():
        with channel(3, dtype) as (producer, consumer):
            with producer.loan() as loan:
                loan.fill(1)
            assert consumer.receive(PATIENCE).tobytes() == b"\1" * 3 * size


def test_random_layouts_arrive_dense():
    chance = random.Random(1)
    with channel(1 << 20) as (producer, consumer):
        for seed in range(200):
            shape = [chance.randint(1, 6) for _ in range(chance.randint(0, 5))]
            sent = pattern(seed, *shape).astype(chance.choice(["uint8", "int16", "int32", "complex128"]))
            sent = sent.transpose(chance.sample(range(len(shape)), len(shape)))
            sent = sent[tuple(slice(chance.choice([None, 1]), None, chance.choice([1, 1, 2, -1])) for _ in shape)]
            sent = np.broadcast_to(sent, (2, *sent.shape)) if seed % 5 == 0 else sent
            producer.send(sent)
            got = host(consumer.receive(PATIENCE))
            assert got.shape == sent.shape and got.flags.c_contiguous and (got == sent).all(), seed


def test_strided_views_of_device_memory_are_packed():
    chance, values = random.Random(2), pattern(1, 4096).view("uint8")
    whole = sennet.Buffer(values.size)
    whole.copy_from(values)
    assert _core.read_array(whole, None).gpu == 0  # So the kernel packs it, on the software device too.
    for _ in range(100):
        dtype = np.dtype(chance.choice(["uint8", "uint16", "uint32", "uint64", "complex128"]))
        shape = [chance.choice([1, 2, 3, 16]) for _ in range(chance.randint(0, 3))]
        strides = [chance.choice([-2, 0, 1, 1, 3, 8]) * dtype.itemsize for _ in shape]
        offset = 4096 + chance.randint(0, 4) * dtype.itemsize
        wanted = np.ndarray(shape, dtype, values, offset, strides)
        assert whole.view(shape, dtype, offset, strides).tobytes() == wanted.tobytes()


def test_plain_python_buffers_are_arrays():
    with channel(64) as (producer, consumer):
        for sent, wanted in [
            (b"abc", [97, 98, 99]),
            (array.array("d", [1.5]), [1.5]),
            (memoryview(b"ab")[::-1], [98, 97]),
        ]:
            producer.send(sent)
            assert host(consumer.receive(PATIENCE)).tolist() == wanted


@pytest.mark.parametrize(
    ("data", "error", "text"),
    [
        (None, TypeError, "^'NoneType' is not an array"),
        ({}, ValueError, "no array"),
        ({"a" * 112: b"x"}, sennet.Limit, "112 bytes"),
        ({"a\0": b"x"}, ValueError, "zero byte"),
        ({str(i): b"x" for i in range(9)}, sennet.Limit, "max_parts is 8"),
        (np.zeros(4097, "uint8"), sennet.OutOfRange, "4097 bytes"),
        (np.zeros((1,) * 9), sennet.Limit, "9 dimensions"),
        (np.zeros(2, ">i4"), TypeError, "big-endian"),
        (np.array(["a"]), TypeError, "element types"),
        (np.array([None]), TypeError, "element types"),
        (np.ma.array([1], mask=[1]), TypeError, "mask"),
    ],
)
def test_what_cannot_be_sent_is_named_and_costs_no_slot(data, error, text):
    with channel(4096, slots=1) as (producer, consumer):
        with pytest.raises(error, match=text):
            producer.send(data)
        producer.send(b"ok", timeout=PATIENCE)
        frame = consumer.receive(PATIENCE)
        assert (frame.sequence, frame.tobytes()) == (1, b"ok")


@pytest.mark.parametrize("memory", ["shared", "device", "legacy", "pinned", "managed"])
def test_each_memory_holds_an_array_and_outlives_its_buffer(memory):
    with sennet.Buffer((4, 6), np.int32, memory=memory) as buffer:
        buffer.copy_from(pattern(1, 4, 6))
        row = buffer.view(6, offset=24)
        assert (buffer.nbytes, buffer.strides, buffer.read_only) == (96, (24, 4), False)
    assert (host(row) == pattern(1, 4, 6)[1]).all()
    with pytest.raises(sennet.BadHandle, match="closed"):
        buffer.tobytes()


def test_misuse_of_a_buffer_is_an_exception():
    buffer = sennet.Buffer((4, 4))
    for error, text, call in [
        (sennet.OutOfRange, "has 16", lambda: buffer.view(17)),
        (sennet.OutOfRange, "-1 to", lambda: buffer.view(2, strides=[-1])),
        (ValueError, "not a shape", lambda: sennet.Buffer(-1)),
        (MemoryError, "room", lambda: sennet.Buffer((1 << 40, 1 << 40))),
        (ValueError, "not one of", lambda: sennet.Buffer(1, memory="gpu")),
        (TypeError, "element types", lambda: sennet.Buffer(1, "float")),
        (ValueError, r"\(16,\), but", lambda: buffer.copy_from(bytes(16))),
        (ValueError, "overlaps", lambda: buffer.view(8).copy_from(buffer.view(8, offset=4))),
        (sennet.Unsupported, "not dense", lambda: buffer.view(2, strides=[2]).fill(0)),
        (BufferError, "strides", lambda: buffer.view(2, "uint16", strides=[3]).__dlpack__()),
        (BufferError, "only to the CPU", lambda: buffer.__dlpack__(dl_device=(10, 0))),
        (ValueError, "timeout", lambda: buffer.synchronize(-1)),
        (ValueError, "timeout", lambda: buffer.synchronize(float("nan"))),
        (TypeError, "not a CUDA stream", lambda: buffer.use_on("stream")),
        (TypeError, "multiprocessing", lambda: pickle.dumps(buffer)),
        (TypeError, "come from", sennet.Frame),
        (sennet.NoDevice, "no device 99", lambda: sennet.Buffer(1, device=99)),
    ]:
        with pytest.raises(error, match=text):
            call()


def test_capsule_has_the_version_that_was_asked_for():
    buffer = sennet.Buffer((2, 3), "float16")
    assert '"dltensor"' in repr(buffer.__dlpack__())
    assert '"dltensor"' in repr(buffer.__dlpack__(max_version=(0, 8)))
    capsule = buffer.__dlpack__(max_version=(2, 0))
    assert '"dltensor_versioned"' in repr(capsule)
    assert _dlpack.read(capsule)[1:] == (buffer.__dlpack_device__(), "float16", (2, 3), (6, 2), False)


def test_streams_and_events_order_work():
    with sennet.Device() as device, sennet.Stream() as first, sennet.Event() as start, sennet.Event() as end:
        assert re.fullmatch(r"GPU-[-0-9a-f]{36}", device.uuid) and 0 < device.memory()[0] <= device.memory()[1]
        assert first.device == device and first.__cuda_stream__() == (0, first.handle)
        buffer = sennet.Buffer(64 << 20, memory="device")
        start.record(first)
        buffer.fill(1, first)
        end.record(first)
        with sennet.Stream.borrow(sennet.Stream()) as second:
            second.wait(end)
            buffer.view(2, offset=buffer.nbytes - 2).fill(2, second)
            second.synchronize(PATIENCE)
        assert start.seconds_until(end) > 0
        assert buffer.view(3, offset=buffer.nbytes - 3).tobytes() == b"\1\2\2"
    with pytest.raises(sennet.BadHandle):
        first.synchronize()


def test_object_is_initialized_once_or_is_of_no_use():
    with channel(1) as (producer, consumer):
        made = {producer: ("b", 1), consumer: ("frames",), sennet.Listener("c"): ("d",)}
        for thing, arguments in (made | dict.fromkeys([producer.device, sennet.Stream(), sennet.Event()], ())).items():
            with pytest.raises(ValueError, match="already"):
                thing.__init__(*arguments)
    for kind, use in [
        (sennet.Frame, lambda frame: frame.layout),
        (sennet.Loan, lambda loan: loan.keys()),
        (sennet.Producer, lambda producer: producer.loan(4)),
        (sennet.Consumer, lambda consumer: consumer.receive(0)),
        (sennet.Event, lambda event: event.record(0)),
    ]:
        with pytest.raises((AttributeError, sennet.BadHandle)):
            use(kind.__new__(kind))


class OnlyCudaInterface:
    def __init__(self, address, shape, strides):
        self.__cuda_array_interface__ = {"typestr": "<i4", "shape": shape, "strides": strides, "data": (address, False)}


def test_foreign_gpu_array_is_packed_by_the_kernel():
    values, source, copy = pattern(1, 6, 10), sennet.Buffer((6, 10), "int32"), sennet.Buffer((5, 6), "int32")
    source.copy_from(values)
    address = _dlpack.read(source.__dlpack__())[0]
    copy.copy_from(OnlyCudaInterface(address, (5, 6), (8, 40)))
    assert (host(copy) == values[:, ::2].T).all()


def test_dense_views_are_copied_from_any_offset():
    values, whole = pattern(1, 64).view("uint8"), sennet.Buffer(256)
    whole.copy_from(values)
    for offset, size in (0, 256), (1, 255), (7, 3), (255, 1):
        copy = sennet.Buffer(size)
        copy.copy_from(whole.view(size, "uint8", offset))
        assert copy.tobytes() == values[offset : offset + size].tobytes()
