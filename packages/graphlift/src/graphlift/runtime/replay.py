"""Runs a piece again with eager kernels, for a backward pass that its compiled kernels cannot serve."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from graphlift.compat import autograd, fakes, names
from graphlift.ir.export import on_demand
from graphlift.ir.graph import Input
from graphlift.ir.memory import Memory
from graphlift.ir.pieces import Piece
from graphlift.runtime import generators
from graphlift.runtime.grafting import by_edge, grafted
from graphlift.runtime.stages import edge_of, find_stages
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
        """`strides` are those of the inputs that copies, or what hooks give back, stand for."""
        self.inputs, self.watched, self.generators, self.strides = inputs, watched, states, strides
        self.counts = [*map(names.write_count, watched)]

    def changed(self) -> set[int]:
        """The inputs to which autograd has counted a write since."""
        counts = zip(self.watched, self.counts, strict=True)
        changed = {id(tensor) for tensor, count in counts if names.write_count(tensor) != count}
        return {at for at, each in enumerate(self.inputs if changed else ()) if id(each) in changed}

    def gradients(
        self,
        eagerly: Eagerly,
        wiring: Wiring,
        stage: int,
        grads: Sequence[Any],
        needed: Sequence[bool | None],
        originals: Mapping[int, torch.Tensor],
    ) -> Sequence[torch.Tensor | None]:
        """`originals` have the histories of the program's own results, by the numbers of their values."""
        inputs = list(self.inputs)
        with torch.enable_grad():
            for position in eagerly.written:
                inputs[position] = inputs[position].clone()
        edges, ends = [*map(edge_of, inputs)], by_edge([*inputs, *grads]) if originals else {}
        is_matched = len(wiring.stages) > 1  # Its stages must then be those that were compiled.
        as_traced = autograd.AsWhenTraced() if is_matched else contextlib.nullcontext()  # type: ignore[no-untyped-call]
        with generators.rewound(self.generators), fakes.unheard(), as_traced:
            outputs = eagerly(inputs)
        found = find_stages(edges, [*map(edge_of, outputs)], eagerly.piece.gradients)
        stages = {each.groups: each for each in found}
        values: dict[int, Any] = dict(enumerate([*edges, *map(edge_of, outputs)]))
        if {each.groups: len(each.ports) for each in found} != {
            each.groups: len(each.ports) for each in wiring.stages
        }:
            raise RuntimeError("graphlift cannot make this backward pass; use backend='eager'")
        for wired in wiring.stages:
            values.update(zip([port.value for port in wired.ports], stages[wired.groups].ports, strict=True))
        own = stages[wiring.stages[stage].groups]
        sources = [values[source] for source in wiring.stages[stage].sources]
        wanted = set(itertools.compress(sources, needed))
        results = autograd.outside_this_pass(lambda: own.propagate(grads, wanted))
        arrived = dict(zip(own.sources, results, strict=True))
        results = [arrived.get(source) if source in wanted else None for source in sources]
        if not originals:
            return results
        return grafted(results, ends, {values[number]: each for number, each in originals.items()})
