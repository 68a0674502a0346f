"""Traces one segment: from a point, to the end of the call or to a stop that can be taken."""

from __future__ import annotations

from typing import Any

from graphlift_effects import CannotEmit
from graphlift_guards import Guard
from graphlift_interpreter.diagnostics.events import Break, GraphBreakError
from graphlift_interpreter.runtime.frame_state import ENTRY
from graphlift_interpreter.runtime.segment import Segment
from graphlift_interpreter.segments import break_placement
from graphlift_interpreter.segments.break_placement import Stop, Way
from graphlift_interpreter.segments.emitting import Body, body_for_end, body_for_stop, conditions
from graphlift_interpreter.segments.segment_tracer import Request, SegmentTracer
from graphlift_interpreter.tracing.generators import Generator
from graphlift_interpreter.tracing.machine import STEP_LIMIT, Arrived, Ended, LoopedBack
from graphlift_sources import Local
from graphlift_variables import Reason, Unsupported
from graphlift_variables.extend import (
    ESCAPES,
    FIRST_IMPORT,
    FIRST_USE,
    NEEDS_FRAME,
    NEXT_ITERATION,
    RAISES,
    UNMODELLED,
    Locking,
)

ONCE: set[Reason] = {FIRST_IMPORT, FIRST_USE}
CONDITIONAL = {RAISES, *ONCE}
"""A break for one of these reasons is kept only while everything that led to it still holds.

It does not come in every call, so `fullgraph` allows it.
"""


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
            tracer = SegmentTracer(self.request, self.roots, stop.step if stop else STEP_LIMIT)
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

    def _attempt(self, tracer: SegmentTracer, stop: Stop | None, records: bool) -> Body | Stop:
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
            return (
                break_placement.after_failure(tracer, cause, request.domain)
                if tracer.steps
                else Stop(1, Way.NATIVE)
            )
        return self._emit(tracer, stop, end)

    def _emit(self, tracer: SegmentTracer, stop: Stop | None, end: Ended | None) -> Body | Stop:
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
            taken = break_placement.on_arrival(tracer, stop, self.cause, request.domain, request.idle)
            if taken.step != stop.step:
                return taken
            if self.report and break_placement.reads_frame(top):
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

    def _blame(self, tracer: SegmentTracer, cause: Unsupported, *, keeps_first: bool = False) -> None:
        if keeps_first and self.cause is not None:
            return
        self.cause = Unsupported(cause.reason, cause.detail)
        report = Break(cause.reason, cause.detail, tracer.locations())
        request = self.request
        request.runs_once |= cause.reason in ONCE
        is_excused = cause.reason in CONDITIONAL or cause.reason is NEXT_ITERATION or not tracer.steps
        if not is_excused and (request.refuses_breaks or request.domain.refuses_break(tracer)):
            raise GraphBreakError(report) from None
        self.report = None if cause.reason in (NEXT_ITERATION, FIRST_USE) else report
        if cause.reason in CONDITIONAL or not tracer.steps:
            self.kept += conditions(tracer)
        elif self.request.causes is not None:
            self.request.causes += tracer.guards()
