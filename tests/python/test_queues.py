"""Work queues: what finishes a frame, what hands it back, and what the producer learns."""

import asyncio
import contextlib
import gc
import threading
import warnings

import pytest
from support import INTERRUPTED, PATIENCE, delays, eventually, host, interrupt, pattern, script

import sennet


@contextlib.contextmanager
def queue(frames=1, **options):
    with contextlib.closing(sennet.Producer("jobs", 4, "int32", queue=True, **options)) as producer:
        with sennet.Consumer("jobs", worker=True, timeout=PATIENCE) as worker:
            assert [producer.send(pattern(i, 4)) for i in range(frames)] == list(range(1, frames + 1))
            yield producer, worker


def leave_with(worker):
    with worker.receive(PATIENCE) as frame:
        return frame


def close(worker):
    worker.receive(PATIENCE).close()


def ask_for_next(worker):
    for _frame in worker:
        worker.close()


def ask_for_next_async(worker):
    async def loop():
        async for _frame in worker:
            worker.close()

    asyncio.run(loop())


def keep_an_array(worker):
    with worker.receive(PATIENCE) as frame:
        return frame.__dlpack__()


@pytest.mark.parametrize("work", [leave_with, close, ask_for_next, ask_for_next_async, keep_an_array])
def test_frame_is_finished(work):
    with queue() as (producer, worker):
        _kept = work(worker)
        producer.drain(PATIENCE)
        assert (producer.stats().finished, producer.stats().redelivered, producer.take_dropped()) == (1, 0, [])


def raise_in_with(worker):
    with pytest.raises(KeyError), worker.receive(PATIENCE) as frame:
        raise KeyError
    return frame


def raise_in_loop(worker):
    with pytest.raises(KeyError):
        for _frame in worker:
            raise KeyError
    return _frame


def leave_loop(worker):
    for frame in worker:
        return frame


def drop(worker):
    host(worker.receive(PATIENCE))


def drop_in_a_cycle(worker):
    cycle = [worker.receive(PATIENCE)]
    cycle.append(cycle)


def hand_back(worker):
    with worker.receive(PATIENCE) as frame:
        frame.hand_back()


def cancel(worker):
    async def loop():
        async for _frame in worker:
            asyncio.current_task().cancel()
            await asyncio.sleep(PATIENCE)

    with pytest.raises(asyncio.CancelledError) as cancelled:
        asyncio.run(loop())
    return cancelled


@pytest.mark.parametrize("work", [raise_in_with, raise_in_loop, leave_loop, drop, drop_in_a_cycle, hand_back, cancel])
def test_frame_is_handed_back(work):
    with queue() as (producer, worker):
        _kept = work(worker)
        with worker.receive(PATIENCE) as frame:
            assert (frame.sequence, frame.deliveries) == (1, 2) and (host(frame) == pattern(0, 4)).all()
        asyncio.run(producer.drain_async(PATIENCE))


def test_finished_frame_keeps_its_slot_for_its_views():
    with queue(slots=1) as (producer, worker):
        with worker.receive(PATIENCE) as frame:
            view = frame.tree()
        producer.drain(PATIENCE)
        with pytest.raises(sennet.Timeout, match="a worker, holds 1"):
            producer.send(pattern(1, 4), timeout=0.05)
        assert (host(view) == pattern(0, 4)).all()
        del view
        producer.loan(timeout=PATIENCE).close()
        assert producer.stats().finished == 1


def test_arrays_of_finished_frames_in_every_slot_are_warned_of():
    with queue(2, slots=2) as (producer, worker), warnings.catch_warnings():
        warnings.simplefilter("error")
        _arrays = [keep_an_array(worker) for _ in range(2)]
        with pytest.raises(RuntimeWarning, match="finished frames in all 2 slots"):
            producer.send(pattern(2, 4), timeout=PATIENCE)


def test_forked_child_leaves_the_queue_and_the_frame_to_its_parent():
    source = """
        import os, sys, sennet
        with sennet.Producer("jobs", 4, queue=True) as producer:
            producer.send(b"1234")
            with sennet.Consumer("jobs", worker=True).receive():
                if (child := os.fork()) == 0:
                    sys.exit()
                print(os.waitpid(child, 0)[1])
            producer.drain()
            print(producer.stats().finished, producer.stats().redelivered)
    """
    assert script(source).communicate(timeout=PATIENCE)[0].split() == ["0", "1", "0"]


def test_view_that_holds_up_a_hand_back_is_warned_of():
    with queue() as (producer, worker), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        frame = worker.receive(PATIENCE)
        view = frame.tree()
        frame.hand_back()
        eventually(lambda: any("`del` those" in str(one.message) for one in caught))
        del view
        close(worker)


def test_dropped_frames_are_given_once_or_warned_of():
    with queue(3, max_deliveries=1) as (producer, worker):
        for work in (close, hand_back, close):
            work(worker)
        producer.drain(PATIENCE)
        assert (producer.take_dropped(), producer.take_dropped()) == ([2], [])
        with producer.loan() as loan:
            loan.fill(0)
        hand_back(worker)
        producer.drain(PATIENCE)
        with pytest.warns(RuntimeWarning, match=f"numbered {loan.sequence};"):
            producer.close()
    assert loan.sequence == 4


def test_queue_with_no_worker_says_so():
    producer = sennet.Producer("jobs", 4, queue=True)
    producer.send(b"1234")
    with pytest.raises(sennet.Timeout, match="0.05 s.*no worker"):
        asyncio.run(producer.drain_async(0.05))
    with pytest.warns(RuntimeWarning, match="1 frames and no worker"):
        del producer
        gc.collect()


def test_with_block_drains_for_a_late_worker_whose_variable_holds_the_last_array():
    seen = []

    def work():
        for frame in sennet.Consumer("jobs", worker=True, timeout=PATIENCE):
            _array = frame.__dlpack__()
            seen.append(frame.sequence)

    with sennet.Producer("jobs", 4, queue=True) as producer:
        for _ in range(5):
            producer.send(b"1234")
        (thread := threading.Timer(0.1, work)).start()
    assert seen == [1, 2, 3, 4, 5]
    thread.join()


def test_misuse_is_refused():
    for options, words in [({"queue": True, "max_deliveries": 0}, "1 or more"), ({"max_deliveries": 2}, "`queue`")]:
        with pytest.raises(sennet.InvalidArgument, match=words):
            sennet.Producer("jobs", 4, **options)
    with sennet.Producer("jobs", 4, keep_last=True) as producer:
        producer.send(b"1234")
        with pytest.raises(sennet.Unsupported, match="no work queue"):
            sennet.Consumer("jobs", worker=True)
        with pytest.raises(sennet.InvalidArgument, match="not a worker's"):
            sennet.Consumer("jobs").receive(PATIENCE).hand_back()


@pytest.mark.parametrize(
    "ending, finished",
    [("frame.close()", 1), ("frame.close(); time.sleep(1); os._exit(1)", 1), ("pass", 0), ("os._exit(1)", 0)],
)
def test_worker_that_exits_holding_an_array(ending, finished):
    with queue() as (producer, worker):
        source = f"""
            import ctypes, os, time, sennet
            frame = sennet.Consumer("jobs", worker=True).receive()
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(frame.__dlpack__()))
            {ending}
        """
        assert script(source).communicate(timeout=PATIENCE)[1] == ""
        eventually(lambda: len(producer.stats().consumers) == 1)
        assert (producer.stats().finished, producer.stats().waiting) == (finished, 1 - finished)
        if not finished:
            close(worker)


@INTERRUPTED[0]
@INTERRUPTED[1]
@pytest.mark.parametrize("merged", [False, True])
def test_ctrl_c_finishes_no_frame_unseen(merged):
    with queue(0, max_deliveries=255) as (producer, worker):
        frames, seen = iter(sennet.merge([worker]) if merged else worker), []

        for number, delay in enumerate(delays(2e-4, 200), 1):
            producer.send(pattern(0, 4))
            taken = interrupt(frames.__next__, delay)
            if number % 2 or not taken:
                taken.clear()  # as if Ctrl-C had come just after the call
                taken.append(next(frames))
            seen.append((taken[0][1] if merged else taken[0]).sequence)
        assert seen == list(range(1, 201))
        frames.close()
        close(worker)
        producer.drain(PATIENCE)
