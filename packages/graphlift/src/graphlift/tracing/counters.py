"""Tensors on the CPU that count, as an optimizer's `step` does. Their values need no graph."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from graphlift.compat.tensor_access import item_of
from graphlift.ir.graph import identity
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_guards import Holds
from graphlift_variables import Constant, Variable
from graphlift_variables.extend import Number, compute, exact_items

ADDITIONS = frozenset({"iadd", "add_", "__iadd__", "_foreach_add_"})
_EXACT_BELOW = {torch.float32: 2**24, torch.float64: 2**53, torch.int64: 2**62}


def _can_count(value: Variable) -> bool:
    if type(value) is not Tensor or value.storage.increase is None:
        return False
    meta = value.meta
    return (
        not meta.sizes and meta.device.type == "cpu" and meta.dtype in _EXACT_BELOW and not meta.requires_grad
    )


def _literal(tensor: Tensor) -> Any:
    """The number that it was made from, if it was."""
    node = identity(tensor.node) if tensor.node and tensor.source is None else None
    if (
        node is None
        or not any(node.target is each for each in (torch.zeros, torch.ones, torch.tensor))
        or not node.args
    ):
        return None
    return node.args[0] if node.target is torch.tensor else int(node.target is torch.ones)


def _whole(value: Any) -> int | None:
    is_whole = type(value) is int or (type(value) is float and value.is_integer())
    return int(value) if is_whole and abs(value) < min(_EXACT_BELOW.values()) else None


def increases(args: Sequence[Variable], kwargs: Mapping[str, Variable]) -> dict[Tensor, int]:
    """How far each counter that an addition in place is given will then be from its first value."""
    first = args[0].force() if len(args) == 2 and kwargs.keys() <= {"alpha"} else None
    counters: Any = [each.force() for each in exact_items(first) or [first]] if first else []
    if not counters or not all(map(_can_count, counters)) or len(set(counters)) < len(counters):
        return {}
    amounts = []
    for each in (args[1].force(), *(value.force() for value in kwargs.values())):
        if type(each) is Tensor and _can_count(each) and not each.storage.increase:
            amounts.append(_whole(_literal(each)))
        else:
            amounts.append(_whole(each.value if type(each) is Constant else None))
    if amounts[0] is None or amounts[1:] not in ([], [1]) or amounts[0] <= 0:
        return {}
    return {each: each.storage.increase + amounts[0] for each in counters}


def read_by_guard(tracer: TorchTracer, tensor: Tensor) -> Variable | None:
    """What `item` gives for a scalar on the CPU that the trace has not changed, as a number that varies."""
    if tensor.storage.increase != 0 or not _can_count(tensor):
        return None
    if tensor.source is None:
        whole = _whole(_literal(tensor))
        return (
            None
            if whole is None
            else Constant(float(whole) if tensor.meta.dtype.is_floating_point else whole)
        )
    tracer.recorder.writes.need_apart = True
    return Number(tracer, tensor.source.query(item_of), item_of(tensor.real))


def value_of(tracer: TorchTracer, tensor: Tensor) -> Variable | None:
    """What `item` gives, if this trace has counted in `tensor`."""
    increase = tensor.storage.increase
    if not increase or not _can_count(tensor):
        return None
    kind, limit = float if tensor.meta.dtype.is_floating_point else int, _EXACT_BELOW[tensor.meta.dtype]
    start = _whole(_literal(tensor) if tensor.source is None else item_of(tensor.real))
    if start is None or not 0 <= start < limit - increase:
        return None
    if tensor.source is None:
        return Constant(kind(start + increase))
    source = tensor.source.query(item_of)
    # Counters that are equal are taken to stay so, and the graph then takes one number for them all.
    first = tracer.state.setdefault((operator.iadd, start, kind), source)
    if first is source:
        tracer.require(Holds(("eq", ("mod", source, 1), 0)))
        tracer.require(Holds(("ge", source, 0)))
    else:
        tracer.require(Holds(("eq", source, first)))
    tracer.require(Holds(("lt", first, limit - increase)))
    tracer.recorder.writes.need_apart = True
    return compute(tracer, "add", [Number(tracer, first, kind(start)), Constant(kind(increase))])
