"""Keeps Inductor from making a result in the memory of an input that the graph then writes to again."""

from __future__ import annotations

from typing import Any

from torch import fx

from graphlift.compat import lowering

_aten = lowering.aten
_COPIED_OPERAND = {"clone": 0, "repeat": 0, "constant_pad_nd": 0, "copy": 1}
"""Inductor drops these where they change nothing."""


def keep_results_apart(module: fx.GraphModule) -> None:
    graph = module.graph
    writes = graph.find_nodes(op="call_function", target=_aten.copy_.default)
    finals = {_maker(write.args[0]): _maker(write.args[1]) for write in writes}
    for maker in dict.fromkeys(map(_maker, graph.output_node().all_input_nodes)) if finals else ():
        base = maker
        while _scatters(base):
            base = _maker(base.args[0])
        if base is not maker and finals.get(base, maker) is not maker:
            _copy_base(maker)
            module.recompile()


def _maker(node: Any) -> Any:
    """The node whose memory `node` may end up in."""
    while node.op == "call_function":
        position = 0 if getattr(node.target, "is_view", False) else _COPIED_OPERAND.get(_name(node))
        if position is None:
            break
        node = node.args[position]
    return node


def _name(node: fx.Node) -> str:
    return lowering.operator_name(node.target) if node.op == "call_function" else ""


def _scatters(node: fx.Node) -> bool:
    return "scatter" in _name(node) or "index_put" in _name(node)


def _copy_base(scatter: fx.Node) -> None:
    base: Any = scatter.args[0]
    value = base.meta["val"]
    with scatter.graph.inserting_before(scatter):
        equal = scatter.graph.call_function(_aten.eq.Tensor, (base, base))
        copy = scatter.graph.call_function(_aten.where.self, (equal, base, base))
    equal.meta["val"], copy.meta["val"] = value == value, value.clone()
    scatter.update_arg(0, copy)
