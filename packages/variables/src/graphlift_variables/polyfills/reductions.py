"""Functions that fold an iterable into one value, in C's order of operations."""

from __future__ import annotations

import functools
import math
from typing import Any

from .conversions import MAX_SIZE, as_double
from .primitives import EXHAUSTED, MISSING, advance, is_subtype, untraceable
from .registry import replaces
from .versions import SINCE_3_12, SINCE_3_14

__graphlift_polyfill__ = True

_EMPTY = "iterable argument is empty" if SINCE_3_12 else "arg is an empty sequence"


@replaces(any)
def any_(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@replaces(all)
def all_(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


def _extreme(name: str, args: Any, key: Any, default: Any) -> Any:
    if len(args) == 1:
        args = args[0]
    elif default is not MISSING:
        raise TypeError(f"Cannot specify a default for {name}() with multiple positional arguments")
    largest = name == "max"
    best = best_rank = MISSING
    for item in args:
        rank = item if key is None else key(item)
        if best is MISSING or (rank > best_rank if largest else rank < best_rank):
            best = item
            best_rank = rank
    if best is not MISSING:
        return best
    if default is MISSING:
        raise ValueError(f"{name}() {_EMPTY}")
    return default


@replaces(min)
def min_(first: Any, /, *others: Any, key: Any = None, default: Any = MISSING) -> Any:
    return _extreme("min", (first, *others), key, default)


@replaces(max)
def max_(first: Any, /, *others: Any, key: Any = None, default: Any = MISSING) -> Any:
    return _extreme("max", (first, *others), key, default)


@replaces(sum)
def sum_(iterable: Any, /, start: Any = 0) -> Any:
    iterator = iter(iterable)
    total = start
    if type(start) is not int:
        if is_subtype(type(start), str):
            raise TypeError("sum() can't sum strings [use ''.join(seq) instead]")
        if is_subtype(type(start), bytes):
            raise TypeError("sum() can't sum bytes [use b''.join(seq) instead]")
        if is_subtype(type(start), bytearray):
            raise TypeError("sum() can't sum bytearray [use b''.join(seq) instead]")
    if SINCE_3_12:
        # C has a loop for each of these types. It may pass through them, but only in this order.
        more = True
        if type(total) is int:
            total, more = _sum_ints(total, iterator)
        if more and type(total) is float:
            total, more = _sum_floats(total, iterator)
        if more and SINCE_3_14 and type(total) is complex:
            total, more = _sum_complex(total, iterator)
        if not more:
            return total
    while (item := advance(iterator)) is not EXHAUSTED:
        total = total + item
    return total


def _fits_word(number: int) -> bool:
    return -MAX_SIZE - 1 <= number <= MAX_SIZE


def _sum_ints(total: Any, iterator: Any) -> tuple[Any, bool]:
    seen = [total]
    while (item := advance(iterator)) is not EXHAUSTED:
        total = total + item
        if type(item) is not int and type(item) is not bool:
            break
        seen += (item, total)
    else:
        return total, False
    # An overflow would have left C in its general loop. Asking only now spares symbolic ints a guard.
    if (type(total) is float or type(total) is complex) and not all(map(_fits_word, seen)):
        while (item := advance(iterator)) is not EXHAUSTED:
            total = total + item
        return total, False
    return total, True


def _compensated(total: float, error: float, item: float) -> tuple[float, float]:
    """One step of Neumaier's summation."""
    rounded = total + item
    if abs(total) >= abs(item):
        return rounded, error + ((total - rounded) + item)
    return rounded, error + ((item - rounded) + total)


def _corrected(total: float, error: float) -> float:
    return total + error if error and math.isfinite(error) else total


def _sum_floats(total: float, iterator: Any) -> tuple[Any, bool]:
    error = 0.0
    while (item := advance(iterator)) is not EXHAUSTED:
        if type(item) is float:
            total, error = _compensated(total, error, item)
        elif SINCE_3_14 and is_subtype(type(item), int):
            total, error = _compensated(total, error, int.__float__(item))
        elif is_subtype(type(item), int) and _fits_word(int.__index__(item)):
            total += int.__float__(item)
        else:
            return _corrected(total, error) + item, True
    return _corrected(total, error), False


def _sum_complex(total: complex, iterator: Any) -> tuple[Any, bool]:
    real, imag = (total.real, 0.0), (total.imag, 0.0)
    while (item := advance(iterator)) is not EXHAUSTED:
        if type(item) is complex:
            real = _compensated(*real, item.real)
            imag = _compensated(*imag, item.imag)
        elif is_subtype(type(item), int):
            real = _compensated(*real, int.__float__(item))
        elif is_subtype(type(item), float):
            real = _compensated(*real, float.__float__(item))
        else:
            return complex(_corrected(*real), _corrected(*imag)) + item, True
    return complex(_corrected(*real), _corrected(*imag)), False


@replaces(math.prod)
def prod(iterable: Any, /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


@replaces(math.fsum)
def fsum(iterable: Any, /) -> float:
    if type(iterable) is tuple and all_([type(item) is float for item in iterable]):
        untraceable("fsum() of floats that are not constants")
    numbers = []
    for item in iterable:
        numbers.append(as_double(item))
    return math.fsum(tuple(numbers))


@replaces(functools.reduce)
def reduce(function: Any, iterable: Any, initial: Any = MISSING, /) -> Any:
    try:
        iterator = iter(iterable)
    except TypeError:
        iterator = MISSING
    if iterator is MISSING:
        raise TypeError("reduce() arg 2 must support iteration")
    total = initial
    while (item := advance(iterator)) is not EXHAUSTED:
        total = item if total is MISSING else function(total, item)
    if total is MISSING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total
