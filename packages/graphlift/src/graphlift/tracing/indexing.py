"""Torch's subscripts fix the value of a symbolic int, and `select` does not. So `x[:, i]` becomes that."""

from __future__ import annotations

import types
from collections.abc import Sequence

import torch

from graphlift.tracing.pending import Pending
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_variables import Constant, Variable
from graphlift_variables.extend import Number, Slice, Tuple, new_list, new_slice, new_tuple

_INDEX_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8)


def select_varying(tracer: TorchTracer, tensor: Variable, key: Variable) -> tuple[Variable, Variable | None]:
    """What is left of `tensor[key]` once its varying ints are applied. The key is None if that was all."""
    key = key.force()
    parts = [part.force() for part in key.items] if type(key) is Tuple and key.kind is tuple else [key]
    varying = [at for at, part in enumerate(parts) if type(part) in (Number, Pending) and part.kind is int]
    widths = _widths(tracer, tensor.force(), parts) if varying else None
    if widths is None:
        return tensor, key
    for at in reversed(varying):
        operands = tensor, Constant(sum(widths[:at])), parts.pop(at)
        tensor = tracer.recorder.call(torch.select, "select", operands, reads_data=operands[2].is_pending)
    return tensor, new_tuple(tracer, parts) if parts else None


def indexed(tracer: TorchTracer, tensor: Variable, key: Variable) -> Variable | None:
    """`tensor[key]` for a key of tensors and ints, without reading any of them."""
    key, recorder = key.force(), tracer.recorder
    parts = [part.force() for part in key.items] if type(key) is Tuple and key.kind is tuple else [key]
    if not all(type(part) is Tensor or part.kind is int for part in parts):
        return None
    options = {"device": Constant(tensor.force().meta.device)}  # type: ignore[attr-defined]
    empty = new_tuple(tracer, ())
    parts = [
        x if type(x) is Tensor else recorder.call(torch.full, "full", (empty, x), options) for x in parts
    ]
    return recorder.call(torch.ops.aten.index.Tensor, "index", (tensor, new_list(tracer, parts)))


def with_ints(tracer: TorchTracer, key: Variable, *, is_bound: bool = False) -> Variable:
    """`key` with a number in place of each tensor that torch would take for one; itself if it has none."""
    key = key.force()
    if type(key) is Tensor:
        meta = key.meta
        is_single = all(size == 1 for size in meta.sizes) if is_bound else not meta.sizes
        is_int = is_single and meta.dtype in _INDEX_DTYPES and meta.device.type != "meta"
        return tracer.recorder.numbers.read("item", "an index", [key], int, can_fail=False) if is_int else key
    if type(key) is not Slice and not (type(key) is Tuple and key.kind is tuple):
        return key
    parts = key.parts() if isinstance(key, Slice) else key.items
    items = [with_ints(tracer, part, is_bound=type(key) is Slice) for part in parts]
    if all(item is part.force() for item, part in zip(items, parts, strict=True)):
        return key
    return new_slice(tracer, *items) if type(key) is Slice else new_tuple(tracer, items)


def _widths(tracer: TorchTracer, tensor: Variable, parts: Sequence[Variable]) -> list[int] | None:
    """How many dimensions each part of a key uses up; None unless that is plain to see, and they fit."""
    if type(tensor) is not Tensor or tracer.recorder.overrides.apply_to([tensor, *parts]):
        return None
    widths = []
    for part in parts:
        if type(part) is Tensor:
            widths.append(len(part.meta.sizes) if part.meta.dtype in (torch.bool, torch.uint8) else 1)
        elif part.kind in (int, slice, types.NoneType, types.EllipsisType):
            widths.append(int(part.kind in (int, slice)))
        else:
            return None
    rest = len(tensor.meta.sizes) - sum(widths)
    ellipses = [at for at, part in enumerate(parts) if part.kind is types.EllipsisType]
    if ellipses:
        widths[ellipses[0]] = rest
    return widths if rest >= 0 and len(ellipses) < 2 else None
