"""The store: versions, makers, parking, attachments, and the deaths of clients and servers."""

import asyncio
import enum
import multiprocessing.connection
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import (
    PATIENCE,
    eventually,
    has_weights,
    host,
    pattern,
    script,
    server_process,
    stop,
    weights,
)

import sennet


def test_put_is_a_read_only_snapshot_and_old_versions_last(store):
    buffer = sennet.Buffer(4, memory="device")
    buffer.fill(1)
    first = store.put("é", weights(1) | {"mine": buffer, "note": b"hi"}, metadata={"step": "1"})
    buffer.fill(2)
    old = store.get("é")
    second = store.put("é", sennet.Parcel(weights(2), copy=True, metadata={"a": "b"}), metadata={"step": "2"})
    new = store.get("é", newer_than=first)
    assert (old.version, new.version) == (first, second) and second > first
    assert has_weights(old, 1) and has_weights(new, 2) and list(old) == ["weight", "bias", "mine", "note"]
    assert (old["mine"].tobytes(), old["note"], old["mine"].read_only) == (b"\1" * 4, b"hi", True)
    assert (old.metadata, new.metadata) == ({"step": "1"}, {"a": "b", "step": "2"})
    size, device, me = store.entries()[0].size, sennet.Device().uuid, (os.getpid(),)
    assert store.entries() == [
        sennet.StoreEntry("é", first, "old", size, device, False, me),
        sennet.StoreEntry("é", second, "current", size, device, False, me),
    ]
    assert store.stats() == sennet.StoreStats(os.getpid(), 1, 1, 2 * size, 0, None)
    old.close(), new.close(), store.remove("é")
    eventually(lambda: store.entries() == [])


def test_in_place_and_writable_entries_are_one_memory(store):
    buffer = sennet.Buffer(4)
    store.put("counter", {"a": buffer}, in_place=True, writable=True)
    store.get("counter")["a"].fill(7)
    assert buffer.tobytes() == b"\7" * 4
    with pytest.raises(sennet.Unsupported, match="in place"):
        store.put("counter", {"a": sennet.Buffer(4, memory="legacy")}, in_place=True)


def test_tied_arrays_are_stored_once(store):
    tied = pattern(1, 4)
    store.put("model", {"a": tied, "b": tied, "c": tied.copy()}, writable=True)
    parcel = store.get("model")
    parcel["a"].fill(0)
    assert not host(parcel["b"]).any() and (host(parcel["c"]) == tied).all()


def test_replaces_names_the_version_that_is_expected(store):
    first = store.put("key", {"a": b"1"}, replaces=0)
    for wrong in (0, first + 1):
        with pytest.raises(sennet.InUse):
            store.put("key", {"a": b"2"}, replaces=wrong)
    assert store.put("key", {"a": b"3"}, replaces=first) > first and store.entries()[-1].device is None


def test_missing_keys_and_bad_arguments_say_so(store):
    for call in (store.get, store.attach, store.remove, store.park):
        with pytest.raises(sennet.NotFound, match="absent"):
            call("absent")
    with pytest.raises(sennet.Timeout, match="absent"):
        store.get("absent", timeout=0.01)
    for key, error in [(7, TypeError), ("", sennet.InvalidArgument), ("a\0", ValueError), ("\udc80", ValueError)]:
        with pytest.raises(error):
            store.get(key)
    with pytest.raises(sennet.InvalidArgument, match="timeout"):
        store.get("key", timeout=-1)
    with pytest.raises(sennet.Timeout, match="sennet store serve"):
        sennet.Store("other")
    with sennet.StoreServer("small", max_bytes=1) as server, sennet.Store("small") as small:
        with pytest.raises(sennet.Limit, match="whole limit of 1; restart the server"):
            small.put("model", weights(1))
        with pytest.raises(sennet.Timeout):
            server.wait(0.01)
        assert small.stats().max_bytes == 1


def test_wait_ends_with_a_newer_version_or_with_closing(store):
    first = store.put("model", weights(1))
    with ThreadPoolExecutor() as pool:
        newer = pool.submit(store.get, "model", newer_than=first)
        assert store.put("model", weights(2)) == newer.result(PATIENCE).version
        never = pool.submit(store.get, "other", timeout=None)
        with pytest.raises(sennet.Timeout):
            store.get("other", timeout=0.1)
        store.close()
        assert isinstance(never.exception(PATIENCE), sennet.Interrupted | sennet.BadHandle)
    assert has_weights(newer.result(), 2)


def test_parked_key_comes_back_with_its_version(store):
    version = store.put("model", weights(1))
    store.park("model")
    assert [entry.state for entry in store.entries()] == ["parked"] and store.stats().parked_bytes > 0
    parcel = asyncio.run(store.get_async("model"))
    assert parcel.version == version and has_weights(parcel, 1)


def test_waits_under_asyncio_can_time_out_and_be_cancelled(store):
    async def main():
        first = store.put("model", weights(1))
        attachment, descriptors = store.attach("model"), len(os.listdir("/proc/self/fd"))
        with pytest.raises(sennet.Timeout, match="absent"):
            await store.get_async("absent", timeout=0.01)
        with pytest.raises(sennet.NotFound):
            await store.get_async("absent", timeout=0)
        for wait in (store.get_async("model", newer_than=first), attachment.update_async()):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(wait, 0.02)
        eventually(lambda: len(os.listdir("/proc/self/fd")) == descriptors)
        both = asyncio.gather(store.get_async("model", newer_than=first), attachment.update_async())
        await asyncio.sleep(0.02)
        second = store.put("model", weights(2))
        parcel, version = await both
        assert parcel.version == version == second and has_weights(parcel, 2) and has_weights(attachment, 2)
        never = asyncio.ensure_future(store.get_async("absent"))
        await asyncio.sleep(0)
        store.close()
        with pytest.raises(sennet.Interrupted):
            await never

    asyncio.run(main())


def test_attachments_compare_by_identity(store):
    store.put("model", weights(1))
    one, other = store.attach("model"), store.attach("model")
    assert one == one and one != other and len({one, other, one}) == 2


def test_update_async_brings_a_parked_key_back_on_another_thread(store):
    store.put("model", weights(1))
    attachment, version = store.attach("model"), store.put("model", weights(2))
    store.park("model")
    states = []

    class Watched(ThreadPoolExecutor):
        def submit(self, call):
            def watched():
                states.append(store.entries()[-1].state)
                result = call()
                states.append(store.entries()[-1].state)
                return result

            return super().submit(watched)

    async def main():
        asyncio.get_running_loop().set_default_executor(Watched())
        return await attachment.update_async(PATIENCE)

    assert asyncio.run(main()) == version and has_weights(attachment, 2) and states == ["parked", "current"]


def test_makers_exception_propagates_and_the_next_is_chosen(store):
    is_making, may_fail = threading.Event(), threading.Event()

    def fail():
        is_making.set()
        may_fail.wait(PATIENCE)
        raise ZeroDivisionError

    made = sennet.Parcel(weights(1), copy=True, metadata={"by": "next"})
    with ThreadPoolExecutor() as pool:
        first = pool.submit(store.get_or_make, "model", fail)
        assert is_making.wait(PATIENCE) and [entry.state for entry in store.entries()] == ["making"]
        second = pool.submit(store.get_or_make, "model", lambda: made)
        with pytest.raises(sennet.Timeout, match=str(os.getpid())):
            store.get_or_make("model", fail, timeout=0.05)
        may_fail.set()
        assert isinstance(first.exception(PATIENCE), ZeroDivisionError) and has_weights(second.result(PATIENCE), 1)
    assert store.get_or_make("model", fail).metadata == {"by": "next"}
    with pytest.raises(sennet.BadHandle):
        made["bias"]
    with pytest.raises(TypeError, match="NoneType"):
        store.get_or_make("other", lambda: None)


def make_or_wait(pipe):
    def make():
        pipe.send("making")
        return weights(pipe.recv())

    parcel = sennet.Store().get_or_make("model", make)
    pipe.send((parcel.version, has_weights(parcel, 1)))


def test_one_worker_makes_and_another_takes_over_when_it_is_killed(store, spawn):
    pipes = [spawn(make_or_wait) for _ in range(3)]
    for ends_well in (False, True):
        [maker] = multiprocessing.connection.wait(pipes, PATIENCE)
        assert maker.recv() == "making"
        if ends_well:
            maker.send(1)
        else:
            maker.process.kill()
            pipes.remove(maker)
    assert [pipe.recv() for pipe in pipes] == [(store.get("model", timeout=PATIENCE).version, True)] * 2


def check_pickle(pipe):
    parcel = pipe.recv()
    pipe.recv()
    pipe.send((parcel.version, parcel.metadata, parcel["bias"].read_only, has_weights(parcel, 1)))


def test_stored_parcel_pickles_with_its_version_and_outlives_its_key(store, spawn):
    version, pipe = store.put("model", weights(1), metadata={"a": "b"}), spawn(check_pickle)
    pipe.send(store.get("model"))
    store.remove("model")
    pipe.send(None)
    assert pipe.recv() == (version, {"a": "b"}, True, True)


def test_attachment_keeps_its_addresses_through_updates_and_sleep(store):
    first = store.put("model", weights(1) | {"note": b"1"})
    with store.attach("model", device=0) as attachment:
        held = dict(attachment)
        assert list(held) == ["weight", "bias"] and "note" not in attachment and attachment.get("note") is None
        assert (attachment.version, attachment.device, held["bias"].read_only) == (first, sennet.Device(), True)
        with pytest.raises(sennet.Timeout):
            attachment.update(0)
        second = store.put("model", weights(2) | {"note": b"2"})
        assert has_weights(held, 1) and attachment.update() == second and has_weights(held, 2)
        assert attachment.parcel()["note"] == b"2"
        attachment.sleep()
        assert attachment.version is None
        with pytest.raises(sennet.OutOfRange):
            host(held["bias"])
        store.park("model")
        assert attachment.wake() == second and has_weights(held, 2)
        store.put("model", weights(3) | {"bias": np.zeros(5)})
        with pytest.raises(sennet.Unsupported, match="bias"):
            attachment.update()
        assert attachment.version == second
    assert has_weights(held, 2)


def test_key_may_be_a_subclass_of_str(store):
    key = enum.Enum("Key", {"MODEL": "model"}, type=str).MODEL
    store.put(key, weights(1))
    attachment, second = store.attach(key), store.put(key, weights(2))
    assert asyncio.run(attachment.update_async(PATIENCE)) == second == store.get("model").version


def test_what_a_client_holds_survives_a_killed_server():
    with server_process():
        store = sennet.Store()
        version, _ = store.put("held", weights(1)), store.put("dropped", weights(2))
        held = store.get("held")["bias"]
    with pytest.raises(sennet.Timeout):
        store.get("held")
    with server_process(), sennet.Store() as other:
        parcel = other.get("held", timeout=PATIENCE)
        assert parcel.version == version and has_weights(parcel, 1) and (host(held) == weights(1)["bias"]).all()
        with pytest.raises(sennet.Timeout):
            other.get("dropped", timeout=0.01)
        assert store.put("held", weights(3)) > version


def test_change_that_a_stopped_server_has_not_answered_has_an_unknown_outcome():
    with server_process() as server, sennet.Store() as store:
        stop(server)
        with pytest.raises(sennet.OutcomeUnknown, match="safe to repeat"):
            store.put("key", {"a": b"1"}, timeout=0)
        server.send_signal(signal.SIGCONT)
        assert store.get("key", timeout=PATIENCE)["a"] == b"1"


def test_rivals_start_one_server_which_outlives_them():
    source = "import sennet; print(sennet.Store('-odd name', start=True, timeout=60).stats().process)"
    outputs = {child.communicate(timeout=PATIENCE) for child in [script(source) for _ in range(3)]}
    process = sennet.Store("-odd name", start=True).stats().process
    os.kill(process, signal.SIGTERM)
    assert outputs == {(f"{process}\n", "")}
    eventually(lambda: not os.path.exists(os.path.join(os.environ["SENNET_DIR"], "-odd name")))


def test_server_that_cannot_start_says_why(tmp_path):
    with pytest.raises(sennet.Timeout, match="starting one failed: .*absent"):
        sennet.Store(tmp_path / "absent" / "store", start=True)
