"""Traces a piece and each stage of its backward pass into one graph, of the operators that eager calls."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from graphlift.backends.lowering.interpreting import Interpreter
from graphlift.compat import autograd, fakes, lowering, symbols
from graphlift.ir.metadata import dense_strides
from graphlift.ir.pieces import Piece
from graphlift.runtime.stages import SPENT, Edge, Stage, edge_of, find_stages
from graphlift.runtime.wiring import Witness


class TracedStage(NamedTuple):
    groups: frozenset[int]
    ports: list[tuple[Edge, torch.Tensor, tuple[int, ...] | None]]
    """Each with its tangent, and the order of that one's dimensions if it is not the usual."""
    sources: list[Edge]
    has_gradient: list[bool]
    reads: set[int]
    """The numbers of the inputs and outputs that it reads."""
    witnesses: tuple[Witness, ...]
    is_reusable: bool
    saves_at_port: bool
    failure: str | None = None

    @property
    def is_spent(self) -> bool:
        return self.failure is not None and self.failure.startswith(SPENT)


class Joint:
    """`module` takes the inputs and then the tangents, and gives the outputs and then the gradients."""

    def __init__(self, piece: Piece, mode: fakes.FakeMode, inputs: Sequence[Any]) -> None:
        self._piece, self._interpreter = piece, Interpreter()
        self.inputs, self.outputs = inputs, list[torch.Tensor]()
        self.edges: list[Edge | None] = []
        """That of each input, and then of each output."""
        self.stages: list[TracedStage] = []
        self.regions = self._interpreter.regions
        self._tangents: list[fx.Node] = []
        self._numbers: dict[int, list[int]] = {}
        """Those of the inputs and outputs, by their storage."""
        self.backward_nodes: set[fx.Node] = set()
        self.module = lowering.trace(mode, self._run, inputs)
        graph = self.module.graph
        first = next(node for node in graph.nodes if node.op != "placeholder")
        for number, tangent in enumerate(self._tangents):
            with graph.inserting_before(first):
                placeholder = graph.placeholder(f"tangents_{number}")
            tangent.replace_all_uses_with(placeholder, propagate_meta=True)
        for tangent in self._tangents:
            graph.erase_node(tangent)

    @property
    def tangents(self) -> list[torch.Tensor]:
        return [tangent for stage in self.stages if not stage.failure for _, tangent, _ in stage.ports]

    def values_read_by(self, nodes: Iterable[fx.Node]) -> set[int]:
        """The numbers of the inputs and outputs whose memory they are given."""
        return self._numbers_of([each.meta.get("val") for node in nodes for each in node.all_input_nodes])

    def _numbers_of(self, values: Sequence[Any]) -> set[int]:
        given = lowering.tensors_in(values)
        return {number for each in given for number in self._numbers.get(fakes.storage_id(each), ())}

    def _run(self, *inputs: Any) -> list[Any]:
        graph, gradients = lowering.graph_being_traced(), self._piece.gradients
        self.edges = [*map(edge_of, inputs)]
        self.outputs = self._interpreter.run(self._piece.graph, inputs)
        self.edges += [
            edge_of(each) if wanted else None for each, wanted in zip(self.outputs, gradients, strict=True)
        ]
        for number, value in enumerate([*inputs, *self.outputs]):
            if isinstance(value, torch.Tensor):
                self._numbers.setdefault(fakes.storage_id(value), []).append(number)
        forward, results = set(graph.nodes), list(self.outputs)
        with torch.no_grad():
            for stage in find_stages(self.edges[: len(inputs)], self.edges[len(inputs) :], gradients):
                results += self._differentiate(stage, graph)
        self.backward_nodes = set(graph.nodes) - forward
        return results

    def _differentiate(self, stage: Stage, graph: fx.Graph) -> list[torch.Tensor]:
        before, at_ports = set(graph.nodes), [node for node, _ in stage.ports]
        keeping = autograd.can_run_again(stage.nodes), not autograd.can_run_again(at_ports)
        ports = [(edge, *self._tangent(edge)) for edge in stage.ports]
        try:
            grads = stage.propagate([tangent for _, tangent, _ in ports])
            if any(grad is not None and grad.layout is not torch.strided for grad in grads):
                raise NotImplementedError("a gradient is sparse")
        except RuntimeError as error:  # Any other is a fault of tracing, and the piece runs as it is.
            for node in [node for node in reversed(graph.nodes) if node not in before]:
                graph.erase_node(node)
            failure = str(error) if str(error).startswith(SPENT) else f"it cannot be traced: {error}"[:200]
            witnesses = () if failure.startswith(SPENT) else self._witnesses(stage, set())
            self.stages.append(
                TracedStage(stage.groups, ports, list(stage.sources), [], set(), witnesses, *keeping, failure)
            )
            return []
        self._tangents += [lowering.node_of(tangent) for _, tangent, _ in ports]
        # A size may be read off any tensor that has it.
        added = [
            node
            for node in graph.nodes
            if node not in before and type(node.meta.get("val")) is not torch.SymInt
        ]
        reads, has_gradient = self.values_read_by(added), [each is not None for each in grads]
        witnesses = self._witnesses(stage, reads)
        self.stages.append(
            TracedStage(stage.groups, ports, list(stage.sources), has_gradient, reads, witnesses, *keeping)
        )
        return [grad for grad in grads if grad is not None]

    def _witnesses(self, stage: Stage, reads: set[int]) -> tuple[Witness, ...]:
        """A node checks all that it has saved, whether or not it goes on to read that."""
        found: dict[int, Witness] = {}
        at_ports = {node for node, _ in stage.ports}
        for node, sources in stage.reach().items():
            numbers = reads if autograd.hides_what_it_saves(node) else set()
            with contextlib.suppress(RuntimeError):  # It has been freed.
                numbers = numbers | self._numbers_of([each.data for each in autograd.saved_slots(node)])
            for number in numbers:
                _, others, is_at_port = found.get(number, Witness(number, 0, False))
                found[number] = Witness(number, others | sources, is_at_port or node in at_ports)
        return tuple(
            sorted([*found.values(), *(Witness(number, -1, False) for number in reads - found.keys())])
        )

    def _tangent(self, edge: Edge) -> tuple[torch.Tensor, tuple[int, ...] | None]:
        """A gradient most often arrives with the layout of its tensor."""
        form, edges = autograd.gradient_forms(edge[0])[edge[1]], self.edges[len(self.inputs) :]
        usual = order = tuple(range(len(form.shape)))
        if edge in edges:
            strides = [*map(symbols.hint_of, self.outputs[edges.index(edge)].stride())]
            moved = sorted(usual, key=lambda dim: -strides[dim])
            wide = [dim for dim in moved if symbols.hint_of(form.shape[dim]) > 1]
            order = usual if wide == sorted(wide) else tuple(moved)
        tangent = torch.empty_strided(
            form.shape, dense_strides(form.shape, order), dtype=form.dtype, device=form.device
        )
        return tangent, None if order == usual else order
