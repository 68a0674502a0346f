"""Truth, length, hash and numbers: each calls one special method and checks its result as C does."""

from __future__ import annotations

import math
import operator
import sys
import warnings
from typing import Any

from .primitives import MISSING, class_lookup, is_subtype, lookup_special, type_name, untraceable
from .registry import replaces
from .versions import SINCE_3_14

__graphlift_polyfill__ = True

MAX_SIZE = sys.maxsize
_WORD = (1 << 64) - 1
_PRIME_1 = 11400714785074694791
_PRIME_2 = 14029467366897019727
_PRIME_5 = 2870177450012600261


@replaces(operator.truth)
def truth(value: Any, /) -> bool:
    method = lookup_special(value, "__bool__")
    if method is MISSING:
        return class_lookup(type(value), "__len__") is MISSING or len(value) != 0
    if SINCE_3_14 and method is None:
        raise TypeError(f"'{type_name(type(value))}' cannot be interpreted as a boolean")
    result = method()
    if type(result) is not bool:
        raise TypeError(f"__bool__ should return bool, returned {type_name(type(result))}")
    return result


@replaces(bool)
def bool_(value: Any = False, /) -> bool:
    return operator.truth(value)


@replaces(operator.not_)
def not_(value: Any, /) -> bool:
    return operator.truth(value) is False


@replaces(len)
def length(sized: Any, /) -> int:
    method = lookup_special(sized, "__len__")
    if method is MISSING:
        raise TypeError(f"object of type '{type_name(type(sized))}' has no len()")
    size = operator.index(method())
    if size < 0:
        raise ValueError("__len__() should return >= 0")
    if size > MAX_SIZE:
        raise OverflowError("cannot fit 'int' into an index-sized integer")
    return size


@replaces(hash)
def hash_(value: Any, /) -> int:
    method = lookup_special(value, "__hash__")
    if method is None:
        raise TypeError(f"unhashable type: '{type_name(type(value))}'")
    result = method()
    if type(result) is not int:
        if not is_subtype(type(result), int):
            raise TypeError("__hash__ method should return an integer")
        result = int.__index__(result)
    if not -MAX_SIZE - 1 <= result <= MAX_SIZE:
        return int.__hash__(result)
    return -2 if result == -1 else result


@replaces(tuple.__hash__)
def tuple_hash(self: Any, /) -> int:
    """The 64-bit xxHash round of tuplehash."""
    if MAX_SIZE != _WORD >> 1:
        untraceable("the hash of a tuple on a 32-bit platform")
    state = _PRIME_5
    for item in tuple.__iter__(self):
        state = (state + hash(item) * _PRIME_2) & _WORD
        state = ((state << 31 | state >> 33) * _PRIME_1) & _WORD
    state = (state + (tuple.__len__(self) ^ _PRIME_5 ^ 3527539)) & _WORD
    if state == _WORD:
        return 1546275796
    return state if state <= MAX_SIZE else state - _WORD - 1


def _exact(result: Any, cls: Any, method: str) -> Any:
    """What C makes of a conversion's result that is not exactly a `cls`."""
    complaint = f"{method} returned non-{cls.__name__} (type {type_name(type(result))})"
    if not is_subtype(type(result), cls):
        raise TypeError(complaint)
    warnings.warn(
        f"{complaint}.  The ability to return an instance of a strict subclass of {cls.__name__} "
        "is deprecated, and may be removed in a future version of Python.",
        DeprecationWarning,
        stacklevel=3,
    )
    return int.__index__(result) if cls is int else float.__float__(result)


@replaces(operator.index)
def index(value: Any, /) -> Any:
    if is_subtype(type(value), int):
        return int.__index__(value)
    method = lookup_special(value, "__index__")
    if method is MISSING:
        raise TypeError(f"'{type_name(type(value))}' object cannot be interpreted as an integer")
    result = method()
    return result if type(result) is int else _exact(result, int, "__index__")


@replaces(int)
def int_(value: Any = 0, /) -> Any:
    method = lookup_special(value, "__int__")
    if method is not MISSING:
        result = method()
        return result if type(result) is int else _exact(result, int, "__int__")
    if class_lookup(type(value), "__index__") is MISSING:
        return untraceable("int() of an object without __int__ or __index__")
    return operator.index(value)


@replaces(float)
def float_(value: Any = 0.0, /) -> Any:
    method = lookup_special(value, "__float__")
    if method is not MISSING:
        result = method()
        if type(result) is float:
            return result
        return _exact(result, float, f"{type_name(type(value))}.__float__")
    if class_lookup(type(value), "__index__") is MISSING:
        return untraceable("float() of an object without __float__ or __index__")
    return int.__float__(operator.index(value))


def as_double(value: Any) -> float:
    """PyFloat_AsDouble, by which the math module reads its arguments."""
    cls = type(value)
    if is_subtype(cls, float):
        return float.__float__(value)
    if class_lookup(cls, "__float__") is MISSING and class_lookup(cls, "__index__") is MISSING:
        raise TypeError(f"must be real number, not {type_name(cls)}")
    return float(value)


@replaces(round)
def round_(number: Any, ndigits: Any = None) -> Any:
    method = lookup_special(number, "__round__")
    if method is MISSING:
        raise TypeError(f"type {type_name(type(number))} doesn't define __round__ method")
    return method() if ndigits is None else method(ndigits)


@replaces(math.trunc)
def trunc(number: Any, /) -> Any:
    method = lookup_special(number, "__trunc__")
    if method is MISSING:
        raise TypeError(f"type {type_name(type(number))} doesn't define __trunc__ method")
    return method()


@replaces(math.floor)
def floor(number: Any, /) -> Any:
    method = lookup_special(number, "__floor__")
    return as_double(number).__floor__() if method is MISSING else method()


@replaces(math.ceil)
def ceil(number: Any, /) -> Any:
    method = lookup_special(number, "__ceil__")
    return as_double(number).__ceil__() if method is MISSING else method()


def _register_conversion(function: Any, convert: Any, exact: type, counts: tuple[int, ...] = (1,)) -> None:
    """`function` converts each of its arguments before it looks at any."""

    @replaces(function)
    def converting(*args: Any) -> Any:
        if len(args) not in counts or all([type(each) is exact for each in args]):  # noqa: C419
            return untraceable(f"these arguments of {function.__name__}()")
        return function(*[convert(each) for each in args])


_OF_A_DOUBLE = "sqrt exp expm1 log1p sin cos tan asin acos atan sinh cosh tanh erf fabs isfinite isinf isnan"

for _name in _OF_A_DOUBLE.split():
    _register_conversion(getattr(math, _name), as_double, float)
for _name in ("pow", "atan2", "copysign"):
    _register_conversion(getattr(math, _name), as_double, float, (2,))
for _function in (hex, oct, bin, math.isqrt):
    _register_conversion(_function, operator.index, int)
_register_conversion(range, operator.index, int, (1, 2, 3))


@replaces(bytes)
def bytes_(source: Any, /) -> Any:
    method = lookup_special(source, "__bytes__")
    if method is MISSING:
        return untraceable("bytes() of an object without __bytes__")
    result = method()
    if not is_subtype(type(result), bytes):
        raise TypeError(f"__bytes__ returned non-bytes (type {type_name(type(result))})")
    return result
