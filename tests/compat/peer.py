"""One side of an exchange: `peer.py FUNCTION`. Either package can run a function, unless it says otherwise."""

import multiprocessing
import pickle
import sys
from multiprocessing.reduction import ForkingPickler

import numpy as np

import sennet

PATIENCE, FRAMES = 60, 20
AUTHKEY = b"family"  # Processes that exchange pickles have the same key, which they usually inherit.


def picture(seed):
    return (np.arange(24, dtype=np.int32) * 31 + seed).reshape(2, 3, 4)


def host(buffer):
    return np.from_dlpack(buffer, device="cpu", copy=True)


def produce():
    """Sends more frames than there are slots, so the consumer's releases must arrive too."""
    with sennet.Producer("frames", 4096, slots=2) as producer:
        producer.await_consumers(1, PATIENCE)
        for i in range(FRAMES):
            parts = {"picture": picture(i), "score": np.float16([i])}
            producer.send(parts, user=b"frame %d" % i, time_ns=i + 1, timeout=PATIENCE)


def consume():
    seen = []
    for i, frame in enumerate(sennet.Consumer("frames", timeout=PATIENCE)):
        with frame:
            assert (host(frame["picture"]) == picture(i)).all() and host(frame["score"]).tolist() == [i]
            seen.append((frame.sequence, frame.user, frame.time_ns))
    assert seen == [(i + 1, b"frame %d" % i, i + 1) for i in range(FRAMES)]


def produce_and_fail():
    with sennet.Producer("frames", like=picture(0)) as producer:
        producer.await_consumers(1, PATIENCE)
        producer.send(picture(0))
        raise RuntimeError("the camera broke")


def consume_until_failure():
    with sennet.Consumer("frames", timeout=PATIENCE) as consumer:
        assert (host(consumer.receive(PATIENCE)) == picture(0)).all()
        try:
            consumer.receive(PATIENCE)
        except sennet.PeerGone:
            return
    raise AssertionError("the producer's failure did not arrive")


def send_parcel():
    items = {"note": b"\0bytes", "event": sennet.Event(timing=False, interprocess=True)}
    for seed, memory in enumerate(("shared", "legacy")):
        items[memory] = sennet.Buffer((2, 3, 4), "int32", memory=memory)
        items[memory].copy_from(picture(seed))
    with sennet.connect("parcels", PATIENCE) as connection:
        sennet.Parcel(items).send(connection, PATIENCE)
        sennet.Parcel({"snapshot": picture(2)}, copy=True, read_only=True).send(connection, PATIENCE)
        assert sennet.Parcel.receive(connection, PATIENCE)["reply"] == b"written"
        assert (host(items["shared"]) == picture(3)).all() and (host(items["legacy"]) == picture(4)).all()


def receive_parcel():
    with sennet.Listener("parcels") as listener, listener.accept(PATIENCE) as connection:
        parcel, copied = sennet.Parcel.receive(connection, PATIENCE), sennet.Parcel.receive(connection, PATIENCE)
        assert parcel["note"] == b"\0bytes"
        parcel["event"].synchronize(PATIENCE)
        assert (host(copied["snapshot"]) == picture(2)).all() and copied["snapshot"].read_only
        for seed, memory in enumerate(("shared", "legacy")):
            buffer = parcel[memory]
            assert (host(buffer) == picture(seed)).all()
            buffer.copy_from(picture(seed + 3))
            buffer.synchronize(PATIENCE)
        sennet.Parcel({"reply": b"written"}).send(connection, PATIENCE)


VIEWS = {
    "whole": ((2, 3, 4), "int32", 0, (48, 16, 4)),
    "turned and reversed": ((4, 2), "int32", 48, (4, -48)),
    "scalar \N{GRINNING FACE}": ((), "int64", 8, ()),
    "empty": ((3, 0), "float16", 0, (2, 2)),
}


def send_views():
    whole = sennet.Buffer((2, 3, 4), "int32")
    whole.copy_from(picture(0))
    with sennet.connect("parcels", PATIENCE) as connection:
        sennet.Parcel({name: whole.view(*view) for name, view in VIEWS.items()}).send(connection, PATIENCE)


def receive_views():
    """A write through one view shows in them all."""
    with sennet.Listener("parcels") as listener, listener.accept(PATIENCE) as connection:
        views = dict(sennet.Parcel.receive(connection, PATIENCE))
    assert list(views) == list(VIEWS)
    for seed in range(2):
        for name, (shape, dtype, offset, strides) in VIEWS.items():
            expected = np.ndarray(shape, dtype, picture(seed), offset, strides)
            np.testing.assert_array_equal(host(views[name]), expected, strict=True)
        views["whole"].copy_from(picture(1))


def send_tree():
    """Only today's package runs this."""
    tied = picture(1)
    tree = {"layers": [{"w": tied}, tied], "turned": picture(2).transpose(2, 0, 1), "step": 3}
    with sennet.connect("parcels", PATIENCE) as connection, sennet.Producer("frames", like=tree) as producer:
        sennet.Parcel(tree, copy=True).send(connection, PATIENCE)
        producer.await_consumers(1, PATIENCE)
        producer.send(tree, user=b"mine", keep_strides=True)


def receive_tree_by_flat_names():
    with sennet.Listener("parcels") as listener, listener.accept(PATIENCE) as connection:
        parcel = sennet.Parcel.receive(connection, PATIENCE)
    frame = sennet.Consumer("frames", timeout=PATIENCE).receive(PATIENCE)
    assert list(parcel) == ["layers.0.w", "layers.1", "turned"] and frame.user == b"mine"
    for arrived in (parcel, frame):
        assert (host(arrived["layers.0.w"]) == picture(1)).all() and (host(arrived["layers.1"]) == picture(1)).all()
        assert (host(arrived["turned"]) == picture(2).transpose(2, 0, 1)).all()


def make_pickle():
    """Prints a pickle, and lives until its input ends. By then, the loader has written to the buffer."""
    multiprocessing.current_process().authkey = AUTHKEY
    buffer = sennet.Buffer((2, 3, 4), "int32")
    buffer.copy_from(picture(0))
    parcel = sennet.Parcel({"snapshot": picture(1), "note": b"\0bytes"}, copy=True)
    event = sennet.Event(timing=False, interprocess=True)
    print(ForkingPickler.dumps((buffer, parcel, event)).hex(), flush=True)
    sys.stdin.read()
    assert (host(buffer) == picture(2)).all()


def load_pickle():
    multiprocessing.current_process().authkey = AUTHKEY
    buffer, parcel, event = pickle.loads(bytes.fromhex(input()))
    assert (host(buffer) == picture(0)).all()
    assert (host(parcel["snapshot"]) == picture(1)).all() and parcel["note"] == b"\0bytes"
    event.synchronize(PATIENCE)
    buffer.copy_from(picture(2))
    buffer.synchronize(PATIENCE)


def own(make):
    """Prints whether it could take the name, and holds the name until its input ends."""
    try:
        owner = make()
    except sennet.InUse:
        print("refused", flush=True)
        return
    with owner:
        print("owned", flush=True)
        sys.stdin.read()


def produce_for_a_worker_and_a_watcher():
    """Only today's package runs this. Its one worker hands each frame back once."""
    description = sennet.Description("application/json", '{"fps": 30}')
    with sennet.Producer("frames", 4096, slots=2, queue=True, description=description) as producer:
        worker = sennet.Consumer("frames", worker=True)
        producer.await_consumers(2, PATIENCE)
        for i in range(FRAMES):
            parts = {"picture": picture(i), "score": np.float16([i])}
            producer.send(parts, user=b"frame %d" % i, time_ns=i + 1, timeout=PATIENCE)
            worker.receive(PATIENCE).hand_back()
            worker.receive(PATIENCE).close()


def own_described_queue():
    """Only today's package runs this."""
    own(lambda: sennet.Producer("name", 16, queue=True, description=sennet.Description("text/plain", bytes(65536))))


def observe_channel():
    stats = sennet.observe("name", PATIENCE)
    assert (stats.frame_size, stats.slots, stats.published, stats.consumers) == (16, 8, 0, [])
    sennet.Consumer("name", timeout=PATIENCE).close()


def ask_for_what_the_release_lacks():
    """Only today's package runs this."""
    assert not sennet.observe("name", PATIENCE).queue
    empty = sennet.Description()
    assert sennet.describe("name", PATIENCE) == sennet.Consumer("name", timeout=PATIENCE).description == empty
    try:
        sennet.Consumer("name", worker=True, timeout=PATIENCE)
    except sennet.Unsupported as error:
        print(error)


def own_channel():
    own(lambda: sennet.Producer("name", 16))


def own_listener():
    own(lambda: sennet.Listener("name"))


def print_location():
    print(sennet.__file__)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
