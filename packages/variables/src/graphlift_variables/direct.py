"""A tracer that needs no interpreter: its user makes the calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphlift_effects import Emitter
from graphlift_guards import Check
from graphlift_sources import Local
from graphlift_variables.core.breaks import UNMODELLED, Unsupported
from graphlift_variables.core.rulebook import PYTHON, Rules
from graphlift_variables.core.variable import Call, Variable
from graphlift_variables.heap import Heap
from graphlift_variables.semantics.calls import call


class DirectTracer(Heap):
    """Traces whatever a rule or folding covers. A call that needs Python code raises `Unsupported`."""

    def __init__(self, rules: Rules = PYTHON) -> None:
        super().__init__(rules)
        self._count = 0

    def argument(self, name: str, value: object) -> Variable:
        """The variable for the next of the values that the check will be given."""
        self._count += 1
        return self.load(Local(self._count - 1, name), value)

    def call(self, function: object, /, *args: object, **kwargs: object) -> Variable:
        """The callable and the arguments are variables or constants. Nothing real is changed."""
        self.steps += 1
        callee = function if isinstance(function, Variable) else self.wrap(function)
        keywords = {name: self.adopt(value) for name, value in kwargs.items()}
        outcome = call(self, callee, [*map(self.adopt, args)], keywords)
        if isinstance(outcome, Call):
            raise Unsupported(UNMODELLED, "a call of Python code needs an interpreter")
        return outcome

    def finish(self, result: Variable) -> tuple[Check, Callable[[Any], Any]]:
        """The guards, and a function of what they read that replays the writes and returns `result`."""
        out = Emitter()
        self.journal.replay(out)
        replay = out.function("replay", out.value(result))
        return Check(self.guards(), out.reads), replay
