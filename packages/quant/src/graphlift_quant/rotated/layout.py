"""Where each part of a rotated weight lies in its bytes. Saved files and `rotated.h` have this layout."""

from typing import NamedTuple

import torch
from torch import Tensor

CHUNK, BAND, STEP = 32, 16, 4


class Parts(NamedTuple):
    """Views of a packed weight, padding included."""

    gains: Tensor  # [depth]
    direction: Tensor  # [depth]
    scales: Tensor  # [bands, BAND]
    shares: Tensor  # [bands, BAND]
    codes: Tensor  # [bands, depth / STEP, BAND, STEP], plus 128


def depth_of(inputs: int) -> int:
    return -(-inputs // CHUNK) * CHUNK


def packed_bytes(outputs: int, inputs: int) -> int:
    depth = depth_of(inputs)
    return 8 * depth + -(-outputs // BAND) * BAND * (8 + depth)


def parts_of(packed: Tensor, outputs: int, inputs: int) -> Parts:
    depth, count = depth_of(inputs), -(-outputs // BAND)
    gains, direction = packed[: 8 * depth].view(torch.float32).view(2, depth)
    bands = packed[8 * depth :].view(torch.float32).view(count, BAND * (2 + depth // STEP))
    codes = packed[8 * depth :].view(count, BAND * (8 + depth))[:, 8 * BAND :]
    scales, shares = bands[:, :BAND], bands[:, BAND : 2 * BAND]
    return Parts(gains, direction, scales, shares, codes.view(count, depth // STEP, BAND, STEP))
