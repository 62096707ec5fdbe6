import contextlib
import ctypes
import os
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import sennet

PATIENCE = 60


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
