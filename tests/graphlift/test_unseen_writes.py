"""`create_graph=True` runs a piece again. After a write through `.data`, it gives eager's numbers or none."""

import functools
import warnings

import pytest
import torch

import graphlift
from scenarios import Cases, compare, leaf, table

HARMLESS = Cases()
COMPILERS = ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]


def slopes(function, write, jit):
    w, x = leaf(3, 3), leaf(3, 3)
    result = jit(function)(w, given := x * 1)
    write(w, given, result)
    return torch.autograd.grad(result.sum(), [w, x], create_graph=True)


def scale_the_weight(w, x, result):
    w.data.mul_(-2)


def replace_the_weight(w, x, result):
    w.data = w.data + 1


def halve_the_precision(w, x, result):
    w.data = w.data.half()


def scale_the_input(w, x, result):
    x.data.mul_(-2)


def scale_the_result(w, x, result):
    result.data.mul_(-2)


def leave_alone(w, x, result):
    pass


def squared(w, x):
    return (x @ w).square().relu()


HARMLESS |= {
    "nothing_was_made_of_the_old_values": functools.partial(slopes, lambda w, x: x @ w, scale_the_weight),
    "draws_are_made_again": functools.partial(
        slopes, lambda w, x: torch.dropout(x * w, 0.5, True).square(), leave_alone
    ),
    "the_piece_wrote_to_its_input": functools.partial(
        slopes, lambda w, x: squared(w, x.add_(1)), leave_alone
    ),
    "some_values_are_not_numbers": functools.partial(
        slopes, lambda w, x: (x * w * float("inf")).square(), leave_alone
    ),
}


@table(HARMLESS)
def test_as_in_eager(case, backend):
    compare(case, backend)


@pytest.mark.parametrize("backend", COMPILERS)
@pytest.mark.parametrize(
    "write", [scale_the_weight, replace_the_weight, halve_the_precision, scale_the_input, scale_the_result]
)
def test_a_write_that_matters_is_refused(write, backend):
    torch.manual_seed(0)
    with pytest.raises(RuntimeError, match="has to run a part of the forward pass again"):
        slopes(squared, write, functools.partial(graphlift.compile, backend=backend))


def under_hooks(function):
    def run(*arguments):
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda x: x):
            return graphlift.compile(function, backend="aot_eager")(*arguments)

    return run


def test_under_hooks_it_is_a_warning_as_they_may_be_the_cause():
    torch.manual_seed(0)
    with pytest.warns(RuntimeWarning, match="An input has changed, or hooks"):
        slopes(squared, scale_the_weight, under_hooks)
    with warnings.catch_warnings(action="error"):
        slopes(squared, leave_alone, under_hooks)


@pytest.mark.slow
def test_under_cuda_graphs_a_warning_says_that_it_cannot_be_found():
    with pytest.warns(RuntimeWarning, match="Under CUDA graphs it cannot find a write"):
        slopes(squared, leave_alone, functools.partial(graphlift.compile, mode="reduce-overhead"))
