"""Compiling in another process."""

import os
import signal
import subprocess
import sys
import time

import pytest
import torch

import graphlift
from graphlift.backends.kernels import workshop

X = torch.randn(64)


def ran_eager_kernels(function):
    with torch.profiler.profile() as profile:
        function(X)
    return any(event.name == "aten::sin" for event in profile.events())


def unique_function():
    shift = time.time() % 1
    return lambda x: (x + shift).sin() * 2


def test_eager_kernels_run_until_the_code_is_swapped_in():
    function = unique_function()
    compiled = graphlift.compile(function, background=True, fullgraph=True)
    assert torch.equal(compiled(X), function(X))
    assert ran_eager_kernels(compiled)
    graphlift.wait(compiled)
    assert not ran_eager_kernels(compiled)
    torch.testing.assert_close(compiled(X), function(X))
    assert not workshop._present


def test_a_worker_that_is_killed_costs_one_warning():
    function = unique_function()
    compiled = graphlift.compile(function, background=True)
    compiled(X)
    os.kill(workshop._present[0]._process.pid, signal.SIGKILL)
    with pytest.warns(RuntimeWarning, match="in the background failed") as caught:
        graphlift.wait(compiled)
        assert torch.equal(compiled(X), function(X))
    assert len(caught) == 1
    assert graphlift.explain(compiled).eager_kernels


@pytest.mark.parametrize(
    "ending", ["pass", "os.kill(os.getpid(), 9)", "os.fork() or os._exit(0); raise KeyboardInterrupt"]
)
def test_no_worker_outlives_its_parent(ending, tmp_path):
    text = f"""
import os, torch, graphlift
graphlift.compile(lambda x: x.cos() + 3, background=True)(torch.ones(9))
print(graphlift.backends.kernels.workshop._present[0]._process.pid, flush=True)
{ending}
"""
    variables = {"PYTHONPATH": os.pathsep.join(sys.path), "GRAPHLIFT_CACHE": "0", "TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", text], env=os.environ | variables, capture_output=True, text=True
    )
    for _ in range(300):
        if not is_running(int(done.stdout)):
            break
        time.sleep(0.1)
    assert not is_running(int(done.stdout))
    assert not list(tmp_path.glob("graphlift-*"))


def is_running(process):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(process)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")
