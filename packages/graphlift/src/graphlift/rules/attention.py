"""`flex_attention`: one node that holds the graphs of its two functions, which Inductor fuses."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.attention import flex_attention

from graphlift.compat import higher_order
from graphlift.ir.graph import Graph, Nested
from graphlift.ir.metadata import Meta
from graphlift.rules import polyfills
from graphlift.rules.rulebook import RULES
from graphlift.tracing import trees
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.subgraphs import Subgraph
from graphlift_variables import Constant, Variable
from graphlift_variables.extend import NO_KEYWORDS, exact_items, new_tuple

RULES.trace_as(flex_attention.create_mask, polyfills.create_mask)
RULES.trace_as(torch.fx.traceback.annotate, contextlib.nullcontext)
RULES.call(higher_order.WARN_ONCE)(lambda tracer, /, *args, **kwargs: Constant(None))
if _HAS_SYMBOLS := getattr(flex_attention, "has_free_unbacked_symbols", None):  # Asked since torch 2.14.
    RULES.call(_HAS_SYMBOLS)(lambda tracer, value, /: Constant(False))


@RULES.call(polyfills.by_index)
def _by_index(tracer: TorchTracer, function: Variable, /, *args: Variable) -> Variable:
    recorder = tracer.recorder
    before = recorder.is_transformed, recorder.indexes_by_tensor
    recorder.is_transformed = recorder.indexes_by_tensor = True
    try:
        return tracer.call_atomic(function, *args)
    finally:
        recorder.is_transformed, recorder.indexes_by_tensor = before


def _of_positions(tracer: TorchTracer, function: Variable, metas: Sequence[Meta]) -> tuple[Graph, Variable]:
    subgraph = Subgraph(tracer, "flex_attention")
    args = function, *map(subgraph.stand_in, metas)
    result = trees.as_tensor(subgraph.trace(tracer.wrap(polyfills.by_index), args, NO_KEYWORDS).force())
    if not subgraph.has_made(result) and result not in subgraph.stand_ins:
        raise subgraph.refusal("returns a tensor from outside")
    operands = list(subgraph.operands.values())
    graph = subgraph.graph(operands, [result])
    for node in graph.nodes:
        if node.target is torch.ops.aten.index.Tensor:  # The operation has its own way with subscripts.
            node.target, node.args = operator.getitem, (node.args[0], tuple(node.args[1]))
    return graph, new_tuple(tracer, operands)


@RULES.call(higher_order.FLEX_ATTENTION)
def _attend(tracer: TorchTracer, op: Variable, /, *args: Any) -> Variable | None:
    if len(args) != 7:
        return None
    score_mod, block_mask, scale, options = args[3:]
    query, (*blocks, mask_mod) = trees.as_tensor(args[0].force()).meta, exact_items(block_mask.force())
    positions = [Meta(torch.int32, query.device, (), (), False, query.inference)] * 4
    score = Meta(query.dtype, query.device, (), (), False, query.inference)
    scoring, for_scores = _of_positions(tracer, score_mod, [score, *positions])
    masking, for_mask = _of_positions(tracer, mask_mod, positions)
    settings = {name: value.constant() for name, value in options.force().load().items()}
    given = (
        new_tuple(tracer, args[:3]),
        new_tuple(tracer, blocks),
        scale,
        tracer.adopt(tuple(settings.items())),
    )
    target = Nested(higher_order.attended, (scoring, masking))
    made: Any = tracer.recorder.call(target, "flex_attention", (*given, for_scores, for_mask))
    result = made.items[0]
    if query.device.type == "cpu" and (result.meta.requires_grad or settings["OUTPUT_LOGSUMEXP"]):
        node = result.node.args[0]
        node.effects = node.effects._replace(eager="on the CPU, flex_attention is fused only for inference")
    return made  # type: ignore[no-any-return]
