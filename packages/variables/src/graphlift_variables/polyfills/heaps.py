"""heapq and bisect, with the comparisons that their C forms make."""

from __future__ import annotations

import _heapq
import bisect
import operator
from typing import Any

from .primitives import MISSING, class_lookup, is_subtype, untraceable
from .registry import replaces

__graphlift_polyfill__ = True

_WHY = "a heap that is not exactly a list"
_HEAPIFY_REORDERS_ABOVE = 2500


def _precedes(heap: list[Any], first: int, second: int, largest_first: bool) -> bool:
    size = len(heap)
    result = operator.truth(heap[second] < heap[first] if largest_first else heap[first] < heap[second])
    if len(heap) != size:
        raise RuntimeError("list changed size during iteration")
    return result


def _rise(heap: list[Any], top: int, position: int, largest_first: bool) -> None:
    while position > top:
        parent = (position - 1) >> 1
        if not _precedes(heap, position, parent, largest_first):
            return
        heap[parent], heap[position] = heap[position], heap[parent]
        position = parent


def _settle(heap: list[Any], top: int, largest_first: bool) -> None:
    """Sink the item at `top` to a leaf, then let it rise: fewer comparisons than stopping on the way."""
    size = len(heap)
    position = top
    while position < size >> 1:
        child = 2 * position + 1
        if child + 1 < size and not _precedes(heap, child, child + 1, largest_first):
            child += 1
        heap[child], heap[position] = heap[position], heap[child]
        position = child
    _rise(heap, top, position, largest_first)


def _replace_top(heap: list[Any], item: Any, largest_first: bool) -> Any:
    if not heap:
        raise IndexError("index out of range")
    top = heap[0]
    heap[0] = item
    _settle(heap, 0, largest_first)
    return top


def _register(largest_first: bool, *spellings: str) -> None:
    def push(heap: Any, item: Any, /) -> None:
        if type(heap) is not list:
            untraceable(_WHY)
        heap.append(item)
        _rise(heap, 0, len(heap) - 1, largest_first)

    def pop(heap: Any, /) -> Any:
        if type(heap) is not list:
            untraceable(_WHY)
        if not heap:
            raise IndexError("index out of range")
        last = heap.pop()
        return _replace_top(heap, last, largest_first) if heap else last

    def replace(heap: Any, item: Any, /) -> Any:
        if type(heap) is not list:
            untraceable(_WHY)
        return _replace_top(heap, item, largest_first)

    def pushpop(heap: Any, item: Any, /) -> Any:
        if type(heap) is not list:
            untraceable(_WHY)
        if heap and (item < heap[0] if largest_first else heap[0] < item):
            return _replace_top(heap, item, largest_first)
        return item

    def ify(heap: Any, /) -> None:
        if type(heap) is not list or len(heap) > _HEAPIFY_REORDERS_ABOVE:
            untraceable("a heap that is large, or not exactly a list")
        for top in range((len(heap) >> 1) - 1, -1, -1):
            _settle(heap, top, largest_first)

    for polyfill in (push, pop, replace, pushpop, ify):
        for spelling in spellings:
            original = vars(_heapq).get(spelling.format(polyfill.__name__))
            if original is not None:
                replaces(original)(polyfill)


_register(False, "heap{}")
_register(True, "heap{}_max", "_heap{}_max")


def _bisect(sequence: Any, item: Any, low: int, high: Any, key: Any, right: bool) -> int:
    if low < 0:
        raise ValueError("lo must be non-negative")
    if high is None or high == -1:
        high = len(sequence)
    while low < high:
        middle = (low + high) >> 1
        entry = sequence[middle] if key is None else key(sequence[middle])
        if not item < entry if right else entry < item:
            low = middle + 1
        else:
            high = middle
    return low


def _register_bisection(right: bool, search: Any, insert: Any) -> None:
    @replaces(search)
    def position(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> int:
        if not _is_plain_search(a, lo, hi):
            untraceable("bisecting a mapping, or between bounds that are not ints")
        return _bisect(a, x, lo, hi, key, right)

    @replaces(insert)
    def insort(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
        if not _is_plain_search(a, lo, hi):
            untraceable("bisecting a mapping, or between bounds that are not ints")
        found = _bisect(a, x if key is None else key(x), lo, hi, key, right)
        a.insert(found, x)


def _is_plain_search(sequence: Any, low: Any, high: Any) -> bool:
    cls = type(sequence)
    if is_subtype(cls, dict) or class_lookup(cls, "__getitem__") is MISSING:
        return False
    return type(low) is int and (high is None or type(high) is int)


_register_bisection(False, bisect.bisect_left, bisect.insort_left)
_register_bisection(True, bisect.bisect_right, bisect.insort_right)
