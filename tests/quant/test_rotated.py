"""Rotated linears: every instruction set gives the reference's bits, and those stay close to float."""

import gc
import mmap
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import graphlift_quant as gq
from graphlift_quant import matrices
from graphlift_quant.rotated import layout, memory, reference
from graphlift_quant.weight import MAX_DEPTH
from tests.quant.cases import on_each_set

widths = st.integers(0, 34) | st.sampled_from([63, 64, 65, 96, 150, 256, 600, 1100, 2100])


def pack(weight):
    first, *others = on_each_set(lambda: matrices.pack([weight])[0])
    assert all(torch.equal(first, other) for other in others)
    return first


def run(x, weight, bias=None):
    return matrices.linears(x, matrices.pack([weight]), [bias], weight.shape[1], [len(weight)], None)[0]


def check(x, packed, biases, outputs, activation=None):
    first, *others = on_each_set(
        lambda: matrices.linears(x, packed, biases, x.shape[-1], outputs, activation)
    )
    expected = [reference.linear(x, *each, activation) for each in zip(packed, biases, outputs)]
    tolerance = 1e-5 if activation == "gelu" else 0
    torch.testing.assert_close(first, expected, atol=tolerance, rtol=tolerance, equal_nan=True)
    for other in others:
        torch.testing.assert_close(other, first, atol=0, rtol=0, equal_nan=True)
    return first


def error(found, expected):
    return float((found - expected).double().norm() / expected.double().norm())


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.integers(0, 7), max_size=2),
    widths,
    st.lists(st.tuples(st.integers(0, 150), st.booleans()), min_size=1, max_size=3),
    st.sampled_from([None, "relu", "gelu"]),
)
def test_linears(batch, inputs, layers, activation):
    packed = [pack(torch.randn(outputs, inputs) / 8) for outputs, _ in layers]
    biases = [torch.randn(outputs) if has_bias else None for outputs, has_bias in layers]
    check(torch.randn(*batch, inputs), packed, biases, [outputs for outputs, _ in layers], activation)


@pytest.mark.parametrize("threads", [1, 3, 4])
@pytest.mark.parametrize(("rows", "outputs"), [(1, [700, 40, 90]), (8, [300]), (310, [5]), (200, [70, 70])])
def test_work_that_is_split_into_blocks_and_among_threads(rows, outputs, threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        packed = matrices.pack([torch.randn(count, 2000) for count in outputs])
        check(torch.randn(rows, 2000), packed, [None] * len(outputs), outputs)
    finally:
        torch.set_num_threads(before)


def test_floats_that_are_mapped_from_a_file_may_lie_at_any_address():
    def misplaced(values):
        made = torch.frombuffer(bytearray(values.nbytes + 1), dtype=torch.float32, offset=1)
        return made.view(values.shape).copy_(values)

    x, weight, bias = (misplaced(torch.randn(shape)) for shape in ((3, 70), (40, 70), (40,)))
    check(x, [pack(weight)], [bias], [40])


def test_the_deepest_weight():
    check(torch.randn(2, MAX_DEPTH), [pack(torch.randn(3, MAX_DEPTH))], [None], [3])


def test_sums_in_16_bits_are_exact_for_rows_that_meet_the_limits():
    """After the rotation, these inputs and weights are parallel, and as long or as large as is allowed."""
    rotated = torch.zeros(18, 64)
    for count in range(1, 19):
        rotated[count - 1, : 2 * count - 1] = 1
    rotated = torch.cat([rotated, rotated * torch.randn(18, 64).sign(), torch.randn(18, 64).abs() + 4])
    rows = reference.rotate_back(torch.cat([rotated, -rotated]))
    packed = pack(torch.ones_like(rows))
    parts = layout.parts_of(packed, *rows.shape)
    codes, _ = reference.round_rows(reference.rotate(rows), is_input=False)
    parts.codes.copy_((F.pad(codes, (0, 0, 0, 4)) + 128).view(7, 16, 16, 4).transpose(1, 2))
    parts.scales.fill_(1), parts.shares.zero_()
    check(rows, [packed], [None], [len(rows)])

    inputs, _ = reference.round_rows(reference.rotate(rows), is_input=True)
    chains = (inputs[:, None] * codes).view(len(rows), -1, 2, 8, 2, 2).sum((3, 5))
    assert 31_000 < chains.abs().max() < 2**15
    assert inputs.view(-1, 2).sum(1).abs().max() in (127, 128)


def test_packing_keeps_to_the_limits():
    weight = torch.randn(200, 96) * torch.randn(200, 1).exp()
    weight[:50] = reference.rotate_back(torch.randn(50, 96).sign())
    *_, codes = reference.unpack(pack(weight), 200, 96)
    lengths = codes.square().view(200, 3, 8, 2, 2).sum((2, 4)).sqrt()
    assert codes.abs().max() == 127
    assert reference.WEIGHT_CHAIN - 2 < lengths.max() <= reference.WEIGHT_CHAIN + 2
    assert (reference.WEIGHT_CHAIN + 2) * (reference.INPUT_CHAIN + 2) < 2**15


def test_outliers_among_the_inputs_cost_little():
    x, weight = torch.randn(32, 576), torch.randn(256, 576)
    x[:, ::100] *= 60
    weight[:, ::100] /= 20
    exact = F.linear(x, weight)
    by_row = gq.dynamic_linear(x, gq.pack_linear(*gq.quantize_weight(weight)))
    assert error(run(x, weight), exact) < 0.015 < 0.1 < error(by_row, exact)


def test_what_all_outputs_share_does_not_drown_their_differences():
    x, differences = torch.randn(8, 256), torch.randn(500, 256)
    found = run(x, differences + 50 * torch.randn(256))
    assert error(found - found.mean(1, True), F.linear(x, differences - differences.mean(0))) < 0.02


@pytest.mark.parametrize(("x_size", "weight_size"), [(1e-25, 1e25), (1e30, 1e-25), (1, 1)])
def test_each_output_is_accurate_at_its_own_size(x_size, weight_size):
    x, weight = torch.randn(64, 100) * x_size, torch.randn(20, 100) * weight_size
    weight[0], weight[1], weight[:, 7] = 0, weight[1] / 1000, 0
    found, exact = run(x, weight), F.linear(x, weight)
    assert not found[:, 0].any()
    assert max(error(found[:, i], exact[:, i]) for i in range(1, 20)) < 0.03


@pytest.mark.parametrize("activation", [None, "relu", "gelu"])
def test_a_row_that_is_not_finite_spoils_only_itself(activation):
    x = torch.randn(6, 70)
    x[0, 3], x[1, 69], x[2], x[3] = torch.nan, torch.inf, 0, 1e-40
    (found,) = check(x, [pack(torch.randn(20, 70))], [None], [20], activation)
    assert found[:2].isnan().all() and found[2:].isfinite().all()


def test_other_types_and_layouts():
    weight, x = torch.randn(9, 33), torch.randn(5, 33)
    packed, bias = pack(weight), torch.randn(18)[::2]
    assert torch.equal(pack(weight.T.contiguous().T), packed)
    for each in (x.T.contiguous().T, x.half(), x.bfloat16(), torch.complex(x, x).conj().imag):
        check(each, [packed], [bias.to(each.dtype)], [9])
    check(torch.tensor([[1 + 2j]]).conj().imag, [pack(weight[:, :1])], [None], [9])


@pytest.mark.parametrize("columns", [1, 32, 100, 576])
def test_embedding(columns):
    weight, indices = torch.randn(40, columns), torch.randint(40, (3, 5))
    packed = pack(weight)
    for found in on_each_set(lambda: matrices.EMBEDDING(indices.int().T, packed, 40, columns)):
        assert torch.equal(found, reference.embedding(indices.T, packed, 40, columns))
        assert error(found, weight[indices.T]) < 0.012


PACKED = matrices.pack([torch.ones(20, 40)])


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        (matrices.LINEARS, (torch.ones(2, 3, 40), PACKED * 2, [None, torch.ones(20)], 40, [20, 20], "relu")),
        (matrices.EMBEDDING, (torch.tensor([[1, 19]]), *PACKED, 20, 40)),
    ],
)
def test_opcheck(op, arguments):
    assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


def linears(x=torch.ones(2, 40), weights=PACKED, biases=(None,), inputs=40, outputs=(20,), activation=None):
    return matrices.linears(x, weights, biases, inputs, outputs, activation)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: linears(torch.ones(2, 39)), r"shape \[\.\.\., 40\]"),
        (lambda: linears(torch.ones(())), r"not \[\]"),
        (lambda: linears(torch.ones(40).double()), "not torch.float64"),
        (lambda: linears(torch.ones(2, 40).to_sparse()), "dense"),
        (lambda: linears(torch.ones(2, 40).to_sparse_csr()), "dense"),
        (lambda: linears(torch.ones(40, requires_grad=True)), "no gradients"),
        (lambda: linears(biases=[torch.ones(20, requires_grad=True)]), "no gradients"),
        (lambda: linears(biases=[torch.ones(19)]), "must be 20 floats"),
        (lambda: linears(biases=[]), "each weight needs"),
        (lambda: linears(outputs=[40]), r"a packed weight of shape \[40, 40\]"),
        (lambda: linears(outputs=[-1]), "cannot have shape"),
        (lambda: linears(weights=[F.pad(*PACKED, (1, 0))[1:]]), "not aligned"),
        (lambda: linears(weights=[PACKED[0].to("meta")]), "the weight is on meta"),
        (lambda: linears(activation="silu"), "not 'silu'"),
        (lambda: matrices.EMBEDDING(torch.tensor([20]), *PACKED, 20, 40), "index 20 is out of range for 20"),
        (lambda: matrices.EMBEDDING(torch.tensor([-1]), *PACKED, 20, 40), "index -1"),
        (lambda: matrices.EMBEDDING(torch.ones(1), *PACKED, 20, 40), "int64 or int32"),
        (lambda: matrices.pack([torch.full((2, 2), torch.inf)]), "NaN or infinity"),
    ],
)
@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_mistake_is_named(mistake, message):
    with pytest.raises((TypeError, ValueError, RuntimeError, IndexError), match=message):
        mistake()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gets huge pages")
def test_a_packed_weight_gives_back_its_pages_and_leaves_its_neighbours():
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE

    first, large, last = (each.fill_(7) for each in memory.allocate([5000, 32 << 20, 5000]))
    view, before = large[100:], resident()
    del large
    gc.collect()
    assert view[0] == view[-1] == 7
    del view
    assert before - resident() > 24 << 20
    assert (first == 7).all() and (last == 7).all()
