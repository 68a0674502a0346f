"""What the fake kernels of a graph's custom operators say in this process. No guard covers them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from graphlift.compat import fakes, names, operators, overrides
from graphlift.ir.graph import Graph, Nested, Node, map_nodes
from graphlift.tracing import signatures
from graphlift_variables import Unsupported

_SOME_SIZE = 8


def answers(graph: Graph) -> tuple[str, ...]:
    """Two processes in which these differ cannot share the graph."""
    calls = {_call_text(node): node for node in _custom_calls(graph)}
    with overrides.modes_removed():
        return tuple(map(_answer, calls.values()))


def _custom_calls(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        if type(node.target) is Nested:
            for each in node.target.graphs:
                yield from _custom_calls(each)
        elif isinstance(node.target, names.OPERATOR_TYPES) and not operators.is_keyed(node.target):
            yield node


def _size(term: Any) -> int:
    return term if type(term) is int else _SOME_SIZE


def _call_text(node: Node) -> str:
    def outline(operand: Node) -> object:
        return operand.meta and operand.meta.mapped(_size)

    return repr((node.target, map_nodes((node.args, node.kwargs), outline)))


def _answer(node: Node) -> str:
    mode = fakes.static_mode()
    tensors = {each: each.meta.fake(mode, _size, is_leaf=False) for each in node.operands() if each.meta}
    args, kwargs = map_nodes((node.args, node.kwargs), lambda each: tensors.get(each, _SOME_SIZE))
    try:
        found = signatures.observe(mode, "", lambda: node.target(*args, **kwargs), [*tensors.values()], int)
    except Unsupported as refusal:
        return str(refusal)
    return repr((found.result, found.written))
