"""What the tests of recordings share."""

import contextlib
import subprocess
import sys
import time

import numpy as np
import pytest
from support import PATIENCE

import sennet

pytest.importorskip("mcap")
pytest.importorskip("foxglove_schemas_protobuf")

from sennet import _recording  # noqa: E402

PLAIN = sennet.Description()


@contextlib.contextmanager
def running(command, *arguments, **options):
    line = [sys.executable, "-m", f"sennet.{command}", *map(str, arguments)]
    with subprocess.Popen(line, text=True, **{"stderr": subprocess.PIPE} | options) as process:
        try:
            yield process
        finally:
            process.kill()


def ended(process, status=0):
    """Gives what the command said."""
    said = process.communicate(timeout=PATIENCE)[1]
    assert (process.returncode, "Traceback" in said) == (status, False), said
    return said


def noise(seed, size):
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8)


def frame(number, layout=None, *, name="camera", description=PLAIN, gap=0.001, time_ns=None, queue=False):
    layout = layout or sennet.Layout(16, ())
    source = _recording.Source(name, layout.size, 8, 8, 256, queue, description)
    at = 10**12 + round(number * gap * 1e9)
    user, data = b"%d" % number, noise(number, layout.size)
    return _recording.Frame(source, at, at if time_ns is None else time_ns, number + 1, 0, layout, user, data)


def write(path, frames):
    """Makes a recording, and gives the file's size after each frame."""
    with open(path, "wb", buffering=0) as file:
        writer, sizes = _recording.Writer(file, str(path.parent)), []
        for one in frames:
            writer.add_source(one.source)
            writer.add_frame(one)
            sizes.append(writer.mcap.size)
        writer.mcap.finish()
    return sizes


def read(path):
    with open(path, "rb") as file:
        reader = _recording.Reader(file)
        events = reader.events({source.name for source in reader.sources.values()})
        return [event for event in events if isinstance(event, _recording.Frame)]


def comparable(frames):
    return [(*one[:-1], one.data.tobytes()) for one in frames]


def take(consumer):
    """Gives a frame's contents, its time, and when it came."""
    with consumer.receive(PATIENCE) as one:
        came = time.monotonic_ns()
        return (one.layout, one.user, one.raw().tobytes()), one.time_ns, came


def take_all(consumer):
    taken = []
    with contextlib.suppress(sennet.Closed):
        while True:
            taken.append(take(consumer))
    return taken
