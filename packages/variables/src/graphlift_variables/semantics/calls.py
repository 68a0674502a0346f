"""Makes a call, as far as that needs no frame: by a rule, by folding, or by handing it to a polyfill."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Mapping, Sequence
from typing import Any

from graphlift_variables.core.breaks import OPAQUE_CALL, RAISES, UNMODELLED, Unsupported
from graphlift_variables.core.rulebook import Rule
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import NO_KEYWORDS, Call, Constant, Outcome, Variable
from graphlift_variables.polyfills import POLYFILLS, object_model
from graphlift_variables.polyfills.primitives import is_subtype, type_name
from graphlift_variables.semantics.error_messages import check_signature
from graphlift_variables.semantics.folding import fold
from graphlift_variables.values.classes import Class, is_fixed
from graphlift_variables.values.functions import Function
from graphlift_variables.values.instances import Method

_INSTANCE_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_TYPE_CALL = type.__dict__["__call__"]
Arguments = Sequence[Variable]
Keywords = Mapping[str, Variable]


def call(tracer: Tracer, function: Variable, args: Arguments, kwargs: Keywords = NO_KEYWORDS) -> Outcome:
    """The result, or the `Call` of something that runs in a frame."""
    while True:
        function = function.force()
        outcome: Outcome | None
        if type(function) is Method:
            args, function = (function.receiver, *args), function.function
            continue
        if type(function) is Function:
            outcome = function.rule and by_rule(tracer, function.rule, args, kwargs)
            if outcome is None:
                return Call(function, args, kwargs)
        elif type(function) is Constant:
            outcome = _call_c(tracer, function.value, args, kwargs)
        elif function.runs_in_frame:
            return Call(function, args, kwargs)
        else:
            outcome = _call_object(tracer, function, args, kwargs)
        if type(outcome) is not Call:
            return outcome
        function, args, kwargs = outcome.function, outcome.args, outcome.kwargs


def by_rule(tracer: Tracer, rule: Rule, args: Arguments, kwargs: Keywords) -> Outcome | None:
    try:
        return rule(tracer, *args, **kwargs) if kwargs else rule(tracer, *args)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
    return None  # The rule was never entered: the arguments do not fit it.


def _call_c(tracer: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> Outcome:
    if type(function) in _INSTANCE_METHODS:
        if not args or not is_subtype(args[0].kind, function.__objclass__):
            raise Unsupported(RAISES, f"{function.__qualname__} is called on something else")
        args = (args[0].force(), *args[1:])
    outcome = _call_known(tracer, function, args, kwargs)
    if outcome is not None:
        return outcome
    if not callable(function):
        raise tracer.error(TypeError, f"'{type_name(type(function))}' object is not callable")
    check_signature(tracer, function, args, kwargs)
    name = describe(function)
    if type(function) in _INSTANCE_METHODS and function.__name__ == "__call__" and args[0].source is not None:
        owner = args[0].source.name
        name = owner if issubclass(args[0].kind, type) else f"{owner}, a {type_name(args[0].kind)},"
    raise Unsupported(OPAQUE_CALL, f"{name} is not written in Python")


def _call_known(tracer: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> Outcome | None:
    rule = tracer.rules.rule_for(function)
    outcome = rule and by_rule(tracer, rule, args, kwargs)
    if outcome is None:
        outcome = fold(tracer, function, args, kwargs)
    if outcome is None and type(function).__hash__ is not None and function in POLYFILLS:
        if not _fits(POLYFILLS[function], len(args), *kwargs):
            check_signature(tracer, function, args, kwargs)
            raise Unsupported(UNMODELLED, f"{describe(function)} is called with these arguments")
        return Call(tracer.wrap(POLYFILLS[function]), args, kwargs)
    return outcome


@functools.lru_cache(maxsize=4096)
def _fits(polyfill: Any, count: int, *keywords: str) -> bool:
    try:
        inspect.signature(polyfill).bind(*[None] * count, **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def _call_object(tracer: Tracer, function: Variable, args: Arguments, kwargs: Keywords) -> Outcome:
    method = tracer.lookup(function.kind, "__call__")
    if method is None:
        raise tracer.error(TypeError, f"'{type_name(function.kind)}' object is not callable")
    if type(function) is Class and method.is_singleton(_TYPE_CALL):
        return call_class(tracer, function, args, kwargs)
    if type(method) is Function or method.kind in _INSTANCE_METHODS:
        return Call(method, (function, *args), kwargs)
    return Call(tracer.wrap(object_model.call_special), (function, Constant("__call__"), *args), kwargs)


def call_class(tracer: Tracer, cls: Class, args: Arguments, kwargs: Keywords) -> Outcome:
    """What `type.__call__` does."""
    outcome = None
    metaclass: Any = cls.kind
    if cls.source is not None and metaclass.__hash__ is object.__hash__:
        outcome = _call_known(tracer, cls.real, args, kwargs)
    if outcome is not None:
        return outcome
    allocator = tracer.lookup(cls.real, "__new__")
    is_opaque = is_fixed(cls.real) and type(allocator) is Constant and allocator.value not in POLYFILLS
    if is_opaque and tracer.rules.rule_for(allocator.constant()) is None:  # type: ignore[union-attr]
        check_signature(tracer, cls.real, args, kwargs)
        raise Unsupported(OPAQUE_CALL, f"{describe(cls.real)} is not written in Python")
    return Call(tracer.wrap(object_model.construct), (cls, *args), kwargs)


def describe(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or type(function).__qualname__
    if str(name).startswith(("pybind11_", "PyCapsule.")):  # pybind11 binds a function to a record of its own.
        name = getattr(function, "__name__", "a function")
    module = getattr(function, "__module__", None)
    return f"{module}.{name}" if module and module != "builtins" else str(name)
