"""Loops, scans, Jacobians, flex_attention and the flags that choose kernels."""

import pytest
import torch
from torch._higher_order_ops.associative_scan import associative_scan
from torch._higher_order_ops.scan import scan
from torch._higher_order_ops.while_loop import while_loop
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint

import graphlift
from compiled import Counting

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")
EARLIER = torch.func.jacrev(lambda x, w: (x @ w).sin(), argnums=(0, 1))


def looped(x, w):
    start = torch.zeros((), dtype=torch.int64)
    return while_loop(lambda n, y: n < 3, lambda n, y: (n + 1, (y @ w).tanh()), (start, x * w[0]))[1]


def scanned(x, w):
    def step(state, row):
        state = (state @ w + row).tanh()
        return state, {"twice": state * 2}

    last, rows = scan(step, torch.zeros(4), x, reverse=True)
    return last + rows["twice"]


def recurrence(x, w):
    def combine(left, right):
        return left[0] * right[0], right[0] * left[1] + right[1]

    return associative_scan(combine, ((x @ w).sigmoid(), x), dim=0, combine_mode="generic")[1]


def with_math_attention(x, w):
    heads = (x @ w)[None, None]
    with sdpa_kernel(SDPBackend.MATH):
        inside = F.scaled_dot_product_attention(heads, heads, heads)
    return inside + F.scaled_dot_product_attention(heads, heads, heads)


def without_cudnn(x, w):
    with torch.backends.cudnn.flags(enabled=False):
        return F.conv2d(x[None, None], w[None, None]) * torch.backends.cudnn.enabled + x.sum() * w.sum()


@torch.compiler.nested_compile_region
def region(x, w):
    return (x @ w).relu()


def profiled(x, w):
    with torch.profiler.record_function("part"):
        return x @ w


CASES = {
    "while_loop": looped,
    "scan": scanned,
    "associative_scan": recurrence,
    "reentrant": lambda x, w: checkpoint(lambda y: F.dropout(y @ w).sin(), x * w[0], use_reentrant=True) * 2,
    "jacrev": lambda x, w: torch.func.jacrev(lambda row: (row @ w).sin())(x[0]),
    "jacrev made earlier": lambda x, w: sum(each.sum() for each in EARLIER(x, w)),
    "jacfwd": lambda x, w: torch.func.jacfwd(lambda row: (row @ w).sin())(x[0]),
    "batched jacrev": lambda x, w: torch.vmap(torch.func.jacrev(lambda row: (row @ w).sin()))(x),
    "sdpa_kernel": with_math_attention,
    "cudnn.flags": without_cudnn,
    "region": lambda x, w: region(region(x, w), w),
    "record_function": profiled,
}


def outcome(function):
    torch.manual_seed(0)
    x, w = torch.randn(5, 4), torch.randn(4, 4, requires_grad=True)
    result = function(x, w)
    result.square().sum().backward()
    return (
        result,
        w.grad,
        torch.rand(1),
        torch.backends.cuda.flash_sdp_enabled(),
        torch.backends.cudnn.enabled,
    )


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("name", CASES)
def test_it_is_one_graph_with_eagers_gradients(name, backend):
    counting = Counting(backend)
    compiled = graphlift.compile(CASES[name], backend=counting, fullgraph=True)
    expected = outcome(CASES[name])
    for _ in range(2):
        torch.testing.assert_close(outcome(compiled), expected)
    assert counting.graphs == 1


def test_the_flags_outlive_a_break():
    def function(x):
        with sdpa_kernel(SDPBackend.MATH):
            x = x + 1
            graphlift.graph_break()
            seen = graphlift.disable(torch.backends.cuda.flash_sdp_enabled)()
        return x, seen

    assert graphlift.compile(function, backend="eager")(torch.ones(1))[1] is False
    assert torch.backends.cuda.flash_sdp_enabled()


def causal(batch, head, query, key):
    return query >= key


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_flex_attention_is_one_node(backend):
    slopes, mask = torch.rand(2), create_block_mask(causal, None, None, 128, 128, device="cpu")

    def function(x):
        return flex_attention(x, x, x * 2, lambda s, b, h, q, k: s + slopes[h] * (k - q), mask) + 1

    x, compiled = torch.randn(1, 2, 128, 16), graphlift.compile(function, backend=backend, fullgraph=True)
    for _ in range(2):
        slopes = torch.rand(2)
        torch.testing.assert_close(compiled(x), function(x), rtol=1e-4, atol=1e-4)
    assert not graphlift.explain(compiled).eager_kernels


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_flex_attention_gives_a_bias_its_gradient(backend):
    def function(x, bias):
        documents = torch.arange(8) // 4
        mask = create_block_mask(lambda b, h, q, k: documents[q] == documents[k], 1, 1, 8, 8, device="cpu")
        return flex_attention(x, x, x, lambda s, b, h, q, k: s + bias[q, k], mask)

    x, grads = torch.randn(1, 2, 8, 16), []
    for side in (function, graphlift.compile(function, backend=backend, fullgraph=True)):
        bias = torch.ones(8, 8, requires_grad=True)
        side(x / 4, bias).square().sum().backward()
        grads.append(bias.grad)
    torch.testing.assert_close(*grads)
