import contextlib
import ctypes
import itertools
import os
import random
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import sennet

PATIENCE, ROUNDS = 60, 1500
INTERRUPTED = [pytest.mark.timeout(method="thread"), pytest.mark.usefixtures("alarm_is_ctrl_c")]  # for interrupt()


def built(name):
    return Path(os.environ.get("BUILT", "build"), name)


def on_gpu():
    return sennet.driver() == "cuda"


def need_gpu():
    if not on_gpu():
        pytest.skip("it needs a GPU", allow_module_level=True)


def pattern(seed, *shape):
    return ((np.arange(np.prod(shape), dtype=np.int32) * 31 + seed * 1009) % 65521).reshape(shape)


def host(buffer):
    return np.from_dlpack(buffer, device="cpu", copy=True)


@contextlib.contextmanager
def channel(*shape, consumer=None, **options):
    with sennet.Producer("frames", *shape, **options) as producer:
        with sennet.Consumer("frames", timeout=PATIENCE, **(consumer or {})) as opened:
            yield producer, opened


@contextlib.contextmanager
def blocked_stream(for_seconds=PATIENCE):
    """Gives a stream whose work does not start until the block ends, or until that time has passed."""
    libc, library, stream = ctypes.CDLL(None), ctypes.CDLL(sennet.get_library()), sennet.Stream()
    gate = (ctypes.c_uint64 * 16)()
    libc.sem_init(gate, 0, 0)
    assert library.sn_stream_call(ctypes.c_uint64(stream.c_handle), libc.sem_wait, gate) == 0
    opener = threading.Timer(for_seconds, libc.sem_post, [gate])
    opener.start()
    try:
        yield stream
    finally:
        opener.cancel()
        opener.join()
        libc.sem_post(gate)
        stream.synchronize(PATIENCE)


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def script(source):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", textwrap.dedent(source)], text=True, **pipes)


def interrupt(call, delay, on_interrupt=id):
    """Raises Ctrl-C after `delay` seconds. Gives a list with the call's result, which is empty if the call raised."""
    results = []
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        results.extend(itertools.starmap(call, [()]))  # No bytecode runs between the return and the storing.
        while True:
            time.sleep(0.001)
    except KeyboardInterrupt as error:
        on_interrupt(error)
    return results


def delays(longest, count=ROUNDS):
    chance = random.Random(1)
    return [1e-6 * (longest / 1e-6) ** chance.random() for _ in range(count)]


@contextlib.contextmanager
def server_process():
    """Runs the default store's server until the block ends, and then kills it."""
    tool = Path(sennet.__file__).parent / "bin" / "sennet"
    with subprocess.Popen([tool, "store", "serve"], stderr=subprocess.DEVNULL) as server:
        try:
            sennet.Store(timeout=PATIENCE).close()
            yield server
        finally:
            server.kill()


def stop(process):
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)


def weights(seed):
    return {"weight": pattern(seed, 64, 32), "bias": pattern(seed + 1, 32)}


def has_weights(items, seed):
    return all((host(items[name]) == array).all() for name, array in weights(seed).items())
