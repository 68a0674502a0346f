"""The ops as torch sees them, and what they say to bad input."""

import copy
import dataclasses
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import graphlift_quant as gq
from graphlift_quant.weight import MAX_DEPTH
from tests.quant import cases
from tests.quant.cases import SIGNED, UNSIGNED, Layer, codes

ONE_OF_EACH = ["quantize", "dequantize", "add", "linear", "dynamic_linear, gelu", "conv2d, residual"]


class Recorder(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.last = op, args
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("name", [*ONE_OF_EACH, "conv2d, dilated, float out"])
def test_opcheck(name):
    case = cases.ALL[name]()
    call = case.bind()
    with Recorder() as recorder:
        result = call()
    case.check(result)
    assert recorder.last[0].name() == f"graphlift_quant::{case.op}"
    assert set(torch.library.opcheck(*recorder.last).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_torch_compile_captures_an_op_whole(name):
    torch.compiler.reset()
    case = cases.ALL[name]()
    case.check(torch.compile(case.bind(), backend="aot_eager", fullgraph=True)())


def test_torch_compile_with_dynamic_sizes():
    weight = Layer.random(8, 4, 3, 3).pack()

    def run(x):
        return gq.conv2d(gq.quantize(x, SIGNED), SIGNED, weight, None)

    compiled = torch.compile(run, backend="aot_eager", fullgraph=True, dynamic=True)
    for size in (5, 9):
        x = torch.randn(2, 4, size, size + 1)
        assert torch.equal(compiled(x), run(x))


@pytest.mark.parametrize("per_channel", [True, False])
def test_int8_stays_close_to_float(per_channel):
    x, weight, bias = torch.randn(2, 8, 9, 9), torch.randn(6, 8, 3, 3), torch.randn(6)
    expected = F.conv2d(x, weight, bias, 2, 1)
    inputs, outputs = (gq.QParams.covering(*t.aminmax()) for t in (x, expected))
    packed = gq.pack_conv2d(*gq.quantize_weight(weight, per_channel=per_channel), bias, 2, 1)
    found = gq.dequantize(gq.conv2d(gq.quantize(x, inputs), inputs, packed, outputs), outputs)
    assert (found - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda weight: pickle.loads(pickle.dumps(weight))])
def test_a_packed_weight_can_be_copied(clone):
    x, weight = torch.randn(3, 8), Layer.random(5, 8).pack()
    expected = gq.dynamic_linear(x, weight)
    twin = clone(weight)
    weight.data.zero_()
    assert torch.equal(gq.dynamic_linear(x, twin), expected)


MATRIX, FILTERS = Layer.random(4, 8).pack(), Layer.random(4, 2, 3, 3).pack()
IMAGE = codes((1, 2, 5, 5))

MISTAKES = [
    *((lambda s=s: gq.QParams(s), "positive and finite") for s in (0.0, -1.0, torch.inf, torch.nan)),
    (lambda: gq.QParams(torch.tensor(1.0)), "Python float"),
    (lambda: gq.QParams(1.0, 128), "zero_point 128 is outside"),
    (lambda: gq.QParams(1.0, 0, torch.int32), "torch.int8 or torch.uint8"),
    (lambda: gq.QParams.covering(1, -1), "finite and in order"),
    (lambda: gq.quantize([1.0], SIGNED), "must be a tensor"),
    (lambda: gq.quantize(torch.ones(2).double(), SIGNED), "not torch.float64"),
    (lambda: gq.quantize(torch.ones(2).to_sparse(), SIGNED), "dense"),
    (lambda: gq.quantize(torch.ones(2, device="meta"), SIGNED), "not on meta"),
    (lambda: gq.quantize(torch.ones(2, requires_grad=True), SIGNED), "no_grad"),
    (lambda: gq.quantize(torch.ones(2), 0.1), "needs QParams"),
    (lambda: gq.dequantize(codes((2,)), UNSIGNED), "is torch.int8, but its QParams describe torch.uint8"),
    (lambda: gq.add(codes((2,)), SIGNED, codes((3,)), SIGNED, SIGNED), r"\[2\] and \[3\] differ"),
    (lambda: gq.add(codes((2,)), SIGNED, codes((2,)).to("meta"), SIGNED, SIGNED), "b is on meta"),
    (lambda: gq.linear(codes((2, 7)), SIGNED, MATRIX, None), r"shape \[\.\.\., 8\], not \[2, 7\]"),
    (lambda: gq.linear(codes(()), SIGNED, MATRIX, None), r"not \[\]"),
    (lambda: gq.linear(codes((2, 8)), SIGNED, codes((4, 8)), None), "must come from pack_linear"),
    (lambda: gq.linear(codes((2, 2)), SIGNED, FILTERS, None), "must come from pack_linear"),
    (lambda: gq.dynamic_linear(torch.ones(8), MATRIX, activation="silu"), "not 'silu'"),
    (lambda: gq.dynamic_linear(torch.ones(8, requires_grad=True), MATRIX), "no gradients"),
    (lambda: gq.conv2d(codes((1, 3, 5, 5)), SIGNED, FILTERS, None), r"\[batch, 2, height, width\]"),
    (lambda: gq.conv2d(codes((1, 2, 2, 5)), SIGNED, FILTERS, None), "does not fit"),
    (lambda: gq.conv2d(IMAGE, SIGNED, FILTERS, None, residual=(IMAGE, SIGNED)), r"\[1, 4, 3, 3\]"),
    (lambda: gq.conv2d(IMAGE, SIGNED, FILTERS, None, residual=IMAGE), "must be a pair"),
    (lambda: gq.quantize_weight(torch.full((2, 2), torch.nan)), "NaN or infinity"),
    (lambda: gq.pack_linear(torch.ones(4, 8), 1.0), "quantize_weight makes them"),
    (lambda: gq.pack_linear(codes((4, 8)), torch.ones(3)), "1 or 4 scales"),
    (lambda: gq.pack_linear(codes((2, 8)), torch.tensor([1.0, 0.0])), "positive and finite"),
    (lambda: gq.pack_linear(codes((4, 8)), 1.0, torch.ones(3)), r"bias must have shape \[4\]"),
    (lambda: gq.pack_linear(codes((1, MAX_DEPTH + 1)), 1.0), "could overflow int32"),
    (lambda: gq.pack_conv2d(codes((4, 2, 3, 3)), 1.0, stride=0), "stride must be"),
    (lambda: gq.pack_conv2d(codes((4, 2, 3, 3)), 1.0, groups=3), "cannot be split into 3 groups"),
    (lambda: dataclasses.replace(MATRIX, shape=(4, 80)), "not a packed weight"),
    (lambda: torch.ops.graphlift_quant.quantize(torch.ones(2), -1.0, 0, torch.int8), "positive and finite"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        mistake()
