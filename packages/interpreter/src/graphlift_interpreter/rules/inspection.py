"""The built-ins that look at the frame which calls them."""

from __future__ import annotations

import inspect
import sys
import types
from typing import Any

from graphlift_interpreter.rulebook import RULES
from graphlift_interpreter.tracing.frame_objects import PastFrame, RunningFrame
from graphlift_interpreter.tracing.frames import Frame
from graphlift_interpreter.tracing.tracer import FrameTracer
from graphlift_variables import Constant, Tracer, Variable
from graphlift_variables.extend import CELL_CONTENTS, NONE, SINCE_3_13


def _user_frames(tracer: FrameTracer) -> list[tuple[Frame, int, int]]:
    steps = [*(frame.entered_at for frame in tracer.frames[1:]), tracer.steps]
    pairs = zip(tracer.frames, steps, strict=True)
    return [(frame, frame.line, step) for frame, step in pairs if not frame.scope.is_polyfill]


@RULES.call(sys._getframe)
def _get_frame(tracer: FrameTracer, depth: Variable = Constant(0), /) -> Variable | None:  # noqa: B008
    frames = _user_frames(tracer)
    if depth.kind is not int or not 0 <= depth.constant() < len(frames):
        return None
    return RunningFrame(tracer, frames[: len(frames) - depth.constant()])


if sys.version_info >= (3, 12):

    @RULES.call(sys._getframemodulename)
    def _get_module_name(tracer: FrameTracer, depth: Variable = Constant(0)) -> Variable | None:  # noqa: B008
        frame: Any = _get_frame(tracer, depth)
        return frame and frame.scope.variable.get("__name__")


@RULES.call(types.FrameType.clear)
def _clear(tracer: Tracer, frame: Variable, /) -> Variable | None:
    return NONE if type(frame) is PastFrame else None


@RULES.call(globals)
def _globals(tracer: FrameTracer) -> Variable:
    return tracer.frame.scope.globals()


@RULES.call(locals)
def _locals(tracer: FrameTracer) -> Variable | None:
    frame = tracer.frame
    code = frame.program.code
    if frame.scope.is_polyfill or not {"exec", "eval", "f_locals"}.isdisjoint(code.co_names):
        return None
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return frame.namespace  # type: ignore[no-any-return]
    if SINCE_3_13 or frame.namespace is None:  # Before, a frame had one dict for all calls.
        frame.namespace = tracer.new_dict()
    for name, value in zip(frame.program.slot_names, frame.slots, strict=True):
        if value is not None and (name in code.co_cellvars or name in code.co_freevars):
            value = value.force().field(CELL_CONTENTS) if value.kind is types.CellType else value
        if value is not None or frame.namespace.get(name) is not None:
            frame.namespace.store(name, value)
    return frame.namespace  # type: ignore[no-any-return]
