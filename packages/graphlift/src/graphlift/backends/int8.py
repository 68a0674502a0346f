"""int8 as a pass: linears become calls of int8 kernels, and another compiler takes the graph that results."""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from graphlift.backends.plain import PlainCompiler
from graphlift.backends.protocols import Compiler, Executable
from graphlift.ir.export import to_fx
from graphlift.ir.graph import Graph, Input, Node, map_nodes, restated
from graphlift.ir.job import Job
from graphlift.ir.metadata import Meta
from graphlift.ir.sizes import leaves_of_meta
from graphlift.runtime.overlap import pick
from graphlift_guards.extend import fold_expression
from graphlift_quant.extend import LINEARS, Group, Int8Backend, Projection, packer


class Int8Compiler:
    """A graph that needs more than the pass does is left to the backend itself, and to eager kernels."""

    def __init__(self, backend: Int8Backend, inner: Compiler) -> None:
        self._backend, self._inner = backend, inner
        self.abilities = inner.abilities._replace(builds_in_weights=True)

    def compile(self, job: Job, examples: Sequence[Any]) -> Executable:
        made: dict[Node, fx.Node] = {}
        module = to_fx(job.graph, made=made)
        ours = {theirs: node for node, theirs in made.items() if node.target is not restated}
        groups = self._backend.groups_in(module, examples, lambda each: _fits(each, ours))
        if groups is None:
            return PlainCompiler(self._backend).compile(job, examples)
        members = [each for group in groups for each in group.members if each.form != "packed"]
        floats = list(dict.fromkeys((ours[each.weight], each.form) for each in members))
        places: dict[Node, int] = {node: position for position, node in enumerate(job.graph.inputs)}
        weights, pack = (
            pick([places[node] for node, _ in floats]),
            packer([form == "columns" for _, form in floats]),
        )
        with torch.no_grad():
            packed = pack(*weights(examples))
        inputs = {key: _input_for(each) for key, each in zip(floats, packed, strict=True)}
        graph = _Rewriter(ours, inputs).rewritten(job.graph, groups)
        inner = self._inner.compile(job._replace(graph=graph), [*examples, *packed])
        run = inner.run

        def with_packed_weights(*values: Any) -> Any:
            with torch.no_grad():
                extra = pack(*weights(values))
            return run(*values, *extra)

        return _Fused(with_packed_weights if floats else run, inner)


class _Fused:
    def __init__(self, run: Any, inner: Executable) -> None:
        self.run, self.conditions, self.notes = run, inner.conditions, inner.notes
        self.wait = getattr(inner, "wait", None)


def _fits(projection: Projection, ours: dict[fx.Node, Node]) -> bool:
    node = ours[projection.nodes[0]]
    needs_grad = any(each.meta and each.meta.requires_grad for each in node.operands())
    is_plain = node.modes is not None and not (node.modes.grad and needs_grad) and not node.modes.autocast
    operands = [ours[each] for each in (projection.weight, projection.bias) if each is not None]
    return is_plain and all(type(each) is Input for each in operands)


def _input_for(packed: torch.Tensor) -> Input:
    meta = Meta(packed.dtype, packed.device, tuple(packed.shape), packed.stride(), False, False)
    made = Input(torch.Tensor, "packed_", meta)
    made.is_weight = True
    return made


class _Rewriter:
    def __init__(self, ours: dict[fx.Node, Node], packed: dict[tuple[Node, str], Input]) -> None:
        self._ours, self._packed = ours, packed
        self._made: dict[Node, Node] = {}
        self._nodes: list[Node] = []

    def rewritten(self, graph: Graph, groups: Sequence[Group]) -> Graph:
        ours = self._ours
        starts = {ours[group.members[0].nodes[0]]: group for group in groups}
        replaced = {ours[node] for group in groups for each in group.members for node in each.nodes}
        for node in graph.nodes:
            if node in starts:
                self._add_call(node, starts[node])
            elif node not in replaced:
                made = self._made[node] = copy.copy(node)
                parts = map_nodes((node.args, node.kwargs, node.alias, node.written), self._find)
                (made.args, made.kwargs, made.alias, made.written), made.meta = parts, self._meta(node)
                self._nodes.append(made)
        inputs, outputs = [*graph.inputs, *self._packed.values()], [*map(self._find, graph.outputs)]
        return dataclasses.replace(graph, inputs=inputs, nodes=self._nodes, outputs=outputs)

    def _find(self, node: Node) -> Node:
        return self._made.get(node, node)

    def _meta(self, node: Node) -> Meta | None:
        if node.meta is None or not leaves_of_meta(node.meta):
            return node.meta
        return node.meta.mapped(lambda size: fold_expression(size, self._find, lambda *parts: parts))

    def _add_call(self, first: Node, group: Group) -> None:
        ours, members = self._ours, group.members
        weights = [self._packed.get((ours[each.weight], each.form), ours[each.weight]) for each in members]
        biases = [each.bias and ours[each.bias] for each in members]
        sizes = members[0].inputs, [each.outputs for each in members]
        call = Node(LINEARS, (self._find(ours[members[0].x]), weights, biases, *sizes, members[0].activation))
        call.modes, call.scope = first.modes, first.scope
        self._nodes.append(call)
        for position, member in enumerate(members):
            last = ours[member.nodes[-1]]
            part = Node(operator.getitem, (call, position), meta=self._meta(last))
            part.scope = first.scope
            self._made.update({ours[node]: part for node in member.nodes})
            self._nodes.append(part)
