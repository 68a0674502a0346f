"""The variables for Python numbers that come from the data of tensors, and so are known only after the graph.

Where the program needs the value of one, the segment ends, and the next one is given it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from graphlift.compat import names
from graphlift.ir.graph import Node
from graphlift.tracing.breaks import TENSOR_DATA
from graphlift_effects import Emitter
from graphlift_interpreter.extend import Cut, FrameTracer
from graphlift_variables import Outcome, Reason, Unsupported, Variable


class Pending(Variable):
    """An int, a float or a bool."""

    __slots__ = ("born", "cause", "expression", "kind", "node", "tracer", "weight")
    is_array = is_pending = True
    operators: ClassVar[Callable[[Any, Any, Sequence[Variable]], Outcome | None]]
    """The rules fill this in."""

    def __init__(self, tracer: FrameTracer, kind: type, node: Node, cause: tuple[Reason, str]) -> None:
        self.tracer, self.kind, self.node, self.born = tracer, kind, node, tracer.steps
        self.cause = cause
        """The break that needing its value is."""
        self.expression: Any = node if kind is int else None
        """What shape rules can know of an int or a comparison of ints, over nodes and sources."""
        self.weight = 1

    def is_constant(self, depth: int = 0) -> bool:
        return True

    def constant(self) -> Any:
        """A branch of which one side only raises becomes a check."""
        expected = self.tracer.expected_truth()
        if expected is None and self.kind is bool and self.tracer.frame.scope.real is names.CONSTRAINTS:
            expected = True
        if expected is None:
            expected = names.UNLIKELY_BRANCHES.get(self.tracer.frame.program.code)
        if expected is None:
            raise Cut(*self.cause, born=self.born)
        try:
            self.tracer.recorder.numbers.check(self, expected)
        except Unsupported as refusal:
            raise Cut(refusal.reason, refusal.detail) from None
        return expected

    def is_singleton(self, singleton: object) -> bool:
        return type(singleton) is self.kind is bool and self.constant() is singleton

    def operate(self, function: Callable[..., Any], operands: Sequence[Variable]) -> Outcome | None:
        return Pending.operators(self.tracer, function, operands)

    def create(self, out: Emitter) -> str:
        name: str = self.tracer.recorder.output_of(self.node, out)
        return name


class PendingList(Variable):
    """What `tolist` gives. Its length is not fixed, and it has no items, until it is looked into."""

    __slots__ = ("born", "node", "resolve", "resolved", "tracer")
    kind = list
    is_pending = True

    def __init__(self, tracer: FrameTracer, node: Node, resolve: Callable[[int], Variable | None]) -> None:
        """`resolve` makes the list that was born at a step, if that can be done."""
        self.tracer, self.node, self.resolve, self.born = tracer, node, resolve, tracer.steps
        self.resolved: Variable | None = None

    def force(self) -> Variable:
        self.resolved = self.resolved or self.resolve(self.born)
        if self.resolved is None:
            raise Cut(TENSOR_DATA, "tolist() needs a tensor's data", born=self.born)
        return self.resolved

    def peek(self) -> Variable:
        return self.resolved or self

    def is_constant(self, depth: int = 0) -> bool:
        return self.force().is_constant(depth)

    def constant(self) -> Any:
        return self.force().constant()

    def create(self, out: Emitter) -> str:
        if self.resolved is not None:
            return out.value(self.resolved)
        name: str = self.tracer.recorder.output_of(self.node, out)
        return name
