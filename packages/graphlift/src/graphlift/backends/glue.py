"""Writes the Python function that runs a plan: its pieces and its eager nodes, in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from graphlift.ir.graph import Graph, Input, Node, is_part, map_nodes
from graphlift.ir.modes import Switches
from graphlift.ir.pieces import PieceCall
from graphlift.runtime.runner import float_tensor
from graphlift_effects import Emitter, define


class _Name(str):
    """A variable of the function, as opposed to a string in a node's arguments."""

    __slots__ = ()


def glue(plan: Graph, callees: Mapping[Node, Callable[..., Any]]) -> Callable[..., Any]:
    """`callees` has what to call in place of a node's target. A piece takes one list, and empties it."""
    return _Writer(plan, callees).function()


class _Writer:
    def __init__(self, plan: Graph, callees: Mapping[Node, Callable[..., Any]]) -> None:
        self._plan, self._callees, self._out = plan, callees, Emitter()
        self._names = {
            node: _Name(f"x{position}") for position, node in enumerate((*plan.inputs, *plan.nodes))
        }
        self._last_use = {each: node for node in plan.nodes for each in node.operands()}
        self._lines: list[str] = []

    def function(self) -> Callable[..., Any]:
        plan, names = self._plan, self._names
        switches, kept = Switches(self._switch, plan.modes), {*plan.inputs, *plan.outputs}
        for node in plan.nodes:
            if node.modes is not None and node.modes != switches.present:
                switches.enter(node.modes)
            dead = [each for each in node.operands() if self._last_use[each] is node and each not in kept]
            drop = f"del {', '.join(map(names.__getitem__, dead))}" if dead else ""
            is_unused = node not in self._last_use and node not in kept
            result = "" if is_unused else f"{names[node]} = "
            if type(node.target) is PieceCall:  # Only the piece then holds what it is the last to use.
                self._lines += [f"given = [{', '.join(map(self._for_piece, node.args))}]", drop]
                self._lines.append(f"{result}{self._out.constant(self._callees[node], 'piece')}(given)")
            else:
                self._lines += [result + self._call(node), drop]
        switches.enter(plan.modes)
        self._lines.append(f"return {self._spell(tuple(map(names.__getitem__, plan.outputs)))}")
        header = f"def run_plan({', '.join(map(names.__getitem__, plan.inputs))}):\n"
        body = "".join(f"    {line}\n" for line in self._lines if line)
        return define("run_plan", header + body, self._out.namespace)

    def _switch(self, function: Any, arguments: tuple[Any, ...]) -> _Name:
        name = _Name(self._out.fresh_name("region"))
        self._lines.append(f"{name} = {self._out.constant(function)}(*{self._spell(arguments)})")
        return name

    def _for_piece(self, node: Node) -> str:
        """A piece takes a float in a tensor, as the graph itself does."""
        name = self._names[node]
        return f"{self._out.constant(float_tensor)}({name})" if node.number is float else name

    def _for_eager(self, node: Node) -> _Name:
        name = self._names[node]
        return _Name(f"{name}.item()") if type(node) is Input and node.target is float else name

    def _call(self, node: Node) -> str:
        args, kwargs = map_nodes((node.args, node.kwargs), self._for_eager)
        if is_part(node):
            return f"{args[0]}[{self._spell(args[1])}]"
        texts = [*map(self._spell, args), *([f"**{self._spell(kwargs)}"] if kwargs else [])]
        target = self._callees.get(node, node.target)
        if type(target) is str:
            return f"{texts[0]}.{target}({', '.join(texts[1:])})"
        return f"{self._out.constant(target)}({', '.join(texts)})"

    def _spell(self, value: Any) -> str:
        kind = type(value)
        if kind is _Name:
            return str(value)
        if kind is tuple or kind is list:
            items = "".join(f"{self._spell(item)}, " for item in value)
            return f"({items})" if kind is tuple else f"[{items}]"
        if kind is dict:
            return f"{{{', '.join(f'{key!r}: {self._spell(item)}' for key, item in value.items())}}}"
        if kind is slice:
            return f"slice{self._spell((value.start, value.stop, value.step))}"
        return self._out.constant(value)
