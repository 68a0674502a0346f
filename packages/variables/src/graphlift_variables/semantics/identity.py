"""The `is` operator."""

from __future__ import annotations

import types
from typing import Any

from graphlift_guards import Distinct, Is, IsNot, Same
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import TRUE, Constant, Variable
from graphlift_variables.polyfills.primitives import Marker
from graphlift_variables.values.classes import Class, Module
from graphlift_variables.values.numbers import Number, compute
from graphlift_variables.values.sequences import Tuple

_SINGLETONS = frozenset({types.NoneType, bool, types.EllipsisType, types.NotImplementedType, Marker})


def identical(tracer: Tracer, left: Variable, right: Variable) -> bool:
    if left is right:
        return True
    for one, other in ((left, right), (right, left)):
        if type(one) is Constant and one.kind in _SINGLETONS:
            return other.is_singleton(one.value)
    if left.kind is not right.kind:
        return False
    left, right = left.force(), right.force()
    if left is right or (left.source is not None and left.source is right.source):
        return True
    if (left.is_pending or right.is_pending) and left.kind is not float:
        return left.constant() is right.constant()
    if type(left) is Constant and type(right) is Constant:
        if left.kind in tracer.rules.values and left.value == right.value and (left.source or right.source):
            return _guard_identity(tracer, left, right)
        return left.value is right.value and (
            left.value == left.value or _guard_identity(tracer, left, right)
        )
    if isinstance(left, (Class, Module)):
        return False
    if left.source is not None and right.source is not None:
        return _guard_identity(tracer, left, right)
    if left.kind is int and Number in (type(left), type(right)):
        return compute(tracer, "eq", (left, right)) is TRUE
    # There is one empty tuple.
    return (
        left.kind is tuple
        and isinstance(left, Tuple)
        and isinstance(right, Tuple)
        and not (left.size() or right.size())
    )


def _real(variable: Any) -> object:
    if type(variable) is Number:
        return variable.hint
    return variable.value if type(variable) is Constant else variable.real


def _guard_identity(tracer: Tracer, left: Variable, right: Variable) -> bool:
    same = _real(left) is _real(right)
    if left.source is not None and right.source is not None:
        tracer.require(Same(left.source, right.source) if same else Distinct([left.source, right.source]))
    elif source := left.source or right.source:
        tracer.require((Is if same else IsNot)(source, _real(right if left.source else left)))
    return same
