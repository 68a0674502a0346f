"""A point is a place where a segment can start. It holds the segments that have been traced from there."""

from __future__ import annotations

import functools
import os
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from graphlift_guards import Dispatcher, Guard
from graphlift_interpreter.diagnostics.events import History
from graphlift_interpreter.diagnostics.locations import Location, Stack
from graphlift_interpreter.domain import Domain
from graphlift_interpreter.runtime.dynamism import Expectations
from graphlift_interpreter.runtime.frame_state import ENTRY, Layout
from graphlift_interpreter.runtime.segment import Segment

ENTRY_LIMIT, RESUME_LIMIT, POINT_LIMIT = 16, 64, 1024
"""The most segments at a function's entry and at any other point, and the most points that are traced."""


TRACING = threading.Condition(_lock := threading.RLock())
"""Held while any thread traces, or changes a point."""
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


class Store(Protocol):
    """Somewhere that segments outlive the process."""

    def load(self, point: Point, values: Sequence[object]) -> Segment | None:
        """A segment whose guards hold for `values`."""

    def save(self, point: Point, values: Sequence[object], segment: Segment, causes: Sequence[Guard]) -> None:
        """`causes` held when tracing met the segment's break."""


@dataclass(frozen=True)
class Settings:
    domain: Domain
    fullgraph: bool
    dynamic: bool | None
    strict: bool
    break_at: int | None
    store: Store | None


class Growth(Protocol):
    """What a point calls when it has no segment for `values`. Each gives the result of going on."""

    def trace(self, point: Point, values: Any) -> Any: ...

    def run_natively(self, point: Point, values: Any) -> Any: ...


class Cache:
    """Everything that has been traced for one compiled function. It is freed with the function."""

    def __init__(self, settings: Settings, name: str, growth: Growth) -> None:
        self.settings, self.name, self.growth = settings, name, growth
        self.history = History()
        self.points: dict[Layout, Point] = {}
        self.eager_code: set[Any] = set()
        self.receivers: frozenset[int] = frozenset()
        self.fruitless = 0
        """How much has been traced since the last graph was found, in the units of `GIVE_UP_AFTER`."""
        self.is_settling = False
        """Whether the call that was last traced did something that only a first call does."""
        self.notes_sites = False
        """Whether to note the source line of every array operation, which slows capture."""
        self._warned: set[str] = set()
        self.entry = self._point(ENTRY, (), 0)

    def dispatcher(self, layout: Layout, varying: tuple[int, ...], idle: int) -> Dispatcher:
        return self._point(layout, varying, idle).dispatcher

    def _point(self, layout: Layout, varying: tuple[int, ...], idle: int) -> Point:
        point = self.points.get(layout) or self.points.setdefault(layout, Point(self, layout, idle))
        point.expectations.roots.update(varying)
        return point

    def clear(self) -> None:
        with TRACING:
            for point in self.points.values():
                point.clear()
            self.points, self.history = {ENTRY: self.entry}, History()
            self._warned.clear()

    def calls(self) -> int:
        entry = self.entry
        return self.history.past_calls + sum(map(entry.runs, entry.segments)) + entry.native_runs()

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            self.history.warnings.append(message)
            warnings.warn(f"graphlift: {self.name}: {message}", RuntimeWarning, stacklevel=2)


class Point:
    def __init__(self, cache: Cache, layout: Layout, idle: int) -> None:
        self.cache, self.layout, self.idle = cache, layout, idle
        self._miss = functools.partial(cache.growth.trace, self)
        self.dispatcher = Dispatcher(self._miss)
        self.native = Dispatcher(functools.partial(cache.growth.run_natively, self))
        """What runs the top frame in plain Python."""
        self.clear()

    def clear(self) -> None:
        self.segments: list[Segment] = []
        self._functions: dict[Segment, Any] = {}
        everything = range(len(list(self.layout.names()))) if self.cache.settings.dynamic else ()
        self.expectations = Expectations(everything)
        self.dispatcher.clear()
        self.native.clear()
        self.dispatcher.miss = self._miss if len(self.cache.points) < POINT_LIMIT else self.native

    def take(self, values: Sequence[Any]) -> Any:
        """As an exit: run the top frame natively from here."""
        return self.native(values)  # type: ignore[arg-type]

    def runs(self, segment: Segment) -> int:
        """The first run is no hit of the dispatcher."""
        return self.dispatcher.hits(segment.check) + 1

    def native_runs(self) -> int:
        """How often the point was reached after it had given up tracing."""
        native = self.native
        return sum(native.hits(check) + 1 for check in native.checks) if self.dispatcher.miss is native else 0

    def locations(self) -> Stack:
        shapes = [shape for shape in self.layout.running if not shape.is_polyfill]
        return tuple(Location(s.program.code.co_filename, s.line, s.program.code.co_name) for s in shapes)

    def give_up(self) -> None:
        """Cases that no segment covers run natively from now on."""
        self.dispatcher.miss = self.native

    def matching(self, values: Any) -> tuple[Any, tuple[Any, ...]] | None:
        """The function of a segment whose guards hold, and what to call it with."""
        for segment in reversed(self.segments):
            reads = segment.check(values)
            if reads is not None:
                return self._functions[segment], reads
        return None

    def add(self, segment: Segment) -> Any:
        """Gives the function that the segment runs."""
        function = self._functions[segment] = segment.function(self.dispatcher, self.native)
        self.segments.append(segment)
        self.dispatcher.add(segment.check, function)
        return function

    def drop_dead_segments(self) -> None:
        history = self.cache.history
        for segment in [segment for segment in self.segments if not segment.check.alive]:
            runs = self.runs(segment)
            history.past_calls += runs * (self.layout is ENTRY)
            if segment.cause is not None:
                history.past_runs[segment.cause.key] += runs
            self.dispatcher.remove(segment.check)
            self.segments.remove(segment)
            del self._functions[segment]
