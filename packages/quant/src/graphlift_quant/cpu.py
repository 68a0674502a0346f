"""The ops on CPU: allocates results and gives addresses to the native kernels.

A tensor whose address is taken is always held in a local, which keeps it alive through the call.
"""

import ctypes
import math
import os
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from graphlift_quant import _native
from graphlift_quant.geometry import Geometry, Pair, empty_elementwise, empty_image, memory_format_of
from graphlift_quant.qparams import QParams, unit_of
from graphlift_quant.weight import PackedWeight, native_layout


def cpu_kernels() -> str:
    """The instruction set in use: "avx512_vnni", "avx2" or "portable"."""
    return _native.active_kernels()


def _join_thread_pool() -> None:
    try:
        # A lookup through torch's extension module also searches the libraries that it links.
        library = ctypes.CDLL(torch._C.__file__)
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


def _term(x: Tensor, params: QParams, unit: float) -> tuple[int, tuple[int, bool], float]:
    return x.data_ptr(), (params.zero_point, params.dtype is torch.int8), params.scale / unit


def _weights(w: PackedWeight) -> tuple[Sequence[int], int, int, int, int]:
    return w.layout, w.data.data_ptr(), w.scales.data_ptr(), w.bias.data_ptr(), w.sums.data_ptr()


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
    data = codes.new_empty(_native.packed_bytes(layout))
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
    _native.dequantize(_term(x, params, 1.0), x.numel(), result.data_ptr())
    return result


def add(a: Tensor, a_params: QParams, b: Tensor, b_params: QParams, out: QParams, relu: bool) -> Tensor:
    result, layout = empty_elementwise(a, out.dtype), memory_format_of(a)
    a, b = a.contiguous(memory_format=layout), b.contiguous(memory_format=layout)
    terms = _term(a, a_params, out.scale), _term(b, b_params, out.scale)
    _native.add(*terms, a.numel(), _grid(out), relu, result.data_ptr())
    return result


def linear(x: Tensor, x_params: QParams, weight: PackedWeight, out: QParams | None, relu: bool) -> Tensor:
    x = x.contiguous()
    *batch, _ = x.shape
    unit, grid, dtype = (1.0, None, torch.float32) if out is None else (out.scale, _grid(out), out.dtype)
    result = x.new_empty(*batch, weight.shape[0], dtype=dtype)
    term = _term(x, x_params, unit)
    _native.linear(term, math.prod(batch), _weights(weight), 1 / unit, grid, relu, result.data_ptr())
    return result


def dynamic_linear(x: Tensor, weight: PackedWeight, activation: str | None) -> Tensor:
    if x.dtype is not torch.float32:
        return dynamic_linear(x.float(), weight, activation).to(x.dtype)
    x = x.contiguous().resolve_neg()
    *batch, _ = x.shape
    result = x.new_empty(*batch, weight.shape[0])
    relu, gelu = activation == "relu", activation == "gelu"
    _native.dynamic_linear(x.data_ptr(), math.prod(batch), _weights(weight), relu, gelu, result.data_ptr())
    return result


def conv2d(
    x: Tensor,
    x_params: QParams,
    weight: PackedWeight,
    out: QParams | None,
    relu: bool,
    residual: tuple[Tensor, QParams] | None,
) -> Tensor:
    x = x.contiguous(memory_format=torch.channels_last)
    shape, unit = x.shape, unit_of(out)
    size = weight.geometry.output_size(shape, weight.shape)
    result = empty_image(x, weight.shape[0], size, torch.float32 if out is None else out.dtype)
    addend = None
    if residual is not None:
        residual_codes = residual[0].contiguous(memory_format=torch.channels_last)
        addend = _term(residual_codes, residual[1], unit)
    _native.conv2d(
        _term(x, x_params, unit),
        _window(shape, size, weight.shape, weight.geometry),
        _weights(weight),
        1 / unit,
        addend,
        None if out is None else _grid(out),
        relu,
        result.data_ptr(),
    )
    return result


def max_pool2d(x: Tensor, size: Pair, geometry: Geometry) -> Tensor:
    x = x.contiguous(memory_format=torch.channels_last)
    output = geometry.output_size(x.shape, size)
    result = empty_image(x, x.shape[1], output, x.dtype)
    window = _window(x.shape, output, size, geometry)
    _native.max_pool2d(x.data_ptr(), x.dtype is torch.int8, window, result.data_ptr())
    return result
