"""Every instruction set that this processor has gives the reference's bits."""

import os
import subprocess
import sys
import threading
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import graphlift_quant as gq
from graphlift_quant import _native, cpu
from graphlift_quant.geometry import Geometry
from graphlift_quant.qparams import CODE_RANGES
from graphlift_quant.weight import MAX_DEPTH
from tests.quant import cases
from tests.quant.cases import SHIFTED, SIGNED, UNSIGNED, Case, Layer, on_each_set

examples = settings(max_examples=80, deadline=None, derandomize=True, database=None)
dtypes = st.sampled_from(list(CODE_RANGES))
params = dtypes.flatmap(
    lambda dtype: st.builds(
        gq.QParams, st.floats(0.01, 0.1), st.integers(*CODE_RANGES[dtype]), st.just(dtype)
    )
)
widths = st.integers(0, 20) | st.sampled_from([31, 48, 63, 64, 65, 128, 150])


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def check(case):
    """A weight may be packed under one set and used under another."""
    first, *others = (result for call in on_each_set(case.bind) for result in on_each_set(call))
    case.check(first)
    for other in others:
        torch.testing.assert_close(other, first, atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize("name", cases.ALL)
def test_named_cases(name):
    check(cases.ALL[name]())


@examples
@given(st.lists(st.integers(0, 9), max_size=4), params, params, params, st.booleans())
def test_elementwise_ops(shape, a, b, out, relu):
    check(cases.add(shape, a, b, out, relu=relu))
    check(Case("quantize", torch.randn(shape) * 5, a))
    check(Case("dequantize", cases.codes(shape, a.dtype), a))


@examples
@given(st.integers(0, 70), widths, widths, params, st.none() | params, *[st.booleans()] * 3)
def test_linear(rows, inputs, outputs, x, out, relu, per_channel, uniform):
    check(cases.linear((rows, inputs), outputs, x, out, relu, per_channel=per_channel, uniform=uniform))


@examples
@given(st.lists(st.integers(0, 7), max_size=2), widths, widths, st.sampled_from([None, "relu", "gelu"]))
def test_dynamic_linear(batch, inputs, outputs, activation):
    check(cases.dynamic_linear((*batch, inputs), outputs, activation=activation))


@examples
@given(
    st.tuples(pairs(1, 3), pairs(1, 3), pairs(0, 3), pairs(1, 2), st.sampled_from([1, 1, 2, 3])),
    st.tuples(st.integers(1, 2), st.sampled_from([1, 3, 4, 9]), pairs(5, 9), st.sampled_from([1, 5, 64, 70])),
    st.fixed_dictionaries(
        {"x": params, "out": st.none() | params, "residual": st.none() | params, "relu": st.booleans()}
    ),
)
def test_conv2d(window, sizes, options):
    (batch, inputs, image, outputs), groups = sizes, window[-1]
    check(cases.conv2d((batch, inputs * groups, *image), outputs * groups, *window, **options))


@pytest.mark.parametrize("dtype", CODE_RANGES)
@pytest.mark.parametrize("window", [((3, 3), 2, 1, 1), ((2, 3), (1, 2), 0, 2)])
def test_max_pool2d(dtype, window):
    x = cases.codes((2, 70, 9, 8), dtype)
    expected = F.max_pool2d(x.float(), *window).to(dtype)
    for result in on_each_set(lambda: cpu.max_pool2d(x, window[0], Geometry.of(*window[1:]))):
        assert torch.equal(result, expected)


@pytest.mark.parametrize("threads", [1, 3, 4])
@pytest.mark.parametrize(
    "make",
    [
        lambda: cases.linear((1, 1500), 700),
        lambda: cases.linear((410, 2001), 200, UNSIGNED),
        lambda: cases.dynamic_linear((410, 2000), 200),
        lambda: cases.conv2d((3, 64, 50, 50), 70, (3, 1), padding=1, residual=UNSIGNED),
        lambda: cases.add((200_003,)),
    ],
)
def test_work_that_is_split_into_blocks_and_among_threads(make, threads):
    case, before = make(), torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        result = case.bind()()
    finally:
        torch.set_num_threads(before)
    case.check(result)


@examples
@given(params, params, params)
def test_add_on_every_pair_of_codes(a, b, out):
    every = torch.arange(256, dtype=torch.uint8)
    left, right = (
        codes.view(p.dtype) for codes, p in ((every.repeat(256), a), (every.repeat_interleave(256), b))
    )
    case = Case("add", left, a, right, b, out)
    check(case)
    total = sum((x.double() - p.zero_point) * p.scale for x, p in ((left, a), (right, b)))
    exact = (total / out.scale + out.zero_point).clamp(*CODE_RANGES[out.dtype])
    assert (case.expected() - exact).abs().max() <= 0.5 + 256 * 2**-16 * (a.scale + b.scale) / out.scale


def test_the_largest_sums_are_exact():
    case = cases.extreme_linear(MAX_DEPTH, None)
    check(case)
    assert case.expected()[0, 0] == -255 * 128 * MAX_DEPTH


needs_avx2 = pytest.mark.skipif("avx2" not in _native.supported_kernels(), reason="needs AVX2")


def packed_for_avx2(layer):
    return on_each_set(layer.pack)[_native.supported_kernels().index("avx2")]


@needs_avx2
@pytest.mark.parametrize("depth", [1024, 16384])
def test_splitting_is_exact_for_the_largest_inputs_and_every_four_weights(depth):
    edges = torch.tensor([-128, -127, -65, -64, -1, 0, 1, 64, 65, 127], dtype=torch.int8)
    fours = torch.cartesian_prod(edges, edges, edges, edges).reshape(-1, 40, 2, 2)[:: depth // 1024]
    # Two of the four lie in each of two steps. They go last, where the excess has its highest indices.
    octets = F.pad(fours, (0, 2)).reshape(-1, 160)
    layer = Layer(F.pad(octets, (depth - 160, 0)), torch.ones(1), None)
    layer.codes = torch.stack([layer.codes, layer.codes * 0], 1).flatten(0, 1)  # leaves room for the excess
    assert packed_for_avx2(layer).split_offset
    x = torch.cat([torch.full((4, depth), 255, dtype=torch.uint8), cases.codes((5, depth), torch.uint8)])
    check(Case("linear", x, gq.QParams(1.0, 0, torch.uint8), layer, None))


@needs_avx2
def test_only_weights_with_a_small_excess_get_a_second_copy():
    assert packed_for_avx2(Layer.random(70, 256)).split_offset
    assert packed_for_avx2(Layer.random(64, 3, 7, 7)).split_offset
    assert not packed_for_avx2(Layer.random(70, 256, uniform=True)).split_offset
    assert not packed_for_avx2(Layer.random(2, 16385)).split_offset


@needs_avx2
def test_a_corrupt_packed_weight_is_never_followed_out_of_bounds():
    weight, x = packed_for_avx2(Layer.random(70, 64)), cases.codes((40, 64))
    weight.data.fill_(-1)  # every count, input and column is as large as it can be
    for result in on_each_set(lambda: gq.linear(x, SIGNED, weight, None)):
        assert result.isfinite().all()


def test_rounding_is_half_to_even_and_saturates():
    x = torch.tensor([0.5, 1.5, 2.5, -0.5, -1.5, 126.5, 127.5, -129, 3e38, -3e38, torch.inf, torch.nan])
    case = Case("quantize", x, gq.QParams(1.0))
    check(case)
    assert case.expected().tolist() == [0, 2, 2, 0, -2, 126, 127, -128, 127, -128, 127, -128]


@pytest.mark.parametrize(("scale", "out_scale"), [(1e30, 1e-30), (1e-30, 1e30), (1e9, 1.0)])
def test_extreme_scales(scale, out_scale):
    x, out = gq.QParams(scale), gq.QParams(out_scale, 3)
    check(cases.add((70,), x, SIGNED, out))
    check(cases.linear((7, 8), 70, x, out))


@pytest.mark.parametrize("activation", [None, "relu", "gelu"])
def test_a_row_that_is_not_finite_spoils_only_itself(activation):
    x = torch.randn(6, 70)
    x[0, 3], x[1, 69], x[2], x[3] = torch.nan, torch.inf, 0, 1e-40
    case = Case("dynamic_linear", x, Layer.random(70, 70), activation=activation)
    check(case)
    assert case.expected().isnan().all(1).tolist() == [True, True, False, False, False, False]


def test_strided_inputs():
    wide = cases.codes((12, 2, 40))
    check(Case("linear", wide[::2, 1, 3:36], SIGNED, Layer.random(9, 33), SHIFTED))
    check(Case("add", wide[0].T, SIGNED, wide[1, :, :1].T.expand(40, 2), SIGNED, SHIFTED))
    check(Case("dynamic_linear", torch.randn(33, 5).T, Layer.random(9, 33)))
    check(Case("conv2d", cases.codes((2, 8, 9, 9))[:, ::2, 1:], SIGNED, Layer.random(5, 4, 3, 3), None))
    image = cases.codes((2, 3, 4, 5))
    check(Case("add", image.contiguous(memory_format=torch.channels_last), SIGNED, image, SIGNED, SHIFTED))


def test_a_negated_view_is_read_with_its_sign():
    x = torch.tensor([[1 + 2j]]).conj().imag
    check(Case("quantize", x, SIGNED))
    check(Case("dynamic_linear", x, Layer.random(3, 1)))


@pytest.mark.parametrize(
    "name", ["quantize", "dequantize", "add", "linear", "dynamic_linear", "conv2d, relu"]
)
def test_a_kernel_releases_the_gil(name):
    case, calls = cases.ALL[name](), []
    call, kernel = case.bind(), getattr(_native, case.op)

    def run_until_the_other_thread_has(*arguments):
        gate, interval = threading.Lock(), sys.getswitchinterval()
        sys.setswitchinterval(1000)  # so that the GIL changes hands only when it is given up
        try:
            with gate:
                other = threading.Thread(target=lambda: (gate.acquire(), calls.append("other")))
                other.start()
            for _ in range(2_000_000):
                kernel(*arguments)
                if calls:
                    break
            calls.append("kernel")
        finally:
            sys.setswitchinterval(interval)
        other.join()

    with mock.patch.object(_native, case.op, run_until_the_other_thread_has):
        call()
    assert calls == ["other", "kernel"]


def test_the_environment_chooses_the_kernels():
    program = "import graphlift_quant; print(graphlift_quant.cpu_kernels())"
    environment = os.environ | {
        "GRAPHLIFT_QUANT_KERNELS": "portable",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-W", "error:int8 kernels will use one thread", "-c", program]
    assert subprocess.check_output(command, env=environment, text=True) == "portable\n"
    with pytest.raises(ValueError, match=r"no kernels named 'neon'.* supports .*portable"):
        _native.select_kernels("neon")
