"""Splits a functional joint graph into its forward half, and a backward graph for each stage."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import fx

from graphlift.backends.lowering.late_reads import READS, lies_as, separate_late_reads
from graphlift.compat import fakes, lowering


class Backward(NamedTuple):
    module: fx.GraphModule
    sizes: list[int]
    saved: list[int]
    """What it takes before its tangents, as numbers of values: inputs, then results of the forward half."""
    late: list[bool]
    """Whether it reads each of `saved` as eager does, and not to make again what the forward pass made."""


class Halves:
    """The joint graph gives `outputs` values, the contents of `written`, the checks, the gradients."""

    def __init__(
        self,
        joint: fx.GraphModule,
        inputs: int,
        outputs: int,
        written: Sequence[int],
        checks: int,
        saved: Collection[int],
    ) -> None:
        """`saved` are the numbers of the inputs and outputs that eager saves."""
        placeholders = joint.graph.find_nodes(op="placeholder")
        for position, node in enumerate(placeholders):  # The partitioner goes by these names.
            node.target = node.name = f"primals_{position}" if position < inputs else f"tangents_{position}"
        self._tangents = [node.name for node in placeholders[inputs:]]
        self._values: dict[str, int] = {}
        self._late: dict[str, int] = {}
        self._backward: fx.GraphModule | None = None
        self.forward, count = joint, outputs + len(written) + checks
        if len(_results(joint)) > count:
            values = _values(joint, inputs, outputs, written, saved)
            late = separate_late_reads(joint.graph, values, _late_nodes(joint, inputs, count), saved)
            self._late = {node.name: number for number, node in late.items()}
            self.forward, self._backward = lowering.partition(joint, count)
        else:
            for node in placeholders[inputs:]:
                joint.graph.eliminate_dead_code()
                joint.graph.erase_node(node)
        self.overwritten: list[int] = []
        self.results = self._finish_forward(outputs, written, checks)

    def _finish_forward(self, outputs: int, written: Sequence[int], checks: int) -> int:
        graph, returned = self.forward.graph, _results(self.forward)
        inputs, count = graph.find_nodes(op="placeholder"), outputs + len(written) + checks
        results = returned[:outputs]
        changed = {fakes.storage_id(inputs[position].meta["val"]) for position in written}
        used = _ancestors([*results, *returned[count:]])
        self.overwritten = [position for position in written if inputs[position] in used]
        with graph.inserting_before(graph.output_node()):
            for node in returned[count:]:
                name, value = node.name, node.meta["val"]
                if isinstance(value, torch.Tensor) and fakes.storage_id(value) in changed:
                    node = _copied(graph, node)
                if node not in inputs and node not in results:
                    results.append(node)
                self._values[name] = (
                    inputs.index(node) if node in inputs else len(inputs) + results.index(node)
                )
            for position, node in zip(written, returned[outputs:], strict=False):
                graph.call_function(lowering.aten.copy_.default, (inputs[position], node)).meta["val"] = (
                    inputs[position].meta["val"]
                )
            for node in returned[count - checks : count]:
                graph.call_function(lowering.assert_async, (node, "an index is out of range")).meta["val"] = (
                    None
                )
        graph.output_node().args = (tuple(results),)
        graph.eliminate_dead_code()
        self.forward.recompile()
        return len(results)

    def skip(self, tangents: int) -> None:
        """Pass over a stage that gives no gradient."""
        del self._tangents[:tangents]

    def backward(self, tangents: int, has_gradient: Sequence[bool]) -> Backward:
        """The graph of the next stage, which has this many tangents."""
        own, self._tangents = self._tangents[:tangents], self._tangents[tangents:]
        assert self._backward is not None
        whole = self._backward.graph
        results = _results(self._backward)
        grads, whole.output_node().args = results[: sum(has_gradient)], (tuple(results[sum(has_gradient) :]),)
        needed = _ancestors(grads)
        values = self._values | self._late
        taken = [node for node in whole.find_nodes(op="placeholder") if node.name in values]
        sizes = [node for node in taken if not isinstance(node.meta["val"], torch.Tensor)]
        saved = [node for node in taken if node not in sizes and node in needed]
        given = {node.name: node for node in whole.find_nodes(op="placeholder")}
        graph, made = fx.Graph(), dict[fx.Node, fx.Node]()
        for node in (*sizes, *saved, *map(given.__getitem__, own)):
            made[node] = graph.node_copy(node)
        for node in whole.nodes:
            if node in needed and node not in made:
                made[node] = graph.node_copy(node, made.__getitem__)
        remaining = iter(grads)
        graph.output(tuple(made[next(remaining)] if has_one else None for has_one in has_gradient))
        return Backward(
            fx.GraphModule(self._backward, graph),
            [values[node.name] for node in sizes],
            [values[node.name] for node in saved],
            [node.name in self._late for node in saved],
        )


def _values(
    joint: fx.GraphModule, inputs: int, outputs: int, written: Sequence[int], wanted: Collection[int]
) -> dict[int, fx.Node]:
    """What the `wanted` inputs and outputs hold once the forward pass has ended."""
    results = _results(joint)
    actual = [*joint.graph.find_nodes(op="placeholder")[:inputs], *results[:outputs]]
    held = dict(enumerate(actual)) | dict(zip(written, results[outputs:], strict=False))
    return {number: held[number] for number in sorted(wanted) if lies_as(held[number], actual[number])}


def _late_nodes(joint: fx.GraphModule, inputs: int, results: int) -> set[fx.Node]:
    """Those of the backward pass. One that a kernel compiler has put in is known by its gradient."""
    late = set(joint.graph.find_nodes(op="placeholder")[inputs:])
    for node in joint.graph.nodes:
        if node.op == "call_function" and (READS in node.meta or not late.isdisjoint(node.all_input_nodes)):
            late.add(node)
    return late - _ancestors(_results(joint)[:results])


def _results(module: fx.GraphModule) -> list[fx.Node]:
    return list(module.graph.output_node().args[0])  # type: ignore[arg-type]


def _ancestors(nodes: Sequence[fx.Node]) -> set[fx.Node]:
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.all_input_nodes
    return found


def _copied(graph: fx.Graph, node: fx.Node) -> fx.Node:
    """The backward pass needs what an input held before the piece wrote to it, with the same strides."""
    value = node.meta["val"]
    if not value.is_contiguous() and value.clone().stride() != value.stride():
        raise NotImplementedError("the backward pass needs a part of an input that is overwritten")
    copy = graph.call_function(lowering.aten.clone.default, (node,))
    copy.meta["val"] = value.clone()
    return copy
