"""Shapes and memory layouts of results, which real and fake implementations must agree on."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch

Pair = tuple[int, int]
_LARGEST_ARGUMENT = 2**20  # keeps every offset that a kernel derives far inside int64


def as_pair(name: str, value: int | Sequence[int], least: int) -> Pair:
    items = tuple(value) if isinstance(value, (tuple, list)) else (value,)
    numbers = [item for item in items if isinstance(item, int) and least <= item <= _LARGEST_ARGUMENT]
    if len(items) not in (1, 2) or len(numbers) != len(items):
        raise ValueError(f"{name} must be one or two ints from {least} to {_LARGEST_ARGUMENT}, not {value!r}")
    return numbers[0], numbers[-1]


class Geometry(NamedTuple):
    """How a filter moves over an image, as in `torch.conv2d`."""

    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1

    @classmethod
    def of(
        cls,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
    ) -> Self:
        if not isinstance(groups, int) or groups < 1:
            raise ValueError(f"groups must be a positive int, not {groups!r}")
        pairs = as_pair("stride", stride, 1), as_pair("padding", padding, 0), as_pair("dilation", dilation, 1)
        return cls(*pairs, groups)

    def output_size(self, image: Sequence[int], filter_size: Sequence[int]) -> Pair:
        """Only the last two entries of either size count."""
        stride, padding, dilation, _ = self
        return (
            (image[-2] + 2 * padding[0] - dilation[0] * (filter_size[-2] - 1) - 1) // stride[0] + 1,
            (image[-1] + 2 * padding[1] - dilation[1] * (filter_size[-1] - 1) - 1) // stride[1] + 1,
        )


def memory_format_of(x: torch.Tensor) -> torch.memory_format:
    """The layout of an elementwise result: channels-last stays so, and anything else becomes contiguous."""
    if x.dim() == 4 and not x.is_contiguous() and x.is_contiguous(memory_format=torch.channels_last):
        return torch.channels_last
    return torch.contiguous_format


def empty_elementwise(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_like(x, dtype=dtype, memory_format=memory_format_of(x))


def empty_image(x: torch.Tensor, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(*shape, dtype=dtype, device=x.device, memory_format=torch.channels_last)
