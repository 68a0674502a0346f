"""Follows the cache in which autocast keeps its casts of weights until the outermost block ends.

A graph that runs as it is uses the real cache, and so has to empty it just when the program would. Compiled
kernels have none, and can only warn where it would have mattered.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch

from graphlift.compat import facts
from graphlift.ir.modes import State
from graphlift.runtime.casts import note_casts, warn_of_changed_weight
from graphlift.tracing.breaks import TORCH_RUNTIME
from graphlift.tracing.signatures import Signature, results_in
from graphlift.tracing.tensor import Tensor
from graphlift_effects import Emitter
from graphlift_sources import Source
from graphlift_variables import Unsupported
from graphlift_variables.extend import spell


class Casts:
    def __init__(self, *, uses_real_cache: bool, began_casting: bool) -> None:
        self._uses_real_cache, self._began_casting = uses_real_cache, began_casting
        self._depth = self._blocks = 0
        self._block = 0
        self._has_left_outer = self._is_stale = False
        self._written: set[Source | None] = set()
        self._cast: dict[Source, bool] = {}
        """The weights that the open block has cast, and whether this trace had written to each before."""
        self._changed: set[Source] = set()
        """Those that were written to while the block that had cast them was open."""

    def block(self, *, is_casting: bool) -> int:
        """For `State.block`."""
        if self._uses_real_cache and self._depth and is_casting and not self._block:
            self._block = self._blocks = self._blocks + 1
        return self._block

    def enter(self) -> None:
        self._depth += 1

    def leave(self) -> bool:
        """Whether it is a block that this trace has entered."""
        if not self._depth:
            self._has_left_outer = True
            return False
        self._depth -= 1
        if not self._depth:
            self._block = 0
            if not self._began_casting:
                self._cast.clear()
        return True

    def note_write(self, tensor: Tensor) -> None:
        owner = tensor.storage.owner
        self._written.add(owner)
        if owner in self._cast:
            self._changed.add(owner)

    def note_call(self, name: str, tensors: Sequence[Tensor], signature: Signature, modes: State) -> None:
        if not modes.caches_casts or modes.inference or name in facts.CONVERSIONS:
            return
        made = {(each.meta.device.type, each.meta.dtype) for each in results_in(signature.result)}
        for weight in _weights(tensors) if not made.isdisjoint(modes.autocast) else ():
            is_outdated = weight in self._changed and weight not in self._cast and not self._uses_real_cache
            if is_outdated or (self._has_left_outer and self._depth):  # Its block has yet to end for real.
                raise Unsupported(TORCH_RUNTIME, "autocast must first drop its casts of an earlier block")
            self._is_stale |= weight in self._changed and weight in self._cast
            self._cast.setdefault(weight, weight in self._written)

    def before_graph(self, out: Emitter) -> list[str]:
        first = [weight for weight, is_late in self._cast.items() if not is_late and self._began_casting]
        return self._noting(first, out)

    def after_graph(self, out: Emitter, *, are_modes_replayed: bool) -> None:
        """A weight is noted while its block is open for real."""
        if are_modes_replayed == self._began_casting:
            return
        rest = [weight for weight, is_late in self._cast.items() if is_late or not self._began_casting]
        if self._is_stale and not self._uses_real_cache:
            out.line(f"{out.constant(warn_of_changed_weight)}()")
        for line in self._noting(rest, out):
            out.line(line)

    def _noting(self, weights: Sequence[Source], out: Emitter) -> list[str]:
        if self._uses_real_cache or not weights:
            return []
        return [f"{out.constant(note_casts)}({', '.join(spell(each, out) for each in weights)})"]


def _weights(tensors: Iterable[Tensor]) -> list[Source]:
    return [
        each.source
        for each in tensors
        if each.source and each.meta.requires_grad and each.meta.sizes and each.meta.dtype is torch.float32
    ]
