"""AOTAutograd gives all the outputs of a graph one autograd node. A hook on it restores two things.

An input that no differentiated output depends on gets no gradient, where that node would give zeros. And
under `create_graph=True` the graph is run again with eager kernels, whose gradients can be differentiated.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from graphlift.compat import autograd, compilers
from graphlift.ir.export import to_fx
from graphlift.ir.graph import Graph, Node
from graphlift.ir.job import Job
from graphlift.runtime import generators

_MOST_COPIED = 1 << 14


def with_fixups(job: Job, run: Callable[..., Any]) -> Callable[..., Any]:
    """`run` is what a backend made of the job, and may have used AOTAutograd for."""
    graph = job.graph
    if not any(node.meta is not None and node.meta.requires_grad for node in graph.outputs):
        return run
    histories, written = _Histories(graph), job.recovery.written
    metas: list[Any] = [graph.inputs[position].meta for position in written]
    can_repeat = not any(node.effects.acts_outside for node in graph.nodes)
    can_repeat &= not any(meta.requires_grad for meta in metas)

    def amended(*inputs: Any) -> Any:
        start = None
        if can_repeat and histories.may_apply and all(inputs[at].numel() <= _MOST_COPIED for at in written):
            copies = {position: inputs[position].detach().clone() for position in written}
            start = Start(copies, generators.states_of(job.recovery.random_devices))
        outputs = run(*inputs)
        histories.amend(inputs, outputs, start)
        return outputs

    return amended


def _reach(graph: Graph) -> list[int]:
    """For each output, a bit for each input that its gradient may flow to."""
    reach: dict[Node, int] = {node: 1 << position for position, node in enumerate(graph.inputs)}
    shared = 0
    for node in graph.nodes:
        has_history = node.meta is None or node.meta.requires_grad
        reach[node] = _union([reach[each] for each in node.operands()]) if has_history else 0
        if node.effects.writes_history:  # Other nodes may stand for the memory that it writes to.
            shared |= reach[node]
    return [reach[node] | shared for node in graph.outputs]


def _union(masks: Sequence[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)


class Start(NamedTuple):
    """What a call began with, besides the inputs that it left alone."""

    copies: dict[int, torch.Tensor]
    generators: generators.States


class _Histories:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._reach = graph, _reach(graph)
        self._tensors = [position for position, node in enumerate(graph.inputs) if node.target is not int]
        """The inputs that the node has an edge for."""
        self._outputs: dict[int, int] | None = None
        """The position of each of the node's outputs among the graph's. Empty if there is no such node."""

    @property
    def may_apply(self) -> bool:
        return self._outputs != {}

    def amend(self, inputs: Sequence[Any], outputs: Sequence[Any], start: Start | None) -> None:
        """`start` is None if the call cannot be repeated."""
        if self._outputs is None:
            self._outputs = autograd.compiled_outputs([inputs[each] for each in self._tensors], outputs)
        if not self._outputs:
            return
        kept = []
        if start is not None and not autograd.saved_tensors_are_hooked():
            values = list(inputs)
            for position in self._tensors:
                values[position] = autograd.as_it_stands(start.copies.get(position, inputs[position]))
            kept.append((values, self._write_counts(values), start))
        node = outputs[next(iter(self._outputs.values()))].grad_fn
        node.register_hook(functools.partial(self._after_backward, self._outputs, kept))

    def _write_counts(self, values: Sequence[Any]) -> list[int]:
        return [compilers.write_count(values[position]) for position in self._tensors]

    def _after_backward(
        self, positions: dict[int, int], kept: list[Any], results: Sequence[Any], grads: Sequence[Any]
    ) -> tuple[Any, ...] | None:
        call = kept[0] if kept else None
        if not autograd.backward_keeps_graph():
            kept.clear()
        if any(grad is not None and number not in positions for number, grad in enumerate(grads)):
            return None
        given = {positions[number]: grad for number, grad in enumerate(grads) if grad is not None}
        if torch.is_grad_enabled() and given and call is not None and call[1] == self._write_counts(call[0]):
            return self._differentiable(call[0], call[2], given, results)
        if len(given) == len(positions):
            return None
        reach = _union([self._reach[position] for position in given])
        pairs = zip(self._tensors, results, strict=True)
        return tuple([result if reach >> position & 1 else None for position, result in pairs])

    def _differentiable(
        self,
        inputs: Sequence[Any],
        start: Start,
        given: dict[int, torch.Tensor],
        results: Sequence[Any],
    ) -> tuple[Any, ...]:
        values = list(inputs)
        for position in self._tensors:  # The hooks of an input must not run twice.
            values[position] = inputs[position].view_as(inputs[position])
        for position in start.copies:
            values[position] = inputs[position].clone()
        with generators.rewound(start.generators), self._graph.modes.applied():
            outputs = self._plain(*values)
        wanted = [at for at, result in zip(self._tensors, results, strict=True) if result is not None]
        grads = torch.autograd.grad(
            [outputs[position] for position in given],
            [values[position] for position in wanted],
            list(given.values()),
            create_graph=True,
            allow_unused=True,
        )
        return tuple(map(dict(zip(wanted, grads, strict=True)).get, self._tensors))

    @functools.cached_property
    def _plain(self) -> Any:
        return to_fx(self._graph).forward
