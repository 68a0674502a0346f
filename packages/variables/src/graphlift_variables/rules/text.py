"""Strings formatted from varying numbers, which are computed after the graph instead of being guarded."""

from __future__ import annotations

from typing import Any

from graphlift_variables.core.breaks import TOO_LARGE, Unsupported
from graphlift_variables.core.rulebook import PYTHON
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import Constant, Variable
from graphlift_variables.polyfills.formatting import brace_fields, percent_fields
from graphlift_variables.polyfills.reprs import show_once
from graphlift_variables.semantics.identity import identical
from graphlift_variables.values.numbers import Number, Text, is_varying

_DEEPEST_REPR = 16


def _formatter(function: Any) -> None:
    @PYTHON.call(function)
    def rule(tracer: Tracer, value: Variable, /, *specification: Variable) -> Variable | None:
        if len(specification) > (function is format) or not is_varying(value):
            return None
        if value.kind is str:
            return value if function is not repr and not specification else None
        number = value.force()
        assert type(number) is Number
        specification = tuple(Constant(each.constant()) for each in specification)
        if any(each.kind is not str or each.constant().endswith(("c", "n")) for each in specification):
            return None  # These can fail on some values, or read the locale.
        tracer.natively(function, number.hint, *[each.constant() for each in specification])
        return Text(tracer, function, (number, *specification))


for _function in (format, str, repr):
    _formatter(_function)


@PYTHON.call(percent_fields)
def _percent_fields(tracer: Tracer, template: Variable) -> Variable:
    return tracer.adopt(percent_fields(template.constant()))


@PYTHON.call(brace_fields)
def _brace_fields(tracer: Tracer, template: Variable) -> Variable:
    return tracer.adopt(brace_fields(template.constant()))


@PYTHON.call(show_once)
def _show_once(tracer: Tracer, write: Variable, container: Variable, instead: Variable) -> Variable:
    """Traced whole, because C would not know after a break which containers are being shown."""
    container, shown = container.force(), tracer.state.setdefault(show_once, [])
    if any(identical(tracer, container, outer) for outer in shown):
        return instead
    if len(shown) > _DEEPEST_REPR:
        raise Unsupported(
            TOO_LARGE, f"a repr is nested deeper than the {_DEEPEST_REPR} levels that are traced"
        )
    shown.append(container)
    try:
        return tracer.call_atomic(write, container)
    finally:
        shown.pop()


def _join(*parts: str) -> str:
    return "".join(parts)


def join_strings(tracer: Tracer, parts: list[Variable]) -> Variable | None:
    """The parts of an f-string, joined."""
    if any(part.kind is not str for part in parts):
        return None
    if any(map(is_varying, parts)):
        return Text(tracer, _join, parts)
    return Constant("".join([part.constant() for part in parts]))
