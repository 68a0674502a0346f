"""Operators on constants, varying numbers and arrays. All other operands go to the polyfills."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

from graphlift_guards import OPERATIONS
from graphlift_variables.core.rulebook import PYTHON, Rule
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import FALSE, TRUE, Call, Constant, Outcome, Variable, boolean
from graphlift_variables.semantics.attributes import special_call
from graphlift_variables.values.functions import Function
from graphlift_variables.values.keys import Address
from graphlift_variables.values.numbers import Number, Text, compute, is_varying
from graphlift_variables.values.sequences import exact_items, known_values

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor"
_OTHERS = "eq ne lt le gt ge neg pos invert abs index"
_COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})
_C_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)


def apply_operator(tracer: Tracer, function: Any, name: str, operands: Sequence[Variable]) -> Outcome | None:
    operands = [operand.force() for operand in operands]
    kinds = set(map(type, operands))
    if kinds == {Address} and name in ("eq", "ne"):
        for address in operands:
            tracer.tell_apart(address.target)  # type: ignore[attr-defined]
        return boolean(function(*operands))
    if Number in kinds and name in OPERATIONS and (result := compute(tracer, name, operands)) is not None:
        return result
    if kinds <= {Constant, Number, Address}:
        return tracer.adopt(tracer.natively(function, *[operand.constant() for operand in operands]))
    for operand in operands:
        if operand.is_array:
            return operand.operate(function, operands)
    if name in _COMPARISONS and len(operands) == 2 and (left := known_values(operands[0])) is not None:
        right = known_values(operands[1])
        return None if right is None else boolean(tracer.natively(function, left, right))
    return None


def _operator(function: Any, name: str, counts: tuple[int, ...] = (1, 2)) -> Rule:
    def rule(tracer: Tracer, *operands: Variable) -> Outcome | None:
        return apply_operator(tracer, function, name, operands) if len(operands) in counts else None

    return rule


for _name in _ARITHMETIC.split():
    for _function in (getattr(operator, f"__{_name}__"), getattr(operator, f"__i{_name}__")):
        PYTHON.call(_function)(_operator(_function, _name if _name in OPERATIONS else f"{_name}_"))
for _name in _OTHERS.split():
    PYTHON.call(getattr(operator, _name))(_operator(getattr(operator, _name), _name))
_OF_A_NUMBER: list[Any] = [abs, int, float, *(f for f in OPERATIONS.values() if f.__module__ == "math")]
for _function in _OF_A_NUMBER:
    PYTHON.call(_function)(_operator(_function, _function.__name__, (1,)))
PYTHON.call(round)(_operator(round, "round"))


def _concatenation(function: Callable[[Any, Any], Any]) -> None:
    @PYTHON.call(function)
    def add(tracer: Tracer, left: Variable, right: Variable, /) -> Outcome | None:
        if left.kind is str and right.kind is str and (is_varying(left) or is_varying(right)):
            return Text(tracer, operator.add, (left, right))
        if left.kind is tuple and right.kind is tuple:
            return Call(Constant(tuple.__add__), (left, right))
        return apply_operator(tracer, function, "add", (left, right))


_concatenation(operator.add)
_concatenation(operator.iadd)


@PYTHON.call(operator.index, int.__index__, int.__int__)
def _index(tracer: Tracer, value: Variable, /) -> Outcome | None:
    if value.kind is int:
        return value
    return apply_operator(tracer, operator.index, "index", (value,)) if value.force().is_array else None


def _extreme(function: Callable[..., Any]) -> None:
    @PYTHON.call(function)
    def rule(tracer: Tracer, *values: Variable) -> Outcome | None:
        values = tuple(exact_items(values[0].force()) or ()) if len(values) == 1 else values
        if len(values) < 2 or not all(value.kind in (int, float) for value in values):
            return None
        numbers = [value.force() for value in values]
        if all(type(number) is Constant for number in numbers):
            return Constant(function([number.constant() for number in numbers]))
        for number in numbers:
            if number.is_pending:
                return number.operate(function, numbers)
        return compute(tracer, function.__name__, numbers)


_extreme(min)
_extreme(max)


@PYTHON.call(operator.truth, bool)
def truth(tracer: Tracer, value: Variable, /) -> Outcome | None:
    value = value.force()
    if type(value) is Constant:
        return TRUE if value.value else FALSE
    if type(value) is Number:
        return compute(tracer, "bool", (value,))
    if value.is_array:
        return value.operate(bool, (value,))
    if tracer.lookup(value.kind, "__bool__") is not None:
        return None
    length = tracer.lookup(value.kind, "__len__")
    if length is None:
        return TRUE
    is_stored = type(length) is Constant and hasattr(value, "size") and length.kind in _C_METHODS
    return boolean(value.size()) if is_stored else None  # type: ignore[attr-defined]


@PYTHON.call(operator.not_)
def _not(tracer: Tracer, value: Variable, /) -> Outcome | None:
    outcome = truth(tracer, value)
    if isinstance(outcome, Variable) and outcome.is_pending:
        return outcome.operate(operator.not_, (outcome,))
    return boolean(outcome is FALSE) if outcome is TRUE or outcome is FALSE else None


def _by_c_method(tracer: Tracer, name: str, obj: Variable, *args: Variable) -> Call | None:
    """The call of a special method that is written in C, whose result needs no checking."""
    method = tracer.lookup(obj.kind, name)
    return Call(method, (obj, *args)) if type(method) is Constant and method.kind in _C_METHODS else None


@PYTHON.call(len)
def _len(tracer: Tracer, sized: Variable, /) -> Outcome | None:
    sized = sized.force()
    return (sized.is_array and sized.operate(len, (sized,))) or _by_c_method(tracer, "__len__", sized)


@PYTHON.call(iter)
def _iter(tracer: Tracer, iterable: Variable, /) -> Outcome | None:
    iterable = iterable.force()
    return (iterable.is_array and iterable.operate(iter, (iterable,))) or _by_c_method(
        tracer, "__iter__", iterable
    )


@PYTHON.call(operator.contains)
def _contains(tracer: Tracer, container: Variable, item: Variable, /) -> Outcome | None:
    return _by_c_method(tracer, "__contains__", container, item)


@PYTHON.call(operator.getitem)
def _getitem(tracer: Tracer, container: Variable, key: Variable, /) -> Outcome | None:
    container = container.force()
    if container.is_array and (outcome := container.operate(operator.getitem, (container, key))):
        return outcome
    if type(tracer.lookup(container.kind, "__getitem__")) is Function:
        return special_call(tracer, container, "__getitem__", key)
    return _by_c_method(tracer, "__getitem__", container, key)


@PYTHON.call(operator.setitem)
def _setitem(tracer: Tracer, container: Variable, key: Variable, value: Variable, /) -> Outcome | None:
    container = container.force()
    if container.is_array and (outcome := container.operate(operator.setitem, (container, key, value))):
        return outcome
    return _by_c_method(tracer, "__setitem__", container, key, value)
