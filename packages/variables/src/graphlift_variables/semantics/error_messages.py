"""Errors whose wording differs between versions of CPython. Each is provoked for real, on a double."""

from __future__ import annotations

import re
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from typing import Any

from graphlift_variables.core.breaks import RAISES, Unsupported
from graphlift_variables.core.rulebook import PYTHON
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import Constant, Variable
from graphlift_variables.polyfills import POLYFILLS, REAL_CLASSES
from graphlift_variables.polyfills.primitives import type_name

_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)
_CONTAINERS = (list, tuple, dict, set, frozenset, deque, OrderedDict, defaultdict, object)
_ABOUT_SIGNATURE = re.compile(
    r"takes (no|at|exactly|\d)|expected (at \w+ )?\d+ (positional )?arguments?|missing.*required"
    r"|keyword argument|needs an argument|must have at least"
)


def double_of(kind: type, **namespace: object) -> Any:
    """A class that is called what `kind` is, and holds only `namespace`."""
    kind = REAL_CLASSES.get(kind, kind) if type(kind) is type else kind
    names = {name: vars(type)[name].__get__(kind) for name in ("__module__", "__qualname__")}
    return type(type_name(kind), (), names | namespace)


def attribute_refusal(tracer: Tracer, obj: Variable, attempt: Callable[..., object], *args: Any) -> Exception:
    """The AttributeError of `attempt(*args)`, as if it were about `obj`."""
    try:
        attempt(*args)
    except AttributeError as error:
        raised = tracer.error(AttributeError, *error.args)
        made: Any = raised.exception
        if error.name is not None:
            made.set_field(vars(AttributeError)["name"], Constant(error.name))
            made.set_field(vars(AttributeError)["obj"], obj)
        return raised
    return Unsupported(RAISES, f"an attribute of this {obj.kind.__name__} cannot be used")


def check_signature(
    tracer: Tracer, function: Any, given: Sequence[Variable], keywords: Collection[str]
) -> None:
    """Raise the TypeError that a modelled built-in has for this many arguments, if it has one."""
    args: list[Any] = [None] * len(given)
    kind = type(function)
    name = function.__name__ if kind in _METHODS or kind is types.BuiltinFunctionType else None
    if kind in _METHODS or name == "__new__":
        owner = function.__objclass__ if kind in _METHODS else function.__self__
        if owner not in _CONTAINERS or not given:
            return
        takes_class = name == "__new__" or kind is types.ClassMethodDescriptorType
        receiver = getattr(given[0].force(), "real", None) if takes_class else given[0].kind
        if name in ("__new__", "__init__") and receiver is not owner:  # A subclass may take more.
            return
        args[0] = owner if takes_class else owner()
    elif kind is not types.BuiltinFunctionType and kind is not type:
        return
    if function not in POLYFILLS and PYTHON.rule_for(function) is None:
        return
    try:
        function(*args, **dict.fromkeys(keywords))
    except Exception as error:
        if type(error) is TypeError and _ABOUT_SIGNATURE.search(str(error)):
            raise tracer.error(TypeError, *error.args) from None
