"""What a script says to torch.compile, it can say to graphlift. And the two nest, in either order."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import torch._dynamo
from torch import nn
from torch._dynamo.testing import CompileCounter

import graphlift
from compiled import Counting

X = torch.ones(3)


@pytest.fixture
def counting():
    return Counting()


def double(x, by=2):
    return x * by


def broken(x):
    x = x + 1
    graphlift.graph_break()
    return x * 2


def test_reset_forgets(counting):
    compiled = graphlift.compile(double, backend=counting)
    compiled(X)
    torch.compiler.reset()
    compiled(X)
    compiled(X)
    assert counting.graphs == 2


def run(text):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", text], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_importing_graphlift_leaves_the_slow_imports_for_later():
    run(
        """
import sys, torch.nn.attention.flex_attention
before = set(sys.modules)
import graphlift
assert not {"sympy", "torch._dynamo", "torch._inductor"} & (set(sys.modules) - before)
"""
    )


def test_a_reset_after_the_first_call_is_noticed_and_logs_are_written():
    done = run(
        """
import torch, graphlift
seen = []
f = graphlift.compile(lambda x: (graphlift.graph_break(), x + 1), backend=lambda gm, _: seen.append(gm) or gm)
f(torch.ones(1))
torch.compiler.reset()
torch._logging.set_logs(graph_breaks=True, recompiles=True)
f(torch.ones(1)), f(torch.ones(1, 1))
assert len(seen) == 3
"""
    )
    assert "Graph break in <lambda>" in done.stderr
    assert "Recompiling <lambda>" in done.stderr


@pytest.mark.parametrize("name", ["GRAPHLIFT_DISABLE", "TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE"])
def test_a_variable_turns_everything_off(name, monkeypatch):
    monkeypatch.setenv(name, "1")
    assert graphlift.compile(double) is double


def test_stances(counting):
    compiled = graphlift.compile(double, backend=counting)
    compiled(X)
    with torch.compiler.set_stance("force_eager"):
        assert compiled(X).sum() == 6
    assert counting.ops == 1
    with torch.compiler.set_stance("eager_on_recompile"):
        assert compiled(X, 3).sum() + compiled(X).sum() == 15
    assert (counting.graphs, counting.ops) == (1, 2)
    with torch.compiler.set_stance("fail_on_recompile"), pytest.raises(RuntimeError, match="forbids"):
        compiled(X, 3)
    compiled(X, 3)
    assert counting.graphs == 2


def test_configuration(counting):
    compiled = graphlift.compile(double, backend=counting, dynamic=False)
    with torch._dynamo.config.patch(disable=True):
        compiled(X)
    assert counting.graphs == 0
    with torch._dynamo.config.patch(error_on_recompile=True):
        compiled(X, 1)
        with pytest.raises(torch._dynamo.exc.RecompileError, match="by"):
            compiled(X, 2)
    with torch._dynamo.config.patch(recompile_limit=2), pytest.warns(RuntimeWarning, match="2 variants"):
        assert [compiled(X, by).sum() for by in range(2, 5)] == [6, 9, 12]
    assert counting.graphs == 2


@pytest.mark.parametrize("limit", [0, 3, 20])
def test_the_limit_is_an_argument_too(counting, limit):
    compiled = graphlift.compile(double, backend=counting, dynamic=False, recompile_limit=limit)
    with pytest.warns(RuntimeWarning, match="variants"):
        assert [compiled(X, by)[0] for by in range(22)] == list(range(22))
    assert counting.graphs == limit


def test_error_on_graph_break():
    forbidding = torch._dynamo.error_on_graph_break

    def function(x, inside):
        with forbidding(True):
            x = x + 1
            with forbidding(inside):
                return broken(x)

    assert graphlift.compile(function, backend="eager")(X, False).sum() == 18
    with pytest.raises(graphlift.GraphBreakError):
        graphlift.compile(function, backend="eager")(X, True)
    with pytest.raises(graphlift.GraphBreakError):
        graphlift.compile(forbidding(True)(broken), backend="eager")(X)
    with forbidding(True), pytest.raises(graphlift.GraphBreakError):
        graphlift.compile(broken, backend="eager")(X)
    assert graphlift.compile(broken, backend="eager")(X).sum() == 12


@pytest.mark.parametrize(
    "mark",
    [
        lambda x: graphlift.mark_dynamic(x, 0, min=2, max=9),
        lambda x: torch._dynamo.mark_dynamic(x, 0, min=2, max=9),
        lambda x: torch._dynamo.decorators.mark_unbacked(x, 0),
    ],
)
def test_a_marked_size_is_symbolic(mark, counting):
    compiled, x = graphlift.compile(double, backend=counting), torch.ones(3)
    mark(x)
    assert len(compiled(x)) + len(compiled(torch.ones(5))) == 8
    assert counting.graphs == 1


def test_a_size_outside_its_range_is_refused():
    with pytest.raises(ValueError, match="not from 4 to 9"):
        graphlift.mark_dynamic(X, 0, min=4, max=9)


def test_checkpoints_of_torchs_wrappers_load():
    def model(wrap):
        return wrap(nn.Sequential(wrap(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))), nn.Linear(3, 1)))

    saved, ours = model(torch.compile).state_dict(), model(graphlift.compile)
    ours.load_state_dict(saved)
    torch.testing.assert_close(list(ours.state_dict().values()), list(saved.values()))
    assert next(iter(saved)).count("_orig_mod.") == 2
    assert type(ours._orig_mod) is nn.Sequential
    ours._orig_mod.load_state_dict(ours.state_dict())


class Inner(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Sequential(nn.Linear(3, 3), nn.Tanh())])

    def forward(self, x):
        return self.blocks[0](x)

    def generate(self, x):
        return self(self(x))


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = Inner()

    def __getattr__(self, name):
        return self.net.generate if name == "passed_on" else super().__getattr__(name)

    def training_step(self, x):
        assert any(each is self.net for each in self.modules())
        return self.net(x)

    def decode(self, x):
        return self.net.blocks[0](x)

    def generate(self, x):
        return self.net.generate(x)

    def failing(self, x):
        raise KeyError(self.net(x))


@pytest.mark.parametrize(
    ("method", "ops"), [("training_step", 2), ("decode", 2), ("generate", 4), ("passed_on", 4)]
)
def test_a_method_reaches_compiled_submodules(method, ops, counting):
    model = Outer().requires_grad_(False)
    twin, before = graphlift.compile(model, backend=counting), [set(vars(each)) for each in model.modules()]
    for _ in range(2):
        torch.testing.assert_close(getattr(twin, method)(X), getattr(model, method)(X))
    assert (counting.graphs, counting.ops) == (1, 2 * ops)
    assert len(graphlift.explain(twin).graphs) == 1
    with pytest.raises(KeyError):
        twin.failing(X)
    assert [set(vars(each)) for each in model.modules()] == before


NESTED = {
    "module": lambda inner: inner(nn.Linear(3, 3)),
    "function": lambda inner: inner(double),
    "block": lambda inner: nn.Sequential(nn.Tanh(), inner(nn.Linear(3, 3)), nn.Tanh()),
    "callee": lambda inner: (lambda f: lambda x: f(x.sin()).cos())(inner(double)),
}


@pytest.mark.parametrize("name", NESTED)
def test_under_dynamo_a_compiled_object_is_the_plain_one(name, counting):
    torch.compiler.reset()
    theirs, target = CompileCounter(), NESTED[name](graphlift.compile(backend=counting))
    result = torch.compile(target, backend=theirs, fullgraph=True)(X)
    assert (theirs.frame_count, counting.graphs) == (1, 0)
    torch.testing.assert_close(result, target(X))
    assert counting.graphs == 1


@pytest.mark.parametrize("strict", [False, True])
def test_export_sees_the_plain_module(strict):
    twin = graphlift.compile(nn.Sequential(nn.Linear(3, 3)), backend="eager", fullgraph=True)
    twin(torch.ones(4, 3))
    shapes = ({0: torch.export.Dim.AUTO},)
    exported = torch.export.export(twin, (torch.ones(4, 3),), dynamic_shapes=shapes, strict=strict)
    torch.testing.assert_close(exported.module()(torch.ones(7, 3)), twin(torch.ones(7, 3)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "trace", [torch.fx.symbolic_trace, lambda m: torch.jit.trace(m, X), lambda m: torch.vmap(m)]
)
def test_other_tracers_see_the_plain_module(trace):
    twin = graphlift.compile(nn.Sequential(nn.Linear(3, 3)), backend="eager", fullgraph=True)
    torch.testing.assert_close(trace(twin)(torch.ones(2, 3)), copy.deepcopy(twin)(torch.ones(2, 3)))


def test_each_call_begins_a_generation_of_cuda_graphs():
    from torch._inductor.cudagraph_trees import CUDAGraphTreeManager, MarkStepBox

    generations = []

    def backend(module, examples):
        return lambda *inputs: (
            generations.append(CUDAGraphTreeManager.get_curr_generation()) or module(*inputs)
        )

    compiled = graphlift.compile(broken, backend=backend)
    compiled(X), compiled(X)
    assert generations[0] == generations[1] != generations[2] == generations[3]

    def marked(x):
        torch.compiler.cudagraph_mark_step_begin()
        return torch.ops.graphlift_tests.generation(x)

    with torch.library._scoped_library("graphlift_tests", "FRAGMENT") as library:
        library.define("generation(Tensor x) -> Tensor")
        library.impl("generation", lambda x: x * MarkStepBox.mark_step_counter, "CompositeExplicitAutograd")
        library.impl("generation", torch.empty_like, "Meta")
        try:
            assert graphlift.compile(marked, backend="aot_eager", fullgraph=True)(X)[0] == -1
        finally:
            MarkStepBox.mark_step_counter = 0


def test_weights_and_marked_tensors_are_static_inputs(counting):
    layer, cache = nn.Linear(3, 3), torch.ones(3)
    torch._dynamo.mark_static_address(cache)
    graphlift.compile(lambda x: layer(x) + cache, backend=counting)(X)
    inputs = counting.modules[0].graph.find_nodes(op="placeholder")
    assert [each.meta["graphlift_static"] for each in inputs] == [False, True, True, True]
