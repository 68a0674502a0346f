import gc
import math
import operator
import weakref
from types import CellType

import pytest

from graphlift_sources import Cell, Constant, Global, Local, Missing, Probe
from source_cases import Base


def test_local():
    source = Local(1, "y")
    assert (source.fetch("ab".split("a")), source.name, source.render("values")) == ("b", "y", "values[1]")
    assert (source.index, source.base) == (1, None)
    with pytest.raises(Missing, match=r"^y is missing"):
        source.fetch([0])


def test_global_follows_its_namespace_and_ignores_builtins():
    namespace = {"__builtins__": {"len": len}}
    source = Global(namespace, "len")
    with pytest.raises(Missing, match=r"^len is missing"):
        source.fetch()
    namespace["len"] = 3
    assert source.fetch() == 3


def test_cell_follows_its_cell():
    cell = CellType(1)
    source = Cell(cell, "count")
    cell.cell_contents = 2
    assert (source.fetch(), source.name) == (2, "count")
    del cell.cell_contents
    with pytest.raises(Missing, match="the cell is empty"):
        source.fetch()


def test_constant_holds_weakly_where_it_can():
    value = Base()
    source = Constant(value).attribute("a")
    path = source.path
    assert source.base.base.fetch() is value
    del value
    with pytest.raises(Missing, match="no longer exists"):
        source.fetch()
    assert (source.name, source.path) == ("<freed object>.a", path)


def test_constant_keeps_code_and_a_users_weak_reference_as_they_are():
    reference = weakref.ref(Base)
    assert Constant(reference).fetch() is reference
    assert eval(Constant(compile("7", "", "eval")).fetch()) == 7
    assert Constant(None).fetch() is None


@pytest.mark.parametrize(
    ("value", "name"), [(math, "math"), (Base, "Base"), (len, "len"), ((1,), "(1,)"), ([], "<list>")]
)
def test_a_constant_names_itself(value, name):
    assert (Constant(value).name, Constant(value, "given").name) == (name, "given")


def test_probe():
    state = [1]
    source = Probe(operator.getitem, state, 0)
    state[0] = 2
    assert (source.fetch(), source.name) == (2, "getitem(<list>, 0)")
    state.clear()
    with pytest.raises(Missing, match="the call raised"):
        source.fetch()


@pytest.mark.parametrize(
    "root", [Local(0, "x"), Constant(Base), Global(globals(), "math"), Cell(CellType(), "c"), Probe(abs, 1)]
)
def test_a_root_can_be_remade_from_its_arguments(root):
    assert type(root)(*root.arguments).path == root.path


def test_a_tree_is_freed_with_its_root_and_a_path_keeps_nothing():
    key = Base()
    path, watched = Local(0, "x").entry(key).item(0).path, weakref.ref(key)
    del key
    gc.collect()
    assert (watched(), len(path)) == (None, 3)


def test_bad_input_is_named():
    with pytest.raises(TypeError, match=r"such as vars\(module\), not module"):
        Global(math, "pi")
    with pytest.raises(TypeError, match="needs a closure cell, not int"):
        Cell(1, "c")
