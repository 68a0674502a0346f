"""Gives compiled kernels the casts of weights that autocast keeps, and gives autocast theirs."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from graphlift.compat import autocast, overrides
from graphlift.ir.job import Job


@contextlib.contextmanager
def _casting(device: str, dtype: torch.dtype) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        stack.callback(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device))
        stack.callback(torch.set_autocast_dtype, device, torch.get_autocast_dtype(device))
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_enabled(device, True)
        torch.set_autocast_dtype(device, dtype)
        torch.set_autocast_cache_enabled(True)
        yield


def kept_casts(job: Job, inputs: Sequence[Any]) -> list[torch.Tensor]:
    casts = []
    for (device, dtype), group in itertools.groupby(
        job.casts, lambda cast: (inputs[cast[0]].device, cast[1])
    ):
        with _casting(device.type, dtype):
            casts += autocast.through_cache([inputs[at] for at, _ in group])
    return casts


def are_as_new(job: Job, inputs: Sequence[Any], casts: Sequence[torch.Tensor]) -> bool:
    """An old cast may have another form than the kernels were made for."""
    for (at, dtype), cast in zip(job.casts, casts, strict=True):
        weight = inputs[at]
        if cast.dtype is not dtype or cast.shape != weight.shape or cast.device != weight.device:
            return False
        if cast.stride() != weight.stride() and cast.stride() != torch.empty_like(weight).stride():
            return False
    return True


def keep_cast(weight: torch.Tensor, dtype: torch.dtype, old: torch.Tensor | None) -> None:
    """For a block that outlasts the graph. `old` is the cast, if the weight has changed since it was made."""
    with overrides.DisableAll(), _casting(weight.device.type, dtype):
        if old is None:
            autocast.through_cache([weight])
            return
        present, weight.data = weight.data, old.float()
        try:
            autocast.through_cache([weight])
        finally:
            weight.data = present


def cast_now(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return weight.detach().to(dtype)


def as_cast_of(weight: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """`values`, with the history of a cast of `weight`."""
    return _Cast.apply(weight, values)  # type: ignore[no-any-return, no-untyped-call]


class _Cast(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        return values.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None if grads[0] is None else grads[0].float(), None
