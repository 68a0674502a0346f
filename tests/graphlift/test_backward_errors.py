"""A backward pass raises just where eager does: for what the nodes that it runs have saved."""

import torch
from torch.nn import functional as F

from scenarios import Cases, attempt, compare, leaf, table, whole

CASES = Cases()


def outcome(function, *args, **kwargs):
    """The rest of a message from autograd names a `grad_fn`."""
    result = attempt(lambda: function(*args, **kwargs))
    return result[1].split()[:7] if isinstance(result, tuple) and isinstance(result[0], str) else result


@CASES
def a_pass_that_ends_at_the_result_checks_its_node(jit):
    w, x = leaf(), whole()
    y = jit(lambda w, x: w * x)(w, x)
    x.add_(1)
    return outcome(y.sum().backward, inputs=[y])


@CASES
def it_checks_no_earlier_node(jit):
    w, x = leaf(), whole()
    y = jit(lambda w, x: (w * x).abs())(w, x)
    x.add_(1)
    return outcome(y.sum().backward, inputs=[y]), y.grad


@CASES
def it_finds_that_its_node_was_freed(jit):
    y = jit(lambda w, x: w * x)(leaf(), whole())
    y.sum().backward()
    return outcome(y.sum().backward, inputs=[y])


@CASES
def it_finds_that_the_graph_overwrote_what_its_node_saved(jit):
    def f(w, x):
        y = w * (factor := x + 1)
        factor.zero_()
        return y

    y = jit(f)(leaf(), whole())
    return outcome(y.sum().backward, inputs=[y])


@CASES
def a_change_matters_only_on_the_way_to_the_inputs(jit):
    v, w, x, z = leaf(), leaf(), whole(), whole()
    loss = jit(lambda v, w, x, z: (v * x + w * z).sum())(v, w, x, z)
    x.add_(1)
    return [outcome(torch.autograd.grad, loss, each, retain_graph=True) for each in (w, v)]


@CASES
def a_derivative_that_is_missing_is_not_needed(jit):
    v, w = leaf(), leaf()
    y = jit(lambda v, w: torch.cat([v * 2, w // 2]))(v, w)
    return [outcome(torch.autograd.grad, y.sum(), each, retain_graph=True) for each in (v, w)]


@CASES
def a_tensor_is_saved_and_never_read(jit):
    scale, bias = whole(3), leaf(3)
    y = jit(lambda x: F.layer_norm(x, (3,), scale, bias))(whole())
    scale.add_(1)
    return outcome(y.sum().backward)


@CASES
def a_foreach_write_is_counted(jit):
    w, x = leaf(), whole()
    y = w * x
    jit(lambda x: torch._foreach_mul_([x], 2))(x)
    return outcome(y.sum().backward)


@CASES
def the_failing_stage_is_told_from_the_others(jit):
    def f(v, w):
        spoilt = v.mT.softmax(0).zero_()
        return spoilt, spoilt.mT.contiguous() // spoilt.mT.exp(), w * 2

    return [outcome(jit(f)(leaf(3, 2, 3), leaf())[at].sum().backward) for at in (0, 2)]


@CASES
def a_result_that_is_a_view_stays_one(jit):
    y = jit(F.linear)(whole(3), leaf(3, 3), leaf(3))
    y[:1] = 5
    y.sum().backward()
    return y._is_view(), outcome(y.sum().backward, inputs=[y])


@CASES
def such_a_view_gets_the_gradient_of_what_came_from_it(jit):
    def f(x, w):
        return (y := F.linear(x, w, w[0])), (y @ w).abs()

    seen = []
    for x in (whole(2, 0, 3), whole(2, 1, 3)):
        first, last = jit(f, fullgraph=True)(x, leaf(3, 3))
        seen.append(torch.autograd.grad(last.sum(), first))
    return seen


@CASES
def a_view_of_an_empty_leaf_is_no_write(jit):
    return jit(lambda w: w.view(0, 6) * 2, fullgraph=True)(leaf(2, 0, 3))


@CASES
def one_of_several_views_is_kept_after_a_write(jit):
    def f(w):
        part = (y := w * 2).split(1)[0]
        y[0].fill_(0)
        return part

    return outcome(getattr, jit(f)(leaf()), "is_leaf")


@CASES
def a_view_of_a_view_leads_to_the_base_after_a_write(jit):
    def f(w):
        inner = (outer := w[None])[None]
        with torch.no_grad():
            w.add_(1)
        return outer, inner

    outer, inner = jit(f)(leaf())
    return torch.autograd.grad(inner.sum(), outer, allow_unused=True)


@CASES
def a_write_to_another_row_is_counted_for_a_view(jit):
    @torch.no_grad()
    def f(first, second):
        view = second[None]
        first.add_(1)
        return view

    return outcome(getattr, jit(f)(*(rows := leaf())[:1], rows[1]), "is_leaf")


@CASES
def a_custom_function_marks_its_view(jit):
    class Same(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))

    seen = []
    for mode in (torch.no_grad, torch.inference_mode):
        w = leaf()
        with mode():
            view = jit(lambda w: Same.apply(w))(w)
        w.detach().zero_()
        seen.append(attempt(getattr, view, "is_leaf"))
    return seen


@table(CASES)
def test_as_in_eager(case, backend):
    compare(case, backend)
