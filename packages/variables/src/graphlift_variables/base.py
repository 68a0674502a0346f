"""Variables stand for objects while code is traced. There is one for each real mutable object.

A variable with a source existed before the segment began; one without is new, and is rebuilt if it escapes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Protocol

from graphlift_effects import Emitter, Journal
from graphlift_guards import Guard, Is, IsNot, TypeIs
from graphlift_sources import Source
from graphlift_variables.errors import UNKNOWN_VALUE, Unsupported
from graphlift_variables.primitives import Marker

SCALARS = frozenset({int, float, complex, str, bytes, bool})
NO_KEYWORDS: Mapping[str, Variable] = MappingProxyType({})


class Variable:
    __slots__ = ()

    kind: type
    """The object's class. Reading it from an unread value guards it."""
    source: Source | None = None
    is_array = False
    """Whether a plug-in records operations on it in a graph."""
    hashes_by_identity = False
    """Whether a plug-in vouches that it is a key by identity, whatever its `__hash__` and `__eq__` say."""
    runs_in_frame = False
    """Whether a call of it is the interpreter's to make."""

    def force(self) -> Variable:
        """The variable that knows the value, with the guards that this takes."""
        return self

    def peek(self) -> Variable:
        """What is known so far, with no new guard."""
        return self

    def is_constant(self, depth: int = 0) -> bool:
        """Whether `constant` works. Mutable containers count, as copies, down to `depth` levels."""
        return False

    def constant(self) -> Any:
        raise Unsupported(UNKNOWN_VALUE, f"the value of this {self.kind.__name__} is not known in advance")

    def is_singleton(self, singleton: object) -> bool:
        return False

    def operate(self, function: Callable[..., Any], operands: Sequence[Variable]) -> Outcome | None:
        """A plug-in's answer to an operator that has this among its operands, or None for Python's."""
        return None

    def read_field(self, descriptor: Any) -> Outcome | None:
        """A plug-in's answer to a C getter, or None for Python's."""
        return None

    def write_field(self, descriptor: Any, value: Variable | None) -> Outcome | None:
        return None

    def proceed(self, default: Variable | None) -> Outcome | None:
        """`next(self, default)`, for an iterator that runs in a frame."""
        return None

    def create(self, out: Emitter) -> str:
        raise NotImplementedError

    def fill(self, out: Emitter, name: str) -> None:
        """Most variables are complete once created."""


class Constant(Variable):
    """An immutable value, or a C object that is pinned by identity."""

    __slots__ = ("kind", "source", "value")

    def __init__(self, value: Any, source: Source | None = None) -> None:
        self.value, self.kind, self.source = value, type(value), source

    def is_constant(self, depth: int = 0) -> bool:
        return True

    def constant(self) -> Any:
        return self.value

    def is_singleton(self, singleton: object) -> bool:
        return self.value is singleton

    def create(self, out: Emitter) -> str:
        return out.constant(self.value) if self.source is None else out.read(self.source)


NONE, TRUE, FALSE = Constant(None), Constant(True), Constant(False)
NOT_IMPLEMENTED = Constant(NotImplemented)
ABSENT, FINISHED = Constant(Marker.MISSING), Constant(Marker.EXHAUSTED)


def boolean(value: object) -> Constant:
    return TRUE if value else FALSE


class Lazy(Variable):
    """A value that has been read but not inspected. Passing it along costs no guard."""

    __slots__ = ("resolved", "source", "tracer", "value")
    source: Source

    def __init__(self, tracer: Tracer, source: Source, value: object) -> None:
        self.tracer, self.source, self.value = tracer, source, value
        self.resolved: Variable | None = None

    @property
    def kind(self) -> type:  # type: ignore[override]
        if self.resolved is None and type(self.value) in SCALARS:
            self.tracer.require(TypeIs(self.source, type(self.value)))
            return type(self.value)
        return self.force().kind

    def force(self) -> Variable:
        resolved = self.resolved
        if resolved is None:
            resolved = self.resolved = self.tracer.resolve(self.source, self.value)
        return resolved

    def peek(self) -> Variable:
        return self.resolved or self

    def is_constant(self, depth: int = 0) -> bool:
        return self.force().is_constant(depth)

    def constant(self) -> Any:
        return self.force().constant()

    def is_singleton(self, singleton: object) -> bool:
        same = self.value is singleton
        if self.resolved is None:
            self.tracer.require((Is if same else IsNot)(self.source, singleton))
        return same

    def create(self, out: Emitter) -> str:
        return out.read(self.source)


class Call:
    """An outcome that says: the result of this call is my result."""

    __slots__ = ("args", "function", "kwargs")

    def __init__(
        self, function: Variable, args: Sequence[Variable], kwargs: Mapping[str, Variable] = NO_KEYWORDS
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs


Outcome = Variable | Call


class Raised(Exception):
    """The traced program raised `exception`."""

    def __init__(self, exception: Variable) -> None:
        self.exception = exception


class Tracer(Protocol):
    """What variables and rules may ask of whoever is tracing."""

    journal: Journal
    steps: int
    """How many instructions have been traced."""
    rules: Any
    """The `Rules` in force."""
    recorder: Any
    """The plug-in's record of array operations."""
    state: dict[object, Any]
    """Where a rule keeps what it must remember during one trace, under a key of its own."""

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
