"""Parcels, over sockets and through multiprocessing."""

import ctypes
import json
import multiprocessing
import socket

import numpy as np
import pytest
from support import PATIENCE, host, pattern

import sennet
from sennet._core import RawParcel


def fill_and_answer(pipe, given, queue):
    given.fill(1)
    buffer, event = queue.get()
    event.synchronize(PATIENCE)
    buffer.copy_from(host(buffer) + 1)
    pipe.send(buffer)
    pipe.recv()


@pytest.mark.parametrize("memory", ["shared", "legacy"])
def test_buffers_and_events_pickle_as_the_same_memory(spawn, memory):
    given, buffer = sennet.Buffer(4, memory=memory), sennet.Buffer((2, 3), "int32", memory=memory)
    buffer.copy_from(pattern(1, 2, 3))
    event, queue = sennet.Event(interprocess=True), multiprocessing.get_context("spawn").Queue()
    event.record(sennet.Stream())
    pipe = spawn(fill_and_answer, given.view(2, offset=1), queue)
    queue.put((buffer, event))
    returned = pipe.recv()
    pipe.send(None)
    assert given.tobytes()[1:3] == b"\1\1"
    assert (host(buffer) == pattern(1, 2, 3) + 1).all() and (host(returned) == host(buffer)).all()


def test_memory_that_cannot_be_shared_says_what_to_do():
    with pytest.raises(sennet.Unsupported, match="copy=True for 'a'"):
        sennet.Parcel({"a": sennet.Buffer(1, memory="device")})
    with pytest.raises(sennet.Unsupported, match="'a' is in host memory"):
        sennet.Parcel({"a": pattern(1, 2)}, copy=False)
    with pytest.warns(RuntimeWarning, match="later changes will not show"):
        assert (host(sennet.Parcel({"a": pattern(1, 2)})["a"]) == pattern(1, 2)).all()


def serve_snapshot(pipe):
    items = {"weights": pattern(1, 3, 4).T, "none": np.zeros(0), "note": b"hello"}
    with sennet.Listener("model") as listener, listener.accept(PATIENCE) as connection:
        sennet.Parcel(items, copy=True, read_only=True).send(connection)


def test_snapshot_outlives_its_sender(spawn):
    pipe = spawn(serve_snapshot)
    with sennet.connect("model", PATIENCE) as connection, sennet.Parcel.receive(connection, PATIENCE) as parcel:
        pipe.process.join(PATIENCE)
        items = dict(parcel)
        with pytest.raises(sennet.Closed):
            sennet.Parcel.receive(connection)
    assert list(items) == ["weights", "none", "note"] and items["note"] == b"hello" and items["none"].shape == (0,)
    assert (host(items["weights"]) == pattern(1, 3, 4).T).all() and items["weights"].read_only
    with pytest.raises(sennet.BadHandle):
        parcel["note"]


def test_parcel_larger_than_a_sockets_buffer_pickles():
    ours, theirs = multiprocessing.Pipe()
    with sennet.Parcel({"big": bytes(range(256)) * 8192}) as parcel:
        ours.send(parcel)
    assert theirs.recv()["big"] == bytes(range(256)) * 8192
    with pytest.raises(TimeoutError):
        sennet.Parcel.receive(theirs, 0.01)


@pytest.mark.parametrize(
    ("described", "error"),
    [
        (None, None),
        ({"version": 1, "arrays": {"a": [[2], "uint16", 0, [2]]}}, None),
        ({"version": 2}, sennet.Unsupported),
        ([], sennet.BadMessage),
        ({"version": 1, "arrays": {"a": 3}}, sennet.BadMessage),
        ({"version": 1, "arrays": {"a": [[5], "uint8", 0, [1]]}}, sennet.BadMessage),
        ({"version": 1, "arrays": {"a": [[1], "text", 0, [1]]}}, sennet.BadMessage),
    ],
)
def test_description_from_another_program_is_checked(described, error):
    raw, buffer = RawParcel.create(), sennet.Buffer(4)
    buffer.copy_from(b"abcd")
    handles = ctypes.c_uint64(raw.c_handle), ctypes.c_uint64(buffer.c_handle)
    assert ctypes.CDLL(sennet.get_library()).sn_parcel_put_buffer(handles[0], b"a", handles[1], None) == 0
    if described is not None:
        raw.put_bytes("sennet.arrays", json.dumps(described).encode())
    ours, theirs = socket.socketpair()
    with ours, theirs:
        raw.send(ours.fileno(), -1)
        if error:
            with pytest.raises(error):
                sennet.Parcel.receive(theirs)["a"]
        else:
            got = sennet.Parcel.receive(theirs)["a"]
            assert (got.tobytes(), got.dtype) == (b"abcd", "uint16" if described else "uint8")
