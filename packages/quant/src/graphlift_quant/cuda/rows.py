"""`reference.quantize_rows` as one Triton kernel, which also pads. Importing this module imports Triton."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from graphlift_quant.qparams import SMALLEST_SCALE

_ROUNDER = tl.constexpr(1.5 * 2**23)
_SMALLEST = tl.constexpr(SMALLEST_SCALE)
_LARGEST = tl.constexpr(torch.finfo(torch.float32).max)
_BLOCK = 1024


@triton.jit  # type: ignore[untyped-decorator]
def _kernel(x, codes, scales, rows, columns, depth, BLOCK: tl.constexpr, STEPS: tl.constexpr):  # type: ignore[no-untyped-def]
    row, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    sizes = tl.full((BLOCK,), _SMALLEST, tl.float32)
    for step in range(STEPS):
        at = step * BLOCK + lanes
        size = tl.abs(tl.load(x + row * columns + at, (at < columns) & (row < rows), 0.0).to(tl.float32))
        sizes = tl.maximum(sizes, tl.where(size <= _LARGEST, size, float("inf")))
    largest, top = tl.max(sizes), tl.full((), 127.0, tl.float32)
    is_finite = largest <= _LARGEST
    tl.store(scales + row, tl.where(is_finite, tl.div_rn(largest, top), float("nan")))
    bound = tl.where(is_finite, largest, 0.0)
    for step in range(STEPS):
        at = step * BLOCK + lanes
        value = tl.load(x + row * columns + at, (at < columns) & (row < rows), 0.0).to(tl.float32)
        value = tl.where(tl.abs(value) <= bound, value, 0.0)
        whole = (value * tl.div_rn(top, largest) + _ROUNDER) - _ROUNDER
        tl.store(codes + row * depth + at, whole.to(tl.int8), at < depth)


def quantize_rows(matrix: Tensor, rows: int, depth: int) -> tuple[Tensor, Tensor]:
    """Codes [rows, depth] and scales [rows, 1]. What lies beyond `matrix` counts as zeros."""
    codes = matrix.new_empty((rows, depth), dtype=torch.int8)
    scales = matrix.new_empty((rows, 1), dtype=torch.float32)
    block = min(_BLOCK, triton.next_power_of_2(depth))
    options: dict[str, Any] = {"BLOCK": block, "STEPS": triton.cdiv(depth, block), "enable_fp_fusion": False}
    _kernel[(rows,)](matrix.contiguous(), codes, scales, *matrix.shape, depth, **options)
    return codes, scales
