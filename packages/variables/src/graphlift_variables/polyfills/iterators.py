"""Stand-ins for the built-in lazy iterators. Each reads its own state before it calls user code."""

from __future__ import annotations

import operator
from typing import Any

from .primitives import EXHAUSTED, advance, untraceable
from .registry import stands_in_for
from .versions import SINCE_3_14

__graphlift_polyfill__ = True


def iterators_of(iterables: Any) -> tuple[Any, ...]:
    iterators = []
    for iterable in iterables:
        iterators.append(iter(iterable))
    return tuple(iterators)


def _next_of_each(iterators: Any, strict: bool, name: str) -> list[Any]:
    items: list[Any] = []
    if not strict:
        for iterator in iterators:
            items.append(next(iterator))
        return items
    for iterator in iterators:
        item = advance(iterator)
        if item is EXHAUSTED:
            break
        items.append(item)
    else:
        return items
    if items:
        raise _uneven(name, len(items), "shorter")
    for position in range(1, len(iterators)):
        if advance(iterators[position]) is not EXHAUSTED:
            raise _uneven(name, position, "longer")
    raise StopIteration


def _uneven(name: str, position: int, how: str) -> ValueError:
    others = "argument 1" if position == 1 else f"arguments 1-{position}"
    return ValueError(f"{name}() argument {position + 1} is {how} than {others}")


@stands_in_for(map)
class Map:
    rebuilt_from = ("function", "*iterators", "strict=") if SINCE_3_14 else ("function", "*iterators")

    def __init__(self, function: Any, first: Any, /, *others: Any, **options: Any) -> None:
        if options and not (SINCE_3_14 and len(options) == 1 and "strict" in options):
            untraceable("map() with unknown keywords")
        self.strict = operator.truth(options["strict"]) if options else False
        self.function = function
        self.iterators = iterators_of((first, *others))

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        return self.function(*_next_of_each(self.iterators, self.strict, "map"))


@stands_in_for(zip)
class Zip:
    rebuilt_from = ("*iterators", "strict=")

    def __init__(self, /, *iterables: Any, strict: Any = False) -> None:
        self.strict = operator.truth(strict)
        self.iterators = iterators_of(iterables)

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        if not self.iterators:
            raise StopIteration
        return tuple(_next_of_each(self.iterators, self.strict, "zip"))


@stands_in_for(enumerate)
class Enumerate:
    rebuilt_from = ("iterator", "position")

    def __init__(self, /, iterable: Any, start: Any = 0) -> None:
        self.position = operator.index(start)
        self.iterator = iter(iterable)

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        item = next(self.iterator)
        position = self.position
        self.position = position + 1
        return position, item


@stands_in_for(filter)
class Filter:
    rebuilt_from = ("predicate", "iterator")

    def __init__(self, predicate: Any, iterable: Any, /) -> None:
        self.predicate = predicate
        self.iterator = iter(iterable)

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        predicate = self.predicate
        iterator = self.iterator
        while True:
            item = next(iterator)
            if item if predicate is None else predicate(item):
                return item
