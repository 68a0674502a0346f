"""Tries an operation on real tensors of made-up data, since shape rules do not tell all that a kernel does.

They get strides and aliases wrong for some layouts, and know nothing of many errors and warnings.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphlift.compat import facts, fakes
from graphlift.ir.metadata import Meta, dense_strides
from graphlift.runtime import generators
from graphlift.tracing.signatures import Group, Reader, Result, Signature, results_in
from graphlift_variables import Unsupported
from graphlift_variables.extend import RAISES, UNMODELLED

Call = Callable[[Sequence[torch.Tensor]], Any]


def is_needed(name: str, metas: Sequence[Meta], signature: Signature) -> bool:
    """`metas` have their present sizes."""
    results = results_in(signature.result)
    if not signature.written and all(each.shares_with is not None for each in results):
        return False
    if not all(map(_can_run_on, {each.device for each in (*metas, *(each.meta for each in results))})):
        return False
    floats = {meta.dtype for meta in metas if name != "embedding" or meta.dtype is not torch.int64}
    is_plain = (
        len(floats) == 1 and floats.pop().is_floating_point and all(meta.is_contiguous for meta in metas)
    )
    return not (is_plain and name in facts.WELL_PREDICTED)


def _can_run_on(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing()
    return device.type == "cpu"


def corrected(
    name: str, signature: Signature, call: Call, metas: Sequence[Meta], hint: Callable[[Any], int]
) -> tuple[Signature, list[str]]:
    """`signature` as the kernel has it, and the warnings that it gave. Raises if the kernel always does."""
    devices = {each.device for each in (*metas, *(each.meta for each in results_in(signature.result)))}
    states = generators.states_of(devices) if signature.is_random else []
    try:
        for filler in (0, 1):  # An index needs the one, and a divisor the other.
            try:
                tensors = [_real(meta, filler) for meta in metas]
                with fakes.unheard() as heard:
                    reader = Reader(tensors, int)
                    real = reader.describe(call(tensors))
            except (MemoryError, torch.OutOfMemoryError):
                raise Unsupported(UNMODELLED, f"there is no memory to try {name} out") from None
            except Unsupported:
                raise
            except Exception as error:
                failure = f"{name} raises {type(error).__name__}: {str(error).partition(chr(10))[0]}"
                continue
            merger = _Merger(name, hint)
            result = merger.merge(signature.result, real)
            written = tuple(
                (at, reader.meta(tensors[at]) if meta.is_static else meta) for at, meta in signature.written
            )
            return signature._replace(
                result=result, written=written, eager=merger.eager or signature.eager
            ), heard
    finally:
        generators.restore(states)
    if not signature.is_fallible:
        raise Unsupported(RAISES, failure)
    return signature._replace(eager=f"{name} can be tried only on real data"), []


def _real(meta: Meta, filler: int) -> torch.Tensor:
    reach = 1 + sum((size - 1) * stride for size, stride in zip(meta.sizes, meta.strides, strict=True))
    with torch.inference_mode(meta.inference):
        extent = reach if math.prod(meta.sizes) else 0
        storage = torch.full((extent,), filler, dtype=meta.dtype, device=meta.device)
        tensor = storage.set_(storage.untyped_storage(), 0, meta.sizes, meta.strides)
        if not meta.requires_grad:
            return tensor
        return tensor.requires_grad_() if meta.inference else fakes.with_history(tensor)


class _Merger:
    def __init__(self, name: str, hint: Callable[[Any], int]) -> None:
        self._name, self._hint = name, hint
        self.eager: str | None = None

    def merge(self, predicted: Any, real: Any) -> Any:
        if type(predicted) is type(real) is Group and len(predicted.items) == len(real.items):
            return Group(predicted.kind, tuple(map(self.merge, predicted.items, real.items)))
        if type(predicted) is not Result and type(real) not in (Result, Group):
            return predicted
        if type(predicted) is not Result or type(real) is not Result:
            raise self._refusal()
        expected = predicted.meta.mapped(self._hint)
        if predicted.shares_with is None:
            predicted = predicted._replace(is_view=real.is_view)
        if predicted[1:] != real[1:] or expected.with_strides(real.meta.strides) is not real.meta:
            self.eager = f"the shape rule of {self._name} is wrong"
        if predicted.meta.is_static:
            return real
        if expected.sizes != real.meta.sizes or self.eager:
            raise self._refusal()
        if expected.strides == real.meta.strides:
            return predicted
        sizes, order = predicted.meta.sizes, real.meta.dense_order()
        if order is None:
            if expected.has_layout_of(real.meta):
                return predicted
            raise self._refusal()
        # A dimension of one element may stand anywhere in the order, and `stride()` shows where.
        whole, *strides = dense_strides((1, *sizes), [0, *(dim + 1 for dim in order)])
        known = {self._hint(each): each for each in (whole, *strides, 1)}
        triples = zip(strides, real.meta.strides, real.meta.sizes, strict=True)
        found = [known.get(seen, term) if size == 1 else term for term, seen, size in triples]
        return predicted._replace(meta=predicted.meta.with_strides(tuple(found)))

    def _refusal(self) -> Unsupported:
        return Unsupported(UNMODELLED, f"the result of {self._name} is not what its shape rule says")
