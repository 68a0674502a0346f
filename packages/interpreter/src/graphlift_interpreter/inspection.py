"""Frame objects, which know their code, line and globals. Code that asks for more runs natively."""

from __future__ import annotations

import inspect
import sys
import types
from typing import Any

from graphlift_effects import CannotEmit, Emitter
from graphlift_interpreter.frames import Frame, Rewind, Scope
from graphlift_interpreter.rulebook import RULES
from graphlift_variables.base import NONE, Constant, Tracer, Variable
from graphlift_variables.errors import NEEDS_FRAME, Unsupported
from graphlift_variables.instances import CELL_CONTENTS, Instance


class FrameObject(Instance):
    __slots__ = ("code", "scope")

    def __init__(self, tracer: Tracer, code: types.CodeType, scope: Scope) -> None:
        super().__init__(tracer, types.FrameType)
        self.code, self.scope = code, scope

    def field(self, descriptor: Any) -> Variable | None:
        if descriptor.__name__ == "f_code":
            return Constant(self.code)
        if descriptor.__name__ == "f_globals":
            return self.scope.globals()
        raise Unsupported(NEEDS_FRAME, f"the {descriptor.__name__} of a frame is read")


class PastFrame(FrameObject):
    """The frame of a traceback entry."""

    __slots__ = ("entry",)
    entry: Variable

    def allocate(self, out: Emitter) -> str:
        return f"{out.value(self.entry)}.tb_frame"


class RunningFrame(FrameObject):
    """A frame that is being traced, and those under it. `step` is when it last ran an instruction."""

    __slots__ = ("callers", "line", "step")

    def __init__(self, tracer: Tracer, frames: list[tuple[Frame, int, int]]) -> None:
        *self.callers, (frame, self.line, self.step) = frames
        super().__init__(tracer, frame.program.code, frame.scope)

    def field(self, descriptor: Any) -> Variable | None:
        if descriptor.__name__ == "f_back" and self.callers:
            return RunningFrame(self.tracer, self.callers)
        if descriptor.__name__ == "f_lineno":
            return Constant(self.line)
        try:
            return super().field(descriptor)
        except Unsupported as cause:
            raise Rewind(cause, self.step or self.born, whole_frame=True) from None

    def allocate(self, out: Emitter) -> str:
        raise CannotEmit(self, "a frame object outlives the segment")


def _user_frames(machine: Any) -> list[tuple[Frame, int, int]]:
    steps = [*(frame.entered_at for frame in machine.frames[1:]), machine.steps]
    pairs = zip(machine.frames, steps, strict=True)
    return [(frame, frame.line, step) for frame, step in pairs if not frame.scope.is_polyfill]


@RULES.call(sys._getframe)
def _get_frame(machine: Any, depth: Variable = Constant(0), /) -> Variable | None:  # noqa: B008
    frames = _user_frames(machine)
    if depth.kind is not int or not 0 <= depth.constant() < len(frames):
        return None
    return RunningFrame(machine, frames[: len(frames) - depth.constant()])


if sys.version_info >= (3, 12):

    @RULES.call(sys._getframemodulename)
    def _get_module_name(machine: Any, depth: Variable = Constant(0)) -> Variable | None:  # noqa: B008
        frame: Any = _get_frame(machine, depth)
        return frame and frame.scope.variable.get("__name__")


@RULES.call(types.FrameType.clear)
def _clear(tracer: Tracer, frame: Variable, /) -> Variable | None:
    return NONE if type(frame) is PastFrame else None


@RULES.call(globals)
def _globals(machine: Any) -> Variable:
    return machine.frame.scope.globals()  # type: ignore[no-any-return]


@RULES.call(locals)
def _locals(machine: Any) -> Variable | None:
    frame = machine.frame
    code = frame.program.code
    if frame.scope.is_polyfill or not {"exec", "eval", "f_locals"}.isdisjoint(code.co_names):
        return None
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return frame.namespace  # type: ignore[no-any-return]
    if sys.version_info >= (3, 13) or frame.namespace is None:  # Before, a frame had one dict for all calls.
        frame.namespace = machine.new_dict()
    for name, value in zip(frame.program.slot_names, frame.slots, strict=True):
        if value is not None and (name in code.co_cellvars or name in code.co_freevars):
            value = value.force().field(CELL_CONTENTS) if value.kind is types.CellType else value
        if value is not None or frame.namespace.get(name) is not None:
            frame.namespace.store(name, value)
    return frame.namespace  # type: ignore[no-any-return]
