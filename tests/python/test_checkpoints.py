"""sennet.load and sennet.save. test_safetensors.py holds the format against its own package."""

import functools
import itertools
import os
import random
import warnings

import numpy as np
import pytest
from support import INTERRUPTED, PATIENCE, delays, has_weights, host, interrupt, pattern, weights

import sennet

pytestmark = INTERRUPTED


@pytest.fixture
def path(tmp_path):
    sennet.save(weights(1), tmp_path / "model.safetensors", {"format": "pt", "naïve": '"é"\n'})
    return tmp_path / "model.safetensors"


def test_arrays_in_any_memory_and_layout_come_back_with_no_warning(tmp_path):
    arrays = {
        "transposed": pattern(1, 3, 4).T,
        "scalar": np.float16(2),
        "none": np.zeros((0, 3)),
        "é": np.bool_([1]),
    }
    for memory in ("shared", "device", "pinned"):
        buffer = sennet.Buffer((2, 3), "int32", memory=memory)
        buffer.copy_from(pattern(2, 2, 3))
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            sennet.save(arrays | {"view": buffer.view((3, 2), strides=(4, 12))}, str(tmp_path / "a.safetensors"))
        expected, loaded = arrays | {"view": pattern(2, 2, 3).T}, sennet.load(tmp_path / "a.safetensors", device=0)
        assert set(loaded) == set(expected) and loaded.version is None
        for name, array in expected.items():
            np.testing.assert_array_equal(host(loaded[name]), array, strict=True)


def test_metadata_is_kept_and_can_be_added_to(path):
    parcel = sennet.load(path.parent)
    assert parcel.metadata == {"format": "pt", "naïve": '"é"\n'} and not parcel["bias"].read_only
    sennet.save(parcel, path, metadata={"format": "np", "step": "7"})
    again = sennet.load(path, read_only=True)
    assert again.metadata == parcel.metadata | {"format": "np", "step": "7"}
    assert has_weights(again, 1) and again["bias"].read_only


def test_filter_chooses_names_and_progress_counts_their_bytes(path):
    told = []
    parcel = sennet.load(path, filter=lambda name: name == "bias", progress=lambda *pair: told.append(pair))
    assert list(parcel) == ["bias"] and (told[0], told[-1]) == ((0, 128), (128, 128))


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt, sennet.Timeout])
def test_callback_that_raises_cancels(path, store, error):
    def fail(*arguments):
        raise error

    def fail_at_the_end(done, total):
        if done == total:
            raise error

    for options in ({"filter": fail}, {"progress": fail}, {"progress": fail_at_the_end}):
        for load in (sennet.load, functools.partial(store.load, "model")):
            with pytest.raises(error):
                load(path, **options)
    with pytest.raises(error):
        sennet.save(weights(2), path, progress=fail_at_the_end)
    assert has_weights(sennet.load(path), 1) and os.listdir(path.parent) == [path.name]
    assert store.stats().key_count == 0


def test_bad_input_is_refused_and_leaves_the_file(path):
    with pytest.raises(sennet.NotFound, match="absent"):
        sennet.load(path.parent / "absent")
    with pytest.raises(TypeError, match="need names"):
        sennet.save(pattern(1, 2), path)
    with pytest.raises(TypeError, match="value 7 is not a string"):
        sennet.save(weights(2), path, {"step": 7})
    with pytest.raises(sennet.InvalidArgument, match="zero byte"):
        sennet.save(weights(2), path, {"step": "7\0"})
    with pytest.raises(sennet.Unsupported, match="note"):
        sennet.save({"note": sennet.Event(interprocess=True)}, path)
    assert has_weights(sennet.load(path), 1)
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(sennet.BadMessage, match="model.safetensors"):
        sennet.load(path)


def test_store_reads_the_files_only_when_they_have_changed(path, store):
    told = []
    first = store.load("model", path)
    again = store.load("model", str(path), progress=lambda *pair: told.append(pair))
    assert (again.version, told, again.metadata) == (first.version, [], sennet.load(path).metadata)
    sennet.save(weights(2), path)
    second = store.load("model", path)
    assert second.version > first.version and has_weights(second, 2) and has_weights(first, 1)
    assert list(store.load("model", path, filter="bias".__eq__)) == ["bias"]


def test_mistaken_load_says_why_and_leaves_the_key(path, store):
    version = store.load("model", path).version
    with pytest.raises(sennet.InvalidArgument, match="filter leaves no tensor"):
        store.load("model", path, filter="bais".__eq__)
    with pytest.raises(sennet.NotFound, match="download a hub's model"):
        store.load("model", "org/model")
    with pytest.raises(TypeError, match="'cuda:0' is not .* a GPU's number"):
        store.load("model", path, "cuda:0")
    assert store.get("model").version == version


def test_attachment_follows_the_same_tensors_in_any_order(tmp_path, store):
    def shuffled(seed):
        arrays = [(f"w{i}", np.full(100 * i, seed + i, dtype)) for i, dtype in enumerate(["u1", "f4", "f2", "f4"] * 3)]
        random.Random(seed).shuffle(arrays)
        return dict(arrays)

    def load(arrays):
        sennet.save(arrays, tmp_path / "model.safetensors")
        store.load("model", tmp_path / "model.safetensors")

    def put(arrays):
        store.put("model", arrays)
        assert list(store.get("model")) == list(arrays)

    def put_parcel(arrays):
        store.put("model", sennet.Parcel(arrays, copy=True))

    def make(arrays):
        store.remove("model")
        store.get_or_make("model", lambda: arrays)

    for seed, (first, second) in enumerate(itertools.product([load, put, put_parcel, make], repeat=2)):
        first(shuffled(seed))
        with store.attach("model") as attachment:
            second(new := shuffled(100 + seed))
            attachment.update(PATIENCE)
            assert all(attachment[name].tobytes() == array.tobytes() for name, array in new.items())


def test_interrupted_save_is_whole_or_absent(path):
    last = 1
    for seed, delay in enumerate(delays(3e-2, 60), 2):
        last = seed if interrupt(functools.partial(sennet.save, weights(seed), path), delay) else last
        loaded = interrupt(functools.partial(sennet.load, path), delay) or [sennet.load(path)]
        assert has_weights(loaded[0], last) and os.listdir(path.parent) == [path.name]
