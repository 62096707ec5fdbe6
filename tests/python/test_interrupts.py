"""Ctrl-C at any moment, and timeouts while other work stands still."""

import asyncio
import contextlib
import functools
import random
import select
import signal
import socket
import threading

import numpy as np
import pytest
from support import (
    INTERRUPTED,
    PATIENCE,
    ROUNDS,
    blocked_stream,
    channel,
    delays,
    has_weights,
    host,
    interrupt,
    on_gpu,
    pattern,
    server_process,
    stop,
    weights,
)

import sennet

pytestmark = INTERRUPTED


@pytest.mark.parametrize("way", ["receive", "iterate"])
def test_interrupted_receive_loses_no_frame_and_leaves_the_descriptor_readable(way):
    with channel(8) as (producer, consumer):
        frames, interrupted = iter(consumer), 0
        for sequence, delay in enumerate(delays(1e-4), 1):
            producer.send(bytes(1 + sequence % 7), timeout=PATIENCE)
            call = frames.__next__ if way == "iterate" else consumer.receive
            got = interrupt(call, delay)
            interrupted += not got
            assert got or select.select([consumer], [], [], PATIENCE)[0]
            with got.pop() if got else call() as frame:
                assert (frame.sequence, frame.shape) == (sequence, (1 + sequence % 7,))
        assert interrupted


def test_frame_that_arrives_after_the_signal_is_kept():
    with channel(1) as (producer, consumer):
        sender = threading.Timer(0.03, producer.send, [b"x"])
        sender.start()
        assert interrupt(consumer.receive, 0.01) == []
        sender.join()
        assert consumer.receive(PATIENCE).sequence == 1
        with pytest.raises(sennet.Timeout):
            consumer.receive(0)


def test_send_that_raises_has_published_nothing():
    with channel(1 << 12, slots=2) as (producer, consumer):
        published = 0
        for i, delay in enumerate(delays(1e-3)):
            sent = {"dense": pattern(i, 1 + i % 5), "strided": pattern(i, 3, 4).T}
            returned = interrupt(functools.partial(producer.send, sent, timeout=PATIENCE), delay)
            published += len(returned)
            assert sennet.observe("frames", PATIENCE).published == published
            if returned:
                with consumer.receive(PATIENCE) as frame:
                    assert all((host(frame[name]) == array).all() for name, array in sent.items())
        assert 0 < published < ROUNDS


def test_interrupted_loans_wedge_no_producer():
    def write(byte):
        with producer.loan(1 + byte % 4, timeout=PATIENCE) as loan:
            loan.fill(byte)

    with channel(4, slots=2) as (producer, consumer):
        for i, delay in enumerate(delays(1e-3)):
            interrupt(functools.partial(write, i % 255), delay)
            producer.send(b"\xff", timeout=PATIENCE)
            while (got := consumer.receive(PATIENCE).tobytes()) != b"\xff":
                assert got == bytes([i % 255]) * (1 + i % 255 % 4)


def test_interrupted_copy_is_whole_or_absent():
    buffer, last = sennet.Buffer((64, 64), "int32"), np.zeros((64, 64), "int32")
    buffer.fill(0)
    for i, delay in enumerate(delays(1e-3, 500)):
        source = pattern(i, 64, 64).T if i % 2 else pattern(i, 64, 64)
        last = source if interrupt(functools.partial(buffer.copy_from, source), delay) else last
        assert (host(buffer) == last).all()


def test_interrupted_opening_and_closing_free_the_name():
    for delay in delays(1e-2, 100):
        made = interrupt(functools.partial(sennet.Producer, "frames", 1), delay)
        producer = made.pop() if made else sennet.Producer("frames", 1)
        joined = interrupt(functools.partial(sennet.Consumer, "frames"), delay)
        with joined.pop() if joined else sennet.Consumer("frames") as consumer:
            leave = functools.partial(producer.__exit__, None, OSError("unplugged"), None)
            if not interrupt(leave, delay):
                leave()
            with pytest.raises(sennet.PeerGone, match="OSError"):
                consumer.receive(PATIENCE)
        producer.close()


def test_interrupted_parcels_arrive_once_and_in_order():
    buffer = sennet.Buffer(1)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        for i, delay in enumerate(delays(1e-3, 500)):
            make = functools.partial(sennet.Parcel, {"number": b"%d" % i, "buffer": buffer})
            parcel = (interrupt(make, delay) or [make()])[0]
            if not interrupt(functools.partial(parcel.send, ours), delay):
                parcel.send(ours)
            receive = functools.partial(sennet.Parcel.receive, theirs, PATIENCE)
            assert (interrupt(receive, delay) or [receive()])[0]["number"] == b"%d" % i


def test_parcel_that_is_interrupted_half_way_goes_on():
    large = bytes(range(256)) * 16384
    (ours, near), (far, theirs) = socket.socketpair(), socket.socketpair()

    def forward():
        while data := near.recv(1 << 16):
            far.sendall(data)

    with near, far, theirs:
        with ours:
            assert interrupt(functools.partial(sennet.Parcel({"a": large}).send, ours), 0.2) == []
            with pytest.raises(sennet.Timeout):
                sennet.Parcel({"a": b"next"}).send(ours, 0)
            far.sendall(near.recv(1000))
            assert interrupt(functools.partial(sennet.Parcel.receive, theirs), 0.2) == []
            forwarder = threading.Thread(target=forward)
            forwarder.start()
            assert sennet.Parcel.receive(theirs, PATIENCE)["a"] == large
            sennet.Parcel({"a": b"next"}).send(ours, PATIENCE)
            assert sennet.Parcel.receive(theirs, PATIENCE)["a"] == b"next"
        forwarder.join()


def test_interrupted_accept_loses_no_connection():
    with sennet.Listener("listener") as listener:
        assert not select.select([listener], [], [], 0)[0]
        for delay in delays(1e-4, 300):
            with sennet.connect("listener", PATIENCE) as client:
                assert select.select([listener], [], [], PATIENCE)[0]
                with (interrupt(listener.accept, delay) or [listener.accept(PATIENCE)])[0] as server:
                    client.send(b"x")
                    assert server.recv(1) == b"x" and not server.get_inheritable()


def test_cancelled_tasks_lose_and_repeat_no_frame():
    async def until_done(start, chance):
        while True:
            task = asyncio.ensure_future(start())
            for _ in range(chance.randrange(6)):
                await asyncio.sleep(0)
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                return await task

    async def produce(producer, chance):
        for i in range(200):
            await until_done(functools.partial(producer.send_async, bytes([i])), chance)

    async def consume(consumer, chance):
        starts = [consumer.receive_async, aiter(consumer).__anext__]
        return b"".join([(await until_done(starts[i % 2], chance)).tobytes() for i in range(200)])

    async def main():
        with channel(1, slots=2) as (producer, consumer):
            return await asyncio.gather(produce(producer, random.Random(1)), consume(consumer, random.Random(2)))

    assert asyncio.run(main())[1] == bytes(range(200))


def test_calls_behind_blocked_work_yield_to_ctrl_c_and_hold_up_no_later_call():
    buffer, other = sennet.Buffer(4), sennet.Buffer(4)
    with channel(4) as (producer, consumer):
        with blocked_stream() as stream:
            buffer.fill(1, stream)
            with producer.loan() as loan:
                loan.fill(1, stream)
            with pytest.raises(sennet.Timeout):
                producer.send(buffer, timeout=0)
            for call in [
                functools.partial(buffer.copy_from, b"abcd"),
                functools.partial(buffer.fill, 2),
                functools.partial(producer.send, buffer),
                functools.partial(sennet.Parcel, {"a": buffer}),
                buffer.synchronize,
                stream.synchronize,
                producer.close,
            ]:
                assert interrupt(call, 0.02) == [], call
                if not on_gpu():  # A GPU has few queues, so an unrelated stream may share the blocked one's.
                    other.fill(0)
        producer.close()
        assert [frame.tobytes() for frame in consumer] == [buffer.tobytes()] == [b"\1" * 4]


def test_send_keeps_its_timeout_and_yields_to_ctrl_c_behind_another_threads_send():
    with channel(1, slots=1) as (producer, consumer):
        producer.send(b"a")
        waiting = threading.Thread(target=producer.send, args=(b"b",))
        waiting.start()
        for _ in range(5):
            with pytest.raises(sennet.Timeout):
                producer.send(b"c", timeout=0.01)
        assert interrupt(functools.partial(producer.send, b"c"), 0.02) == []
        assert [consumer.receive(PATIENCE).tobytes() for _ in range(2)] == [b"a", b"b"]
        waiting.join()


def test_waits_on_a_store_yield_to_ctrl_c():
    with server_process() as server, sennet.Store() as store:
        version = store.put("model", weights(1))
        attachment = store.attach("model")
        newer = functools.partial(store.get, "model", newer_than=version)
        for call in [newer, attachment.update, functools.partial(store.attach, "absent", timeout=None)]:
            assert interrupt(call, 0.02) == [], call
        stop(server)
        for call in [store.entries, store.stats, functools.partial(store.get_or_make, "absent", dict)]:
            assert interrupt(call, 0.02) == [], call
        with pytest.raises(KeyboardInterrupt) as raised:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            store.remove("model")
        assert isinstance(raised.value.__cause__, sennet.OutcomeUnknown)
    assert interrupt(functools.partial(sennet.Store, timeout=None), 0.02) == []


def test_attachment_behind_blocked_work_yields_to_ctrl_c_and_stays_as_it_was(store):
    first = store.put("model", weights(1))
    attachment = store.attach("model")
    second = store.put("model", weights(2))
    with blocked_stream() as stream:
        attachment.use_on(stream)
        assert interrupt(attachment.update, 0.02) == interrupt(attachment.sleep, 0.02) == []
    assert attachment.version == first and has_weights(attachment, 1) and attachment.update() == second


def test_interrupted_changes_to_a_store_are_whole_or_absent(store):
    def note_doubt(error):
        doubts.append(isinstance(error.__cause__, sennet.OutcomeUnknown))

    seed, doubts = 0, []
    store.put("model", weights(seed))
    attachment = store.attach("model")
    held, attached = dict(attachment), seed
    for i, delay in enumerate(delays(1e-2, 200), 1):
        before = store.get("model").version
        put = interrupt(functools.partial(store.put, "model", weights(i)), delay, note_doubt)
        parcel = (interrupt(functools.partial(store.get, "model"), delay) or [store.get("model")])[0]
        assert doubts[-1] or parcel.version == (put[0] if put else before)
        seed = seed if parcel.version == before else i
        if attached != seed and interrupt(attachment.update, delay):
            attached = seed
        assert has_weights(parcel, seed) and has_weights(held, attached)
        make = functools.partial(store.get_or_make, "made", functools.partial(weights, i), timeout=PATIENCE)
        assert has_weights((interrupt(make, delay) or [make()])[0], i)
        store.remove("made")
