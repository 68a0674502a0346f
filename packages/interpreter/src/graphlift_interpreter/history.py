"""What has happened to one compiled function, as plain data for reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from graphlift_variables import Reason


class Location(NamedTuple):
    filename: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.filename}:{self.line} in {self.function}"


@dataclass(frozen=True)
class Break:
    reason: Reason
    detail: str
    stack: tuple[Location, ...]
    """The traced frames, outermost first."""

    @property
    def filename(self) -> str:
        return self.stack[-1].filename if self.stack else ""

    @property
    def line(self) -> int:
        return self.stack[-1].line if self.stack else 0

    @property
    def key(self) -> tuple[str, str, int]:
        return self.reason.code, self.filename, self.line

    def __str__(self) -> str:
        frames = "".join(f"\n  at {location}" for location in reversed(self.stack))
        return f"graph break [{self.reason.code}]: {self.detail}{frames}\n  {self.reason.advice}"


class GraphBreakError(RuntimeError):
    """A function that was compiled with `fullgraph=True` cannot be captured whole."""

    def __init__(self, cause: Break | str) -> None:
        super().__init__(str(cause))
        self.cause = cause


@dataclass(frozen=True)
class Recompile:
    cause: str
    stack: tuple[Location, ...]
    seconds: float


@dataclass
class History:
    captures: int = 0
    """How many segments were traced in this process."""
    breaks: list[Break] = field(default_factory=list)
    """Each place and reason once."""
    recompiles: list[Recompile] = field(default_factory=list)
    loads: int = 0
    """How many segments were loaded from a store instead."""
    not_stored: list[str] = field(default_factory=list)
    """Why the next process will have to trace again: each reason once."""

    def note(self, cause: Break) -> None:
        if all(known.key != cause.key for known in self.breaks):
            self.breaks.append(cause)
