"""with_numpy.py SENNET PEER: sends files that NumPy itself has saved, and checks what arrives."""

import io
import os
import subprocess
import sys
import tempfile

import numpy as np

SENNET, PEER = sys.argv[1:]
TYPES = "u1 i1 u2 i2 u4 i4 u8 i8 f2 f4 f8 c8 c16 ?".split()


def saved(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def send(content, *options):
    return subprocess.run([SENNET, "send", "a", *options], input=content, capture_output=True, timeout=60)


def check_arrives(array, version, stacked_dimensions):
    shape = array.shape[stacked_dimensions:]
    options = ["--shape", str(shape), "--dtype", array.dtype.name] if stacked_dimensions else []
    with subprocess.Popen([PEER, "describe", "a"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as peer:
        sender = send(saved(array, version), *options)
        assert sender.returncode == 0, sender.stderr
        data, parts = peer.communicate()
    frames = int(np.prod(array.shape[:stacked_dimensions]))
    assert parts.decode() == (" ".join(map(str, [array.dtype.name, *shape])) + ";") * frames, parts
    assert data == array.astype(array.dtype.newbyteorder("<")).tobytes(order="C"), (array.dtype, array.shape)


def check_refused(content, cause):
    sender = send(content, "--consumers", "0")
    assert sender.returncode == 1 and cause in sender.stderr.decode(), sender.stderr


def check_all():
    random = np.random.default_rng(1)
    for case, code in enumerate(TYPES * 2):
        dtype = np.dtype(code).newbyteorder("<>"[case // len(TYPES)])
        shape = tuple(random.integers(2, 5, size=case % 5))
        array = np.asarray(random.integers(0, 100, size=shape)).astype(dtype, order=random.choice(["C", "F"]))
        check_arrives(array, (1 + case % 3, 0), random.integers(max(array.ndim, 1)))
    check_arrives(np.arange(48, dtype="f4").reshape((2, 3, 1, 1, 1, 1, 1, 2, 4)).T, None, 2)

    check_refused(saved(np.zeros(2, [("x", "f4"), ("\u4e2d", "u1")]), (3, 0)), "structured")
    check_refused(saved(np.zeros(1, [(f"field{i}", "u1") for i in range(5000)]), (2, 0)), "structured")
    check_refused(saved(np.array([{}, None])), "Python objects")
    check_refused(saved(np.array(["text"])), "strings")
    check_refused(saved(np.zeros(2, "datetime64[s]")), "dates")
    check_refused(saved(np.zeros((0, 3))), "empty")
    for save in np.savez, np.savez_compressed:
        archive = io.BytesIO()
        save(archive, frames=np.zeros(4))
        check_refused(archive.getvalue(), ".npz archive")


with tempfile.TemporaryDirectory(dir="/tmp") as os.environ["SENNET_DIR"]:
    check_all()
