"""A report as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from torch import fx

from graphlift_interpreter.extend import Break, Recompile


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
class Record:
    """What had happened to a compiled function."""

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
    eager_kernels: list[str] = field(default_factory=list)
    """Why parts of graphs have run without the compiler: each reason once."""
    shared_blocks: int = 0
    """How many repeated blocks run the code that was compiled for another."""

    @property
    def operations(self) -> list[int]:
        """How many each graph has, with those of the graphs inside it."""
        parts: list[Any] = [graph.modules() for graph in self.graphs]
        return [sum(n.op.startswith("call_") for part in each for n in part.graph.nodes) for each in parts]
