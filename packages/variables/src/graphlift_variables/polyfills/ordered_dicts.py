"""OrderedDict methods that iterate or compare. Unlike dict's, they write through a subclass's overrides."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from . import dicts
from .primitives import EXHAUSTED, MISSING, advance, is_subtype
from .registry import replaces

__graphlift_polyfill__ = True


def _add_pairs(target: Any, pairs: Any) -> None:
    for pair in pairs:
        parts = iter(pair)
        key = advance(parts)
        if key is EXHAUSTED:
            raise ValueError("need more than 0 values to unpack")
        value = advance(parts)
        if value is EXHAUSTED:
            raise ValueError("need more than 1 value to unpack")
        if advance(parts) is not EXHAUSTED:
            raise ValueError("too many values to unpack (expected 2)")
        target[key] = value


def _merge(target: Any, source: Any) -> None:
    """mutablemapping_update_arg."""
    if type(source) is dict:
        for key, value in list(source.items()):
            target[key] = value
        return
    keys = getattr(source, "keys", MISSING)
    if keys is not MISSING:
        for key in keys():
            target[key] = source[key]
        return
    items = getattr(source, "items", MISSING)
    _add_pairs(target, source if items is MISSING else items())


@replaces(OrderedDict.__init__, OrderedDict.update)
def update(self: Any, source: Any = MISSING, /, **entries: Any) -> None:
    if source is not MISSING:
        _merge(self, source)
    for key, value in entries.items():
        self[key] = value


@replaces(OrderedDict.setdefault)
def setdefault(self: Any, /, key: Any, default: Any = None) -> Any:
    if key in self:
        return self[key]
    self[key] = default
    return default


@replaces(vars(OrderedDict)["fromkeys"])
def fromkeys(cls: Any, /, iterable: Any, value: Any = None) -> Any:
    return dicts.fromkeys(cls, iterable, value)


@replaces(OrderedDict.copy)
def copy(self: Any, /) -> Any:
    made = type(self)()
    for key in OrderedDict.__iter__(self):
        made[key] = self[key]
    return made


@replaces(OrderedDict.__eq__)
def eq(self: Any, other: Any, /) -> Any:
    equal = dicts.eq(self, other)
    if equal is not True or not is_subtype(type(other), OrderedDict):
        return equal
    return list(OrderedDict.__iter__(self)) == list(OrderedDict.__iter__(other))


@replaces(OrderedDict.__ne__)
def ne(self: Any, other: Any, /) -> Any:
    equal = eq(self, other)
    return equal if equal is NotImplemented else not equal


def _union(cls: Any, left: Any, right: Any) -> Any:
    merged = cls(left)
    _merge(merged, right)
    return merged


@replaces(OrderedDict.__or__)
def or_(self: Any, other: Any, /) -> Any:
    return _union(type(self), self, other) if is_subtype(type(other), dict) else NotImplemented


@replaces(OrderedDict.__ror__)
def ror(self: Any, other: Any, /) -> Any:
    if not is_subtype(type(other), dict):
        return NotImplemented
    return _union(type(other if is_subtype(type(other), OrderedDict) else self), other, self)


@replaces(OrderedDict.__ior__)
def ior(self: Any, other: Any, /) -> Any:
    _merge(self, other)
    return self
