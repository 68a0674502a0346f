"""Stand-ins for the itertools that pull from their inputs one item at a time."""

from __future__ import annotations

import itertools
import operator
from typing import Any

from .conversions import MAX_SIZE
from .iterators import iterators_of
from .primitives import EXHAUSTED, MISSING, advance, class_lookup, untraceable
from .registry import replaces, stands_in_for
from .versions import SINCE_3_12, SINCE_3_13

__graphlift_polyfill__ = True


class Stream:
    def __iter__(self) -> Any:
        return self


@stands_in_for(itertools.count)
class Count(Stream):
    rebuilt_from = ("value", "step")

    def __init__(self, /, start: Any = 0, step: Any = 1) -> None:
        for number in (start, step):
            if type(number) is not int and type(number) is not float:
                untraceable("counting in something other than ints and floats")
        self.value = start
        self.step = step

    def __next__(self) -> Any:
        value = self.value
        self.value = value + self.step
        return value


@stands_in_for(itertools.repeat)
class Repeat(Stream):
    rebuilt_from = ("item", "*remaining")

    def __init__(self, /, object: Any, times: Any = MISSING) -> None:
        self.item = object
        self.remaining = () if times is MISSING else (operator.index(times),)

    def __next__(self) -> Any:
        if self.remaining:
            if self.remaining[0] <= 0:
                raise StopIteration
            self.remaining = (self.remaining[0] - 1,)
        return self.item

    def __length_hint__(self) -> Any:
        if not self.remaining:
            raise TypeError("len() of unsized object")
        return max(self.remaining[0], 0)


@stands_in_for(itertools.cycle)
class Cycle(Stream):
    def __init__(self, iterable: Any, /) -> None:
        self.iterator = iter(iterable)
        self.saved: list[Any] = []
        self.position = 0

    def __next__(self) -> Any:
        if self.iterator is not None:
            item = advance(self.iterator)
            if item is not EXHAUSTED:
                self.saved.append(item)
                return item
            self.iterator = None
        if not self.saved:
            raise StopIteration
        item = self.saved[self.position]
        self.position = (self.position + 1) % len(self.saved)
        return item


@stands_in_for(itertools.chain)
class LazyChain(Stream):
    def __init__(self, iterables: Any, /) -> None:
        self.sources = iter(iterables)
        self.active = None

    def __next__(self) -> Any:
        while True:
            if self.active is None:
                try:
                    self.active = iter(next(self.sources))
                except BaseException:
                    self.sources = iter(())
                    raise
            item = advance(self.active)
            if item is not EXHAUSTED:
                return item
            self.active = None


@stands_in_for(itertools.chain)
class Chain(Stream):
    rebuilt_from = ("*pending",)

    def __init__(self, /, *iterables: Any) -> None:
        self.pending = list(iterables)
        self.started = False

    def __next__(self) -> Any:
        pending = self.pending
        while pending:
            if not self.started:
                try:
                    pending[0] = iter(pending[0])
                except BaseException:
                    pending.clear()
                    raise
                self.started = True
            item = advance(pending[0])
            if item is not EXHAUSTED:
                return item
            del pending[0]
            self.started = False
        raise StopIteration


@replaces(vars(itertools.chain)["from_iterable"])
def chain_from_iterable(cls: Any, iterables: Any, /) -> Any:
    if cls is not itertools.chain:
        return untraceable("a subclass of chain")
    return LazyChain(iterables)


@stands_in_for(itertools.islice)
class Slice(Stream):
    """`skip` and `stop` count from the iterator's present position."""

    rebuilt_from = ("iterator", "skip", "stop", "step")

    def __init__(self, iterable: Any, first: Any, second: Any = MISSING, step: Any = None, /) -> None:
        for bound in (first, None if second is MISSING else second, step):
            if bound is not None and (type(bound) is not int or not 0 <= bound <= MAX_SIZE):
                untraceable("these bounds of islice()")
        if step == 0:
            untraceable("a zero step of islice()")
        self.skip = 0 if second is MISSING or first is None else first
        self.stop = first if second is MISSING else second
        self.step = 1 if step is None else step
        self.iterator = iter(iterable)

    def __next__(self) -> Any:
        iterator = self.iterator
        skip = self.skip
        stop = self.stop
        try:
            for _ in range(skip):
                next(iterator)
            if stop is not None and stop <= skip:
                raise StopIteration
            item = next(iterator)
        except BaseException:
            self.iterator = iter(())
            raise
        self.skip = self.step - 1
        if stop is not None:
            self.stop = stop - skip - 1
            self.skip = min(self.skip, self.stop)
        return item


@stands_in_for(itertools.starmap)
class StarMap(Stream):
    rebuilt_from = ("function", "iterator")

    def __init__(self, function: Any, iterable: Any, /) -> None:
        self.function = function
        self.iterator = iter(iterable)

    def __next__(self) -> Any:
        return self.function(*tuple(next(self.iterator)))


@stands_in_for(itertools.filterfalse)
class FilterFalse(Stream):
    rebuilt_from = ("predicate", "iterator")

    def __init__(self, predicate: Any, iterable: Any, /) -> None:
        self.predicate = predicate
        self.iterator = iter(iterable)

    def __next__(self) -> Any:
        predicate = self.predicate
        iterator = self.iterator
        while True:
            item = next(iterator)
            if not (item if predicate is None else predicate(item)):
                return item


@stands_in_for(itertools.compress)
class Compress(Stream):
    rebuilt_from = ("data", "selectors")

    def __init__(self, /, data: Any, selectors: Any) -> None:
        self.data = iter(data)
        self.selectors = iter(selectors)

    def __next__(self) -> Any:
        data = self.data
        selectors = self.selectors
        while True:
            item = next(data)
            if next(selectors):
                return item


@stands_in_for(itertools.takewhile)
class TakeWhile(Stream):
    rebuilt_from = ("predicate", "iterator")

    def __init__(self, predicate: Any, iterable: Any, /) -> None:
        self.predicate = predicate
        self.iterator = iter(iterable)

    def __next__(self) -> Any:
        item = next(self.iterator)
        if self.predicate(item):
            return item
        self.iterator = iter(())
        raise StopIteration


@stands_in_for(itertools.dropwhile)
class DropWhile(Stream):
    def __init__(self, predicate: Any, iterable: Any, /) -> None:
        self.predicate = predicate
        self.iterator = iter(iterable)
        self.dropping = True

    def __next__(self) -> Any:
        while True:
            item = next(self.iterator)
            if not self.dropping or not self.predicate(item):
                self.dropping = False
                return item


@stands_in_for(itertools.accumulate)
class Accumulate(Stream):
    def __init__(self, /, iterable: Any, func: Any = None, *, initial: Any = None) -> None:
        self.iterator = iter(iterable)
        self.function = operator.add if func is None else func
        self.initial = initial
        self.total = MISSING

    def __next__(self) -> Any:
        if self.initial is not None:
            self.total = self.initial
            self.initial = None
        else:
            item = next(self.iterator)
            self.total = item if self.total is MISSING else self.function(self.total, item)
        return self.total


@stands_in_for(itertools.pairwise)
class Pairwise(Stream):
    def __init__(self, iterable: Any, /) -> None:
        self.iterator = iter(iterable)
        self.previous = MISSING

    def __next__(self) -> Any:
        try:
            previous = next(self.iterator) if self.previous is MISSING else self.previous
            self.previous = item = next(self.iterator)
        except BaseException:
            self.iterator = iter(())
            raise
        return previous, item


@stands_in_for(itertools.zip_longest)
class ZipLongest(Stream):
    def __init__(self, /, *iterables: Any, fillvalue: Any = None) -> None:
        self.iterators = list(iterators_of(iterables))
        self.running = len(iterables)
        self.fillvalue = fillvalue

    def __next__(self) -> Any:
        if not self.running:
            raise StopIteration
        items: list[Any] = []
        for iterator in self.iterators:
            try:
                item = self.fillvalue if iterator is None else advance(iterator)
            except BaseException:
                self.running = 0
                raise
            if item is EXHAUSTED:
                self.running -= 1
                if not self.running:
                    raise StopIteration
                self.iterators[len(items)] = None
                item = self.fillvalue
            items.append(item)
        return tuple(items)


@stands_in_for(itertools.groupby)
class GroupBy(Stream):
    def __init__(self, /, iterable: Any, key: Any = None) -> None:
        self.iterator = iter(iterable)
        self.function = key
        self.group_key = self.key = self.item = MISSING
        self.group: Any = None

    def step(self) -> None:
        item = next(self.iterator)
        self.key = item if self.function is None else self.function(item)
        self.item = item

    def __next__(self) -> Any:
        self.group = None
        while self.key is MISSING or (
            self.group_key is not MISSING and (self.group_key is self.key or self.group_key == self.key)
        ):
            self.step()
        self.group_key = self.key
        self.group = Group(self, self.key)
        return self.key, self.group


@stands_in_for(vars(itertools)["_grouper"])
class Group(Stream):
    def __init__(self, parent: Any, key: Any, /) -> None:
        self.parent = parent
        self.key = key

    def __next__(self) -> Any:
        parent = self.parent
        if parent.group is not self:
            raise StopIteration
        if parent.item is MISSING:
            parent.step()
        if not (self.key is parent.key or self.key == parent.key):
            raise StopIteration
        item = parent.item
        parent.key = parent.item = MISSING
        return item


@stands_in_for(vars(itertools)["_tee"])
class Tee(Stream):
    """One reader of a linked list of `[item, rest]` cells, whose last cell is empty."""

    def __init__(self, iterator: Any, cell: list[Any], /) -> None:
        self.iterator = iterator
        self.cell = cell

    def __copy__(self) -> Any:
        return Tee(self.iterator, self.cell)

    def __next__(self) -> Any:
        cell = self.cell
        if len(cell) == 1:
            raise RuntimeError("cannot re-enter the tee iterator")
        if not cell:
            cell.append(MISSING)  # Marks it as being filled.
            try:
                item = next(self.iterator)
            finally:
                cell.pop()
            cell += (item, [])
        self.cell = cell[1]
        return cell[0]


@replaces(itertools.tee)
def tee(iterable: Any, n: Any = 2, /) -> tuple[Any, ...]:
    if type(n) is not int or n < 0 or class_lookup(type(iterable), "__copy__") is not MISSING:
        untraceable("tee() of something copyable, or an odd number of times")
    if n == 0:
        return ()
    iterator = iter(iter(iterable))
    cell: list[Any] = []
    return tuple([Tee(iterator, cell) for _ in range(n)])


if SINCE_3_12:

    @stands_in_for(vars(itertools)["batched"])
    class Batched(Stream):
        def __init__(self, /, iterable: Any, n: Any, *, strict: Any = MISSING) -> None:
            if type(n) is not int or n < 1 or (strict is not MISSING and not SINCE_3_13):
                untraceable("these arguments of batched()")
            self.size = n
            self.strict = strict is not MISSING and operator.truth(strict)
            self.iterator = iter(iterable)

        def __next__(self) -> Any:
            items: list[Any] = []
            try:
                while len(items) < self.size and (item := advance(self.iterator)) is not EXHAUSTED:
                    items.append(item)
                if not items:
                    raise StopIteration
                if self.strict and len(items) < self.size:
                    raise ValueError("batched(): incomplete batch")
            except BaseException:
                self.iterator = iter(())
                raise
            return tuple(items)
