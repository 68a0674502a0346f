"""Numbers that vary between calls, as expressions over sources.

Arithmetic extends the expression, a comparison guards its outcome, and anything else guards the value.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from graphlift_effects import Emitter
from graphlift_guards import OPERATIONS, Equals, Holds, render_expression
from graphlift_guards.extend import leaves_of
from graphlift_sources import Source
from graphlift_variables.core.lazy import Lazy
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import Constant, Variable, boolean

_LARGEST_EXPRESSION = 64
_COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge", "bool", "not_", "isnan", "isinf", "isfinite"})
_TOTAL_ON_ONE_KIND = frozenset(
    {"add", "sub", "mul", "neg", "abs", "min", "max", "and_", "or_", "xor", "invert"}
)


class Number(Variable):
    """An exact int or float. `hint` is its value in the call being traced."""

    __slots__ = ("expression", "hint", "kind", "source", "tracer", "weight")

    def __init__(self, tracer: Tracer, expression: Any, hint: float, weight: int = 1) -> None:
        self.tracer, self.expression, self.hint, self.weight = tracer, expression, hint, weight
        self.kind = type(hint)
        self.source = expression if isinstance(expression, Source) else None

    def is_constant(self, depth: int = 0) -> bool:
        return True

    def constant(self) -> Any:
        sources = leaves_of(self.expression)
        self.tracer.before_fixing(sources)
        if self.source is not None:
            self.tracer.require(Equals(self.source, self.hint))
        else:
            self.tracer.require(_has_value(self.expression, self.hint))
        return self.hint

    def create(self, out: Emitter) -> str:
        return spell(self.expression, out)


def spell(expression: Any, out: Emitter) -> str:
    out.namespace["math"] = math
    return render_expression(expression, out.read)


def _has_value(expression: Any, value: float) -> Holds:
    if value != value:
        return Holds(("ne", expression, expression))
    return Holds(("eq", expression, value))


def compute(tracer: Tracer, name: str, operands: Sequence[Variable]) -> Variable | None:
    """The operation `name` on numbers of which one varies; None if the operands are anything else."""
    expressions, hints, weight = [], [], 1
    for operand in operands:
        if type(operand) is Number:
            expressions.append(operand.expression)
            hints.append(operand.hint)
            weight += operand.weight
        elif type(operand) is Constant and operand.kind in (int, float, bool):
            expressions.append(operand.value)
            hints.append(operand.value)
        else:
            return None
    kinds = set(map(type, hints))
    if weight == 1 or weight > _LARGEST_EXPRESSION or (name in ("min", "max") and len(kinds) > 1):
        return None
    try:
        result = OPERATIONS[name](*hints)
    except (ArithmeticError, ValueError, TypeError):
        return None
    expression = (name, *expressions)
    if name in _COMPARISONS:
        tracer.require(Holds(expression, result))
        return boolean(result)
    if type(result) not in (int, float):
        return None
    if name not in _TOTAL_ON_ONE_KIND or len(kinds) > 1:  # Other values may raise, or give another type.
        tracer.require(Holds(("is_int" if type(result) is int else "is_float", expression)))
    return Number(tracer, expression, result, weight)


class Text(Variable):
    """A string formatted from varying values. It is computed after the graph unless it is inspected."""

    __slots__ = ("function", "operands", "tracer")
    kind = str

    def __init__(self, tracer: Tracer, function: Callable[..., str], operands: Sequence[Variable]) -> None:
        self.tracer, self.function, self.operands = tracer, function, operands

    def force(self) -> Variable:
        return Constant(self.function(*[operand.constant() for operand in self.operands]))

    def is_constant(self, depth: int = 0) -> bool:
        return True

    def constant(self) -> Any:
        return self.force().constant()

    def create(self, out: Emitter) -> str:
        return f"{out.constant(self.function)}({out.values(self.operands)})"


def is_varying(variable: Variable) -> bool:
    """Whether this is a number or string that is better left unguarded."""
    if type(variable) is Lazy and variable.resolved is None and type(variable.value) is str:
        return variable.tracer.varies(variable.source, variable.value) and variable.kind is str
    return type(variable) is Text or type(variable.force()) is Number
