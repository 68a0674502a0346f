"""Grad mode, inference mode, autocast, torch's defaults and random numbers."""

import contextlib

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import graphlift
from compiled import Counting
from graphlift.compat import names
from scenarios import Cases, attempt, compare, leaf, table, twice, whole


def pair():
    return leaf(3, 3), whole(3, 3)


def state():
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.get_autocast_dtype("cpu"),
        torch.get_default_dtype(),
    )


@contextlib.contextmanager
def default_dtype(dtype):
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


MODES = {
    "plain": contextlib.nullcontext,
    "no_grad": torch.no_grad,
    "enable_grad": torch.enable_grad,
    "inference": torch.inference_mode,
    "no_inference": lambda: torch.inference_mode(False),
    "autocast": lambda: torch.autocast("cpu"),
    "autocast_half": lambda: torch.autocast("cpu", torch.float16, cache_enabled=False),
    "no_autocast": lambda: torch.autocast("cpu", enabled=False),
    "double": lambda: default_dtype(torch.float64),
}
CASES = Cases()


def work(w, x):
    y = w @ x
    made = torch.ones(2) + torch.arange(2) / 2
    return y, y.dtype, y.requires_grad, y.is_inference(), made, x[0], state()


def described(results):
    return results, [each.is_inference() for each in results if isinstance(each, torch.Tensor)], state()


def inside_each_mode(inner):
    def function(w, x):
        before = w * 2
        with inner():
            during = work(w, x)
        return before, *during, before @ x

    def scenario(jit):
        compiled, seen = jit(function), []
        for outer in ("plain", "no_grad", "inference", "autocast", "double"):
            arguments = pair()
            with MODES[outer]():
                seen.append(described(compiled(*arguments)))
        return seen

    return scenario


CASES.update({name: inside_each_mode(mode) for name, mode in MODES.items()})


@CASES.on(pair)
def modes_across_a_break(w, x):
    with torch.no_grad(), torch.autocast("cpu"):
        first = w @ x
        graphlift.graph_break()
        with torch.inference_mode():
            second = w @ x
            graphlift.graph_break()
            third = work(w, x)
    return described((first, second, *third, w @ x))


@CASES
def histories_begun_under_no_grad(jit):
    @torch.enable_grad()
    def function(x):
        return x[0], x.mul_(2).sum()

    x = (w := leaf()) * 1
    with torch.no_grad():
        view, total = jit(function)(x)
    (view.sum() + total).backward()
    return view, w


@CASES
def questions_about_the_accelerator(jit):
    def function(x):
        return x + 1, torch.cuda.is_available(), torch.cuda.device_count(), torch.cuda.is_initialized()

    return jit(function, fullgraph=True)(whole()), attempt(
        jit(lambda x: x + torch.cuda.current_device()), whole()
    )


@CASES
def questions_about_other_processes(jit):
    return (
        jit(lambda x: x + torch.distributed.is_initialized(), fullgraph=True)(whole()),
        attempt(jit(lambda x: x + torch.distributed.get_rank()), whole()),
    )


@CASES
def a_mode_that_is_left_on(jit):
    compiled = jit(lambda w: (w * 2, torch.set_grad_enabled(False) and None, w * 3))
    with torch.enable_grad():
        return compiled(leaf()), state(), compiled(leaf())


@CASES
def modes_as_decorators(jit):
    quiet, cast = torch.no_grad()(work), torch.autocast("cpu")(work)
    frozen = torch.inference_mode()(work)
    return twice(lambda w, x: (quiet(w, x), cast(w, x), frozen(w, x), w @ x), pair)(jit)


@CASES
def a_generator_without_gradients(jit):
    @torch.no_grad()
    def doubles(w):
        yield w * 2
        yield w * 4

    return twice(lambda w, x: [(each, each * w) for each in doubles(w)], pair)(jit)


@CASES
def inference_tensors_outside_their_mode(jit):
    with torch.inference_mode():
        x = whole()
    functions = [lambda w, x: x + 1, lambda w, x: x.add_(1), lambda w, x: w * x, lambda w, x: x[0]]
    return [described([attempt(jit(function), leaf(), x)]) for function in functions], x


@CASES
def gradients_under_autocast(jit):
    def function(w, x):
        with torch.autocast("cpu"):
            return (w @ x @ w).float().sum()

    w, x = pair()
    jit(function)(w, x.sign()).backward()
    with torch.autocast("cpu"):
        loss = jit(lambda w, x: (w @ x).float().sum())(w, x)
    loss.backward()
    return w


@CASES
def the_default_device(jit):
    compiled = jit(lambda: (torch.ones(2) + 1, torch.tensor([1]), torch.get_default_device()))
    seen = []
    for device in (None, "meta", None):
        torch.set_default_device(device)
        try:
            seen.append([str(getattr(each, "device", each)) for each in compiled()])
        finally:
            torch.set_default_device(None)
    return seen


@CASES
def deterministic_algorithms(jit):
    compiled = jit(lambda x: x.clone().put_(torch.tensor([0]), x[0, :1]))
    first = compiled(whole())
    torch.use_deterministic_algorithms(True)
    try:
        return first, attempt(compiled, whole())
    finally:
        torch.use_deterministic_algorithms(False)


DRAWS = {
    "in_order": lambda w, x: (torch.rand(2), torch.randn(3), torch.randint(9, (2,)), torch.randperm(4)),
    "unused": lambda w, x: (torch.rand(3).shape, torch.randn_like(x).dtype, torch.rand(2)),
    "used_in_reverse": lambda w, x: (a := torch.rand(3), b := torch.rand(3), b * 2, a * 2)[2:],
    "in_place": lambda w, x: (x.uniform_(), torch.empty(20).normal_(), x.clone().bernoulli_(0.5)),
    "in_place_others": lambda w, x: (x.clone().exponential_(), x.clone().random_(5), x.t().clone().normal_()),
    "overwritten": lambda w, x: (x.normal_().zero_(), torch.rand(1)),
    "dropout": lambda w, x: (functional.dropout(w), functional.dropout(x, inplace=True), torch.rand(1)),
    "dropout_of_channels": lambda w, x: (functional.dropout1d(w), functional.dropout(x.t(), 0.5)),
    "dropout_of_all": lambda w, x: functional.dropout(w, 1.0),
    "dropout_of_none": lambda w, x: functional.dropout(w, 0.0) * 2,
    "by_weights": lambda w, x: (torch.multinomial(x.abs() + 1, 2), torch.bernoulli(x.abs() / 4)),
    "seed_inside": lambda w, x: (torch.rand(2), torch.manual_seed(3) and None, torch.rand(2)),
    "state_inside": lambda w, x: (
        torch.rand(2),
        saved := torch.get_rng_state(),
        torch.rand(2),
        torch.set_rng_state(saved),
        torch.rand(2),
    )[::2],
    "own_generator": lambda w, x: (torch.rand(2), torch.rand(2, generator=torch.Generator().manual_seed(1))),
    "default_generator": lambda w, x: (torch.rand(2), torch.rand(2, generator=torch.default_generator)),
    "no_generator": lambda w, x: torch.rand(2, generator=None),
    "distribution": lambda w, x: torch.distributions.Categorical(logits=x).sample(),
    "initialisation": lambda w, x: torch.nn.Linear(2, 2).weight,
}
CASES.update({f"draws_{name}": twice(function, pair) for name, function in DRAWS.items()})


@CASES.on(pair)
def draws_in_a_fork(w, x):
    with torch.random.fork_rng(devices=[]):
        inside = torch.rand(2)
    return inside, torch.rand(2)


@table(CASES)
def test_as_in_eager(case, backend):
    compare(case, backend)


def test_a_switch_of_inference_mode_needs_no_break_and_no_eager_kernel():
    def function(w, x):
        with torch.inference_mode():
            inner = w[: len(x) - 1] @ x
        return described((inner, x + 1))

    compare(twice(function, pair, dynamic=True, fullgraph=True), "aot_eager")
    compiled = graphlift.compile(function, backend="aot_eager")
    compiled(*pair())
    assert not graphlift.explain(compiled).eager_kernels


def test_a_graph_is_compiled_again_for_another_attention_kernel():
    def scenario(jit):
        compiled, x = jit(lambda x: functional.scaled_dot_product_attention(x, x, x)), whole(1, 2, 3, 4)
        for kernel in (SDPBackend.FLASH_ATTENTION, SDPBackend.MATH):
            with sdpa_kernel(kernel):
                results.append(compiled(x).stride())

    results = []
    assert compare(scenario, "aot_eager").graphs == 2
    assert results[:2] == results[2:]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize(("rate", "is_training"), [(0.0, True), (0.3, False)])
def test_dropout_that_is_off_gives_its_input_in_inference_mode(rate, is_training, backend, dynamic):
    def function(x):
        doubled = x * 2
        dropped = functional.dropout(doubled, rate, is_training)
        return doubled, dropped, dropped is doubled

    def scenario(jit):
        with torch.inference_mode():
            doubled, dropped, were_one = jit(function, dynamic=dynamic)(whole())
            return doubled, dropped.add_(1), were_one

    assert compare(scenario, backend).graphs == 1


def test_dropout_of_all_draws_nothing_with_symbolic_sizes():
    compiled = graphlift.compile(lambda x: functional.dropout(x, 1.0), backend="aot_eager", dynamic=True)
    before = torch.get_rng_state()
    with torch.inference_mode():
        assert not compiled(torch.ones(3)).any()
    assert torch.equal(torch.get_rng_state(), before)


def test_a_random_fill_with_a_stride_that_is_a_product_of_three():
    def fill(x):
        torch.manual_seed(0)
        x[..., ::2].uniform_()
        return x

    compiled = graphlift.compile(fill, backend="aot_eager", dynamic=True)
    assert torch.equal(*(run(torch.zeros(4, 6, 3).transpose(0, 2)) for run in (compiled, fill)))


def test_the_current_cuda_device_is_guarded(monkeypatch):
    current = [0]
    monkeypatch.setattr(names, "HAS_CUDA", True)
    monkeypatch.setattr(names, "current_cuda_device", lambda: current[0])
    backend = Counting()
    compiled = graphlift.compile(lambda: torch.ones(2, device="cpu"), backend=backend)
    for current[0] in (0, 1, 0):
        compiled()
    assert backend.graphs == 2
