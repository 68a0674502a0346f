"""Compiled objects that the release pickled load whole: weights, backend and settings.

released/*.pt is what `tests/support/stored_programs.py` wrote at 1c0da8a. Never write them again.
"""

import io
from pathlib import Path

import pytest
import torch

import graphlift
import graphlift_interpreter
import stored_programs
from stored_programs import Scaled, backend_calls

RELEASED = Path(__file__).parent / "released"
X = torch.arange(8.0).view(2, 4)


def load(name):
    backend_calls.clear()
    return torch.load(RELEASED / f"{name}.pt", weights_only=False)


def expect(outcome, expected, *, captured=True):
    torch.testing.assert_close(outcome[0], expected)
    assert outcome[1] is captured


@pytest.mark.parametrize("name", sorted(stored_programs.compiled_objects()))
def test_it_loads_and_can_be_stored_again(name):
    loaded, file = load(name), io.BytesIO()
    torch.save(loaded, file)
    again = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert callable(again)
    if name.startswith("module"):
        torch.testing.assert_close([*again.state_dict().values()], [*Scaled().state_dict().values()])


@pytest.mark.parametrize(
    "name",
    [
        "module",
        "module_eager",
        "module_aot_eager",
        "module_looked_up_eager",
        "module_looked_up_aot_eager",
        "module_in_module",
        "module_looked_up_inductor",
        "module_with_mode",
    ],
)
def test_a_module_runs_compiled(name):
    with torch.no_grad():
        expect(load(name)(X), Scaled()(X)[0])


def test_an_int8_module_runs_compiled():
    with torch.no_grad():
        result, captured = load("module_int8")(X)
        torch.testing.assert_close(result, Scaled()(X)[0], rtol=0.02, atol=0)
    assert captured


def test_fullgraph_is_kept():
    for name in ("module_fullgraph", "capturer_fullgraph"):
        with pytest.raises(graphlift.GraphBreakError):
            load(name)(X)


@pytest.mark.parametrize(("name", "graphs"), [("module_dynamic", 1), ("module_static", 3)])
def test_dynamic_is_kept(name, graphs):
    module = load(name)
    for rows in (5, 6, 7):
        x = torch.ones(rows, 4)
        expect(module(x), Scaled()(x)[0])
    assert len(backend_calls) == graphs


def test_options_are_kept():
    expect(load("module_with_options")(X), Scaled()(X)[0])
    assert backend_calls == [{"options": {"level": 3}}]


@pytest.mark.parametrize(
    ("name", "captured"), [("module_disabled", False), ("module_disabled_shallowly", True)]
)
def test_a_disabled_module_is_as_disabled_as_it_was(name, captured):
    module = load(name)
    expect(graphlift.compile(lambda x: module(x), backend="eager")(X), Scaled()(X)[0], captured=captured)


def test_a_function_runs_compiled():
    function = load("function")
    expect(function(X), X * 2)
    assert graphlift.explain(function).captures == 1


def test_a_capturers_function_runs_captured_in_its_domain():
    assert load("capturer")(3) == (6, True)
    function = load("capturer_with_domain")
    assert function(3) == (6, True)
    assert backend_calls == ["mine"]
    assert graphlift_interpreter.history_of(function).captures == 1
