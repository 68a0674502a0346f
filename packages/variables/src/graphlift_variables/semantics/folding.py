"""Calls a pure C function for real, while tracing, when its arguments are constants."""

from __future__ import annotations

import builtins
import cmath
import math
import re
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

from graphlift_variables.core.breaks import RAISES, Unsupported
from graphlift_variables.core.rulebook import PYTHON
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import NOT_IMPLEMENTED, Raised, Variable
from graphlift_variables.values.instances import Scalar
from graphlift_variables.values.sequences import as_position

_DEPTH = 3
_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)
_HAVE_PURE_METHODS = frozenset(
    {bool, types.NoneType, types.EllipsisType, re.Pattern, re.Match, types.UnionType}
)
_NUMBERS = (int, float, complex)
_COMPARISONS = frozenset(f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge"))
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow", "lshift", "rshift")
_BINARY = _COMPARISONS | {
    f"__{side}{name}__" for name in (*_ARITHMETIC, "and", "or", "xor") for side in ("", "r")
}
# These call the methods of their arguments, so a subclass of a scalar is more than its value to them.
_SEE_SUBCLASSES = frozenset({"format", "format_map", "__mod__", "__rmod__", "__format__"})
_TAKE_A_POSITION = (str.__getitem__, bytes.__getitem__, range.__getitem__, slice.indices)
_CONVERSIONS = "abs ascii bin bytes chr complex divmod float format hex int oct ord pow range repr round str"

PYTHON.fold(*(getattr(builtins, name) for name in _CONVERSIONS.split()))
PYTHON.fold(*(each for module in (math, cmath) for each in vars(module).values() if callable(each)))
PYTHON.fold(str.maketrans, bytes.maketrans, sys.intern, slice.indices)


def fold(
    tracer: Tracer, function: Any, args: Sequence[Variable], kwargs: Mapping[str, Variable]
) -> Variable | None:
    if id(function) not in tracer.rules.pure:
        if type(function) not in _METHODS:
            return None
        owner = function.__objclass__
        if owner not in tracer.rules.values and owner not in _HAVE_PURE_METHODS:
            return None
        if len(args) == 2 and _declines(owner, function.__name__, args[1].kind):
            return NOT_IMPLEMENTED
        if function.__name__ == "__hash__" and owner not in _NUMBERS:
            tracer.limit_to_process("it uses a hash")
        sees_values = function.__name__ not in _SEE_SUBCLASSES and owner is not range
        if sees_values and any(type(argument.force()) is Scalar for argument in args):
            return _fold_payloads(tracer, function, args, kwargs)
    elif function in (str, repr, ascii, format) and args and not args[0].is_constant():
        return None  # The text of a container shows which of its parts are the container itself.
    if len(args) == 2 and function in _TAKE_A_POSITION and not args[1].is_constant(_DEPTH):
        position = as_position(tracer, args[1])
        if position is not None and args[0].is_constant():
            return tracer.adopt(tracer.natively(function, args[0].constant(), position))
    if not all(argument.is_constant(_DEPTH) for argument in (*args, *kwargs.values())):
        return None
    values = [argument.constant() for argument in args]
    options = {name: value.constant() for name, value in kwargs.items()}
    return tracer.adopt(tracer.natively(function, *values, **options))


def _declines(owner: type, name: str, other: type) -> bool:
    """Whether this method of a built-in value returns NotImplemented without looking at `other`."""
    if owner in _NUMBERS or owner is bool:
        return name in _BINARY and not issubclass(other, _NUMBERS)
    return owner in (str, range) and name in _COMPARISONS and not issubclass(other, owner)


def _fold_payloads(
    tracer: Tracer, method: Any, args: Sequence[Variable], kwargs: Mapping[str, Variable]
) -> Variable | None:
    forced = [argument.force() for argument in args]
    try:
        return fold(tracer, method, [x.payload if type(x) is Scalar else x for x in forced], kwargs)
    except Raised:  # Its message would name the built-in type, and not the subclass.
        raise Unsupported(RAISES, f"{method.__qualname__} raises") from None
