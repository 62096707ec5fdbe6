"""Nested containers, which travel as flat names and a description. docs/formats.md gives the description."""

import base64
import enum
import itertools
import json
import math
import numbers
import os
import re
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ._errors import Error, InvalidArgument, Limit

DESCRIPTION = "sennet.tree"  # the name of a frame's part, and the key in a parcel's metadata
VERSION = 1
MAX_DEPTH = 100
MAX_VALUES = 1 << 18
MAPPINGS: dict[str, type] = {"counter": Counter, "ordered_dict": OrderedDict, "dict": dict}  # by their tags
_RESERVED_NAMES = (DESCRIPTION, "sennet.arrays", "__metadata__", "")
_UNFIT_IN_NAMES = re.compile("[\0\ud800-\udfff]")

Path = tuple[Any, ...]


class Route(NamedTuple):
    """What a frame, a parcel or a file can hold. Bytes that do not get a name go into the description."""

    longest_name: int
    names_bytes_of_flat_dict: bool
    names_all_bytes: bool


FRAME, PARCEL, FILE = Route(111, True, False), Route(255, True, True), Route(255, False, False)


class Flat(NamedTuple):
    """A tree's leaves by name. A single array has the empty name. It and a flat dict need no description."""

    leaves: dict[str, Any]
    description: str | None = None
    paths: Mapping[str, Path] = {}

    def path(self, name: str) -> Path:
        return self.paths.get(name, (name,) if name else ())


def spell(path: Path) -> str:
    return "".join(f"[{key!r}]" for key in path) or "the tree"


def at_path(error: Exception, path: Path) -> Exception:
    """Gives an error of the same type that begins with the path, unless the type is another library's."""
    is_known = isinstance(error, Error) or type(error) in (TypeError, ValueError, BufferError, RuntimeError)
    return type(error)(f"{spell(path)}: {error}").with_traceback(error.__traceback__) if path and is_known else error


class Kind(enum.Enum):
    LEAF = enum.auto()  # an array or an event, or something that reading it as an array will refuse
    BYTES = enum.auto()
    VALUE = enum.auto()
    MAPPING = enum.auto()
    SEQUENCE = enum.auto()
    CARRIER = enum.auto()  # a frame, a parcel or an attachment
    MODULE = enum.auto()  # of PyTorch, which travels as a dict of its tensors


LEAF, BYTES, VALUE, MAPPING, SEQUENCE, CARRIER, MODULE = Kind


def _find_kind(cls: type) -> Kind:
    if hasattr(cls, "_is_one_array"):
        return CARRIER
    if issubclass(cls, str | bytes):
        return BYTES if issubclass(cls, bytes) else VALUE
    if (torch := sys.modules.get("torch")) and issubclass(cls, torch.nn.Module):
        return MODULE
    if callable(getattr(cls, "keys", None)):  # A named tuple may have a field of that name.
        return MAPPING
    if hasattr(cls, "__dlpack__") or hasattr(cls, "__array_interface__"):  # NumPy's float64 is also a float.
        return LEAF
    if issubclass(cls, list | tuple):
        return SEQUENCE
    return VALUE if issubclass(cls, int | float | None) else LEAF


kind_of: Callable[[type], Kind] = lru_cache(maxsize=256)(_find_kind)


def _tensors_of(module: Any) -> dict[str, Any]:
    from ._modules import tensors_of

    return tensors_of(module)


def _describe_value(value: object) -> Any:
    """What not every reader of JSON would get exactly goes as text."""
    if isinstance(value, bytes):
        return ["bytes", base64.b64encode(value).decode()]
    if isinstance(value, float) and not math.isfinite(value):
        return ["float", str(float(value))]
    if isinstance(value, int) and abs(value) > 1 << 53:
        return ["int", hex(value)]
    return value


def _plain_key(key: object, path: Path) -> object:
    if kind_of(type(key)) in (VALUE, BYTES) or isinstance(key, float):
        return key
    if isinstance(key, numbers.Integral):
        return int(key)
    raise TypeError(f"{spell(path)}: the key {key!r} has type {type(key).__name__}; use a string or an integer")


def mapping_tag(mapping: object) -> str:
    return next((tag for tag, cls in MAPPINGS.items() if isinstance(mapping, cls)), "dict")


def _children(node: Any, path: Path) -> tuple[list[Any], Iterable[tuple[Any, Any]], bool]:
    """Gives the start of a container's description, its keys and values, and whether the description has the keys."""
    cls = type(node)
    if kind_of(cls) is MAPPING:
        pairs = ((_plain_key(key, path), node[key]) for key in node.keys())
        return [mapping_tag(node)], pairs, True
    if isinstance(node, list):
        return ["list"], enumerate(node), False
    fields = getattr(cls, "_fields", getattr(cls, "__match_args__", None))  # PyTorch's results have only the second.
    if fields is not None and len(fields) == len(node):
        return ["named_tuple", cls.__module__, cls.__qualname__], zip(fields, node, strict=True), True
    return ["tuple"], enumerate(node), False


class _Walk:
    """Describes a tree. The leaves get their names afterwards, when it is known which names would collide."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.leaves: list[tuple[Path, Any, list[Any]]] = []  # each with its description, which lacks the name
        self.ancestors: dict[int, Path] = {}
        self.count = 0

    def describe(self, node: Any, path: Path) -> Any:
        self.count += 1
        if self.count > MAX_VALUES:
            raise Limit(f"{spell(path)}: the tree has over {MAX_VALUES} values; make arrays of its long lists")
        kind = kind_of(type(node))
        if kind is CARRIER and not node._is_one_array():
            return self.describe(node.tree(), path)
        if kind is MODULE:
            return self.describe(_tensors_of(node), path)
        if kind is MAPPING or kind is SEQUENCE:
            return self.describe_container(node, path)
        if kind is VALUE or (kind is BYTES and not self.route.names_all_bytes):
            return _describe_value(node)
        described = ["item"]
        self.leaves.append((path, bytes(node) if kind is BYTES else node, described))
        return described

    def describe_container(self, node: Any, path: Path) -> list[Any]:
        if id(node) in self.ancestors:
            raise InvalidArgument(f"{spell(path)} is {spell(self.ancestors[id(node)])} again; break the cycle")
        if len(path) >= MAX_DEPTH:
            raise Limit(f"{spell(path[:8])}... is nested over {MAX_DEPTH} containers deep; flatten it")
        self.ancestors[id(node)] = path
        described, pairs, has_keys = _children(node, path)
        for key, child in pairs:
            if has_keys:
                described.append(_describe_value(key))
            described.append(self.describe(child, (*path, key)))
        del self.ancestors[id(node)]
        return described


def _names(paths: list[Path], longest: int) -> list[str]:
    """Joins each path with dots. Where that is taken or too long, the shortest path gets it, and others a number."""
    taken, counters = set(_RESERVED_NAMES), dict[str, int]()
    names = [""] * len(paths)
    for i in sorted(range(len(paths)), key=lambda i: (len(paths[i]), not isinstance(paths[i][0], str))):
        name = _UNFIT_IN_NAMES.sub("_", ".".join(map(str, paths[i])))
        if name in taken or len(os.fsencode(name)) > longest:
            stem = name.encode()[: longest - 8].decode(errors="ignore")
            for number in itertools.count(counters.get(stem, 1) + 1):
                if (name := f"{stem}~{number}") not in taken:
                    break
            counters[stem] = number
        taken.add(name)
        names[i] = name
    return names


def _as_flat_dict(mapping: Any, route: Route) -> dict[str, Any] | None:
    leaves = {}
    for key in mapping.keys():
        kind = kind_of(type(leaf := mapping[key]))
        is_leaf = kind is LEAF or (kind is BYTES and route.names_bytes_of_flat_dict)
        if not (is_leaf or (kind is CARRIER and leaf._is_one_array())) or not isinstance(key, str):
            return None
        leaves[key] = bytes(leaf) if kind is BYTES else leaf
    return None if DESCRIPTION in leaves else leaves


def flatten(data: Any, route: Route) -> Flat:
    kind = kind_of(type(data))
    if kind is CARRIER:
        return flatten(data.tree(), route)
    if kind is MODULE:
        return flatten(_tensors_of(data), route)
    if kind is not MAPPING and kind is not SEQUENCE:
        return Flat({"": data})
    if kind is MAPPING and (leaves := _as_flat_dict(data, route)) is not None:
        return Flat(leaves)
    walk, leaves, paths = _Walk(route), {}, {}
    root = walk.describe(data, ())
    names = _names([path for path, _, _ in walk.leaves], route.longest_name)
    for name, (path, leaf, described) in zip(names, walk.leaves, strict=True):
        described.append(name)
        leaves[name], paths[name] = leaf, path
    return Flat(leaves, json.dumps({"version": VERSION, "tree": root}, separators=(",", ":")), paths)
