"""Change one thing, and the native check must still agree with a plain reading of its guards."""

import collections
import operator
from random import Random

import pytest
from hypothesis import given, settings, strategies

from guard_reference import expected_result, holds
from guard_worlds import World


def compare(seed, changes=8):
    """Counts the changes that kept the guards true, and those that broke one."""
    world, check, tally = World(Random(seed)), None, collections.Counter()
    for _ in range(changes):
        check = check or world.check()
        for _ in range(6):  # Enough for it to start skipping again.
            assert check(world.values) is not None, check.explain(world.values)
        world.change()
        tally["kept" if agrees(check, world.values) else "broken"] += 1
        if check(world.values) is None:
            check = None
    return tally


def agrees(check, values):
    found = [check(values), check(values)]
    expected = expected_result(check.guards, check.reads, values)
    if expected is None:
        failure = check.explain(values)
        assert found == [None, None]
        assert not holds(failure.guard, values)
        assert "while it was being checked" not in failure.text
        return False
    assert all(reads is not None and all(map(operator.is_, reads, expected)) for reads in found)
    return True


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(strategies.integers(min_value=0))
def test_one_change_at_a_time(seed):
    compare(seed)


def test_the_changes_both_keep_and_break_guards():
    tally = sum(map(compare, range(10)), collections.Counter())
    assert min(tally["kept"], tally["broken"]) >= 10


@pytest.mark.slow
@pytest.mark.parametrize("start", range(0, 3000, 500))
def test_many_worlds(start):
    for seed in range(start, start + 500):
        compare(seed, changes=12)
