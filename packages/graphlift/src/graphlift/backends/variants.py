"""An executable whose conditions cannot become guards, because it is made after them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphlift.backends.protocols import Executable, Notes
from graphlift.ir.export import on_demand
from graphlift.ir.job import Job
from graphlift.runtime.runner import NeverStarted
from graphlift_guards import Expression
from graphlift_guards.extend import fold_expression

_MOST = 8


class Variants:
    """`make` gives an executable for the inputs of a call, or None if it is to run with eager kernels."""

    conditions: Sequence[Expression] = ()

    def __init__(self, job: Job, make: Callable[[Sequence[Any]], Executable | None]) -> None:
        self._make, self._plain = make, on_demand(job.graph)
        self._places = {node: position for position, node in enumerate(job.graph.inputs)}
        self._made: list[tuple[Sequence[Expression], Callable[..., Any], Executable]] = []
        self.eager_kernels: dict[str, None] = {}

    def add(self, executable: Executable) -> None:
        self._made.append((executable.conditions, executable.run, executable))

    def run(self, *inputs: Any) -> Any:
        for conditions, run, _ in self._made:
            if not conditions or self._hold(conditions, inputs):
                return run(*inputs)
        if len(self._made) >= _MOST:
            self.eager_kernels["a graph needs too many variants for its sizes"] = None
            return self._plain(*inputs)
        try:
            made = self._make(inputs)
        except Exception as error:
            raise NeverStarted(error) from None
        if made is not None:
            self.add(made)
            if self._hold(made.conditions, inputs):
                return made.run(*inputs)
        return self._plain(*inputs)

    def wait(self) -> None:
        """Until nothing of it is being compiled elsewhere."""
        for *_, executable in self._made:
            if isinstance(executable, Variants):
                executable.wait()

    def _hold(self, conditions: Sequence[Expression], inputs: Sequence[Any]) -> bool:
        try:
            return all(fold_expression(each, lambda node: inputs[self._places[node]]) for each in conditions)
        except ArithmeticError:
            return False

    def notes(self) -> Notes:
        notes = [executable.notes() for *_, executable in self._made]
        reasons = [*self.eager_kernels, *(why for each in notes for why in each.eager_kernels)]
        return Notes(reasons, sum(each.shared_blocks for each in notes))
