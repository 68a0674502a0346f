"""Whether an input that a graph writes to shares memory with another, through one storage or through two."""

from __future__ import annotations

import bisect
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphlift.ir.job import Job

_address = torch.Tensor.data_ptr
Span = tuple[int, int]


def _span(tensor: torch.Tensor) -> Span:
    """The addresses that it reaches. Those of different devices do not collide."""
    start = _address(tensor)
    if not start or not tensor.numel():
        return 0, 0
    last = sum(map(operator.mul, tensor.shape, tensor.stride())) - sum(tensor.stride())
    return start, start + (last + 1) * tensor.element_size()


def pick(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """`itemgetter`, but it gives a sequence however many positions there are."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class Overlap:
    """Weights seldom move, so only inputs whose addresses have changed are looked at again."""

    def __init__(self, job: Job, written: Sequence[int]) -> None:
        inputs, taken = job.graph.inputs, set(written)
        others = [
            at for at, node in enumerate(inputs) if node.meta and not node.meta.wrapping and at not in taken
        ]
        written = [at for at in written if not inputs[at].meta.wrapping]  # type: ignore[union-attr]
        self._written, self._others = pick(written), pick(others)
        self._are_static = all(node.meta is None or node.meta.is_static for node in inputs)
        self._last: tuple[list[int], list[int], list[Span]] = [], [], []

    def __call__(self, inputs: Sequence[Any]) -> bool:
        written, others = self._written(inputs), self._others(inputs)
        ours, theirs = [*map(_address, written)], [*map(_address, others)]
        last_ours, last_theirs, spans = self._last
        if ours != last_ours or not self._are_static:
            spans = sorted(span for span in map(_span, written) if span[1])
            if any(earlier[1] > later[0] for earlier, later in itertools.pairwise(spans)):
                return True
        elif theirs == last_theirs:
            return False
        else:
            others = [*itertools.compress(others, map(operator.ne, theirs, last_theirs))]
        for start, end in map(_span, others):
            following = bisect.bisect_left(spans, (end,))
            if following and spans[following - 1][1] > start:
                return True
        self._last = ours, theirs, spans
        return False


def unless_overlapping(job: Job, run: Callable[..., Any], instead: Callable[..., Any]) -> Callable[..., Any]:
    """A compiler takes inputs to be apart, so a call whose written ones are not goes to `instead`."""
    if not job.recovery.written or sum(node.meta is not None for node in job.graph.inputs) < 2:
        return run
    if job.recovery.needs_apart:  # Such a call never gets here.
        return run
    overlap = Overlap(job, job.recovery.written)
    return lambda *inputs: instead(*inputs) if overlap(inputs) else run(*inputs)
