"""The public ops. `reference` defines their results.

A plain call goes straight to the kernel, since the dispatcher would cost as much as a small product. Whenever
something may be recording, the call goes through `torch.ops.graphlift_quant` instead.
"""

from torch import Tensor

from graphlift_quant import checks, library
from graphlift_quant.compat import is_traced
from graphlift_quant.devices import kernels_for
from graphlift_quant.qparams import QParams
from graphlift_quant.weight import PackedWeight


def quantize(x: Tensor, params: QParams) -> Tensor:
    """Round `x` to the nearest codes."""
    checks.quantize(x, params)
    if is_traced(x):
        return library.quantize(x, params)
    return kernels_for(x).quantize(x, params)


def dequantize(x: Tensor, params: QParams) -> Tensor:
    """The float32 values that the codes `x` stand for."""
    checks.dequantize(x, params)
    if is_traced(x):
        return library.dequantize(x, params)
    return kernels_for(x).dequantize(x, params)


def add(
    a: Tensor, a_params: QParams, b: Tensor, b_params: QParams, out: QParams, *, relu: bool = False
) -> Tensor:
    """The sum of two tensors of codes with the same shape, as codes on `out`."""
    checks.add(a, a_params, b, b_params, out)
    if is_traced(a) or type(b) is not Tensor:
        return library.add(a, a_params, b, b_params, out, relu)
    return kernels_for(a).add(a, a_params, b, b_params, out, relu)


def linear(
    x: Tensor, x_params: QParams, weight: PackedWeight, out: QParams | None, *, relu: bool = False
) -> Tensor:
    """`F.linear` on codes. The result is codes on `out`, or float32 if that is None."""
    checks.linear(x, x_params, weight, out)
    if is_traced(x):
        return library.linear(x, x_params, weight, out, relu)
    return kernels_for(x).linear(x, x_params, weight, out, relu)


def dynamic_linear(x: Tensor, weight: PackedWeight, *, activation: str | None = None) -> Tensor:
    """`F.linear`, and then "relu" or "gelu", on floats. Each row of `x` is quantized with its own scale."""
    checks.dynamic_linear(x, weight, activation)
    if is_traced(x):
        return library.dynamic_linear(x, weight, activation)
    return kernels_for(x).dynamic_linear(x, weight, activation)


def conv2d(
    x: Tensor,
    x_params: QParams,
    weight: PackedWeight,
    out: QParams | None,
    *,
    relu: bool = False,
    residual: tuple[Tensor, QParams] | None = None,
) -> Tensor:
    """`F.conv2d` on codes, plus `residual`, then relu.

    The result is channels-last: codes on `out`, or float32 if that is None.
    """
    checks.conv2d(x, x_params, weight, out, residual)
    if is_traced(x) or (residual is not None and type(residual[0]) is not Tensor):
        return library.conv2d(x, x_params, weight, out, relu, residual)
    return kernels_for(x).conv2d(x, x_params, weight, out, relu, residual)
