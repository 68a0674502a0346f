"""A report as plain data."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from torch import fx

from graphlift.report import text
from graphlift_interpreter.history import Break, Recompile
from graphlift_interpreter.places import Location, Stack, library_line, users_line
from graphlift_variables import Reason


@dataclass(frozen=True)
class CountedBreak(Break):
    count: int
    """How often the program has passed it."""
    seconds: float
    """What it took to capture and compile the segments that resume after it."""


@dataclass(frozen=True)
class CountedRecompile(Recompile):
    count: int
    """How many segments were captured again for this cause. `seconds` is their total."""


@dataclass(frozen=True, repr=False)
class Report:
    """What had happened to a compiled function when `explain` was called. Print it to read it."""

    name: str
    calls: int
    graphs: list[fx.GraphModule]
    breaks: list[CountedBreak]
    recompiles: list[CountedRecompile]
    captures: int
    """How many segments were traced in this process."""
    loads: int
    """How many segments were loaded from the disk cache instead."""
    not_stored: list[str]
    """Why the next process will have to trace again."""
    warnings: list[str]
    """Each fall-back to eager execution, other than a graph break."""
    capture_seconds: float
    backend_seconds: float

    @property
    def operations(self) -> list[int]:
        """How many each graph has, with those of the graphs inside it."""
        parts: list[Any] = [graph.modules() for graph in self.graphs]
        return [sum(n.op.startswith("call_") for part in each for n in part.graph.nodes) for each in parts]

    def __repr__(self) -> str:
        return text.render(self)

    def to_dict(self) -> dict[str, Any]:
        """The report in the types of JSON."""
        return {
            **vars(self),
            "graphs": [
                {"operations": size, "code": graph.code.strip()}
                for graph, size in zip(self.graphs, self.operations, strict=True)
            ],
            "breaks": [
                {**_entry(each.reason, each.detail, each.stack), "count": each.count, "seconds": each.seconds}
                for each in self.breaks
            ],
            "recompiles": [
                _entry(each.reason, each.cause, each.stack)
                | {"count": each.count, "seconds": each.seconds, "call": each.call}
                for each in self.recompiles
            ],
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)


def _entry(reason: Reason, cause: str, stack: Stack) -> dict[str, Any]:
    return {
        "code": reason.code,
        "cause": cause,
        "advice": reason.advice,
        "user": _place(users_line(stack)),
        "library": _place(library_line(stack)),
        "stack": [*map(_place, stack)],
    }


def _place(location: Location | None) -> dict[str, Any] | None:
    return None if location is None else location._asdict()
