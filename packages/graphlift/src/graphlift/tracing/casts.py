"""Follows the `autocast` blocks of a trace. The outermost keeps its casts of weights until it ends.

A graph that runs as it is uses the real cache, and so has to empty it just when the program would. A compiler
is given the casts instead, by `kept_casts`.
"""

from __future__ import annotations

from collections.abc import Iterable

from graphlift.tracing.breaks import TORCH_RUNTIME
from graphlift.tracing.tensor import Tensor
from graphlift_sources import Source
from graphlift_variables import Unsupported


class Casts:
    def __init__(self, *, uses_real_cache: bool, began_casting: bool) -> None:
        self._uses_real_cache, self._began_casting = uses_real_cache, began_casting
        self.depth = self._blocks = self._block = 0
        self.ended = 0
        """How many times the trace has left the last of the blocks that it had entered."""
        self.has_left_outer = False
        self._cast: set[Source] = set()
        """The weights that the open block has cast."""
        self._changed: set[Source] = set()
        """Those that were written to while the block that had cast them was open."""

    def block(self, *, is_casting: bool) -> int:
        """For `State.block`."""
        if self._uses_real_cache and self.depth and is_casting and not self._block:
            self._block = self._blocks = self._blocks + 1
        return self._block

    def enter(self) -> None:
        self.depth += 1

    def leave(self) -> bool:
        """Whether it is a block that this trace has entered."""
        if not self.depth:
            self.has_left_outer = True
            return False
        self.depth -= 1
        if not self.depth:
            self._block, self.ended = 0, self.ended + 1
            if not self._began_casting:
                self._cast.clear()
        return True

    def note_write(self, tensor: Tensor) -> None:
        if (owner := tensor.storage.owner) in self._cast:
            self._changed.add(owner)

    def note_casts(self, weights: Iterable[Tensor]) -> None:
        for weight in filter(None, [each.source for each in weights]):
            # A compiler's graph may be run as it is too, and does not say where one block ends.
            is_outdated = weight in self._changed and weight not in self._cast and not self._uses_real_cache
            if is_outdated or (self.has_left_outer and self.depth):  # Its block has yet to end for real.
                raise Unsupported(TORCH_RUNTIME, "autocast must first drop its casts of an earlier block")
            self._cast.add(weight)
