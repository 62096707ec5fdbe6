"""Nested containers and plain values, by every route."""

import asyncio
import collections
import json
import pickle
import sys
import threading
import types
from typing import NamedTuple

import numpy as np
import pytest
from routes import KEEP_STRIDES, ROUTES, by_frame, over_a_socket
from support import PATIENCE, channel, host, pattern

import sennet
from sennet._core import RawParcel

each_route = pytest.mark.parametrize("deliver", ROUTES.values(), ids=ROUTES)


class Batch(NamedTuple):
    images: object
    label: object


class Cache(NamedTuple):
    keys: object
    values: object


def picture(node):
    """Spells out a tree with its types and its order, so that 1, 1.0 and True differ, and nan is itself."""
    if isinstance(node, sennet.Buffer | np.ndarray | np.generic):
        array = host(node) if isinstance(node, sennet.Buffer) else node
        return str(array.dtype), array.shape, array.tolist()
    if isinstance(node, dict):
        return type(node), [(repr(key), picture(child)) for key, child in node.items()]
    if isinstance(node, list | tuple):
        return type(node), [picture(child) for child in node]
    return repr(node)


VALUES = [None, True, 1, 1.0, -0.0, 0.1, 5e-324, -(10**400), 2**53 + 1, float("nan"), float("inf"), -float("inf")]
TREES = {
    "optimizer": {
        "state": {0: {"step": np.float64(3), "mean": pattern(1, 2, 3)}, 1: {}},
        "groups": [{"betas": (0.9, 0.99), "params": [0, 1]}],
    },
    "values": {"w": pattern(1, 2), "all": VALUES, "text": ["", 'é"\0\n\udc80', "item"], "bytes": [b"", b"\0\xff"]},
    "keys that collide": {
        "a": {"b": pattern(1, 1), "b.c": pattern(2, 1), "b~2": pattern(3, 1)},
        "a.b": pattern(4, 1),
        "a/b": {"c": pattern(5, 1)},
        1: pattern(6, 1),
        "1": pattern(7, 1),
        "sennet": {"tree": pattern(8, 1), "arrays": pattern(9, 1)},
    },
    "keys that are no names": {
        key: pattern(i, 1)
        for i, key in enumerate(["", "\0", "\udc80", "é" * 300, "é" * 301, "__metadata__", None, 2.5])
    },
    "the description's own name": {"sennet.tree": pattern(1, 2)},
    "list": [pattern(1, 2), [(), [], {}], ["item", "0"]],
    "tuple of one": (pattern(1, 2),),
    "named tuple": Batch(pattern(1, 2), Batch(3, pattern(2, 0))),
    "named tuple with a dict's names": [Cache(pattern(1, 2), pattern(2, 2))],
    "counter": {"w": pattern(1, 2), "milestones": collections.Counter([30, 80, 80])},
    "ordered": collections.OrderedDict(z=collections.OrderedDict(b=pattern(1, 1), a=pattern(2, 1)), a=b"bytes"),
}


@each_route
def test_tree_arrives_as_it_was_sent_and_can_be_sent_on(deliver):
    for name, tree in TREES.items():
        arrived = deliver(tree)
        assert picture(arrived.tree()) == picture(tree), name
        keys = list(tree if isinstance(tree, dict) else range(len(tree)))
        assert list(arrived) == keys and keys[0] in arrived and "absent" not in arrived
        assert [picture(child) for _, child in arrived.items()] == [picture(tree[key]) for key in keys]
        with pytest.raises(KeyError):
            arrived["absent"]
        for onward in ("frame", "copy", "file"):
            assert picture(ROUTES[onward](arrived).tree()) == picture(tree), (name, onward)


@pytest.mark.parametrize("route", [name for name in ROUTES if name != "attachment"])
def test_tree_needs_no_array(route):
    for tree in ({"done": True}, [], [1, 2]):
        assert ROUTES[route](tree).tree() == tree


def test_other_containers_arrive_as_the_nearest_plain_one():
    local = collections.namedtuple("Local", "x y")
    mapping = types.MappingProxyType({np.int64(3): collections.defaultdict(list, a=[np.str_("s")])})
    first, second = by_frame([mapping, local(1, 2)]).tree()
    assert picture(first) == picture({3: {"a": ["s"]}})
    assert (type(second).__name__, second.x, second) == ("Local", 1, (1, 2))


def test_changing_a_branch_does_not_change_the_parcel():
    parcel = sennet.Parcel({"a": [1]})
    parcel["a"].append(2)
    parcel.tree()["a"].clear()
    assert parcel["a"] == [1] and parcel.metadata == {}


def test_flat_dict_has_no_description():
    flat = {"a.b": pattern(1, 2), "note": b"hi"}
    frame = by_frame(flat, user=b"mine")
    assert [part.name for part in frame.layout.parts] == list(flat) and frame["note"].tobytes() == b"hi"
    assert sennet.Parcel(flat, copy=True)._open().metadata() == {}
    assert ROUTES["file"](flat)["note"] == ROUTES["file"](sennet.Parcel(flat, copy=True))["note"] == b"hi"
    assert by_frame({"a": [flat]}, user=b"mine").user == b"mine"


def test_other_programs_see_flat_names(tmp_path):
    tree = {"a": {"b": pattern(1, 2)}, "a.b": pattern(2, 2), "list": [3, (pattern(3, 2),)]}
    names = ["a.b~2", "a.b", "list.1.0"]
    assert list(sennet.Parcel(tree, copy=True)._open().indices()) == names
    assert [part.name for part in by_frame(tree).layout.parts] == [*names, "sennet.tree"]
    sennet.save(tree, path := tmp_path / "tree.safetensors")
    assert list(sennet.load(path, filter=lambda name: name != "a.b")) == ["a.b~2", "list.1.0"]
    package = pytest.importorskip("safetensors.numpy")
    assert picture(package.load_file(path)["list.1.0"]) == picture(pattern(3, 2))
    with pytest.importorskip("safetensors").safe_open(path, "numpy") as file:
        metadata = file.metadata()
    package.save_file(package.load_file(path) | {"added": pattern(4, 2)}, path, metadata)
    assert picture(sennet.load(path).tree()) == picture(tree | {"added": pattern(4, 2)})


def nest(depth, width=1):
    tree = pattern(1, 2) if width == 1 else 0
    for _ in range(depth):
        tree = [tree] * width
    return tree


@each_route
def test_what_cannot_be_sent_is_refused_by_its_path(deliver):
    cycle = {"a": [0, {}]}
    cycle["a"][1]["up"] = cycle["a"]
    for error, text, tree in [
        (TypeError, r"^\['optim'\]\[1\]\['hook'\]: 'lock' is not", {"optim": [1, {"hook": threading.Lock()}]}),
        (TypeError, r"^\['a'\]: 'set' is not an array; convert", {"a": {1}}),
        (TypeError, r"^\[0\]\['label'\]: a masked", [Batch(1, np.ma.array([1], mask=[1]))]),
        (TypeError, r"^\['a'\]: the key \(1, 2\)", {"a": {(1, 2): 3}}),
        (sennet.Limit, r"^\[0\]: the array has 9 dim", [np.zeros((2,) * 9).T]),
        (sennet.InvalidArgument, r"^\['a'\]\[1\]\['up'\] is \['a'\] again", cycle),
        (sennet.Limit, r"^\[0\]\[0\].* over 100 containers", nest(100_000)),
    ]:
        with pytest.raises(error, match=text):
            deliver(tree)
    assert picture(deliver(nest(100)).tree()) == picture(nest(100))


@pytest.mark.parametrize("route", [name for name in ROUTES if "frame" not in name])
def test_array_without_a_name_is_refused(route):
    for array in (pattern(1, 2), sennet.Buffer(2), by_frame(pattern(1, 2))):
        with pytest.raises(TypeError, match="need names, so give a dict"):
            ROUTES[route](array)


def test_mistakes_with_a_whole_tree_name_the_way_out():
    with pytest.raises(BufferError, match=r"with tree\(\) or sennet.torch.tensors"):
        np.from_dlpack(by_frame([pattern(1, 2), pattern(2, 2)]))
    with pytest.raises(TypeError, match="^this Parcel cannot be pickled.*sennet.save"):
        pickle.dumps(sennet.Parcel([1]))


def test_tree_that_doubles_at_each_level_is_refused():
    with pytest.raises(sennet.Limit, match="make arrays of its long lists"):
        sennet.Parcel(nest(64, 2))


def described(tree):
    return json.dumps({"version": 1, "tree": tree})


DAMAGED = [
    "{",
    "[]",
    "[" * 100_000,
    '{"version":1}',
    '{"version":"1","tree":["dict"]}',
    '{"version":1,"tree":' + '["list",' * 101 + '["item","a"]' + "]" * 101 + "}",
    *map(described, [3, ["item", "a"], ["list"], ["dict", "a", 1], ["dict", "x"], ["dict", "x", 1, "x", 2]]),
    *(
        described(["dict", "x", node])
        for node in [[], {}, ["set"], ["item", "b"], ["item", 1], ["bytes", "?"], ["int", "x"], ["float", "1"]]
        + [["dict", ["list"], 1], ["named_tuple", "os", "class", "x", 1], ["named_tuple", 1, 2]]
    ),
]


def with_description(text):
    """Gives functions that open a parcel and a frame that have the array "a" and this description."""
    raw, size = RawParcel.create(), len(text)
    raw.put_tensor("a", sennet.Buffer(4), False, False)
    raw.put_metadata("sennet.tree", text)
    parts = sennet.Part("a", 0, "uint8", (4,)), sennet.Part("sennet.tree", 256, "uint8", (size,))
    with channel(like=sennet.Layout(256 + size, parts), slots=1) as (producer, consumer):
        with producer.loan() as loan:
            loan["sennet.tree"].copy_from(text.encode())
        frame = consumer.receive(PATIENCE)
    return lambda: sennet.Parcel.from_c_handle(raw.c_handle).tree(), frame.tree


def test_damaged_description_is_a_bad_message():
    for text in DAMAGED:
        for read in with_description(text):
            with pytest.raises(sennet.BadMessage, match="'sennet.tree', is damaged"):
                read()
    for read in with_description('{"version":2}'):
        with pytest.raises(sennet.Unsupported, match="update sennet"):
            read()


def test_description_imports_nothing():
    for read in with_description(described(["named_tuple", "this", "Zen", "x", ["item", "a"]])):
        assert read().x.shape == (4,) and "this" not in sys.modules


def test_producer_takes_its_room_and_its_loans_from_an_example():
    example = {"batch": [pattern(i, 4) for i in range(9)], "step": 0}
    with channel(like=example) as (producer, consumer):
        later = example | {"step": 10**9, "note": "x" * 2000}
        asyncio.run(producer.send_async(later))
        frame = consumer.receive(PATIENCE)
        assert picture(frame.tree()) == picture(later)
        for like, wanted in [(None, example), (frame, later), (later, later)]:
            with producer.loan(like=like) as loan:
                with pytest.raises(sennet.InvalidArgument, match="nothing has written"):
                    loan.publish()
                for i, buffer in enumerate(loan["batch"]):
                    buffer.copy_from(pattern(i, 4))
            assert picture(consumer.receive(PATIENCE).tree()) == picture(wanted)
        with pytest.raises(sennet.Limit, match="max_parts is 10.*one for its description"):
            producer.send([pattern(i, 1) for i in range(10)])
        with pytest.raises(sennet.OutOfRange, match="with the description"):
            producer.send(["x" * 100_000])


def test_attachment_gives_the_values_of_the_version_that_is_mapped(store):
    store.put("model", {"layers": [pattern(1, 4)], "step": 1, "note": b"one"})
    attachment = store.attach("model")
    held = attachment["layers"][0]
    store.put("model", second := {"layers": [pattern(2, 4)], "step": 2, "note": b"two"}, metadata={"a": "b"})
    assert attachment["step"] == 1
    attachment.update()
    assert picture(attachment.tree()) == picture(second) and (host(held) == pattern(2, 4)).all()
    attachment.sleep()
    assert (attachment["step"], attachment["note"], len(attachment)) == (2, b"two", 3)


def test_nested_event_and_added_metadata_keep_the_tree(store):
    parcel = over_a_socket(sennet.Parcel({"events": [sennet.Event(interprocess=True)]}))
    assert isinstance(parcel["events"][0], sennet.Event) and parcel.get_event("events.0", allow_record=True)
    store.put("key", sennet.Parcel(TREES["list"], copy=True), metadata={"a": "b"})
    assert picture(store.get("key").tree()) == picture(TREES["list"]) and store.get("key").metadata == {"a": "b"}


def address(buffer):
    return sennet._core.read_array(buffer, None).part.offset


@pytest.mark.parametrize("route", KEEP_STRIDES)
def test_views_stay_one_memory_only_if_they_share_a_byte(route):
    wide, other = pattern(1, 8, 64), pattern(2, 8, 64)
    views = {"left": wide[:, :3], "right": wide[1:, 2:4], "first": other[:, 0], "second": other[:, 1]}
    views |= {"reversed": wide[::-1], "bytes": wide.view("uint8")[0, 1:3]}
    arrived = ROUTES[route](views).tree()
    assert picture(arrived) == picture(views)
    assert [address(arrived[name]) - address(arrived["left"]) for name in ("right", "bytes")] == [256 + 8, 1]
    assert arrived["first"].strides == arrived["second"].strides == (4,) and arrived["reversed"].strides == (256, 4)


def test_transposed_copy_in_a_parcel_is_dense():
    turned = pattern(1, 2, 3, 4).transpose(2, 0, 1)
    buffer = sennet.Parcel({"a": turned}, copy=True)["a"]
    assert buffer.strides == (24, 12, 4) and (host(buffer) == turned).all()


def test_copy_in_another_order_can_be_written():
    buffer = sennet.Parcel({"a": pattern(1, 5, 2, 3, 4).transpose(0, 3, 1, 2)}, copy=True)["a"]
    buffer.copy_from(pattern(2, 5, 4, 2, 3))
    assert buffer.strides == (96, 4, 48, 16) and (host(buffer) == pattern(2, 5, 4, 2, 3)).all()
    buffer.fill(0)
    assert not host(buffer).any()


@each_route
def test_subclass_of_bytes_arrives_as_bytes_do(deliver):
    for wrap in (lambda data: {"a": data, "w": pattern(1, 2)}, lambda data: [data, pattern(1, 2)]):
        assert picture(deliver(wrap(np.bytes_(b"text"))).tree()) == picture(deliver(wrap(b"text")).tree())


def test_store_refuses_what_no_reader_could_get(store):
    with pytest.raises(sennet.BadMessage, match="sennet.tree"):
        store.put("key", {"a": pattern(1, 2)}, metadata={"sennet.tree": "mine"})
    with pytest.raises(sennet.Unsupported, match='"ready" is an event'):
        store.put("key", {"a": pattern(1, 2), "ready": sennet.Event(interprocess=True)})
    assert not store.entries()
