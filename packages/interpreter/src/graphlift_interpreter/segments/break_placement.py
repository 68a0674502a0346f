"""Where a segment ends, given what could not be traced.

Usually that is the instruction itself. It is an earlier one, further out, when a frame in between cannot be
resumed, or is not worth resuming.
"""

from __future__ import annotations

import builtins
import enum
import sys
from typing import NamedTuple

from graphlift_interpreter.bytecode import BASE, Op
from graphlift_interpreter.domain import Domain
from graphlift_interpreter.segments import worth_tracing
from graphlift_interpreter.segments.segment_tracer import SegmentTracer
from graphlift_interpreter.tracing.frames import Cut, Frame, Rewind
from graphlift_interpreter.tracing.machine import Machine
from graphlift_variables import Constant, Unsupported
from graphlift_variables.extend import NEXT_ITERATION, TOO_LARGE, Class, Declined

STEPS = frozenset({Op.LOAD_ATTR, Op.APPLY, Op.CALL, Op.CALL_SPREAD})
_READS_FRAME = (
    builtins.locals,
    builtins.eval,
    builtins.exec,
    builtins.breakpoint,
    sys._getframe,
    sys.settrace,
    sys.setprofile,
)
_READS_FRAME_BY_DEFAULT = (builtins.vars, builtins.dir, super)
_PATIENCE = 4
"""After this many segments in a row with no graph, a frame that shows no sign of array work is given up."""
GIVE_UP_AFTER = 128
"""After this many, any frame is. A long trace counts as several."""


class Way(enum.Enum):
    STEP = enum.auto()
    """Run that one instruction for real."""
    NATIVE = enum.auto()
    """Run the rest of the top frame for real."""
    GO = enum.auto()
    """Start another segment there."""


class Stop(NamedTuple):
    step: int
    way: Way


def after_failure(machine: SegmentTracer, cause: Unsupported, domain: Domain) -> Stop:
    """The stop for an instruction that has just failed."""
    frame = machine.frame
    if type(cause) is Rewind:
        return Stop(cause.step, Way.NATIVE if cause.whole_frame else Way.STEP)
    if type(cause) is Declined and frame.entered_at:
        return Stop(frame.entered_at, Way.STEP)
    if type(cause) is Cut and cause.step is not None:
        return Stop(cause.step, Way.GO)
    if type(cause) is Cut and cause.born and (step := machine.step_after_readings()):
        return Stop(step, Way.GO)  # A cut inside the loop would make a segment of each turn.
    op, arg, _, _ = frame.instructions[frame.pc - 1]
    if type(cause) is Cut and machine.steps > 1 and (cause.born < machine.steps or op not in STEPS):
        return _outward(machine, Stop(machine.steps, Way.GO), domain)
    if op not in STEPS or (cause.reason is TOO_LARGE and op is Op.APPLY and arg[0] is iter):
        return Stop(machine.steps, Way.NATIVE)
    return _outward(machine, Stop(machine.steps, Way.STEP), domain)


def on_arrival(machine: Machine, stop: Stop, cause: Unsupported | None, domain: Domain, idle: int) -> Stop:
    """The stop to take, now that the frames at `stop` are known. Its instruction has not begun."""
    moved = _outward(machine, stop, domain)
    frame = machine.frame
    if moved != stop:
        return moved
    if frame.program is BASE:
        return Stop(stop.step, Way.STEP if frame.pc == 0 else Way.GO)
    if idle >= GIVE_UP_AFTER and not machine.recorded:
        return Stop(stop.step, Way.NATIVE)
    if stop.way is not Way.STEP:
        return stop
    if frame.instructions[frame.pc].op not in STEPS:
        return Stop(stop.step, Way.GO if cause is None else Way.NATIVE)
    is_idle = (
        idle >= _PATIENCE
        and not machine.recorded
        and cause is not None
        and cause.reason is not NEXT_ITERATION
    )
    if reads_frame(frame) or (is_idle and not worth_tracing.may_compute(frame, domain)):
        return Stop(stop.step, Way.NATIVE)
    return stop


def _outward(machine: Machine, stop: Stop, domain: Domain) -> Stop:
    frames = machine.frames
    count = next((index for index, frame in enumerate(frames) if not frame.is_resumable), len(frames))
    recorded = frames[count].recorded if count < len(frames) else machine.recorded
    outermost = next((frame for frame in frames if not frame.scope.is_polyfill), None)
    while (frame := frames[count - 1]).entered_at and frame.recorded == recorded:
        if not frame.scope.is_polyfill and (frame is outermost or worth_tracing.may_compute(frame, domain)):
            break
        count -= 1
    return stop if count == len(frames) else Stop(frames[count].entered_at, Way.STEP)


def reads_frame(frame: Frame) -> bool:
    """Whether the next instruction calls something that looks at the frame that calls it."""
    op, arg, _, _ = frame.instructions[frame.pc]
    if op is not Op.CALL and op is not Op.CALL_SPREAD:
        return False
    count = arg[0] if op is Op.CALL else 1 + arg
    callee = frame.stack[-count - 1].force()
    real = callee.real if type(callee) is Class else callee.value if type(callee) is Constant else None
    candidates = _READS_FRAME if op is Op.CALL and count else (*_READS_FRAME, *_READS_FRAME_BY_DEFAULT)
    return any(real is each for each in candidates)
