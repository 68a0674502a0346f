"""Turns a graph into `torch.fx`. The modes of its nodes become calls that switch them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from graphlift.compat import fakes, names
from graphlift.ir.graph import Graph, Nested, Node, map_nodes, restated
from graphlift.ir.metadata import Meta
from graphlift.ir.modes import Switches


def to_fx(
    source: Graph, first: Callable[[], None] | None = None, made: dict[Node, fx.Node] | None = None
) -> fx.GraphModule:
    """`first` is called before anything else. What each node becomes goes into `made`."""
    graph, root, made = fx.Graph(), torch.nn.Module(), {} if made is None else made
    for node in source.inputs:
        placeholder = made[node] = graph.create_node("placeholder", node.name, name=node.name)
        placeholder.target = placeholder.name
        placeholder.meta = _Annotations(node.meta, graphlift_static=node.is_weight)
        if node.target is float:
            placeholder.meta["graphlift_float"] = True
    for node in source.inputs:
        if node.target is float:
            made[node] = graph.call_method("item", (made[node],))
    if first is not None:
        graph.call_function(first)
    lookup, switches = made.__getitem__, Switches(graph.call_function, source.modes)
    switches.enter(next((node.modes for node in source.nodes if node.modes), source.modes))
    for call in source.nodes:
        if call.target is restated:
            made[call] = made[call.args[0]]
            continue
        if call.modes is not None and call.modes is not switches.present:
            switches.enter(call.modes)
        args, kwargs = map_nodes(call.args, lookup), call.kwargs and map_nodes(call.kwargs, lookup)
        target = call.target
        if type(target) is Nested:
            args, target = (*_attach(target, root, graph), *args), target.function
        op, target = ("call_method", target) if type(target) is str else _function(target)
        made[call] = graph.create_node(op, target, args, kwargs)
        made[call].meta = _Annotations(call.meta)
    switches.enter(source.modes, keeps_casts=source.keeps_casts)
    graph.output(tuple(map(lookup, source.outputs)))
    return fx.GraphModule(root, graph)


def as_function(target: Any) -> Callable[..., Any]:
    """What to call with the arguments of a node."""
    if type(target) is Nested:
        return functools.partial(target.function, *map(to_fx, target.graphs))
    return getattr(torch.Tensor, target) if type(target) is str else target  # type: ignore[no-any-return]


def _attach(target: Nested, root: torch.nn.Module, graph: fx.Graph) -> list[fx.Node]:
    first = len([*root.children()])
    for position, each in enumerate(target.graphs, first):
        root.add_module(f"body_{position}", to_fx(each))
    return [graph.create_node("get_attr", f"body_{first + at}") for at in range(len(target.graphs))]


def _function(target: Any) -> tuple[str, Any]:
    """fx calls torch's functions by name. If that name has been patched, the patch was traced already."""
    if isinstance(target, tuple):
        return "call_function", _named(target)
    module, *path = _spelling(target)
    found: object = torch
    for name in path:
        found = getattr(found, name, None)
    return "call_function", _unpatched(target) if module == "torch" and found != target else target


def _named(target: Any) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        return target(*args)

    call.__name__ = call.__qualname__ = target.name
    return call


@functools.cache
def _spelling(target: Any) -> list[str]:
    return names.spelling_in_graphs(target).split(".")


@functools.cache
def _unpatched(target: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return target(*args, **kwargs)

    return call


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


def on_demand(graph: Graph) -> Callable[..., Any]:
    """What runs `graph` as it is. It is exported when it is first called."""
    made: list[Callable[..., Any]] = []

    def run(*inputs: Any) -> Any:
        if not made:
            made.append(to_fx(graph).forward)
        return made[0](*inputs)

    return run
