"""The ops on CUDA: each is one fused cuDNN graph, with torch ops for what cuDNN lacks.

cuDNN has no uint8 inputs, so those are shifted to int8 first. It has no input zero point, so the graph
subtracts `zero_point * sum(weights)` and images are padded here. It does not document how it converts floats
to 8 bits, so the graph rounds and saturates by arithmetic, and converts only whole numbers that fit.
"""

import importlib.util
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from graphlift_quant import reference
from graphlift_quant.cuda.fusion import FusionBuilder
from graphlift_quant.cuda.launch import launch
from graphlift_quant.geometry import Geometry, Pair, empty_elementwise, empty_image, memory_format_of
from graphlift_quant.qparams import CODE_RANGES, QParams, add_ratio, unit_of
from graphlift_quant.weight import PackedWeight, cudnn_depth

_HAS_TRITON = importlib.util.find_spec("triton") is not None
_ROUNDER = 1.5 * 2**23  # float32 numbers near this are whole, so adding it rounds half to even


def pack(codes: Tensor, geometry: Geometry) -> Tensor:
    """[out][height][width][padded inputs], flattened."""
    padding = cudnn_depth(codes.shape[1]) - codes.shape[1]
    return F.pad(codes.movedim(1, -1), (0, padding)).contiguous().flatten()


def quantize(x: Tensor, params: QParams) -> Tensor:
    return empty_elementwise(x, params.dtype).copy_(reference.quantize(x, params))


def dequantize(x: Tensor, params: QParams) -> Tensor:
    return empty_elementwise(x, torch.float32).copy_(reference.dequantize(x, params))


def max_pool2d(x: Tensor, size: Pair, geometry: Geometry) -> Tensor:
    return F.max_pool2d(x.half(), size, geometry.stride, geometry.padding, geometry.dilation).to(x.dtype)


def add(a: Tensor, a_params: QParams, b: Tensor, b_params: QParams, out: QParams, relu: bool) -> Tensor:
    result, layout = empty_elementwise(a, out.dtype), memory_format_of(a)
    if count := result.numel():

        def flat(x: Tensor) -> Tensor:
            return x.contiguous(memory_format=layout).as_strided((1, 1, count), (count, count, 1))

        call = FusionBuilder("add", flat(result))
        left = _steps(call, flat(a), a_params, add_ratio(a_params, out))
        right = _steps(call, flat(b), b_params, add_ratio(b_params, out))
        _finish(call, call.step("add", left, right), out, relu)
    return result


def linear(x: Tensor, x_params: QParams, weight: PackedWeight, out: QParams | None, relu: bool) -> Tensor:
    if x.numel() == 0 or weight.shape[0] == 0:
        return reference.linear(x, x_params, _unpacked(weight), weight.scales, weight.bias, out, relu=relu)
    codes, zero_point = _signed(x, x_params)
    call, sums = _matmul("linear", codes, weight, torch.float32 if out is None else out.dtype)
    _finish(call, _rescale(call, sums, x_params.scale, zero_point, weight, unit_of(out)), out, relu)
    return _used_rows(call.output, x)


def dynamic_linear(x: Tensor, weight: PackedWeight, activation: str | None) -> Tensor:
    return dynamic_linears(x, [weight], activation)[0]


def dynamic_linears(x: Tensor, weights: Sequence[PackedWeight], activation: str | None) -> list[Tensor]:
    """One launch quantizes `x`, and one more makes each product."""
    if x.numel() == 0 or any(weight.shape[0] == 0 for weight in weights):
        return [
            reference.dynamic_linear(x, _unpacked(each), each.scales, each.bias, activation=activation)
            for each in weights
        ]
    (codes, row_scales), results = _quantized_rows(x), []
    for weight in weights:
        call, y = _matmul("dynamic_linear", codes, weight, x.dtype)
        y = call.step("mul", y, _per_channel(call, weight.scales))
        y = call.step("mul", y, call.tensor(_padded_matrix(row_scales, 1)))
        y = call.step("add", y, _per_channel(call, weight.bias))
        if activation is not None:
            call.step(activation, y)
        launch(call)
        results.append(_used_rows(call.output, x))
    return results


def _quantized_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    if not x.is_cuda or not _HAS_TRITON:
        return reference.quantize_rows(x)
    from graphlift_quant.cuda.rows import quantize_rows

    matrix = x.reshape(-1, x.shape[-1])
    with torch.cuda.device(x.device):
        return quantize_rows(matrix, _row_bucket(len(matrix)), cudnn_depth(x.shape[-1]))


def conv2d(
    x: Tensor,
    x_params: QParams,
    weight: PackedWeight,
    out: QParams | None,
    relu: bool,
    residual: tuple[Tensor, QParams] | None,
) -> Tensor:
    geometry = weight.geometry
    size = geometry.output_size(x.shape, weight.shape)
    result = empty_image(x, (x.shape[0], weight.shape[0], *size), torch.float32 if out is None else out.dtype)
    if result.numel() == 0:
        return result
    if x.numel() == 0 or (geometry.groups > 1 and weight.shape[1] == 1):
        # cuDNN has no int8 engine for depthwise convolution.
        arguments = x, x_params, _unpacked(weight), weight.scales, weight.bias, out, *geometry[:3]
        return result.copy_(reference.conv2d(*arguments, geometry.groups, relu=relu, residual=residual))

    if (batch := _bucket(len(x), 1)) != len(x):
        more = None if residual is None else (_with_batch(residual[0], batch), residual[1])
        return conv2d(_with_batch(x, batch), x_params, weight, out, relu, more)[: len(x)].detach()
    codes, zero_point = _signed(x, x_params)
    if zero_point != 0 and geometry.padding != (0, 0):
        rows, columns = geometry.padding
        codes = F.pad(codes, (columns, columns, rows, rows), value=zero_point)
        geometry = geometry._replace(padding=(0, 0))
    call = FusionBuilder("conv2d", _channels_last(result))
    operands = call.tensor(_padded_channels(codes, geometry.groups)), call.tensor(_filters(weight))
    sums = call.step("conv_fprop", *operands, geometry=geometry)
    y = _rescale(call, sums, x_params.scale, zero_point, weight, unit_of(out))
    if residual is not None:
        addend, params = residual
        y = call.step("add", y, _steps(call, _channels_last(addend), params, params.scale / unit_of(out)))
    _finish(call, y, out, relu)
    return result


def _signed(x: Tensor, params: QParams) -> tuple[Tensor, int]:
    """The same values as int8 codes, and their zero point."""
    if params.dtype is torch.int8:
        return x, params.zero_point
    return x.view(torch.int8) ^ -128, params.zero_point - 128


def _channels_last(x: Tensor) -> Tensor:
    """With the strides of size-1 dimensions spelled out too, because cuDNN reads the layout from them."""
    _, channels, height, width = x.shape
    strides = (height * width * channels, 1, width * channels, channels)
    return x.contiguous(memory_format=torch.channels_last).as_strided(x.shape, strides)


def _padded_channels(x: Tensor, groups: int) -> Tensor:
    inputs = x.shape[1] // groups
    if padding := cudnn_depth(inputs) - inputs:
        x = F.pad(x.movedim(1, -1).unflatten(-1, (groups, inputs)), (0, padding)).flatten(-2).movedim(-1, 1)
    return _channels_last(x)


def _filters(weight: PackedWeight) -> Tensor:
    outputs, inputs, *taps = weight.shape
    return weight.data.view(outputs, *taps, cudnn_depth(inputs)).movedim(-1, 1)


def _unpacked(weight: PackedWeight) -> Tensor:
    return _filters(weight)[:, : weight.shape[1]]


def _bucket(size: int, least: int) -> int:
    """A plan takes about a second to build, so sizes share four plans in each doubling."""
    quantum = max(least, 1 << max(0, size.bit_length() - 3))
    return -(-size // quantum) * quantum


def _row_bucket(rows: int) -> int:
    return _bucket(rows, 16)


def _with_batch(x: Tensor, batch: int) -> Tensor:
    """No sample's result depends on another, so the added ones may hold anything."""
    padded = empty_image(x, (batch, *x.shape[1:]), x.dtype)
    padded[: len(x)] = x
    return padded


def _padded_matrix(x: Tensor, columns: int) -> Tensor:
    matrix = x.reshape(-1, x.shape[-1])
    rows = _row_bucket(len(matrix))
    if matrix.shape != (rows, columns):
        matrix = F.pad(matrix, (0, columns - matrix.shape[1], 0, rows - len(matrix)))
    return matrix.contiguous().as_strided((1, rows, columns), (rows * columns, columns, 1))


def _used_rows(output: Tensor, x: Tensor) -> Tensor:
    *batch, _ = x.shape
    return output[0, : math.prod(batch)].view(*batch, output.shape[-1]).detach()


def _matmul(name: str, codes: Tensor, weight: PackedWeight, dtype: torch.dtype) -> tuple[FusionBuilder, int]:
    outputs, depth = weight.shape[0], cudnn_depth(weight.shape[1])
    rows = _padded_matrix(codes, depth)
    call = FusionBuilder(name, rows.new_empty((1, rows.shape[1], outputs), dtype=dtype))
    columns = weight.data.as_strided((1, depth, outputs), (depth * outputs, 1, depth))
    return call, call.step("matmul", call.tensor(rows), call.tensor(columns))


def _per_channel(call: FusionBuilder, vector: Tensor) -> int:
    count = len(vector)
    if call.output.dim() == 4:
        return call.tensor(vector.as_strided((1, count, 1, 1), (count, 1, count, count)))
    return call.tensor(vector.as_strided((1, 1, count), (count, count, 1)))


def _steps(call: FusionBuilder, x: Tensor, params: QParams, ratio: float) -> int:
    """`x` is laid out as the output is, and takes its exact strides."""
    codes, zero_point = _signed(x, params)
    operand = call.tensor(codes.as_strided(call.output.shape, call.output.stride()))
    centred = call.step("sub", operand, call.scalar(zero_point))
    return call.step("mul", centred, call.scalar(ratio))


def _rescale(
    call: FusionBuilder, sums: int, scale: float, zero_point: int, weight: PackedWeight, unit: float
) -> int:
    def scaled(vector: Tensor, factor: float) -> int:
        return call.step("mul", _per_channel(call, vector), call.scalar(factor))

    y = call.step("sub", sums, scaled(weight.sums, zero_point))
    y = call.step("mul", y, scaled(weight.scales, scale / unit))
    return call.step("add", y, scaled(weight.bias, 1 / unit))


def _finish(call: FusionBuilder, y: int, out: QParams | None, relu: bool) -> None:
    if out is not None:
        lowest, highest = CODE_RANGES[out.dtype]
        y = call.step("max", y, call.scalar(0 if relu else lowest - out.zero_point))
        y = call.step("min", y, call.scalar(highest - out.zero_point))
        y = call.step("add", y, call.scalar(_ROUNDER))
        call.step("sub", y, call.scalar(_ROUNDER - out.zero_point))
    elif relu:
        call.step("relu", y)
    launch(call)
