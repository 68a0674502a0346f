"""A linear's weight on CUDA, as one uint8 tensor: the codes as cuDNN takes them, and then the scales."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from graphlift_quant.cuda import lowering
from graphlift_quant.geometry import Geometry
from graphlift_quant.weight import PackedWeight, cudnn_depth
from graphlift_quant.weight_codes import quantize_weight


def _code_bytes(outputs: int, inputs: int) -> int:
    return -(-outputs * cudnn_depth(inputs) // 16) * 16  # cuDNN wants each operand aligned


def packed_bytes(outputs: int, inputs: int) -> int:
    return _code_bytes(outputs, inputs) + 4 * outputs


def pack(matrix: Tensor) -> Tensor:
    codes, scales = quantize_weight(matrix)
    packed = matrix.new_zeros(packed_bytes(*matrix.shape), dtype=torch.uint8)
    flat = lowering.pack(codes, Geometry()).view(torch.uint8)
    packed[: len(flat)], packed[_code_bytes(*matrix.shape) :] = flat, scales.view(torch.uint8)
    return packed


def linears(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor | None],
    outputs: Sequence[int],
    activation: str | None,
) -> list[Tensor]:
    inputs, unpacked = x.shape[-1], []
    for packed, bias, count in zip(weights, biases, outputs, strict=True):
        codes = packed[: count * cudnn_depth(inputs)].view(torch.int8)
        scales = packed[_code_bytes(count, inputs) :].view(torch.float32)
        shift = torch.zeros_like(scales) if bias is None else bias.detach().float().contiguous()
        unused_sums = scales.view(torch.int32)  # The rows of `x` have no zero point.
        unpacked.append(PackedWeight(codes, scales, shift, unused_sums, (count, inputs), Geometry()))
    return lowering.dynamic_linears(x, unpacked, activation)
