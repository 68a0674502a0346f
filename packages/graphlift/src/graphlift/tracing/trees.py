"""The tensors in nested tuples, lists and dicts, as torch's transforms take them apart."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from graphlift.tracing.breaks import NESTED_GRAPH
from graphlift.tracing.tensor import Tensor
from graphlift_variables import Constant, Instance, Unsupported, Variable
from graphlift_variables.extend import (
    NONE,
    Dict,
    Lazy,
    List,
    Number,
    Tuple,
    is_simple,
    new_dict,
    new_list,
    new_tuple,
)


def map_leaves(
    convert: Callable[[Variable, Variable], Variable], tree: Variable, labels: Variable = NONE
) -> Variable:
    """A copy with `convert(leaf, label)` for each leaf. `labels` is a tree that may end earlier."""
    tree, labels = tree.force(), labels.force()
    parts, own = _parts(tree), _parts(labels)
    if own is not None and (parts is None or labels.kind is not tree.kind or list(own) != list(parts)):
        raise Unsupported(NESTED_GRAPH, f"a {tree.kind.__name__} does not match the structure given for it")
    if parts is None:
        return convert(tree, labels)
    made = {key: map_leaves(convert, part, own[key] if own else labels) for key, part in parts.items()}
    assert isinstance(tree, Instance)
    if tree.kind is dict:
        return new_dict(tree.tracer, made)
    return (new_list if tree.kind is list else new_tuple)(tree.tracer, [*made.values()])


def _parts(tree: Any) -> dict[Any, Variable] | None:
    if tree.kind is tuple or tree.kind is list:
        return dict(enumerate(tree.items))
    return tree.load() if tree.kind is dict and all(map(is_simple, tree.load())) else None


def leaves(tree: Variable, labels: Variable = NONE) -> list[tuple[Tensor, Variable]]:
    """Each leaf with its label. All must be tensors."""
    found = []

    def note(leaf: Variable, label: Variable) -> Variable:
        found.append((as_tensor(leaf), label))
        return leaf

    map_leaves(note, tree, labels)
    return found


def as_tensor(leaf: Variable) -> Tensor:
    if type(leaf) is not Tensor:
        raise Unsupported(NESTED_GRAPH, f"a {leaf.kind.__name__} is found where a tensor is needed")
    return leaf


def refilled(tree: Variable, values: Iterator[Variable]) -> Variable:
    return map_leaves(lambda leaf, label: next(values), tree)


def held_by(value: Any, seen: set[int]) -> Iterator[Tensor]:
    """The new tensors in any object that the trace has made, each once."""
    if id(value) in seen or type(value) in (Constant, Number, Lazy) or value.source is not None:
        return
    seen.add(id(value))
    if type(value) not in (Tensor, Tuple, List, Dict, Instance):
        raise Unsupported(NESTED_GRAPH, f"a {value.kind.__name__} that is returned may hold tensors")
    if type(value) is Tensor:
        yield value
    parts = [*value.fields.values(), value.attributes, *(getattr(value, "loaded", None) or ())]
    if type(value) is Dict:
        parts += [*value.entries.values(), *(key for key in value.entries if isinstance(key, Variable))]
    for part in filter(None, parts):
        yield from held_by(part, seen)
