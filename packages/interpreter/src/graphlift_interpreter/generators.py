"""Generators that were made while tracing: a frame that is entered and left."""

from __future__ import annotations

import types
from typing import Any

from graphlift_effects import CannotEmit, Emitter
from graphlift_interpreter.bytecode import resume_generator
from graphlift_interpreter.frames import NOT_BOUND, Frame
from graphlift_interpreter.polyfills import close_generator
from graphlift_interpreter.rulebook import RULES
from graphlift_variables.base import (
    FINISHED,
    NONE,
    Call,
    Constant,
    Outcome,
    Raised,
    Tracer,
    Variable,
    boolean,
)
from graphlift_variables.classes import Class
from graphlift_variables.exceptions import TRACEBACK, Error
from graphlift_variables.functions import FIELDS, Function
from graphlift_variables.instances import Instance
from graphlift_variables.polyfills.versions import SINCE_3_12


class Escapes(Exception):
    """A generator that was to stay a symbolic frame across a break is needed as an object."""

    def __init__(self, generator: Generator) -> None:
        self.generator = generator


class Generator(Instance):
    __slots__ = ("frame", "is_virtual", "state")

    def __init__(self, tracer: Any, frame: Frame, state: str = "fresh") -> None:
        super().__init__(tracer, types.GeneratorType)
        self.frame, self.state, self.is_virtual = frame, state, False
        tracer.generators[id(self)] = self

    @property
    def needs_closing(self) -> bool:
        return self.state == "suspended" and self.frame.instructions[self.frame.pc - 1].handler is not None

    def __del__(self) -> None:
        # This variable is held wherever the generator would be, so it dies when CPython would close that.
        if self.needs_closing:
            self.tracer.abandon(self.frame, self.born)  # type: ignore[attr-defined]

    def field(self, descriptor: Any) -> Variable | None:
        name = descriptor.__name__
        if name in ("gi_running", "gi_suspended"):
            return boolean(f"gi_{self.state}" == name)
        return Constant(self.frame.program.code) if name == "gi_code" else super().field(descriptor)

    def take_names(self, function: Function) -> None:
        """A generator is called what its function is, which may not be what the code is."""
        for name in ("__name__", "__qualname__"):
            own = function.fields.get(FIELDS[name])
            is_renamed = function.real and getattr(function.real, name) != getattr(
                function.code, f"co_{name[2:-2]}"
            )
            if own is not None or is_renamed:
                self.fields[vars(types.GeneratorType)[name]] = function.field(FIELDS[name])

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
    place = f"{out.constant(frame.program, 'program')}, {frame.pc}, {frame.scope.spell(out)}"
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
    if details and SINCE_3_12:  # That form warns.
        return None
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
