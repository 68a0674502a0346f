"""What has happened to one compiled function, as plain data for reports."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace

from graphlift_guards.extend import Change
from graphlift_interpreter.diagnostics.locations import Stack, describe, library_line, users_line, with_caller
from graphlift_variables import Reason

_IN_LIBRARY = "The limit is graphlift's: it cannot trace this line of a library, so Python runs that line."
_MENDED_BY_CALLER = (
    "backward",
    "first-import",
    "first-use",
    "foreign-mode",
    "nested-graph",
    "raises",
    "tensor-kind",
)
_ONLY_PASS_ON = ("/torch/_tensor.py", "/torch/functional.py", "/torch/nn/functional.py", "/torch/_ops.py")
"""What breaks in these files is the operation that the user wrote."""


@dataclass(frozen=True)
class Break:
    reason: Reason
    detail: str
    stack: Stack
    """The traced frames."""

    @property
    def filename(self) -> str:
        return self.stack[-1].filename if self.stack else ""

    @property
    def line(self) -> int:
        return self.stack[-1].line if self.stack else 0

    @property
    def key(self) -> object:
        """Equal for breaks that a user would call the same."""
        return self.reason.code, users_line(self.stack), self.stack[-1:]

    @property
    def headline(self) -> str:
        return f"{describe(self.stack)}: {self.detail} [{self.reason.code}]"

    @property
    def for_reader(self) -> Reason:
        """The reason, with no advice to edit a line that is a library's."""
        inner = library_line(self.stack)
        is_theirs = inner is not None and not inner.filename.endswith(_ONLY_PASS_ON)
        is_helpless = is_theirs and self.reason.code not in _MENDED_BY_CALLER
        return self.reason._replace(advice=_IN_LIBRARY) if is_helpless else self.reason

    def with_caller(self) -> Break:
        return replace(self, stack=with_caller(self.stack))

    def __str__(self) -> str:
        return f"{self.headline}\n  {self.for_reader.advice}"


class GraphBreakError(RuntimeError):
    """A function that was compiled with `fullgraph=True` cannot be captured whole."""

    def __init__(self, cause: Break | str) -> None:
        self.cause = cause.with_caller() if isinstance(cause, Break) else cause
        super().__init__(str(self.cause))


@dataclass(frozen=True)
class Recompile:
    reason: Reason
    change: Change
    stack: Stack
    seconds: float
    call: int
    """Which call of the function needed it, from 1."""

    @property
    def cause(self) -> str:
        return str(self.change)


@dataclass
class History:
    captures: int = 0
    """How many segments were traced in this process."""
    seconds: float = 0.0
    """How long it took to trace or load them all, compiling included."""
    breaks: list[Break] = field(default_factory=list)
    """Each place and reason once."""
    break_keys: list[object] = field(default_factory=list)
    """The key of each of `breaks`, as it was before its caller was added."""
    recompiles: list[Recompile] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    past_calls: int = 0
    past_runs: Counter[object] = field(default_factory=Counter)
    """How often segments that have been dropped ran: at the entry, and by the key of their break."""
    loads: int = 0
    """How many segments were loaded from a store instead."""
    not_stored: list[str] = field(default_factory=list)
    """Why the next process will have to trace again: each reason once."""

    def note(self, cause: Break) -> Break | None:
        """The break as it is now listed, unless it was already."""
        if cause.key in self.break_keys:
            return None
        self.break_keys.append(cause.key)
        self.breaks.append(cause.with_caller())
        return self.breaks[-1]
