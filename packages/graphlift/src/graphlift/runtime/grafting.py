"""Joins the gradients of a piece that was run again to the history of its first run.

A higher derivative must pass through the results that the program holds, and not through their copies:
there its hooks see it, and `autograd.grad` can stop. Python cannot move an edge of autograd's graph, so the
nodes of the second run are put inside new ones, which have the right edges.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from graphlift.compat import autograd
from graphlift.ir.pieces import Gradient
from graphlift.runtime.stages import SPENT, Edge, Stage, edge_of, find_stages

Grads = Sequence[torch.Tensor | None]


def by_edge(values: Iterable[Any]) -> dict[Edge, torch.Tensor]:
    return {edge: value for value in values if (edge := edge_of(value))}


def grafted(results: Grads, ends: Mapping[Edge, torch.Tensor], moved: Mapping[Edge, torch.Tensor]) -> Grads:
    """`results`, whose histories lead to `ends`, with what led to an edge in `moved` led to its tensor."""
    places = {**ends, **moved}
    made = {edge: each for edge, each in by_edge(results).items() if edge not in places}
    gradients = [Gradient(group, False) for group in range(len(made))]
    stages = find_stages([*places], [*made], gradients)
    if all(moved.keys().isdisjoint(stage.sources) for stage in stages):
        return results
    joined = dict(places)
    for stage in stages:
        ports = _Enclosed.apply((stage, made, ends, moved), *map(joined.__getitem__, stage.sources))  # type: ignore[no-untyped-call]
        joined.update(zip(stage.ports, ports, strict=True))
    return [joined[edge] if (edge := edge_of(each)) in made else each for each in results]


def _port(edge: Edge, made: Mapping[Edge, torch.Tensor]) -> torch.Tensor:
    if edge in made:
        return made[edge].detach()
    form = autograd.gradient_forms(edge[0])[edge[1]]
    return autograd.hollow(form.shape, form.dtype, form.device)


class _Enclosed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inside: tuple[Stage, Any, Any, Any], *sources: Any) -> Any:
        ctx.inside, ctx.materialize_grads = inside, False
        return tuple(_port(edge, inside[1]) for edge in inside[0].ports)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if ctx.inside is None:
            raise RuntimeError(SPENT)
        (stage, _, ends, moved), needed = ctx.inside, autograd.gradients_needed(ctx)
        wanted = set(itertools.compress(stage.sources, needed))
        results = autograd.outside_this_pass(lambda: stage.propagate(grads, wanted))
        if not (autograd.backward_keeps_graph() or False in needed or autograd.can_run_again(stage.nodes)):
            ctx.inside = None
        return None, *(grafted(results, ends | by_edge(grads), moved) if torch.is_grad_enabled() else results)
