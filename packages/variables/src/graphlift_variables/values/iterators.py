"""Iterators over the built-in containers."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from graphlift_effects import CannotEmit, Emitter
from graphlift_sources import Local
from graphlift_variables.core.breaks import NEXT_ITERATION, UNMODELLED, Unsupported, check_size
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import Variable
from graphlift_variables.values.instances import Instance, read
from graphlift_variables.values.sequences import Deque, List

LIST_ITERATOR: type = type(iter([]))
RESUMABLE_ITERATORS = (LIST_ITERATOR, type(iter(())), type(iter(range(0))), itertools.count)
_DONE: Any = object()


def skip(iterator: Iterator[object], count: int) -> Iterator[object]:
    next(itertools.islice(iterator, count, count), None)
    return iterator


class ContainerIterator(Instance):
    """A real iterator over a container's payload, so a change of size has CPython's consequences.

    It is rebuilt by `maker(target)`, moved on by the number of items it has given.
    """

    __slots__ = ("container", "convert", "given", "inner", "is_exhausted", "maker", "shape", "target")

    def __init__(
        self,
        tracer: Tracer,
        inner: Iterator[Any],
        maker: Callable[[Any], Any],
        target: Variable,
        convert: Callable[[Any], Variable] | None = None,
        container: Variable | None = None,
    ) -> None:
        super().__init__(tracer, type(inner))
        self.inner, self.maker, self.target, self.convert = inner, maker, target, convert
        self.container = container or target
        self.given, self.is_exhausted, self.shape = 0, False, self._shape()

    def _shape(self) -> object:
        """What must not have changed for a rebuilt iterator to stand where this one does."""
        container = self.container
        if type(container) is Deque:
            return tuple(map(id, container.items))
        if type(container) is List:
            return len(container.items) if self.kind is not LIST_ITERATOR else None
        return getattr(container, "reshapes", None)

    def advance(self) -> Variable | None:
        item = self.tracer.natively(next, self.inner, _DONE)
        if item is _DONE:
            self.is_exhausted = True
            return None
        self.given += 1
        return item if self.convert is None else self.convert(item)

    def allocate(self, out: Emitter) -> str:
        container = self.container
        shrank = type(container) is List and len(container.items) < self.given
        is_stale = self._shape() != self.shape or (shrank and not self.is_exhausted)
        reorders = container.source is None and isinstance(self.inner, type(iter(set())))
        if is_stale or reorders or (self.tracer.is_written(container) and not out.replayed):
            raise CannotEmit(self, f"an iterator over a {container.kind.__name__} cannot be rebuilt here")
        fresh = f"{out.constant(self.maker)}({out.value(self.target)})"
        out.settle()
        if self.is_exhausted:
            return f"{out.constant(exhaust)}({fresh})"
        return f"{out.constant(skip)}({fresh}, {self.given})" if self.given else fresh


class ExistingSetIterator(ContainerIterator):
    """It steps through the set as that was passed in, and a write goes to a copy that it cannot see."""

    __slots__ = ()

    def advance(self) -> Variable | None:
        if not self.is_exhausted and self._shape() != self.shape:
            raise Unsupported(UNMODELLED, "a set that was passed in changes while it is iterated")
        return super().advance()


def exhaust(iterator: Iterator[object]) -> Iterator[object]:
    for _ in iterator:
        pass
    return iterator


def step(iterator: Iterator[object]) -> None:
    next(iterator, None)


def item_ahead(iterator: Any, count: int) -> Any:
    """What `iterator` would give after `count` others. It raises if there is none."""
    if type(iterator) is itertools.count:
        start, *steps = map(int, repr(iterator)[len("count(") : -1].split(","))
        return start + count * (steps[0] if steps else 1)
    return next(itertools.islice(copy.copy(iterator), count, None))


class ResumedIterator(Instance):
    """A real iterator. The one that a loop has after a break is read only one item ahead."""

    __slots__ = ("given",)
    given: int

    def advance(self) -> Variable | None:
        tracer, source = self.tracer, self.source
        assert source is not None
        given = self.given if tracer.is_written(self) else 0
        if given and type(source) is Local:
            raise Unsupported(NEXT_ITERATION, "the next iteration of a loop that has a break in it")
        check_size(given, source.name)
        if self.kind is LIST_ITERATOR:
            sequence = read(tracer, source.iterated(), self.real)
            if sequence is not None and tracer.is_written(sequence.force()):
                raise Unsupported(NEXT_ITERATION, "the next item of a list that has just changed")
            if sequence is not None:  # Replay must step the iterator past what was there when it was read.
                tracer.tell_apart(sequence.force())
        if (
            self.kind is itertools.count
            and not repr(self.real)[len("count(") : -1].replace(", ", "").replace("-", "").isdecimal()
        ):
            raise Unsupported(UNMODELLED, "a count goes by something other than ints")
        tracer.write(step, self)
        self.given = given + 1
        if not given and self.kind is not itertools.count:
            return read(tracer, source.next_item(), self.real)
        ahead = source.query(item_ahead, given)
        ahead.label = f"next({source.name})"
        return read(tracer, ahead, self.real)
