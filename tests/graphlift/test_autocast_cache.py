"""Autocast keeps its cast of a weight until the outermost block ends, even if the weight changes."""

import functools

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import graphlift
from scenarios import Cases, attempt, compare, leaf, table, twice, whole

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


def bump_unseen(w):
    w.data.add_(1)


@STALE.on(pair)
def changed_before_a_break(w, x):
    with casting():
        return x @ w, bump(w), graphlift.graph_break(), x @ w


@STALE
def changed_through_data(jit):
    compiled, (w, x) = jit(lambda w, x: x @ w), pair()
    with casting():
        results = compiled(w, x), bump_unseen(w), compiled(w, x), x @ w
    return results, torch.autograd.grad(results[2].sum(), w)


@STALE
def changed_by_a_fused_optimizer(jit):
    layer, x, seen = torch.nn.Linear(3, 2), whole(), []
    layer.load_state_dict({"weight": whole(2, 3), "bias": whole(2)})
    compiled, optimizer = jit(layer), torch.optim.SGD(layer.parameters(), lr=1, fused=True)
    with casting():
        for _ in range(3):
            seen.append(compiled(x))
            seen[-1].sum().backward()
            optimizer.step()
    return seen, layer.weight


@STALE
def cast_only_by_the_caller(jit):
    w, x = pair()
    with casting(), torch.no_grad():
        return x @ w, bump(w), jit(lambda w, x: x @ w)(w, x)


@STALE
def used_later_only_by_the_caller(jit):
    w, x = pair()
    with casting():
        return jit(lambda w, x: x @ w)(w, x), bump_unseen(w), x @ w


@STALE
def changed_by_the_graph_after_the_caller_cast_it(jit):
    w, x = pair()
    with casting():
        return x @ w, jit(lambda w, x: (bump(w), x @ w), fullgraph=True)(w, x)


@STALE
def kept_by_a_block_that_is_switched_off(jit):
    compiled, (w, x) = jit(casting()(lambda w, x: x @ w)), pair()
    with casting(enabled=False):
        return compiled(w, x), bump_unseen(w), compiled(w, x)


@STALE
def given_other_strides(jit):
    compiled, (w, x) = jit(lambda w, x: x @ w), pair()
    with casting():
        first, w.data = x @ w, w.data.t()
        return first, compiled(w, x)


@STALE
def only_a_view_is_cast(jit):
    compiled, (w, x) = jit(lambda w, x: (x @ w, x @ w.t(), x.bfloat16() * w[0], w.to(torch.bfloat16))), pair()
    with casting():
        return compiled(w, x), bump_unseen(w), compiled(w, x)


@STALE
def inside_a_checkpoint(jit):
    compiled, (w, x) = jit(lambda w, x: checkpoint(lambda x: x @ w, x, use_reentrant=False)), pair()
    with casting():
        return compiled(w, x), bump_unseen(w), compiled(w, x)


@STALE
def a_whole_step_in_the_callers_block(jit):
    def step(w, x):
        loss = (x @ w).sum()
        loss.backward()
        w.data.sub_(w.grad)
        return loss.detach()

    compiled, (w, x) = jit(step), pair()
    with casting():
        return [compiled(w, x) for _ in range(3)], w


@STALE
def a_leaf_whose_size_varies(jit):
    compiled, w, seen = jit(lambda w, x: x @ w), leaf(3, 3), []
    with casting():
        for x in (leaf(2, 3), leaf(4, 3), leaf(5, 3)):
            seen += [compiled(w, x), bump_unseen(x), compiled(w, x)]
    return seen


@STALE
def the_caller_differentiates_through_the_same_cast(jit):
    w, x = pair()
    with casting():
        return jit(lambda w, x: x @ w)(w, x), torch.autograd.grad((x @ w).sum(), w)


@STALE
def under_vmap(jit):
    def f(w, bias, x):
        return torch.vmap(lambda row: (torch.nn.functional.linear(row, w, bias), row @ w))(x)

    compiled, (w, x), bias = jit(f), pair(), leaf(3)
    with casting():
        return compiled(w, bias, x), bump_unseen(w), bump_unseen(bias), compiled(w, bias, x)


@STALE
def an_operation_that_would_refuse_the_cast(jit):
    compiled, (w, x) = jit(lambda w, x: torch.linalg.multi_dot([x, w])), pair()
    with casting():
        return compiled(w, x), bump_unseen(w), compiled(w, x)


@STALE
def the_graph_fails(jit):
    compiled, (w, x) = jit(lambda w, x, row: (x @ w)[row]), pair()
    with casting():
        return [(attempt(compiled, w, x, torch.tensor([row])), bump_unseen(w)) for row in (9, 0, 9, 1)]


@STALE.on(pair)
def a_leaf_that_the_graph_makes(w, x):
    with casting():
        x = (x + 1).requires_grad_()
        return x @ w, bump_unseen(x), x @ w


@STALE.on(pair)
def its_data_is_replaced(w, x):
    with casting():
        first = x @ w
        w.data = w.data + 1
        return first, x @ w


@table(FRESH)
def test_a_new_block_casts_again(case, backend):
    compare(case, backend)


@pytest.mark.parametrize("case", FRESH.values(), ids=FRESH)
def test_so_it_does_when_a_backend_runs_the_graph_as_it_is(case):
    compare(case, lambda module, inputs: module.forward)


@table(STALE)
def test_the_old_cast_is_used(case, backend):
    compare(case, backend)


@pytest.mark.parametrize("inner", ["eager", "aot_eager"])
@pytest.mark.parametrize("case", STALE.values(), ids=STALE)
def test_so_it_is_by_a_backend_of_ones_own(case, inner):
    compare(case, lambda module, inputs: graphlift.lookup_backend(inner)(module, inputs))


def test_asking_for_a_cast_saves_no_tensor():
    compiled, saved = graphlift.compile(torch.no_grad()(lambda w, x: x @ w), backend="aot_eager"), []
    compiled = casting()(compiled)
    compiled(*pair())
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda packed: packed):
        compiled(*pair())
    assert not saved


def test_a_step_in_the_callers_block_keeps_its_compiled_backward():
    compiled = graphlift.compile(lambda w, x: (x @ w).sum().backward(), backend="aot_eager")
    with casting():
        compiled(*pair())
    report = graphlift.explain(compiled)
    assert not report.breaks and not report.eager_kernels
