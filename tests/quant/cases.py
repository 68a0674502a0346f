"""Calls of the ops with their reference results, shared by the CPU, cuDNN-plan and GPU tests."""

import dataclasses

import torch

import graphlift_quant as gq
from graphlift_quant import _native, reference
from graphlift_quant.qparams import CODE_RANGES

SIGNED = gq.QParams(0.05)
SHIFTED = gq.QParams(0.03, -7)
UNSIGNED = gq.QParams(0.04, 121, torch.uint8)


def on_each_set(call):
    before = gq.cpu_kernels()
    try:
        return [(_native.select_kernels(name), call())[1] for name in _native.supported_kernels()]
    finally:
        _native.select_kernels(before)


def codes(shape, dtype=torch.int8):
    lowest, highest = CODE_RANGES[dtype]
    return torch.randint(lowest, highest + 1, shape, dtype=dtype)


@dataclasses.dataclass
class Layer:
    codes: torch.Tensor
    scales: torch.Tensor
    bias: torch.Tensor | None
    geometry: tuple = ()

    @classmethod
    def random(cls, *shape, geometry=(), per_channel=True, bias=True, uniform=False):
        """Scaled so that most results fit an output's codes and a few saturate."""
        depth = max(1, torch.Size(shape[1:]).numel())
        values = codes(shape) if uniform else (torch.randn(shape) * 40).clamp(-128, 127).to(torch.int8)
        scales = (torch.rand(shape[0] if per_channel else 1) + 0.5) / (45 * depth**0.5)
        return cls(values, scales, torch.randn(shape[0]) if bias else None, geometry)

    def pack(self, device="cpu"):
        pack = gq.pack_linear if self.codes.dim() == 2 else gq.pack_conv2d
        return pack(*moved((self.codes, self.scales, self.bias), device), *self.geometry)


def moved(value, device):
    if isinstance(value, tuple):
        return tuple(moved(item, device) for item in value)
    if isinstance(value, Layer):
        return value.pack(device)
    return value.to(device) if isinstance(value, torch.Tensor) else value


class Case:
    def __init__(self, op, *arguments, **options):
        self.op, self.arguments, self.options = op, arguments, options

    def bind(self, device="cpu"):
        """A function of no arguments, with the weight already packed."""
        arguments = moved(self.arguments, device)
        options = {name: moved(value, device) for name, value in self.options.items()}
        op = getattr(gq, self.op)
        return lambda: op(*arguments, **options)

    def expected(self):
        flat, geometry = [], ()
        for value in self.arguments:
            if isinstance(value, Layer):
                flat, geometry = [*flat, value.codes, value.scales, value.bias], value.geometry
            else:
                flat.append(value)
        return getattr(reference, self.op)(*flat, *geometry, **self.options)

    def check(self, result):
        """Bit for bit, apart from gelu."""
        tolerance = 1e-5 if self.options.get("activation") == "gelu" else 0
        torch.testing.assert_close(
            result.cpu(), self.expected(), atol=tolerance, rtol=tolerance, equal_nan=True
        )


def add(shape, a=SIGNED, b=UNSIGNED, out=SHIFTED, **options):
    return Case("add", codes(shape, a.dtype), a, codes(shape, b.dtype), b, out, **options)


def linear(shape, outputs, x=SIGNED, out=SHIFTED, relu=False, **layer):
    return Case("linear", codes(shape, x.dtype), x, Layer.random(outputs, shape[-1], **layer), out, relu=relu)


def dynamic_linear(shape, outputs, dtype=torch.float32, **options):
    return Case("dynamic_linear", torch.randn(shape).to(dtype), Layer.random(outputs, shape[-1]), **options)


def conv2d(shape, outputs, size, stride=1, padding=0, dilation=1, groups=1, x=SIGNED, out=SHIFTED, **options):
    size = (size, size) if isinstance(size, int) else size
    layer = Layer.random(outputs, shape[1] // groups, *size, geometry=(stride, padding, dilation, groups))
    residual = options.pop("residual", None)
    case = Case("conv2d", codes(shape, x.dtype), x, layer, out, **options)
    if residual is not None:
        case.options["residual"] = codes(case.expected().shape, residual.dtype), residual
    return case


def ties_in_add():
    """Every code plus itself, at a quarter of the scale: each odd one lands on a half."""
    every = torch.arange(-128, 128, dtype=torch.int8)
    return Case("add", every, gq.QParams(0.25), every, gq.QParams(0.25), gq.QParams(1.0, 3))


def ties_in_linear():
    every = torch.arange(-128, 128, dtype=torch.int8).reshape(16, 16)
    layer = Layer(torch.eye(16, dtype=torch.int8), torch.tensor([0.5]), None)
    return Case("linear", every, gq.QParams(1.0), layer, gq.QParams(1.0, 3))


def extreme_linear(depth, out):
    """The largest products there are, which saturate any 16-bit partial sum."""
    x = torch.tensor([255, 0, 255], dtype=torch.uint8)[:, None].repeat(1, depth)
    weights = torch.tensor([-128, 127], dtype=torch.int8).repeat(32)[:, None].repeat(1, depth)
    return Case("linear", x, gq.QParams(1.0, 0, torch.uint8), Layer(weights, torch.ones(1), None), out)


# Between them, these take every form of graph that the CUDA lowering makes.
FUSED = {
    "add": lambda: add((2, 16, 5, 7), b=SIGNED),
    "add, relu, odd length, uint8": lambda: add((1001,), out=UNSIGNED, relu=True),
    "add, ties": ties_in_add,
    "linear": lambda: linear((2, 16, 64), 64, relu=True),
    "linear, one row, odd sizes, uint8": lambda: linear((1, 67), 5, UNSIGNED, UNSIGNED, per_channel=False),
    "linear, float out": lambda: linear((20, 4), 2, out=None, bias=False),
    "linear, float out, relu": lambda: linear((20, 32), 48, out=None, relu=True),
    "linear, ties": ties_in_linear,
    "linear, overflow": lambda: extreme_linear(256, SIGNED),
    "dynamic_linear": lambda: dynamic_linear((3, 7, 40), 24),
    "dynamic_linear, gelu": lambda: dynamic_linear((16, 64), 64, activation="gelu"),
    "dynamic_linear, relu, float16": lambda: dynamic_linear((16, 64), 64, torch.float16, activation="relu"),
    "dynamic_linear, bfloat16": lambda: dynamic_linear((16, 64), 64, torch.bfloat16),
    "conv2d, relu": lambda: conv2d((2, 32, 9, 9), 64, 3, padding=1, relu=True),
    "conv2d, stem, uint8": lambda: conv2d((1, 3, 20, 20), 64, 7, 2, 3, x=UNSIGNED, out=UNSIGNED),
    "conv2d, residual": lambda: conv2d((1, 64, 7, 7), 64, 1, residual=UNSIGNED, relu=True),
    "conv2d, residual, float out": lambda: conv2d((1, 16, 7, 7), 16, 1, out=None, residual=SIGNED, relu=True),
    "conv2d, dilated, float out": lambda: conv2d((1, 16, 9, 11), 5, (3, 2), (2, 1), (1, 2), 2, out=None),
    "conv2d, groups of 16": lambda: conv2d((1, 32, 6, 6), 32, 3, padding=1, groups=2, x=SHIFTED),
    "conv2d, groups of 4": lambda: conv2d((1, 32, 6, 6), 32, 3, padding=1, groups=8),
    "conv2d, groups of 3": lambda: conv2d((1, 6, 6, 6), 10, 3, groups=2),
    "conv2d, one pixel": lambda: conv2d((2, 32, 1, 1), 8, 1),
    "conv2d, one channel": lambda: conv2d((1, 1, 8, 8), 1, 3),
}

# On CUDA these run as torch ops.
UNFUSED = {
    "quantize": lambda: Case("quantize", torch.randn(3, 70) * 4, UNSIGNED),
    "dequantize": lambda: Case("dequantize", codes((3, 70)), SHIFTED),
    "conv2d, depthwise": lambda: conv2d((2, 70, 6, 6), 70, 3, padding=1, groups=70, x=UNSIGNED, relu=True),
    "conv2d, depthwise, two filters each": lambda: conv2d((1, 4, 6, 6), 8, 3, groups=4, residual=SIGNED),
    "conv2d, no images": lambda: conv2d((0, 8, 6, 6), 8, 3),
    "add, empty": lambda: add((0, 3)),
    "linear, no rows": lambda: linear((0, 8), 8),
    "linear, no inputs": lambda: linear((3, 0), 8),
    "linear, no outputs": lambda: linear((3, 8), 0),
    "dynamic_linear, no inputs": lambda: dynamic_linear((3, 0), 8),
}

ALL = FUSED | UNFUSED
