"""Run a scenario plainly and compiled. It is a function of `jit`, and returns what is to be compared."""

import functools

import pytest
import torch

import graphlift
from compiled import Counting, observed
from snapshots import Snapshot, first_difference


def whole(*shape):
    """Small whole numbers, which no backend rounds differently."""
    return torch.randint(-4, 5, shape or (2, 3), device="cpu").float()


def leaf(*shape):
    return whole(*shape).requires_grad_()


def attempt(function, *args):
    """The result of a call, or the type and text of its error."""
    try:
        return function(*args)
    except Exception as error:
        return type(error).__name__, str(error)


def compare(scenario, backend):
    """Returns the backend, which has counted the graphs."""
    counting = Counting(backend)
    jits = (lambda function, **options: function, functools.partial(graphlift.compile, backend=counting))
    plain, compiled = (observed(functools.partial(scenario, jit), (), 0) for jit in jits)
    for seen in (plain, compiled):
        assert seen["outcome"][1] == Snapshot()("returned"), seen["outcome"]
    difference = first_difference(plain, compiled)
    assert difference is None, difference
    return counting


def twice(function, make, **options):
    """The scenario of two calls, each on new arguments from `make`, which are compared too."""

    def scenario(jit):
        compiled = jit(function, **options)
        return [(attempt(compiled, *arguments), arguments) for arguments in (make(), make())]

    return scenario


def table(cases, *, only_eager=()):
    """Parametrises a test by case and backend. `only_eager` names the known differences of compilers."""
    assert set(only_eager) <= cases.keys()
    rows = [
        pytest.param(
            case, backend, id=f"{name}-{backend}", marks=[pytest.mark.slow] * (backend == "inductor")
        )
        for backend in ("eager", "aot_eager", "inductor")
        for name, case in cases.items()
        if backend == "eager" or name not in only_eager
    ]
    return pytest.mark.parametrize(("case", "backend"), rows)


class Cases(dict):
    """Collects scenarios, as a decorator."""

    def __call__(self, scenario):
        self[scenario.__name__] = scenario
        return scenario

    def on(self, make, **options):
        """Collects a function that is to be called twice, on arguments from `make`."""
        return lambda function: self.setdefault(function.__name__, twice(function, make, **options))
