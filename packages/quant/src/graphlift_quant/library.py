"""The ops as `torch.ops.graphlift_quant.*`, whose arguments are only tensors and numbers.

Each op has a function that flattens its arguments and calls it, and one that rebuilds and checks them. The
second serves real and fake tensors alike: only the kernels differ.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from graphlift_quant import checks
from graphlift_quant.devices import Kernels, kernels_for
from graphlift_quant.geometry import Geometry, empty_elementwise, empty_image
from graphlift_quant.qparams import QParams
from graphlift_quant.weight import PackedWeight

_LIBRARY = torch.library.Library("graphlift_quant", "DEF")
_OPS = torch.ops.graphlift_quant

_INPUT = "Tensor x, float scale, int zero_point"
_WEIGHT = "Tensor data, Tensor scales, Tensor bias, Tensor sums, int[] shape"
_OUT = "float out_scale, int out_zero_point, ScalarType out_dtype, bool relu"

Run = Callable[..., Tensor]


class _FakeKernels:
    """Results with the right metadata and no contents."""

    def quantize(self, x: Tensor, params: QParams) -> Tensor:
        return empty_elementwise(x, params.dtype)

    def dequantize(self, x: Tensor, params: QParams) -> Tensor:
        return empty_elementwise(x, torch.float32)

    def add(
        self, a: Tensor, a_params: QParams, b: Tensor, b_params: QParams, out: QParams, relu: bool
    ) -> Tensor:
        return empty_elementwise(a, out.dtype)

    def linear(
        self, x: Tensor, x_params: QParams, weight: PackedWeight, out: QParams | None, relu: bool
    ) -> Tensor:
        return x.new_empty(
            (*x.shape[:-1], weight.shape[0]), dtype=torch.float32 if out is None else out.dtype
        )

    def dynamic_linear(self, x: Tensor, weight: PackedWeight, activation: str | None) -> Tensor:
        return x.new_empty((*x.shape[:-1], weight.shape[0]))

    def conv2d(
        self,
        x: Tensor,
        x_params: QParams,
        weight: PackedWeight,
        out: QParams | None,
        relu: bool,
        residual: tuple[Tensor, QParams] | None,
    ) -> Tensor:
        size = weight.geometry.output_size(x.shape, weight.shape)
        return empty_image(
            x, (x.shape[0], weight.shape[0], *size), torch.float32 if out is None else out.dtype
        )


def _define(name: str, *parameters: str) -> Callable[[Run], Run]:
    def register(run: Run) -> Run:
        # `custom_op` would add several times as much to each call as `define` and `impl` do.
        _LIBRARY.define(f"{name}({', '.join(parameters)}) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
        _LIBRARY.impl(name, lambda x, *rest: run(kernels_for(x), x, *rest), "CompositeExplicitAutograd")
        torch.library.register_fake(f"graphlift_quant::{name}", partial(run, _FakeKernels()), lib=_LIBRARY)
        return run

    return register


def _call(op: Run, *arguments: object) -> Tensor:
    return op(*arguments)


def _flat_out(out: QParams | None) -> tuple[float, int, torch.dtype]:
    return (1.0, 0, torch.float32) if out is None else (out.scale, out.zero_point, out.dtype)


def _out(scale: float, zero_point: int, dtype: torch.dtype) -> QParams | None:
    return None if dtype is torch.float32 else QParams(scale, zero_point, dtype)


def _flat_weight(weight: PackedWeight) -> tuple[object, ...]:
    return weight.data, weight.scales, weight.bias, weight.sums, list(weight.shape)


def _weight(flat: Sequence[Any], geometry: Geometry) -> PackedWeight:
    data, scales, bias, sums, shape = flat
    return PackedWeight(data, scales, bias, sums, tuple(shape), geometry)


def quantize(x: Tensor, params: QParams) -> Tensor:
    return _call(_OPS.quantize.default, x, *_flat_out(params))


@_define("quantize", _INPUT, "ScalarType dtype")
def _quantize(kernels: Kernels, x: Tensor, scale: float, zero_point: int, dtype: torch.dtype) -> Tensor:
    params = QParams(scale, zero_point, dtype)
    checks.quantize(x, params)
    return kernels.quantize(x, params)


def dequantize(x: Tensor, params: QParams) -> Tensor:
    return _call(_OPS.dequantize.default, x, params.scale, params.zero_point)


@_define("dequantize", _INPUT)
def _dequantize(kernels: Kernels, x: Tensor, scale: float, zero_point: int) -> Tensor:
    params = QParams(scale, zero_point, x.dtype)
    checks.dequantize(x, params)
    return kernels.dequantize(x, params)


def add(a: Tensor, a_params: QParams, b: Tensor, b_params: QParams, out: QParams, relu: bool) -> Tensor:
    terms = a, a_params.scale, a_params.zero_point, b, b_params.scale, b_params.zero_point
    return _call(_OPS.add.default, *terms, *_flat_out(out), relu)


@_define("add", _INPUT, "Tensor other, float other_scale, int other_zero_point", _OUT)
def _add(kernels: Kernels, a: Tensor, scale: float, zero_point: int, b: Tensor, *rest: Any) -> Tensor:
    b_scale, b_zero_point, *flat_out, relu = rest
    arguments = (
        a,
        QParams(scale, zero_point, a.dtype),
        b,
        QParams(b_scale, b_zero_point, b.dtype),
        QParams(*flat_out),
    )
    checks.add(*arguments)
    return kernels.add(*arguments, relu)


def linear(x: Tensor, x_params: QParams, weight: PackedWeight, out: QParams | None, relu: bool) -> Tensor:
    codes = x, x_params.scale, x_params.zero_point
    return _call(_OPS.linear.default, *codes, *_flat_weight(weight), *_flat_out(out), relu)


@_define("linear", _INPUT, _WEIGHT, _OUT)
def _linear(kernels: Kernels, x: Tensor, scale: float, zero_point: int, *rest: Any) -> Tensor:
    *flat_weight, out_scale, out_zero_point, out_dtype, relu = rest
    weight, out = _weight(flat_weight, Geometry()), _out(out_scale, out_zero_point, out_dtype)
    arguments = x, QParams(scale, zero_point, x.dtype), weight, out
    checks.linear(*arguments)
    return kernels.linear(*arguments, relu)


def dynamic_linear(x: Tensor, weight: PackedWeight, activation: str | None) -> Tensor:
    return _call(_OPS.dynamic_linear.default, x, *_flat_weight(weight), activation)


@_define("dynamic_linear", "Tensor x", _WEIGHT, "str? activation")
def _dynamic_linear(kernels: Kernels, x: Tensor, *rest: Any) -> Tensor:
    *flat_weight, activation = rest
    arguments = x, _weight(flat_weight, Geometry()), activation
    checks.dynamic_linear(*arguments)
    return kernels.dynamic_linear(*arguments)


def conv2d(
    x: Tensor,
    x_params: QParams,
    weight: PackedWeight,
    out: QParams | None,
    relu: bool,
    residual: tuple[Tensor, QParams] | None,
) -> Tensor:
    codes = x, x_params.scale, x_params.zero_point
    addend = (None, 1.0, 0) if residual is None else (residual[0], residual[1].scale, residual[1].zero_point)
    return _call(
        _OPS.conv2d.default, *codes, *_flat_weight(weight), *weight.geometry, *addend, *_flat_out(out), relu
    )


@_define(
    "conv2d",
    _INPUT,
    _WEIGHT,
    "int[] stride, int[] padding, int[] dilation, int groups",
    "Tensor? residual, float residual_scale, int residual_zero_point",
    _OUT,
)
def _conv2d(kernels: Kernels, x: Tensor, scale: float, zero_point: int, *rest: Any) -> Tensor:
    weight = _weight(rest[:5], Geometry.of(*rest[5:9]))
    addend, addend_scale, addend_zero_point, *flat_out, relu = rest[9:]
    residual = None if addend is None else (addend, QParams(addend_scale, addend_zero_point, addend.dtype))
    arguments = x, QParams(scale, zero_point, x.dtype), weight, _out(*flat_out)
    checks.conv2d(*arguments, residual)
    return kernels.conv2d(*arguments, relu, residual)
