"""`checkpoint`, `torch.cond`, `vmap` and `grad` give eager's results, inside the graph where they can."""

import collections
import copy
import functools

import pytest
import torch
from torch import func, nn
from torch.utils import checkpoint as checkpointing

import graphlift
from compiled import Counting, check
from restarts import launch

checkpoint = functools.partial(checkpointing.checkpoint, use_reentrant=False)
BACKENDS = pytest.mark.parametrize("backend", ["eager", "aot_eager"])
SLOW_BACKENDS = pytest.mark.parametrize(
    "backend", ["eager", pytest.param("aot_eager", marks=pytest.mark.slow)]
)
Pair = collections.namedtuple("Pair", "first second")


class Net(nn.Module):
    def __init__(self, run, *extra):
        super().__init__()
        layers = [nn.Linear(4, 16), *extra, nn.GELU(), nn.Dropout(0.2), nn.Linear(16, 4)]
        self.blocks, self.run = nn.ModuleList(copy.deepcopy(nn.Sequential(*layers)) for _ in range(2)), run

    def forward(self, x):
        for block in self.blocks:
            x = self.run(block, x).tanh()
        return x


def trained(model, batch):
    torch.manual_seed(batch)
    x = torch.linspace(-1, 1, batch * 4).view(batch, 4).clone().requires_grad_()
    model.zero_grad()
    (y := model(x)).square().sum().backward()
    return [y, x.grad, torch.rand(1), *model.buffers(), *(each.grad for each in model.parameters())]


def compare(model, backend, batches=(3, 3), **options):
    counting, plain = Counting(backend), copy.deepcopy(model)
    compiled = graphlift.compile(model, backend=counting, **options)
    for batch in batches:
        torch.testing.assert_close(trained(compiled, batch), trained(plain, batch))
    return counting


def _under_autocast(block, x):
    with torch.autocast("cpu"):
        return checkpoint(block, x).float()


def _switching_modes(block, x):
    def inner(x):
        with torch.no_grad():
            scale = x.abs().mean()
        return block(x) * scale

    return checkpoint(inner, x)


def _with_structure(block, x):
    def inner(pair, *, scale):
        return {"pair": Pair(block(pair.first.contiguous()) * scale, pair.second), "none": None}

    y = x * 2
    result = checkpoint(inner, Pair(y, x), scale=2)["pair"]
    return result.first + result.second + y


def _with_a_setting_that_is_put_back(block, x):
    def inner(x):
        was, block[-2].p = block[-2].p, 0.5
        try:
            return block(x)
        finally:
            block[-2].p = was

    return checkpoint(inner, x)


CHECKPOINTS = [
    _with_a_setting_that_is_put_back,
    checkpoint,
    _under_autocast,
    _switching_modes,
    _with_structure,
    lambda block, x: checkpoint(lambda: checkpoint(block, x.sin()).cos()),
]


@SLOW_BACKENDS
@pytest.mark.parametrize("run", CHECKPOINTS)
def test_a_checkpoint_is_no_break(run, backend):
    assert compare(Net(run), backend, fullgraph=True).graphs == 1


def test_a_compiler_recomputes_dropout_with_the_same_draws():
    compare(Net(checkpoint), "aot_eager", fullgraph=True)


@SLOW_BACKENDS
def test_a_checkpoint_follows_dynamic_sizes(backend):
    def run(block, x):
        return checkpoint(lambda x: block(x).view(x.shape[0] * 2, 2), x).view(x.shape[0] * 2 // 2, 4)

    assert compare(Net(run), backend, (3, 5, 6), fullgraph=True, dynamic=True).graphs == 1


@BACKENDS
def test_a_checkpoint_still_saves_memory(backend):
    def kept(run):
        model, x, saved = graphlift.compile(Net(run), backend=backend), torch.ones(100, 4), []
        model(x)
        with torch.autograd.graph.saved_tensors_hooks(saved.append, print):
            model(x)
        return max(each.numel() for each in saved if each.is_floating_point())

    assert kept(checkpoint) == 100 * 4 and kept(lambda block, x: block(x)) == 100 * 16


def test_a_checkpoint_without_gradients_is_a_plain_call():
    with torch.no_grad():
        (graph,) = check(Net(checkpoint, nn.BatchNorm1d(16).eval()), (torch.ones(2, 4),), graphs=1).modules
    assert not list(graph.children())


@SLOW_BACKENDS
@pytest.mark.parametrize(
    "model",
    [
        Net(checkpoint, nn.BatchNorm1d(16)),
        Net(functools.partial(checkpointing.checkpoint, use_reentrant=True)),
        Net(functools.partial(checkpoint, preserve_rng_state=False)),
        Net(lambda block, x: checkpoint(lambda x: block(x) * x.sum().item(), x)),
        Net(lambda block, x: checkpointing.checkpoint_sequential(block, 2, x, use_reentrant=False)),
    ],
)
def test_a_checkpoint_that_cannot_be_a_graph_runs_eagerly(model, backend):
    assert compare(model, backend).ops


def test_checkpointing_in_transformers_is_no_break():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=9, use_cache=False, **sizes))
    model.activation_checkpointing_enable()
    compiled, ids = graphlift.compile(model, backend="eager", fullgraph=True), torch.arange(8).view(2, 4)
    losses = [side(ids, labels=ids).loss for side in (compiled, model)]
    torch.testing.assert_close(*[torch.autograd.grad(loss, list(model.parameters())) for loss in losses])
    assert len(list(graphlift.explain(compiled).graphs[0].children())) == 2


class Box:
    pass


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (list, list.append),
        (set, lambda held, y: held.add(len(held))),
        (dict, lambda held, y: held.update({len(held): y})),
        (Box, lambda held, y: setattr(held, "count", getattr(held, "count", 0) + 1)),
        (lambda: {"count": 0}, lambda held, y: held.update(count=held["count"] + 1)),
        (list, lambda held, y: print("ran")),
        (lambda: checkpoint(lambda: [torch.ones(1) + 1]), list.append),
    ],
)
def test_the_effects_of_a_checkpointed_function_happen_twice_as_in_eager(make, change):
    def step(x):
        held = make()

        def inner(x):
            change(held, x.detach())
            return x.sin().sin()

        checkpoint(inner, x).sum().backward()
        return held

    check(step, *[(torch.ones(2, requires_grad=True),)] * 2, fullgraph=False)


@SLOW_BACKENDS
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_compiled_block_can_be_checkpointed_from_outside(reentrant, backend):
    plain = Net(functools.partial(checkpointing.checkpoint, use_reentrant=reentrant))
    model, counting = copy.deepcopy(plain), Counting(backend)
    model.blocks = nn.ModuleList(graphlift.compile(block, backend=counting) for block in model.blocks)
    for batch in (17, 17, 19):
        torch.testing.assert_close(trained(model, batch), trained(plain, batch))
    assert counting.ops == 3 * 2 * 2 * 4


@SLOW_BACKENDS
def test_a_compiled_block_is_recomputed_as_it_ran_though_another_size_came_between(backend):
    def gradient(block):
        torch.manual_seed(0)
        inputs = [torch.randn(size, 4, requires_grad=True) for size in (3, 5, 3)]
        sum(checkpoint(block, x).sum() for x in inputs).backward()
        return [x.grad for x in inputs]

    block = Net(None).blocks[0]
    torch.testing.assert_close(gradient(graphlift.compile(block, backend=backend)), gradient(block))


@BACKENDS
def test_cond_takes_either_side_in_one_graph(backend):
    layer, counting = nn.Linear(2, 2), Counting(backend)

    def choose(x):
        first, second = torch.cond(
            x.sum() > 0, lambda x: (layer(x), x.sin()), lambda x: (x * 2, x.cos()), (x,)
        )
        return first * second

    compiled = graphlift.compile(choose, backend=counting, fullgraph=True)
    for value in (1.0, -1.0):
        x = torch.full((3, 2), value, requires_grad=True)
        results = [side(x) for side in (compiled, choose)]
        torch.testing.assert_close(*[(y, *torch.autograd.grad(y.sum(), (x, layer.weight))) for y in results])
    assert counting.graphs == 1


def test_cond_on_a_size_is_a_plain_branch():
    calls = [(torch.ones(size),) for size in (2, 5)]
    check(lambda x: torch.cond(x.shape[0] > 3, torch.sin, torch.cos, (x,)), *calls, graphs=2)


def test_cond_with_operands_that_torch_refuses_raises_its_error():
    check(lambda x: torch.cond(x.sum() > 0, torch.add, torch.sub, (x, 1)), (torch.ones(2),), fullgraph=False)


def _loss(weights, x, scale=1.0):
    return (x @ weights["matrix"] + weights["bias"]).tanh().square().sum() * scale


def _quietly(weights, x):
    with torch.no_grad():
        return func.grad(_loss)(weights, x), x * 2


TRANSFORMS = [
    lambda weights, x: func.grad(_loss)(weights, x, scale=2),
    lambda weights, x: func.grad_and_value(_loss, argnums=(1, 0))(weights, x),
    lambda weights, x: func.grad(lambda x: (_loss(weights, x), [x, x + 1]), has_aux=True)(x),
    lambda weights, x: func.grad(func.grad(lambda y: y.sin() * y))(x.sum()),
    _quietly,
    lambda weights, x: torch.vmap(lambda row: row @ weights["matrix"] * row.shape[0])(x),
    lambda weights, x: torch.vmap(lambda a, b: (a * b, a.sum()), (1, None), (-1, 0))(x, x[:, 0]),
    lambda weights, x: torch.vmap(torch.vmap(lambda pair: pair[0] * pair[1]), chunk_size=2)((x, x.cos())),
    lambda weights, x: torch.vmap(lambda row: row + torch.rand(3), randomness="different")(x),
    lambda weights, x: torch.vmap(func.grad(_loss), in_dims=(None, 0))(weights, x),
]


def _calls(*batches):
    weights = {"matrix": torch.randn(3, 2), "bias": torch.randn(2)}
    return [(weights, torch.randn(batch, 3)) for batch in batches]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_is_no_break(transform):
    check(transform, *_calls(4, 4), graphs=1)


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_gradients_of_each_sample_compile_and_can_be_differentiated(dynamic):
    compiled = graphlift.compile(TRANSFORMS[-1], backend="aot_eager", fullgraph=True, dynamic=dynamic)
    for weights, x in _calls(4, 5):
        sides = [side(weights, x.requires_grad_())["matrix"] for side in (compiled, TRANSFORMS[-1])]
        torch.testing.assert_close(*[(side, *torch.autograd.grad(side.sum(), x)) for side in sides])


def _tied():
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3), nn.BatchNorm1d(3).eval())
    model[2].weight = model[0].weight
    return model


def test_gradients_of_each_sample_through_a_module_are_one_graph():
    model = _tied()

    def gradients(x):
        weights = {name: weight.detach() for name, weight in model.named_parameters()}
        loss = lambda weights, row: func.functional_call(model, weights, row[None]).square().sum()
        return torch.vmap(func.grad(loss), (None, 0))(weights, x), model(x).detach()

    check(gradients, (torch.randn(4, 3),), (torch.randn(4, 3),), graphs=1)


@pytest.mark.parametrize(
    ("given", "options", "is_whole"),
    [
        (lambda w: {"0.weight": w}, {}, True),
        (lambda w: {"0.weight": w}, {"tie_weights": False}, True),
        (lambda w: ({"2.bias": w[0]}, {"3.running_mean": w[1]}), {}, True),
        (lambda w: {"0.weight": w}, {"strict": True}, False),
        (lambda w: {"0.weight": w, "2.weight": w * 2}, {}, False),
        (lambda w: [{"0.bias": w[0]}, {"0.bias": w[1]}], {}, False),
        (lambda w: {"0.bias": None, "unknown": w}, {}, False),
    ],
)
def test_functional_call_swaps_what_torch_swaps(given, options, is_whole):
    model = _tied()

    def call(w, x):
        return func.functional_call(model, given(w), (x,), **options), model(x)

    check(call, (torch.randn(3, 3), torch.randn(2, 3)), fullgraph=is_whole)


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda x: x.clone())
    setup_context = staticmethod(lambda ctx, inputs, output: None)
    backward = staticmethod(lambda ctx, grad: grad * 2)


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: func.grad(lambda x: Doubled.apply(x).sum())(x),
        lambda x: func.grad(lambda x: x.sum() if x.sum() > 0 else -x.sum())(x),
        lambda x: func.grad(torch.sin)(x),
        lambda x: func.grad(torch.sum, argnums=3)(x),
        lambda x: func.grad(torch.sum)(x.long()),
        lambda x: func.functional_call(_tied(), {"0.bias": x}, x.T),
        lambda x: func.jacrev(torch.sin)(x),
        lambda x: torch.vmap(lambda row: row * row.requires_grad)(x),
        lambda x: torch.vmap(lambda row: row + torch.rand(3))(x),
        lambda x: torch.vmap(lambda row: row.sum().item())(x),
        lambda x: torch.vmap(lambda row: row.mul_(2))(x.detach()),
        lambda x: torch.vmap(lambda row: x)(x),
        lambda x: torch.vmap(torch.add)(x, x.T),
        lambda x: torch.vmap(torch.sin, in_dims=5)(x),
        lambda x: torch.vmap(torch.sin, randomness="any")(x),
    ],
)
def test_a_transform_that_cannot_be_a_graph_runs_or_raises_as_in_eager(transform):
    check(lambda x: transform(x + 1), (torch.ones(2, 3, requires_grad=True),), fullgraph=False)


def _everything(weights, x):
    y = checkpoint(lambda x: nn.functional.dropout(x @ weights["matrix"], 0.5).sin(), x)
    y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (y,))
    return y * torch.vmap(func.grad(_loss), (None, 0))(weights, x)["bias"]


@pytest.mark.parametrize("backend", ["eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_graphs_inside_a_graph_are_compiled_and_stored(backend):
    def start():
        options = {"backend": backend, "fullgraph": True, "options": {"fallback_random": True}}
        compiled, results, ((weights, x),) = graphlift.compile(_everything, **options), [], _calls(4)
        for side in (compiled, _everything):
            torch.manual_seed(0)
            y = side(weights, x.requires_grad_())
            results.append((y, *torch.autograd.grad(y.sum(), x)))
        torch.testing.assert_close(*results)
        return graphlift.explain(compiled).loads

    assert [launch(start)(), start()] == [0, 1]


def test_a_compiled_function_under_a_transform_gives_eagers_result():
    compiled, ((weights, x),) = graphlift.compile(_loss, backend="aot_eager"), _calls(4)
    compiled(weights, x[0])
    torch.testing.assert_close(*[torch.vmap(func.grad(f), (None, 0))(weights, x) for f in (compiled, _loss)])
