"""A pass over a `create_graph=True` gradient goes through the results that the program holds."""

import functools
import gc
import weakref

import pytest
import torch
from torch.nn import functional as F

import graphlift
from scenarios import Cases, attempt, compare, leaf, table, whole

CASES = Cases()
FUNCTIONS = {
    "saved_by_its_own_node": lambda w: ((y := (w * 0).exp()), y),
    "saved_by_a_later_node": lambda w: ((y := w * w), y * y),
    "behind_what_is_saved": lambda w: ((y := w * w), (y + 1).square()),
    "two_stages_back": lambda w: ((y := w * w), (z := y * 2), (z + 1) * (y + 2)),
}


def slope_of(function, jit):
    w = leaf()
    first, *_, last = jit(function)(w)
    return w, first, torch.autograd.grad((last * last).sum(), w, create_graph=True)[0]


def hooked(function, jit):
    (w, result, slope), calls = slope_of(function, jit), []
    result.register_hook(lambda grad: calls.append(grad) or grad.clamp(-3, 3))
    slope.sum().backward()
    return calls, w.grad


def asked(function, jit):
    _, result, slope = slope_of(function, jit)
    return torch.autograd.grad(slope.sum(), result)


def thrice(function, jit):
    w, result, slope = slope_of(function, jit)
    (curvature,) = torch.autograd.grad(slope.sum(), w, create_graph=True)
    return torch.autograd.grad(curvature.sum(), [result, w], allow_unused=True)


def twice_over(function, jit):
    slope = slope_of(function, jit)[2]
    slope.sum().backward()
    return attempt(slope.sum().backward)[1].split()[:8]


CASES |= {
    f"{use.__name__}-{name}": functools.partial(use, function)
    for use in (hooked, asked, thrice, twice_over)
    for name, function in FUNCTIONS.items()
}


@CASES
def a_second_derivative_that_is_none_stays_so(jit):
    x, bias = leaf(), leaf(3)
    y = jit(lambda x: F.batch_norm(x, torch.zeros(3), torch.ones(3), None, bias, eps=3))(given := x * 1)
    (slope,) = torch.autograd.grad((y * whole()).sum(), given, create_graph=True)
    return torch.autograd.grad(slope.sum(), x, allow_unused=True)


@CASES
def a_large_result(jit):
    w = leaf(100, 100)
    first, last = jit(FUNCTIONS["behind_what_is_saved"])(w)
    return torch.autograd.grad(torch.autograd.grad(last.sum(), w, create_graph=True)[0].sum(), first)


@CASES
def a_weight_is_cast_twice(jit):
    w = leaf(3, 3)
    with torch.autocast("cpu"):
        _, last = jit(lambda w, x: (y := x @ w, y @ w))(w, torch.ones(3))
    return torch.autograd.grad(last.sum(), w, create_graph=True)


@table(CASES)
def test_as_in_eager(case, backend):
    compare(case, backend)


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_no_cycle_keeps_the_history(function):
    jit = functools.partial(graphlift.compile, backend="aot_eager")
    slope_of(function, jit)
    gc.collect()
    gc.disable()
    try:
        w = weakref.ref(slope_of(function, jit)[0])
        assert w() is None
    finally:
        gc.enable()
