"""Code written for `torch.compile`, and the parts of torch that are not traced."""

from __future__ import annotations

import types
from typing import Any

import torch

from graphlift.compat import distributed, higher_order, markers, names
from graphlift.compat.markers import Mark
from graphlift.ir.graph import Effects
from graphlift.rules import polyfills
from graphlift.rules.rulebook import RULES
from graphlift.tracing.breaks import TORCH_RUNTIME
from graphlift.tracing.recorder import TorchTracer
from graphlift_interpreter.extend import call_outside_graph, refuse_call, request_break
from graphlift_variables import Call, Unsupported, Variable
from graphlift_variables.extend import NONE, Rule, boolean, calling

_DEPTH = 3
_PLAIN = {*higher_order.PLAIN, torch.autograd.profiler.record_function.__init__.__code__}


@RULES.call(torch.compiler.is_compiling)
def _is_compiling(tracer: TorchTracer) -> Variable:
    """A module's call asks in order to skip some hooks, and an optimizer in order to round otherwise."""
    return boolean(
        tracer.frame.program.code is not names.module_call_with_hooks.__code__ and not _in_optim(tracer)
    )


def _in_optim(tracer: TorchTracer) -> bool:
    return str(tracer.frame.scope.real.get("__name__")).startswith(names.OPTIMIZERS)


@RULES.call(torch.compiler.is_dynamo_compiling)
def _is_dynamo_compiling(tracer: TorchTracer) -> Variable:
    """Where torch itself asks, it goes on to hand Dynamo things that nothing else can run."""
    caller = tracer.user_frames()[-1:]
    if any(each.program.code in higher_order.ASK_FOR_DYNAMO for each in caller):
        return boolean(True)
    return boolean(not any(str(each.scope.real.get("__name__")).startswith("torch.") for each in caller))


@RULES.call(torch.compiler.cudagraph_mark_step_begin)
def _begin_step(tracer: TorchTracer) -> Variable:
    node = tracer.recorder.add(torch.compiler.cudagraph_mark_step_begin, ())
    node.effects, node.must_run = Effects(eager="a step of CUDA graphs begins"), True
    return NONE


RULES.trace_as(names.ASSERT_WITH, polyfills.check_with)


def _between_graphs(function: types.FunctionType, *, by_code: bool = True) -> Rule:
    detail = f"{function.__qualname__.partition('.<locals>')[0]} runs eagerly"

    def rule(tracer: TorchTracer, /, *args: Variable, **kwargs: Variable) -> Variable:
        raise Unsupported(TORCH_RUNTIME, detail)

    rule.holds_for_code = by_code  # type: ignore[attr-defined]
    return rule


for _setup in (*names.BACKWARD_HOOK_SETUP, *names.DDP_RUNTIME):
    RULES.call(_setup)(_between_graphs(_setup))  # type: ignore[arg-type]


def _unwrapping(
    wrapper: types.FunctionType, *, outside_graph: bool, attribute: str = markers.WRAPPED
) -> Rule:
    def rule(tracer: TorchTracer, /, *args: Variable, **kwargs: Variable) -> Any:
        holder: Any = tracer.wrap(wrapper)
        wrapped = holder.namespace().get(attribute)
        if outside_graph:
            return call_outside_graph(tracer, wrapped, *args, **kwargs)
        return Call(wrapped, args, kwargs)

    return rule


def _constant_result(function: types.FunctionType) -> Rule:
    def real(value: Any) -> Any:
        return value.constant() if value.is_constant(_DEPTH) else value.force().real

    def rule(tracer: TorchTracer, /, *args: Variable, **kwargs: Variable) -> Variable | None:
        if any(each.source is None and not each.is_constant(_DEPTH) for each in (*args, *kwargs.values())):
            return None
        tracer.limit_to_process("it assumes that a function's result is constant")
        values, options = [*map(real, args)], {name: real(value) for name, value in kwargs.items()}
        results, key = tracer.remembered, (function, tracer.steps)
        if key not in results:
            results[key] = tracer.natively(function, *values, **options)
        return tracer.wrap(results[key])

    return rule


def _hint(tracer: TorchTracer, tensor: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
    if not tensor.force().is_array:
        raise Unsupported(TORCH_RUNTIME, "something other than a tensor is marked for Dynamo")
    return NONE


_MARKED: dict[Mark, Rule | None] = {
    Mark.GRAPH_BREAK: lambda tracer, /, *args, **kwargs: NONE if _in_optim(tracer) else request_break(tracer),
    Mark.MODULE_CALL: calling(names.module_call),
    Mark.HINT: _hint,
    Mark.BOOKKEEPING: lambda tracer, /, *args: NONE,
    Mark.PLAIN: None,
}


@RULES.finder
def _find(function: Any) -> Rule | None:
    if type(function) is not types.FunctionType:
        return None
    mark = markers.mark_of(function)
    if mark is None:
        home = str(function.__globals__.get("__name__"))
        is_eager = home.startswith(names.EAGER_MODULES) and function.__code__ not in _PLAIN
        is_eager = (
            is_eager
            and function.__code__ not in higher_order.JACOBIANS
            and not distributed.is_plain(function)
        )
        return _between_graphs(function) if is_eager else None
    if mark in _MARKED:
        return _MARKED[mark]
    if mark is Mark.DISABLED:  # Torch disables some of its own, which no user can undo.
        if str(function.__module__).startswith(names.OPTIMIZERS):
            return _unwrapping(function, outside_graph=False, attribute="__wrapped__")
        is_torchs = str(function.__module__).startswith("torch.")
        return _between_graphs(function, by_code=False) if is_torchs else refuse_call
    if mark is Mark.CONSTANT_RESULT:
        return _constant_result(function)
    return _unwrapping(function, outside_graph=mark is Mark.OWN_FRAME_DISABLED)
