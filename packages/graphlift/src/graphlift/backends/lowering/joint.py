"""Traces a piece and each stage of its backward pass into one graph, of the operators that eager calls."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from graphlift.backends.lowering.interpreting import Interpreter
from graphlift.compat import autograd, fakes, lowering, symbols
from graphlift.ir.metadata import dense_strides
from graphlift.ir.pieces import Piece
from graphlift.runtime.stages import Edge, Stage, edge_of, find_stages

_SPENT = "Trying to backward through the graph a second time"


class TracedStage(NamedTuple):
    ports: list[tuple[Edge, torch.Tensor, tuple[int, ...] | None]]
    """Each with its tangent, and the order of that one's dimensions if it is not the usual."""
    sources: list[Edge]
    has_gradient: list[bool]
    reads: set[int]
    """The numbers of the inputs and outputs that it reads, which are those that eager saves."""
    is_reusable: bool
    failure: str | None = None

    @property
    def is_spent(self) -> bool:
        return self.failure is not None and self.failure.startswith(_SPENT)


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
        given = lowering.tensors_in([each.meta.get("val") for node in nodes for each in node.all_input_nodes])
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
        before, is_reusable = set(graph.nodes), autograd.can_run_again(stage.nodes)
        ports = [(edge, *self._tangent(edge)) for edge in stage.ports]
        try:
            grads = stage.propagate([tangent for _, tangent, _ in ports])
            if any(grad is not None and grad.layout is not torch.strided for grad in grads):
                raise NotImplementedError("a gradient is sparse")
        except RuntimeError as error:  # Any other is a fault of tracing, and the piece runs as it is.
            for node in [node for node in reversed(graph.nodes) if node not in before]:
                graph.erase_node(node)
            failure = str(error) if str(error).startswith(_SPENT) else f"it cannot be traced: {error}"[:200]
            self.stages.append(TracedStage(ports, list(stage.sources), [], set(), is_reusable, failure))
            return []
        self._tangents += [lowering.node_of(tangent) for _, tangent, _ in ports]
        # A size may be read off any tensor that has it.
        added = [
            node
            for node in graph.nodes
            if node not in before and type(node.meta.get("val")) is not torch.SymInt
        ]
        reads = self.values_read_by(added)
        self.stages.append(
            TracedStage(ports, list(stage.sources), [each is not None for each in grads], reads, is_reusable)
        )
        return [grad for grad in grads if grad is not None]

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
