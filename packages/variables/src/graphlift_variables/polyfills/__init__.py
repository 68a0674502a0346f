"""Plain Python that is traced in place of C callables. Importing a module registers its polyfills."""

from . import (  # noqa: F401
    arithmetic,
    callables,
    classes,
    combinatorics,
    comparisons,
    conversions,
    copying,
    deques,
    dicts,
    directories,
    formatting,
    heaps,
    iteration,
    iterators,
    ordered_dicts,
    reductions,
    reprs,
    sequences,
    sets,
    sorting,
    streams,
    subscripts,
    text,
    views,
)
from .registry import POLYFILLS, REAL_CLASSES

__all__ = ["POLYFILLS", "REAL_CLASSES"]
