"""`disable`, and what code written for `torch.compile` says about its own capture."""

import pytest
import torch
from torch import nn

import graphlift
from compiled import Counting, check

X = (torch.ones(3),)
DISABLES = pytest.mark.parametrize(
    "disable", [graphlift.disable, torch.compiler.disable, torch._dynamo.disable]
)


def captured(backend):
    """The names of the operations in all its graphs."""
    nodes = [node for module in backend.modules for node in module.graph.nodes if node.op.startswith("call")]
    return {getattr(node.target, "__name__", node.target) for node in nodes}


def _callee(x):
    return x.sin()


@DISABLES
def test_disable_covers_callees(disable):
    opaque = disable(lambda x: _callee(x.cos()))
    assert captured(check(lambda x: opaque(x.exp()).tanh(), X, X, fullgraph=False)) == {"exp", "tanh"}


@DISABLES
def test_disable_that_is_not_recursive_leaves_callees_captured(disable):
    @disable(recursive=False)
    def opaque(x):
        return _callee(x.cos()).abs()

    assert captured(check(lambda x: opaque(x.exp()).tanh(), X, X, fullgraph=False)) == {"exp", "sin", "tanh"}


@DISABLES
def test_disable_on_a_method(disable):
    class Block(nn.Module):
        @disable
        def inner(self, x):
            return x.cos()

        def forward(self, x):
            return self.inner(x.exp()).tanh()

    assert captured(check(Block(), X, X, fullgraph=False)) == {"exp", "tanh"}


@DISABLES
def test_disable_on_a_module(disable):
    inner = disable(nn.Softplus())
    assert captured(check(lambda x: inner(x.exp()).tanh(), X, X, fullgraph=False)) == {"exp", "tanh"}


@DISABLES
def test_a_disabled_module_keeps_its_parameters_in_the_model(disable):
    model = nn.Sequential(nn.Tanh(), disable(nn.Linear(3, 3)), nn.Softplus())
    assert len(list(model.parameters())) == 2
    assert captured(check(model, X, X, fullgraph=False)) == {"tanh", "softplus"}


@DISABLES
def test_disable_is_an_error_under_fullgraph(disable):
    opaque = disable(_callee)
    with pytest.raises(graphlift.GraphBreakError, match="disabled"):
        graphlift.compile(lambda x: opaque(x), backend="eager", fullgraph=True)(*X)


@pytest.mark.parametrize(
    "is_compiling",
    [
        graphlift.is_compiling,
        torch.compiler.is_compiling,
        torch.compiler.is_dynamo_compiling,
        torch._dynamo.is_compiling,
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_is_compiling_is_true_only_in_traced_code(is_compiling):
    outside = graphlift.disable(lambda: is_compiling())
    compiled = graphlift.compile(lambda: (is_compiling(), outside(), is_compiling()), backend="eager")
    assert compiled() == compiled() == (True, False, True) and not is_compiling()


def test_a_constant_result_is_worked_out_once():
    calls = []

    @torch.compiler.assume_constant_result
    def setting(name):
        calls.append(name)
        return len(calls) + 1

    backend = Counting()
    compiled = graphlift.compile(lambda x: x * setting("scale"), backend=backend, fullgraph=True)
    assert [compiled(torch.ones(1)).item() for _ in range(3)] == [2, 2, 2]
    assert calls == ["scale"] and backend.graphs == 1


def test_a_constant_result_may_be_a_tensor_from_a_method():
    class Masked(nn.Module):
        @torch.compiler.assume_constant_result
        def mask(self, size):
            return torch.ones(size).cumsum(0)

        def forward(self, x):
            return x * self.mask(x.shape[0])

    assert captured(check(Masked(), X, X, (torch.ones(5),), dynamic=False)) == {"mul"}


@pytest.mark.parametrize("graph_break", [graphlift.graph_break, torch._dynamo.graph_break])
def test_graph_break_splits_the_graph(graph_break):
    def split(x):
        x = x.sin()
        graph_break()
        return x.cos()

    check(split, X, X, fullgraph=False, graphs=2)
    with pytest.raises(graphlift.GraphBreakError, match="graph_break"):
        graphlift.compile(split, backend="eager", fullgraph=True)(*X)


def _marked(mark, size):
    x = torch.ones(size, 3)
    mark(x, 0)
    return (x,)


@pytest.mark.parametrize(
    "mark", [graphlift.mark_dynamic, torch._dynamo.mark_dynamic, torch._dynamo.maybe_mark_dynamic]
)
def test_a_marked_dimension_is_symbolic_at_once(mark):
    calls = [lambda size=size: _marked(mark, size) for size in (4, 5, 9)]
    check(lambda x: x.sum(1) * x.shape[0], *calls, graphs=1)


def test_a_dimension_marked_static_stays_so():
    calls = [lambda size=size: _marked(torch._dynamo.mark_static, size) for size in (4, 5, 9)]
    check(lambda x: x.sum(1), *calls, graphs=3, dynamic=True)


@pytest.mark.parametrize("mark", [torch._dynamo.mark_static, torch._dynamo.maybe_mark_dynamic])
def test_a_mark_made_inside_the_function_is_no_break(mark):
    def marking(x):
        y = x + 1
        mark(y, 0)
        torch._dynamo.mark_static_address(y)
        return y * 2

    check(marking, X, X, graphs=1)


@pytest.mark.parametrize("compile_", [graphlift.compile, torch.compile])
@pytest.mark.parametrize("make", [lambda: _callee, lambda: nn.Linear(3, 3), lambda: nn.Linear(3, 3).forward])
def test_a_compiled_callee_is_inlined(compile_, make):
    unused, backend, plain = Counting(), Counting(), make()
    inner = compile_(plain, backend=unused)
    outer = graphlift.compile(lambda x: inner(x.exp()).tanh(), backend=backend, fullgraph=True)
    for _ in range(2):
        assert torch.equal(outer(*X), plain(X[0].exp()).tanh())
    assert (backend.graphs, unused.graphs) == (1, 0)


def test_a_module_can_be_made_after_torch_has_compiled_something():
    torch.compile(_callee, backend="eager")(*X)
    assert nn.Module.__init__.__name__ == "patched_init"
    check(lambda x: nn.Sequential(nn.Tanh(), nn.Softplus())[1:](x + 1), X, X, graphs=1)


def test_a_module_compiled_in_place_by_torch_is_inlined():
    unused, backend, model = Counting(), Counting(), nn.Sequential(nn.Linear(3, 3), nn.Tanh())
    expected = model(*X)
    model[0].compile(backend=unused)
    assert torch.equal(graphlift.compile(model, backend=backend, fullgraph=True)(*X), expected)
    assert (backend.graphs, unused.graphs) == (1, 0)


def test_a_compiled_callee_of_a_disabled_function_is_compiled_by_itself():
    backend = Counting()
    inner = graphlift.compile(_callee, backend=backend)
    opaque = graphlift.disable(lambda x: inner(x))
    check(lambda x: opaque(x + 1), X, X, fullgraph=False, graphs=1)
    assert captured(backend) == {"sin"}
