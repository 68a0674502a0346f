"""Finds a write that autograd did not count, as one through `.data`, before a piece is run again.

Eager would mix the new values with what its forward pass made of the old, and a second run cannot. Such a
write matters only if the forward kernel no longer makes what it saved the first time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from graphlift.compat import autograd
from graphlift.runtime import generators
from graphlift.runtime.replay import Eagerly, Replay
from graphlift.runtime.wiring import Kernel, StageWiring

_ROUNDING = 8
"""How many last places of the largest element two runs may differ by, as threads add in any order."""


def changes_what_was_saved(
    forward: Kernel, eagerly: Eagerly, start: Replay, stage: StageWiring, saved: Sequence[torch.Tensor]
) -> bool:
    for node, value in zip(eagerly.piece.graph.inputs, start.inputs, strict=True):
        if node.meta is not None and (node.meta.dtype, node.meta.device) != (value.dtype, value.device):
            return True  # No kernel may read it.
    if any(start.inputs[at].stride() != start.strides[at] for at in start.strides.keys() - eagerly.written):
        return True

    def to_save() -> list[torch.Tensor]:
        inputs = list(start.inputs)
        for position in eagerly.written:
            old = inputs[position]
            strides = start.strides.get(position, old.stride())
            inputs[position] = old.new_empty_strided(old.shape, strides).copy_(old)
        with generators.rewound(start.generators):
            values: list[Any] = [*inputs, *forward(inputs.copy())]
        return [values[at] for at in stage.saved]

    with torch.no_grad(), autograd.only_kernels():
        again = to_save()
        changed = [place for place, each in enumerate(again) if not _are_close(each, saved[place])]
        if not changed:
            return False
        third = to_save()  # What differs from run to run proves nothing.
        return any(_are_close(again[place], third[place]) for place in changed)


def _are_close(first: torch.Tensor, second: torch.Tensor) -> bool:
    if first is second or first.is_meta or torch.equal(first, second):
        return True
    if first.shape != second.shape or not (first.is_floating_point() or first.is_complex()):
        return False
    step = torch.finfo(first.dtype).eps
    first, second = (each.to(torch.float32 if each.itemsize < 4 else each.dtype) for each in (first, second))
    largest = float(first.abs().nan_to_num(0, 0).max())
    return torch.allclose(first, second, rtol=0, atol=_ROUNDING * step * largest, equal_nan=True)
