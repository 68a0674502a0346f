"""The machine that traces one segment, and what it is asked to trace."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, Self

from graphlift_guards import Guard
from graphlift_guards.extend import leaves_of
from graphlift_interpreter.bytecode import BASE, Op, always_raises, loop_headers
from graphlift_interpreter.diagnostics.locations import Location, Stack
from graphlift_interpreter.domain import Domain
from graphlift_interpreter.runtime.dynamism import Expectations
from graphlift_interpreter.runtime.frame_state import ENTRY, Layout
from graphlift_interpreter.runtime.trampoline import Points
from graphlift_interpreter.segments.flattening import restore
from graphlift_interpreter.tracing.frames import Cut
from graphlift_interpreter.tracing.machine import STEP_LIMIT, Machine
from graphlift_sources import Source
from graphlift_variables import Tracer, Unsupported, Variable
from graphlift_variables.extend import (
    CHANGING_VALUE,
    REQUESTED,
    TOO_LARGE,
    Number,
)

READING_LIMIT = 500
"""After this many readings of data in one segment, a loop that makes another gets a segment for each turn."""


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
    refuses_breaks: bool = False
    may_specialise: bool = True
    is_crowded: bool = False
    """Whether the point has many variants already."""
    has_varied: bool = False
    """Whether it has a few."""
    runs_once: bool = False
    """Whether the call does something that only a first call does, so that the next is traced anew."""
    notes_sites: bool = False
    causes: list[Guard] | None = None
    """If given, it collects what led to the break, which the segment itself need not depend on."""
    receivers: frozenset[int] = frozenset()
    """The ids of the streams and handlers that were in place when the function was entered."""
    remembered: dict[object, Any] = field(default_factory=dict)
    """What a rule must not work out twice, though the segment may be traced more than once."""


class SegmentTracer(Machine):
    """A machine that knows which values of its point vary."""

    def __init__(self, request: Request, roots: Sequence[Source], stop_at: int) -> None:
        super().__init__(request.domain.rules, stop_at)
        self.request, self.expectations, self.arguments = request, request.expectations, request.values
        self.remembered, self.receivers, self._roots = request.remembered, request.receivers, roots
        self._readings = 0
        self._last_reading: tuple[int, set[tuple[int, int]]] | None = None
        self.sites: dict[int, Stack] = {}
        self.values = [self.load(root, value) for root, value in zip(roots, request.values, strict=True)]
        restore(self, request.layout, self.values)
        # With no earlier step to stop at, a generator that unwinding drops is rebuilt, and closed for real.
        self._kept = self.unclosed_generators() if stop_at == 1 else ()
        if request.layout is ENTRY:
            self.unnamed = set(roots[1:])

    def apart(self) -> Self:
        request = dataclasses.replace(self.request, expectations=Expectations(), remembered={})
        other = type(self)(request, self._roots, STEP_LIMIT)
        other.recorder = request.domain.record(other)
        return other

    def running_early(self, trial: Tracer) -> AbstractContextManager[object] | None:
        return self.request.domain.running_early(self, trial)

    def keep_out_of_graphs(self, code: CodeType) -> None:
        self.request.eager_code.add(code)

    def freeze(self, array: Variable) -> Variable | None:
        return self.request.domain.freeze(array)

    def varies(self, source: Source, value: object) -> bool:
        return self.expectations.varies(source, value)

    def before_fixing(self, sources: Sequence[Source], *, is_hopeless: bool = False) -> None:
        if not self.request.may_specialise or is_hopeless:
            raise Unsupported(
                CHANGING_VALUE, f"the value of {sources[0].name} is needed, and it keeps changing"
            )

    def settle_for(self, value: Variable) -> Any:
        if type(value := value.force()) is Number and not self.request.refuses_breaks:
            self.before_fixing(leaves_of(value.expression), is_hopeless=self.request.has_varied)
        return value.constant()

    @property
    def runs_once(self) -> bool:
        return self.request.runs_once

    def before_recording(self) -> None:
        if self.request.eager_code and self.user_frames()[-1].program.code in self.request.eager_code:
            raise Unsupported(REQUESTED, "capture is disabled for this function")
        if self.request.notes_sites:
            self.sites[self.recorded] = self.locations()

    def expected_truth(self) -> bool | None:
        frame = self.frame
        op, arg, _, _ = frame.instructions[frame.pc - 1]
        if op is not Op.JUMP_IF:
            return None
        if_taken, if_not = always_raises(frame.program, arg[0]), always_raises(frame.program, frame.pc)
        return None if if_taken == if_not else arg[1] == if_not

    def before_reading(self) -> None:
        self._readings += 1
        self._last_reading = self.steps, self._open_loops()
        if self._readings <= READING_LIMIT and self.steps <= STEP_LIMIT // 4 and not self.request.is_crowded:
            return
        for frame in itertools.takewhile(lambda each: each.program is not BASE, self.frames[1:]):
            under_way = loop_headers(frame.program, frame.pc - 1)
            starts = [loop[0] for header, loop in (frame.loops or {}).items() if header in under_way]
            if starts and min(starts) > 1:
                how = "keeps changing" if self.request.is_crowded else "is long"
                raise Cut(TOO_LARGE, f"a loop that reads the data of arrays {how}", step=min(starts))

    def step_after_readings(self) -> int | None:
        """The step that follows the last reading of data, if a loop that is under way has begun since."""
        if self._last_reading is None:
            return None
        step, loops = self._last_reading
        return step + 1 if step < self.steps and self._open_loops() - loops else None

    def _open_loops(self) -> set[tuple[int, int]]:
        return {
            (frame.entered_at, header)
            for frame in self.user_frames()
            if frame.program is not BASE
            for header in loop_headers(frame.program, frame.pc - 1)
        }

    def locations(self) -> Stack:
        codes = [(frame.program.code, frame.line) for frame in self.user_frames()]
        return tuple(Location(code.co_filename, line, code.co_name) for code, line in codes)
