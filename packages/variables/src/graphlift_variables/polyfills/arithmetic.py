"""Operator dispatch, as Objects/abstract.c does it.

C tells number slots from sequence slots, though both are spelled `__add__`: numbers on either side go first.
"""

from __future__ import annotations

import array
import operator
from collections import deque
from types import FunctionType, WrapperDescriptorType
from typing import Any

from .primitives import MISSING, class_lookup, is_subtype, lookup_special, type_name, untraceable
from .registry import replaces

__graphlift_polyfill__ = True

_HEAP_TYPE = 1 << 9
_SEQUENCE_SLOTS = frozenset(
    vars(cls)[name]
    for cls in (list, tuple, str, bytes, bytearray, deque, array.array)
    for name in ("__add__", "__mul__", "__rmul__", "__iadd__", "__imul__")
    if name in vars(cls)
)


def _is_sequence_slot(method: Any) -> bool:
    return type(method) is WrapperDescriptorType and method in _SEQUENCE_SLOTS


def _is_number(cls: type, name: str, reflected: str) -> bool:
    """Whether `cls` fills the number slot that `name` and `reflected` share."""
    method = class_lookup(cls, name)
    if method is not MISSING and not _is_sequence_slot(method):
        return True
    method = class_lookup(cls, reflected)
    return method is not MISSING and not _is_sequence_slot(method)


def _attempt(obj: Any, name: str, other: Any) -> Any:
    method = lookup_special(obj, name)
    return NotImplemented if method is MISSING else method(other)


def _dispatch(left: Any, right: Any, name: str, reflected: str) -> Any:
    """binary_op1: the result, or NotImplemented."""
    left_class = type(left)
    right_class = type(right)
    ask_right = right_class is not left_class and _is_number(right_class, name, reflected)
    if _is_number(left_class, name, reflected):
        if (
            ask_right
            and is_subtype(right_class, left_class)
            and class_lookup(right_class, reflected) is not class_lookup(left_class, reflected)
        ):
            result = _attempt(right, reflected, left)
            if result is not NotImplemented:
                return result
            ask_right = False
        result = _attempt(left, name, right)
        if result is not NotImplemented:
            return result
    return _attempt(right, reflected, left) if ask_right else NotImplemented


def _unsupported(left: Any, right: Any, symbol: str) -> TypeError:
    names = f"'{type_name(type(left))}' and '{type_name(type(right))}'"
    return TypeError(f"unsupported operand type(s) for {symbol}: {names}")


def _binary(left: Any, right: Any, name: str, reflected: str, symbol: str) -> Any:
    result = _dispatch(left, right, name, reflected)
    if result is NotImplemented:
        raise _unsupported(left, right, symbol)
    return result


def _in_place(left: Any, right: Any, own: str, name: str, reflected: str, symbol: str) -> Any:
    result = _attempt(left, own, right)
    return _binary(left, right, name, reflected, symbol) if result is NotImplemented else result


def _repeat(method: Any, sequence: Any, count: Any) -> Any:
    if class_lookup(type(count), "__index__") is MISSING:
        raise TypeError(f"can't multiply sequence by non-int of type '{type_name(type(count))}'")
    return method(sequence, operator.index(count))


def _unary(operand: Any, name: str, symbol: str) -> Any:
    method = lookup_special(operand, name)
    if method is MISSING:
        raise TypeError(f"bad operand type for {symbol}: '{type_name(type(operand))}'")
    return method()


@replaces(operator.add)
def add(left: Any, right: Any, /) -> Any:
    result = _dispatch(left, right, "__add__", "__radd__")
    if result is not NotImplemented:
        return result
    concatenate = class_lookup(type(left), "__add__")
    if _is_sequence_slot(concatenate):
        return concatenate(left, right)
    raise _unsupported(left, right, "+")


@replaces(operator.iadd)
def iadd(left: Any, right: Any, /) -> Any:
    cls = type(left)
    concatenate = class_lookup(cls, "__iadd__")
    # A subclass inherits a sequence's __iadd__ into its number slot too, where it goes first.
    if concatenate is not MISSING and not (
        _is_sequence_slot(concatenate) and class_lookup(cls.__mro__[1], "__iadd__") is not concatenate
    ):
        result = _attempt(left, "__iadd__", right)
        if result is not NotImplemented:
            return result
    result = _dispatch(left, right, "__add__", "__radd__")
    if result is not NotImplemented:
        return result
    if not _is_sequence_slot(concatenate):
        concatenate = class_lookup(cls, "__add__")
    if _is_sequence_slot(concatenate):
        return concatenate(left, right)
    raise _unsupported(left, right, "+=")


def _repeat_slot(cls: type) -> Any:
    method = class_lookup(cls, "__mul__")
    return method if _is_sequence_slot(method) and not _is_number(cls, "__mul__", "__rmul__") else MISSING


@replaces(operator.mul)
def mul(left: Any, right: Any, /) -> Any:
    result = _dispatch(left, right, "__mul__", "__rmul__")
    if result is not NotImplemented:
        return result
    method = _repeat_slot(type(left))
    if method is not MISSING:
        return _repeat(method, left, right)
    method = _repeat_slot(type(right))
    if method is not MISSING:
        return _repeat(method, right, left)
    raise _unsupported(left, right, "*")


@replaces(operator.imul)
def imul(left: Any, right: Any, /) -> Any:
    cls = type(left)
    method = class_lookup(cls, "__imul__")
    repeats_in_place = _is_sequence_slot(method)
    result = NotImplemented if repeats_in_place else _attempt(left, "__imul__", right)
    if result is NotImplemented:
        result = _dispatch(left, right, "__mul__", "__rmul__")
    if result is not NotImplemented:
        return result
    if not repeats_in_place:
        method = _repeat_slot(cls)
    if method is not MISSING:
        return _repeat(method, left, right)
    # The right operand is asked only if the left has no table of sequence slots; every heap type has one.
    if not cls.__flags__ & _HEAP_TYPE and class_lookup(cls, "__len__") is MISSING:
        method = _repeat_slot(type(right))
        if method is not MISSING:
            return _repeat(method, right, left)
    raise _unsupported(left, right, "*=")


@replaces(operator.concat)
def concat(left: Any, right: Any, /) -> Any:
    method = class_lookup(type(left), "__add__")
    if not _is_sequence_slot(method):
        return untraceable("operator.concat on something other than a built-in sequence")
    return method(left, right)


@replaces(operator.iconcat)
def iconcat(left: Any, right: Any, /) -> Any:
    method = class_lookup(type(left), "__iadd__")
    return method(left, right) if _is_sequence_slot(method) else operator.concat(left, right)


@replaces(pow)
def power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return _binary(base, exp, "__pow__", "__rpow__", "** or pow()")
    method = class_lookup(type(base), "__pow__")
    if type(method) is not FunctionType or type(exp) is not int or type(mod) is not int:
        return untraceable("three-argument pow() on mixed operands")
    result = lookup_special(base, "__pow__")(exp, mod)
    if result is NotImplemented:
        names = f"'{type_name(type(base))}', 'int', 'int'"
        raise TypeError(f"unsupported operand type(s) for ** or pow(): {names}")
    return result


@replaces(divmod)
def divmod_(left: Any, right: Any, /) -> Any:
    return _binary(left, right, "__divmod__", "__rdivmod__", "divmod()")


@replaces(operator.sub)
def sub(left: Any, right: Any, /) -> Any:
    return _binary(left, right, "__sub__", "__rsub__", "-")


@replaces(operator.isub)
def isub(left: Any, right: Any, /) -> Any:
    return _in_place(left, right, "__isub__", "__sub__", "__rsub__", "-=")


@replaces(operator.truediv)
def truediv(left: Any, right: Any, /) -> Any:
    return _binary(left, right, "__truediv__", "__rtruediv__", "/")


@replaces(operator.itruediv)
def itruediv(left: Any, right: Any, /) -> Any:
    return _in_place(left, right, "__itruediv__", "__truediv__", "__rtruediv__", "/=")


@replaces(operator.floordiv)
def floordiv(left: Any, right: Any, /) -> Any:
    return _binary(left, right, "__floordiv__", "__rfloordiv__", "//")


@replaces(operator.ifloordiv)
def ifloordiv(left: Any, right: Any, /) -> Any:
    return _in_place(left, right, "__ifloordiv__", "__floordiv__", "__rfloordiv__", "//=")


@replaces(operator.mod)
def mod(left: Any, right: Any, /) -> Any:
    return _binary(left, right, "__mod__", "__rmod__", "%")


@replaces(operator.imod)
def imod(left: Any, right: Any, /) -> Any:
    return _in_place(left, right, "__imod__", "__mod__", "__rmod__", "%=")


@replaces(operator.matmul)
def matmul(left: Any, right: Any, /) -> Any:
    return _binary(left, right, "__matmul__", "__rmatmul__", "@")


@replaces(operator.imatmul)
def imatmul(left: Any, right: Any, /) -> Any:
    return _in_place(left, right, "__imatmul__", "__matmul__", "__rmatmul__", "@=")


@replaces(operator.pow)
def pow_(left: Any, right: Any, /) -> Any:
    return _binary(left, right, "__pow__", "__rpow__", "** or pow()")


@replaces(operator.ipow)
def ipow(left: Any, right: Any, /) -> Any:
    return _in_place(left, right, "__ipow__", "__pow__", "__rpow__", "**=")


@replaces(operator.lshift)
def lshift(left: Any, right: Any, /) -> Any:
    return _binary(left, right, "__lshift__", "__rlshift__", "<<")


@replaces(operator.ilshift)
def ilshift(left: Any, right: Any, /) -> Any:
    return _in_place(left, right, "__ilshift__", "__lshift__", "__rlshift__", "<<=")


@replaces(operator.rshift)
def rshift(left: Any, right: Any, /) -> Any:
    return _binary(left, right, "__rshift__", "__rrshift__", ">>")


@replaces(operator.irshift)
def irshift(left: Any, right: Any, /) -> Any:
    return _in_place(left, right, "__irshift__", "__rshift__", "__rrshift__", ">>=")


@replaces(operator.and_)
def and_(left: Any, right: Any, /) -> Any:
    return _binary(left, right, "__and__", "__rand__", "&")


@replaces(operator.iand)
def iand(left: Any, right: Any, /) -> Any:
    return _in_place(left, right, "__iand__", "__and__", "__rand__", "&=")


@replaces(operator.or_)
def or_(left: Any, right: Any, /) -> Any:
    return _binary(left, right, "__or__", "__ror__", "|")


@replaces(operator.ior)
def ior(left: Any, right: Any, /) -> Any:
    return _in_place(left, right, "__ior__", "__or__", "__ror__", "|=")


@replaces(operator.xor)
def xor(left: Any, right: Any, /) -> Any:
    return _binary(left, right, "__xor__", "__rxor__", "^")


@replaces(operator.ixor)
def ixor(left: Any, right: Any, /) -> Any:
    return _in_place(left, right, "__ixor__", "__xor__", "__rxor__", "^=")


@replaces(operator.neg)
def neg(operand: Any, /) -> Any:
    return _unary(operand, "__neg__", "unary -")


@replaces(operator.pos)
def pos(operand: Any, /) -> Any:
    return _unary(operand, "__pos__", "unary +")


@replaces(operator.invert, operator.inv)
def invert(operand: Any, /) -> Any:
    return _unary(operand, "__invert__", "unary ~")


@replaces(abs, operator.abs)
def abs_(operand: Any, /) -> Any:
    return _unary(operand, "__abs__", "abs()")
