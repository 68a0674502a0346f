"""The methods of list, tuple and deque that only move items about."""

from __future__ import annotations

import operator
from collections import deque
from typing import Any

from graphlift_variables.core.breaks import check_size
from graphlift_variables.core.rulebook import PYTHON
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import FALSE, NONE, Constant, Variable, boolean
from graphlift_variables.polyfills.deques import MAXLEN
from graphlift_variables.rules.objects import class_to_make
from graphlift_variables.values.sequences import (
    Deque,
    List,
    SequenceVariable,
    Tuple,
    as_position,
    exact_items,
    has_own_constructor,
    known_values,
    new_list,
    new_slice,
    new_tuple,
)

_PLAIN = frozenset({str, int, bool, type(None)})


def _methods(name: str, *owners: type) -> list[Any]:
    return [getattr(owner, name) for owner in owners]


def _like(tracer: Tracer, sequence: SequenceVariable, items: Any) -> Variable:
    return new_tuple(tracer, items) if type(sequence) is Tuple else new_list(tracer, items)


@PYTHON.call(slice)
def _new_slice(
    tracer: Tracer, first: Variable, stop: Variable | None = None, step: Variable = NONE, /
) -> Variable:
    return new_slice(tracer, NONE, first, NONE) if stop is None else new_slice(tracer, first, stop, step)


@PYTHON.call(list)
def _list(tracer: Tracer, iterable: Variable | None = None, /) -> Variable | None:
    items = () if iterable is None else exact_items(iterable.force())
    return None if items is None else new_list(tracer, list(items))


@PYTHON.call(list.__new__)
def _new_list(tracer: Tracer, cls: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
    return new_list(tracer, [], class_to_make(tracer, cls, list))


@PYTHON.call(tuple)
def _tuple(tracer: Tracer, iterable: Variable, /) -> Variable | None:
    items = exact_items(iterable.force())
    return None if items is None else iterable if iterable.kind is tuple else new_tuple(tracer, items)


@PYTHON.call(tuple.__new__)
def _new_tuple(tracer: Tracer, cls: Variable, iterable: Variable, /) -> Variable | None:
    items = exact_items(iterable.force())
    return None if items is None else new_tuple(tracer, items, class_to_make(tracer, cls, tuple))


@PYTHON.call(deque.__new__)
def _new_deque(tracer: Tracer, cls: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
    made = Deque(tracer, class_to_make(tracer, cls, deque))
    made.loaded, made.fields[MAXLEN] = deque(), NONE
    return made


@PYTHON.call(deque.__init__)
def _init_deque(
    tracer: Tracer, self: Deque, /, iterable: Variable, maxlen: Variable = NONE
) -> Variable | None:
    if self.source is not None or exact_items(iterable.force()) != () or not maxlen.is_constant():
        return None
    self.loaded, self.fields[MAXLEN] = tracer.natively(deque, (), maxlen.constant()), maxlen
    return NONE


@PYTHON.call(*_methods("__len__", list, tuple, deque))
def _length(tracer: Tracer, self: SequenceVariable, /) -> Variable:
    return self.length()


@PYTHON.call(*_methods("__getitem__", list, tuple, deque))
def _getitem(tracer: Tracer, self: SequenceVariable, key: Variable, /) -> Variable | None:
    position = as_position(tracer, key)
    if position is None:
        return None
    if type(position) is int and position < 0 and type(self) is List and (last := self.from_end(position)):
        return last
    found = tracer.natively(operator.getitem, self.items, position)
    if type(position) is not slice:
        return found  # type: ignore[no-any-return]
    return self if found is self.items and self.kind is tuple else _like(tracer, self, found)


@PYTHON.call(*_methods("__setitem__", list, deque))
def _setitem(tracer: Tracer, self: List, key: Variable, value: Variable, /) -> Variable | None:
    if key.kind is slice and exact_items(value.force()) is None:
        return None
    position, stored = as_position(tracer, key), value
    if type(position) is slice:
        stored = exact_items(value.force())
        value = new_tuple(tracer, stored or ())
    if position is None:
        return None
    tracer.natively(operator.setitem, self.items, position, stored)
    tracer.write(self.storage.__setitem__, self, tracer.adopt(position), value)
    return NONE


def _register_mutator(method: Any, numbers: int, items: int) -> None:
    """A method that takes up to `numbers` positions and then `items` items."""

    @PYTHON.call(method)
    def mutate(tracer: Tracer, self: List, /, *args: Variable) -> Variable | None:
        split = len(args) - items
        positions = [as_position(tracer, argument) for argument in args[:split]]
        if not 0 <= split <= numbers or None in positions:
            return None
        if method.__name__ == "__imul__" and positions and type(positions[0]) is int:
            check_size(len(self.items) * positions[0], "the repeated sequence")
        result = tracer.natively(method, self.items, *positions, *args[split:])
        tracer.write(method, self, *map(tracer.adopt, positions), *args[split:])
        return self if result is self.items else result or NONE


for _name, _numbers, _items in (
    *(("__delitem__", 1, 0), ("__imul__", 1, 0), ("insert", 1, 1), ("pop", 1, 0), ("clear", 0, 0)),
    *(("reverse", 0, 0), ("appendleft", 0, 1), ("popleft", 0, 0), ("rotate", 1, 0)),
):
    for _owner in (list, deque):
        if hasattr(_owner, _name):
            _register_mutator(getattr(_owner, _name), _numbers, _items)


@PYTHON.call(*_methods("append", list, deque))
def _append(tracer: Tracer, self: List, item: Variable, /) -> Variable:
    self.append(item)
    return NONE


@PYTHON.call(list.extend)
def _extend(tracer: Tracer, self: List, iterable: Variable, /) -> Variable | None:
    items = exact_items(iterable.force())
    if items is None:
        return None
    for item in list(items):
        self.append(item)
    return NONE


@PYTHON.call(list.sort)
def _sort(
    tracer: Tracer, self: List, /, *, key: Variable = NONE, reverse: Variable = FALSE
) -> Variable | None:
    """A short cut past the polyfill, where no comparison can fail or be seen."""
    values = (
        known_values(self)
        if self.source is None and key.is_singleton(None) and reverse.kind is bool
        else None
    )
    if values is None or len(set(map(type, values))) > 1:
        return None
    self.loaded.sort(key=lambda item: item.constant(), reverse=reverse.constant())
    return NONE


@PYTHON.call(list.copy)
def _copy(tracer: Tracer, self: List, /) -> Variable:
    return new_list(tracer, list(self.items))


@PYTHON.call(deque.copy, deque.__copy__)
def _copy_deque(tracer: Tracer, self: Deque, /) -> Variable | None:
    if self.kind is not deque:
        return None
    made = Deque(tracer, deque)
    made.loaded, made.fields[MAXLEN] = self.items.copy(), Constant(self.items.maxlen)
    return made


@PYTHON.call(*_methods("__add__", list, tuple))
def _concatenate(tracer: Tracer, self: SequenceVariable, other: Variable, /) -> Variable | None:
    other = other.force()
    if not isinstance(other, SequenceVariable) or type(other) is not type(self):
        return None
    return _like(tracer, self, self.items + other.items)


@PYTHON.call(*_methods("__mul__", list, tuple), *_methods("__rmul__", list, tuple))
def _repeat(tracer: Tracer, self: SequenceVariable, count: Variable, /) -> Variable | None:
    if count.kind is not int and count.kind is not bool:
        return None
    check_size(len(self.items) * count.constant(), "the repeated sequence")
    if self.kind is tuple and count.constant() == 1:
        return self
    return _like(tracer, self, tracer.natively(operator.mul, self.items, count.constant()))


@PYTHON.call(*_methods("__contains__", list, tuple))
def _contains(tracer: Tracer, self: SequenceVariable, item: Variable, /) -> Variable | None:
    """Looking for a name among names is common enough to skip the polyfill."""
    if item.kind is not str:
        return None
    for entry in self.items:
        if entry.kind not in _PLAIN:
            return None
        if entry.kind is str and entry.constant() == item.constant():
            return boolean(True)
    return boolean(False)


@PYTHON.finder
def _struct_sequence(cls: Any) -> Any:
    """A C subclass of tuple is called with its items."""
    if type(cls) is not type or tuple not in cls.__mro__ or not has_own_constructor(cls):
        return None

    def make(tracer: Tracer, iterable: Variable, /) -> Variable | None:
        items = exact_items(iterable.force())
        fits = (
            items is not None
            and len(items) == getattr(cls, "n_fields", None) == vars(cls)["n_sequence_fields"]
        )
        return new_tuple(tracer, items, cls) if fits else None

    return make
