"""On the software device, NumPy sees device memory in place."""

import gc
import sys

import ml_dtypes
import numpy as np
import pytest
from support import PATIENCE, channel, eventually, on_gpu, pattern

import sennet

pytestmark = pytest.mark.skipif(on_gpu(), reason="it needs SENNET_DRIVER=soft")


def test_array_keeps_its_slot_until_it_is_dropped():
    with channel(4, "int32", slots=1) as (producer, consumer):
        producer.send(pattern(1, 4))
        with consumer.receive(PATIENCE) as frame:
            tail = np.from_dlpack(frame)[2:]
        with pytest.raises(TimeoutError, match="holds 1 frames"):
            producer.send(pattern(2, 4), timeout=0.05)
        assert (tail == pattern(1, 4)[2:]).all()
        with pytest.raises(ValueError, match="read-only"):
            tail[0] = 0
        del tail
        producer.send(pattern(2, 4), timeout=PATIENCE)


def test_capsule_that_nobody_takes_gives_the_slot_back():
    with channel(1, slots=1) as (producer, consumer):
        for version in (None, (1, 0)):
            producer.send(b"x", timeout=PATIENCE)
            consumer.receive(PATIENCE).__dlpack__(max_version=version)
        producer.send(b"x", timeout=PATIENCE)


def test_loan_is_not_published_while_an_array_could_change_it():
    with channel(4, "int32") as (producer, consumer):
        with pytest.raises(BufferError, match="`del` it"), producer.loan() as loan:
            kept = np.from_dlpack(loan)[1:]
        del kept
        with producer.loan() as loan:
            cycle = [np.asarray(loan)]
            cycle[0][:] = 7
            cycle.append(cycle)
            del cycle
        frame = consumer.receive(PATIENCE)
        assert (frame.sequence, np.asarray(frame).tolist()) == (1, [7] * 4)


def test_writable_consumer_can_write():
    with channel(4, consumer={"writable": True}) as (producer, consumer):
        producer.send(b"abcd")
        frame = consumer.receive(PATIENCE)
        np.asarray(frame)[0] = ord("x")
        assert frame.tobytes() == b"xbcd"


def test_arrays_of_device_memory_are_shared_in_place_and_then_let_go():
    whole = np.from_dlpack(sennet.Buffer((4, 4), "int32"))
    free = sennet.Device().memory()[0]
    parcel = sennet.Parcel({"transposed": whole.T, "backwards": whole[2, ::-1]}, copy=False)
    whole[:] = pattern(1, 4, 4)
    assert (np.from_dlpack(parcel["transposed"]) == whole.T).all()
    assert (np.from_dlpack(parcel["backwards"]) == whole[2, ::-1]).all()
    del whole
    gc.collect()
    assert sennet.Device().memory()[0] == free
    parcel.close()
    eventually(lambda: sennet.Device().memory()[0] > free)


def test_read_only_array_stays_so_and_thousands_can_go_at_once():
    array = np.from_dlpack(sennet.Buffer(64, memory="legacy"))
    array.flags.writeable = False
    held = sys.getrefcount(array)
    buffers = [sennet.Parcel({"a": array})["a"] for _ in range(9000)]
    assert buffers[0].read_only and not np.from_dlpack(buffers[0]).flags.writeable
    del buffers
    eventually(lambda: sys.getrefcount(array) == held)


def test_asarray_is_writable_when_the_memory_is_and_does_not_need_dlpack(monkeypatch):
    monkeypatch.delattr(np, "from_dlpack")  # Before NumPy 2.2.5, all of its arrays are read-only.
    buffer = sennet.Buffer((2, 3), "int32")
    np.asarray(buffer.view((3, 2), strides=(4, 12)))[:] = pattern(1, 3, 2)
    assert buffer.tobytes() == pattern(1, 3, 2).T.tobytes()
    assert np.asarray(sennet.Buffer((0, 2))).shape == (0, 2) and np.asarray(sennet.Buffer(())).shape == ()
    with channel(1) as (producer, consumer):
        producer.send(b"x")
        assert not np.asarray(consumer.receive(PATIENCE)).flags.writeable


def test_asarray_follows_numpys_rules_and_knows_bfloat16():
    buffer = sennet.Buffer(2, "bfloat16")
    np.asarray(buffer)[:] = 1.5
    assert np.asarray(buffer).dtype == ml_dtypes.bfloat16 and np.asarray(buffer, "f4").tolist() == [1.5, 1.5]
    with pytest.raises(ValueError):
        np.asarray(buffer, "f4", copy=False)
    with pytest.raises(ValueError, match="no streams"):
        buffer.__dlpack__(stream=5)
