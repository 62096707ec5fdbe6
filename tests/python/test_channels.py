"""A producer and its consumers in one process."""

import asyncio
import os
import select
import threading

import numpy as np
import pytest
from support import PATIENCE, channel, host, pattern

import sennet


def test_consumer_iterates_to_the_end_with_each_frames_information():
    with channel((2, 3), "int32") as (producer, consumer):
        for i in range(5):
            producer.send(pattern(i, 2, 3), user=b"%d" % i, time_ns=i + 1)
        assert sennet.observe("frames").consumers == [sennet.ConsumerStats(os.getpid(), False, False, 5, 0, 0)]
        producer.close()
        got = [(f.sequence, f.user, f.time_ns, host(f).tolist()) for f in consumer]
        assert got == [(i + 1, b"%d" % i, i + 1, pattern(i, 2, 3).tolist()) for i in range(5)]
        with pytest.raises(EOFError):
            consumer.receive()


def test_dict_is_one_frame_and_can_be_sent_on():
    sent = {"é %s": pattern(1, 3, 5).T, "none": np.zeros((0, 2)), "scalar": np.float32(2), "mask": pattern(2, 3) > 2040}
    with channel(like=sent) as (producer, consumer):
        producer.send(dict(reversed(sent.items())))
        assert consumer.receive(PATIENCE).keys() == list(reversed(sent))
        producer.send(sent)
        producer.send(consumer.receive(PATIENCE))
        frame = consumer.receive(PATIENCE)
        assert list(frame) == list(sent) and all(part.offset % 256 == 0 for part in frame.layout.parts)
        for name, buffer in frame.items():
            np.testing.assert_array_equal(host(buffer), sent[name], strict=True)
        with pytest.raises(BufferError, match="by its name: é %s, none"):
            frame.__dlpack__()
        with pytest.raises(KeyError):
            frame["other"]


def test_loan_takes_any_layout_that_fits():
    planes = sennet.Layout(12, (sennet.Part("y", 0, "uint8", (2, 2), (4, 1)), sennet.Part("uv", 8, "uint16", (2,))))
    with channel(16) as (producer, consumer):
        with producer.loan(like=planes) as loan:
            loan.raw().copy_from(bytes(range(12)))
        with producer.loan((2, 2), "int32") as loan:
            loan.fill(0)
        frame = consumer.receive(PATIENCE)
        assert (frame["y"].tobytes(), frame["uv"].tobytes()) == (b"\0\1\4\5", bytes(range(8, 12)))
        assert consumer.receive(PATIENCE).shape == (2, 2)
        with pytest.raises(sennet.OutOfRange):
            producer.loan(like=planes._replace(size=11))


def test_loan_is_given_back_unless_its_block_ends_well():
    with channel(1, slots=1) as (producer, consumer):
        with pytest.raises(ZeroDivisionError), producer.loan(timeout=PATIENCE) as loan:
            loan.fill(1 // 0)
        with pytest.raises(ValueError, match="nothing has written"), producer.loan(timeout=PATIENCE):
            pass
        with producer.loan(timeout=PATIENCE) as loan:
            view = loan.view(1)
            view.fill(3)
        for stale in (loan, view):
            with pytest.raises(sennet.BadHandle, match="published"):
                stale.fill(4)
        frame = consumer.receive(PATIENCE)
        assert (frame.sequence, frame.tobytes()) == (1, b"\3")
        with pytest.raises(PermissionError, match="read-only"):
            frame.fill(0)


def test_exception_in_the_producer_reaches_the_consumer_after_its_frames():
    producer = sennet.Producer("frames", 1)
    with sennet.Consumer("frames") as consumer:
        with pytest.raises(OSError), producer:
            producer.send(b"x")
            raise OSError("the camera is unplugged")
        frames = iter(consumer)
        assert next(frames).tobytes() == b"x"
        with pytest.raises(sennet.PeerGone, match="OSError: the camera is unplugged") as caught:
            next(frames)
        assert caught.value.status == "SN_PEER_GONE"


def test_timeouts_are_timeout_errors_that_give_the_whole_time():
    with pytest.raises(TimeoutError, match="nobody"):
        sennet.Consumer("nobody", timeout=0.02)
    with channel(1) as (producer, consumer):
        with pytest.raises(TimeoutError, match="in 0.15 s"):
            consumer.receive(0.15)
        with pytest.raises(TimeoutError, match="1 of 2"):
            producer.await_consumers(2, 0)
        with pytest.raises(TimeoutError, match="in 0.01 s"):
            asyncio.run(consumer.receive_async(0.01))
        with pytest.raises(sennet.InUse):
            sennet.Producer("frames", 1)


def test_latest_consumer_skips_and_descriptor_polls():
    with channel(1, consumer={"latest": True}) as (producer, consumer):
        for i in range(20):
            producer.send(bytes([i]), timeout=PATIENCE)
        producer.close()
        assert select.select([consumer], [], [], PATIENCE)[0]
        assert [(frame.tobytes(), frame.missed) for frame in consumer] == [(bytes([19]), 19)]


def test_reconnecting_loop_goes_on_to_the_next_producer():
    def produce():
        for data in (b"a", b"bc"):
            with sennet.Producer("frames", len(data)) as producer:
                producer.await_consumers(1, PATIENCE)
                producer.send(data)

    thread = threading.Thread(target=produce)
    thread.start()
    with sennet.Consumer("frames", reconnect=True) as consumer:
        frames = iter(consumer)
        assert [next(frames).tobytes(), next(frames).tobytes()] == [b"a", b"bc"]
    thread.join()


def test_threads_send_while_another_waits_and_closing_ends_the_loop():
    got = []
    with channel(2, slots=2) as (producer, consumer):

        def consume():
            for frame in consumer:
                got.append(frame.tobytes())
                if len(got) == 100:
                    threading.Timer(0.02, consumer.close).start()

        def produce(number):
            for i in range(50):
                producer.send(bytes([number, i]), timeout=PATIENCE)

        threads = [threading.Thread(target=consume), *(threading.Thread(target=produce, args=(n,)) for n in (0, 1))]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert sorted(got) == [bytes([number, i]) for number in (0, 1) for i in range(50)]


def test_holding_every_slot_is_reported_and_cycles_are_collected():
    with channel(1, slots=1) as (producer, consumer):
        producer.send(b"x")
        cycle = [consumer.receive(PATIENCE)]
        cycle.append(cycle)
        with pytest.warns(RuntimeWarning, match="all 1 slots"), pytest.raises(TimeoutError):
            consumer.receive(1.5)
        del cycle
        thread = threading.Thread(target=producer.send, args=(b"y",))
        thread.start()
        assert consumer.receive(PATIENCE).tobytes() == b"y"
        thread.join()


def test_both_ends_share_one_event_loop():
    async def produce(producer):
        with producer:
            for i in range(50):
                await producer.send_async(pattern(i, 4))

    async def consume(consumer):
        return [host(frame).tolist() async for frame in consumer]

    async def main():
        with channel(4, "int32", slots=3) as (producer, consumer):
            return await asyncio.gather(consume(consumer), consume(consumer), produce(producer))

    first, second, _ = asyncio.run(main())
    assert sorted(first + second) == sorted(pattern(i, 4).tolist() for i in range(50))


def test_cancelling_loses_nothing_and_closing_wakes_a_task():
    async def main():
        with channel(1) as (producer, consumer):
            consumer.fileno()
            descriptors = len(os.listdir("/proc/self/fd"))
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(consumer.receive_async(), 0.02)
            assert len(os.listdir("/proc/self/fd")) <= descriptors
            producer.send(b"x")
            assert (await consumer.receive_async()).sequence == 1
            asyncio.get_running_loop().call_later(0.02, consumer.close)
            assert [frame async for frame in consumer] == []

    asyncio.run(main())
