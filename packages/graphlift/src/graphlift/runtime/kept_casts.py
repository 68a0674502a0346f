"""Gives compiled kernels the casts of weights that autocast keeps, and gives autocast theirs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from graphlift.compat import autocast, overrides
from graphlift.runtime.runner import NeverStarted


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
        with torch.no_grad():
            yield


def kept_casts(device: str, dtype: torch.dtype, *weights: torch.Tensor) -> list[torch.Tensor]:
    """It comes first in its graph. An old cast may have another form than the kernels were made for."""
    with _casting(device, dtype):
        casts = autocast.through_cache(weights)
    for weight, cast in zip(weights, casts, strict=True):
        if cast.dtype is not dtype or cast.shape != weight.shape or cast.device != weight.device:
            raise NeverStarted
        if cast.stride() != weight.stride() and cast.stride() != torch.empty_like(weight).stride():
            raise NeverStarted
    return casts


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
    generate_vmap_rule = True

    @staticmethod
    def forward(weight: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return values.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None if grads[0] is None else grads[0].float(), None
