import pytest
import torch
from torch.autograd import Function
from torch.autograd.function import once_differentiable

import graphlift
from compiled import Counting, check

BACKENDS = pytest.mark.parametrize("backend", ["eager", "aot_eager"])


class Clipped(Function):
    @staticmethod
    def forward(ctx, x, limit):
        ctx.save_for_backward(x, None)
        ctx.limit, ctx.sizes = limit, {"shape": x.shape, "dims": [0]}
        return x * x

    @staticmethod
    def backward(ctx, grad):
        x, _ = ctx.saved_tensors
        return (2 * x * grad).clamp(max=ctx.limit).view(ctx.sizes["shape"]), None


class Scaled(Function):
    @staticmethod
    def forward(x, scale=3):
        return x.exp() * scale

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output)
        ctx.scale = inputs[1]

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0] + ctx.scale, None


class Reversed(Function):
    @staticmethod
    def forward(ctx, x, as_view):
        return x.view_as(x) if as_view else x

    @staticmethod
    def backward(ctx, grad):
        return -grad, None


class InPlace(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, grad):
        return grad * 7


class Several(Function):
    @staticmethod
    def forward(ctx, x):
        values, order = x.sort()
        mask = (x > 0).float()
        ctx.mark_non_differentiable(mask)
        ctx.order = order
        return values, order, mask, "text", x + 1

    @staticmethod
    def backward(ctx, grad, _order, _mask, _text, other):
        return grad[ctx.order] + 2 * other


class Product(Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a * b + sum(ctx.needs_input_grad)

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        a, b = ctx.saved_tensors
        assert len(ctx.needs_input_grad) == 2
        return grad * b if ctx.needs_input_grad[0] else None, grad * a if ctx.needs_input_grad[1] else None


class InFloat(Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(ctx, a):
        ctx.save_for_backward(a)
        return a @ a

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx, grad):
        return grad @ ctx.saved_tensors[0]


class Outer(Function):
    @classmethod
    def forward(cls, ctx, x):
        return Clipped.apply(x, 1.0) + torch.is_grad_enabled()

    @staticmethod
    def vjp(ctx, grad):
        return grad * 5


def in_float(x):
    with torch.autocast("cpu"):
        return InFloat.apply(x[None] @ x[:, None])


def in_place(x):
    y = x + 1
    return InPlace.apply(y) is y, y


def without_grad(x):
    with torch.no_grad():
        return Clipped.apply(x, 1.0), Reversed.apply(x, False)


PROGRAMS = {
    "old style": lambda x: Clipped.apply(x + 1, 3.0),
    "setup_context": lambda x: (Scaled.apply(x), Scaled.apply(x, 2)),
    "input returned": lambda x: (Reversed.apply(x, False), Reversed.apply(x.sin(), False) * 2),
    "view returned": lambda x: (Reversed.apply(x, True), Reversed.apply(x.sin(), True) * 2),
    "dirty": in_place,
    "several outputs": lambda x: Several.apply(x),
    "needs_input_grad": lambda x: Product.apply(x, x.detach()) + Product.apply(x, x),
    "custom_fwd": in_float,
    "nested": lambda x: Outer.apply(x),
    "no_grad": without_grad,
}


def outcome(function, *args, size=3, requires_grad=True):
    x = torch.linspace(1, -2, size).requires_grad_(requires_grad)
    result = function(x, *args)
    parts = result if type(result) is tuple else (result,)
    tensors = [part for part in parts if isinstance(part, torch.Tensor) and part.grad_fn]
    if tensors:
        sum(tensor.sum() for tensor in tensors).backward()
    return [
        repr(p.tolist()) + str((p.dtype, p.requires_grad)) if torch.is_tensor(p) else p
        for p in (*parts, x.grad)
    ]


@BACKENDS
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_function_is_captured_with_its_own_backward(name, backend):
    counting = Counting(backend)
    compiled = graphlift.compile(PROGRAMS[name], backend=counting)
    for requires_grad in (True, True, False):
        expected = outcome(PROGRAMS[name], requires_grad=requires_grad)
        assert outcome(compiled, requires_grad=requires_grad) == expected
    assert counting.graphs == 2
    assert not graphlift.explain(compiled).breaks


@BACKENDS
def test_sizes_on_ctx_may_vary(backend):
    counting, function = Counting(backend), PROGRAMS["old style"]
    compiled = graphlift.compile(function, backend=counting, dynamic=True, fullgraph=True)
    for size in (3, 4, 5):
        assert outcome(compiled, size=size) == outcome(function, size=size)
    assert counting.graphs == 1


def test_inductor_gives_the_same_gradients():
    def everything(x):
        return sum(PROGRAMS[name](x)[-1].sum() for name in PROGRAMS if name != "custom_fwd")

    x, y = (torch.tensor([1.0, 0.5, -2.0], requires_grad=True) for _ in range(2))
    everything(x).backward()
    graphlift.compile(everything, fullgraph=True)(y).backward()
    torch.testing.assert_close(y.grad, x.grad)


def test_the_node_in_autograds_graph_is_the_users():
    result = graphlift.compile(PROGRAMS["old style"], backend="eager")(torch.ones(2, requires_grad=True))
    assert type(result.grad_fn) is type(Clipped.apply(torch.ones(2, requires_grad=True), 1).grad_fn)
    assert result.grad_fn.limit == 3.0


def impure_functions():
    log, weight = [], torch.tensor(2.0)

    def using(backward):
        def forward(ctx, x):
            ctx.calls = 0
            return x * 2

        return type(
            "Impure", (Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        )

    def logs(ctx, grad):
        log.append(1)
        return grad * len(log)

    return {
        "writes": using(logs),
        "reads data": using(lambda ctx, grad: grad * grad.sum().item()),
        "outer tensor": using(lambda ctx, grad: grad * weight.add_(1)),
        "random": using(lambda ctx, grad: grad * torch.rand(3)),
    }


@pytest.mark.parametrize("fullgraph", [False, True])
@pytest.mark.parametrize("name", impure_functions())
def test_a_backward_that_is_not_pure_really_runs(name, fullgraph):
    seen = []
    for wrap in (lambda f: f, graphlift.compile(backend="aot_eager", fullgraph=fullgraph)):
        torch.manual_seed(0)
        function = impure_functions()[name]
        run = wrap(lambda x: function.apply(x.sin()).cos())
        seen.append([outcome(run) for _ in range(3)])
    assert seen[0] == seen[1]


class Gain(Function):
    factor = 1

    @staticmethod
    def forward(ctx, x):
        return x + 1

    @staticmethod
    def backward(ctx, grad):
        return grad * Gain.factor


def test_what_backward_reads_is_guarded(monkeypatch):
    compiled = graphlift.compile(lambda x: Gain.apply(x), backend="aot_eager", fullgraph=True)
    for factor in (1, 2, 3):
        monkeypatch.setattr(Gain, "factor", factor)
        assert outcome(compiled) == outcome(Gain.apply)


def test_backward_sees_what_the_call_itself_writes(monkeypatch):
    def function(x):
        y = Gain.apply(x)
        Gain.factor = 9
        return y

    monkeypatch.setattr(Gain, "factor", 1)
    assert outcome(graphlift.compile(function, backend="aot_eager")) == outcome(function)


@BACKENDS
def test_an_input_of_the_graph_marked_dirty(backend):
    def run(function):
        leaf = torch.ones(2, requires_grad=True)
        y = leaf * 1
        function(y)
        y.sum().backward()
        return y.tolist(), leaf.grad.tolist()

    assert run(graphlift.compile(lambda y: InPlace.apply(y) + 1, backend=backend)) == run(InPlace.apply)


def test_a_float_on_ctx_that_keeps_changing_does_not_keep_compiling():
    def function(x, limit):
        return Clipped.apply(x.sin(), limit).cos()

    counting = Counting("aot_eager")
    compiled = graphlift.compile(function, backend=counting)
    for step in range(8):
        assert outcome(compiled, step / 7) == outcome(function, step / 7)
    assert counting.graphs <= 3


class Awkward(Function):
    kept = []

    @staticmethod
    def forward(ctx, x, how):
        y = x + 1
        if how == "breaks":
            y = y * y.sum().item()
        if how == "raises":
            raise ValueError(how)
        if how == "saves a number":
            ctx.save_for_backward(1)
        if how == "escapes":
            Awkward.kept[:] = [ctx]
        return y

    @staticmethod
    def backward(ctx, grad):
        return grad, None


@pytest.mark.parametrize("how", ["breaks", "raises", "saves a number", "escapes"])
def test_what_cannot_be_captured_is_still_exact(how):
    def function(x):
        try:
            return Awkward.apply(x * 2, how) * 3
        except ValueError:
            return x * torch.is_grad_enabled()

    check(function, *[(torch.ones(2, requires_grad=True),)] * 2, fullgraph=False)


def test_keywords_are_taken_or_refused_as_this_torch_does():
    check(lambda x: Scaled.apply(x, scale=2), lambda: (torch.ones(2, requires_grad=True),), fullgraph=False)


def test_second_derivatives():
    def second(function):
        x = torch.tensor([0.1, 0.2], requires_grad=True)
        (first,) = torch.autograd.grad(function(x).sum(), x, create_graph=True)
        return torch.autograd.grad(first.sum(), x)[0].tolist()

    function = PROGRAMS["setup_context"]
    compiled = graphlift.compile(lambda x: function(x)[0], backend="eager", fullgraph=True)
    assert second(compiled) == second(lambda x: function(x)[0])


@BACKENDS
def test_forward_mode_differentiation_runs_eagerly(backend):
    from torch.autograd import forward_ad

    compiled = graphlift.compile(lambda x: x * x, backend=backend)
    compiled(torch.ones(2))
    with forward_ad.dual_level():
        result = compiled(forward_ad.make_dual(torch.ones(2), torch.ones(2)))
        assert forward_ad.unpack_dual(result).tangent.tolist() == [2, 2]


def test_a_plain_backward_is_compiled_with_the_rest():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.factor = factor
            ctx.save_for_backward(x)
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            return -grad * ctx.factor * ctx.saved_tensors[0], None

    compiled = graphlift.compile(lambda x: Scale.apply(x + 1, 2.0).sum(), backend="aot_eager")
    x = torch.ones(2, requires_grad=True)
    compiled(x).backward()
    assert x.grad.tolist() == [-4.0, -4.0]
    assert not graphlift.explain(compiled).eager_kernels
