"""A layout is a whole stack of frames as plain data, with the values taken out into one flat list."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphlift_interpreter.bytecode import BASE, BASE_GLOBALS, Program

VALUE, EMPTY = -1, -2
"""What a slot holds, where it is not the position of a generator's frame."""


@dataclass(frozen=True, eq=False)
class Globals:
    """A namespace, compared by identity."""

    real: dict[str, Any]

    def __hash__(self) -> int:
        return id(self.real)

    def __eq__(self, other: object) -> bool:
        return type(other) is Globals and other.real is self.real


class FrameShape(NamedTuple):
    program: Program
    pc: int
    globals: Globals
    slots: tuple[int, ...]
    stack: tuple[int, ...]
    is_handling: bool = False
    generator_state: str | None = None
    signals_end: bool = False

    @property
    def is_polyfill(self) -> bool:
        return "__graphlift_polyfill__" in self.globals.real

    @property
    def line(self) -> int:
        return self.program.instructions[max(self.pc - 1, 0)].line


class Layout(NamedTuple):
    frames: tuple[FrameShape, ...]
    """Suspended generators, then the running frames from the base up. Values are in this order too."""
    base: int
    is_raising: bool = False
    """Whether one more value follows: the exception that the top frame's last instruction raised."""

    @property
    def running(self) -> tuple[FrameShape, ...]:
        return self.frames[self.base :]

    def with_result(self) -> Layout:
        top = self.frames[-1]
        return self._replace(frames=(*self.frames[:-1], top._replace(stack=(*top.stack, VALUE))))

    def names(self) -> Iterator[str]:
        """What to call each value."""
        if self == ENTRY:
            yield from ("function", "args", "kwargs")
            return
        for shape in self.frames:
            yield from ["handled"] * shape.is_handling
            yield from (
                name
                for name, held in zip(shape.program.slot_names, shape.slots, strict=True)
                if held == VALUE
            )
            yield from ["value"] * shape.stack.count(VALUE)
        yield from ["error"] * self.is_raising


ENTRY = Layout((FrameShape(BASE, 0, Globals(BASE_GLOBALS), (), (VALUE,) * 3),), 0)
