"""The doors to the machine: one for rules, and one for the handlers of instructions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from types import CodeType
from typing import Any, Protocol, Self

from graphlift_guards import Guard
from graphlift_interpreter.runtime.dynamism import Expectations
from graphlift_interpreter.tracing.frames import Frame, Scope
from graphlift_interpreter.tracing.preconditions import Precondition
from graphlift_variables import Tracer, Variable


class Frames(Tracer, Protocol):
    """A tracer that runs Python code."""

    frames: list[Frame]
    frame: Frame
    known: dict[int, Any]
    """The variable of each real mutable object, by its id."""

    @property
    def recorded(self) -> int:
        """How many array operations there are so far."""

    def user_frames(self) -> list[Frame]:
        """Those that are not polyfills, outermost first."""

    def scope(self, namespace: dict[str, Any]) -> Scope: ...

    def call_sealed(self, function: Variable, *args: Variable) -> Variable:
        """An atomic call that leaves all as it was, except the objects that it makes itself."""


class FrameTracer(Frames, Protocol):
    """What a rule may ask of the interpreter, beyond what any `Tracer` offers."""

    arguments: Sequence[object]
    """The real values of the point, which sources are read from."""
    expectations: Expectations
    remembered: dict[object, Any]
    """What a rule must not work out twice, though the segment may be traced more than once."""
    receivers: frozenset[int]
    """The ids of the streams and handlers that were in place when the function was entered."""

    preconditions: list[Precondition]

    @property
    def runs_once(self) -> bool:
        """Whether this segment belongs to a first call, which does something that later ones do not."""

    def settle_for(self, value: Variable) -> Any:
        """`value.constant()`, but a number that keeps changing is a break, and not ever more variants."""

    def call_path(self) -> tuple[int, ...]:
        """A number for each call and loop iteration under way, outermost first. None is used twice."""

    def could_notice_failure(self) -> bool:
        """Whether an exception now would run a handler, or follow an effect that is yet to be replayed."""

    def expected_truth(self) -> bool | None:
        """If this instruction is a branch of which one side only raises, the value that takes the other."""

    def before_reading(self) -> None:
        """Called before the data of an array decide something. A long loop that does so is not unrolled."""

    def keep_out_of_graphs(self, code: CodeType) -> None:
        """From now on, the array operations that `code` itself performs are breaks."""

    def freeze(self, array: Variable) -> Variable | None:
        """What the domain gives for an array that is to be shown after the graph."""

    def apart(self) -> Self:
        """Another trace from the same point, for trying a call out. The caller releases it."""

    def running_early(self, trial: Tracer) -> AbstractContextManager[object] | None:
        """As the domain's."""

    def guards(self) -> list[Guard]: ...

    def release(self) -> None: ...


class Executor(Frames, Protocol):
    """What the handler of an instruction may ask of the machine."""

    def invoke(
        self, function: Variable, args: Sequence[Variable], kwargs: Mapping[str, Variable]
    ) -> None: ...

    def leave(self) -> object: ...

    def return_(self, value: Variable) -> None: ...

    def unwind(self, raised: Variable, *, has_entry: bool = False) -> None: ...

    def loop_back(self, frame: Frame, header: int) -> None: ...

    def handled_inside(self) -> Variable | None: ...
