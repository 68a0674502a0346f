"""Moves the switches of mode that AOTAutograd cannot trace from inside a graph to around its call.

Tracing a switch of inference mode can corrupt the thread's dispatch state. And the histories of views and of
written inputs are made after the graph, in the grad mode that it was called in.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from graphlift.compat import names

Compile = Callable[[fx.GraphModule, Sequence[Any]], Callable[..., Any]]


def compile_in_ambient_mode(
    gm: fx.GraphModule, example_inputs: Sequence[Any], compile_graph: Compile
) -> Callable[..., Any]:
    """`gm` is changed. If only a part of it is in another inference mode, it runs as it is."""
    mode: Callable[[], Any]
    entries = gm.graph.find_nodes(op="call_function", target=names.enter_inference_mode)
    switches = gm.graph.find_nodes(op="call_function", target=names.set_grad_enabled)
    if entries:
        mode = functools.partial(torch.inference_mode, entries[0].args[0])
        if not _remove_region(gm.graph, entries[0]):
            return gm.forward
    elif switches and not torch.is_grad_enabled():
        mode = torch.enable_grad
        _begin_without_grad(gm.graph)
    else:
        return compile_graph(gm, example_inputs)
    gm.recompile()
    with mode():
        compiled = compile_graph(gm, example_inputs)

    def run(*inputs: Any) -> Any:
        with mode():
            return compiled(*inputs)

    return run


def _remove_region(graph: fx.Graph, entry: fx.Node) -> bool:
    """Remove the region that `entry` opens, if every operation is inside it."""
    nodes = list(graph.nodes)
    before, after = nodes[: nodes.index(entry)], nodes[nodes.index(next(iter(entry.users))) : -1]
    is_whole = all(node.op == "placeholder" or node.target == "item" for node in before) and all(
        node.target is names.set_grad_enabled for node in after[1:]
    )
    if is_whole:
        for node in (*after, entry):
            graph.erase_node(node)
    return is_whole


def _begin_without_grad(graph: fx.Graph) -> None:
    calls = [node for node in graph.nodes if node.op != "placeholder"]
    for position, is_enabled in ((calls[0], False), (calls[-1], True)):
        with graph.inserting_before(position):
            graph.call_function(names.set_grad_enabled, (is_enabled,))
