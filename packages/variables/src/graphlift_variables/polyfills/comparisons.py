"""Rich comparison, as do_richcompare does it: a subclass on the right goes first, identity goes last."""

from __future__ import annotations

import operator
import weakref
from typing import Any

from .primitives import is_subtype, lookup_special, type_name, untraceable
from .registry import replaces
from .versions import SINCE_3_14

__graphlift_polyfill__ = True


def _ask(operand: Any, name: str, other: Any) -> Any:
    try:
        method = lookup_special(operand, name)
    except Exception:  # slot_tp_richcompare drops what a descriptor raises.
        return NotImplemented
    return method(other)


def _dispatch(left: Any, right: Any, name: str, reflected: str) -> Any:
    """The result, or NotImplemented. None is not asked: it knows only identity, which callers test."""
    right_first = type(left) is not type(right) and is_subtype(type(right), type(left))
    if right_first and right is not None:
        result = _ask(right, reflected, left)
        if result is not NotImplemented:
            return result
    if left is not None:
        result = _ask(left, name, right)
        if result is not NotImplemented:
            return result
    if right_first or right is None:
        return NotImplemented
    return _ask(right, reflected, left)


def _order(left: Any, right: Any, name: str, reflected: str, symbol: str) -> Any:
    result = _dispatch(left, right, name, reflected)
    if result is NotImplemented:
        names = f"'{type_name(type(left))}' and '{type_name(type(right))}'"
        raise TypeError(f"'{symbol}' not supported between instances of {names}")
    return result


@replaces(operator.eq)
def eq(left: Any, right: Any, /) -> Any:
    result = _dispatch(left, right, "__eq__", "__eq__")
    return left is right if result is NotImplemented else result


@replaces(operator.ne)
def ne(left: Any, right: Any, /) -> Any:
    result = _dispatch(left, right, "__ne__", "__ne__")
    return left is not right if result is NotImplemented else result


@replaces(operator.lt)
def lt(left: Any, right: Any, /) -> Any:
    return _order(left, right, "__lt__", "__gt__", "<")


@replaces(operator.le)
def le(left: Any, right: Any, /) -> Any:
    return _order(left, right, "__le__", "__ge__", "<=")


@replaces(operator.gt)
def gt(left: Any, right: Any, /) -> Any:
    return _order(left, right, "__gt__", "__lt__", ">")


@replaces(operator.ge)
def ge(left: Any, right: Any, /) -> Any:
    return _order(left, right, "__ge__", "__le__", ">=")


@replaces(operator.is_)
def is_(left: Any, right: Any, /) -> bool:
    return left is right


@replaces(operator.is_not)
def is_not(left: Any, right: Any, /) -> bool:
    return left is not right


@replaces(weakref.ref.__hash__)
def reference_hash(self: Any, /) -> Any:
    target = weakref.ref.__call__(self)
    return untraceable("the hash of a dead reference") if target is None else hash(target)


@replaces(weakref.ref.__eq__)
def references_equal(self: Any, other: Any, /) -> Any:
    if not is_subtype(type(other), weakref.ref):
        return NotImplemented
    ours, theirs = weakref.ref.__call__(self), weakref.ref.__call__(other)
    return self is other if ours is None or theirs is None else ours == theirs


if SINCE_3_14:

    @replaces(vars(operator)["is_none"])
    def is_none(value: Any, /) -> bool:
        return value is None

    @replaces(vars(operator)["is_not_none"])
    def is_not_none(value: Any, /) -> bool:
        return value is not None
