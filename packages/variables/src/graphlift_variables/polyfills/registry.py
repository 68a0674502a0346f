"""Which plain-Python function or class is traced in place of which C callable."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

POLYFILLS: dict[object, Callable[..., Any]] = {}
REAL_CLASSES: dict[type, type] = {}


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
        return stand_in

    return register
