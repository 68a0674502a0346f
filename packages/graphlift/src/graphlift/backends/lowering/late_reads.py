"""Makes a backward pass read the inputs and outputs that eager saves as they are when it runs.

A write through `.data` changes a saved tensor unseen. Eager then differentiates with its new contents, and
with what the forward pass made of the old. So those two uses of one tensor must not be merged.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

import torch
from torch import fx

from graphlift.backends.lowering.interpreting import has_strides
from graphlift.compat import lowering, symbols

READS = "graphlift_reads"
"""In the `meta` of a node of the backward pass: the numbers of the values whose memory eager reads there."""


def separate_late_reads(
    graph: fx.Graph, values: Mapping[int, fx.Node], late: Collection[fx.Node], saved: Collection[int]
) -> dict[int, fx.Node]:
    """Adds and returns a placeholder for each of the `values` that the `late` nodes read."""
    numbers: dict[fx.Node, list[int]] = {}
    for number, node in values.items():
        numbers.setdefault(node, []).append(number)
    placeholders: dict[int, fx.Node] = {}
    last = graph.find_nodes(op="placeholder")[-1]

    def reread(node: fx.Node, wanted: Collection[int]) -> fx.Node | None:
        number = next((each for each in numbers.get(node, ()) if each in wanted), None)
        if number is not None:
            if number not in placeholders:
                with graph.inserting_after(next(reversed(placeholders.values()), last)):
                    placeholders[number] = graph.placeholder(f"tangents_late_{number}")
                placeholders[number].meta["val"] = node.meta["val"]
            return placeholders[number]
        base = node.args[0] if lowering.is_view(node) else None
        if not isinstance(base, fx.Node) or (again := reread(base, wanted)) is None:
            return None
        view = graph.call_function(node.target, (again, *node.args[1:]), dict(node.kwargs))  # type: ignore[arg-type]
        view.meta["val"] = node.meta["val"]
        return view

    for node in [
        node for node in graph.nodes if node in late and type(node.meta.get("val")) is not torch.SymInt
    ]:
        for operand in node.all_input_nodes:
            with graph.inserting_before(node):
                again = None if operand in late else reread(operand, node.meta.get(READS, saved))
            if again is not None:
                node.replace_input_with(operand, again)
    return placeholders


def lies_as(node: fx.Node, actual: fx.Node) -> bool:
    """Whether the views of `node` can be made of the tensor that `actual` is at run time."""
    ours, theirs = node.meta["val"], actual.meta["val"]
    return has_strides(ours, theirs.stride()) and not symbols.hint_of(ours.storage_offset())
