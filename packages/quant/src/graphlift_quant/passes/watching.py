"""Notices that weights have changed, whether or not torch counted the write.

Fused optimizers, batch norm's statistics, `.data`, NumPy and inference mode all write without counting. So
each look also reads the values: all of a small tensor, and lines spread over a large one.
"""

import operator
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from graphlift_quant import _native, compat

READ_WHOLE = 64 << 10  # bytes
_LINE = 64
_LEAST_LINES = 8
_BYTES_PER_LINE = 256 << 10
_SHAPE_AND_TYPE = operator.attrgetter("shape", "dtype")


class _Runs(NamedTuple):
    """Pieces of a tensor's memory, from its first value on. All numbers are of bytes."""

    length: int
    times: int
    step: int


def _whole(tensor: Tensor) -> _Runs:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    length = (last + 1) * tensor.element_size() if tensor.numel() else 0
    if (
        length
        and tensor.storage_offset() * tensor.element_size() + length > tensor.untyped_storage().nbytes()
    ):
        raise ValueError(f"a weight of shape {list(tensor.shape)} has lost its memory")
    return _Runs(length, 1, 0)


def _sample(tensor: Tensor) -> _Runs:
    whole = _whole(tensor)
    if whole.length <= READ_WHOLE:
        return whole
    lines = max(_LEAST_LINES, whole.length // _BYTES_PER_LINE)
    # No simple fraction of the whole, so that the lines fall in different columns.
    return _Runs(_LINE, lines, int((whole.length - _LINE) / (lines - 0.382)) // _LINE * _LINE)


def _memory(tensors: Sequence[Tensor], runs: Sequence[_Runs]) -> _native.Memory:
    return _native.Memory([(tensor.data_ptr(), *each) for tensor, each in zip(tensors, runs, strict=True)])


def fetched_digest(tensors: Sequence[Tensor], runs: Sequence[_Runs]) -> int:
    """For tensors on another device: one gather and one copy to the host for each device."""
    pieces: dict[torch.device, list[Tensor]] = {}
    for tensor, (length, times, step) in zip(tensors, runs, strict=True):
        size = tensor.element_size()
        piece = tensor.detach().as_strided((times, length // size), (step // size, 1))
        pieces.setdefault(tensor.device, []).append(
            piece.view(torch.uint8).view(-1, _LINE if times > 1 else 1)
        )
    fetched = [torch.cat([piece.flatten() for piece in each]).cpu() for each in pieces.values()]
    return _memory(fetched, [_whole(each) for each in fetched]).digest()


def contents_of(tensor: Tensor) -> Hashable:
    """Equal for two tensors only if all their values are."""
    runs = [_whole(tensor)]
    digest = _memory([tensor], runs).digest() if tensor.is_cpu else fetched_digest([tensor], runs)
    return digest, tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.is_neg()


class Snapshot:
    """Of some dense tensors, to which it keeps no reference."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._counted = [not tensor.is_inference() for tensor in tensors]
        self._metadata = self._metadata_of(tensors)
        local = [tensor for tensor in tensors if tensor.is_cpu]
        self._memory = _memory(local, [_sample(tensor) for tensor in local])
        self._digest = self._memory.digest()
        self._remote = {i: _sample(tensor) for i, tensor in enumerate(tensors) if not tensor.is_cpu}
        self._remote_digest = self._fetch(tensors) if self._remote else None

    def matches(self, tensors: Sequence[Tensor]) -> bool:
        """`tensors` must lie where the first ones did, in storages that have not died since."""
        if self._metadata_of(tensors) != self._metadata or self._memory.digest() != self._digest:
            return False
        # Nothing can be fetched while a CUDA graph is recorded.
        if not self._remote or torch.cuda.is_current_stream_capturing():
            return True
        return self._fetch(tensors) == self._remote_digest

    def _fetch(self, tensors: Sequence[Tensor]) -> int:
        return fetched_digest([tensors[i] for i in self._remote], list(self._remote.values()))

    def _metadata_of(self, tensors: Sequence[Tensor]) -> object:
        counts = compat.write_counts(tensors, self._counted)
        return counts, list(map(_SHAPE_AND_TYPE, tensors)), list(map(Tensor.stride, tensors))
