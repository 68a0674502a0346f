"""Inductor drops copies, and then writes in place. This keeps it from overwriting what is still needed."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from operator import or_
from typing import Any

import torch
from torch import fx

from graphlift.compat import inductor, lowering

_aten = lowering.aten
_WRITES = ("copy_", "slice_scatter", "select_scatter", "diagonal_scatter", "as_strided_scatter")
_Operand = tuple[fx.Node, int, fx.Node]
"""A call, the position of an argument, and a tensor in that."""


def keep_apart(module: fx.GraphModule) -> None:
    operands = dict.fromkeys([*_overwritten_sources(module.graph), *_overwritten_results(module.graph)])
    for node, position, operand in operands:
        _copy_operand(node, position, operand)
    if operands:
        module.recompile()


def _overwritten_sources(graph: fx.Graph) -> Iterator[_Operand]:
    """What a write would read from its own target as it goes: that itself, or a view of what is made of it.

    Inductor computes any other source in full before it writes.
    """
    writes = {node: targets for node in graph.nodes if (targets := _targets(node))}
    roots = dict.fromkeys(_root(each) for targets in writes.values() for each in targets)
    bits = {root: 1 << number for number, root in enumerate(roots)}
    made_of: dict[fx.Node, int] = {}
    for node in graph.nodes:
        made_of[node] = functools.reduce(
            or_, map(made_of.__getitem__, node.all_input_nodes), bits.get(node, 0)
        )
    for node, targets in writes.items():
        written = functools.reduce(or_, (bits[_root(each)] for each in targets))
        sharers = {sharer for each in targets for sharer in _sharers(each)}
        for position, given in enumerate(node.args[1:], 1):
            for operand in _tensors(given):
                source = _without_copies(operand)
                if source in sharers or (lowering.is_view(source) and made_of[source] & written):
                    yield node, position, operand


def _targets(node: fx.Node) -> list[fx.Node]:
    """The operands that it may be made to write to, from the others."""
    return _tensors(node.args[0]) if _name(node) in _WRITES or _name(node).startswith("_foreach") else []


def _tensors(given: Any) -> list[fx.Node]:
    nodes = [
        each for each in (given if isinstance(given, (list, tuple)) else [given]) if type(each) is fx.Node
    ]
    return [each for each in nodes if isinstance(each.meta.get("val"), torch.Tensor)]


def _overwritten_results(graph: fx.Graph) -> Iterator[_Operand]:
    """The bases of results that would be made in the memory of an input which is then written to again."""
    writes = graph.find_nodes(op="call_function", target=_aten.copy_.default)
    finals = {_maker(write.args[0]): _maker(write.args[1]) for write in writes}
    for maker in dict.fromkeys(map(_maker, graph.output_node().all_input_nodes)) if finals else ():
        base = _root(maker)
        if base is not maker and finals.get(base, maker) is not maker:
            yield maker, 0, maker.args[0]


def _root(node: fx.Node) -> fx.Node:
    *_, root = _sharers(node)
    return root


def _sharers(node: Any) -> Iterator[fx.Node]:
    """The maker of `node`, and each that it may be made in place of."""
    yield (node := _maker(node))
    while "scatter" in _name(node) or "index_put" in _name(node):
        yield (node := _maker(node.args[0]))


def _maker(node: Any) -> Any:
    """The node whose memory `node` may end up in."""
    while lowering.is_view(node := _without_copies(node)):
        node = node.args[0]
    return node


def _without_copies(node: fx.Node) -> fx.Node:
    while (operand := inductor.copied_by(node)) is not None:
        node = operand
    return node


def _name(node: fx.Node) -> str:
    return lowering.operator_name(node.target) if node.op == "call_function" else ""


def _copy_operand(node: fx.Node, position: int, operand: fx.Node) -> None:
    value = operand.meta["val"]
    with node.graph.inserting_before(node):
        equal = node.graph.call_function(_aten.eq.Tensor, (operand, operand))
        copy = node.graph.call_function(_aten.where.self, (equal, operand, operand))
    equal.meta["val"], copy.meta["val"] = value == value, value.clone()
    node.update_arg(position, fx.map_arg(node.args[position], lambda each: copy if each is operand else each))
