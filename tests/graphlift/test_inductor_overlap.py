"""Inductor drops copies and writes in place. A source that was a copy of its target is still read whole."""

import pytest
import torch

import graphlift


def shuffled(x, order):
    x[order] = x.clone()


def swapped(x, order):
    x[0], x[1] = x[1].clone(), x[0].clone()


def shifted(x, order):
    x[1:] = x[:-1].clone()


def shifted_after_a_write(x, order):
    old = x[:-1].clone()
    x[0] = 5
    x[1:] = old


def transposed_after_a_write(x, order):
    x[0] = 5
    x.t().copy_(x.clone())


WRITES = [
    shuffled,
    swapped,
    shifted,
    shifted_after_a_write,
    transposed_after_a_write,
    lambda x, order: x.t().copy_(x.clone()),
    lambda x, order: x.t().copy_(x * 2),
    lambda x, order: x[1:].copy_((x * 2)[:-1]),
    lambda x, order: x.t()[1:].copy_(x[1:] * 2),
    lambda x, order: torch._foreach_copy_([x], [x.t().clone()]),
    lambda x, order: torch._foreach_add_([x], [x.flip(0)]),
    lambda x, order: x[1:].copy_(x[:-1] ** 1),
    lambda x, order: x[:, 3].copy_(x[1].clone()),
    lambda x, order: x[1:, 1:].copy_(x[1:, 1:].t().clone()),
    lambda x, order: x.copy_(x.index_add(0, order, x)),
    lambda x, order: x.index_copy_(1, order, x.t().clone()),
    lambda x, order: x.index_put_((order,), x[:1].clone(), accumulate=True),
    lambda x, order: x.scatter_(0, order[:, None].expand(-1, 4), x.clone()),
    lambda x, order: x.scatter_add_(0, order[:, None].expand(-1, 4), x.clone()),
    lambda x, order: x.masked_scatter_(x > 0, x.clone()),
    lambda x, order: x.put_(order, x[0].clone()),
    lambda x, order: x.copy_(x.flip(0)),
    lambda x, order: x.copy_(x.roll(1, 1)),
    lambda x, order: x.copy_(x[order]),
    lambda x, order: x.add_(x.t().clone()),
    lambda x, order: x.sub_(x[:1].clone()),
    lambda x, order: torch._foreach_add_([x], [x.t().clone()]),
]


def test_writes_to_inputs_and_to_results_of_kernels():
    def write_all(inputs, order):
        products = [each @ each for each in inputs]
        for tensors in (inputs, products):
            for write, tensor in zip(WRITES, tensors, strict=True):
                write(tensor, order)
        return inputs, products

    start, order = torch.randn(len(WRITES), 4, 4), torch.tensor([2, 0, 3, 1])
    compiled = graphlift.compile(write_all, fullgraph=True)
    found, expected = (run([each.clone() for each in start], order) for run in (compiled, write_all))
    torch.testing.assert_close(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize("write", WRITES)
def test_each_write_alone(write):
    found, order = torch.randn(4, 4), torch.tensor([2, 0, 3, 1])
    expected = found.clone()
    write(expected, order)
    graphlift.compile(write, fullgraph=True)(found, order)
    torch.testing.assert_close(found, expected)


def test_what_an_input_held_between_two_writes_is_returned_and_saved():
    def write_twice(weight, sliced, indexed, order):
        sliced[:, ::2] = 1.5
        indexed[order] = 2.5
        results = weight / (sliced + 3), indexed.clone().t()
        sliced.add_(2)
        indexed.mul_(3)
        return results

    def observe(run):
        weight, tensors = torch.ones(4, requires_grad=True), [torch.ones(4, 4), torch.ones(4, 4)]
        results = run(weight, *tensors, torch.tensor([2, 0]))
        return results, tensors, torch.autograd.grad(results[0].sum(), weight)

    torch.testing.assert_close(observe(graphlift.compile(write_twice)), observe(write_twice))
