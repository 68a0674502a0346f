"""The methods of dict, defaultdict and SimpleNamespace that iterate, compare or call back."""

from __future__ import annotations

import collections
from collections import defaultdict
from types import SimpleNamespace
from typing import Any

from .primitives import EXHAUSTED, MISSING, advance, class_lookup, is_subtype, type_name, untraceable
from .registry import replaces
from .versions import SINCE_3_14

__graphlift_polyfill__ = True

_DICT_ITER = vars(dict)["__iter__"]
_DICT_GET = vars(dict)["get"]
_DICT_SETITEM = vars(dict)["__setitem__"]


def _keys_of(mapping: Any) -> Any:
    """PyMapping_Keys."""
    keys = mapping.keys()
    if type(keys) is list:
        return keys
    try:
        iterator = iter(keys)
    except TypeError:
        iterator = MISSING
    if iterator is MISSING:
        owner = type_name(type(mapping))
        raise TypeError(f"{owner}.keys() returned a non-iterable (type {type_name(type(keys))})")
    return list(iterator)


def _as_pair(entry: Any, position: int) -> Any:
    try:
        iterator = iter(entry)
    except TypeError:
        iterator = MISSING
    try:
        if iterator is MISSING:
            raise TypeError("object is not iterable")
        return list(iterator)
    except TypeError as error:
        if SINCE_3_14:
            error.add_note(f"Cannot convert dictionary update sequence element #{position} to a sequence")
            raise
    raise TypeError(f"cannot convert dictionary update sequence element #{position} to a sequence")


def _merge_pairs(target: Any, pairs: Any) -> None:
    position = 0
    for pair in pairs:
        if type(pair) is not tuple and type(pair) is not list:
            pair = _as_pair(pair, position)
        if len(pair) != 2:
            element = f"dictionary update sequence element #{position}"
            raise ValueError(f"{element} has length {len(pair)}; 2 is required")
        dict.__setitem__(target, pair[0], pair[1])
        position += 1  # noqa: SIM113


def _merge(target: Any, source: Any) -> None:
    """dict_update_arg."""
    cls = type(source)
    if cls is not dict and not hasattr(source, "keys"):
        _merge_pairs(target, source)
    elif cls is dict or (is_subtype(cls, dict) and class_lookup(cls, "__iter__") is _DICT_ITER):
        if source is not target:
            size = dict.__len__(source)
            for key, value in dict.items(source):
                dict.__setitem__(target, key, value)
                if dict.__len__(source) != size:
                    raise RuntimeError("dict mutated during update")
    else:
        for key in _keys_of(source):
            dict.__setitem__(target, key, source[key])


@replaces(dict.__init__, dict.update)
def update(self: Any, source: Any = MISSING, /, **entries: Any) -> None:
    if source is not MISSING:
        _merge(self, source)
    for key, value in entries.items():
        dict.__setitem__(self, key, value)


@replaces(dict.setdefault)
def setdefault(self: Any, key: Any, default: Any = None, /) -> Any:
    value = dict.get(self, key, MISSING)
    if value is not MISSING:
        return value
    dict.__setitem__(self, key, default)
    return default


@replaces(vars(dict)["fromkeys"])
def fromkeys(cls: Any, iterable: Any, value: Any = None, /) -> Any:
    made = cls()
    for key in iterable:
        made[key] = value
    return made


@replaces(dict.__eq__)
def eq(self: Any, other: Any, /) -> Any:
    if not is_subtype(type(other), dict):
        return NotImplemented
    if dict.__len__(self) != dict.__len__(other):
        return False
    # A comparison may change either dict, and C does not mind.
    for key, ours in list(dict.items(self)):
        theirs = dict.get(other, key, MISSING)
        if theirs is MISSING or not (ours is theirs or ours == theirs):
            return False
    return True


@replaces(dict.__ne__)
def ne(self: Any, other: Any, /) -> Any:
    equal = eq(self, other)
    return equal if equal is NotImplemented else not equal


@replaces(dict.__or__)
def or_(self: Any, other: Any, /) -> Any:
    if not is_subtype(type(other), dict):
        return NotImplemented
    merged = dict.copy(self)
    _merge(merged, other)
    return merged


@replaces(dict.__ror__)
def ror(self: Any, other: Any, /) -> Any:
    return or_(other, self) if is_subtype(type(other), dict) else NotImplemented


@replaces(dict.__ior__)
def ior(self: Any, other: Any, /) -> Any:
    _merge(self, other)
    return self


@replaces(vars(collections)["_count_elements"])
def count_elements(counts: Any, iterable: Any, /) -> None:
    iterator = iter(iterable)
    cls = type(counts)
    if class_lookup(cls, "get") is _DICT_GET and class_lookup(cls, "__setitem__") is _DICT_SETITEM:
        while (key := advance(iterator)) is not EXHAUSTED:
            dict.__setitem__(counts, key, dict.get(counts, key, 0) + 1)
    else:
        get = counts.get
        while (key := advance(iterator)) is not EXHAUSTED:
            counts[key] = get(key, 0) + 1


_DEFAULT_FACTORY = vars(defaultdict)["default_factory"]


def has_plain_factory(mapping: Any) -> bool:
    """Whether the attribute `default_factory` is the C field, with no Python code in the way."""
    cls = type(mapping)
    return (
        class_lookup(cls, "default_factory") is _DEFAULT_FACTORY
        and type(class_lookup(cls, "__getattribute__")) is type(_DICT_ITER)
        and type(class_lookup(cls, "__setattr__")) is type(_DICT_ITER)
    )


@replaces(defaultdict.__init__)
def defaultdict_init(self: Any, factory: Any = None, source: Any = MISSING, /, **entries: Any) -> None:
    if not has_plain_factory(self):
        untraceable("a defaultdict that intercepts its attributes")
    if factory is not None and not callable(factory):
        raise TypeError("first argument must be callable or None")
    self.default_factory = factory
    update(self, source, **entries)


@replaces(defaultdict.__missing__)
def defaultdict_missing(self: Any, key: Any, /) -> Any:
    if not has_plain_factory(self):
        untraceable("a defaultdict that intercepts its attributes")
    factory = self.default_factory
    if factory is None:
        raise KeyError(key)
    value = factory()
    if _KEEPS_FIRST_DEFAULT:
        return dict.setdefault(self, key, value)
    self[key] = value
    return value


def _keeps_first_default() -> bool:
    """Patch releases differ on whether a default overwrites an entry that its factory has made."""
    probe: defaultdict[int, bool] = defaultdict(lambda: probe.update({0: True}) or False)
    return probe[0]


_KEEPS_FIRST_DEFAULT = _keeps_first_default()


@replaces(defaultdict.copy, defaultdict.__copy__)
def defaultdict_copy(self: Any, /) -> Any:
    if not has_plain_factory(self):
        untraceable("a defaultdict that intercepts its attributes")
    return type(self)(self.default_factory, self)


def _defaultdict_union(model: Any, left: Any, right: Any) -> Any:
    merged = type(model)(model.default_factory, left)
    _merge(merged, right)
    return merged


@replaces(defaultdict.__or__)
def defaultdict_or(self: Any, other: Any, /) -> Any:
    if not has_plain_factory(self):
        untraceable("a defaultdict that intercepts its attributes")
    return _defaultdict_union(self, self, other) if is_subtype(type(other), dict) else NotImplemented


@replaces(defaultdict.__ror__)
def defaultdict_ror(self: Any, other: Any, /) -> Any:
    if is_subtype(type(other), defaultdict):
        return defaultdict.__or__(other, self)
    if not has_plain_factory(self):
        untraceable("a defaultdict that intercepts its attributes")
    return _defaultdict_union(self, other, self) if is_subtype(type(other), dict) else NotImplemented


@replaces(SimpleNamespace.__init__)
def namespace_init(self: Any, /, **entries: Any) -> None:
    dict.update(object.__getattribute__(self, "__dict__"), entries)


@replaces(SimpleNamespace.__eq__)
def namespace_eq(self: Any, other: Any, /) -> Any:
    if not is_subtype(type(other), SimpleNamespace):
        return NotImplemented
    return object.__getattribute__(self, "__dict__") == object.__getattribute__(other, "__dict__")


@replaces(SimpleNamespace.__ne__)
def namespace_ne(self: Any, other: Any, /) -> Any:
    equal = namespace_eq(self, other)
    return equal if equal is NotImplemented else not equal
