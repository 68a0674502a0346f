"""Packs a float matrix, taking out first what would otherwise use up the range of its codes.

Two things are kept in float. One is the direction of the mean row, which in a vocabulary's weights can dwarf
all differences between rows. The other is a gain for each input: training makes a weight's column small where
the input is large, so moving each column's size onto its input levels both.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from graphlift_quant import _native
from graphlift_quant.rotated import memory
from graphlift_quant.rotated.layout import BAND, packed_bytes, parts_of

_MOST_GAIN = 16.0
_BLOCK_VALUES = 1 << 16  # so that no temporary leaves the processor's cache


def pack(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Each is [outputs, inputs]."""
    results = memory.allocate([packed_bytes(*matrix.shape) for matrix in matrices])
    for matrix, packed in zip(matrices, results, strict=True):
        if matrix.numel():
            _fill(packed, matrix.detach())
    return results


def _fill(packed: Tensor, matrix: Tensor) -> None:
    outputs, inputs = matrix.shape
    mean = torch.stack([(block / outputs).sum(0) for _, block in _blocks(matrix)]).sum(0)
    if not mean.isfinite().all():
        raise ValueError("a linear's weight holds NaN or infinity")
    gains = _gains(
        torch.stack([(block - mean).abs_().div_(outputs).sum(0) for _, block in _blocks(matrix)]).sum(0)
    )
    unit = torch.nn.functional.normalize(mean.double() / gains, dim=0, eps=1e-300).float()
    parts = parts_of(packed, outputs, inputs)
    parts.gains[:inputs], parts.direction[:inputs] = gains, unit * gains
    for first, block in _blocks(matrix):
        rest = block / gains
        # Not a matrix product, which would follow autocast and the matmul precision.
        shares = (rest * unit).sum(1)
        rest.addcmul_(shares[:, None], unit, value=-1)
        _native.pack_rotated(
            rest.data_ptr(), shares.data_ptr(), first, len(rest), packed.data_ptr(), outputs, inputs
        )


def _blocks(matrix: Tensor) -> Iterator[tuple[int, Tensor]]:
    rows = BAND * max(1, _BLOCK_VALUES // (BAND * matrix.shape[1]))
    for first in range(0, len(matrix), rows):
        yield first, matrix[first : first + rows].float().contiguous()


def _gains(sizes: Tensor) -> Tensor:
    """A large column says less about its input than a small one does, so only half of its size is moved."""
    used = sizes[sizes > 0]
    ratios = (sizes / used.median() if len(used) else sizes + 1).clamp(1 / _MOST_GAIN, _MOST_GAIN)
    return torch.minimum(ratios, ratios.sqrt())
