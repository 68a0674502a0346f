"""Old idioms: `torch.LongTensor` and its kin, and `Variable`. Also the first call of a lazy module."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch.nn.modules.lazy import LazyModuleMixin

from graphlift.compat import names
from graphlift.rules import arrays
from graphlift.rules.rulebook import RULES
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_variables import Constant, Unsupported, Variable
from graphlift_variables.extend import FALSE, FIRST_USE, Class, boolean, new_tuple


def type_name(value: Variable) -> Variable:
    """For one of these classes, the string that `Tensor.type` takes and gives in its place."""
    cls = value.force()
    if type(cls) is not Class or cls.real not in names.LEGACY_CLASSES:
        return value
    return Constant(f"{cls.constant().__module__}.{cls.real.__name__}")


def construct(tracer: TorchTracer, args: Sequence[Variable], **options: Any) -> Variable | None:
    """No mode hears of these constructors, so under one they really run."""
    if tracer.recorder.overrides.modes_apply():
        return None
    keywords, first = (
        {name: tracer.wrap(value) for name, value in options.items()},
        args[0].force() if args else None,
    )
    if all(each.kind is int for each in args) or (len(args) == 1 and args[0].kind is torch.Size):
        sizes = args[0] if first and first.kind is torch.Size else new_tuple(tracer, args or [Constant(0)])
        return tracer.recorder.call(torch.empty, "empty", (sizes,), keywords)
    if first is None or len(args) > 1:
        return None
    if first.kind is numpy.ndarray:
        first = arrays.as_tensor(tracer, first, is_shared=False)
        fits = type(first) is Tensor and first.meta.dtype is not options["dtype"] and bool(first.meta.sizes)
        if fits and first.meta.dtype.is_floating_point <= options["dtype"].is_floating_point:  # type: ignore[union-attr]
            return tracer.recorder.call("to", "to", (first, keywords["dtype"]))  # type: ignore[arg-type]
        first = arrays.as_tensor(tracer, args[0].force(), is_shared=True)
        return (
            first
            if type(first) is Tensor and first.meta.dtype is options["dtype"] and first.meta.sizes
            else None
        )
    if type(first) is Tensor:
        fits = first.meta.dtype is options["dtype"] and first.meta.device.type == options.get("device", "cpu")
        return tracer.recorder.call(torch.ops.aten.alias.default, "alias", (first,)) if fits else None
    return (
        tracer.recorder.call(torch.tensor, "tensor", (first,), keywords)
        if first.kind in (list, tuple)
        else None
    )


def _constructor(cls: Any) -> None:
    RULES.call(cls)(lambda tracer, /, *args: construct(tracer, args, dtype=cls.dtype, device="cpu"))


@RULES.call(torch.autograd.Variable)
def _variable(
    tracer: TorchTracer, /, data: Variable, requires_grad: Variable = FALSE, volatile: Variable = FALSE
) -> Variable | None:
    if type(data.force()) is not Tensor or requires_grad.kind is not bool or not volatile.is_singleton(False):
        return None
    made = tracer.recorder.call("detach", "detach", (data,))
    if requires_grad.constant():
        return tracer.recorder.call("requires_grad_", "requires_grad_", (made,))
    return made


@RULES.call(LazyModuleMixin._infer_parameters)
def _first_call_of_lazy_module(tracer: TorchTracer, module: Variable, /, *args: Variable) -> Variable:
    raise Unsupported(FIRST_USE, f"{module.kind.__name__} has yet to make its parameters")


for _cls in names.LEGACY_CLASSES:
    if _cls.__module__ == "torch":
        _constructor(_cls)


@RULES.call(type(torch.FloatTensor).__instancecheck__)
def _is_instance(tracer: TorchTracer, cls: Variable, value: Variable, /) -> Variable | None:
    tensor, name = value.force(), type_name(cls)
    if type(tensor) is not Tensor or name is cls:
        return None
    return boolean(tracer.recorder.query("type", "type", (tensor,)).constant() == name.constant())
