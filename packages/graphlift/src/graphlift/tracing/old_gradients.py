"""Frees the last step's gradients before the graph, when `zero_grad` comes before all else.

That call is replayed after the graph, like any effect, so memory would hold two sets of gradients.
Should the graph fail, the rerun calls `zero_grad` again, and nothing before that looks at a gradient.
"""

from __future__ import annotations

import math

from graphlift.compat import names, overrides
from graphlift.tracing.tensor import Tensor
from graphlift_effects import Emitter
from graphlift_interpreter.extend import FrameTracer
from graphlift_sources import Source
from graphlift_variables.extend import spell

_LEAST_ELEMENTS = 1 << 14


class OldGradients:
    def __init__(self, tracer: FrameTracer) -> None:
        self._tracer, self._is_too_late = tracer, False
        self._owners: list[Source] = []

    def note_use(self) -> None:
        """Of the `grad` of any tensor."""
        self._is_too_late |= self._tracer.frame.program.code not in names.ZERO_GRAD

    def note_cleared(self, owner: Tensor) -> None:
        if self._is_too_late or owner.source is None:
            return
        if owner.meta.is_static and math.prod(owner.meta.sizes) >= _LEAST_ELEMENTS:
            self._owners.append(owner.source)

    def lines(self, out: Emitter) -> list[str]:
        return [f"{out.constant(overrides.put_grad)}({spell(each, out)}, None)" for each in self._owners]
