"""Generators that were made while tracing: a frame that is entered and left."""

from __future__ import annotations

import types
from typing import Any

from graphlift_effects import CannotEmit, Emitter
from graphlift_interpreter.bytecode import resume_generator
from graphlift_interpreter.frames import NOT_BOUND, Frame
from graphlift_interpreter.polyfills import close_generator
from graphlift_interpreter.rulebook import RULES
from graphlift_variables.base import FINISHED, NONE, Call, Outcome, Raised, Tracer, Variable
from graphlift_variables.classes import Class
from graphlift_variables.exceptions import TRACEBACK, Error
from graphlift_variables.instances import Instance


class Escapes(Exception):
    """A generator that was to stay a symbolic frame across a break is needed as an object."""

    def __init__(self, generator: Generator) -> None:
        self.generator = generator


class Generator(Instance):
    __slots__ = ("frame", "is_virtual", "state")

    def __init__(self, tracer: Tracer, frame: Frame, state: str = "fresh") -> None:
        super().__init__(tracer, types.GeneratorType)
        self.frame, self.state, self.is_virtual = frame, state, False

    def __del__(self) -> None:
        # This variable is held wherever the generator would be, so it dies when CPython would close that.
        if self.state == "suspended" and self.frame.instructions[self.frame.pc - 1].handler:
            self.tracer.abandon(self.frame, self.born)  # type: ignore[attr-defined]

    def proceed(self, default: Variable | None) -> Outcome | None:
        if default is not None and default is not FINISHED:
            return None
        return self.resume(NONE, signals_end=default is FINISHED)

    def resume(self, value: Variable, *, signals_end: bool = False, throws: bool = False) -> Outcome:
        if self.state == "running":
            raise self.tracer.error(ValueError, "generator already executing")
        if throws and self.state != "suspended":
            self.finish()
            raise Thrown(value)
        if self.state == "finished":
            if signals_end:
                return FINISHED
            raise self.tracer.error(StopIteration)
        if self.state == "fresh" and not value.is_singleton(None):
            raise self.tracer.error(TypeError, "can't send non-None value to a just-started generator")
        return Call(Resumption(self, signals_end, throws), (value,))

    def finish(self) -> None:
        self.state = "finished"
        self.frame.slots, self.frame.stack, self.frame.handled = [], [], None

    def allocate(self, out: Emitter) -> str:
        if self.is_virtual:
            raise Escapes(self)
        frame = self.frame
        if frame.generator is not None:
            raise CannotEmit(self, "a running generator is also held elsewhere")
        state = f"{frame_arguments(frame, out)}, {self.state!r}, None, {out.value(frame.handled or NONE)}"
        return f"{out.constant(resume_generator)}({state})"


def frame_arguments(frame: Frame, out: Emitter) -> str:
    """The leading arguments of `resume` and `resume_generator`."""
    slots = out.values([NOT_BOUND if value is None else value for value in frame.slots])
    place = (
        f"{out.constant(frame.program, 'program')}, {frame.pc}, {out.constant(frame.scope.real, 'namespace')}"
    )
    return f"{place}, [{slots}], [{out.values(frame.stack)}]"


class Thrown(Raised):
    """An exception that keeps the context it has."""


class Resumption(Variable):
    """Calling this runs a generator's frame."""

    __slots__ = ("generator", "signals_end", "throws")
    runs_in_frame = True

    def __init__(self, generator: Generator, signals_end: bool, throws: bool) -> None:
        self.generator, self.signals_end, self.throws = generator, signals_end, throws


@RULES.call(types.GeneratorType.__next__, types.GeneratorType.send)
def _send(tracer: Tracer, generator: Variable, value: Variable = NONE, /) -> Outcome | None:
    return generator.resume(value) if type(generator) is Generator else None


@RULES.call(types.GeneratorType.throw)
def _throw(tracer: Tracer, generator: Variable, thrown: Variable, /, *details: Any) -> Outcome | None:
    if type(generator) is not Generator:
        return None
    error = thrown.force()
    if type(error) is Class and details and isinstance(details[0].force(), Error):
        if details[0].kind is not error.real:
            return None
        error = details[0].force()
        if len(details) == 2 and not details[1].is_singleton(None):
            error.set_field(TRACEBACK, details[1])
    elif details:
        return None
    elif type(error) is Class and issubclass(error.real, BaseException):
        error = tracer.call_atomic(error)
    return generator.resume(error, throws=True) if isinstance(error, Error) else None


@RULES.call(types.GeneratorType.close)
def _close(tracer: Tracer, generator: Variable, /) -> Outcome | None:
    return Call(tracer.wrap(close_generator), (generator,)) if type(generator) is Generator else None
