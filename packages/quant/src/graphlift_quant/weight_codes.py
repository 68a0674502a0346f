"""Turns a float weight into int8 codes and scales."""

import torch

from graphlift_quant import checks
from graphlift_quant.qparams import SMALLEST_SCALE


def quantize_weight(weight: torch.Tensor, *, per_channel: bool = True) -> tuple[torch.Tensor, torch.Tensor]:
    """Return int8 codes and their scales: one for each output channel, or one for all."""
    checks.dense("quantize_weight", "weight", weight)
    if not weight.is_floating_point():
        raise TypeError(f"quantize_weight: weight must be a float tensor, not {weight.dtype}")
    if weight.dim() < 2:
        raise ValueError(f"quantize_weight: weight needs two or more dimensions, not {list(weight.shape)}")
    rows = weight.detach().float().flatten(1)
    largest = rows.abs().amax(1) if rows.shape[1] else rows.new_zeros(len(rows))
    if not largest.isfinite().all():
        raise ValueError("quantize_weight: weight holds NaN or infinity")
    if not per_channel and len(largest):
        largest = largest.max().reshape(1)
    scales = (largest / 127).clamp(min=2 * SMALLEST_SCALE)
    return (rows / scales[:, None]).round_().to(torch.int8).reshape(weight.shape), scales
