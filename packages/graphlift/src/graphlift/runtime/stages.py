"""Divides the autograd graph of one run of a piece into stages, each of which becomes one node.

Two of autograd's nodes are in one stage if the same results of the piece lead to both, with no result that
the program can look at in between. A backward pass from any result then reaches, frees and skips just what it
would in eager.
"""

from __future__ import annotations

import collections
import graphlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge

from graphlift.compat import autograd
from graphlift.ir.pieces import Gradient

Edge = tuple[Any, int]
"""A node of autograd, and which of its gradients is meant."""
SPENT = "Trying to backward through the graph a second time"
MODIFIED = "one of the variables needed for gradient computation has been modified by an inplace operation"
"""How autograd's two errors begin."""


@dataclass(eq=False)
class Stage:
    groups: frozenset[int]
    """Those of the results that lead to it. They name it in any run; its place among the stages may vary."""
    nodes: list[Any] = field(default_factory=list)
    """In the order that they run."""
    ports: dict[Edge, None] = field(default_factory=dict)
    """Where gradients come in."""
    sources: dict[Edge, None] = field(default_factory=dict)
    """Where they go: to inputs of the piece, and to the ports of other stages."""

    def reach(self) -> dict[Any, int]:
        """For each node, a bit for each source that it leads to."""
        bits, reach = {source: 1 << at for at, source in enumerate(self.sources)}, dict[Any, int]()
        for node in reversed(self.nodes):
            reach[node] = 0
            for edge in node.next_functions:
                reach[node] |= bits.get(edge) or reach.get(edge[0], 0)
        return reach

    def _run_for(self, wanted: Collection[Edge | None]) -> list[Any]:
        """A pass that ends at a port, as `backward(inputs=[result])` does, still runs the node there."""
        mask = sum(1 << at for at, source in enumerate(self.sources) if source in wanted)
        chosen = {node for node, bits in self.reach().items() if bits & mask}
        chosen = chosen or {node for node, _ in self.ports}
        return [node for node in self.nodes if node in chosen]

    def propagate(
        self, grads: Sequence[torch.Tensor | None], wanted: Collection[Edge | None] | None = None
    ) -> list[torch.Tensor | None]:
        """From a gradient for each port to one for each `wanted` source, as autograd's engine does it."""
        arrived = {port: grad for port, grad in zip(self.ports, grads, strict=True) if grad is not None}
        for node in self.nodes if wanted is None else self._run_for(wanted):
            taken = [
                arrived.pop((node, number), None) for number in range(len(autograd.gradient_forms(node)))
            ]
            if all(each is None for each in taken):
                continue
            for edge, grad in zip(node.next_functions, autograd.call_node(node, taken), strict=True):
                if grad is not None and edge[0] is not None:
                    grad = _fitted(grad, autograd.gradient_forms(edge[0])[edge[1]])
                    arrived[edge] = arrived[edge] + grad if edge in arrived else grad
        return [arrived.get(source) for source in self.sources]


def _fitted(grad: torch.Tensor, form: Any) -> torch.Tensor:
    if grad.layout is torch.strided:
        grad = grad.sum_to_size(form.shape)
    return grad if grad.dtype is form.dtype else grad.to(form.dtype)


def edge_of(value: Any) -> Edge | None:
    if not isinstance(value, torch.Tensor) or not value.requires_grad or value.is_inference():
        return None
    try:
        return get_gradient_edge(value)[:2]
    except AssertionError:  # A view made with grad mode off requires a gradient, but leads nowhere.
        return None


def find_stages(
    inputs: Sequence[Edge | None], outputs: Sequence[Edge | None], gradients: Sequence[Gradient | None]
) -> list[Stage]:
    """Each comes after those that it passes gradients to."""
    ends = set(filter(None, inputs))
    starts = {edge: gradient for edge, gradient in zip(outputs, gradients, strict=True) if edge and gradient}
    owners: dict[Any, frozenset[int]] = collections.defaultdict(frozenset)
    for (node, _), gradient in starts.items():
        owners[node] |= {gradient.group}
    nodes = _in_running_order([node for node, _ in starts], ends)
    for node in nodes:
        for edge in _edges(node, ends):
            if edge not in starts or not starts[edge].is_cut:
                owners[edge[0]] |= owners[node]
    stages = {groups: Stage(groups) for groups in map(owners.__getitem__, nodes)}
    for node in nodes:
        stages[owners[node]].nodes.append(node)
    for edge in starts:
        stages[owners[edge[0]]].ports[edge] = None
    feeds: dict[Stage, dict[Stage, None]] = {stage: {} for stage in stages.values()}
    for node in nodes:
        stage = stages[owners[node]]
        stage.sources.update((edge, None) for edge in node.next_functions if edge in ends)
        for edge in _edges(node, ends):
            if (earlier := stages[owners[edge[0]]]) is not stage:
                stage.sources[edge] = earlier.ports[edge] = feeds[stage][earlier] = None
    for stage in stages.values():
        hidden = [edge for edge in stage.ports if edge not in starts]
        for edge in sorted(hidden, key=lambda edge: (autograd.order_of(edge[0]), edge[1])):
            stage.ports[edge] = stage.ports.pop(edge)
    return list(graphlib.TopologicalSorter(feeds).static_order())


def _edges(node: Any, ends: set[Edge]) -> list[Edge]:
    """A leaf that is no input was made inside the piece, and nothing can read its gradient."""
    edges = (edge for edge in node.next_functions if edge[0] is not None and edge not in ends)
    return [edge for edge in edges if not hasattr(edge[0], "variable")]


def _in_running_order(roots: Sequence[Any], ends: set[Edge]) -> list[Any]:
    following: dict[Any, list[Any]] = {}
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in following:
            following[node] = [each for each, _ in _edges(node, ends)]
            pending += following[node]
    waiting = collections.Counter(each for nodes in following.values() for each in nodes)
    ready, order = [node for node in following if not waiting[node]], []
    while ready:
        ready.sort(key=autograd.order_of)
        order.append(ready.pop())
        for each in following[order[-1]]:
            waiting[each] -= 1
            if not waiting[each]:
                ready.append(each)
    return order
