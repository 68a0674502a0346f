"""Backends, called as the tracer calls them."""

import os
import random
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

import graphlift
from backend_graphs import compile_graph, emit, graph_of, varying
from graphlift.backends import lookup_backend, register_backend, resolve_backend


def layer(x, weight, scale):
    return (F.dropout(F.linear(x, weight).relu(), 0.5) * scale,)


def layer_graph():
    return graph_of(layer, floats=["scale"], static=["weight"])


def layer_inputs(rows=4, scale=2.0):
    return torch.randn(rows, 8), torch.nn.Parameter(torch.randn(6, 8)), varying(scale)


def output_and_gradient(fn, inputs):
    torch.manual_seed(0)
    (output,) = fn(*inputs)
    return output, torch.autograd.grad(output.sum(), inputs[1])


def run_python(source, **variables):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **variables}
    result = subprocess.run([sys.executable, "-c", source], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_eager_runs_the_graph_itself():
    gm = layer_graph()
    assert resolve_backend("eager")(gm, layer_inputs()) == gm.forward


@pytest.mark.parametrize("name", ["aot_eager", "inductor", "aot_eager_default_partitioner"])
def test_one_compilation_serves_other_sizes_weights_and_floats(name):
    gm, example = layer_graph(), layer_inputs()
    code, generators = gm.code, (random.getstate(), torch.get_rng_state().tolist())
    frames = dict(torch._dynamo.utils.counters["frames"])
    compiled = compile_graph(resolve_backend(name), gm, example, dynamic=[0])
    assert (random.getstate(), torch.get_rng_state().tolist()) == generators
    assert gm.graph.python_code("self").src == code

    inputs = layer_inputs(rows=7, scale=0.3)
    torch.testing.assert_close(output_and_gradient(compiled, inputs), output_and_gradient(gm, inputs))
    assert torch._dynamo.utils.counters["frames"] == frames


def test_a_backend_can_wrap_another_even_with_no_tracing_context():
    seen = []

    def counting(gm, example_inputs):
        seen.append(len(gm.graph.nodes))
        return lookup_backend("aot_eager")(gm, example_inputs)

    register_backend("counting", counting)
    gm, inputs = layer_graph(), layer_inputs()
    compiled = resolve_backend("counting")(gm, inputs)
    torch.testing.assert_close(output_and_gradient(compiled, inputs), output_and_gradient(gm, inputs))
    assert seen == [len(gm.graph.nodes)]


def switching_modes(x, weight):
    emit(x, torch._C._set_grad_enabled, False)
    emit(x, torch.set_autocast_enabled, "cpu", True)
    emit(x, torch.set_autocast_dtype, "cpu", torch.float16)
    low = x @ weight
    emit(x, torch.set_autocast_dtype, "cpu", torch.bfloat16)
    emit(x, torch.set_autocast_enabled, "cpu", False)
    emit(x, torch._C._set_grad_enabled, True)
    return low, x @ weight


@pytest.mark.parametrize("name", ["aot_eager", "inductor"])
def test_mode_switches_inside_the_graph_hold(name):
    inputs = torch.randn(4, 4), torch.nn.Parameter(torch.randn(4, 4))
    low, full = compile_graph(lookup_backend(name), graph_of(switching_modes), inputs)(*inputs)
    assert (low.dtype, low.requires_grad) == (torch.float16, False)
    assert (full.dtype, full.requires_grad) == (torch.float32, True)


def test_a_failed_compilation_restores_the_modes():
    with pytest.raises(RuntimeError):
        compile_graph(lookup_backend("aot_eager"), graph_of(switching_modes), (torch.ones(4, 3),) * 2)
    assert torch.is_grad_enabled()
    assert (torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")) == (False, torch.bfloat16)


def test_threads_that_compile_at_once_leave_modules_unpatched():
    call = torch.nn.Module.__call__

    def work(rows):
        gm, inputs = graph_of(lambda x, f: (x.sin() * f,), floats=["f"]), (torch.randn(rows), varying(2.0))
        torch.testing.assert_close(tuple(lookup_backend("aot_eager")(gm, inputs)(*inputs)), gm(*inputs))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(2, 10)))
    assert torch.nn.Module.__call__ is call


def test_cuda_graphs_are_told_which_inputs_are_weights():
    static = []

    def record(graph):
        static.append(torch._guards.TracingContext.get().fw_metadata.static_input_indices)

    backend = resolve_backend("inductor", "reduce-overhead", {"post_grad_custom_pre_pass": record})
    gm = graph_of(lambda x, weight: (x @ weight,), static=["weight"])
    compile_graph(backend, gm, (torch.ones(2, 2), torch.ones(2, 2)))
    assert static == [[1]]


@pytest.mark.parametrize("change", ["replaced", "updated", "given other data"])
@torch.no_grad()
def test_frozen_weights_are_never_stale(change):
    gm = graph_of(lambda x, weight, calls: (x @ (weight + 1), calls.add_(1)), static=["weight", "calls"])
    x, weight, calls = torch.randn(2, 3), torch.nn.Parameter(torch.randn(3, 3)), torch.zeros(())
    compiled = compile_graph(resolve_backend("inductor", None, {"freezing": True}), gm, (x, weight, calls))
    with warnings.catch_warnings(action="error"):
        for _ in range(2):
            torch.testing.assert_close(compiled(x, weight, calls)[0], x @ (weight + 1))
    assert calls == 2

    if change == "replaced":
        weight = torch.nn.Parameter(weight * 2)
    elif change == "updated":
        weight.mul_(2)
    else:
        weight.data = weight * 2
    with pytest.warns(UserWarning, match="froze"):
        torch.testing.assert_close(compiled(x, weight, calls)[0], x @ (weight + 1))


CACHE_HITS = """
import torch
from backend_graphs import compile_graph, graph_of, varying
from graphlift.backends import lookup_backend

gm = graph_of(lambda x, weight, f: ((x @ weight).relu() * f,), floats=["f"], static=["weight"])
inputs = torch.randn(4, 8), torch.nn.Parameter(torch.randn(8, 6)), varying(torch.rand(()).item())
compile_graph(lookup_backend("inductor"), gm, inputs, dynamic=[0])(*inputs)[0].sum().backward()
counters = torch._dynamo.utils.counters
print(counters["aot_autograd"]["autograd_cache_hit"], counters["inductor"]["fxgraph_cache_miss"])
"""


def test_a_second_process_hits_the_disk_caches_of_torch():
    run_python(CACHE_HITS)
    assert run_python(CACHE_HITS).split() == ["1", "0"]


def test_inductor_without_a_compiler_says_what_to_install():
    backend = resolve_backend("inductor", None, {"cpp.cxx": (None, "no-such-compiler")})
    with pytest.raises(RuntimeError, match=r"C\+\+ compiler.*apt install g\+\+"):
        compile_graph(backend, graph_of(lambda x: (x.sin() + 1,)), [torch.ones(3)])


def test_choosing_a_backend_imports_no_compiler():
    source = (
        "import sys; from graphlift.backends import resolve_backend\n"
        "for name in ('eager', 'aot_eager', 'inductor'): resolve_backend(name)\n"
        "print([name for name in ('torch._inductor.compile_fx', 'graphlift_quant') if name in sys.modules])"
    )
    assert run_python(source).strip() == "[]"


def test_int8_quantizes():
    gm = graph_of(lambda x, weight: (F.linear(x, weight),), static=["weight"])
    inputs = torch.randn(4, 64), torch.nn.Parameter(torch.randn(64, 64))
    with torch.no_grad():
        (actual,), (exact,) = compile_graph(lookup_backend("int8"), gm, inputs)(*inputs), gm(*inputs)
    assert 0 < (actual - exact).norm() / exact.norm() < 0.05


def test_names_registered_with_torch_are_found():
    def theirs(gm, example_inputs):
        return gm.forward

    torch._dynamo.register_backend(theirs, name="registered_with_torch")
    assert lookup_backend("registered_with_torch") is theirs


@pytest.mark.parametrize(
    ("mode", "options", "expected"),
    [
        (None, None, {}),
        ("default", {}, {}),
        ("anything", None, {"mode": "anything"}),
        (None, {"level": 3}, {"options": {"level": 3}}),
    ],
)
def test_other_backends_get_only_the_settings_given(mode, options, expected):
    assert resolve_backend(lambda gm, inputs, **settings: settings, mode, options)(None, []) == expected


def test_options_can_turn_eager_random_numbers_off():
    seen = []

    def record(graph):
        seen.append(torch._inductor.config.fallback_random)

    for options in ({}, {"fallback-random": False}):
        backend = resolve_backend("inductor", None, {**options, "post_grad_custom_pre_pass": record})
        compile_graph(backend, graph_of(lambda x: (x @ x,)), [torch.ones(2, 2)])
    assert seen == [True, False]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("inducter",), ValueError, "Did you mean 'inductor'.*aot_eager, .*eager, inductor, int8"),
        ((3,), TypeError, "a name or a callable"),
        (("inductor", "max_autotune"), ValueError, "Unknown mode.*Did you mean 'max-autotune'"),
        (("eager", "fast"), ValueError, "Known modes: default"),
        (("inductor", None, {"max_autotun": True}), ValueError, "Did you mean 'max_autotune'"),
        (("inductor", None, {"max_autotune": "yes"}), TypeError, "must be of type bool"),
        (("inductor", None, ["freezing"]), TypeError, "options must be a dict"),
        (("inductor", True), TypeError, "mode must be a str"),
        ((lambda gm, inputs: gm, "max-autotune"), TypeError, "takes no `mode`"),
    ],
)
def test_mistakes_are_reported_at_once(arguments, error, message):
    with pytest.raises(error, match=message):
        resolve_backend(*arguments)


@pytest.mark.parametrize(
    ("name", "backend", "message"),
    [
        ("inductor", print, "built-in"),
        ("mine", "eager", "must be a callable"),
        (print, print, "must be a str"),
    ],
)
def test_bad_registrations_are_refused(name, backend, message):
    with pytest.raises((TypeError, ValueError), match=message):
        register_backend(name, backend)


def test_a_backend_that_runs_its_graph_draws_nothing_while_another_thread_waits():
    def running(module, inputs):
        module(*inputs)
        return module.forward

    waiting, over = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (waiting.set(), over.wait()))
    thread.start()
    waiting.wait()
    try:
        torch.manual_seed(0)
        found = graphlift.compile(lambda x: x + torch.rand(3), backend=running)(torch.zeros(3))
    finally:
        over.set()
    torch.manual_seed(0)
    assert torch.equal(found, torch.rand(3))


def test_the_draws_of_another_thread_during_a_backend_are_not_taken_back():
    drawn = []

    def drawing_elsewhere(module, inputs):
        asked.set()
        answered.wait()
        return module.forward

    asked, answered = threading.Event(), threading.Event()
    threading.Thread(target=lambda: (asked.wait(), drawn.append(torch.rand(3)), answered.set())).start()
    found = graphlift.compile(lambda x: x + torch.rand(3), backend=drawing_elsewhere)(torch.zeros(3))
    assert not torch.equal(found, drawn[0])
