"""The methods of list and tuple that iterate or compare. They read storage, never a subclass's overrides."""

from __future__ import annotations

import operator
from typing import Any

from .conversions import MAX_SIZE
from .iteration import ask_length
from .primitives import EXHAUSTED, MISSING, advance, class_lookup, is_subtype, type_name, untraceable
from .registry import replaces
from .versions import SINCE_3_13, SINCE_3_14

__graphlift_polyfill__ = True


@replaces(list.__init__)
def list_init(self: Any, iterable: Any = (), /) -> None:
    list.clear(self)
    list.extend(self, iterable)


@replaces(list.extend)
def list_extend(self: Any, iterable: Any, /) -> None:
    if iterable is self:
        iterable = list.copy(self) if SINCE_3_13 else list(iter(self))
    iterator = iter(iterable)
    ask_length(iterable)
    while (item := advance(iterator)) is not EXHAUSTED:
        list.append(self, item)


@replaces(list.__iadd__)
def list_iadd(self: Any, iterable: Any, /) -> Any:
    list.extend(self, iterable)
    return self


def _register_concatenation(base: Any) -> None:
    @replaces(base.__add__)
    def concatenate(self: Any, other: Any, /) -> Any:
        if is_subtype(type(other), base):
            return untraceable("this concatenation")
        name = base.__name__
        raise TypeError(f'can only concatenate {name} (not "{type_name(type(other))}") to {name}')


for _base in (list, tuple, str):
    _register_concatenation(_base)


@replaces(tuple)
def tuple_(iterable: Any = (), /) -> Any:
    return iterable if type(iterable) is tuple else tuple.__new__(tuple, iterable)


@replaces(tuple.__new__)
def tuple_new(cls: Any, iterable: Any = MISSING, /) -> Any:
    if type(iterable) is list or type(iterable) is tuple:
        return untraceable("this subclass of tuple")
    items = []
    if iterable is not MISSING:
        iterator = iter(iterable)
        if not SINCE_3_14:
            ask_length(iterable)
        while (item := advance(iterator)) is not EXHAUSTED:
            items.append(item)
    return tuple.__new__(cls, items)


def find(entries: Any, item: Any) -> int:
    """The position of the first entry that equals `item`, or -1."""
    position = 0
    for entry in entries:
        if entry is item or entry == item:
            return position
        position += 1  # noqa: SIM113
    return -1


def tally(entries: Any, item: Any) -> int:
    count = 0
    for entry in entries:
        if entry is item or entry == item:
            count += 1
    return count


def _bound(bound: Any) -> int:
    if class_lookup(type(bound), "__index__") is MISSING:
        raise TypeError("slice indices must be integers or have an __index__ method")
    return operator.index(bound)


def find_between(base: Any, sequence: Any, item: Any, start: Any, stop: Any) -> int:
    """Like `find`, within bounds that are read as a slice's are."""
    position = _bound(start)
    stop = _bound(stop)
    if position < 0:
        position = max(position + base.__len__(sequence), 0)
    if stop < 0:
        stop += base.__len__(sequence)
    while position < stop and position < base.__len__(sequence):
        entry = base.__getitem__(sequence, position)
        if entry is item or entry == item:
            return position
        position += 1
    return -1


@replaces(list.__contains__)
def list_contains(self: Any, item: Any, /) -> bool:
    return find(list.__iter__(self), item) >= 0


@replaces(tuple.__contains__)
def tuple_contains(self: Any, item: Any, /) -> bool:
    return find(tuple.__iter__(self), item) >= 0


@replaces(list.count)
def list_count(self: Any, item: Any, /) -> int:
    return tally(list.__iter__(self), item)


@replaces(tuple.count)
def tuple_count(self: Any, item: Any, /) -> int:
    return tally(tuple.__iter__(self), item)


@replaces(list.index)
def list_index(self: Any, item: Any, start: Any = 0, stop: Any = MAX_SIZE, /) -> int:
    position = find_between(list, self, item, start, stop)
    if position < 0:
        raise ValueError("list.index(x): x not in list" if SINCE_3_14 else f"{item!r} is not in list")
    return position


@replaces(tuple.index)
def tuple_index(self: Any, item: Any, start: Any = 0, stop: Any = MAX_SIZE, /) -> int:
    position = find_between(tuple, self, item, start, stop)
    if position < 0:
        raise ValueError("tuple.index(x): x not in tuple")
    return position


@replaces(list.remove)
def list_remove(self: Any, item: Any, /) -> None:
    position = find(list.__iter__(self), item)
    if position < 0:
        raise ValueError("list.remove(x): x not in list")
    list.__delitem__(self, slice(position, position + 1))


def _compare(base: Any, left: Any, right: Any, relation: Any) -> Any:
    """Lexicographic order: the first pair that differs decides, else the lengths do."""
    if not is_subtype(type(right), base):
        return NotImplemented
    equality = relation is operator.eq or relation is operator.ne
    if equality and base is list and list.__len__(left) != list.__len__(right):
        return relation is operator.ne
    position = 0
    while position < base.__len__(left) and position < base.__len__(right):
        ours = base.__getitem__(left, position)
        theirs = base.__getitem__(right, position)
        if ours is theirs or ours == theirs:
            position += 1
        elif position < base.__len__(left) and position < base.__len__(right):
            if equality:
                return relation is operator.ne
            return relation(base.__getitem__(left, position), base.__getitem__(right, position))
    return relation(base.__len__(left), base.__len__(right))


def _comparison(base: Any, relation: Any) -> Any:
    def compare(self: Any, other: Any, /) -> Any:
        return _compare(base, self, other, relation)

    return compare


def _slice_comparison(relation: Any) -> Any:
    def compare(self: Any, other: Any, /) -> Any:
        if type(other) is not slice:
            return NotImplemented
        return relation((self.start, self.stop, self.step), (other.start, other.stop, other.step))

    return compare


RELATIONS = {f"__{name}__": vars(operator)[name] for name in ("eq", "ne", "lt", "le", "gt", "ge")}

for _name, _relation in RELATIONS.items():
    replaces(vars(list)[_name])(_comparison(list, _relation))
    replaces(vars(tuple)[_name])(_comparison(tuple, _relation))
    replaces(vars(slice)[_name])(_slice_comparison(_relation))
