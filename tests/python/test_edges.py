"""Garbage, the process's limits, threads, and other people's machines."""

import asyncio
import contextlib
import gc
import os
import resource
import select
import socket
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from multiprocessing.reduction import ForkingPickler

import pytest
from support import PATIENCE, blocked_stream, channel, script

import sennet


@pytest.fixture
def no_automatic_collection():
    gc.disable()
    yield
    gc.enable()


def by_polling(consumer):
    while True:
        with contextlib.suppress(sennet.Timeout):
            return consumer.receive(0.01)


def by_select(consumer):
    while select.select([consumer], [], [], PATIENCE)[0]:
        with contextlib.suppress(sennet.Timeout):
            return consumer.receive(0)


def by_await(consumer):
    return asyncio.run(consumer.receive_async())


def by_iteration(consumer):
    return next(iter(consumer))


@pytest.mark.parametrize("receive", [sennet.Consumer.receive, by_polling, by_select, by_await, by_iteration])
@pytest.mark.parametrize("options", [{}, {"reconnect": True}, {"max_held": 2}], ids=str)
def test_frames_that_are_only_garbage_hang_no_receive(no_automatic_collection, receive, options):
    def produce():
        producer.await_consumers(1, PATIENCE)
        for _ in range(3):
            producer.send(b"x", timeout=PATIENCE)

    with channel(1, slots=2, consumer=options) as (producer, consumer):
        thread = threading.Thread(target=produce)
        thread.start()
        cycle = [consumer.receive(PATIENCE), consumer.receive(PATIENCE)]
        cycle.append(cycle)
        del cycle
        assert receive(consumer).sequence == 3
        thread.join()


def hold_in_garbage(pipe):
    gc.disable()
    with sennet.Consumer("frames") as first, sennet.Consumer("frames") as second:
        cycle = [first.receive()]
        cycle.append(cycle)
        del cycle
        first.close()
        pipe.send([second.receive().sequence for _ in range(2)])


def test_garbage_of_a_closed_consumer_does_not_hang_another(spawn):
    with sennet.Producer("frames", 1, slots=1) as producer:
        pipe = spawn(hold_in_garbage)
        producer.await_consumers(2, PATIENCE)
        for _ in range(2):
            producer.send(b"x", timeout=PATIENCE)
        assert pipe.recv() == [1, 2]


def test_garbage_wedges_no_producer(no_automatic_collection):
    with channel(1, slots=1) as (producer, consumer):
        for take in (producer.loan, consumer.receive):
            cycle = [take()]
            cycle.append(cycle)
            del cycle
            producer.send(b"x", timeout=PATIENCE)
        assert consumer.receive(PATIENCE).sequence == 2


def test_long_tmpdir_loses_no_pickle(tmp_path, monkeypatch):
    folder = tmp_path / ("long" * 40)
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    child = script("""
        import multiprocessing, sennet
        queue = multiprocessing.get_context("spawn").Queue()
        queue.put(sennet.Parcel({"a": bytearray(b"abc")}, copy=True))
        print(queue.get(timeout=20)["a"].tobytes())
    """)
    assert child.communicate(timeout=PATIENCE) == ("b'abc'\n", "")


def send_pickle(pipe):
    pipe.send_bytes(ForkingPickler.dumps(sennet.Parcel({"a": b""})))


def test_pickle_that_cannot_be_loaded_says_why(spawn):
    pickled = ForkingPickler.dumps(sennet.Parcel({"a": b"x"}))
    assert ForkingPickler.loads(pickled)["a"] == b"x"
    with pytest.raises(sennet.NotFound, match="only once"):
        ForkingPickler.loads(pickled)
    pipe = spawn(send_pickle)
    pipe.process.join(PATIENCE)
    with pytest.raises(sennet.PeerGone, match="has exited or is in another network namespace"):
        pipe.recv()


@contextlib.contextmanager
def no_free_descriptors():
    limits, taken = resource.getrlimit(resource.RLIMIT_NOFILE), []
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/proc/self/fd"))) + 1, limits[1]))
    try:
        with contextlib.suppress(OSError):
            while True:
                taken.append(os.dup(1))
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        for fd in taken:
            os.close(fd)


def test_running_out_of_descriptors_names_the_limit_and_loses_nothing():
    parcel, (ours, theirs) = sennet.Parcel({"a": b"x"}), socket.socketpair()
    loop, pickled = asyncio.new_event_loop(), ForkingPickler.dumps(parcel)
    with channel(1) as (producer, consumer), sennet.Listener("listener") as listener, ours, theirs:
        consumer.fileno()
        parcel.send(ours)
        calls = [
            lambda: parcel.send(ours),
            lambda: sennet.Parcel.receive(theirs),
            lambda: sennet.connect("listener"),
            listener.accept,
            lambda: ForkingPickler.loads(pickled),
        ]
        with no_free_descriptors():
            for call in [*calls, lambda: loop.run_until_complete(consumer.receive_async())]:
                with pytest.raises(sennet.Limit, match="ulimit -n"):
                    call()
        results = [call() for call in calls]
        assert results[1]["a"] == results[4]["a"] == b"x"
    loop.close()


def record_and_answer(pipe):
    parcel, stream = pipe.recv(), sennet.Stream()
    with pytest.raises(sennet.Error, match="allow_record"):
        parcel["done"].record(stream)
    event = parcel.get_event("done", allow_record=True)
    parcel["buffer"].fill(5, stream)
    event.record(stream)
    pipe.send(None)
    pipe.recv()


def test_importer_may_opt_in_to_recording_an_event(spawn):
    buffer, event, pipe = sennet.Buffer(4), sennet.Event(interprocess=True), spawn(record_and_answer)
    pipe.send(sennet.Parcel({"buffer": buffer, "done": event}))
    pipe.recv()
    event.synchronize(PATIENCE)
    assert buffer.tobytes() == b"\5" * 4
    pipe.send(None)


def test_dlpack_array_on_the_second_gpu_is_shared_after_its_work(monkeypatch):
    monkeypatch.setenv("SENNET_DRIVER", "soft")
    monkeypatch.setenv("SENNET_SOFT_DEVICES", "0,1")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    child = script("""
        import threading, numpy, sennet, support
        from sennet import _dlpack

        class OnSecondGpu:
            def __dlpack_device__(self):
                return _dlpack.CUDA, 1

            def __dlpack__(self, *, stream, max_version):
                with sennet.Stream.borrow(stream, device=1) as given:
                    given.wait(written)
                return _dlpack.write(view, view.ctypes.data, (_dlpack.CUDA, 1), "uint8", (4,), (1,), False, False, True)

        with sennet.Device(1), support.blocked_stream(for_seconds=0.3) as stream:
            buffer, written = sennet.Buffer(4, memory="legacy"), sennet.Event()
            view = numpy.asarray(buffer)
            buffer.fill(7, stream)
            written.record(stream)
            with sennet.Device(0):
                parcel = sennet.Parcel({"a": OnSecondGpu()}, copy=False)
            print(view.tolist(), parcel["a"].device.ordinal)
    """)
    assert child.communicate(timeout=PATIENCE) == ("[7, 7, 7, 7] 1\n", "")


def test_threads_may_use_and_close_the_same_objects():
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        assert script("import sennet, sys; print(sys._is_gil_enabled())").communicate() == ("False\n", "")
    buffers, stream, received = [sennet.Buffer(8, memory="pinned") for _ in range(100)], sennet.Stream(), []

    def work(number):
        for buffer in buffers:
            producer.send(bytes(1 + number), timeout=PATIENCE)
            with consumer.receive(PATIENCE) as frame:
                received.append(frame.sequence)
            with contextlib.suppress(sennet.BadHandle):
                buffer.use_on(stream)
                assert buffer.view(4).c_handle and buffer.__dlpack__() and repr(buffer)
            buffer.close()

    with channel(4) as (producer, consumer), ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert sorted(received) == list(range(1, 401))


@pytest.mark.parametrize("call", [sennet.Consumer, sennet.observe])
def test_timeout_advises_on_a_name_like_a_ros_topic(call, names):
    with pytest.raises(sennet.Timeout, match=r'in 0.05 s .* for a plain name write ".*camera\.image_raw"'):
        call(f"{names}/camera/image_raw", timeout=0.05)


def receive_in_loop(name):
    with sennet.Consumer(name, reconnect=True) as consumer:
        asyncio.run(consumer.receive_async())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("call", [sennet.Consumer, sennet.connect, receive_in_loop])
def test_endless_wait_warns_of_a_name_like_a_ros_topic(call, names):
    with pytest.raises(RuntimeWarning, match=r'may never end.* for a plain name write ".*camera\.image_raw"'):
        call(f"{names}/camera/image_raw")


def test_endless_wait_warns_once_and_finds_a_folder_that_comes_later(names):
    with pytest.warns(RuntimeWarning) as warned, ThreadPoolExecutor(1) as pool:
        connecting = pool.submit(sennet.connect, f"{names}/late/socket")
        while not warned:
            assert not wait([connecting], 0.3).done
        os.mkdir(f"{names}/late")
        with sennet.Listener(f"{names}/late/socket"):
            connecting.result(PATIENCE).close()
    assert len(warned) == 1


def test_iterators_close_like_generators_and_leave_the_consumer_open():
    async def take_one(consumer):
        async with contextlib.aclosing(aiter(consumer)) as frames:
            first = await anext(frames)
        return [first.sequence] + [frame.sequence async for frame in frames]

    with channel(1) as (producer, consumer):
        for _ in range(3):
            producer.send(b"x")
        with contextlib.closing(iter(consumer)) as frames:
            assert next(frames).sequence == 1
        assert list(frames) == []
        assert asyncio.run(take_one(consumer)) == [2]
        assert consumer.receive(PATIENCE).sequence == 3


def test_event_loop_runs_while_send_async_waits_for_a_buffer():
    class Watched(sennet.Buffer):
        def synchronize(self, timeout=None):
            timeouts.append(timeout)
            super().synchronize(timeout)

    async def send(producer, buffer):
        with blocked_stream() as stream:
            buffer.fill(7, stream)
            sending = asyncio.create_task(producer.send_async(buffer))
            while len(timeouts) < 3:
                await asyncio.sleep(0)
            assert set(timeouts) == {0} and not sending.done()
        await sending

    timeouts = []
    with channel(1) as (producer, consumer):
        asyncio.run(send(producer, Watched(1)))
        assert consumer.receive(PATIENCE).tobytes() == b"\7"
