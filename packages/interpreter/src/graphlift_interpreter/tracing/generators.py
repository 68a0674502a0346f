"""Generators that were made while tracing: a frame that is entered and left."""

from __future__ import annotations

import types
import weakref
from typing import Any, Protocol

from graphlift_effects import CannotEmit, Emitter
from graphlift_interpreter.bytecode import resume_generator
from graphlift_interpreter.tracing.frames import NOT_BOUND, Frame
from graphlift_variables import Call, Constant, Instance, Outcome, Tracer, Variable
from graphlift_variables.extend import (
    FIELDS,
    FINISHED,
    NONE,
    Function,
    Raised,
    boolean,
)


class Escapes(Exception):
    """A generator that was to stay a symbolic frame across a break is needed as an object."""

    def __init__(self, generator: Generator) -> None:
        self.generator = generator


class Keeper(Tracer, Protocol):
    """A tracer that keeps track of generators."""

    generators: weakref.WeakValueDictionary[int, Generator]

    def abandon(self, frame: Frame, born: int) -> None: ...


class Generator(Instance):
    tracer: Keeper
    __slots__ = ("frame", "is_virtual", "state")

    def __init__(self, tracer: Keeper, frame: Frame, state: str = "fresh") -> None:
        super().__init__(tracer, types.GeneratorType)
        self.frame, self.state, self.is_virtual = frame, state, False
        tracer.generators[id(self)] = self

    @property
    def needs_closing(self) -> bool:
        return self.state == "suspended" and self.frame.instructions[self.frame.pc - 1].handler is not None

    def __del__(self) -> None:
        # This variable is held wherever the generator would be, so it dies when CPython would close that.
        if self.needs_closing:
            self.tracer.abandon(self.frame, self.born)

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
