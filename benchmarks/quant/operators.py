"""Single ops. All rivals get the same codes, per-channel scales and bias, and must agree on the result."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from timing import ORT, OURS, TORCH, Calls, Row
from torch import Tensor

import graphlift_quant as gq

INPUT = gq.QParams(0.02, 120, torch.uint8)
OUTPUT = gq.QParams(0.05, 125, torch.uint8)
# ONNX has no fused relu: there it is saturation at a zero point of 0.
RECTIFIED = gq.QParams(0.025, 0, torch.uint8)

BERT_SIZES = [(m, k, n) for m in (16, 128, 512) for k, n in ((768, 768), (768, 3072), (3072, 768))]
# Input channels, output channels, filter, stride and image size, from each of ResNet-50's stages.
RESNET_CONVS = [
    (3, 64, 7, 2, 224),
    (64, 64, 3, 1, 56),
    (64, 256, 1, 1, 56),
    (256, 64, 1, 1, 56),
    (128, 128, 3, 1, 28),
    (128, 512, 1, 1, 28),
    (512, 128, 1, 1, 28),
    (256, 256, 3, 1, 14),
    (256, 1024, 1, 1, 14),
    (1024, 256, 1, 1, 14),
    (512, 512, 3, 1, 7),
    (512, 2048, 1, 1, 7),
    (2048, 512, 1, 1, 7),
]


def session(model: bytes | str, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _onnx_op(op: str, operands: list[object], threads: int, **attributes: object) -> Callable[[], object]:
    """Operands that are tensors are fed on each call, and arrays are constants that it may prepack."""
    named = {f"v{index}": value for index, value in enumerate(operands)}
    feed = {name: value.numpy() for name, value in named.items() if isinstance(value, Tensor)}
    constants = [
        numpy_helper.from_array(np.asarray(v), name) for name, v in named.items() if name not in feed
    ]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feed.items()
    ]
    output = helper.make_tensor_value_info("y", inputs[0].type.tensor_type.elem_type, None)
    node = helper.make_node(op, list(named), ["y"], domain="com.microsoft", **attributes)
    model: onnx.ModelProto = helper.make_model(
        helper.make_graph([node], op, inputs, [output], constants),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )
    return partial(session(model.SerializeToString(), threads).run, ["y"], feed)


def _onnx_params(params: gq.QParams) -> list[object]:
    return [np.float32(params.scale), np.uint8(params.zero_point)]


def _layer(*shape: int, halved: bool) -> tuple[Tensor, Tensor, Tensor]:
    weight = torch.randn(shape)
    codes, scales = gq.quantize_weight(weight / weight[0].numel() ** 0.5)
    return codes // (1 + halved), scales * (1 + halved), torch.randn(shape[0])


def _onnx_weight(codes: Tensor, scales: Tensor) -> list[object]:
    return [codes.contiguous().numpy(), scales.numpy(), np.zeros(len(scales), np.int8)]


def _onnx_bias(bias: Tensor, scales: Tensor) -> object:
    return (bias / (scales * INPUT.scale)).round().int().numpy()


def _torch_weight(codes: Tensor, scales: Tensor) -> Tensor:
    zero_points = torch.zeros(len(scales), dtype=torch.long)
    return torch._make_per_channel_quantized_tensor(codes, scales.double(), zero_points, 0)


def _torch_codes(x: Tensor) -> Tensor:
    return torch._make_per_tensor_quantized_tensor(x, INPUT.scale, INPUT.zero_point)


def _codes(*shape: int) -> Tensor:
    return torch.randint(0, 256, shape, dtype=torch.uint8)


def _checked(make: Callable[..., Calls], tolerance: float, *arguments: int) -> Calls:
    """Without VNNI the rivals' sums saturate, so they can be made to agree only on weights of 7 bits."""
    _assert_agreement(make(*arguments, halved=True), tolerance)
    return make(*arguments, halved=False)


def _assert_agreement(calls: Calls, tolerance: float) -> None:
    ours, from_torch, from_ort = calls[OURS](), calls[TORCH](), torch.from_numpy(calls[ORT]()[0])
    from_torch = from_torch.int_repr() if from_torch.is_quantized else from_torch
    for theirs in (from_torch, from_ort.movedim(-1, 1) if ours.dim() == 4 else from_ort):
        torch.testing.assert_close(ours.float(), theirs.float(), atol=tolerance, rtol=0)


def linear(m: int, k: int, n: int, threads: int, halved: bool) -> Calls:
    x, (codes, scales, bias) = _codes(m, k), _layer(n, k, halved=halved)
    packed = gq.pack_linear(codes, scales, bias)
    torch_x, torch_packed = (
        _torch_codes(x),
        torch.ops.quantized.linear_prepack(_torch_weight(codes, scales), bias),
    )
    operands = [x, *_onnx_params(INPUT), *_onnx_weight(codes.T, scales), _onnx_bias(bias, scales)]
    return {
        OURS: partial(gq.linear, x, INPUT, packed, OUTPUT),
        TORCH: partial(torch.ops.quantized.linear, torch_x, torch_packed, OUTPUT.scale, OUTPUT.zero_point),
        ORT: _onnx_op("QGemm", [*operands, *_onnx_params(OUTPUT)], threads),
    }


def dynamic_linear(m: int, k: int, n: int, threads: int, halved: bool) -> Calls:
    x, (codes, scales, bias) = torch.randn(m, k), _layer(n, k, halved=halved)
    torch_packed = torch.ops.quantized.linear_prepack(_torch_weight(codes, scales), bias)
    return {
        OURS: partial(gq.dynamic_linear, x, gq.pack_linear(codes, scales, bias)),
        TORCH: partial(torch.ops.quantized.linear_dynamic, x, torch_packed),
        ORT: _onnx_op("DynamicQuantizeMatMul", [x, *_onnx_weight(codes.T, scales), bias.numpy()], threads),
    }


def conv2d(
    inputs: int, outputs: int, size: int, stride: int, pixels: int, threads: int, halved: bool
) -> Calls:
    channels_last = _codes(1, pixels, pixels, inputs)
    x, (codes, scales, bias) = (
        channels_last.movedim(-1, 1),
        _layer(outputs, inputs, size, size, halved=halved),
    )
    strides, padding = [stride] * 2, [size // 2] * 2
    packed = gq.pack_conv2d(codes, scales, bias, strides, padding)
    torch_packed = torch.ops.quantized.conv2d_prepack(
        _torch_weight(codes, scales), bias, strides, padding, [1, 1], 1
    )
    operands = [channels_last, *_onnx_params(INPUT), *_onnx_weight(codes, scales), *_onnx_params(RECTIFIED)]
    return {
        OURS: partial(gq.conv2d, x, INPUT, packed, RECTIFIED, relu=True),
        TORCH: partial(torch.ops.quantized.conv2d_relu, _torch_codes(x), torch_packed, RECTIFIED.scale, 0),
        ORT: _onnx_op(
            "QLinearConv",
            [*operands, _onnx_bias(bias, scales)],
            threads,
            strides=strides,
            pads=padding * 2,
            channels_last=1,
        ),
    }


def add(count: int, threads: int) -> Calls:
    a, b, params = _codes(count), _codes(count), _onnx_params(INPUT)
    calls = {
        OURS: partial(gq.add, a, INPUT, b, INPUT, OUTPUT),
        TORCH: partial(
            torch.ops.quantized.add, _torch_codes(a), _torch_codes(b), OUTPUT.scale, OUTPUT.zero_point
        ),
        ORT: _onnx_op("QLinearAdd", [a, *params, b, *params, *_onnx_params(OUTPUT)], threads),
    }
    _assert_agreement(calls, 1)
    return calls


ROWS = [
    Row("linear, M=1", "linear 1x768x768", partial(_checked, linear, 1, 1, 768, 768)),
    *(
        Row(op.__name__, f"{op.__name__} {m}x{k}x{n}", partial(_checked, op, tolerance, m, k, n))
        for op, tolerance in ((linear, 1), (dynamic_linear, 0.1))
        for m, k, n in BERT_SIZES
    ),
    *(
        Row(
            "conv2d",
            "conv2d {2}x{2}/{3}, {0} to {1}, {4} px".format(*sizes),
            partial(_checked, conv2d, 1, *sizes),
        )
        for sizes in RESNET_CONVS
    ),
    Row("add", "add 2^20", partial(add, 2**20)),
]
