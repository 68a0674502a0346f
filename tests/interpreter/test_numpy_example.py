"""The capturer in docs/examples/ is exact, which shows that the public names are enough for a domain."""

import runpy
import warnings
from pathlib import Path

import pytest

from graphlift_interpreter import Capturer, disable, history_of

np = pytest.importorskip("numpy")
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/numpy_capturer.py"))


def capture(function, **options):
    graphs = []
    domain = EXAMPLE["NumPy"](lambda graph: graphs.append(graph) or graph)
    return Capturer(domain, **options).compile(function), graphs


def test_a_break_anywhere_changes_nothing():
    x, softmax = 100 * np.eye(3), EXAMPLE["softmax"]
    for instruction in range(1, 80):
        compiled, _ = capture(softmax, break_at=instruction)
        assert np.array_equal(compiled(x, 0.5, log := []), softmax(x, 0.5, [])) and log == [(3, 3)]


def test_writes_in_place_happen_in_order():
    def step(x, view):
        before = x * 2
        view += 1
        np.add(x, 1, out=x)
        return before + x

    compiled, graphs = capture(step)
    ours, theirs = np.arange(4.0), np.arange(4.0)
    assert np.array_equal(compiled(ours, ours[:2]), step(theirs, theirs[:2])) and np.array_equal(ours, theirs)
    assert len(graphs) == 2


def test_a_graph_that_fails_gives_the_warning_of_plain_python():
    def invert(x, log):
        log.append("before")
        return 1 / x

    compiled, _ = capture(invert)
    compiled(np.ones(2), log := [])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert np.isinf(compiled(np.zeros(2), log)).all()
    assert [each.filename for each in caught] == [__file__] and log == ["before"] * 2
    assert history_of(compiled).captures == 1


def test_an_array_is_no_key_and_a_scalar_is_one_by_value():
    compiled, _ = capture(lambda x: {x.sum(): "found"}[2.0])
    assert compiled(np.ones(2)) == "found"
    with pytest.raises(TypeError, match="unhashable"):
        capture(lambda x: {x: 1})[0](np.ones(2))


def test_a_disabled_frame_records_only_its_callees():
    compiled, graphs = capture(disable(lambda x: (lambda y: y * 2)(x + 1), recursive=False))
    assert compiled(np.ones(1)) == 4
    assert [[node[0].__name__ for node in graph.nodes] for graph in graphs] == [["mul"]]


def test_only_a_compiled_callable_has_a_history():
    with pytest.raises(TypeError, match="only a compiled callable"):
        history_of(len)
