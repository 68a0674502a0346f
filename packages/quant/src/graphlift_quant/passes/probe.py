"""Runs a float graph on the side, to learn what its nodes produce. Inputs and the RNG are untouched."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.node import map_aggregate

from graphlift_quant.compat import MODE_SWITCHES, write_count
from graphlift_quant.passes.calls import name_of

Visitor = Callable[[Node, Any, dict[Node, Any]], None]


class _SideRun(Interpreter):
    def __init__(self, module: GraphModule, visit: Visitor) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._visit = visit

    def run_node(self, n: Node) -> Any:
        # Skipped, so that a side run records no history and its tensors count their writes.
        if name_of(n) in MODE_SWITCHES:
            return None
        value = super().run_node(n)
        if n.op in ("placeholder", "get_attr") and isinstance(value, Tensor):
            value = value.detach().clone()
        self._visit(n, value, self.env)
        return value


def run_aside(module: GraphModule, inputs: Sequence[object], visit: Visitor) -> None:
    """`visit` gets each node, its value, and the values of the nodes that are still needed."""
    gpus = {value.device for value in inputs if isinstance(value, Tensor) and value.is_cuda}
    with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=list(gpus)):
        _SideRun(module, visit).run(*inputs)


class TensorFacts(NamedTuple):
    shape: torch.Size
    dtype: torch.dtype
    contiguous: bool


@dataclass
class Facts:
    tensors: dict[Node, TensorFacts] = field(default_factory=dict)
    # Pairs of a reader and one of its inputs:
    aliases: set[tuple[Node, Node]] = field(default_factory=set)  # the result shares the input's memory
    overwritten: set[tuple[Node, Node]] = field(default_factory=set)  # written since it was produced
    written: set[Node] = field(default_factory=set)  # inputs and attributes that the graph changes


def storages_in(value: Any) -> set[int]:
    leaves: list[object] = []
    map_aggregate(value, leaves.append)
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.layout is torch.strided]
    return {id(tensor.untyped_storage()) for tensor in tensors}


def gather_facts(module: GraphModule, inputs: Sequence[object]) -> Facts:
    facts = Facts()
    versions: dict[Node, int] = {}
    changed: set[Node] = set()
    roots: dict[Node, tuple[Tensor, Tensor]] = {}

    def visit(node: Node, value: Any, live: dict[Node, Any]) -> None:
        storages = storages_in(value)
        for source in node.all_input_nodes:
            if storages & storages_in(live[source]):
                facts.aliases.add((node, source))
            if source in changed:
                facts.overwritten.add((node, source))
        changed.update(
            other for other in live if other in versions and write_count(live[other]) != versions[other]
        )
        if isinstance(value, Tensor):
            versions[node] = write_count(value)
            facts.tensors[node] = TensorFacts(value.shape, value.dtype, value.is_contiguous())
            if node.op in ("placeholder", "get_attr"):
                roots[node] = value, value.clone()

    run_aside(module, inputs, visit)
    # By value, because batch norm updates its statistics without counting a write.
    facts.written.update(
        node
        for node, (value, before) in roots.items()
        if write_count(value) != versions[node] or _differ(value, before)
    )
    return facts


def _differ(a: Tensor, b: Tensor) -> bool:
    return a.layout is torch.strided and not torch.equal(a.nan_to_num(), b.nan_to_num())
