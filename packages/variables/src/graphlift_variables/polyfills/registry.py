"""Which plain-Python function or class is traced in place of which C callable."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodDescriptorType, WrapperDescriptorType
from typing import Any, TypeVar

from .primitives import untraceable

__graphlift_polyfill__ = True

_METHODS = (MethodDescriptorType, WrapperDescriptorType)
_ALWAYS_GENERIC = ("__getattribute__", "__setattr__", "__delattr__", "__init__", "__length_hint__")

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

POLYFILLS: dict[object, Callable[..., Any]] = {}
REAL_CLASSES: dict[type, type] = {}


def _left_to_the_real_class(self: object, /, *args: object, **kwargs: object) -> Any:
    return untraceable("this method of a built-in object")


def replaces(*originals: object) -> Callable[[F], F]:
    """Trace the decorated function whenever one of `originals` is called."""

    def register(polyfill: F) -> F:
        POLYFILLS.update(dict.fromkeys(originals, polyfill))
        return polyfill

    return register


def stands_in_for(real: type) -> Callable[[C], C]:
    """Trace the decorated class whenever the C class `real` is called.

    Its instances never exist at run time. One that outlives its segment is rebuilt as `real(*args)` if
    the class lists in `rebuilt_from` the attributes that hold those arguments (a leading `*` spreads one,
    a trailing `=` passes one by keyword); otherwise the graph breaks where it was made.
    """

    def register(stand_in: C) -> C:
        POLYFILLS[real] = stand_in
        REAL_CLASSES[stand_in] = real
        for name, method in vars(real).items():
            is_inherited = getattr(stand_in, name, None) is getattr(object, name, None)
            if isinstance(method, _METHODS) and is_inherited and name not in _ALWAYS_GENERIC:
                setattr(stand_in, name, _left_to_the_real_class)
        return stand_in

    return register
