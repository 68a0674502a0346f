import math
import pickle
from types import CellType

import pytest

from graphlift_sources import Cell, Constant, Global, Local, Probe
from pinning import stored_and_loaded
from source_cases import CASES, KEY, Base, Derived


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_step_survives_and_is_interned_under_the_loaded_root(case):
    root = Local(0, "x")
    loaded_root, loaded = stored_and_loaded((root, case.step(root)), [(KEY, KEY)])
    assert loaded_root is not root
    assert (loaded.name, loaded.fetch([case.value()])) == (case.name, case.expected)
    assert loaded.chain()[0] is loaded_root
    assert getattr(loaded.base, loaded.kind)(*loaded.arguments) is loaded


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_plain_routes_need_no_special_pickler(protocol):
    source = Local(0, "args").item(0).child("a").parameter("w").size(1)
    source.chain()[1].label = "self"
    loaded = pickle.loads(pickle.dumps(source, protocol))
    assert (loaded.name, loaded.path) == ("self.a.w.shape[1]", source.path)


def test_a_modules_global_is_stored_by_its_module():
    loaded = stored_and_loaded(Global(vars(math), "pi"))
    assert loaded.operand is vars(math)


def test_what_a_root_pins_or_calls_is_left_to_the_pickler():
    cell, namespace = CellType(1), {"a": 1}
    roots = [Constant(Base), Cell(cell, "c"), Global(namespace, "a"), Probe(issubclass, Base, Derived)]
    swaps = [(Base, Derived), (cell, CellType(2)), (namespace, {"a": 3})]
    assert [root.fetch() for root in stored_and_loaded(roots, swaps)] == [Derived, 2, 3, True]


def test_a_source_whose_object_has_died_cannot_be_stored():
    with pytest.raises(pickle.PicklingError, match="cannot store model: an object in it no longer exists"):
        pickle.dumps(Constant(Base(), "model").attribute("a"))


def test_a_descriptor_that_left_its_class_cannot_be_stored():
    class Slots:
        __slots__ = ("a",)

    source = Local(0, "x").field(Slots.a)
    Slots.a = 1
    with pytest.raises(pickle.PicklingError, match="no longer has that descriptor"):
        stored_and_loaded(source)
