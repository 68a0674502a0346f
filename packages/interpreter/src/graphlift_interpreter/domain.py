"""What an array library supplies to have its operations captured."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

from graphlift_effects import Emitter
from graphlift_guards import Guard
from graphlift_interpreter.diagnostics.events import Break, Recompile
from graphlift_interpreter.rulebook import RULES
from graphlift_variables import Rules, Tracer, Variable


class Recorder(Protocol):
    """The array operations of one trace. Its array variables emit themselves as results of the graph."""

    size: int
    """How many operations there are so far."""

    def begin(self, out: Emitter) -> None:
        """Called before variables are emitted. If that fails, it is called again with another emitter."""

    def finish(self, out: Emitter, rerun: str) -> Sequence[str]:
        """Compile the graph, and give the lines that call it. They run before anything else is done.

        `rerun` is an expression. Returning it runs the whole segment again, natively.
        """

    def guards(self) -> Sequence[Guard]:
        """Whatever conditions it has not already given to the tracer."""


class GraphCall(Protocol):
    """The graph of a segment, which the segment's text calls by `name`."""

    @property
    def name(self) -> str: ...

    def bind(self, values: Sequence[object]) -> tuple[object, Sequence[Guard]]:
        """What `name` stands for, and the conditions that this holds under, given the point's values.

        It is called after tracing, and other threads may trace meanwhile.
        """


class GraphRecorder(Recorder):
    """A recorder whose graph is compiled after tracing, so that other threads need not wait for that."""

    graph_call: GraphCall | None = None
    """Set by `finish`, whose lines call it."""


class Policy(NamedTuple):
    """What the program has said about capture, at the moment when another segment is needed."""

    captures: bool = True
    """If not, the call runs natively."""
    limit: int | None = None
    """The most segments at any one point, in place of the usual limits."""
    capture_error: type[Exception] | None = None
    recompile_error: type[Exception] | None = None
    limit_error: type[Exception] | None = None
    """What to raise in place of any capture, of a recompile, and of giving up at the limit."""
    refuses_breaks: bool = False


class Domain:
    """Plain Python, with no arrays. A library subclasses this, and adds its rules to a copy of `rules`."""

    rules: Rules = RULES

    def record(self, tracer: Tracer) -> Recorder | None:
        """Called as each trace begins. Raising `Unsupported` runs the frame natively."""
        return None

    def running_early(self, tracer: Tracer, trial: Tracer) -> AbstractContextManager[object] | None:
        """The context for really making, while `tracer` traces, the call that `trial` has just traced.

        None if its array operations could tell that those of `tracer` have not run yet.
        """
        return None if trial.recorder and trial.recorder.size else nullcontext()

    def policy(self) -> Policy:
        return Policy()

    def refuses_break(self, tracer: Tracer) -> bool:
        """Whether the traced code has asked for an error in place of a break here."""
        return False

    def announce(self, event: Break | Recompile, name: str) -> None:
        """Called for each new break and recompile of the compiled function `name`."""

    def is_array(self, value: object) -> bool:
        return False

    def is_weight(self, value: object) -> bool:
        """Whether `value` is an array whose sizes belong to a model, and not to the data of a call."""
        return False

    def freeze(self, array: Variable) -> Variable | None:
        """What gives `array`, as it is now, to a `print` that runs after the graph. None breaks instead."""
        return None

    def may_compute(self, value: object) -> bool:
        """Whether code that can reach `value` is worth tracing across a break."""
        return True
