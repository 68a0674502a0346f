"""`torch.LongTensor` and its kin, as constructors from lists, as arguments of `type`, and in `isinstance`."""

from __future__ import annotations

from typing import Any

import torch

from graphlift.compat import names
from graphlift.rules.rulebook import RULES
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_variables import Constant, Variable
from graphlift_variables.extend import Class, boolean


def type_name(value: Variable) -> Variable:
    """For one of these classes, the string that `Tensor.type` takes and gives in its place."""
    cls = value.force()
    if type(cls) is not Class or cls.real not in names.LEGACY_CLASSES:
        return value
    return Constant(f"{cls.constant().__module__}.{cls.real.__name__}")


def from_list(tracer: TorchTracer, values: Variable, **options: object) -> Variable | None:
    """No mode hears of these constructors, so under one they really run."""
    if values.kind is not list or tracer.recorder.overrides.modes_apply():
        return None
    keywords = {name: tracer.wrap(value) for name, value in options.items()}
    made: Variable = tracer.recorder.call(torch.tensor, "tensor", (values,), keywords)
    return made


def _constructor(cls: Any) -> None:
    RULES.call(cls)(lambda tracer, values, /: from_list(tracer, values, dtype=cls.dtype, device="cpu"))


for _cls in names.LEGACY_CLASSES:
    if _cls.__module__ == "torch":
        _constructor(_cls)


@RULES.call(type(torch.FloatTensor).__instancecheck__)
def _is_instance(tracer: TorchTracer, cls: Variable, value: Variable, /) -> Variable | None:
    tensor, name = value.force(), type_name(cls)
    if type(tensor) is not Tensor or name is cls:
        return None
    return boolean(tracer.recorder.query("type", "type", (tensor,)).constant() == name.constant())
