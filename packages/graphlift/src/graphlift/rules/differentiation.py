"""`backward` and `autograd.grad`. What cannot be a node of the graph runs between two graphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from graphlift.rules.operations import record
from graphlift.rules.rulebook import RULES
from graphlift.tracing.backward_passes import BackwardPass
from graphlift.tracing.breaks import BACKWARD
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import GRAD, Tensor
from graphlift_variables import Unsupported, Variable
from graphlift_variables.extend import FALSE, NONE, RAISES, TRUE, exact_items, new_tuple

_GRAD_MODE = (torch.is_grad_enabled,)


def _listed(value: Variable, *, allows_none: bool = False) -> list[Any]:
    value = value.force()
    items = [value] if type(value) is Tensor else exact_items(value)
    items = [None if allows_none and each.is_singleton(None) else each.force() for each in items or ()]
    if not items or not all(each is None or type(each) is Tensor for each in items):
        raise Unsupported(BACKWARD, "the backward pass is given something other than a list of plain tensors")
    return items


def _flag(value: Variable, default: bool = False) -> bool:
    if not value.is_singleton(None) and value.kind is not bool:
        raise Unsupported(BACKWARD, "an option of the backward pass is not a bool")
    return default if value.is_singleton(None) else bool(value.constant())


def _pass(
    tracer: TorchTracer, outputs: Variable, given: Variable, inputs: Sequence[Tensor], *, accumulates: bool
) -> BackwardPass:
    starts = _listed(outputs)
    grads = [None] * len(starts) if given.is_singleton(None) else _listed(given, allows_none=True)
    return BackwardPass(tracer, starts, grads, inputs, accumulates=accumulates)


def _backward(
    tracer: TorchTracer,
    /,
    tensors: Variable,
    grad_tensors: Variable = NONE,
    retain_graph: Variable = NONE,
    create_graph: Variable = FALSE,
    grad_variables: Variable = NONE,
    inputs: Variable = NONE,
) -> Variable:
    if _flag(create_graph) or not grad_variables.is_singleton(None):
        raise Unsupported(BACKWARD, "backward is to give .grad a history")
    leaves = [] if inputs.is_singleton(None) else _listed(inputs)
    made = _pass(tracer, tensors, grad_tensors, leaves, accumulates=True)
    for leaf, grad in made.record(retain_graph=_flag(retain_graph), create_graph=False).items():
        _accumulate(tracer, leaf, grad)
    return NONE


def _accumulate(tracer: TorchTracer, leaf: Tensor, grad: Tensor) -> None:
    held = leaf.field(GRAD) or NONE
    if held.is_singleton(None):
        leaf.set_grad(grad)
        return
    modes = tracer.recorder.modes
    was_enabled = modes.state.grad
    modes.assume(_GRAD_MODE, False)
    try:
        record(tracer, "add_", "add_", (held, grad))
    finally:
        modes.assume(_GRAD_MODE, was_enabled)


def _method(
    tracer: TorchTracer,
    tensor: Variable,
    /,
    gradient: Variable = NONE,
    retain_graph: Variable = NONE,
    create_graph: Variable = FALSE,
    inputs: Variable = NONE,
) -> Variable:
    return _backward(tracer, tensor, gradient, retain_graph, create_graph, NONE, inputs)


def _grad(
    tracer: TorchTracer,
    /,
    outputs: Variable,
    inputs: Variable,
    grad_outputs: Variable = NONE,
    retain_graph: Variable = NONE,
    create_graph: Variable = FALSE,
    only_inputs: Variable = TRUE,
    allow_unused: Variable = NONE,
    is_grads_batched: Variable = FALSE,
    materialize_grads: Variable = FALSE,
) -> Variable:
    creates, asked = _flag(create_graph), _listed(inputs)
    if _flag(is_grads_batched) or not _flag(only_inputs):
        raise Unsupported(BACKWARD, "the gradients are batched")
    made = _pass(tracer, outputs, grad_outputs, asked, accumulates=False)
    found = made.record(retain_graph=_flag(retain_graph, creates), create_graph=creates)
    is_whole = all(each in found for each in asked)
    if _flag(materialize_grads) and not (is_whole and _flag(allow_unused, True)):
        raise Unsupported(BACKWARD, "missing gradients are to be made up")
    if not is_whole and not _flag(allow_unused):
        raise Unsupported(RAISES, "a tensor that autograd.grad is asked about was not used")
    return new_tuple(tracer, [found.get(each, NONE) for each in asked])


def _register(function: Any, attempt: Any) -> None:
    position = function.__code__.co_varnames.index("inputs")

    @RULES.call(function)
    def rule(tracer: TorchTracer, /, *args: Variable, **kwargs: Variable) -> Any:
        try:
            return attempt(tracer, *args, **kwargs)
        except (Unsupported, TypeError) as error:
            tracer.recorder.note_inspection(
                args[position] if position < len(args) else kwargs.get("inputs", NONE)
            )
            if isinstance(error, Unsupported):
                raise
            raise Unsupported(RAISES, f"{function.__name__} is called with these arguments") from None


_register(torch.autograd.backward, _backward)
_register(torch.Tensor.backward, _method)
_register(torch.autograd.grad, _grad)
