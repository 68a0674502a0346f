"""`DTensor` and the functional collectives."""

from __future__ import annotations

import types
from typing import Any

from graphlift.compat import distributed, fakes
from graphlift.rules import markers  # noqa: F401  (these rules come before its refusals)
from graphlift.rules.rulebook import RULES
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_variables import Variable
from graphlift_variables.extend import TRUE, Rule


def learn_descriptions() -> None:
    """Meshes and placements are constants."""
    for kind in distributed.new_descriptions():
        RULES.singletons.add(kind)
        if kind.__name__ != "DeviceMesh":
            RULES.fold(kind)


def _operation(function: types.FunctionType) -> Rule:
    return lambda tracer, /, *args, **kwargs: tracer.recorder.call(function, function.__name__, args, kwargs)


def _fact(function: types.FunctionType) -> Rule:
    def rule(tracer: TorchTracer, tensor: Variable, /) -> Variable | None:
        tensor = tensor.force()
        return (
            tracer.wrap(function(tensor.meta.fake(fakes.static_mode()))) if type(tensor) is Tensor else None
        )

    return rule


def _of_a_group(function: types.FunctionType) -> Rule:
    def rule(tracer: TorchTracer, group: Any, /) -> Variable | None:
        if group.kind is str:
            return tracer.adopt(tracer.recorder.modes.read(function, group.constant()))
        source = group.source and group.source.query(function)
        return source and tracer.resolve(source, source.get(group.force().real))

    return rule


@RULES.finder
def _find(function: Any) -> Rule | None:
    if type(function) is not types.FunctionType:
        return None
    where = distributed.address(function)
    if where == distributed.IS_TRACING:  # The result of a collective is then waited for at once.
        return lambda tracer: TRUE
    if where in distributed.OPERATIONS:
        return _operation(function)
    if where in distributed.FACTS:
        return _fact(function)
    return _of_a_group(function) if where in distributed.OF_A_GROUP else None
