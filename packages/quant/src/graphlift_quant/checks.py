"""Argument checks, one function for each op. Whatever passes is safe to hand to a kernel.

They read only metadata, so fake tensors get the same errors as real ones.
"""

import torch
from torch import Tensor

from graphlift_quant.qparams import FLOAT_DTYPES, QParams
from graphlift_quant.weight import PackedWeight


def dense(op: str, name: str, x: object) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{op}: {name} must be a tensor, not {type(x).__name__}")
    if x.layout is not torch.strided or x.is_nested:
        raise TypeError(f"{op}: {name} must be a dense tensor, not a sparse, nested or opaque one")


def same_device(op: str, name: str, x: Tensor, other_name: str, other: Tensor) -> None:
    if not (x.is_cpu and other.is_cpu) and x.device != other.device:
        raise ValueError(f"{op}: {name} is on {x.device} but {other_name} is on {other.device}")


def no_gradients(op: str, *tensors: Tensor | None) -> None:
    if torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors):
        raise RuntimeError(
            f"{op}: int8 ops have no gradients, but an input or weight requires them; "
            "make the call under torch.no_grad() or torch.inference_mode()"
        )


def is_packed(op: str, weight: object, dimensions: int) -> None:
    if not isinstance(weight, PackedWeight) or len(weight.shape) != dimensions:
        maker = "pack_linear" if dimensions == 2 else "pack_conv2d"
        found = repr(weight) if isinstance(weight, PackedWeight) else type(weight).__name__
        raise TypeError(f"{op}: weight must come from {maker}, not be a {found}")


def is_params(op: str, name: str, params: object) -> None:
    if not isinstance(params, QParams):
        raise TypeError(f"{op}: {name} needs QParams, not {type(params).__name__}")


def is_codes(op: str, name: str, x: Tensor, params: QParams) -> None:
    dense(op, name, x)
    is_params(op, name, params)
    if x.dtype is not params.dtype:
        raise TypeError(f"{op}: {name} is {x.dtype}, but its QParams describe {params.dtype}")


def floats(op: str, x: Tensor) -> None:
    dense(op, "x", x)
    if x.dtype not in FLOAT_DTYPES:
        raise TypeError(f"{op}: x must be float32, float16 or bfloat16, not {x.dtype}")
    if x.requires_grad:
        no_gradients(op, x)


def _rows(op: str, x: Tensor, weight: PackedWeight) -> None:
    is_packed(op, weight, 2)
    shape = x.shape
    if not shape or shape[-1] != weight.shape[1]:
        raise ValueError(f"{op}: x must have shape [..., {weight.shape[1]}], not {list(shape)}")
    same_device(op, "x", x, "the weight", weight.data)


def quantize(x: Tensor, params: QParams) -> None:
    floats("quantize", x)
    is_params("quantize", "x", params)


def dequantize(x: Tensor, params: QParams) -> None:
    is_codes("dequantize", "x", x, params)


def add(a: Tensor, a_params: QParams, b: Tensor, b_params: QParams, out: QParams) -> None:
    is_codes("add", "a", a, a_params)
    is_codes("add", "b", b, b_params)
    is_params("add", "out", out)
    if a.shape != b.shape:
        raise ValueError(f"add: shapes {list(a.shape)} and {list(b.shape)} differ; expand one to broadcast")
    same_device("add", "a", a, "b", b)


def linear(x: Tensor, x_params: QParams, weight: PackedWeight, out: QParams | None) -> None:
    is_codes("linear", "x", x, x_params)
    _rows("linear", x, weight)
    if out is not None:
        is_params("linear", "out", out)


def activation(op: str, name: str | None) -> None:
    if name not in (None, "relu", "gelu"):
        raise ValueError(f"{op}: activation must be None, 'relu' or 'gelu', not {name!r}")


def dynamic_linear(x: Tensor, weight: PackedWeight, activation_name: str | None) -> None:
    floats("dynamic_linear", x)
    _rows("dynamic_linear", x, weight)
    activation("dynamic_linear", activation_name)


def conv2d(
    x: Tensor,
    x_params: QParams,
    weight: PackedWeight,
    out: QParams | None,
    residual: tuple[Tensor, QParams] | None,
) -> None:
    is_codes("conv2d", "x", x, x_params)
    is_packed("conv2d", weight, 4)
    if out is not None:
        is_params("conv2d", "out", out)
    shape, channels = x.shape, weight.shape[1] * weight.geometry.groups
    if len(shape) != 4 or shape[1] != channels:
        raise ValueError(f"conv2d: x must have shape [batch, {channels}, height, width], not {list(shape)}")
    same_device("conv2d", "x", x, "the weight", weight.data)
    height, width = weight.geometry.output_size(shape, weight.shape)
    if height < 1 or width < 1:
        raise ValueError(
            f"conv2d: a {list(weight.shape[2:])} filter with dilation {weight.geometry.dilation} does not "
            f"fit in a {list(shape[2:])} image with padding {weight.geometry.padding}"
        )
    if residual is not None:
        is_residual(residual)
        expected = [shape[0], weight.shape[0], height, width]
        if list(residual[0].shape) != expected:
            raise ValueError(f"conv2d: residual must have shape {expected}, not {list(residual[0].shape)}")
        same_device("conv2d", "x", x, "residual", residual[0])


def is_residual(residual: tuple[Tensor, QParams]) -> None:
    if not isinstance(residual, tuple) or len(residual) != 2:
        raise TypeError("conv2d: residual must be a pair of codes and their QParams")
    is_codes("conv2d", "residual", *residual)
