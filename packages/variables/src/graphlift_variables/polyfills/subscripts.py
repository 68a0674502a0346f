"""Subscription and membership, and the keys that built-in sequences convert before they use them."""

from __future__ import annotations

import operator
from types import GenericAlias
from typing import Any

from .iteration import as_sequence
from .primitives import (
    EXHAUSTED,
    MISSING,
    advance,
    class_lookup,
    is_subtype,
    lookup_special,
    type_name,
    untraceable,
)
from .registry import replaces
from .versions import SINCE_3_14

__graphlift_polyfill__ = True

_NOT_SEARCHABLE = "is not a container or iterable" if SINCE_3_14 else "is not iterable"
_HEAP_TYPE = 1 << 9


def _slice_complaint() -> str:
    """Patch releases differ on what they say of a plain slice that is assigned something not iterable."""
    try:
        operator.setitem([], slice(0), vars(operator)["abs"])
    except TypeError as error:
        return str(error)
    raise AssertionError


_SLICE_COMPLAINT = _slice_complaint()


@replaces(operator.getitem)
def getitem(container: Any, key: Any, /) -> Any:
    method = lookup_special(container, "__getitem__")
    if method is not MISSING:
        return method(key)
    if not is_subtype(type(container), type):
        raise TypeError(f"'{type_name(type(container))}' object is not subscriptable")
    if container is type:
        return GenericAlias(type, key)
    method = getattr(container, "__class_getitem__", None)
    if method is None:
        raise TypeError(f"type '{type_name(container)}' is not subscriptable")
    return method(key)


@replaces(operator.setitem)
def setitem(container: Any, key: Any, value: Any, /) -> None:
    method = lookup_special(container, "__setitem__")
    if method is not MISSING:
        method(key, value)
    elif class_lookup(type(container), "__delitem__") is not MISSING:
        # The two methods share one slot.
        raise AttributeError("__setitem__")
    else:
        _has_sequence_slots(container, key)
        raise TypeError(f"'{type_name(type(container))}' object does not support item assignment")


@replaces(operator.delitem)
def delitem(container: Any, key: Any, /) -> None:
    method = lookup_special(container, "__delitem__")
    if method is not MISSING:
        method(key)
    elif class_lookup(type(container), "__setitem__") is not MISSING:
        raise AttributeError("__delitem__")
    else:
        does_not = "doesn't" if _has_sequence_slots(container, key) else "does not"
        raise TypeError(f"'{type_name(type(container))}' object {does_not} support item deletion")


def _has_sequence_slots(container: Any, key: Any) -> bool:
    """Whether C takes a write by way of the sequence protocol, for which it converts the key."""
    cls = type(container)
    if class_lookup(type(key), "__index__") is MISSING:
        return False
    if not cls.__flags__ & _HEAP_TYPE and class_lookup(cls, "__len__") is MISSING:
        return False
    operator.index(key)
    return True


def _search(iterable: Any, complaint: str) -> Any:
    try:
        return iter(iterable)
    except TypeError:
        pass
    raise TypeError(f"argument of type '{type_name(type(iterable))}' {complaint}")


@replaces(operator.contains)
def contains(container: Any, item: Any, /) -> bool:
    method = lookup_special(container, "__contains__")
    if method is None:
        raise TypeError(f"'{type_name(type(container))}' object is not a container")
    if method is not MISSING:
        return operator.truth(method(item))
    iterator = _search(container, _NOT_SEARCHABLE)
    while (entry := advance(iterator)) is not EXHAUSTED:
        if entry is item or entry == item:
            return True
    return False


@replaces(operator.countOf)
def count_of(iterable: Any, item: Any, /) -> int:
    iterator = _search(iterable, "is not iterable")
    count = 0
    while (entry := advance(iterator)) is not EXHAUSTED:
        if entry is item or entry == item:
            count += 1
    return count


@replaces(operator.indexOf)
def index_of(iterable: Any, item: Any, /) -> int:
    iterator = _search(iterable, "is not iterable")
    position = 0
    while (entry := advance(iterator)) is not EXHAUSTED:
        if entry is item or entry == item:
            return position
        position += 1
    raise ValueError("sequence.index(x): x not in sequence")


def _position(key: Any, kind: str) -> int:
    if class_lookup(type(key), "__index__") is MISSING:
        raise TypeError(f"{kind} indices must be integers or slices, not {type_name(type(key))}")
    return operator.index(key)


@replaces(list.__getitem__)
def list_getitem(self: Any, key: Any, /) -> Any:
    if type(key) is int or type(key) is slice:
        return untraceable("this index into a list")
    return list.__getitem__(self, _position(key, "list"))


@replaces(tuple.__getitem__)
def tuple_getitem(self: Any, key: Any, /) -> Any:
    if type(key) is int or type(key) is slice:
        return untraceable("this index into a tuple")
    return tuple.__getitem__(self, _position(key, "tuple"))


@replaces(list.__delitem__)
def list_delitem(self: Any, key: Any, /) -> None:
    if type(key) is int or type(key) is slice:
        untraceable("this index into a list")
    list.__delitem__(self, _position(key, "list"))


@replaces(list.__setitem__)
def list_setitem(self: Any, key: Any, value: Any, /) -> None:
    if type(key) is not slice:
        if type(key) is int:
            untraceable("this index into a list")
        list.__setitem__(self, _position(key, "list"), value)
        return
    if type(value) is list or type(value) is tuple:
        untraceable("this slice of a list")
    for bound in (key.start, key.stop, key.step):
        if bound is not None and type(bound) is not int:
            untraceable("a slice whose bounds are not ints")
    if key.step == 0:
        raise ValueError("slice step cannot be zero")
    if value is self:
        items = list.copy(self)
    elif key.step is None or key.step == 1:
        items = as_sequence(value, _SLICE_COMPLAINT)
    else:
        items = as_sequence(value, "must assign iterable to extended slice")
    list.__setitem__(self, key, items)
