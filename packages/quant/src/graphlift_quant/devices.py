"""Picks the implementation for a tensor's device. Implementations assume that `checks` has passed."""

from typing import Protocol

from torch import Tensor

from graphlift_quant import cpu
from graphlift_quant.cuda import lowering
from graphlift_quant.geometry import Geometry, Pair
from graphlift_quant.qparams import QParams
from graphlift_quant.weight import PackedWeight

SUPPORTED = ("cpu", "cuda")


class Kernels(Protocol):
    def pack(self, codes: Tensor, geometry: Geometry) -> Tensor: ...

    def quantize(self, x: Tensor, params: QParams) -> Tensor: ...

    def dequantize(self, x: Tensor, params: QParams) -> Tensor: ...

    def add(
        self, a: Tensor, a_params: QParams, b: Tensor, b_params: QParams, out: QParams, relu: bool
    ) -> Tensor: ...

    def linear(
        self, x: Tensor, x_params: QParams, weight: PackedWeight, out: QParams | None, relu: bool
    ) -> Tensor: ...

    def dynamic_linear(self, x: Tensor, weight: PackedWeight, activation: str | None) -> Tensor: ...

    def conv2d(
        self,
        x: Tensor,
        x_params: QParams,
        weight: PackedWeight,
        out: QParams | None,
        relu: bool,
        residual: tuple[Tensor, QParams] | None,
    ) -> Tensor: ...

    def max_pool2d(self, x: Tensor, size: Pair, geometry: Geometry) -> Tensor: ...


def kernels_for(x: Tensor) -> Kernels:
    if x.is_cpu:
        return cpu
    if x.is_cuda:
        return lowering
    raise ValueError(f"int8 ops run on {' and '.join(SUPPORTED)}, not on {x.device}")
