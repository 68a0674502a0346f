"""The two simplest emittables: a value that is read, and one that is built in."""

from __future__ import annotations

from dataclasses import dataclass

from graphlift_effects.emitter import Emitter
from graphlift_sources import Source


@dataclass(frozen=True, eq=False)
class Existing:
    """Whatever `source` holds when the generated function is called."""

    source: Source

    def create(self, out: Emitter) -> str:
        return out.read(self.source)

    def fill(self, out: Emitter, name: str) -> None:
        """It already has its contents."""


@dataclass(frozen=True, eq=False)
class Literal:
    """The same object on every call."""

    value: object

    def create(self, out: Emitter) -> str:
        return out.constant(self.value)

    def fill(self, out: Emitter, name: str) -> None:
        """It already has its contents."""
