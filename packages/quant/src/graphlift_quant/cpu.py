"""The ops on CPU: allocates results and gives addresses to the native kernels.

A tensor whose address is taken is always held in a local, which keeps it alive through the call. A `bind_`
function does the work that all inputs of one shape share, and assumes that the weight will not move.
"""

import ctypes
import math
import os
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from graphlift_quant import _native, compat
from graphlift_quant.geometry import Geometry, Pair, empty_elementwise, empty_image, memory_format_of
from graphlift_quant.qparams import QParams, add_ratio, unit_of
from graphlift_quant.weight import PackedWeight, native_layout


def cpu_kernels() -> str:
    """The instruction set in use: "avx512_vnni", "avx_vnni", "avx2", "arm_i8mm", "arm_dot" or "portable"."""
    return _native.active_kernels()


def _join_thread_pool() -> None:
    try:
        library = compat.c_library()
        functions = library.torch_parallel_for, library.torch_get_num_threads
    except (OSError, AttributeError) as error:
        warnings.warn(f"int8 kernels will use one thread: torch's pool was not found ({error})", stacklevel=1)
    else:
        _native.use_thread_pool(
            *(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions)
        )


_join_thread_pool()
if _requested := os.environ.get("GRAPHLIFT_QUANT_KERNELS"):
    _native.select_kernels(_requested)


def _grid(params: QParams) -> tuple[int, bool]:
    return params.zero_point, params.dtype is torch.int8


def _coding(params: QParams, ratio: float) -> tuple[int, bool, float]:
    return params.zero_point, params.dtype is torch.int8, ratio


def _weights(w: PackedWeight) -> tuple[Sequence[int], int, int, int, int, int]:
    data = w.data.data_ptr()
    split = data + w.split_offset if w.split_offset else 0
    return w.layout, data, split, w.scales.data_ptr(), w.bias.data_ptr(), w.sums.data_ptr()


def _window(
    image: Sequence[int], output: Pair, size: Sequence[int], geometry: Geometry
) -> tuple[int, int, Sequence[int], Sequence[int]]:
    batch, channels, height, width = image
    stride, padding, dilation, _ = geometry
    y = height, output[0], size[-2], stride[0], padding[0], dilation[0]
    x = width, output[1], size[-1], stride[1], padding[1], dilation[1]
    return batch, channels, y, x


def pack(codes: Tensor, geometry: Geometry) -> Tensor:
    layout = native_layout(tuple(codes.shape), geometry)
    source = codes.movedim(1, -1).contiguous()
    plain = _native.packed_bytes(layout)
    split = _native.split_bytes(layout) if _native.wants_split() else 0
    data = codes.new_empty(plain + split)
    if split and not _native.pack_split(layout, source.data_ptr(), data.data_ptr() + plain):
        data = codes.new_empty(plain)
    _native.pack(layout, source.data_ptr(), data.data_ptr())
    return data


def quantize(x: Tensor, params: QParams) -> Tensor:
    result = empty_elementwise(x, params.dtype)
    x = x.float().contiguous(memory_format=memory_format_of(x)).resolve_neg()
    _native.quantize(x.data_ptr(), x.numel(), 1 / params.scale, _grid(params), result.data_ptr())
    return result


def dequantize(x: Tensor, params: QParams) -> Tensor:
    result = empty_elementwise(x, torch.float32)
    x = x.contiguous(memory_format=memory_format_of(x))
    _native.dequantize(x.data_ptr(), _coding(params, params.scale), x.numel(), result.data_ptr())
    return result


def add(a: Tensor, a_params: QParams, b: Tensor, b_params: QParams, out: QParams, relu: bool) -> Tensor:
    result, layout = empty_elementwise(a, out.dtype), memory_format_of(a)
    a, b = a.contiguous(memory_format=layout), b.contiguous(memory_format=layout)
    a_coding, b_coding = (
        _coding(a_params, add_ratio(a_params, out)),
        _coding(b_params, add_ratio(b_params, out)),
    )
    _native.add(
        a.data_ptr(), a_coding, b.data_ptr(), b_coding, a.numel(), _grid(out), relu, result.data_ptr()
    )
    return result


def linear(x: Tensor, x_params: QParams, weight: PackedWeight, out: QParams | None, relu: bool) -> Tensor:
    x = x.contiguous()
    *batch, _ = x.shape
    unit, grid, dtype = (1.0, None, torch.float32) if out is None else (out.scale, _grid(out), out.dtype)
    result = x.new_empty(*batch, weight.shape[0], dtype=dtype)
    coding, rows = _coding(x_params, x_params.scale / unit), math.prod(batch)
    _native.linear(x.data_ptr(), coding, rows, _weights(weight), 1 / unit, grid, relu, result.data_ptr())
    return result


def dynamic_linear(x: Tensor, weight: PackedWeight, activation: str | None) -> Tensor:
    if x.dtype is not torch.float32:
        return dynamic_linear(x.float(), weight, activation).to(x.dtype)
    *batch, _ = x.shape
    x, result = x.resolve_neg().contiguous(), x.new_empty(*batch, weight.shape[0])
    relu, gelu = activation == "relu", activation == "gelu"
    _native.dynamic_linear(x.data_ptr(), result.data_ptr(), math.prod(batch), _weights(weight), relu, gelu)
    return result


def conv2d(
    x: Tensor,
    x_params: QParams,
    weight: PackedWeight,
    out: QParams | None,
    relu: bool,
    residual: tuple[Tensor, QParams] | None,
) -> Tensor:
    addend, addend_params = residual or (None, None)
    return bind_conv2d(x.shape, x_params, weight, out, relu, addend_params)(x, addend)


def bind_conv2d(
    shape: Sequence[int],
    x_params: QParams,
    weight: PackedWeight,
    out: QParams | None,
    relu: bool,
    addend_params: QParams | None,
) -> Callable[[Tensor, Tensor | None], Tensor]:
    size, unit = weight.geometry.output_size(shape, weight.shape), unit_of(out)
    result_shape, dtype = (shape[0], weight.shape[0], *size), torch.float32 if out is None else out.dtype
    constants = (
        _coding(x_params, x_params.scale / unit),
        _window(shape, size, weight.shape, weight.geometry),
        _weights(weight),
        1 / unit,
        None if addend_params is None else _coding(addend_params, addend_params.scale / unit),
        None if out is None else _grid(out),
        relu,
    )

    def run(x: Tensor, addend: Tensor | None, _keep_alive: PackedWeight = weight) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        if addend is not None:
            addend = addend.contiguous(memory_format=torch.channels_last)
        result = empty_image(x, result_shape, dtype)
        _native.conv2d(
            x.data_ptr(), 0 if addend is None else addend.data_ptr(), result.data_ptr(), *constants
        )
        return result

    return run


def max_pool2d(x: Tensor, size: Pair, geometry: Geometry) -> Tensor:
    x = x.contiguous(memory_format=torch.channels_last)
    output = geometry.output_size(x.shape, size)
    result = empty_image(x, (*x.shape[:2], *output), x.dtype)
    window = _window(x.shape, output, size, geometry)
    _native.max_pool2d(x.data_ptr(), x.dtype is torch.int8, window, result.data_ptr())
    return result
