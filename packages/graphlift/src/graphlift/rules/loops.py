"""`while_loop`, `scan`, `associative_scan` and reentrant checkpointing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from graphlift.compat import higher_order
from graphlift.ir.graph import Effects, Graph, Nested
from graphlift.ir.metadata import Meta, dense_strides
from graphlift.rules import polyfills
from graphlift.rules.rulebook import RULES
from graphlift.runtime import loops
from graphlift.tracing import trees
from graphlift.tracing.breaks import NESTED_GRAPH
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.subgraphs import Subgraph
from graphlift.tracing.tensor import Tensor
from graphlift_variables import Call, Constant, Unsupported, Variable
from graphlift_variables.extend import NO_KEYWORDS, exact_items


def _dense(meta: Meta, sizes: tuple[Any, ...] | None = None) -> Meta:
    sizes = meta.sizes if sizes is None else sizes
    return meta.with_layout(sizes, dense_strides(sizes, range(len(sizes))))


def _tensors(tree: Variable) -> list[Tensor]:
    return [tensor for tensor, _ in trees.leaves(tree)]


def _traced(
    tracer: TorchTracer, name: str, function: Variable, metas: Sequence[Meta]
) -> tuple[Subgraph, Variable]:
    subgraph = Subgraph(tracer, name)
    return subgraph, subgraph.trace(function, [*map(subgraph.stand_in, metas)], NO_KEYWORDS)


def _carrying(
    tracer: TorchTracer, name: str, function: Variable, carried: list[Meta], others: Sequence[Meta]
) -> tuple[Subgraph, Variable]:
    """Traces a body until what it is given requires a gradient wherever what it gives does."""
    while True:
        subgraph, result = _traced(tracer, name, function, [*carried, *others])
        given = [_dense(each.meta) for each in _tensors(result)[: len(carried)]]
        if [each.needing_grad(False) for each in given] != [each.needing_grad(False) for each in carried]:
            raise subgraph.refusal("gives other shapes or dtypes than it takes")
        wider = [new if new.requires_grad else old for new, old in zip(given, carried, strict=True)]
        if wider == carried:
            return subgraph, result
        carried[:] = wider


def _add(
    tracer: TorchTracer,
    function: Callable[..., Any],
    graphs: Sequence[Graph],
    args: Sequence[Variable],
    metas: Sequence[Meta],
) -> Iterator[Variable]:
    recorder, inner = tracer.recorder, [node.effects for graph in graphs for node in graph.nodes]
    recorder.writes.before_failure(function.__name__)
    node = recorder.add(Nested(function, tuple(graphs)), args)
    is_random = any(each.is_random for each in inner)
    node.effects, node.must_run = Effects(is_random, True, eager="Python calls a graph of its own"), True
    for position, meta in enumerate(metas):
        made = Tensor(tracer, torch.Tensor)
        made.node = recorder.part_of(node, position)
        made.node.meta = made.known_meta = meta
        yield made


def _graphs(pairs: Sequence[tuple[Subgraph, Variable]]) -> tuple[list[Graph], list[Variable]]:
    """They all take the same operands."""
    operands = list(
        {node: each for subgraph, _ in pairs for node, each in subgraph.operands.items()}.values()
    )
    for subgraph, result in pairs:
        if not all(subgraph.has_made(each) or each in subgraph.stand_ins for each in _tensors(result)):
            raise subgraph.refusal("returns a tensor from outside")
    return [subgraph.graph(operands, _tensors(result)) for subgraph, result in pairs], operands


def _flags(tracer: TorchTracer, metas: Sequence[Meta]) -> Variable:
    return tracer.adopt(tuple(meta.requires_grad for meta in metas))


def _in_mode(tracer: TorchTracer, tensor: Tensor) -> Meta:
    meta, state = _dense(tensor.meta), tracer.recorder.modes.state
    return Meta(
        meta.dtype, meta.device, meta.sizes, meta.strides, meta.requires_grad and state.grad, state.inference
    )


@RULES.call(higher_order.WHILE_LOOP)
def _while_loop(
    tracer: TorchTracer, op: Variable, condition: Variable, body: Variable, given: Variable, none: Variable, /
) -> Variable:
    tensors = _tensors(given)
    carried = [_in_mode(tracer, each) for each in tensors]
    step = _carrying(tracer, "while_loop", body, widened := carried.copy(), ())
    inexact = {each.requires_grad for each in carried if each.dtype.is_floating_point}
    if widened != carried or len(inexact) > 1:  # Torch then leaves out a part of the gradient.
        raise step[0].refusal("needs gradients, and starts from a tensor that requires none")
    test = _traced(tracer, "while_loop", condition, carried)
    answer = trees.as_tensor(test[1].force()).meta
    if answer.sizes or answer.dtype is not torch.bool or len(_tensors(step[1])) != len(carried):
        raise test[0].refusal("gives something other than one bool, or than it takes")
    graphs, operands = _graphs([test, step])
    made = _add(tracer, loops.repeated, graphs, [_flags(tracer, carried), *tensors, *operands], carried)
    return trees.refilled(step[1], made)


@RULES.call(higher_order.SCAN)
def _scan(
    tracer: TorchTracer,
    op: Variable,
    body: Variable,
    init: Variable,
    xs: Variable,
    /,
    additional_inputs: Variable,
) -> Variable:
    tensors, sequences = _tensors(init), _tensors(xs)
    carried, lengths = (
        [_in_mode(tracer, each) for each in tensors],
        {each.meta.sizes[0] for each in sequences},
    )
    if len(lengths) != 1:
        raise Unsupported(NESTED_GRAPH, "the sequences of scan may differ in length")
    items = [_dense(_in_mode(tracer, each), each.meta.sizes[1:]) for each in sequences]
    step = _carrying(tracer, "scan", body, carried, items)
    parts = list(exact_items(step[1].force()) or ())
    if len(parts) != 2 or len(_tensors(parts[0])) != len(carried):
        raise step[0].refusal("does not give its carry and its output")
    stacked = [_dense(each.meta, (*lengths, *each.meta.sizes)) for each in _tensors(parts[1])]
    graphs, operands = _graphs([step])
    args = _flags(tracer, carried), Constant(len(sequences)), *tensors, *sequences, *operands
    return trees.refilled(step[1], _add(tracer, loops.scanned, graphs, args, [*carried, *stacked]))


@RULES.call(higher_order.ASSOCIATIVE_SCAN)
def _associative_scan(
    tracer: TorchTracer, op: Variable, combine: Variable, xs: Variable, /, additional_inputs: Variable
) -> Call:
    return Call(tracer.wrap(polyfills.associative_scan), (combine, xs))


def reentrant(
    tracer: TorchTracer, function: Variable, args: Sequence[Variable], keeps_draws: Variable
) -> Variable:
    given = [*dict.fromkeys(each.force() for each in args if type(each.force()) is Tensor)]
    if not any(each.meta.requires_grad for each in given):  # type: ignore[attr-defined]
        raise Unsupported(NESTED_GRAPH, "checkpoint warns that none of its inputs requires a gradient")
    modes, pairs = tracer.recorder.modes, []
    for needs_grad in (False, True):
        modes.assume((torch.is_grad_enabled,), needs_grad)
        subgraph = Subgraph(tracer, "checkpoint")
        pairs.append((subgraph, subgraph.trace(function, args, NO_KEYWORDS)))
    first = pairs[0][1].force()
    results = [
        trees.as_tensor(each.force()) for each in (exact_items(first) if first.kind is tuple else [first])
    ]
    is_plain = all(each.node and each.node.alias is None for each in results) and len(set(results)) == len(
        results
    )
    if (
        not is_plain
        or len(_tensors(pairs[1][1])) != len(results)
        or not all(map(pairs[0][0].has_made, results))
    ):
        raise subgraph.refusal("returns a view, or a tensor from outside")
    found = {id(each): each for part, _ in pairs for each in part.operands.values() if each not in given}
    graphs = [part.graph([*given, *found.values()], _tensors(result)) for part, result in pairs]
    metas = [
        each.meta.needing_grad(each.meta.dtype.is_floating_point or each.meta.dtype.is_complex)
        for each in results
    ]
    operands = Constant(len(given)), keeps_draws, *given, *found.values()
    return trees.refilled(first, _add(tracer, loops.reentered, graphs, operands, metas))
