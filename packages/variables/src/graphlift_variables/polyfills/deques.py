"""The methods of deque that iterate or compare."""

from __future__ import annotations

import operator
from collections import deque
from typing import Any

from .conversions import MAX_SIZE
from .primitives import EXHAUSTED, MISSING, advance, is_subtype, type_name, untraceable
from .registry import replaces
from .sequences import RELATIONS, find, find_between, tally
from .versions import SINCE_3_14

__graphlift_polyfill__ = True

MAXLEN = vars(deque)["maxlen"]


@replaces(deque.__init__)
def init(self: Any, /, iterable: Any = MISSING, maxlen: Any = None) -> None:
    if type(iterable) is tuple and not iterable:
        untraceable("initializing a deque again, or with this maxlen")
    deque.__init__(self, (), maxlen)
    if iterable is not MISSING:
        extend(self, iterable)


@replaces(deque.extend)
def extend(self: Any, iterable: Any, /) -> None:
    for item in list(self) if iterable is self else iterable:
        deque.append(self, item)


@replaces(deque.extendleft)
def extend_left(self: Any, iterable: Any, /) -> None:
    for item in list(self) if iterable is self else iterable:
        deque.appendleft(self, item)


@replaces(deque.__iadd__)
def iadd(self: Any, iterable: Any, /) -> Any:
    extend(self, iterable)
    return self


@replaces(deque.copy, deque.__copy__)
def copy(self: Any, /) -> Any:
    cls = type(self)
    maxlen = MAXLEN.__get__(self)
    made = cls(self) if maxlen is None else cls(self, maxlen)
    if not is_subtype(type(made), deque):
        raise TypeError(f"{type_name(cls)}() must return a deque, not {type_name(type(made))}")
    return made


@replaces(deque.__add__)
def add(self: Any, other: Any, /) -> Any:
    if not is_subtype(type(other), deque):
        raise TypeError(f'can only concatenate deque (not "{type_name(type(other))}") to deque')
    return iadd(deque.copy(self), other)


@replaces(deque.__mul__, deque.__rmul__)
def repeat(self: Any, count: Any, /) -> Any:
    if type(count) is not int:
        return untraceable("a count that is not exactly an int")
    return deque.__imul__(deque.copy(self), count)


@replaces(deque.__contains__)
def contains(self: Any, item: Any, /) -> bool:
    return find(deque.__iter__(self), item) >= 0


@replaces(deque.count)
def count(self: Any, item: Any, /) -> int:
    return tally(deque.__iter__(self), item)


def _absent(item: Any, method: str) -> ValueError:
    return ValueError(f"deque.{method}(x): x not in deque" if SINCE_3_14 else f"{item!r} is not in deque")


def _find_unchanged(self: Any, item: Any, start: Any, stop: Any, error: Any) -> int:
    watcher = deque.__iter__(self)
    position = find_between(deque, self, item, start, stop)
    try:
        # An iterator is the only way to ask a deque whether it has changed.
        advance(watcher)
    except RuntimeError:
        pass
    else:
        return position
    raise error("deque mutated during iteration")


@replaces(deque.index)
def index(self: Any, item: Any, start: Any = 0, stop: Any = MAX_SIZE, /) -> int:
    position = _find_unchanged(self, item, start, stop, RuntimeError)
    if position < 0:
        raise _absent(item, "index")
    return position


@replaces(deque.remove)
def remove(self: Any, item: Any, /) -> None:
    position = _find_unchanged(self, item, 0, MAX_SIZE, IndexError)
    if position < 0:
        raise _absent(item, "remove")
    deque.__delitem__(self, position)


def _compare(left: Any, right: Any, relation: Any) -> Any:
    if not is_subtype(type(right), deque):
        return NotImplemented
    if relation is operator.eq or relation is operator.ne:
        if left is right:
            return relation is operator.eq
        if deque.__len__(left) != deque.__len__(right):
            return relation is operator.ne
    lefts = iter(left)
    rights = iter(right)
    while True:
        ours = advance(lefts)
        theirs = advance(rights)
        if ours is EXHAUSTED or theirs is EXHAUSTED:
            return relation(ours is not EXHAUSTED, theirs is not EXHAUSTED)
        if not (ours is theirs or ours == theirs):
            return operator.truth(relation(ours, theirs))


def _comparison(relation: Any) -> Any:
    def compare(self: Any, other: Any, /) -> Any:
        return _compare(self, other, relation)

    return compare


for _name, _relation in RELATIONS.items():
    replaces(vars(deque)[_name])(_comparison(_relation))
