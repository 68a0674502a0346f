"""A user's Triton kernel is a node. Without a GPU, Triton's own interpreter runs it."""

import os

import pytest
import torch

from compiled import check
from graphlift_quant import reference

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ.setdefault("TRITON_INTERPRET", "1")
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
pytestmark = [pytest.mark.gpu] if DEVICE == "cuda" else []


@triton.jit
def scale(source, target, count, factor, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + places, tl.load(source + places, places < count) * factor, places < count)


tuned = triton.autotune([triton.Config({"BLOCK": 8})], key=[])(scale)


def function(x, factor):
    first, second, count = torch.empty_like(x), torch.empty_like(x), x.numel()
    scale[(triton.cdiv(count, 4),)](x + 1, first, count, factor, BLOCK=4)
    tuned[lambda meta: (triton.cdiv(meta["count"], meta["BLOCK"]),)](first * 2, second, count, 3.0)
    return second - first


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_launch_is_no_break(backend):
    calls = [(torch.randn(count, device=DEVICE), count / 4) for count in (10, 21, 35)]
    check(function, *calls, graphs=2, backend=backend)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("columns", [5, 1100])
def test_the_int8_row_kernel_is_the_reference(columns, dtype):
    from graphlift_quant.cuda.rows import quantize_rows

    x = torch.randn(6, columns, device=DEVICE).to(dtype)
    x[0], x[1, 0], x[2, -1] = 0, torch.nan, torch.inf
    x[3, :5] = torch.tensor([127, 0.5, 1.5, 2.5, -0.5])
    (codes, scales), (want, want_scales) = quantize_rows(x, 8, columns + 3), reference.quantize_rows(x)
    torch.testing.assert_close(scales[:6], want_scales, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(codes[[0, 3, 4, 5], :columns], want[[0, 3, 4, 5]])
    assert not codes[6:].any()
    assert not codes[:, columns:].any()
