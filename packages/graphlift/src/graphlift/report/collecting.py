"""Gathers a report from the caches of a compiled function."""

from __future__ import annotations

from dataclasses import dataclass

from torch import fx

from graphlift.api import caches_of
from graphlift_interpreter.history import Break, Recompile


@dataclass(frozen=True)
class Report:
    graphs: list[fx.GraphModule]
    breaks: list[Break]
    recompiles: list[Recompile]
    captures: int


def explain(compiled: object) -> Report:
    """What has happened so far to the result of `graphlift.compile`."""
    caches = caches_of(compiled)
    return Report(
        [graph for cache in caches for graph in cache.settings.domain.compiler.graphs],  # type: ignore[attr-defined]
        [each for cache in caches for each in cache.history.breaks],
        [each for cache in caches for each in cache.history.recompiles],
        sum(cache.history.captures for cache in caches),
    )
