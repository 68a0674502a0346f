"""Frame objects, which know their code, line and globals. Code that asks for more runs natively."""

from __future__ import annotations

import types
from typing import Any

from graphlift_effects import CannotEmit, Emitter
from graphlift_interpreter.tracing.frames import Frame, Rewind, Scope
from graphlift_variables import Constant, Instance, Tracer, Unsupported, Variable
from graphlift_variables.extend import NEEDS_FRAME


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
