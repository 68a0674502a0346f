"""The graph of a segment: where its inputs come from, and the job of compiling it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphlift.backends.compilations import Compilations
from graphlift.compat import overrides
from graphlift.ir.graph import Input
from graphlift.ir.job import Job
from graphlift.runtime.kept_casts import cast_now
from graphlift.runtime.runner import Runner, float_tensor
from graphlift_guards import Check, Expression, Guard, Holds
from graphlift_guards.extend import fold_expression, leaves_of


@dataclass(eq=False)
class TorchGraphCall:
    name: str
    job: Job
    origins: Sequence[Expression]
    """Where each input of the graph comes from."""
    compilations: Compilations
    examples: Sequence[Any] | None = None
    """The inputs of the call that was traced, until the graph is compiled."""
    runner: Runner | None = None

    @property
    def given(self) -> Sequence[Input]:
        """The inputs that have origins."""
        return self.job.graph.inputs[: len(self.origins)]

    def bind(self, values: Sequence[object]) -> tuple[Runner, list[Guard]]:
        examples, self.examples = self._inputs_for(values) if self.examples is None else self.examples, None
        with overrides.DisableAll():
            examples = [*examples, *(cast_now(examples[at], dtype) for at, dtype in self.job.casts)]
        self.runner, conditions = self.compilations.runner_for(self.job, examples)
        origins = dict(zip(self.given, self.origins, strict=True)) if conditions else {}
        restated = [fold_expression(each, origins.__getitem__, lambda *parts: parts) for each in conditions]
        return self.runner, [*map(Holds, restated)]

    def _inputs_for(self, values: Any) -> list[Any]:
        sources = [leaf for origin in self.origins for leaf in leaves_of(origin)]
        with overrides.DisableAll():
            known = dict(zip(sources, Check([], sources)(values) or (), strict=True))
            found = [fold_expression(origin, known.__getitem__) for origin in self.origins]
            pairs = zip(self.given, found, strict=True)
            return [float_tensor(value) if node.target is float else value for node, value in pairs]
