"""The sizes and ints that vary in one trace.

Python code sees each as a `Number`, torch's shape rules as a SymInt, and the graph as a node. All three are
the same expression over sources.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from graphlift.compat import fakes, symbols
from graphlift.ir.graph import Graph, Input, Nested, Node
from graphlift.ir.metadata import Meta
from graphlift.ir.sizes import INT_OPERATIONS
from graphlift.tracing.signatures import Memo
from graphlift_guards import Expression, Holds
from graphlift_interpreter.extend import FrameTracer
from graphlift_sources import Source
from graphlift_variables import Constant, Variable
from graphlift_variables.extend import Number


class Shapes:
    term_of = staticmethod(symbols.term_of)

    def __init__(self, tracer: FrameTracer, nodes: list[Node]) -> None:
        self.tracer, self.nodes = tracer, nodes
        self.symbols = symbols.Symbols()
        self.mode = fakes.WatchedMode(self.symbols.env)
        self.memo = Memo()
        self.inputs: dict[Expression, tuple[Input, int]] = {}
        """The graph's int inputs: where each comes from, and its present value."""
        self._values: dict[Expression | Node, Any] = {}
        self._hints: dict[Expression, int] = {}
        self._sizes: set[Expression] = set()
        self._alike: dict[tuple[int, int, int], Source] = {}
        self._nodes: dict[Expression, Node] = {}
        self._numbers: dict[Any, Variable] = {}

    def layout(
        self, source: Source, sizes: Sequence[int], strides: Sequence[int], varying: set[int]
    ) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Terms for the sizes and strides of an input, whose dimensions `varying` are to be symbolic."""
        values: list[Any] = list(sizes)
        for dim in sorted(varying):
            values[dim] = self._size(source.size(dim), (sizes[dim], dim, len(sizes)))
        steps: list[Any] = list(strides)
        explained: dict[int, Any] = {0: 0, 1: 1}
        for dim in sorted(range(len(sizes)), key=lambda dim: (strides[dim], -dim)):
            stride = strides[dim]
            is_free = stride not in explained or (
                stride > 1
                and type(explained[stride]) is int
                and self.tracer.varies(source.stride(dim), stride)
            )
            if is_free:
                explained[stride] = self._symbol(source.stride(dim), stride, is_size=True)
            elif type(explained[stride]) is not int:
                expected = self.symbols.expression(symbols.term_of(explained[stride]))
                self.tracer.require(Holds(("eq", source.stride(dim), expected)))
            steps[dim] = explained[stride]
            if sizes[dim] > 1 and stride:
                explained[stride * sizes[dim]] = steps[dim] * values[dim]
        return tuple(map(symbols.term_of, values)), tuple(map(symbols.term_of, steps))

    def _size(self, source: Source, likeness: tuple[int, int, int]) -> Any:
        """Inputs that are as long in the same dimension are taken to stay so."""
        first = self._alike.setdefault(likeness, source)
        if first is source:
            return self._symbol(source, likeness[0], is_size=True)
        self.tracer.require(Holds(("eq", source, first)))
        return self._values[first]

    def _symbol(self, origin: Expression, hint: int, *, is_size: bool) -> Any:
        self._hints[origin] = hint
        if is_size:
            self._sizes.add(origin)
        value = self._values[origin] = self.symbols.new(origin, hint, is_size=is_size)
        return value

    def number(self, term: Any) -> Variable:
        """What Python code sees of a symbolic size."""
        made = self._numbers.get(term)
        if made is None:
            expression, hint = self.symbols.expression(term), self.symbols.hint(term)
            if not isinstance(expression, int):
                self._values.setdefault(expression, self.symbols.value(term))
            made = Constant(hint) if isinstance(expression, int) else Number(self.tracer, expression, hint)
            self._numbers[term] = made
        return made

    def argument(self, number: Number) -> tuple[Node, Any]:
        """The node and the SymInt for an int that is passed to an operation."""
        expression = number.expression
        if not self._is_integral(expression):
            self._hints[expression] = int(number.hint)
        return self._node(expression), self._value(expression)

    def value_of(self, expression: Any) -> Any:
        """The int or SymInt for an expression whose leaves are nodes, or were given to `argument`."""
        return self._value(expression)

    def size_from_data(self, node: Node) -> Any:
        """The term for a size that `node` reads."""
        self._values[node] = self.symbols.from_data(node, is_size=True)
        return symbols.term_of(self._values[node])

    def _is_integral(self, expression: Any) -> bool:
        """Whether the graph can work this out from ints. If not, it gets the result as an input."""
        if type(expression) is tuple and expression not in self._hints:
            return expression[0] in INT_OPERATIONS and all(map(self._is_integral, expression[1:]))
        if isinstance(expression, Source) and expression not in self._hints:
            value = expression.fetch(self.tracer.arguments)
            if type(value) is int:
                self._hints[expression] = value
        return type(expression) is int or expression in self._hints

    def _value(self, expression: Any) -> Any:
        if type(expression) is int:
            return expression
        if expression not in self._values:
            if expression in self._hints:
                return self._symbol(expression, self._hints[expression], is_size=False)
            self._values[expression] = (
                self.symbols.from_data(expression, is_size=False)
                if type(expression) is Node
                else INT_OPERATIONS[expression[0]](*map(self._value, expression[1:]))
            )
        return self._values[expression]

    def _node(self, expression: Any) -> Any:
        if type(expression) is int:
            return expression
        if expression in self._hints:
            return self.input(expression)
        if expression not in self._nodes:
            operands = tuple(map(self._node, expression[1:]))
            self._nodes[expression] = Node(INT_OPERATIONS[expression[0]], operands)
            self.nodes.append(self._nodes[expression])
        return self._nodes[expression]

    def are_alike(self, first: Meta, second: Meta) -> bool:
        """Whether they differ only by symbols that have since been found to be equal."""

        def settled(term: Any) -> Any:
            return term if type(term) is int else symbols.term_of(self.symbols.value(term))

        return first is second or first.mapped(settled) is second.mapped(settled)

    def has_made(self, node: Node) -> bool:
        return node in self._nodes.values()

    def input(self, origin: Expression) -> Input:
        if origin not in self.inputs:
            node = Input(int, f"s{len(self.inputs)}")
            node.is_size = origin in self._sizes
            self.inputs[origin] = node, self._hints[origin]
        return self.inputs[origin][0]

    def restate_sizes(self, nodes: Iterable[Node]) -> None:
        """Put the metadata of finished nodes in terms of the graph's int nodes, not the trace's symbols."""
        restate = functools.cache(lambda meta: meta.mapped(over_inputs))
        over_inputs = functools.cache(lambda term: self._over_inputs(self.symbols.expression(term)))
        for node in nodes:
            if node.meta is not None and not node.meta.is_static:
                node.meta = restate(node.meta)
            if type(node.target) is Nested:
                for graph in node.target.graphs:  # A subgraph has inputs of its own.
                    _forget_sizes(graph)

    def _over_inputs(self, expression: Any) -> Any:
        if type(expression) in (int, float, bool, Node):
            return expression
        if type(expression) is tuple and expression not in self._hints:
            return expression[0], *map(self._over_inputs, expression[1:])
        return self.input(expression)


def _forget_sizes(graph: Graph) -> None:
    for node in graph.nodes:
        if node.meta is not None and not node.meta.is_static:
            node.meta = None
        for inner in node.target.graphs if type(node.target) is Nested else ():
            _forget_sizes(inner)
