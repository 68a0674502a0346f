"""A weight in the form that one device's kernels read.

The kernels trust these sizes, so construction checks them all, whoever supplied the tensors.
"""

import math
from dataclasses import dataclass, field, fields

import torch

from graphlift_quant import _native
from graphlift_quant.geometry import Geometry

# A term is at most 255 * 128 in size.
MAX_DEPTH = (2**31 - 1) // (255 * 128)


def check_weight_shape(shape: tuple[int, ...], geometry: Geometry) -> None:
    if len(shape) not in (2, 4) or min(shape) < 0 or 0 in shape[2:]:
        raise ValueError(f"a weight is [out, in] or [out, in / groups, height, width], not {list(shape)}")
    if len(shape) == 2 and geometry != Geometry():
        raise ValueError("a linear weight has no stride, padding, dilation or groups")
    if shape[0] % geometry.groups:
        raise ValueError(f"{shape[0]} output channels cannot be split into {geometry.groups} groups")
    if (depth := math.prod(shape[1:])) > MAX_DEPTH:
        raise ValueError(f"a sum of K={depth} int8 products could overflow int32; the limit is {MAX_DEPTH}")


def native_layout(shape: tuple[int, ...], geometry: Geometry) -> tuple[int, ...]:
    """The fields of the C++ WeightLayout."""
    return (*shape, 1, 1, 1, 1) if len(shape) == 2 else (*shape, geometry.groups, geometry.dilation[1])


def cudnn_depth(inputs: int) -> int:
    """Input channels after padding. Every cuDNN engine takes multiples of 16, and enough take those of 4."""
    quantum = 4 if inputs <= 8 else 16
    return -(-inputs // quantum) * quantum


@dataclass(frozen=True, eq=False, repr=False)
class PackedWeight:
    """Made by `pack_linear` or `pack_conv2d`, for the device that the weight was on."""

    data: torch.Tensor
    scales: torch.Tensor
    bias: torch.Tensor
    sums: torch.Tensor  # of each output channel's codes, to cancel an input's zero point
    shape: tuple[int, ...]
    geometry: Geometry
    layout: tuple[int, ...] = field(init=False)
    split_offset: int = field(init=False)  # of the second copy that AVX2 kernels read, or 0 if there is none

    def __post_init__(self) -> None:
        check_weight_shape(self.shape, self.geometry)
        object.__setattr__(self, "layout", native_layout(self.shape, self.geometry))
        outputs, inputs, *taps = self.shape
        object.__setattr__(self, "split_offset", 0)
        if self.data.is_cpu:
            size = _native.packed_bytes(self.layout)
            if self.data.numel() > size:
                object.__setattr__(self, "split_offset", size)
                size += _native.split_bytes(self.layout)
        else:
            size = outputs * cudnn_depth(inputs) * math.prod(taps)
        for name, tensor, dtype, length in (
            ("data", self.data, torch.int8, size),
            ("scales", self.scales, torch.float32, outputs),
            ("bias", self.bias, torch.float32, outputs),
            ("sums", self.sums, torch.int32, outputs),
        ):
            found = tensor.dtype, tensor.shape, tensor.device
            if found != (dtype, (length,), self.data.device) or not tensor.is_contiguous():
                raise ValueError(
                    f"not a packed weight of shape {list(self.shape)}: its {name} should be {length} "
                    f"contiguous {dtype} values on {self.data.device}; use pack_linear or pack_conv2d"
                )

    @property
    def tamed_offset(self) -> int:
        """Another name for `split_offset`."""
        return self.split_offset

    def __setstate__(self, state: dict[str, object]) -> None:
        """Only the arguments are taken from a pickle. The rest is derived, and they are checked, again."""
        vars(self).update({each.name: state[each.name] for each in fields(self) if each.init})
        self.__post_init__()

    def __repr__(self) -> str:
        return f"PackedWeight(shape={list(self.shape)}, device={self.data.device})"
