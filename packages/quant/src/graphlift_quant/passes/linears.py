"""Rewrites a graph's linears as `matrices.LINEARS`, and adds the nodes that supply their packed weights.

Those nodes call a `packer`, and are the only ones with any state. One serves all the weights that the graph
merely reads, so what follows it is a function of plain tensors.
"""

import operator
import weakref
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor
from torch.fx import Graph, Node

from graphlift_quant import checks, matrices
from graphlift_quant.compat import MODE_SWITCHES
from graphlift_quant.passes.calls import name_of
from graphlift_quant.passes.projections import Group, Projection
from graphlift_quant.passes.watching import contents_of
from graphlift_quant.passes.weight_cache import WeightCache
from graphlift_quant.passes.weights import Weights

# Shared by all graphs, so recompiling for a new shape neither packs nor stores a weight again.
_PACKED: weakref.WeakValueDictionary[Hashable, Tensor] = weakref.WeakValueDictionary()


def packer(transposed: Sequence[bool]) -> Callable[..., list[Tensor]]:
    """A function from float weights to packed ones. A change to any makes it read all of them in full."""
    cache: WeightCache[list[Tensor]] = WeightCache()

    def find_or_pack(weights: Sequence[Tensor]) -> list[Tensor]:
        rows = [weight.t() if flip else weight for weight, flip in zip(weights, transposed, strict=True)]
        keys = list(map(contents_of, rows))
        found = {key: packed for key in keys if (packed := _PACKED.get(key)) is not None}
        missing = {key: matrix for key, matrix in zip(keys, rows, strict=True) if key not in found}
        found.update(zip(missing, matrices.pack(list(missing.values())), strict=True))
        _PACKED.update(found)
        return [found[key] for key in keys]

    def packed_weights(*weights: Tensor) -> list[Tensor]:
        if torch.is_grad_enabled():
            checks.no_gradients("linear", *weights)
        return cache.get(weights, find_or_pack, weights)

    return packed_weights


def rewrite_linears(
    graph: Graph, groups: Sequence[Group], weights: Weights, op: Callable[..., object]
) -> None:
    """`op` is `matrices.LINEARS`, or something that does the same."""
    packed = _supply_weights(graph, groups, weights)
    calls = []
    for group in groups:
        first = group.members[0]
        for member in group.members[1:]:
            for operand in (member.bias, member.weight if member.form == "packed" else None):
                _raise_above(operand, first.nodes[0])
        operands = [packed[member.nodes[0]] for member in group.members], [m.bias for m in group.members]
        arguments = first.x, *operands, first.inputs, [m.outputs for m in group.members], first.activation
        with graph.inserting_before(first.nodes[0]):
            call = graph.call_function(op, arguments)
            calls.append(
                [graph.call_function(operator.getitem, (call, i)) for i in range(len(group.members))]
            )
    # Only now, since one group's input may be another's result.
    for group, results in zip(groups, calls, strict=True):
        for member, result in zip(group.members, results, strict=True):
            member.nodes[-1].replace_all_uses_with(result)
            for node in reversed(member.nodes):
                graph.erase_node(node)


def _supply_weights(graph: Graph, groups: Sequence[Group], weights: Weights) -> dict[Node, Node]:
    """The packed weight for the first node of each projection."""
    # Whether gradients are needed is asked as the weights are fetched, so do that in the linear's mode.
    stretch_starts: dict[Node, Node] = {}
    start = None
    for node in graph.nodes:
        if start is None and node.op != "placeholder":
            start = node
        if name_of(node) in MODE_SWITCHES:
            start = None
        elif start is not None:
            stretch_starts[node] = start

    places: dict[Node, list[Projection]] = {}
    packed = {}
    for group in groups:
        here = group.members[0].nodes[0]
        for member in group.members:
            if member.form == "packed":
                packed[member.nodes[0]] = member.weight
            else:
                place = stretch_starts[here] if weights.is_untouched(member.weight) else here
                places.setdefault(place, []).append(member)

    for place, members in places.items():
        wanted = list(dict.fromkeys((member.weight, member.form) for member in members))
        function = packer([form == "columns" for _, form in wanted])
        with graph.inserting_before(place):
            call = graph.call_function(function, tuple(weight for weight, _ in wanted))
            items = {key: graph.call_function(operator.getitem, (call, i)) for i, key in enumerate(wanted)}
        for weight, _ in wanted:
            _raise_above(weight, call)
        packed.update({member.nodes[0]: items[member.weight, member.form] for member in members})
    return packed


def _raise_above(weight: Node | None, reader: Node) -> None:
    """A view of a weight, or the fetch of one, may come later in the graph than its new reader."""
    if weight is not None and weight > reader:
        reader.prepend(weight)
        for source in weight.all_input_nodes:
            _raise_above(source, weight)
