"""What polyfills need and Python does not spell.

Each function here is correct when it runs natively, because a polyfill may have to finish that way.
While tracing, a rule answers in its place.
"""

from __future__ import annotations

import enum
from typing import Any

__graphlift_polyfill__ = True

_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8


class Marker(enum.Enum):
    MISSING = enum.auto()
    EXHAUSTED = enum.auto()
    UNBOUND = enum.auto()


MISSING: Any = Marker.MISSING
EXHAUSTED: Any = Marker.EXHAUSTED
UNBOUND: Any = Marker.UNBOUND


def class_lookup(cls: type, name: str) -> Any:
    """The first entry for `name` along the MRO, unbound, or MISSING; as _PyType_Lookup does it."""
    for base in type.__dict__["__mro__"].__get__(cls):
        namespace = type.__dict__["__dict__"].__get__(base)
        if name in namespace:
            return namespace[name]
    return MISSING


def lookup_special(obj: object, name: str) -> Any:
    """The special method `name`, found on the type and bound to `obj`, or MISSING."""
    found = class_lookup(type(obj), name)
    if found is MISSING:
        return MISSING
    bind = class_lookup(type(found), "__get__")
    return found if bind is MISSING else bind(found, obj, type(obj))


def is_subtype(cls: type, base: type) -> bool:
    """Whether `base` is in the MRO of `cls`, with no `__subclasscheck__`; as PyType_IsSubtype does it."""
    return type.__subclasscheck__(base, cls)


def advance(iterator: Any) -> Any:
    """The next item, or EXHAUSTED."""
    return next(iterator, EXHAUSTED)


def type_name(cls: type) -> str:
    """The name that CPython's error messages give a class: its tp_name."""
    flags = cls.__flags__
    written_in_python = flags & _HEAP_TYPE and not flags & _IMMUTABLE_TYPE
    if written_in_python or cls.__module__ == "builtins":
        return cls.__name__
    return f"{cls.__module__}.{cls.__name__}"


def untraceable(why: str) -> Any:
    """Hand the whole call to the real function. A polyfill may do so only before it runs user code."""
    raise NotImplementedError(why)
