"""Autocast keeps its cast of a weight until the outermost block ends, even if the weight changes."""

import functools
import warnings

import pytest
import torch

import graphlift
from scenarios import Cases, compare, leaf, table, twice, whole

casting = functools.partial(torch.autocast, "cpu")
FRESH, STALE = Cases(), Cases()


def pair():
    return leaf(3, 3), whole()


def bump(w):
    with torch.no_grad():
        w.add_(1)


@FRESH.on(pair)
def changed_in_the_block_before(w, x):
    with casting():
        first = x @ w
        bump(w)
    with casting():
        return first, x @ w


@FRESH.on(pair)
def changed_after_a_block_with_a_break(w, x):
    with casting():
        graphlift.graph_break()
        first = x @ w
    bump(w)
    with casting():
        return first, x @ w


@FRESH.on(pair)
def changed_before_a_block_with_a_break(w, x):
    with casting():
        first = x @ w
    bump(w)
    with casting():
        second = x @ w
        graphlift.graph_break()
        return first, second, x @ w


@FRESH.on(pair)
def changed_before_its_first_use(w, x):
    with casting():
        bump(w)
        return x @ w, x @ w


@FRESH.on(pair)
def changed_with_no_cache(w, x):
    with casting(cache_enabled=False):
        return x @ w, bump(w), x @ w


@FRESH.on(pair)
def converted_by_hand(w, x):
    with casting():
        return w.bfloat16(), bump(w), w.bfloat16()


@FRESH
def changed_between_the_callers_blocks(jit):
    compiled, (w, x), seen = jit(lambda w, x: x @ w), pair(), []
    for _ in range(3):
        with casting():
            seen += [compiled(w, x), compiled(w, x)]
        bump(w)
    return seen


@STALE.on(pair)
def changed_in_one_block(w, x):
    with casting():
        return x @ w, bump(w), x @ w


@STALE.on(pair)
def changed_while_switched_off(w, x):
    with casting():
        first = x @ w
        with casting(enabled=False):
            bump(w)
        return first, x @ w


@STALE.on(pair)
def changed_after_a_break(w, x):
    with casting():
        return x @ w, graphlift.graph_break(), bump(w), x @ w


@STALE
def changed_by_the_caller(jit):
    compiled, (w, x) = jit(lambda w, x: x @ w), pair()
    with casting():
        return compiled(w, x), bump(w), compiled(w, x)


@STALE
def changed_by_each_call(jit):
    with casting():
        arguments = pair()
        return twice(lambda w, x: (x @ w, bump(w)), lambda: arguments)(jit)


@table(FRESH)
def test_a_new_block_casts_again(case, backend):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "graphlift")
        compare(case, backend)


@pytest.mark.parametrize("case", FRESH.values(), ids=FRESH)
def test_so_it_does_when_a_backend_runs_the_graph_as_it_is(case):
    compare(case, lambda module, inputs: module.forward)


@pytest.mark.parametrize("case", STALE.values(), ids=STALE)
def test_eager_kernels_keep_the_old_cast(case):
    compare(case, "eager")


@pytest.mark.parametrize("case", STALE.values(), ids=STALE)
def test_a_compiler_warns(case):
    with pytest.warns(RuntimeWarning, match="a weight was changed inside an autocast block"):
        case(functools.partial(graphlift.compile, backend="aot_eager"))
