"""Deaths, signals, forks and exits."""

import os
import signal
import subprocess

import pytest
from support import PATIENCE, host, pattern, script

import sennet


def produce_for_ever(pipe):
    with sennet.Producer("frames", 1024, "int32") as producer:
        producer.await_consumers()
        for i in range(1, 1 << 30):
            producer.send(pattern(i, 1024))


def test_killed_producer_is_an_exception_after_whole_frames(spawn):
    process = spawn(produce_for_ever).process
    with pytest.raises(sennet.PeerGone, match="died"):
        for frame in sennet.Consumer("frames", timeout=PATIENCE):
            assert (host(frame) == pattern(frame.sequence, 1024)).all()
            if frame.sequence == 20:
                process.kill()
    assert frame.sequence >= 20


def hold_everything(pipe):
    consumer = sennet.Consumer("frames")
    held = [consumer.receive(), sennet.Parcel.receive(pipe)]
    pipe.send(len(held))
    pipe.recv()


def test_killed_consumer_frees_the_producer_and_ends_its_socket(spawn):
    pipe = spawn(hold_everything)
    with sennet.Producer("frames", 1, slots=1) as producer:
        producer.await_consumers(1, PATIENCE)
        producer.send(b"x")
        sennet.Parcel({"a": b""}).send(pipe)
        assert pipe.recv() == 2
        pipe.process.kill()
        producer.send(b"y", timeout=PATIENCE)
        with pytest.raises(sennet.Closed):
            sennet.Parcel.receive(pipe, PATIENCE)


@pytest.mark.parametrize(
    "wait",
    [
        "sennet.Consumer('nobody')",
        "consumer.receive()",
        "producer.await_consumers(2)",
        "[producer.send(b'x') for _ in range(9)]",
        "sennet.Listener('a').accept()",
        "sennet.connect('nobody')",
        "sennet.Parcel.receive(ends[0])",
        "sennet.Parcel({'a': bytes(1 << 24)}).send(ends[0])",
    ],
)
def test_wait_drops_the_gil_and_yields_to_ctrl_c(wait):
    child = script(f"""
        import sennet, signal, socket, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        producer, consumer, ends = sennet.Producer("frames", 1), sennet.Consumer("frames"), socket.socketpair()
        threading.Timer(0.2, lambda: print(flush=True)).start()
        {wait}
    """)
    assert child.stdout.readline() == "\n"
    child.send_signal(signal.SIGINT)
    assert child.communicate(timeout=PATIENCE)[1].endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize(("ending", "error"), [("pass", sennet.Closed), ("1 / 0", sennet.PeerGone)])
def test_exit_with_live_objects_is_clean(ending, error, names):
    child = script(f"""
        import sennet, threading
        producer, stream, event = sennet.Producer("frames", 4), sennet.Stream(), sennet.Event()
        consumer, listener = sennet.Consumer("frames"), sennet.Listener("listener")
        producer.await_consumers(2)
        producer.send(b"last")
        frame, loan, buffer = consumer.receive(), producer.loan(), sennet.Buffer(1 << 20)
        buffer.fill(1, stream)
        cycle = [frame.__dlpack__(), loan.__dlpack__(), sennet.Parcel(dict(a=buffer)), producer, stream]
        cycle.append(cycle)
        threading.Thread(target=listener.accept, daemon=True).start()
        {ending}
    """)
    with sennet.Consumer("frames", timeout=PATIENCE) as consumer:
        errors = child.communicate(timeout=PATIENCE)[1]
        assert consumer.receive(PATIENCE).tobytes() == b"last"
        with pytest.raises(error, match="ended" if ending == "pass" else "ZeroDivisionError"):
            consumer.receive(PATIENCE)
    if ending == "pass":
        assert (child.returncode, errors) == (0, "")
    else:
        assert (child.returncode, errors.count("Traceback")) == (1, 1) and errors.endswith("by zero\n"), errors
    assert "frames" not in os.listdir(names)


@pytest.mark.parametrize("status", [0, 1, "fatal"])
@pytest.mark.parametrize("scope", ["global producer", "pass"])
def test_exit_status_ends_an_open_channel(scope, status, names):
    child = script(f"""
        import sennet, sys
        def main():
            {scope}
            producer = sennet.Producer("frames", 4)
            producer.await_consumers()
            producer.send(b"last")
            sys.exit({status!r})
        main()
    """)
    with sennet.Consumer("frames", timeout=PATIENCE) as consumer:
        assert consumer.receive(PATIENCE).tobytes() == b"last"
        with pytest.raises(sennet.PeerGone if status else sennet.Closed, match="status 1" if status else "ended"):
            consumer.receive(PATIENCE)
    child.communicate(timeout=PATIENCE)
    assert child.returncode == bool(status) and "frames" not in os.listdir(names)


def test_open_channel_ends_before_exit_waits_for_a_child_that_reads_it():
    child = script("""
        import multiprocessing, sennet
        producer = sennet.Producer("frames", 4)
        reader = "import sennet; print(len(list(sennet.Consumer('frames'))))"
        multiprocessing.get_context("spawn").Process(target=exec, args=(reader, {})).start()
        producer.await_consumers()
        producer.send(b"last")
    """)
    assert child.communicate(timeout=PATIENCE) == ("1\n", "")


def test_dropped_producer_ends_though_exit_waits_for_a_thread_that_reads_it():
    child = script("""
        import sennet, sys, threading
        def main():
            producer, consumer = sennet.Producer("frames", 4), sennet.Consumer("frames")
            threading.Thread(target=lambda: print(len(list(consumer)))).start()
            producer.send(b"last")
            sys.exit()
        main()
    """)
    assert child.communicate(timeout=PATIENCE) == ("1\n", "")


def test_open_channel_ends_though_an_atexit_function_waits_for_its_reader():
    child = script("""
        import atexit, subprocess, sys
        reader = "import sennet; print(len(list(sennet.Consumer('frames'))))"
        atexit.register(subprocess.Popen([sys.executable, "-c", reader]).wait)
        import sennet
        producer = sennet.Producer("frames", 4)
        producer.await_consumers()
        producer.send(b"last")
    """)
    assert child.communicate(timeout=PATIENCE) == ("1\n", "")


def test_forked_child_is_told_and_harms_nothing():
    child = script("""
        import os, sennet, sys
        producer, consumer = sennet.Producer("frames", 1), sennet.Consumer("frames")
        if os.fork() == 0:
            try:
                producer.send(b"x")
            except sennet.Forked:
                sys.exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        producer.send(b"y")
        print(consumer.receive().tobytes())
    """)
    assert child.communicate(timeout=PATIENCE)[0] == "7\nb'y'\n"


def test_tool_from_the_wheel_sits_at_either_end():
    sender = subprocess.Popen("sennet send in --shape 2,3 --dtype int32".split(), stdin=subprocess.PIPE)
    receiver = subprocess.Popen("sennet receive out".split(), stdout=subprocess.PIPE)
    sender.stdin.write(pattern(1, 4, 2, 3).tobytes())
    sender.stdin.close()
    with sennet.Producer("out", (3, 2), "int32") as producer:
        producer.await_consumers(1, PATIENCE)
        for frame in sennet.Consumer("in", timeout=PATIENCE):
            producer.send(frame.view((3, 2), "int32", strides=(4, 12)))
    assert receiver.communicate(timeout=PATIENCE)[0] == pattern(1, 4, 2, 3).transpose(0, 2, 1).tobytes()
    assert (sender.wait(PATIENCE), receiver.returncode) == (0, 0)


def leave_open(pipe):
    producer = sennet.Producer("frames", 1)
    producer.await_consumers(1, PATIENCE)
    producer.send(b"x")


def test_worker_that_leaves_its_producer_open_has_not_ended_well(spawn):
    spawn(leave_open)
    frames = iter(sennet.Consumer("frames", timeout=PATIENCE))
    assert next(frames).tobytes() == b"x"
    with pytest.raises(sennet.PeerGone, match="left its producer open"):
        next(frames)
