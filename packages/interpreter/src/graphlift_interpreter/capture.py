"""Traces one segment: from a point, to the end of the call or to a stop that can be taken."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from graphlift_effects import CannotEmit
from graphlift_guards import Guard
from graphlift_interpreter import stops
from graphlift_interpreter.domain import Domain
from graphlift_interpreter.exits import Points
from graphlift_interpreter.generators import Generator
from graphlift_interpreter.history import Break, GraphBreakError
from graphlift_interpreter.layouts import ENTRY, Layout, restore
from graphlift_interpreter.machine import STEP_LIMIT, Arrived, Ended, LoopedBack, Machine
from graphlift_interpreter.places import Location, Stack
from graphlift_interpreter.segments import Body, Segment, body_for_end, body_for_stop, conditions
from graphlift_interpreter.stops import Stop, Way
from graphlift_interpreter.varying import Expectations
from graphlift_sources import Local, Source
from graphlift_variables.errors import (
    CHANGING_VALUE,
    ESCAPES,
    FIRST_IMPORT,
    NEEDS_FRAME,
    NEXT_ITERATION,
    RAISES,
    REQUESTED,
    UNMODELLED,
    Reason,
    Unsupported,
)
from graphlift_variables.rules.threads import Locking

CONDITIONAL: set[Reason] = {RAISES, FIRST_IMPORT}
"""A break for one of these reasons is kept only while everything that led to it still holds."""


@dataclass
class Request:
    layout: Layout
    values: Sequence[object]
    domain: Domain
    points: Points
    expectations: Expectations
    rerun: Any
    """The exit that runs this point natively."""
    eager_code: set[Any]
    """The code objects whose own array operations are not to be captured."""
    idle: int = 0
    fullgraph: bool = False
    may_specialise: bool = True
    notes_sites: bool = False
    causes: list[Guard] | None = None
    """If given, it collects what led to the break, which the segment itself need not depend on."""
    receivers: frozenset[int] = frozenset()
    """The ids of the streams and handlers that were in place when the function was entered."""
    remembered: dict[object, Any] = field(default_factory=dict)
    """What a rule must not work out twice, though the segment may be traced more than once."""


class Tracer(Machine):
    """A machine that knows which values of its point vary."""

    def __init__(self, request: Request, roots: Sequence[Source], stop_at: int) -> None:
        super().__init__(request.domain.rules, stop_at)
        self.request, self.expectations = request, request.expectations
        self.sites: dict[int, Stack] = {}
        self.values = [self.load(root, value) for root, value in zip(roots, request.values, strict=True)]
        restore(self, request.layout, self.values)
        # With no earlier step to stop at, a generator that unwinding drops is rebuilt, and closed for real.
        self._kept = self.unclosed_generators() if stop_at == 1 else ()
        if request.layout is ENTRY:
            self.unnamed = set(roots[1:])
        if request.fullgraph:
            self.idle_limit = STEP_LIMIT

    def varies(self, source: Source, value: object) -> bool:
        return self.expectations.varies(source, value)

    def before_fixing(self, sources: Sequence[Source], *, is_hopeless: bool = False) -> None:
        if not self.request.may_specialise or (is_hopeless and not self.request.fullgraph):
            raise Unsupported(
                CHANGING_VALUE, f"the value of {sources[0].name} is needed, and it keeps changing"
            )

    def before_recording(self) -> None:
        if self.request.eager_code and self.user_frames()[-1].program.code in self.request.eager_code:
            raise Unsupported(REQUESTED, "capture is disabled for this function")
        if self.request.notes_sites:
            self.sites[self.recorded] = self.locations()

    def locations(self) -> Stack:
        codes = [(frame.program.code, frame.line) for frame in self.user_frames()]
        return tuple(Location(code.co_filename, line, code.co_name) for code, line in codes)


class Capture:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.roots = [Local(index, name) for index, name in enumerate(request.layout.names())]
        self.cause: Unsupported | None = None
        self.report: Break | None = None
        self.kept: list[Guard] = []
        self.steps = self.recorded = 0
        """How many instructions were traced in all attempts, and how many operations the segment holds."""

    def segment(self, stop: Stop | None = None, *, records: bool = True) -> Segment:
        while True:
            tracer = Tracer(self.request, self.roots, stop.step if stop else STEP_LIMIT)
            with tracer.collections:
                outcome = self._attempt(tracer, stop, records)
            self.steps, self.recorded = self.steps + tracer.steps, tracer.recorded
            if isinstance(outcome, Body):
                break
            if outcome == stop == Stop(1, Way.NATIVE):
                raise RuntimeError(f"a segment cannot even end where it starts: {self.cause}")
            stop, records = outcome, records and tracer.steps > 0
            tracer.release()
        locking = tracer.state.get(Locking)
        locks = [lock.source for lock in locking.taken_at] if locking else []
        segment = outcome.finish(self._name(), self.roots, self.request.rerun, self.kept, locks)
        segment.cause = self.report
        if tracer.sites:
            segment.sites = [stack for index, stack in tracer.sites.items() if index < tracer.recorded]
        del outcome, locking
        tracer.release()
        return segment

    def _name(self) -> str:
        for shape in reversed(self.request.layout.running):
            if not shape.is_polyfill:
                return f"{shape.program.code.co_name}_at_{shape.line}"
        name = getattr(self.request.values[0], "__name__", None) if self.request.layout is ENTRY else None
        return f"compiled_{name if isinstance(name, str) else 'call'}"

    def _attempt(self, tracer: Tracer, stop: Stop | None, records: bool) -> Body | Stop:
        request, end = self.request, None
        try:
            tracer.recorder = request.domain.record(tracer) if records else None
            try:
                if request.layout.is_raising:
                    tracer.unwind(tracer.values[-1], has_entry=True)
                tracer.run()
            except Ended as ended:
                end = ended.with_traceback(None)
            tracer.close_abandoned()
        except Arrived:
            assert stop is not None
        except LoopedBack:
            stop = Stop(tracer.steps + 1, Way.GO)
        except Unsupported as cause:
            self._blame(tracer, cause)
            return stops.after_failure(tracer, cause, request.domain) if tracer.steps else Stop(1, Way.NATIVE)
        return self._emit(tracer, stop, end)

    def _emit(self, tracer: Tracer, stop: Stop | None, end: Ended | None) -> Body | Stop:
        request = self.request
        locking = tracer.state.get(Locking)
        if locking is not None and (taken_at := locking.held_since) is not None:
            if self.cause is None:
                self._blame(tracer, Unsupported(UNMODELLED, "a lock is taken and not released"))
            return Stop(taken_at, Way.STEP)
        top, step = tracer.frame, tracer.steps
        try:
            if end is not None:
                return body_for_end(tracer, end)
            assert stop is not None
            taken = stops.on_arrival(tracer, stop, self.cause, request.domain, request.idle)
            if taken.step != stop.step:
                return taken
            if self.report and stops.reads_frame(top):
                self.report = Break(NEEDS_FRAME, "the function looks at its own frame", self.report.stack)
            return body_for_stop(tracer, taken.way, request.domain, request.points, request.idle)
        except CannotEmit as failure:
            item: Any = failure.item
            self._blame(tracer, Unsupported(ESCAPES, str(failure)), keeps_first=True)
        is_running = type(item) is Generator and item.state == "running"
        earlier = item.frame.entered_at if is_running else getattr(item, "born", 0)
        earlier = earlier if 0 < earlier < step else top.entered_at
        if 0 < earlier < step:
            return Stop(earlier, Way.STEP)
        return Stop(1, Way.NATIVE)

    def _blame(self, tracer: Tracer, cause: Unsupported, *, keeps_first: bool = False) -> None:
        if keeps_first and self.cause is not None:
            return
        self.cause = Unsupported(cause.reason, cause.detail)
        report = Break(cause.reason, cause.detail, tracer.locations())
        if self.request.fullgraph and cause.reason is not RAISES:
            raise GraphBreakError(report) from None
        self.report = None if cause.reason is NEXT_ITERATION else report
        if cause.reason in CONDITIONAL or not tracer.steps:
            self.kept += conditions(tracer)
        elif self.request.causes is not None:
            self.request.causes += tracer.guards()
