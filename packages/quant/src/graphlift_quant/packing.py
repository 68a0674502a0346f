"""Turns weights into codes, and codes into packed weights. Weights are symmetric: their zero point is 0."""

from collections.abc import Sequence

import torch

from graphlift_quant import checks, devices
from graphlift_quant.geometry import Geometry
from graphlift_quant.qparams import LARGEST_SCALE, SMALLEST_SCALE
from graphlift_quant.weight import PackedWeight, check_weight_shape


def pack_linear(
    codes: torch.Tensor, scales: torch.Tensor | float, bias: torch.Tensor | None = None
) -> PackedWeight:
    """Pack int8 `codes`, shaped [out, in], for `linear` and `dynamic_linear`. The bias is in real units."""
    return _pack("pack_linear", 2, codes, scales, bias, Geometry())


def pack_conv2d(
    codes: torch.Tensor,
    scales: torch.Tensor | float,
    bias: torch.Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> PackedWeight:
    """Pack int8 `codes`, shaped [out, in / groups, height, width], for `conv2d`."""
    return _pack("pack_conv2d", 4, codes, scales, bias, Geometry.of(stride, padding, dilation, groups))


def _pack(
    op: str,
    dimensions: int,
    codes: torch.Tensor,
    scales: torch.Tensor | float,
    bias: torch.Tensor | None,
    geometry: Geometry,
) -> PackedWeight:
    checks.dense(op, "codes", codes)
    if codes.dtype is not torch.int8:
        raise TypeError(f"{op}: codes must be torch.int8, not {codes.dtype}; quantize_weight makes them")
    if codes.dim() != dimensions:
        raise ValueError(f"{op}: codes must have {dimensions} dimensions, not shape {list(codes.shape)}")
    shape = tuple(codes.shape)
    check_weight_shape(shape, geometry)
    data = devices.kernels_for(codes).pack(codes, geometry)
    sums = codes.flatten(1).sum(1, dtype=torch.int32)
    return PackedWeight(data, _scales(op, scales, codes), _bias(op, bias, codes), sums, shape, geometry)


def _scales(op: str, scales: torch.Tensor | float, codes: torch.Tensor) -> torch.Tensor:
    values = torch.as_tensor(scales, dtype=torch.float32, device=codes.device).detach().flatten()
    if len(values) not in (1, len(codes)):
        raise ValueError(f"{op}: expected 1 or {len(codes)} scales, not {len(values)}")
    if len(bad := values[~((values >= SMALLEST_SCALE) & (values <= LARGEST_SCALE))]):
        raise ValueError(f"{op}: every scale must be positive and finite, but one is {bad[0].item()}")
    return values.expand(len(codes)).clone(memory_format=torch.contiguous_format)


def _bias(op: str, bias: torch.Tensor | None, codes: torch.Tensor) -> torch.Tensor:
    result = codes.new_zeros(len(codes), dtype=torch.float32)
    if bias is None:
        return result
    checks.dense(op, "bias", bias)
    if not bias.is_floating_point():
        raise TypeError(f"{op}: bias must be a float tensor, not {bias.dtype}")
    if bias.shape != result.shape:
        raise ValueError(f"{op}: bias must have shape {list(result.shape)}, not {list(bias.shape)}")
    checks.same_device(op, "bias", bias, "codes", codes)
    return result.copy_(bias.detach())
