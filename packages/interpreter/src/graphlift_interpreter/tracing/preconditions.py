"""What a segment tests before it does anything, where a guard cannot. If one fails, it runs natively."""

from __future__ import annotations

from typing import Protocol

from graphlift_effects import Emitter


class Precondition(Protocol):
    def expression(self, out: Emitter) -> str:
        """Asked when all else has been emitted. It may use only reads and constants."""
