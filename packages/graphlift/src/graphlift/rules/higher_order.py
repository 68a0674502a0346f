"""`checkpoint`, `torch.cond`, `vmap` and `grad`. Each becomes one node that holds its functions' graphs.

Where a function cannot be a graph, the whole call runs eagerly.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from graphlift.compat import autograd, higher_order, names
from graphlift.ir.graph import Effects, Graph, Nested
from graphlift.ir.metadata import Meta
from graphlift.rules import fields, functions, loops, polyfills  # noqa: F401  (their rules come first)
from graphlift.rules.rulebook import RULES
from graphlift.tracing import trees
from graphlift.tracing.breaks import NESTED_GRAPH
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.subgraphs import Subgraph
from graphlift.tracing.tensor import Tensor
from graphlift_variables import Call, Constant, Outcome, Unsupported, Variable
from graphlift_variables.extend import (
    CELL_CONTENTS,
    CLOSURE,
    FALSE,
    NONE,
    TRUE,
    Rule,
    boolean,
    by_rule,
    exact_items,
    new_tuple,
)

_CHECKPOINT_OPTIONS = ("context_fn", "determinism_check", "debug", "early_stop")


@RULES.call(checkpoint)
def _checkpoint(
    tracer: TorchTracer,
    function: Variable,
    /,
    *args: Variable,
    use_reentrant: Variable = NONE,
    preserve_rng_state: Variable = TRUE,
    **kwargs: Variable,
) -> Outcome:
    recorder, subgraph = tracer.recorder, Subgraph(tracer, "checkpoint")
    if use_reentrant.is_singleton(True) and recorder.modes.state.grad and not kwargs:
        return loops.reentrant(tracer, function, args, preserve_rng_state)
    if not use_reentrant.is_singleton(False) or not kwargs.keys().isdisjoint(_CHECKPOINT_OPTIONS):
        raise Unsupported(
            NESTED_GRAPH, "checkpoint gives a warning, or has options beyond preserve_rng_state"
        )
    if not recorder.modes.state.grad:
        return Call(function, args, kwargs)
    outer, recorder.writes.random_devices = recorder.writes.random_devices, set()
    try:
        result = subgraph.trace(function, args, kwargs)
    finally:
        draws, recorder.writes.random_devices = (
            bool(recorder.writes.random_devices),
            outer | recorder.writes.random_devices,
        )
    if recorder.writes.acts_outside or (draws and not preserve_rng_state.is_singleton(True)):
        raise subgraph.refusal("does something that it would not do alike a second time")
    results = [each for each in trees.held_by(result, set()) if subgraph.has_made(each)]
    given = [*dict.fromkeys(each.peek() for each in args if type(each.peek()) is Tensor)]
    operands = given + [each for each in subgraph.operands.values() if each not in given]
    body = subgraph.graph(operands, results)
    options = Constant(len(given)), boolean(draws)
    node = recorder.add(Nested(higher_order.checkpointed, (body,)), [*options, *operands])
    node.effects = Effects(
        is_random=draws,
        is_fallible=any(each.effects.is_fallible for each in body.nodes),
        eager=next((each.effects.eager for each in body.nodes if each.effects.eager), None),
    )
    for position, tensor in enumerate(results):
        tensor.node = recorder.part_of(node, position)
        tensor.node.meta = tensor.meta
        tensor.node.must_run = any(each.must_run for each in body.nodes)
    return result


def _record(
    tracer: TorchTracer, function: Callable[..., Any], graphs: Sequence[Graph], args: Sequence[Variable]
) -> Iterator[Variable]:
    """The operation runs on fakes like any other, which shows what its results are and whether it raises."""
    target = Nested(function, tuple(graphs))
    return iter(exact_items(tracer.recorder.call(target, function.__name__, args)) or ())


@RULES.call(torch.cond)
def _cond(
    tracer: TorchTracer,
    /,
    pred: Variable,
    true_fn: Variable,
    false_fn: Variable,
    operands: Variable | None = None,
) -> Outcome:
    operands = operands or new_tuple(tracer, ())
    if pred.kind in (bool, int, float):
        return Call(tracer.wrap(polyfills.cond), (pred, true_fn, false_fn, operands))
    args = exact_items(operands.force())
    if args is None:
        raise Unsupported(NESTED_GRAPH, "the operands of torch.cond are not a tuple or list")
    trees.leaves(operands)  # Torch allows only tensors.
    subgraphs = Subgraph(tracer, "torch.cond"), Subgraph(tracer, "torch.cond")
    first, second = (
        r.trace(branch, args, {}) for r, branch in zip(subgraphs, (true_fn, false_fn), strict=True)
    )
    pairs = [(ours, trees.as_tensor(theirs)) for ours, theirs in trees.leaves(first, second)]
    inputs, graphs = list((subgraphs[0].operands | subgraphs[1].operands).values()), []
    for subgraph, results in zip(subgraphs, zip(*pairs, strict=True), strict=True):
        if not all(map(subgraph.has_made, results)):
            raise subgraph.refusal("returns a tensor from outside")
        graphs.append(subgraph.graph(inputs, results))
    return trees.refilled(first, _record(tracer, higher_order.cond, graphs, [pred, *inputs]))


def _transformed(
    tracer: TorchTracer,
    subgraph: Subgraph,
    function: Variable,
    args: Any,
    kwargs: Mapping[str, Variable],
    *,
    needs_grad: bool = False,
) -> Variable:
    was_transformed, tracer.recorder.is_transformed = tracer.recorder.is_transformed, True
    try:
        return subgraph.trace(function, args, kwargs, needs_grad=needs_grad)
    finally:
        tracer.recorder.is_transformed = was_transformed


def _graph_of(subgraph: Subgraph, results: Sequence[Tensor]) -> tuple[Graph, list[Variable]]:
    if not all(subgraph.has_made(each) or each in subgraph.stand_ins for each in results):
        raise subgraph.refusal("returns a tensor from outside")
    operands = list(subgraph.operands.values())
    return subgraph.graph(operands, results), operands


@RULES.call(higher_order.VMAP)
def _vmap(
    tracer: TorchTracer,
    function: Variable,
    in_dims: Variable,
    out_dims: Variable,
    randomness: Variable,
    chunk_size: Variable,
    /,
    *args: Variable,
    **kwargs: Variable,
) -> Variable:
    subgraph = Subgraph(tracer, "vmap")
    batches: list[Variable] = []
    dims: list[Variable] = []

    def one_example(leaf: Variable, dim: Variable) -> Variable:
        if dim.is_singleton(None):
            return leaf
        meta = trees.as_tensor(leaf).meta
        if dim.kind is not int or not -len(meta.sizes) <= dim.constant() < len(meta.sizes):
            raise Unsupported(NESTED_GRAPH, "in_dims of vmap names no dimension of a tensor")
        batches.append(leaf)
        dims.append(dim)
        at = dim.constant() % len(meta.sizes)
        sizes, strides = (terms[:at] + terms[at + 1 :] for terms in (meta.sizes, meta.strides))
        return subgraph.stand_in(
            Meta(meta.dtype, meta.device, sizes, strides, meta.requires_grad, meta.inference)
        )

    examples = trees.map_leaves(one_example, new_tuple(tracer, args), in_dims)
    result = _transformed(tracer, subgraph, function, exact_items(examples), kwargs)
    results = trees.leaves(result, out_dims)
    body, operands = _graph_of(subgraph, [tensor for tensor, _ in results])
    placed = new_tuple(tracer, [dim for _, dim in results])
    options = new_tuple(tracer, [new_tuple(tracer, dims), placed, randomness, chunk_size])
    return trees.refilled(
        result, _record(tracer, higher_order.mapped, [body], [options, *batches, *operands])
    )


def _differentiated(
    tracer: TorchTracer, subgraph: Subgraph, arguments: list[Variable], chosen: Any
) -> tuple[Variable, list[Tensor]]:
    """The `chosen` arguments and their tensors. Stand-ins take their places."""
    positions = chosen if type(chosen) is tuple else (chosen,)
    if not positions or not all(type(at) is int and 0 <= at < len(arguments) for at in positions):
        raise Unsupported(NESTED_GRAPH, "argnums of grad does not count arguments from the first")
    if len(set(positions)) < len(positions):
        raise Unsupported(NESTED_GRAPH, "argnums of grad names an argument twice")
    weights = new_tuple(tracer, [arguments[at] for at in positions])
    tensors = [tensor for tensor, _ in trees.leaves(weights)]
    if not all(each.meta.dtype.is_floating_point and not each.meta.inference for each in tensors):
        raise Unsupported(NESTED_GRAPH, "grad is taken with respect to a tensor that cannot have one")
    for at in positions:
        stand_ins = (subgraph.stand_in(each.meta.needing_grad()) for each, _ in trees.leaves(arguments[at]))
        arguments[at] = trees.refilled(arguments[at], stand_ins)
    return weights if type(chosen) is tuple else weights.items[0], tensors


@RULES.call(polyfills.jacobian)
def _jacobian(
    tracer: TorchTracer,
    name: Variable,
    function: Variable,
    argnums: Variable,
    has_aux: Variable,
    chunk_size: Variable,
    /,
    *args: Variable,
) -> Variable:
    subgraph, arguments = Subgraph(tracer, name.constant()), list(args)
    weights, tensors = _differentiated(tracer, subgraph, arguments, argnums.constant())
    result = _transformed(tracer, subgraph, function, arguments, {}, needs_grad=True).force()
    parts = exact_items(result) if has_aux.constant() and result.kind is tuple else [result]
    if len(parts) != 1 + bool(has_aux.constant()):
        raise subgraph.refusal("returns something else than has_aux says")
    body, operands = _graph_of(subgraph, [tensor for tensor, _ in trees.leaves(result)])
    options = name.constant(), len(tensors), len(trees.leaves(parts[0])), chunk_size.constant()
    made = _record(tracer, higher_order.jacobian, [body], [tracer.adopt(options), *tensors, *operands])
    rows = trees.map_leaves(lambda leaf, label: trees.refilled(weights, made), parts[0])
    return new_tuple(tracer, [rows, trees.refilled(parts[1], made)]) if len(parts) > 1 else rows


RULES.trace_as(torch.func.jacrev, polyfills.jacrev)
RULES.trace_as(torch.func.jacfwd, polyfills.jacfwd)


def _made_earlier(wrapper: types.FunctionType) -> Rule:
    """What `jacrev` or `jacfwd` gave before the trace began."""

    def rule(tracer: TorchTracer, /, *args: Variable) -> Outcome:
        cells = tracer.wrap(wrapper).known(CLOSURE).force().items  # type: ignore[attr-defined]
        held = {
            name: cell.force().field(CELL_CONTENTS)
            for name, cell in zip(wrapper.__code__.co_freevars, cells, strict=True)
        }
        if "randomness" in held and held["randomness"].constant() != "error":
            raise Unsupported(NESTED_GRAPH, "jacfwd is allowed to draw random numbers")
        name = Constant(wrapper.__code__.co_qualname.partition(".")[0])
        options = held["func"], held["argnums"], held["has_aux"], held.get("chunk_size", NONE)
        return _jacobian(tracer, name, *options, *args)

    return rule


@RULES.finder
def _find(function: Any) -> Rule | None:
    is_one = type(function) is types.FunctionType and function.__code__ in higher_order.JACOBIANS
    return _made_earlier(function) if is_one else None


@RULES.call(higher_order.GRAD_AND_VALUE)
def _grad_and_value(
    tracer: TorchTracer, function: Variable, argnums: Variable, has_aux: Variable, args: Any, kwargs: Any, /
) -> Variable:
    subgraph, arguments = Subgraph(tracer, "grad"), list(args.force().items)
    weights, tensors = _differentiated(tracer, subgraph, arguments, argnums.constant())
    result = _transformed(
        tracer, subgraph, function, arguments, kwargs.force().load(), needs_grad=True
    ).force()
    parts = exact_items(result) if has_aux.constant() and result.kind is tuple else [result]
    if len(parts) != 1 + bool(has_aux.constant()) or type(parts[0].force()) is not Tensor:
        raise subgraph.refusal("returns something else than has_aux says")
    body, operands = _graph_of(subgraph, [tensor for tensor, _ in trees.leaves(result)])
    made = _record(tracer, higher_order.differentiated, [body], [Constant(len(tensors)), *tensors, *operands])
    grads = trees.refilled(weights, made)
    return new_tuple(tracer, [grads, trees.refilled(result, made)])


@RULES.call(higher_order.GRAD)
def _grad(
    tracer: TorchTracer, function: Variable, argnums: Variable, has_aux: Variable, /, *rest: Any
) -> Variable:
    grads, result = exact_items(_grad_and_value(tracer, function, argnums, has_aux, *rest))
    return new_tuple(tracer, [grads, result.items[1]]) if has_aux.constant() else grads


@RULES.call(torch.func.functional_call)
def _functional_call(
    tracer: TorchTracer,
    /,
    module: Variable,
    parameter_and_buffer_dicts: Variable,
    args: Variable = NONE,
    kwargs: Variable = NONE,
    *,
    tie_weights: Variable = TRUE,
    strict: Variable = FALSE,
) -> Variable:
    given = module, parameter_and_buffer_dicts, args, kwargs, tie_weights, strict
    result: Variable = tracer.call_sealed(tracer.wrap(polyfills.functional_call), *given)
    return result


def _unless_transformed(name: str, rule: Any) -> Rule:
    """Under a transform, these are not what they are for the plain tensors that the trace has."""

    def checked(tracer: TorchTracer, /, *args: Variable, **kwargs: Variable) -> Outcome | None:
        if tracer.recorder.is_transformed:
            raise Unsupported(NESTED_GRAPH, f"{name} is used under a torch.func transform")
        return by_rule(tracer, rule, args, kwargs)

    return checked


for _name in ("requires_grad", "is_leaf", "grad_fn"):
    Tensor.getters[_name] = _unless_transformed(_name, Tensor.getters[_name])  # type: ignore[assignment]
for _function in (autograd.APPLY, names.TensorBase.stride, names.TensorBase.is_contiguous):
    RULES.call(_function)(_unless_transformed(_function.__qualname__, RULES.rule_for(_function)))
