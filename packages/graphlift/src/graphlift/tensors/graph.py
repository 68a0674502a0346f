"""A graph as plain data, and its translation to `torch.fx`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import fx

from graphlift.compat import fakes, names
from graphlift.tensors.metadata import Meta

_NO_KEYWORDS: dict[str, Any] = {}


class Node:
    """A call. A `target` that is a string names a method of the first argument."""

    __slots__ = ("args", "kwargs", "meta", "must_run", "target")

    def __init__(
        self,
        target: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any] = _NO_KEYWORDS,
        meta: Meta | None = None,
    ) -> None:
        self.target, self.args, self.kwargs, self.meta = target, args, kwargs, meta
        self.must_run = False
        """Whether it could be told that it was skipped, though nothing uses its result."""


class Input(Node):
    """A tensor, or else an int or a float as `target` says."""

    __slots__ = ("is_size", "is_weight", "name")

    def __init__(self, kind: type, name: str, meta: Meta | None = None) -> None:
        super().__init__(kind, (), meta=meta)
        self.name, self.is_size, self.is_weight = name, False, False


def map_nodes(argument: Any, convert: Callable[[Any], Any]) -> Any:
    kind = type(argument)
    if kind is Node or kind is Input:
        return convert(argument)
    if kind is tuple or kind is list:
        return kind([map_nodes(item, convert) for item in argument])
    if kind is dict:
        return {name: map_nodes(item, convert) for name, item in argument.items()}
    if kind is slice:
        return slice(*map_nodes((argument.start, argument.stop, argument.step), convert))
    return argument


@dataclass(eq=False)
class Graph:
    """A symbolic size in an input's metadata is an expression whose leaves are the int inputs."""

    inputs: Sequence[Input]
    nodes: Sequence[Node]
    outputs: Sequence[Node]

    def key(self) -> object:
        """Equal for graphs that compute the same from the same kinds of input."""
        places = {node: _Place(index) for index, node in enumerate([*self.inputs, *self.nodes])}
        calls = [(node.args, node.kwargs) for node in self.nodes]
        return (
            tuple([(node.target, node.meta, node.is_weight) for node in self.inputs]),
            tuple([node.target for node in self.nodes]),
            repr(map_nodes((calls, list(self.outputs)), places.__getitem__)),
        )

    def uses_any(self, wanted: set[Node]) -> bool:
        """Whether one of these is an argument of a call."""
        used: set[Node] = set()
        for node in self.nodes if wanted else ():
            map_nodes((node.args, node.kwargs), used.add)
        return not used.isdisjoint(wanted)

    def to_fx(self) -> fx.GraphModule:
        graph, root = fx.Graph(), torch.nn.Module()
        made: dict[Node, fx.Node] = {}
        for node in self.inputs:
            placeholder = made[node] = graph.create_node("placeholder", node.name, name=node.name)
            placeholder.target = placeholder.name
            placeholder.meta = _Annotations(node.meta, graphlift_static=node.is_weight)
            if node.target is float:
                placeholder.meta["graphlift_float"] = True
        for node in self.inputs:
            if node.target is float:
                made[node] = graph.call_method("item", (made[node],))
        lookup = made.__getitem__
        for call in self.nodes:
            args, kwargs = map_nodes(call.args, lookup), call.kwargs and map_nodes(call.kwargs, lookup)
            target = call.target
            if type(target) is Nested:
                args, target = (*target.attach(root, graph), *args), target.function
            op, target = ("call_method", target) if type(target) is str else _function(target)
            made[call] = graph.create_node(op, target, args, kwargs)
            made[call].meta = _Annotations(call.meta)
        graph.output(tuple(map(lookup, self.outputs)))
        return fx.GraphModule(root, graph)


class Nested(NamedTuple):
    """A target that takes graphs before the node's arguments."""

    function: Callable[..., Any]
    graphs: tuple[Graph, ...]

    def __call__(self, *args: Any) -> Any:
        return self.function(*[each.to_fx() for each in self.graphs], *args)

    def attach(self, root: torch.nn.Module, graph: fx.Graph) -> list[fx.Node]:
        first = len([*root.children()])
        for position, each in enumerate(self.graphs, first):
            root.add_module(f"body_{position}", each.to_fx())
        return [graph.create_node("get_attr", f"body_{first + at}") for at in range(len(self.graphs))]


class _Place(int):
    def __repr__(self) -> str:
        return f"%{int(self)}"


def _function(target: Any) -> tuple[str, Any]:
    """fx calls torch's functions by name. If that name has been patched, the patch was traced already."""
    module, *path = _spelling(target)
    found: object = torch
    for name in path:
        found = getattr(found, name, None)
    return "call_function", _unpatched(target) if module == "torch" and found != target else target


@functools.cache
def _spelling(target: Any) -> list[str]:
    return names.spelling_in_graphs(target).split(".")


@functools.cache
def _unpatched(target: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return target(*args, **kwargs)

    return call


def keep_unused(nodes: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
    """The tensors that must be outputs as well, or a compiler would drop the calls that must run."""
    live, kept = set(outputs), []
    for node in reversed(nodes):
        if node not in live and node.must_run and node.meta is not None:
            kept.append(node)
        elif node not in live and not (node.target is operator.setitem or node.must_run):
            continue
        map_nodes((node.args, node.kwargs), live.add)
    return kept[::-1]


class _Annotations(dict[str, Any]):
    """A node's `meta`. Few backends ask for `example_value`, so that fake tensor is made on demand."""

    def __init__(self, tensor: Meta | None = None, **entries: Any) -> None:
        super().__init__(entries)
        self._tensor = tensor if tensor is not None and tensor.is_static else None

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or (key == "example_value" and self._tensor is not None)

    def __missing__(self, key: str) -> Any:
        if self._tensor is None or key != "example_value":
            raise KeyError(key)
        return self.setdefault(key, self._tensor.fake(fakes.static_mode()))

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401
