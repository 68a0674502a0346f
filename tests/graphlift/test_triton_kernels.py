"""A user's Triton kernel is a node. Without a GPU, Triton's own interpreter runs it."""

import os

import pytest
import torch

from compiled import check

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ.setdefault("TRITON_INTERPRET", "1")
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")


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
