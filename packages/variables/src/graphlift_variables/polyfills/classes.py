"""isinstance and issubclass, as Objects/abstract.c does them, for classes whose metaclass has a say."""

from __future__ import annotations

import operator
from types import UnionType
from typing import Any

from .primitives import MISSING, is_subtype, lookup_special
from .registry import replaces

__graphlift_polyfill__ = True


def _alternatives(classes: Any) -> Any:
    """The members of a tuple or union of classes, else None."""
    if type(classes) is UnionType:
        return classes.__args__
    return tuple.__iter__(classes) if is_subtype(type(classes), tuple) else None


@replaces(isinstance)
def isinstance_(value: Any, classes: Any, /) -> bool:
    if type(value) is classes:
        return True
    if type(classes) is type:
        return instance_check(classes, value)
    alternatives = _alternatives(classes)
    if alternatives is not None:
        for cls in alternatives:  # noqa: SIM110
            if isinstance(value, cls):
                return True
        return False
    check = lookup_special(classes, "__instancecheck__")
    if check is MISSING:
        if _bases(classes) is None:
            raise TypeError("isinstance() arg 2 must be a type, a tuple of types, or a union")
        claimed = getattr(value, "__class__", MISSING)
        return claimed is not MISSING and _claims_descent(claimed, classes)
    return operator.truth(check(value))


@replaces(vars(type)["__instancecheck__"])
def instance_check(cls: Any, value: Any, /) -> bool:
    if is_subtype(type(value), cls):
        return True
    claimed: Any = getattr(value, "__class__", None)
    return claimed is not type(value) and is_subtype(type(claimed), type) and is_subtype(claimed, cls)


@replaces(issubclass)
def issubclass_(derived: Any, classes: Any, /) -> bool:
    if type(classes) is type:
        return derived is classes or subclass_check(classes, derived)
    alternatives = _alternatives(classes)
    if alternatives is not None:
        for cls in alternatives:  # noqa: SIM110
            if issubclass(derived, cls):
                return True
        return False
    check = lookup_special(classes, "__subclasscheck__")
    if check is MISSING:
        if _bases(derived) is None:
            raise TypeError("issubclass() arg 1 must be a class")
        if _bases(classes) is None:
            raise TypeError("issubclass() arg 2 must be a class, a tuple of classes, or a union")
        return _claims_descent(derived, classes)
    return operator.truth(check(derived))


def _bases(cls: Any) -> Any:
    bases = getattr(cls, "__bases__", None)
    return bases if is_subtype(type(bases), tuple) else None


def _claims_descent(derived: Any, cls: Any) -> bool:
    """abstract_issubclass: anything with `__bases__` may pose as a class."""
    if derived is cls:
        return True
    for base in _bases(derived) or ():  # noqa: SIM110
        if _claims_descent(base, cls):
            return True
    return False


@replaces(vars(type)["__subclasscheck__"])
def subclass_check(cls: Any, derived: Any, /) -> bool:
    if is_subtype(type(derived), type):
        return is_subtype(derived, cls)
    if _bases(derived) is None:
        raise TypeError("issubclass() arg 1 must be a class")
    return _claims_descent(derived, cls)
