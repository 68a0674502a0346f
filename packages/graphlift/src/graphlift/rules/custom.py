"""Teach graphlift a function that it cannot trace, such as one written in C. Do so before the first call."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable
from typing import Any, TypeVar

from graphlift.rules.rulebook import RULES
from graphlift_variables import Call, Instance, Outcome, Tracer, Variable
from graphlift_variables.extend import C_METHODS, Rule, by_rule, class_lookup, describe, is_pinned, is_subtype

Function = TypeVar("Function", bound=Callable[..., Any])
_DEPTH = 3
taught: list[str] = []
"""The functions that have a rule. What was captured with other rules is not loaded from disk."""


def pure(function: Function) -> Function:
    """Promise that `function` changes nothing, and that its result depends only on its arguments.

    Whenever those are numbers, strings or containers of them, it is called during capture.
    """

    def rule(tracer: Tracer, /, *args: Variable, **kwargs: Variable) -> Variable | None:
        if not all(each.is_constant(_DEPTH) for each in (*args, *kwargs.values())):
            return None
        values, options = [each.constant() for each in args], {k: v.constant() for k, v in kwargs.items()}
        tracer.limit_to_process("it uses the result of a function that was declared pure")
        return tracer.adopt(tracer.natively(function, *values, **options))

    _add(function, rule, "pure")
    return function


def traced_as(function: Callable[..., Any], *, when: type = object) -> Callable[[Function], Function]:
    """Decorates a Python function that does the same as `function`, and is traced in its place.

    It stands in for the calls that fit its signature, and whose first argument is an instance of `when`.
    """
    if not isinstance(when, type):
        raise TypeError(f"`when` must be a class, not {when!r}")

    def register(stand_in: Function) -> Function:
        if type(stand_in) is not types.FunctionType:
            raise TypeError(f"a stand-in must be a Python function, not {type(stand_in).__name__}")
        signature = inspect.signature(stand_in, follow_wrapped=False)

        def rule(tracer: Tracer, /, *args: Variable, **kwargs: Variable) -> Call | None:
            try:
                signature.bind(*args, **kwargs)
            except TypeError:
                return None
            applies = when is object or (args and is_subtype(args[0].kind, when))
            return Call(tracer.wrap(stand_in), args, kwargs) if applies else None

        _add(function, rule, f"{describe(stand_in)} for {describe(when)}")
        return stand_in

    return register


def _add(function: Any, rule: Rule, how: str) -> None:
    if not callable(function):
        raise TypeError(f"a rule needs a callable, not {type(function).__name__}")
    kind = type(function)
    if is_pinned(function) or kind in (types.FunctionType, *C_METHODS) or RULES.is_constant_type(kind):
        _put_first(function, rule)
    elif inspect.ismethod(function) or inspect.isbuiltin(function):
        raise TypeError(f"{describe(function)} is a bound method; give the rule to the method of its class")
    else:
        _put_first(class_lookup(kind, "__call__"), _for_instance(function, rule))
    taught.append(f"{describe(function)}: {how}")


def _put_first(function: object, rule: Rule) -> None:
    earlier = RULES.rule_for(function)

    @RULES.call(function)
    def in_turn(tracer: Tracer, /, *args: Variable, **kwargs: Variable) -> Outcome | None:
        outcome = rule(tracer, *args, **kwargs)
        return by_rule(tracer, earlier, args, kwargs) if outcome is None and earlier else outcome


def _for_instance(function: object, rule: Rule) -> Rule:
    """Cython's and NumPy's functions are instances, whose calls all go through their class."""

    def call(tracer: Tracer, callee: Variable, /, *args: Variable, **kwargs: Variable) -> Outcome | None:
        found = callee.force()
        if not isinstance(found, Instance) or found.source is None or found.real is not function:
            return None
        tracer.pin(found.source, function)
        return rule(tracer, *args, **kwargs)

    return call
