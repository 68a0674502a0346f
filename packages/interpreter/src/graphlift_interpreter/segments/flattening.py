"""Turns the frames of a trace into a layout and its values, and back.

A generator that only frames refer to stays a frame across the break, so that it goes on being traced.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphlift_interpreter.bytecode import live_slots, loop_headers
from graphlift_interpreter.runtime.frame_state import EMPTY, VALUE, FrameShape, Globals, Layout
from graphlift_interpreter.tracing.frames import NOT_BOUND, Frame
from graphlift_interpreter.tracing.generators import Generator
from graphlift_interpreter.tracing.machine import Machine
from graphlift_variables import Instance, Variable
from graphlift_variables.extend import SCALARS, Class, Lazy

_INERT = frozenset({*SCALARS, types.NoneType, types.FunctionType, types.ModuleType, type})


class Dropped(NamedTuple):
    """A new object that a dead local held. If it is built after all, a weak reference could see it die."""

    frame: Frame
    slot: int
    value: Variable


def drop_dead(frame: Frame, pc: int, is_array: Callable[[object], bool], *, may_close: bool) -> list[Dropped]:
    """Unbind the locals that are not read from `pc` on, unless their going could be noticed.

    With `may_close`, a new object might hold a generator that has clean-up to do.
    """
    live, dropped = live_slots(frame.program, pc), []
    for slot, value in enumerate(frame.slots):
        if value is not None and slot not in live and not _is_noticed_going(value):
            real = value.value if type(value) is Lazy else getattr(value, "real", None)
            is_new = value.source is None and (value.is_array or not may_close)
            if is_new or (value.source is not None and (type(real) in _INERT or is_array(real))):
                frame.slots[slot] = None
                if (
                    isinstance(value, Instance)
                    and is_new
                    and value.kind.__weakrefoffset__
                    and not value.is_array
                ):
                    dropped.append(Dropped(frame, slot, value))
    return dropped


def _is_noticed_going(value: Variable) -> bool:
    """A generator would be closed, and a new class would leave the `__subclasses__` of its bases."""
    return type(value) is Generator or (type(value) is Class and value.source is None)


def flatten(running: Sequence[Frame], real: set[int]) -> tuple[Layout, list[Variable]]:
    """`real` holds the ids of the generators that must become objects."""
    generators = {id(frame): frame.generator for frame in running if frame.generator}
    frames = list(running)
    for frame in frames:
        for value in (*frame.slots, *frame.stack):
            if type(value) is not Generator or id(value.frame) in generators:
                continue
            is_plain = value.frame.is_resumable and not value.fields
            if id(value) not in real and value.state in ("fresh", "suspended") and is_plain:
                generators[id(value.frame)] = value
                frames.append(value.frame)
    frames = frames[len(running) :] + frames[: len(running)]
    positions = {id(generators[id(frame)]): i for i, frame in enumerate(frames) if id(frame) in generators}
    values: list[Variable] = []

    def place(value: Variable | None) -> int:
        if value is None or value is NOT_BOUND:
            return EMPTY
        if id(value) in positions:
            return positions[id(value)]
        values.append(value)
        return VALUE

    shapes = []
    for frame in frames:
        generator = generators.get(id(frame))
        if generator is not None:
            generator.is_virtual = True
        is_handling = place(frame.handled) == VALUE
        held = tuple(map(place, frame.slots)), tuple(map(place, frame.stack))
        state = (generator.state, frame.signals_end and generator.state == "running") if generator else ()
        shapes.append(
            FrameShape(frame.program, frame.pc, Globals(frame.scope.real), *held, is_handling, *state)
        )
    return Layout(tuple(shapes), len(frames) - len(running)), values


def restore(machine: Machine, layout: Layout, values: Sequence[Variable]) -> None:
    """Give `machine` the frames of `layout`."""
    frames = [Frame(shape.program, machine.scope(shape.globals.real), []) for shape in layout.frames]
    generators = {
        position: Generator(machine, frame, shape.generator_state)
        for position, (shape, frame) in enumerate(zip(layout.frames, frames, strict=True))
        if shape.generator_state
    }
    remaining = iter(values)

    def take(held: int) -> Any:
        return next(remaining) if held == VALUE else generators.get(held)

    for position, (shape, frame) in enumerate(zip(layout.frames, frames, strict=True)):
        frame.pc, frame.signals_end = shape.pc, shape.signals_end
        frame.handled = next(remaining) if shape.is_handling else None
        frame.slots = [take(held) for held in shape.slots]
        frame.stack = [take(held) or NOT_BOUND for held in shape.stack]
        if position >= layout.base:
            frame.generator = generators.get(position)
            frame.headers = {header: header == shape.pc for header in loop_headers(shape.program, shape.pc)}
    machine.frames = frames[layout.base :]
    machine.frame = frames[-1]
