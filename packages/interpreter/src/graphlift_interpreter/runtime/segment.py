"""A segment is plain data: guards, the sources that it reads, and the text of the function that it runs."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphlift_effects import define
from graphlift_guards import Check
from graphlift_interpreter.diagnostics.events import Break
from graphlift_interpreter.diagnostics.locations import Stack
from graphlift_interpreter.domain import GraphCall
from graphlift_interpreter.runtime.trampoline import Go


@dataclass(eq=False)
class Segment:
    name: str
    text: str
    namespace: dict[str, Any]
    check: Check
    graph: GraphCall | None = None
    exit: Go | None = None
    """What it hands over to, unless it ends the call."""
    cause: Break | None = None
    """The break that ends it."""
    locks: tuple[slice, slice] | None = None
    """Where among the reads the locks that it holds are, and where the point's values are."""
    process_bound: str | None = None
    """Why it is valid in this process only, if so."""
    seconds: float = field(default=0.0, compare=False)
    sites: Sequence[Stack] = ()
    """Where each array operation was, if its cache asked for that."""

    def bind_graph(self, values: Sequence[object]) -> None:
        if self.graph is not None:
            bound, conditions = self.graph.bind(values)
            self.namespace[self.graph.name] = bound
            if conditions:
                self.check = Check([*self.check.guards, *conditions], self.check.reads)

    def function(self, retry: Callable[[Any], Any], natively: Callable[[Any], Any]) -> Callable[..., Any]:
        """What to call with the reads of `check`. The two callbacks take the point's values."""
        body = define(self.name, self.text, self.namespace)
        if self.locks is None:
            return body
        check, (locks, values) = self.check, self.locks

        def locked(*reads: Any) -> Any:
            first, *others = reads[locks]
            with first, contextlib.ExitStack() as held:
                for lock in others:  # The program may never hold both, so waiting here could deadlock.
                    if not lock.acquire(blocking=False):
                        instead = natively
                        break
                    held.callback(lock.release)
                else:
                    fresh = check(reads[values])  # Another thread may have changed what the locks protect.
                    if fresh is not None:
                        return body(*fresh)
                    instead = retry
            return instead(reads[values])

        return locked


def has_room(frames: int) -> bool:
    """Whether calls nested this much deeper would stay within the recursion limit."""
    try:
        sys._getframe(max(sys.getrecursionlimit() - frames, 0))
    except ValueError:
        return True
    return False
