import contextlib
import os
import subprocess
import sys
import textwrap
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


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def script(source):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", textwrap.dedent(source)], text=True, **pipes)
