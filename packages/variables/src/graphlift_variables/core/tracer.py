"""The door from variables and rules to whoever is tracing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from graphlift_effects import Journal
from graphlift_guards import Guard
from graphlift_sources import Source
from graphlift_variables.core.variable import Outcome, Raised, Variable


class RuleSet(Protocol):
    """What a trace reads of the `Rules` in force."""

    @property
    def values(self) -> set[type]: ...

    @property
    def readable(self) -> set[type]: ...

    pure: dict[int, object]

    def rule_for(self, function: object) -> Callable[..., Outcome | None] | None: ...


class Tracer(Protocol):
    """What variables and rules may ask of whoever is tracing."""

    journal: Journal
    steps: int
    """How many instructions have been traced."""
    recorder: Any
    """The plug-in's record of array operations. A plug-in narrows this in a protocol of its own."""
    state: dict[object, Any]
    """Where a rule keeps what it must remember during one trace, under a key of its own."""

    @property
    def rules(self) -> RuleSet: ...

    def require(self, guard: Guard, /) -> None: ...

    def load(self, source: Source, value: object) -> Variable:
        """The value found at `source`, unguarded until it is inspected."""

    def resolve(self, source: Source, value: object) -> Variable:
        """The one variable for the value found at `source`, guarded."""

    def pin(self, source: Source, value: object) -> Variable:
        """As `resolve`, but guarded by identity, so that what it holds is read without going by `source`."""

    def wrap(self, value: object) -> Variable:
        """A value that is the same object on every call."""

    def adopt(self, value: object) -> Variable:
        """A value that was just computed from constants: its mutable parts are new on every call."""

    def new_dict(self) -> Any: ...

    def lookup(self, cls: type, name: str) -> Variable | None:
        """The entry for `name` along the MRO of `cls`."""

    def mro(self, cls: type) -> tuple[type, ...]: ...

    def class_entry(self, cls: type, name: str) -> Variable | None:
        """The entry for `name` in the namespace of `cls` itself."""

    def class_changed(self, cls: Any) -> None:
        """Tell lookups that this class variable is new, or has been written to."""

    def error(self, cls: type[BaseException], *args: object) -> Raised:
        """A built-in exception to raise in the traced program. Arguments may be variables."""

    def natively(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The result of a real call; if it raises, so does the traced program."""

    def write(self, function: Callable[..., object], target: Variable, *args: Variable) -> None:
        """Replay `function(target, *args)` after the graph, if the target existed before."""

    def borrows(self, table: Any, key: object) -> bool:
        """Whether this entry of a dict is being set only for the time of a call that may have no effects."""

    def before_writing(self, target: Variable) -> None:
        """Called in place of `write` for a new object. It breaks the graph where effects are not allowed."""

    def is_written(self, variable: Variable) -> bool: ...

    def tell_apart(self, variable: Variable) -> None:
        """The trace depends on this being no other object than the one it is now."""

    def before_fixing(self, sources: Sequence[Source], *, is_hopeless: bool = False) -> None:
        """Called before a varying number is guarded by value; it may break the graph instead.

        `is_hopeless` says that the value is unlikely to come again.
        """

    def before_recording(self) -> None:
        """A recorder calls this before each operation. It breaks the graph where capture is disabled."""

    def varies(self, source: Source, value: object) -> bool:
        """Whether the value at `source` should be expected to differ on the next call."""

    def limit_to_process(self, why: str) -> None:
        """The trace used something that another process would see differently, such as a hash."""

    def handled_exception(self) -> Variable:
        """What `sys.exception()` gives in the traced program."""

    def module_name(self) -> Variable:
        """The `__name__` in the globals of the code being traced."""

    def call_atomic(self, function: Variable, *args: Variable) -> Variable:
        """Trace a call to its end. A break inside it becomes a break at the current instruction."""
