"""Errors whose wording differs between versions of CPython. Each is provoked for real, on a double."""

from __future__ import annotations

import re
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection
from typing import Any

from graphlift_variables.base import Constant, Tracer, Variable
from graphlift_variables.errors import RAISES, Unsupported
from graphlift_variables.polyfills import POLYFILLS, REAL_CLASSES
from graphlift_variables.primitives import type_name
from graphlift_variables.rulebook import PYTHON

_CONTAINERS = (list, tuple, dict, set, frozenset, deque, OrderedDict, defaultdict, object)
_ABOUT_SIGNATURE = re.compile(
    r"takes (no|at|exactly|\d)|expected (at \w+ )?\d+ (positional )?arguments?|missing.*required|keyword argument"
    r"|needs an argument|must have at least"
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


def check_signature(tracer: Tracer, function: Any, count: int, keywords: Collection[str]) -> None:
    """Raise the TypeError that a modelled built-in has for this many arguments, if it has one."""
    args: list[Any] = [None] * count
    if type(function) in (types.MethodDescriptorType, types.WrapperDescriptorType):
        if function.__objclass__ not in _CONTAINERS or (keywords and function.__name__ == "__init__"):
            return
        args[:1] = [function.__objclass__()][:count]
    elif type(function) not in (types.BuiltinFunctionType, type) or function.__name__ == "__new__":
        return
    if function not in POLYFILLS and PYTHON.rule_for(function) is None:
        return
    try:
        function(*args, **dict.fromkeys(keywords))
    except Exception as error:
        if type(error) is TypeError and _ABOUT_SIGNATURE.search(str(error)):
            raise tracer.error(TypeError, *error.args) from None
