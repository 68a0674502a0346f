"""A launch of a user's Triton kernel is a node, which is taken to write to every tensor that it is given."""

from __future__ import annotations

import types
from typing import Any

from graphlift.ir.graph import Effects
from graphlift.rules.rulebook import RULES
from graphlift.runtime.launches import launch
from graphlift.tracing.breaks import ARGUMENT
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_variables import Instance, Unsupported, Variable
from graphlift_variables.extend import NONE, Rule, exact_items, new_dict, new_tuple

_LAUNCHERS = ("JITFunction.run", "Autotuner.run", "Heuristics.run", "InterpretedFunction.run")


def _launch(
    tracer: TorchTracer,
    kernel: Variable,
    /,
    *args: Variable,
    grid: Variable,
    warmup: Variable,
    **kwargs: Variable,
) -> Variable:
    kernel, recorder = kernel.force(), tracer.recorder
    if not isinstance(kernel, Instance) or kernel.source is None or not warmup.is_singleton(False):
        raise Unsupported(ARGUMENT, "a Triton kernel is made, or warmed up, inside the function")
    tracer.pin(kernel.source, kernel.real)
    given = {**dict(zip(kernel.real.arg_names, args, strict=False)), **kwargs}
    choices = [each.all_kwargs() for each in getattr(kernel.real, "configs", ())] or [{}]
    if exact_items(grid.force()) is None and hasattr(kernel.real, "values"):
        raise Unsupported(ARGUMENT, "the grid of a Triton kernel depends on its heuristics")
    grids = [_grid_for(tracer, grid, given, choice) for choice in choices]
    values = [each.force() for each in (*args, *kwargs.values())]
    node = recorder.add(launch, [kernel, new_tuple(tracer, grids), tracer.adopt(tuple(kwargs)), *values])
    node.effects, node.must_run = Effects(eager="a Triton kernel is launched as it is"), True
    for tensor in dict.fromkeys(each for each in values if type(each) is Tensor):
        node.written += (recorder.inputs.operand(tensor),)
        tensor.storage.bounds = tensor.storage.number = tensor.storage.increase = None
        recorder.writes.note(tensor, recorder.inputs.owner_of(tensor), keeps_form=True, name="launch")
    recorder.backward_objections[node] = "a Triton kernel has run in the same graph"
    return NONE


def _grid_for(
    tracer: TorchTracer, grid: Variable, given: dict[str, Variable], choice: dict[str, Any]
) -> Variable:
    if exact_items(grid.force()) is None:
        chosen = {name: tracer.wrap(value) for name, value in choice.items()}
        grid = tracer.call_sealed(grid, new_dict(tracer, {**given, **chosen}))
    return new_tuple(tracer, [tracer.adopt(tuple(choice.items())), grid])


@RULES.finder
def _find(function: Any) -> Rule | None:
    is_tritons = type(function) is types.FunctionType and str(function.__module__).startswith(
        "triton.runtime"
    )
    return _launch if is_tritons and function.__qualname__ in _LAUNCHERS else None
