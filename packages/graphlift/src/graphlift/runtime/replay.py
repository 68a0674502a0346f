"""Runs a piece again with eager kernels, for a backward pass that its compiled kernels cannot serve."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.autograd.graph import GradientEdge

from graphlift.compat import autograd, fakes, names
from graphlift.ir.export import on_demand
from graphlift.ir.graph import Input
from graphlift.ir.memory import Memory
from graphlift.ir.pieces import Piece
from graphlift.runtime import generators
from graphlift.runtime.stages import Edge, edge_of, find_stages
from graphlift.runtime.wiring import Wiring


class Eagerly:
    """A piece as it is."""

    def __init__(self, piece: Piece) -> None:
        self.piece, self._run = piece, on_demand(piece.graph)
        is_random = any(node.effects.is_random for node in piece.graph.nodes)
        self.random_devices = piece.devices() if is_random else set()

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        modes = self.piece.graph.modes
        with modes.applied():
            return self._run(*inputs)  # type: ignore[no-any-return]

    @functools.cached_property
    def written(self) -> set[int]:
        graph = self.piece.graph
        root = Memory(graph).root
        written = {root[each] for node in graph.nodes for each in node.written}
        return {
            position for position, node in enumerate(graph.inputs) if type(node) is Input and node in written
        }

    @functools.cached_property
    def differentiated(self) -> list[int]:
        """The inputs whose values can have a bearing on a gradient."""
        graph = self.piece.graph
        root = Memory(graph).root
        needed = {root[node] for node in itertools.compress(graph.outputs, self.piece.gradients)}
        for node in reversed(graph.nodes):
            if node.effects.is_random or any(root[each] in needed for each in (node, *node.written)):
                needed.update(root[each] for each in node.operands())
        return [position for position, node in enumerate(graph.inputs) if node in needed]


class Replay:
    """What one call of a piece began with."""

    __slots__ = ("counts", "generators", "inputs", "strides", "watched")

    def __init__(
        self,
        inputs: list[Any],
        watched: Sequence[torch.Tensor],
        states: generators.States,
        strides: Mapping[int, Sequence[int]],
    ) -> None:
        """`strides` are those of the inputs that copies stand for."""
        self.inputs, self.watched, self.generators, self.strides = inputs, watched, states, strides
        self.counts = [*map(names.write_count, watched)]

    def has_changed(self, eagerly: Eagerly) -> bool:
        """Whether autograd has counted a write to an input that bears on a gradient."""
        counts = zip(self.watched, self.counts, strict=True)
        changed = {id(tensor) for tensor, count in counts if names.write_count(tensor) != count}
        return bool(changed) and any(id(self.inputs[at]) in changed for at in eagerly.differentiated)

    def gradients(
        self,
        eagerly: Eagerly,
        wiring: Wiring,
        stage: int,
        grads: Sequence[Any],
        why: str,
        originals: Mapping[int, Edge],
    ) -> Sequence[torch.Tensor | None]:
        """`originals` are the edges that the program's own results have, by the numbers of their values."""
        inputs = list(self.inputs)
        with torch.enable_grad():
            for position in eagerly.written:
                inputs[position] = inputs[position].clone()
        edges = [*map(edge_of, inputs)]
        is_matched = len(wiring.stages) > 1  # Its stages must then be those that were compiled.
        as_traced = autograd.AsWhenTraced() if is_matched else contextlib.nullcontext()  # type: ignore[no-untyped-call]
        with generators.rewound(self.generators), fakes.unheard(), as_traced:
            outputs = eagerly(inputs)
        stages = find_stages(edges, [*map(edge_of, outputs)], eagerly.piece.gradients)
        values = dict(enumerate([*edges, *map(edge_of, outputs)]))
        if [len(each.ports) for each in stages] != [len(each.ports) for each in wiring.stages]:
            raise RuntimeError(
                f"graphlift cannot make this backward pass, because {why}; use backend='eager'"
            )
        for found, wired in zip(stages, wiring.stages, strict=True):
            values.update(zip([port.value for port in wired.ports], found.ports, strict=True))
        results = autograd.outside_this_pass(lambda: stages[stage].propagate(grads))
        for number, original in originals.items():
            if len(inputs) <= number < len(inputs) + len(outputs) and (copy := values[number]) is not None:
                copy[0].register_prehook(functools.partial(_through_hooks, original, copy[1]))
        arrived = dict(zip(stages[stage].sources, results, strict=True))
        return [arrived.get(values[source]) for source in wiring.stages[stage].sources]  # type: ignore[arg-type]


def _through_hooks(original: Edge, position: int, grads: Sequence[Any]) -> tuple[Any, ...]:
    """A higher derivative flows through the copy of a result. The hooks of the result itself must see it."""
    passed = list(grads)
    if passed[position] is not None and autograd.is_alive(original[0]):
        edge = GradientEdge(*original)
        keeps = torch.is_grad_enabled()
        (passed[position],) = torch.autograd.grad([edge], [edge], [passed[position]], create_graph=keeps)
    return tuple(passed)
