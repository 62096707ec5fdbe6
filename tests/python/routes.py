"""Each way that a tree can travel."""

import contextlib
import os
import socket
import warnings

from support import PATIENCE, channel

import sennet


def by_frame(data, **options):
    with channel(1 << 18, max_parts=64, slots=1) as (producer, consumer):
        producer.send(data, **options)
        return consumer.receive(PATIENCE)


def over_a_socket(parcel):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        parcel.send(ours)
        return sennet.Parcel.receive(theirs, PATIENCE)


def in_place(data):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*cannot be shared in place")
        return over_a_socket(sennet.Parcel(data))


def by_file(data):
    path = os.path.join(os.environ["SENNET_DIR"], "tree.safetensors")
    sennet.save(data, path)
    return sennet.load(path)


@contextlib.contextmanager
def stored(data):
    with sennet.StoreServer("routes"), sennet.Store("routes", timeout=PATIENCE) as store:
        store.put("tree", data)
        yield store


def by_store(data):
    with stored(data) as store:
        return store.get("tree")


def by_attachment(data):
    with stored(data) as store:
        return store.attach("tree")


ROUTES = {
    "frame": by_frame,
    "strided frame": lambda data: by_frame(data, keep_strides=True),
    "in place": in_place,
    "copy": lambda data: over_a_socket(sennet.Parcel(data, copy=True)),
    "file": by_file,
    "store": by_store,
    "attachment": by_attachment,
}
KEEP_STRIDES = [name for name in ROUTES if name not in ("frame", "file")]
