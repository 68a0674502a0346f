"""What is too deep, long or large to trace runs natively, with Python's own result or error."""

import itertools
import sys

import pytest

from exactness import assert_exact, attempt
from graphlift_interpreter import Capturer, GraphBreakError, history_of
from graphlift_interpreter.tracing import machine
from graphlift_variables.core.breaks import UNROLL_LIMIT


def descend(depth, log):
    log.append(depth)
    return depth and 1 + descend(depth - 1, log)


def reasons(compiled):
    return [each.reason.code for each in history_of(compiled).breaks]


def test_endless_recursion_raises_and_can_be_caught():
    def endless(n):
        return endless(n + 1)

    def catch(log):
        try:
            endless(0)
        except RecursionError:
            return "caught"
        finally:
            log.append("finally")

    with pytest.raises(RecursionError):
        Capturer().compile(endless)(0)
    assert_exact(lambda wrap: (log := [], wrap(catch)(log)), breaks=1)


@pytest.mark.parametrize(("depth", "breaks"), [(machine.DEPTH_LIMIT - 5, 0), (machine.DEPTH_LIMIT + 400, 1)])
def test_recursion_that_fits_in_python_succeeds(depth, breaks):
    assert_exact(lambda wrap: (log := [], wrap(descend)(depth, log)), breaks=breaks)


def test_a_captured_recursion_raises_once_python_would_have_no_room():
    compiled = Capturer().compile(descend)
    assert compiled(150, []) == 150 and not reasons(compiled)
    limit = sys.getrecursionlimit()
    used = next(depth for depth in itertools.count() if isinstance(attempt(sys._getframe, depth), ValueError))
    sys.setrecursionlimit(used + 100)
    try:
        outcomes = [attempt(function, 150, []) for function in (descend, compiled)]
    finally:
        sys.setrecursionlimit(limit)
    assert [type(each) for each in outcomes] == [RecursionError] * 2
    assert compiled(150, []) == 150


def test_comparing_cycles_raises():
    def compare():
        left, right = [], []
        left.append(left), right.append(right)
        return type(attempt(lambda: left == right))

    assert Capturer().compile(compare)() is RecursionError


def count_up(limit, log):
    log.append("before")
    total = 0
    for number in range(limit):
        total += number
    return total


@pytest.mark.parametrize(("count", "expected"), [(UNROLL_LIMIT, []), (50 * UNROLL_LIMIT, ["too-large"])])
def test_a_loop_is_unrolled_up_to_the_limit(count, expected):
    compiled, log = Capturer().compile(count_up), []
    assert compiled(count, log) == compiled(count, log) == count_up(count, [])
    assert log == ["before"] * 2 and reasons(compiled) == expected


def test_nested_loops_that_are_each_short_run_natively(monkeypatch):
    def nested():
        return len([1 for _ in range(100) for _ in range(100) for _ in range(100)])

    monkeypatch.setattr(machine, "IDLE_LIMIT", 20_000)
    compiled = Capturer().compile(nested)
    assert compiled() == 100**3 and set(reasons(compiled)) == {"too-large"}


@pytest.mark.parametrize("make", [list, tuple, set, dict.fromkeys])
def test_a_large_container_is_not_read_item_by_item(make):
    def use(container):
        return sum(container), [item for item in container][-1], sorted(container)[0], 7 in container

    container = make(range(20 * UNROLL_LIMIT))
    compiled = Capturer().compile(use)
    assert compiled(container) == use(container)
    assert set(reasons(compiled)) == {"too-large"}
    points = compiled.__graphlift__.points.values()
    assert sum(len(segment.check) for point in points for segment in point.segments) < 200


def test_a_large_container_costs_nothing_to_measure_extend_or_look_into():
    def use(items, table):
        size = len(items)
        items.append(table[5])
        return size

    size = 20 * UNROLL_LIMIT
    items, compiled = [0] * size, Capturer(fullgraph=True).compile(use)
    assert compiled(items, dict.fromkeys(range(size), "found")) == size and items[-1] == "found"


@pytest.mark.parametrize(
    "build",
    [
        lambda: [0] * 10**6,
        lambda: (0,) * 10**6,
        lambda: list(range(10**6)),
        lambda: ("a " * 10**5).split(),
        lambda: set(range(10**5)),
    ],
    ids=["list", "tuple", "range", "split", "set"],
)
def test_a_large_container_is_built_natively(build):
    compiled = Capturer().compile(build)
    assert compiled() == build() and reasons(compiled) == ["too-large"]


def test_fullgraph_names_the_limit():
    with pytest.raises(GraphBreakError, match=f"more than the {UNROLL_LIMIT}"):
        Capturer(fullgraph=True).compile(lambda: [0] * 10**6)()


def test_past_the_limit_of_variants_calls_run_natively():
    compiled = Capturer().compile(lambda name: name.upper())
    with pytest.warns(RuntimeWarning, match="16 variants"):
        assert [compiled(f"n{i}") for i in range(40)] == [f"N{i}" for i in range(40)]
    assert history_of(compiled).captures == 16
