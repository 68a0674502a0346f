"""`compile`: what it accepts, and what bad input gets."""

import inspect
import pickle
import traceback
import warnings

import pytest
import torch

import graphlift
from compiled import Counting, check
from graphlift.tracing.recorder import Recorder
from graphlift_interpreter import capturer

X = torch.arange(4.0)


def double(x):
    return x * 2


@graphlift.compile(backend="eager")
def decorated(x, gain=3):
    """Its own words."""
    return x * gain


@pytest.fixture
def lenient(monkeypatch):
    monkeypatch.delenv("GRAPHLIFT_STRICT")


def test_it_decorates_functions_and_every_kind_of_method():
    backend = Counting()
    compile_ = graphlift.compile(backend=backend)

    class Scaler:
        gain = 2

        @compile_
        def plain(self, x):
            return x * self.gain

        @compile_
        @classmethod
        def of_class(cls, x):
            return x + cls.gain

        @compile_
        @staticmethod
        def static(x):
            return -x

    results = Scaler().plain(X), Scaler.of_class(X), Scaler().static(X)
    torch.testing.assert_close(results, (X * 2, X + 2, -X))
    assert backend.graphs == 3
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Its own words.")


def test_a_builtin_can_be_compiled():
    check(torch.sin, (X,), (X + 1,), graphs=1)


def test_disable_gives_the_target_back():
    assert graphlift.compile(double, disable=True) is double


def test_compiled_functions_pickle():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    copy = pickle.loads(pickle.dumps(graphlift.compile(double, backend="eager")))
    assert torch.equal(copy(X), X * 2)
    assert graphlift.explain(copy).captures == 1


def test_reset_forgets_what_was_captured():
    backend = Counting()
    compiled = graphlift.compile(double, backend=backend)
    compiled(X)
    graphlift.reset()
    assert graphlift.explain(compiled).graphs == []
    compiled(X)
    assert backend.graphs == 2


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_gradients_flow(backend):
    layer = torch.nn.Linear(4, 3)
    expected = torch.autograd.grad(layer(X).tanh().sum(), layer.parameters())
    loss = graphlift.compile(lambda x: layer(x).tanh().sum(), backend=backend, fullgraph=True)(X)
    torch.testing.assert_close(torch.autograd.grad(loss, layer.parameters()), expected)


def test_a_backend_gets_examples_and_their_metadata():
    seen = []

    def backend(module, examples):
        seen.extend([examples, [node.meta.get("example_value") for node in module.graph.nodes]])
        return module.forward

    graphlift.compile(lambda x: x[:2].long(), backend=backend)(X)
    assert len(seen[0]) == 1 and seen[0][0] is X
    assert [(each.shape, each.dtype) for each in seen[1][:3]] == [
        ((4,), torch.float32),
        ((2,), torch.float32),
        ((2,), torch.int64),
    ]


def test_devices_and_dtypes_make_no_nodes():
    def function(x):
        facts = isinstance(x.device, torch.device), x.device.type, x.device.index, x.dtype.is_floating_point
        return x + 1, facts, x.device == torch.device("cpu"), x.dtype != torch.int8

    assert check(function, (X,), graphs=1).ops == 1


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_dynamo_sees_no_frame(backend):
    from torch._dynamo.utils import counters

    torch._dynamo.reset()
    before = counters["frames"]["total"]
    graphlift.compile(torch.nn.Linear(4, 2), backend=backend)(X)
    assert counters["frames"]["total"] == before
    torch.compile(lambda x: x + 1, backend="eager")(X)
    assert counters["frames"]["total"] > before


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"target": 3}, TypeError, "needs a function, method or module, not int"),
        ({"backend": "inductr"}, ValueError, "Known backends: .*aot_eager"),
        ({"options": {"max_autotun": True}}, ValueError, "Did you mean 'max_autotune'"),
        ({"fullgraph": "yes"}, TypeError, "fullgraph must be True or False"),
        ({"dynamic": 1}, TypeError, "dynamic must be True or False"),
        ({"full_graph": True}, TypeError, "full_graph"),
    ],
)
def test_bad_arguments_are_named(arguments, error, words):
    with pytest.raises(error, match=words):
        graphlift.compile(**{"target": double, **arguments})


def test_mark_dynamic_checks_its_arguments():
    with pytest.raises(IndexError, match="dimension 1 is out of range"):
        graphlift.mark_dynamic(torch.ones(2), 1)
    with pytest.raises(TypeError, match="needs a tensor, not list"):
        graphlift.mark_dynamic([1], 0)


def test_fullgraph_raises_before_any_effect():
    def function(x, log):
        log.append("entered")
        x.add_(1)
        return 1 if x.sum() > 0 else 0

    x, log = torch.zeros(2), []
    with pytest.raises(graphlift.GraphBreakError) as caught:
        graphlift.compile(function, backend="eager", fullgraph=True)(x, log)
    assert f"test_api.py:{function.__code__.co_firstlineno + 3}" in str(caught.value)
    assert "tensor-data" in str(caught.value)
    assert (log, x.tolist()) == ([], [0, 0])


@pytest.mark.parametrize("fullgraph", [False, True])
def test_the_users_own_error_is_eagers(fullgraph):
    def function(x):
        return (x + 1) @ torch.ones(3, 3)

    with pytest.raises(RuntimeError) as plain:
        function(X)
    with pytest.raises(RuntimeError) as compiled:
        graphlift.compile(function, backend="eager", fullgraph=fullgraph)(X)
    assert (compiled.type, str(compiled.value)) == (plain.type, str(plain.value))
    last = traceback.extract_tb(compiled.tb)[-1]
    assert (last.filename, last.lineno) == (__file__, function.__code__.co_firstlineno + 1)


def fails_to_compile(module, examples):
    raise ValueError("no kernels today")


def fails_to_run(module, examples):
    def run(*inputs):
        raise ValueError("no kernels today")

    return run


@pytest.mark.parametrize("backend", [fails_to_compile, fails_to_run])
def test_a_failing_backend_warns_once_and_runs_eagerly(lenient, backend):
    compiled = graphlift.compile(lambda x: x.add_(1), backend=backend)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [compiled(torch.zeros(size)).tolist() for size in (1, 1, 2)]
    assert results == [[1], [1], [1, 1]]
    assert ["no kernels today" in str(each.message) for each in caught] == [True]
    with pytest.raises(ValueError, match="no kernels today"):
        graphlift.compile(double, backend=backend, fullgraph=True)(X)


@pytest.mark.parametrize("backend", [fails_to_compile, fails_to_run])
def test_a_failing_backend_raises_in_strict_mode(backend):
    with pytest.raises(ValueError, match="no kernels today"):
        graphlift.compile(double, backend=backend)(X)


def test_a_bug_of_ours_warns_once_and_runs_eagerly(lenient, monkeypatch):
    monkeypatch.setattr(Recorder, "call", lambda *args: 1 / 0)
    compiled = graphlift.compile(lambda x: x * 2, backend="eager")
    with pytest.warns(RuntimeWarning, match="capture failed.*ZeroDivisionError") as caught:
        assert [compiled(x).tolist() for x in (X[:1], X[:2])] == [[0], [0, 2]]
    assert len(caught) == 1


def test_an_unsupported_python_warns_and_runs_eagerly(monkeypatch):
    monkeypatch.setattr(capturer, "SUPPORTED", False)
    with pytest.warns(RuntimeWarning, match="does not support Python"):
        assert graphlift.compile(double) is double


def test_inspect_tells_the_kind_of_a_compiled_function():
    async def coroutine(x):
        return x

    def generator(x):
        yield x

    compiled = [graphlift.compile(each, backend="eager") for each in (coroutine, generator, torch.sin)]
    assert [inspect.iscoroutinefunction(each) for each in compiled] == [True, False, False]
    assert [inspect.isgeneratorfunction(each) for each in compiled] == [False, True, False]
