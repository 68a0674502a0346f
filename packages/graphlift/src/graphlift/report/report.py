"""What `explain` returns."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from graphlift.report import text
from graphlift.report.records import Record
from graphlift_interpreter.extend import Location, Stack, library_line, users_line
from graphlift_variables import Reason


@dataclass(frozen=True, repr=False)
class Report(Record):
    """What had happened to a compiled function when `explain` was called. Print it to read it."""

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
