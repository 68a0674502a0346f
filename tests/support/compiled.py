"""Compare a compiled call with the plain one, and state how many graphs that may take."""

import copy
import types

import torch

import graphlift
from graphlift.backends.builtin import Choices
from graphlift.backends.registry import compiler_for
from graphlift.extend import to_fx
from snapshots import Snapshot, first_difference, observe


class Counting:
    """A backend's own compiler. It counts the graphs that it is given, and the operations that they run."""

    def __init__(self, inner="eager"):
        self.inner = compiler_for(inner, Choices())
        self.abilities, self.modules, self.ops = self.inner.abilities, [], 0

    @property
    def graphs(self):
        return len(self.modules)

    def compile(self, job, examples):
        self.modules.append(to_fx(job.graph))
        size = sum(node.op.startswith("call_") for node in self.modules[-1].graph.nodes)
        executable = self.inner.compile(job, examples)

        def run(*inputs):
            self.ops += size
            return executable.run(*inputs)

        return types.SimpleNamespace(run=run, conditions=executable.conditions, notes=executable.notes)


def observed(function, arguments, seed):
    torch.manual_seed(seed)
    seen = observe(function, arguments)
    seen["generator"] = Snapshot()(torch.rand(1))
    seen["modes"] = (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
    )
    return seen


def check(function, *calls, graphs=None, backend="eager", fullgraph=True, **options):
    """Make each call plainly and compiled; results, arguments, output and random state must be identical.

    A call is a tuple of arguments, which is copied for each side, or a function that makes that tuple.
    Returns the backend.
    """
    counting = Counting(backend)
    compiled = graphlift.compile(function, backend=counting, fullgraph=fullgraph, **options)
    for seed, call in enumerate(calls):
        sides = []
        for side in (function, compiled):
            torch.manual_seed(seed)
            sides.append(observed(side, call() if callable(call) else copy.deepcopy(call), seed))
        difference = first_difference(*sides)
        assert difference is None, f"call {seed}: {difference}\n{str(sides[1]['outcome'])[:300]}"
    assert graphs is None or counting.graphs == graphs, f"{counting.graphs} graphs"
    return counting
