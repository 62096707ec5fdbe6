"""Reading a tree's description, which may be damaged, and putting the leaves back into its containers."""

import base64
import json
import sys
from collections import namedtuple
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ._errors import BadMessage, Unsupported
from ._tree import DESCRIPTION, MAPPINGS, MAX_DEPTH, VERSION, Path, at_path, mapping_tag


@dataclass(frozen=True)
class _Item:
    """Stands for the leaf of this name."""

    name: str


def map_leaves(node: Any, cls: type, function: Callable[[Any], Any], path: Path = ()) -> Any:
    """Copies a tree, with what `function` gives for each leaf of the type `cls`."""
    if isinstance(node, cls):
        try:
            return function(node)
        except Exception as error:
            raise at_path(error, path) from None
    if isinstance(node, Mapping):
        mapped = {key: map_leaves(child, cls, function, (*path, key)) for key, child in node.items()}
        return mapped if type(node) is dict else MAPPINGS[mapping_tag(node)](mapped)
    if isinstance(node, list | tuple):
        children = [map_leaves(child, cls, function, (*path, i)) for i, child in enumerate(node)]
        if isinstance(node, list):
            return children
        return tuple.__new__(type(node) if hasattr(node, "_fields") else tuple, children)
    return node


@lru_cache(maxsize=256)
def _stand_in(name: str, fields: tuple[str, ...]) -> type:
    return namedtuple(name if name.isidentifier() else "NamedTuple", fields, rename=True)


def _named_tuple_type(module: str, name: str, fields: tuple[str, ...]) -> Any:
    """Gives the sender's class if this program has it, or else one like it. Nothing is imported, and no code runs."""
    found: Any = sys.modules.get(module)
    for attribute in name.split("."):
        found = getattr(found, "__dict__", {}).get(attribute)
    if isinstance(found, type) and issubclass(found, tuple) and getattr(found, "_fields", None) == fields:
        return found
    return _stand_in(name.rpartition(".")[2], fields)


def _pairs(nodes: list[Any]) -> dict[Any, Any]:
    if not all(isinstance(key, str | bytes | int | float | None) for key in nodes[::2]):
        raise ValueError("a key is not a plain value")
    pairs = dict(zip(nodes[::2], nodes[1::2], strict=False))
    if 2 * len(pairs) != len(nodes):
        raise ValueError("a key appears twice, or has no value")
    return pairs


def _decode(node: Any, used: set[str], depth: int) -> Any:
    """Adds the names of the leaves to `used`."""
    match node:
        case None | str() | int() | float():
            return node
        case ["item", str(name)]:
            used.add(name)
            return _Item(name)
        case ["bytes", str(text)]:
            return base64.b64decode(text, validate=True)
        case ["int", str(text)]:
            return int(text, 16)
        case ["float", "nan" | "inf" | "-inf" as text]:
            return float(text)
        case _ if depth >= MAX_DEPTH:
            raise ValueError(f"it is nested over {MAX_DEPTH} containers deep")
        case ["list" | "tuple" as tag, *rest]:
            children = [_decode(child, used, depth + 1) for child in rest]
            return children if tag == "list" else tuple(children)
        case [str(tag), *rest] if tag in MAPPINGS:
            return MAPPINGS[tag](_pairs([_decode(child, used, depth + 1) for child in rest]))
        case ["named_tuple", str(module), str(name), *rest]:
            pairs = _pairs([_decode(child, used, depth + 1) for child in rest])
            return tuple.__new__(_named_tuple_type(module, name, tuple(pairs)), pairs.values())
    raise ValueError(f"{json.dumps(node)[:60]} is no container, value or item")


def _read(description: str | bytes, names: Collection[str]) -> Any:
    match json.loads(description):
        case {"version": int(version)} if version > VERSION:
            raise Unsupported(f"the containers are described in version {version} of {DESCRIPTION!r}; update sennet")
        case {"version": version, "tree": tree} if version == VERSION:
            root = _decode(tree, used := set[str](), 0)
        case _:
            raise ValueError("it lacks its version or its tree")
    if not isinstance(root, dict | list | tuple):
        raise ValueError("its root is not a container")
    if missing := used.difference(names):
        raise ValueError(f"it names {min(missing)!r}, which is not there")
    for name in names:
        if name not in used:  # A program that knows nothing of trees has added it.
            if not isinstance(root, dict) or name in root:
                raise ValueError(f"it has no place for {name!r}")
            root[name] = _Item(name)
    return root


class Outline:
    """A tree that has only the names of its leaves. `children` has the root's by key, or by index in a sequence."""

    def __init__(self, description: str | bytes, names: Collection[str]) -> None:
        try:
            self.root = _read(description, names)
        except (ValueError, RecursionError) as error:
            raise BadMessage(f"the description of the containers, {DESCRIPTION!r}, is damaged: {error}") from None
        self.children: dict[Any, Any] = self.root if isinstance(self.root, dict) else dict(enumerate(self.root))

    def whole(self, leaf_named: Callable[[str], Any]) -> Any:
        return map_leaves(self.root, _Item, lambda item: leaf_named(item.name))

    def child(self, key: Any, leaf_named: Callable[[str], Any]) -> Any:
        return map_leaves(self.children[key], _Item, lambda item: leaf_named(item.name), (key,))
