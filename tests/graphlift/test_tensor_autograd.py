"""Histories, gradients and hooks."""

import gc
import weakref

import torch
from torch import nn

import graphlift
from scenarios import Cases, attempt, compare, leaf, table, twice, whole


def pair():
    return leaf(), whole()


def then_backward(function):
    def scenario(jit):
        compiled, seen = jit(function), []
        for weight, x in (pair(), pair()):
            results = attempt(compiled, weight, x)
            histories = [each for each in results if getattr(each, "requires_grad", False)]
            seen += [results, attempt(lambda: sum(map(torch.sum, histories)).backward()), weight, x]
        return seen

    return scenario


FUNCTIONS = {
    "flags": lambda w, x: (y := w * x, y.requires_grad, y.is_leaf, (x + 1).grad_fn, w.grad, w.is_leaf),
    "name_of_history": lambda w, x: (y := w * x, y.grad_fn is None, y.detach().grad_fn),
    "unused": lambda w, x: ((w * 2).detach(), x + 1, w.data * 2, (w > 0).float(), w.long()),
    "some_with_history": lambda w, x: (w * x, x * 2, w.detach(), w.argmax()),
    "leaf_itself": lambda w, x: (w, w.contiguous(), w.view(-1), w * 2),
    "write_gives_history": lambda w, x: (view := x[0], x.mul_(w), view.requires_grad, view),
    "write_to_view_gives_history": lambda w, x: (x[0].add_(w[1]), x.requires_grad, x * 2),
    "write_to_result": lambda w, x: (y := x + 1, view := y[0], y.add_(w), view.requires_grad, view),
    "write_to_leaf": lambda w, x: (x.add_(1), w.add_(1)),
    "write_to_view_of_leaf": lambda w, x: (x + 1, w[0].add_(1)),
    "write_to_leaf_through_data": lambda w, x: (w.data.add_(1), w * w),
    "write_to_one_of_many_views": lambda w, x: ((w * 2).unbind()[0].add_(1),),
    "out_with_history": lambda w, x: (torch.add(w, 1, out=x),),
    "new_leaf": lambda w, x: (y := (x + 1).requires_grad_(), y.is_leaf, y * w),
    "new_leaf_by_factory": lambda w, x: (y := torch.ones(2, 3, requires_grad=True), y * w),
    "new_parameter": lambda w, x: (y := nn.Parameter(x * 2), y * w),
    "input_becomes_leaf": lambda w, x: (x * 2, x.requires_grad_() * w),
    "leaf_is_frozen": lambda w, x: (w * 2, w.requires_grad_(False) * 3, w.requires_grad),
    "result_is_frozen": lambda w, x: ((w * 2).requires_grad_(False),),
    "result_is_not_frozen": lambda w, x: ((w * 2).requires_grad_(), w.requires_grad_(True)),
    "integers_need_no_gradient": lambda w, x: (x.long().requires_grad_(),),
    "detach_": lambda w, x: (y := w * 2, y * 3, y.detach_().requires_grad),
    "backward_inside": lambda w, x: ((w * x).sum().backward(), w.grad * 2, w * w.grad),
    "grad_inside": lambda w, x: (*torch.autograd.grad((w * w * x).sum(), w), w * 1),
    "grad_of_result": lambda w, x: (y := w * 2, *torch.autograd.grad((y * y).sum(), y, retain_graph=True)),
    "second_derivative": lambda w, x: torch.autograd.grad((w * w * w).sum(), w, create_graph=True),
    "retain_grad": lambda w, x: (y := w * 2, y.retain_grad(), y * x),
    "late_retain_grad": lambda w, x: (
        y := w * 2,
        y * x,
        y.retain_grad(),
        y.sum().backward(retain_graph=True),
    ),
    "hook": lambda w, x: (y := w * 2, y.register_hook(lambda grad: grad * 3) and None, y * x),
    "late_hook": lambda w, x: (y := w * 2, y * x, y.register_hook(lambda grad: grad * 3) and None),
    "hook_on_leaf": lambda w, x: (w * x, w.register_hook(lambda grad: grad + 1) and None),
    "hook_on_node": lambda w, x: (y := w * 2, y.grad_fn.register_prehook(lambda g: (g[0] * 5,)) and None),
    "func_grad": lambda w, x: (torch.func.grad(lambda v: (v * v * x).sum())(w), w * 2),
    "func_vmap": lambda w, x: (torch.vmap(torch.dot)(w + 1, x) * 2,),
    "checkpoint": lambda w, x: (torch.utils.checkpoint.checkpoint(torch.mul, w + 1, x, use_reentrant=False),),
}
CASES = Cases({name: then_backward(function) for name, function in FUNCTIONS.items()})


@CASES
def a_hook_after_a_break(jit):
    def function(w, x):
        y = w * 2
        z = y * x
        graphlift.graph_break()
        z = z + 1
        y.register_hook(lambda grad: grad * 3)
        return (z,)

    return then_backward(function)(jit)


@CASES
def the_caller_differentiates_by_a_result(jit):
    hidden, loss = jit(lambda w, x: (y := w * 2, (y * x).sum()))(*pair())
    return attempt(torch.autograd.grad, loss, hidden)


@CASES
def the_caller_takes_a_second_derivative(jit):
    w = leaf()
    (slope,) = torch.autograd.grad(jit(lambda w: (w * w * w).sum())(w), w, create_graph=True)
    return attempt(slope.sum().backward), w


@CASES
def a_gradient_penalty(jit):
    def critic(x, w, calls):
        calls += 1
        return (nn.functional.dropout(x * w) * x * calls).sum(), w * 2

    compiled, w, calls, seen = jit(critic), leaf(), torch.zeros(()), []
    w.register_hook(lambda grad: seen.append(grad.clone()))
    for x in (leaf(), leaf() * 2):
        score, _ = compiled(x, w, calls)
        (slope,) = torch.autograd.grad(score, x, create_graph=True)
        (score + slope.square().sum()).backward()
    return w, calls, seen


@CASES
def the_caller_uses_a_result_that_was_written_through_a_view(jit):
    def function(a, b, c):
        y = a * 2
        y[0].add_(b[1])
        return y * 3, c * 2

    leaves = leaf(), leaf(), leaf()
    jit(function)(*leaves)[0].sum().backward()
    return leaves


@CASES
def an_input_that_is_then_given_the_result_is_freed(jit):
    x = whole()
    x += jit(lambda w, x: w + x)(leaf(), x)
    alive = weakref.ref(x)
    del x
    gc.collect()
    return alive() is None


@CASES
def the_caller_goes_backward_twice(jit):
    w, x = pair()
    loss = jit(lambda w, x: ((w * x).relu() @ w.t()).sum())(w, x)
    loss.backward(retain_graph=True)
    loss.backward()
    return w


@CASES
def the_caller_goes_backward_to_a_result_and_then_through_it(jit):
    w, x = pair()
    result = jit(lambda w, x: (w * x).sin() + 1)(w, x)
    result.square().sum().backward(inputs=[result])
    result.sum().backward()
    return w, result.grad


@CASES
def a_second_derivative_after_an_unrelated_input_has_changed(jit):
    w, x = pair()
    result, _ = jit(lambda w, x: (w * w * w, x // 2))(w, x)
    x.add_(1)
    return torch.autograd.grad(result.sum(), w, create_graph=True)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -2 * grad


@CASES
def a_second_derivative_through_a_function_that_returns_a_view(jit):
    w = leaf()
    result = jit(lambda w: Reversal.apply(w[:1]).square())(w)
    return torch.autograd.grad(result.sum(), w, create_graph=True)


@CASES
def the_caller_assigns_data_to_a_saved_weight(jit):
    w, x = leaf(3, 3), leaf(3, 3)
    result = jit(lambda w, x: (x @ w).square())(w, x)
    w.data = w.data * 2
    result.sum().backward()
    return w, x


@CASES
def a_second_derivative_passes_the_hooks_of_results(jit):
    w = leaf()
    hidden, result = jit(lambda w: (hidden := w.tanh(), (hidden * hidden).exp()))(w)
    hidden.register_hook(lambda grad: grad * 3)
    result.register_hook(lambda grad: grad * 2)
    (slope,) = torch.autograd.grad(result.sum(), w, create_graph=True)
    result.retain_grad()
    slope.square().sum().backward()
    return w.grad.round(decimals=2), result.grad.round(decimals=2)


@CASES
def a_hessian_whose_results_are_gone(jit):
    compiled = jit(lambda w: w.tanh().exp().sum())
    return [torch.autograd.functional.hessian(compiled, leaf(3), vectorize=each) for each in (False, True)]


@CASES
def the_caller_uses_one_result(jit):
    first, second = leaf(), leaf()
    jit(lambda a, b: (a * 2, b * 3))(first, second)[0].sum().backward()
    return first, second


@CASES
def the_caller_goes_backward_from_each_result(jit):
    first, second = leaf(), leaf()
    results = jit(lambda a, b: (a * a, b * b))(first, second)
    return [attempt(each.sum().backward) for each in results], first, second


@CASES
def the_caller_writes_to_a_result(jit):
    w = leaf()
    y, view = jit(lambda w: (y := w * 2, y[0]))(w)
    view.mul_(3)
    y.sum().backward()
    return y, w


@CASES
def a_cache_that_is_filled_with_gradients_on(jit):
    def function(w, x):
        x[0] = w[1] * 2
        x.index_add_(0, torch.tensor([1]), w[:1])
        return (x.relu() * x * w,)

    return then_backward(function)(lambda function: jit(function, fullgraph=True))


@CASES
def a_leaf_after_a_result(jit):
    compiled = jit(lambda x: x.mul_(2) + 1)
    return attempt(compiled, leaf() * 1), attempt(compiled, leaf()), attempt(compiled, leaf()[:])


@CASES
def gradients_come_and_go(jit):
    def step(w):
        if w.grad is None:
            w.grad = torch.ones_like(w)
            return None
        with torch.no_grad():
            w -= w.grad
        old, w.grad = w.grad, None
        return old * 2

    compiled, w = jit(step), leaf()
    return [(compiled(w), w.clone(), w.grad) for _ in range(4)]


CASES["a_gradient_of_the_wrong_shape"] = twice(lambda w, x: setattr(w, "grad", x[0] + 1), pair)


@CASES
def a_gradient_set_under_another_name(jit):
    def function(a, b):
        a.grad = torch.ones_like(a)
        return b.grad

    compiled = jit(function)
    return compiled(leaf(), leaf()), compiled(same := leaf(), same)


@CASES
def parameters_frozen_between_calls(jit):
    layer = nn.Linear(3, 3)
    compiled = jit(layer)
    return [compiled(whole()).requires_grad for flag in (True, False, True) if layer.requires_grad_(flag)]


def whole_layer():
    layer = nn.Linear(3, 3)
    layer.weight.data, layer.bias.data = whole(3, 3), whole(3)
    return layer


@CASES
def hooks_come_and_go(jit):
    model, log = nn.Sequential(whole_layer(), nn.ReLU(), whole_layer()), []
    compiled, first, everywhere = jit(model), model[0], nn.modules.module
    additions = [
        lambda: first.register_forward_hook(lambda module, args, out: out * 2),
        lambda: first.register_forward_hook(lambda module, args, out: log.append(out.detach())),
        lambda: first.register_forward_pre_hook(lambda m, a, k: ((a[0] + 1,), k), with_kwargs=True),
        lambda: model[2].register_full_backward_hook(lambda module, given, got: (given[0] * 2,)),
        lambda: model[2].register_full_backward_pre_hook(lambda module, got: (got[0] * 3,)),
        lambda: first.weight.register_hook(lambda grad: grad * 5),
        lambda: first.bias.register_post_accumulate_grad_hook(lambda bias: log.append(bias.grad.clone())),
        lambda: everywhere.register_module_forward_hook(lambda module, args, out: out + 1),
    ]

    def step():
        model.zero_grad()
        (out := compiled(whole())).sum().backward()
        log.append((out, first.weight.grad))

    for add in additions:
        step()
        with add():
            step()
    return log


@CASES
def a_hook_that_removes_itself(jit):
    layer = whole_layer()

    def function(x):
        handle = layer.register_forward_hook(lambda module, args, out: (handle.remove(), out * 2)[1])
        return layer(x), layer(x), len(layer._forward_hooks)

    compiled = jit(function)
    return compiled(whole()), compiled(whole())


@CASES
def a_hook_that_is_always_called(jit):
    layer, log = whole_layer(), []
    layer.register_forward_hook(lambda module, args, out: log.append(out), always_call=True)
    compiled = jit(layer)
    return compiled(whole()), attempt(compiled, whole(2, 4)), log


@CASES
def hooks_on_saved_tensors(jit):
    def function(w, x):
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved * 2, lambda packed: packed):
            return (w * (x + 1),)

    return then_backward(function)(jit)


@CASES
def a_lazy_module(jit):
    compiled = jit(nn.LazyLinear(2))
    return [compiled(whole()).shape for _ in range(2)], compiled.weight


@CASES
def a_parametrisation(jit):
    layer = whole_layer()
    compiled = jit(lambda x: layer(x))
    before = compiled(x := whole())
    nn.utils.parametrize.register_parametrization(layer, "weight", nn.ReLU())
    return before, compiled(x)


@CASES
def the_loss_of_an_empty_batch_whose_input_is_then_written(jit):
    w = leaf(0, 3)
    given = w * 1
    loss = jit(lambda x: torch.nn.functional.mse_loss(x + 1, x * 2), dynamic=True)(given)
    given.detach().zero_()
    loss.backward()
    return w.grad


def then_data_is_written(function, position):
    """To one of the arguments and results, between the passes. Autograd cannot see that."""

    def scenario(jit):
        w, x = leaf(3, 3), leaf(3, 3)
        result = jit(function)(w, given := x * 1)
        (w, given, result)[position].data.mul_(-2)
        result.backward(whole(3, 3))
        return w.grad, x.grad

    return scenario


SAVING = {
    "product_of_products": lambda w, x: (w * x) * (x + w) * w,
    "square_of_a_sum": lambda w, x: (w * x + 1).square() * x,
    "transposed": lambda w, x: (x * w.t()).square() + x @ w.t(),
    "split": lambda w, x: (x * w.split(1)[1]).square(),
    "mask_of_a_result": lambda w, x: (w * x).relu(),
    "result": lambda w, x: (w + x - (w + x).detach()).exp(),
    "saved_and_copied": lambda w, x: x.clone() * w + x * x,
    "written_first": lambda w, x: (x.add_(1) * w).square(),
}
CASES |= {
    f"data_of_{what}_is_written_after_{name}": then_data_is_written(function, position)
    for name, function in SAVING.items()
    for position, what in enumerate(("a_weight", "an_input", "the_result"))
}


@table(CASES, only_eager=["hooks_on_saved_tensors"])
def test_as_in_eager(case, backend):
    compare(case, backend)
