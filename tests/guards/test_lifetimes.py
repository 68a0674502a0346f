"""A check keeps nothing of the user's alive, and leaks no reference of its own."""

import gc
import sys
import weakref
from random import Random

import pytest

from graphlift_guards import Check, Dispatcher, Distinct, Entry, Equals, Is, Present, Same, Transfer, TypeIs
from graphlift_sources import Constant, Local
from guard_worlds import World
from source_cases import Base, having

X = Local(0, "x")


@pytest.fixture
def no_collector():
    gc.collect(0)
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("ending", ["pass", "fail", "explain"])
def test_a_model_and_its_weights_die_at_once(no_collector, ending):
    weight = Base()
    model = having(Base(), weight=weight, state={weight: 1}, n=1)
    source, pinned = X.attribute("weight"), Constant(model)
    guards = [
        Is(X, model),
        Is(source, weight),
        Same(pinned.attribute("weight"), source),
        Distinct([X, source]),
    ]
    guards += [Present(X.attribute("state").lookup(Constant(weight))), Equals(X.attribute("n"), 1)]
    check = Check(guards, [source, pinned])
    for _ in range(8):
        assert check([model]) == (weight, model)
    if ending != "pass":
        model.n = 2
        assert check([model]) is None if ending == "fail" else check.explain([model])
    watched = [weakref.ref(model), weakref.ref(weight)]
    assert check.alive
    del model, weight, guards
    assert [reference() for reference in watched] == [None, None]
    assert not check.alive
    assert str(check.explain([Base()])) == "x was an object that has been freed, now <Base>"


def test_a_class_dies_too():
    cls = type("Short", (), {"a": 1})
    check = Check(
        [TypeIs(X, cls), Equals(X.type().class_attribute("a"), 1), Present(X.query(isinstance, cls))]
    )
    value = cls()
    for _ in range(8):
        assert check([value]) == ()
    watched = weakref.ref(cls)
    del cls, value
    gc.collect()
    assert (watched(), check.alive, check([Base()])) == (None, False, None)


def test_a_cycle_through_what_cannot_be_held_weakly_is_collected():
    model = Base()
    model.check = Check([Is(X, [model]), Present(Local(1, "table").entry(model))])
    watched = weakref.ref(model)
    del model
    gc.collect()
    assert watched() is None


def exercise(world, guards, reads):
    check = Check(guards, reads)
    dispatcher = Dispatcher(lambda values: Transfer(world, values))
    dispatcher.add(check, lambda *found: found)
    dispatcher.add(Check([Is(X, dispatcher)]), print)
    entry = Entry(world, lambda values: dispatcher(values[1]), lambda transfer: None)
    for values in [world.values] * 6 + [world.values[::-1], world.values[:1]]:
        check(values)
        check.explain(values)
        entry(*values, keyword=values[0])
    with pytest.raises(TypeError):
        Check([*guards, None], reads)
    return check.guards, dispatcher.checks


@pytest.mark.parametrize("seed", range(5))
def test_reference_counts_are_left_as_they_were(seed):
    world = World(Random(seed))
    check = world.check()
    guards, reads = check.guards, check.reads
    pairs = world.walk()[0]
    # All of Python shares its small constants, so their counts move.
    own = [value for _, value in pairs if gc.is_tracked(value) or type(value) in (dict, float)]
    watched = [world, *guards, *(source for source, _ in pairs), *own, Check, Dispatcher, Entry, Transfer]

    def counts():
        exercise(world, guards, reads)
        gc.collect()
        return list(map(sys.getrefcount, watched))

    assert counts() == counts()
