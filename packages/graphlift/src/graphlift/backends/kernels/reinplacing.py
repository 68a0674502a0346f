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
    writes = {node: chains for node in graph.nodes if (chains := [*map(_sharers, _targets(node))])}
    roots = dict.fromkeys(chain[-1] for chains in writes.values() for chain in chains)
    bits = {root: 1 << number for number, root in enumerate(roots)}
    made_of: dict[fx.Node, int] = {}
    for node in graph.nodes:
        made_of[node] = functools.reduce(
            or_, map(made_of.__getitem__, node.all_input_nodes), bits.get(node, 0)
        )
    for node, chains in writes.items():
        written = functools.reduce(or_, (bits[chain[-1]] for chain in chains))
        sharers = {sharer for chain in chains for sharer in chain}
        for position, given in enumerate(node.args[1:], 1):
            for operand in _tensors(given):
                source = _without_copies(operand)
                if source in sharers or (lowering.is_view(source) and made_of[source] & written):
                    yield node, position, operand


def _targets(node: fx.Node) -> list[fx.Node]:
    """The operands that it may be made to write to, from the others."""
    name = lowering.operator_name(node.target)
    return _tensors(node.args[0]) if name in _WRITES or name.startswith("_foreach") else []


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
        base = _sharers(maker)[-1]
        if base is not maker and finals.get(base, maker) is not maker:
            yield maker, 0, maker.args[0]


def _sharers(node: Any) -> list[fx.Node]:
    """The maker of `node`, and each that it may be made in place of. The last is the root."""
    chain = [_maker(node)]
    while "scatter" in (name := lowering.operator_name(chain[-1].target)) or "index_put" in name:
        chain.append(_maker(chain[-1].args[0]))
    return chain


def _maker(node: Any) -> Any:
    """The node whose memory `node` may end up in."""
    while lowering.is_view(node := _without_copies(node)):
        node = node.args[0]
    return node


def _without_copies(node: fx.Node) -> fx.Node:
    while (operand := inductor.copied_by(node)) is not None:
        node = operand
    return node


def _copy_operand(node: fx.Node, position: int, operand: fx.Node) -> None:
    value = operand.meta["val"]
    with node.graph.inserting_before(node):
        equal = node.graph.call_function(_aten.eq.Tensor, (operand, operand))
        copy = node.graph.call_function(_aten.where.self, (equal, operand, operand))
    equal.meta["val"], copy.meta["val"] = value == value, value.clone()
    node.update_arg(position, fx.map_arg(node.args[position], lambda each: copy if each is operand else each))
