"""A piece whose strides take care to keep is still compiled, and not left to eager kernels."""

import torch
from torch.nn import functional as F

import graphlift


def assert_compiled(function, backend, shapes, **options):
    compiled = graphlift.compile(function, backend=backend, **options)
    for shape in shapes:
        x, seen = torch.randn(shape, requires_grad=True), []
        for each in (function, compiled):
            torch.manual_seed(0)
            seen.append((result := each(x), torch.autograd.grad(result.square().sum(), x)))
        torch.testing.assert_close(*seen)
    assert not graphlift.explain(compiled).eager_kernels


def test_dropout_of_a_tensor_with_one_varying_size_twice():
    def attend(x):
        return F.dropout((x @ x.mT).softmax(-1), 0.5) @ x

    assert_compiled(attend, "aot_eager", [(2, 4, 5, 3), (3, 4, 7, 3)])


def test_a_view_of_what_a_decomposition_lays_out_otherwise():
    def through_an_empty_cache(x):
        keys = torch.cat([torch.tensor([]), x.transpose(1, 2)], dim=-2)
        return (keys * 2).view(-1, 5, 3) + 1

    assert_compiled(through_an_empty_cache, "inductor", [(2, 5, 4, 3)])
