"""Variables stand for objects while code is traced. There is one for each real mutable object.

A variable with a source existed before the segment began; one without is new, and is rebuilt if it escapes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from graphlift_effects import Emitter
from graphlift_sources import Source
from graphlift_variables.core.breaks import UNKNOWN_VALUE, Unsupported
from graphlift_variables.polyfills.primitives import Marker

SCALARS = frozenset({int, float, complex, str, bytes, bool})
NO_KEYWORDS: Mapping[str, Variable] = MappingProxyType({})


class Variable:
    __slots__ = ()

    kind: type
    """The object's class. Reading it from an unread value guards it."""
    source: Source | None = None
    is_array = False
    """Whether a plug-in records operations on it in a graph."""
    is_pending = False
    """Whether its value is known only once the graph has run."""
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
