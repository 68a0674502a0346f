"""What is known of a tensor's values from the operation that made it: `rand` is never negative."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import torch

from graphlift.tracing.tensor import Tensor
from graphlift_variables import Constant, Variable

_UNIFORM = ("rand", "rand_like")
_ORDERINGS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}
OPERATIONS = frozenset({*_UNIFORM, *_ORDERINGS})


def note(name: str, args: Sequence[Variable], result: Tensor) -> None:
    if name in _UNIFORM:
        dtype = result.meta.dtype
        if dtype in (torch.float32, torch.float64):
            result.storage.bounds = 0.0, 1.0 - torch.finfo(dtype).eps / 2
        return
    ends = [_bounds(argument.force()) for argument in args]
    if len(ends) == 2 and ends[0] and ends[1]:
        outcomes = {_ORDERINGS[name](left, right) for left in ends[0] for right in ends[1]}
        if len(outcomes) == 1:
            result.storage.bounds = (float(outcomes.pop()),) * 2


def _bounds(value: Variable) -> tuple[float, float] | None:
    if type(value) is Tensor:
        return value.storage.bounds if value.meta.dtype in (torch.float32, torch.float64) else None
    if type(value) is Constant and value.kind in (int, float):
        # A value between these could round to either side of a bound when it is cast to the tensor's dtype.
        return (value.value,) * 2 if value.value == 0 or abs(value.value) >= 1 else None
    return None


def known_truth(tensor: Tensor) -> bool | None:
    bounds = tensor.storage.bounds
    if bounds is None or bounds[0] != bounds[1] or any(size != 1 for size in tensor.meta.sizes):
        return None
    return bool(bounds[0])
