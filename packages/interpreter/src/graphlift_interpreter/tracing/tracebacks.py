"""Traced exceptions get the traceback and context that CPython would have given them."""

from __future__ import annotations

import types
from typing import Any

from graphlift_effects import Emitter
from graphlift_interpreter.bytecode import past_site
from graphlift_interpreter.tracing.frame_objects import PastFrame
from graphlift_interpreter.tracing.frames import Frame
from graphlift_interpreter.tracing.generators import Generator
from graphlift_variables import Constant, Instance, Tracer, Variable
from graphlift_variables.extend import CONTEXT, NONE, TRACEBACK, Error, identical

_NEXT, _LINE, _FRAME = (vars(types.TracebackType)[name] for name in ("tb_next", "tb_lineno", "tb_frame"))


def entry(following: Any, code: types.CodeType, line: int, namespace: dict[str, Any]) -> types.TracebackType:
    frame = types.FunctionType(past_site(code, line), namespace)().gi_frame
    return types.TracebackType(following, frame, 0, line)


class Traceback(Instance):
    """Like a real one, it keeps the frame's variables alive, and so delays the closing of generators."""

    __slots__ = ("code", "line", "scope", "slots")

    def __init__(self, tracer: Tracer, following: Variable, frame: Frame) -> None:
        super().__init__(tracer, types.TracebackType)
        self.code, self.scope, self.slots = frame.program.code, frame.scope, frame.slots
        self.line = frame.line
        self.fields = {_NEXT: following, _LINE: Constant(self.line)}

    def field(self, descriptor: Any) -> Variable | None:
        if descriptor is not _FRAME:
            return super().field(descriptor)
        # The stub's code, because a break may come between reading it and the `tb_lasti` that points into it.
        frame = PastFrame(self.tracer, past_site(self.code, self.line), self.scope)
        frame.entry = self
        return frame

    def allocate(self, out: Emitter) -> str:
        following = out.value(self.fields[_NEXT] or NONE)
        place = f"{out.constant(self.code, 'code')}, {self.line}, {self.scope.spell(out)}"
        return f"{out.constant(entry, 'traceback')}({following}, {place})"

    def fill_payload(self, out: Emitter, name: str) -> None:
        held = [value for value in self.slots if type(value) is Generator and value.needs_closing]
        held = [value for value in held if not value.is_virtual]
        if held:  # The one field of a finished frame that takes any object, and that `clear` empties.
            out.line(f"{name}.tb_frame.f_trace = [{out.values(held)}]")

    def is_settable(self, descriptor: Any) -> bool:
        return False


def add_entry(tracer: Tracer, error: Error, frame: Frame) -> None:
    if not frame.scope.is_polyfill:
        error.set_field(TRACEBACK, Traceback(tracer, error.field(TRACEBACK) or NONE, frame))


def set_context(tracer: Tracer, error: Error, handled: Variable) -> None:
    """As _PyErr_SetObject does it."""
    is_fresh = error.source is None and TRACEBACK not in error.fields and CONTEXT not in error.fields
    if not is_fresh:
        if handled.is_singleton(None) or identical(tracer, handled, error):
            return
        link, seen = handled.force(), set()
        while isinstance(link, Error) and id(link) not in seen:
            seen.add(id(link))
            following = link.field(CONTEXT) or NONE
            if identical(tracer, following, error):
                link.set_field(CONTEXT, NONE)
                break
            link = following.force()
    error.set_field(CONTEXT, handled)
