"""What graphlift changes in Inductor's work leaves the results alone."""

import ast

import pytest
import torch
import torch.nn.functional as F

import graphlift
from graphlift.backends.kernels import wrappers

WRAPPER = """
import torch
def call(args):
    base, = args
    whole = reinterpret_tensor(base, (2, 4), (4, 1), 0)
    half = reinterpret_tensor(whole, (4,), (1,), 4)
    kept = reinterpret_tensor(base, (2,), (1,), 2)
    cpp_fused_0(half, kept, reinterpret_tensor(kept, (1,), (1,), 1))
    return (kept,)
"""


def test_only_views_that_python_needs_are_made():
    source = wrappers.rewritten(ast.parse(WRAPPER).body, {"cpp_fused_0"})
    assert [line.strip() for line in source.splitlines()[-6:-2]] == [
        "whole = base",
        "half = (whole, 4)",
        "kept = reinterpret_tensor(base, (2,), (1,), 2)",
        "cpp_fused_0(half, kept, (kept, 1))",
    ]


@pytest.mark.parametrize(("operator", "is_optional"), [("aten.sin", True), ("mine.sin", False)])
def test_layouts_are_always_checked_around_a_foreign_operator(operator, is_optional):
    source = f"""
import torch
unused = torch.ops.inductor
def call(args):
    result = torch.ops.{operator}.default(*args)
    assert_size_stride(result, (2,), (1,))
"""
    assert ("if checks:" in wrappers.rewritten(ast.parse(source).body, ())) is is_optional


def test_a_decoding_step_with_shared_keys_has_eagers_results_and_gradients():
    def step(query, past, new, shared, apart):
        keys = torch.cat([past, new.sin()], 2)
        masks = None, shared, apart
        return [F.scaled_dot_product_attention(query, keys, -keys, each, enable_gqa=True) for each in masks]

    compiled = graphlift.compile(step, fullgraph=True)
    shapes = (2, 6, 1, 8), (2, 2, 4, 8), (2, 2, 1, 8)
    tensors = [torch.randn(shape, requires_grad=True) for shape in shapes]
    masks, weights = (torch.randn(2, 1, 1, 5), torch.randn(2, 6, 1, 5)), [*torch.randn(3, 2, 6, 1, 8)]
    found, expected = (run(*tensors, *masks) for run in (compiled, step))
    torch.testing.assert_close(found, expected, check_stride=False)
    torch.testing.assert_close(*(torch.autograd.grad(each, tensors, weights) for each in (found, expected)))
    assert not graphlift.explain(compiled).eager_kernels


def test_a_constant_is_rounded_to_half_precision_where_eager_rounds_it():
    def function(*tensors):
        return [(x - 0.1, 0.1 - x, x + -0.3, x.clone().sub_(0.7), x * 0.1) for x in tensors]

    tensors = [torch.tensor([0.1, 0.3, 0.7], dtype=dtype) for dtype in (torch.bfloat16, torch.float16)]
    torch.testing.assert_close(graphlift.compile(function)(*tensors), function(*tensors), rtol=0, atol=0)
