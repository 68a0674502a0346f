"""Threads, forks, interrupts, and what stays in memory."""

import gc
import multiprocessing
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import graphlift
from compiled import Counting
from graphlift.compat.fakes import WatchedMode
from graphlift.tracing.recorder import Recorder
from graphlift_interpreter.tracing.machine import Machine


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 2))


def in_threads(work, count=8):
    barrier, interval = threading.Barrier(count), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(lambda index: (barrier.wait(), work(index))[1], range(count)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_threads_with_mixed_shapes_and_modes_get_right_answers(backend):
    model = network()
    twin = graphlift.compile(model, backend=backend)

    def work(index):
        for step in range(12):
            x = torch.rand(1 + (index + step) % 5, 4)
            with torch.set_grad_enabled(bool((index + step // 3) % 2)):
                actual, expected = twin(x), model(x)
            torch.testing.assert_close(actual, expected)
            assert actual.requires_grad == expected.requires_grad

    in_threads(work)


def test_one_variant_is_captured_once():
    backend = Counting()
    twin = graphlift.compile(network(), backend=backend)
    in_threads(lambda _: twin(torch.ones(3, 4)))
    assert (graphlift.explain(twin).captures, backend.graphs) == (1, 1)


def test_tracing_changes_nothing_that_another_thread_sees(monkeypatch):
    state, seen, record = [], [], Recorder.call

    def look():
        modes = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.compiler.is_compiling()
        return modes, graphlift.is_compiling(), gc.isenabled(), list(state), type(torch.ones(1) + 1)

    def record_and_look(*args):
        seen.extend(in_threads(lambda _: look(), 1))
        return record(*args)

    def function(x):
        state.append("entered")
        with torch.no_grad(), torch.autocast("cpu"):
            return x @ x

    before = look()
    monkeypatch.setattr(Recorder, "call", record_and_look)
    graphlift.compile(function, backend="eager", fullgraph=True)(torch.eye(2))
    assert seen == [before]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_call_and_capture():
    model, x = network(), torch.ones(3, 4)
    twin = graphlift.compile(model, backend="eager")
    twin(x)

    def work():
        torch.set_num_threads(1)
        agree = all(torch.equal(twin(each), model(each)) for each in (x, x[:2]))
        sys.exit(0 if agree and len(graphlift.explain(twin).graphs) == 2 else 1)

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("where", ["tracing", "a fake op", "the backend"])
def test_an_interrupt_during_capture_leaves_a_usable_state(monkeypatch, where):
    log, armed = [], [True]

    def interrupting(function):
        def call(*args):
            if armed and armed.pop():
                raise KeyboardInterrupt
            return function(*args)

        return call

    def function(x):
        log.append(len(log))
        with torch.no_grad():
            return x.cumsum(0) * 0.37

    backend = graphlift.lookup_backend("eager")
    if where == "tracing":
        monkeypatch.setattr(Machine, "enter", interrupting(Machine.enter))
    elif where == "a fake op":
        monkeypatch.setattr(WatchedMode, "dispatch", interrupting(WatchedMode.dispatch))
    else:
        backend = interrupting(backend)
    compiled, x = graphlift.compile(function, backend=backend), torch.ones(100 + len(where))
    with pytest.raises(KeyboardInterrupt):
        compiled(x)
    assert (log, torch.is_grad_enabled(), type(torch.ones(1))) == ([], True, torch.Tensor)
    (result,) = in_threads(lambda _: compiled(x), 1)
    assert torch.equal(result, x.cumsum(0) * 0.37)
    assert (log, len(graphlift.explain(compiled).graphs) > 0) == ([0], True)


def test_a_hundred_thousand_calls_leak_nothing():
    def function(x, options):
        y = x + options["bias"]
        graphlift.graph_break()
        return {"y": y * 2}

    compiled, x, options = graphlift.compile(function, backend="eager"), torch.ones(2), {"bias": 1}

    def held_after(calls):
        for _ in range(calls):
            compiled(x, options)
        gc.collect()
        return sys.getallocatedblocks(), sys.getrefcount(x), sys.getrefcount(options)

    before, after = held_after(100), held_after(100_000)
    assert after[0] - before[0] < 100
    assert after[1:] == before[1:]


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_function_that_lives_on_does_not_keep_a_model(backend, dynamic):
    compiled = graphlift.compile(lambda model, x: model(x), backend=backend, dynamic=dynamic)
    model, x = network(), torch.ones(3, 4)
    compiled(model, x)
    references = [weakref.ref(each) for each in (model, x, *model.parameters())]
    del model, x
    gc.collect()
    assert [reference() for reference in references] == [None] * len(references)


def test_the_arguments_of_a_first_call_are_freed_without_a_collection():
    twin, x = graphlift.compile(network(), backend="eager"), torch.ones(3, 4)
    gc.disable()
    try:
        with torch.no_grad():
            twin(x)
        reference = weakref.ref(x)
        del x
        assert reference() is None
    finally:
        gc.enable()


def test_the_cache_is_freed_with_the_compiled_function():
    backend = Counting()
    compiled = graphlift.compile(lambda x: x + 1, backend=backend)
    compiled(torch.ones(2))
    graph = weakref.ref(backend.modules.pop())
    del compiled
    gc.collect()
    assert graph() is None


def peak_bytes(function, *args):
    with torch.profiler.profile(profile_memory=True) as profile:
        function(*args)
    events = [each for each in profile.profiler.kineto_results.events() if each.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda each: each.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


@pytest.mark.parametrize(("pause", "kept"), [(lambda: None, 0), (graphlift.graph_break, 1)])
def test_peak_memory_is_eagers_and_what_crosses_a_break(pause, kept):
    def function(x):
        for _ in range(4):
            x = x + 1
            pause()
            x = x * 2
            x = x.sin()
        return x

    compiled, x = graphlift.compile(function, backend="eager"), torch.ones(1 << 16)
    compiled(x)
    assert 0 < peak_bytes(compiled, x) <= peak_bytes(function, x) + kept * x.nbytes
