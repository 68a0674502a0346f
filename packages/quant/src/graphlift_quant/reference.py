"""What the ops compute, in slow and plain torch. Weights here are unpacked codes.

Sums of products are exact integers. Every later step is one float32 operation, in the order written.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from graphlift_quant.qparams import CODE_RANGES, SMALLEST_SCALE, QParams, add_ratio, unit_of

__all__ = ["add", "conv2d", "dequantize", "dynamic_linear", "linear", "quantize", "quantize_rows"]


def _finish(steps: Tensor, out: QParams | None, relu: bool) -> Tensor:
    """Round half to even, add the zero point, saturate. NaN becomes the lowest code allowed."""
    if out is None:
        return steps.relu() if relu else steps
    lowest, highest = CODE_RANGES[out.dtype]
    codes = steps.round().nan_to_num(nan=-torch.inf) + out.zero_point
    return codes.clamp(out.zero_point if relu else lowest, highest).to(out.dtype)


def _steps(x: Tensor, params: QParams, ratio: float) -> Tensor:
    return (x.float() - params.zero_point) * ratio


def _rescale(sums: Tensor, x_params: QParams, scales: Tensor, bias: Tensor | None, unit: float) -> Tensor:
    """Output channels come last."""
    steps = sums.round().float() * (scales * (x_params.scale / unit))
    return steps if bias is None else steps + bias.float() * (1 / unit)


def quantize(x: Tensor, params: QParams) -> Tensor:
    return _finish(x.float() * (1 / params.scale), params, relu=False)


def dequantize(x: Tensor, params: QParams) -> Tensor:
    return _steps(x, params, params.scale)


def add(
    a: Tensor, a_params: QParams, b: Tensor, b_params: QParams, out: QParams, *, relu: bool = False
) -> Tensor:
    steps = _steps(a, a_params, add_ratio(a_params, out)) + _steps(b, b_params, add_ratio(b_params, out))
    return _finish(steps, out, relu)


def linear(
    x: Tensor,
    x_params: QParams,
    codes: Tensor,
    scales: Tensor,
    bias: Tensor | None,
    out: QParams | None,
    *,
    relu: bool = False,
) -> Tensor:
    sums = F.linear(x.double() - x_params.zero_point, codes.double())
    return _finish(_rescale(sums, x_params, scales, bias, unit_of(out)), out, relu)


def conv2d(
    x: Tensor,
    x_params: QParams,
    codes: Tensor,
    scales: Tensor,
    bias: Tensor | None,
    out: QParams | None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    relu: bool = False,
    residual: tuple[Tensor, QParams] | None = None,
) -> Tensor:
    sums = F.conv2d(x.double() - x_params.zero_point, codes.double(), None, stride, padding, dilation, groups)
    steps = _rescale(sums.movedim(1, -1), x_params, scales, bias, unit_of(out)).movedim(-1, 1)
    if residual is not None:
        steps = steps + _steps(*residual, residual[1].scale / unit_of(out))
    return _finish(steps, out, relu)


def quantize_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    """Symmetric int8 codes, and a scale for each row. A row that is not finite gets a NaN scale."""
    x = x.float()
    largest = F.pad(x.abs(), (0, 1), value=SMALLEST_SCALE).amax(-1, keepdim=True)
    top = torch.full_like(largest, 127)  # a tensor, because torch may multiply by a number's reciprocal
    codes = _finish(x * (top / largest), QParams(1.0), relu=False)
    return codes, torch.where(largest.isfinite(), largest / top, torch.nan)


def dynamic_linear(
    x: Tensor, codes: Tensor, scales: Tensor, bias: Tensor | None, *, activation: str | None = None
) -> Tensor:
    """The kernels' gelu approximates this one, to within 1e-5."""
    rows, row_scales = quantize_rows(x)
    y = F.linear(rows.double(), codes.double()).float() * scales * row_scales
    y = y if bias is None else y + bias.float()
    return (F.gelu(y) if activation == "gelu" else y.relu() if activation == "relu" else y).to(x.dtype)
