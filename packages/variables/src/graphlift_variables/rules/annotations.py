"""Type expressions, such as `Optional[list[T]]`, which a nested `def` evaluates each time it runs."""

from __future__ import annotations

import types
import typing
from collections.abc import Callable
from typing import Any

from graphlift_guards import Is
from graphlift_variables.base import Tracer, Variable
from graphlift_variables.classes import Class
from graphlift_variables.instances import Instance
from graphlift_variables.primitives import class_lookup
from graphlift_variables.rulebook import PYTHON, Rule
from graphlift_variables.sequences import List, Tuple

# The code of the wrapper that typing puts around each subscript that it memoises.
_MEMOISED = type(typing.Optional).__getitem__.__code__
_HOMES = ("typing", "collections.abc")
_UNKNOWN: Any = object()


def _value(tracer: Tracer, part: Variable) -> Any:
    """The real object, if typing can hash and compare it without running the user's code."""
    part = part.force()
    if (type(part) is Tuple or type(part) is List) and part.kind in (tuple, list):
        items = [_value(tracer, item) for item in part.items]
        return _UNKNOWN if any(item is _UNKNOWN for item in items) else part.kind(items)
    if part.is_constant():
        return part.constant()
    if not isinstance(part, Instance) or part.source is None:
        return _UNKNOWN
    if type(part) is Class:
        hooks = (class_lookup(part.kind, name) is class_lookup(type, name) for name in ("__hash__", "__eq__"))
        return part.real if all(hooks) else _UNKNOWN
    if part.kind.__module__ not in _HOMES:
        return _UNKNOWN
    tracer.require(Is(part.source, part.real))
    return part.real


def _evaluating(function: Callable[..., Any]) -> Rule:
    def rule(tracer: Tracer, /, *args: Variable) -> Variable | None:
        values = [_value(tracer, each) for each in args]
        if any(value is _UNKNOWN for value in values):
            return None
        return tracer.wrap(tracer.natively(function, *values))

    return rule


PYTHON.call(types.GenericAlias)(_evaluating(types.GenericAlias))


@PYTHON.finder
def _subscript(function: Any) -> Rule | None:
    if type(function) is types.ClassMethodDescriptorType:
        return _evaluating(function) if function.__name__ == "__class_getitem__" else None
    is_memoised = type(function) is types.FunctionType and function.__code__ is _MEMOISED
    return _evaluating(function) if is_memoised else None
