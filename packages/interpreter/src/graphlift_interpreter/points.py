"""A point is a place where a segment can start. It holds the segments that have been traced from there."""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from graphlift_guards import Dispatcher, Guard
from graphlift_interpreter.capture import Capture, Request
from graphlift_interpreter.domain import Domain
from graphlift_interpreter.history import GraphBreakError, History, Recompile
from graphlift_interpreter.layouts import ENTRY, Layout
from graphlift_interpreter.misses import Miss, why_missed
from graphlift_interpreter.output import installed_receivers
from graphlift_interpreter.places import Location, Stack, with_caller
from graphlift_interpreter.segments import Segment
from graphlift_interpreter.stops import WEARY, Stop, Way
from graphlift_interpreter.varying import Expectations

ENTRY_LIMIT, RESUME_LIMIT, POINT_LIMIT = 16, 64, 1024
"""The most segments at a function's entry and at any other point, and the most points that are traced."""
_SPECIALISATIONS = 8
_RECENT = 3
_LONG_TRACE = 4000
_ROOM_TO_GIVE_UP = 100
_log = logging.getLogger("graphlift.capture")
_capturing = threading.RLock()
os.register_at_fork(after_in_child=_capturing._at_fork_reinit)  # type: ignore[attr-defined]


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


class Cache:
    """Everything that has been traced for one compiled function. It is freed with the function."""

    def __init__(self, settings: Settings, name: str) -> None:
        self.settings, self.name = settings, name
        self.history = History()
        self.points: dict[Layout, Point] = {}
        self.eager_code: set[Any] = set()
        self.receivers: frozenset[int] = frozenset()
        self.fruitless = 0
        """How much has been traced since the last graph was found, in the units of `WEARY`."""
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
        with _capturing:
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
        self.dispatcher = Dispatcher(self._miss)
        self._native = Dispatcher(self._miss_natively)
        self.clear()

    def clear(self) -> None:
        self.segments: list[Segment] = []
        self._functions: dict[Segment, Any] = {}
        everything = range(len(list(self.layout.names()))) if self.cache.settings.dynamic else ()
        self.expectations = Expectations(everything)
        self.dispatcher.clear()
        self._native.clear()
        self.dispatcher.miss = self._miss if len(self.cache.points) < POINT_LIMIT else self._native

    def take(self, values: Sequence[Any]) -> Any:
        """As an exit: run the top frame natively from here."""
        return self._native(values)  # type: ignore[arg-type]

    def runs(self, segment: Segment) -> int:
        """The first run is no hit of the dispatcher."""
        return self.dispatcher.hits(segment.check) + 1

    def native_runs(self) -> int:
        """How often the point was reached after it had given up tracing."""
        native = self._native
        return sum(native.hits(check) + 1 for check in native.checks) if self.dispatcher.miss is native else 0

    def locations(self) -> Stack:
        shapes = [shape for shape in self.layout.running if not shape.is_polyfill]
        return tuple(Location(s.program.code.co_filename, s.line, s.program.code.co_name) for s in shapes)

    def _request(self, values: Sequence[object], fullgraph: bool) -> Request:
        cache = self.cache
        request = Request(
            self.layout, values, cache.settings.domain, cache, self.expectations, self, cache.eager_code
        )
        request.idle, request.fullgraph, request.notes_sites = self.idle, fullgraph, cache.notes_sites
        request.receivers = cache.receivers
        request.may_specialise = fullgraph or self.layout is ENTRY or len(self.segments) < _SPECIALISATIONS
        return request

    def _miss_natively(self, values: Any) -> Any:
        with _capturing:
            limit = sys.getrecursionlimit()
            sys.setrecursionlimit(
                limit + _ROOM_TO_GIVE_UP
            )  # Handlers must run even with the stack all but full.
            try:
                segment = Capture(self._request(values, False)).segment(Stop(1, Way.NATIVE), records=False)
                function = segment.function(self._native, self._native)
            finally:
                sys.setrecursionlimit(limit)
        self._native.add(segment.check, function)
        return function(*segment.check(values))  # type: ignore[misc]

    def _miss(self, values: Any) -> Any:
        settings = self.cache.settings
        try:
            with _capturing:
                found = self._matching(values) or self._extend(values)
        except RecursionError:
            found = None
        except GraphBreakError as error:
            raise error.with_traceback(None) from None  # Its text has the place, and our frames add nothing.
        except Exception as error:
            if settings.strict or settings.fullgraph:
                raise
            self.cache.warn_once(
                "internal", f"capture failed, so it runs eagerly: {type(error).__name__}: {error}"
            )
            _log.debug("capture failed", exc_info=True)
            found, self.dispatcher.miss = None, self._native
        return self._native(values) if found is None else found[0](*found[1])

    def _matching(self, values: Any) -> tuple[Any, tuple[Any, ...]] | None:
        """Another thread may have traced this case while this one waited."""
        for segment in reversed(self.segments):
            reads = segment.check(values)
            if reads is not None:
                return self._functions[segment], reads
        return None

    def _extend(self, values: Any) -> tuple[Any, tuple[Any, ...]] | None:
        cache, started = self.cache, time.perf_counter()
        settings, why = cache.settings, self._why_missed(values)
        for dead in [segment for segment in self.segments if not segment.check.alive]:
            self._drop(dead)
        if why and len(self.segments) >= (ENTRY_LIMIT if self.layout is ENTRY else RESUME_LIMIT):
            message = f"{len(self.segments)} variants were captured and another is needed, because {why.text}"
            if settings.fullgraph:
                raise GraphBreakError(f"{cache.name}: {message}")
            cache.warn_once("limit", f"{message}. New variants run eagerly.")
            self.dispatcher.miss = self._native
            return None
        if settings.dynamic is not False or self.layout is not ENTRY:
            for earlier in self.segments[-_RECENT:]:
                self.expectations.learn(earlier.check.guards, values)
        if self.layout is ENTRY:
            cache.receivers = installed_receivers()
        segment = settings.store.load(self, values) if settings.store else None
        if segment is None:
            segment = self._trace(values)
            if segment.check(values) is None:  # Asking an abstract class a question can fill in its caches.
                segment = self._trace(values)
        else:
            why = None
        segment.seconds = time.perf_counter() - started
        self._note(segment, why)
        function = self._functions[segment] = segment.function(self.dispatcher, self._native)
        self.segments.append(segment)
        self.dispatcher.add(segment.check, function)
        reads = segment.check(values)
        if reads is None and threading.active_count() == 1:
            raise RuntimeError(f"a new segment fails its own guards: {segment.check.explain(values)}")
        return None if reads is None else (function, reads)

    def _trace(self, values: Any) -> Segment:
        settings, history = self.cache.settings, self.cache.history
        forced = Stop(settings.break_at, Way.STEP) if settings.break_at and not history.captures else None
        request = self._request(values, settings.fullgraph)
        request.causes = [] if settings.store else None
        request.idle = WEARY if self.cache.fruitless >= WEARY else min(self.idle, WEARY - 1)
        capture = Capture(request)
        segment = capture.segment(forced)
        self.cache.fruitless = (
            0 if capture.recorded else self.cache.fruitless + 1 + capture.steps // _LONG_TRACE
        )
        history.captures += 1
        _log.debug("captured, under %d guards:\n%s", len(segment.check), segment.text)
        if settings.store is not None:
            settings.store.save(self, values, segment, request.causes or ())
        return segment

    def _why_missed(self, values: Any) -> Miss | None:
        return why_missed(self.dispatcher.checks, self.layout, values) if self.segments else None

    def _note(self, segment: Segment, why: Miss | None) -> None:
        cache, history = self.cache, self.cache.history
        history.seconds += segment.seconds
        if why is not None and not why.is_new_path:
            stack, call = with_caller(self.locations()), cache.calls() + (self.layout is ENTRY)
            history.recompiles.append(Recompile(why.reason, why.text, stack, segment.seconds, call))
            _log.info("%s is recompiled: %s [%s]", cache.name, why.text, why.reason.code)
        if segment.cause is not None and (new := history.note(segment.cause)):
            _log.info("graph break at %s", new)

    def _drop(self, segment: Segment) -> None:
        history, runs = self.cache.history, self.runs(segment)
        history.past_calls += runs * (self.layout is ENTRY)
        if segment.cause is not None:
            history.past_runs[segment.cause.key] += runs
        self.dispatcher.remove(segment.check)
        self.segments.remove(segment)
        del self._functions[segment]
