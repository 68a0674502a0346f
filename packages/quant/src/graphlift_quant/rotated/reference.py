"""What the kernels compute with a rotated weight, bit for bit, in slow and plain torch.

Row `n` of the weight stands for `rotate_back(codes[n] * scales[n]) * gains + shares[n] * direction`.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from graphlift_quant.qparams import SMALLEST_SCALE
from graphlift_quant.rotated.layout import CHUNK, STEP, depth_of, parts_of

INPUT_CHAIN, WEIGHT_CHAIN = 163.0, 196.0
_LONGEST_WINDOW = 65536


def _windows(depth: int) -> list[tuple[slice, Tensor]]:
    """The longest power of two at the start of a row, and then at its end; and fixed signs for each."""
    length = 1 << depth.bit_length() >> 1
    windows = []
    for number, first in enumerate(sorted({0, depth - length}) if depth else ()):
        bits = (torch.arange(length) + number * _LONGEST_WINDOW + 1) * 0x2C1B3C6D % 2**32
        bits = (bits ^ bits >> 15) * 0x297A2D39 % 2**32
        bits = (bits ^ bits >> 15) * 0x2C1B3C6D % 2**32
        windows.append((slice(first, first + length), 1.0 - 2.0 * (bits >> 31).float()))
    return windows


def _hadamard(x: Tensor) -> Tensor:
    length = x.shape[-1]
    x = x * (1 / math.sqrt(length))
    for stage in range(length.bit_length() - 1):
        low, high = x.unflatten(-1, (length >> stage + 1, 2, 1 << stage)).unbind(-2)
        x = torch.stack([low + high, low - high], -2).flatten(-3)
    return x


def rotate(x: Tensor) -> Tensor:
    x = x.clone()
    for window, signs in _windows(x.shape[-1]):
        x[..., window] = _hadamard(x[..., window] * signs)
    return x


def rotate_back(x: Tensor) -> Tensor:
    x = x.clone()
    for window, signs in reversed(_windows(x.shape[-1])):
        x[..., window] = _hadamard(x[..., window]) * signs
    return x


def _fold(x: Tensor, left: int) -> Tensor:
    while x.shape[-1] > left:
        x = torch.add(*x.chunk(2, -1))
    return x


def _largest(x: Tensor, least: float) -> Tensor:
    return F.pad(x, (0, 1), value=least).amax(-1, keepdim=True)


def round_rows(x: Tensor, *, is_input: bool) -> tuple[Tensor, Tensor]:
    """Codes, and a scale for each row, within the limits that let AVX2 sum a chain of 16 in 16 bits."""
    sizes = torch.cat([x, x[..., ::2] + x[..., 1::2]], -1).abs() if is_input else x.abs()
    peak = _largest(sizes, SMALLEST_SCALE)
    one = torch.ones_like(peak)  # a tensor, because torch may multiply by a number's reciprocal
    inverse = one * 127 / peak
    halves = _fold((x * inverse).square().unflatten(-1, (x.shape[-1] // CHUNK, CHUNK)), STEP)
    longest = _largest((halves[..., ::2] + halves[..., 1::2]).flatten(-2), 0).double().sqrt().float()
    limit = one * (INPUT_CHAIN if is_input else WEIGHT_CHAIN)
    inverse = inverse * (limit / torch.maximum(limit, longest))
    return (x * inverse).round().nan_to_num(), torch.where(peak.isfinite(), one / inverse, torch.nan)


def unpack(packed: Tensor, outputs: int, inputs: int) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gains, the common direction, and each output's scale, share and codes."""
    gains, direction, scales, shares, codes = parts_of(packed, outputs, inputs)
    rows = codes.transpose(1, 2).flatten(2).flatten(0, 1)[:outputs].float() - 128
    return gains, direction, scales.flatten()[:outputs], shares.flatten()[:outputs], rows


def linear(
    x: Tensor, packed: Tensor, bias: Tensor | None, outputs: int, activation: str | None = None
) -> Tensor:
    """The kernels' gelu approximates this one, to within 1e-5."""
    inputs = x.shape[-1]
    gains, direction, scales, shares, codes = unpack(packed, outputs, inputs)
    padded = F.pad(x.float(), (0, depth_of(inputs) - inputs))
    common = padded.new_zeros(*x.shape[:-1], CHUNK)
    for first in range(0, inputs, CHUNK):
        common += (padded * direction)[..., first : first + CHUNK]
    rows, row_scales = round_rows(rotate(padded * gains), is_input=True)
    y = F.linear(rows.double(), codes.double()).float() * scales * row_scales
    y = y + (shares * _fold(common, 1) + (0.0 if bias is None else bias.float()))
    return (F.gelu(y) if activation == "gelu" else y.relu() if activation == "relu" else y).to(x.dtype)


def embedding(indices: Tensor, packed: Tensor, outputs: int, inputs: int) -> Tensor:
    gains, direction, scales, shares, codes = unpack(packed, outputs, inputs)
    rows = rotate_back(codes[indices] * scales[indices, None]) * gains + direction * shares[indices, None]
    return rows[..., :inputs].contiguous()
