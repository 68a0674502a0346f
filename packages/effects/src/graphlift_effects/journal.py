"""The ordered record of writes to objects that already exist."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from graphlift_effects.emitter import Emittable, Emitter


class Mutation(Protocol):
    def undo(self) -> None:
        """Take back whatever was done when this was recorded."""

    def replay(self, out: Emitter) -> None:
        """Add the lines that perform it."""


class Write:
    """The call `function(*arguments)`. `undo` is for a write that was also applied when recorded."""

    __slots__ = ("_undo", "arguments", "function")

    def __init__(
        self,
        function: Callable[..., object],
        arguments: Sequence[Emittable],
        undo: Callable[[], object] | None = None,
    ) -> None:
        self.function, self.arguments, self._undo = function, arguments, undo

    def undo(self) -> None:
        if self._undo is not None:
            self._undo()

    def replay(self, out: Emitter) -> None:
        call = f"{out.constant(self.function)}({out.values(self.arguments)})"
        out.settle()
        out.line(call)


class Journal:
    """A list of mutations with mark and rollback."""

    def __init__(self) -> None:
        self._mutations: list[Mutation] = []

    def __len__(self) -> int:
        return len(self._mutations)

    def __iter__(self) -> Iterator[Mutation]:
        return iter(self._mutations)

    def record(self, mutation: Mutation) -> None:
        self._mutations.append(mutation)

    def mark(self) -> int:
        return len(self._mutations)

    def rollback(self, mark: int = 0) -> None:
        """Undo and forget everything recorded since `mark`, newest first."""
        if not 0 <= mark <= len(self._mutations):
            raise ValueError(f"{mark} is not a mark of this journal, which holds {len(self)} mutations")
        while len(self._mutations) > mark:
            self._mutations.pop().undo()

    def replay(self, out: Emitter) -> None:
        for mutation in self._mutations:
            mutation.replay(out)
        out.replayed = True
