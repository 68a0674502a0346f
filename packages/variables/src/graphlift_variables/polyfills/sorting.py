"""Sorting that makes the comparisons of Objects/listobject.c, in its order.

A short list is one run extended by binary insertion. A long one is sorted that way too if its keys are
plain, so that nothing can tell; otherwise the real sort orders it.
"""

from __future__ import annotations

import operator
from types import BuiltinMethodType
from typing import Any

from .primitives import untraceable
from .registry import replaces
from .versions import SINCE_3_12, SINCE_3_13

__graphlift_polyfill__ = True

_MERGES_FROM = 64


def _shape(key: Any) -> Any:
    """Keys of one shape, other than None, are totally ordered without running user code."""
    cls = type(key)
    if cls is int or cls is bool or (cls is float and key == key):
        return float
    if cls is tuple:
        shapes = tuple(map(_shape, key))
        return None if None in shapes else shapes
    return str if cls is str else None


def _are_plain(keys: list[Any]) -> bool:
    shape = _shape(keys[0])
    if shape is None:
        return False
    for key in keys:  # noqa: SIM110
        if _shape(key) != shape:
            return False
    return True


def _reverse_range(keys: list[Any], items: list[Any], start: int, stop: int) -> None:
    keys[start:stop] = keys[start:stop][::-1]
    items[start:stop] = items[start:stop][::-1]


def _strict_run(keys: list[Any], items: list[Any]) -> int:
    """count_run up to 3.12: the length of the leading run, made ascending."""
    size = len(keys)
    descending = operator.truth(keys[1] < keys[0])
    end = 2
    while end < size and operator.truth(keys[end] < keys[end - 1]) is descending:
        end += 1
    if descending:
        _reverse_range(keys, items, 0, end)
    return end


def _run_with_ties(keys: list[Any], items: list[Any]) -> int:
    """count_run from 3.13, where a descending run may hold equal keys."""
    size = len(keys)
    end = 1
    while end < size and not keys[end] < keys[end - 1]:
        end += 1
    if end == size:
        return end
    if end > 1:
        if keys[0] < keys[end - 1]:
            return end
        _reverse_range(keys, items, 0, end)
    ties_from = end
    end += 1
    while end < size:
        if keys[end] < keys[end - 1]:
            _reverse_range(keys, items, ties_from, end)
            ties_from = end
        elif keys[end - 1] < keys[end]:
            break
        end += 1
    _reverse_range(keys, items, ties_from, end)
    _reverse_range(keys, items, 0, end)
    while end < size and not keys[end] < keys[end - 1]:
        end += 1
    return end


def _sort(keys: list[Any], items: list[Any]) -> None:
    size = len(keys)
    if size >= _MERGES_FROM and not _are_plain(keys):
        order = list(range(size))
        try:
            order.sort(key=keys.__getitem__)
        finally:
            items[:] = [items[position] for position in order]
        return
    run = _run_with_ties(keys, items) if SINCE_3_13 else _strict_run(keys, items)
    for position in range(run, size):
        pivot = keys[position]
        low = 0
        high = position
        while low < high:
            middle = (low + high) >> 1
            if pivot < keys[middle]:
                high = middle
            else:
                low = middle + 1
        keys.insert(low, keys.pop(position))
        items.insert(low, items.pop(position))


@replaces(list.sort)
def sort(self: Any, /, *, key: Any = None, reverse: Any = False) -> None:
    if list.__len__(self) >= _MERGES_FROM and type(key) is BuiltinMethodType and type(key.__self__) is list:
        # This is how _sort hands over a long list.
        untraceable("sorting 64 or more keys that are not plain numbers, strings or tuples")
    descending = operator.truth(reverse if SINCE_3_12 else operator.index(reverse))
    # The list looks empty to the keys and comparisons.
    items = list.copy(self)
    list.clear(self)
    try:
        keys = []
        for item in items:
            keys.append(item if key is None else key(item))
        if len(items) > 1:
            if descending:
                keys.reverse()
                items.reverse()
            try:
                _sort(keys, items)
            finally:
                if descending:
                    items.reverse()
        if list.__len__(self):
            raise ValueError("list modified during sort")
    finally:
        list.clear(self)
        list.extend(self, items)


@replaces(sorted)
def sorted_(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> list[Any]:
    items = list(iterable)
    items.sort(key=key, reverse=reverse)
    return items
