"""A check skips what has not changed. Each test lets it start skipping, then makes a change that hides."""

import gc
import weakref
from collections import OrderedDict, deque
from types import CellType, FunctionType, ModuleType

import pytest

from graphlift_guards import Absent, Check, CodeIs, Equals, Is, KeyOrder, Length, TensorMatches, TypeIs
from graphlift_sources import Local
from source_cases import Base, Slotted, having
from toy_tensors import Toy

ROOT = Local(0, "root")
X = ROOT.entry("x")


class Stamped:
    """Checks `guards` on X, among enough others to be worth a stamp."""

    def __init__(self, value, *guards, reads=()):
        self.values = [{"x": value, **dict.fromkeys(range(20))}]
        self.check = Check([*guards, *(Is(ROOT.entry(key), None) for key in range(20))], reads)
        self.settle()

    def settle(self):
        for _ in range(8):
            assert self.passes()
        assert self.check.steps_run < 20, "the check is not skipping"

    def passes(self):
        return self.check(self.values) is not None


def compiled(statement):
    """New code each time, so that no other test has a say in how the interpreter specialises it."""
    exec(f"def change(owner): {statement}", scope := {})
    return scope["change"]


@pytest.mark.parametrize("statement", ["owner.a = 1", "owner.b = 1", "del owner.a"])
@pytest.mark.parametrize("others", [0, 50], ids=["small", "large"])
def test_an_attribute_written_by_specialised_bytecode(statement, others):
    cls, change = type("Fresh", (), {}), compiled(statement)
    for _ in range(40):
        owner = having(cls(), a=0, **{f"c{index}": 0 for index in range(others)})
        stamped = Stamped(owner, Equals(X.attribute("a"), 0), Absent(X.attribute("b")))
        change(owner)
        assert not stamped.passes()


@pytest.mark.parametrize("others", [0, 50], ids=["small", "large"])
def test_a_store_is_seen_by_the_finaliser_of_the_value_that_it_replaces(others):
    class Old:
        def __del__(self):
            seen.append(stamped.passes())

    seen, owner = [], having(type("Fresh", (), {})(), **{f"c{index}": 0 for index in range(others)})
    forget = compiled("owner.a = None")
    for _ in range(40):
        owner.a = Old()
        stamped = Stamped(owner, TypeIs(X.attribute("a"), Old), reads=[X.attribute("a")])
        forget(owner)
    assert seen == [False] * 40


@pytest.mark.parametrize("last", [True, False])
@pytest.mark.parametrize("guard", [KeyOrder(X, "abc"), Equals(X.key_at(1), "b"), Equals(X.value_at(1), 2)])
def test_move_to_end(guard, last):
    ordered = OrderedDict(a=1, b=2, c=3)
    stamped = Stamped(ordered, guard)
    ordered.move_to_end("b", last)
    assert not stamped.passes()


def test_a_replaced_instance_dict():
    owner = having(Base(), a=0)
    old = vars(owner)
    stamped = Stamped(owner, Equals(X.attribute("a"), 0))
    owner.__dict__ = {"a": 1}
    assert (stamped.passes(), old) == (False, {"a": 0})


@pytest.mark.parametrize("base", [object, ModuleType])
@pytest.mark.parametrize("by_attribute", [True, False])
def test_a_replaced_class(base, by_attribute):
    owner = ModuleType("m") if base is ModuleType else type("Old", (), {})()
    guard = Absent(X.type().class_attribute("new")) if by_attribute else TypeIs(X, type(owner))
    stamped = Stamped(owner, guard)
    owner.__class__ = type("New", (base,), {"new": 1})
    assert not stamped.passes()


@pytest.mark.parametrize("change", ["parent", "shadow", "bases"])
def test_a_change_anywhere_in_the_mro(change):
    parent = type("Parent", (), {"a": 0})
    child = type("Child", (parent,), {})
    stamped = Stamped(child, Equals(X.class_attribute("a"), 0))
    if change == "bases":
        child.__bases__ = (type("Other", (), {"a": 1}),)
    else:
        (parent if change == "parent" else child).a = 1
    assert not stamped.passes()


def test_a_class_that_has_run_out_of_version_tags():
    cls = type("Busy", (), {"a": 0})
    for count in range(1500):
        cls.count = count
        assert cls.a == 0
    stamped = Stamped(cls, Equals(X.class_attribute("a"), 0), Equals(X.class_entry("a"), 0))
    alone = Stamped(cls, Equals(X.class_attribute("a"), 0))
    cls.a = 1
    assert (stamped.passes(), alone.passes()) == (False, False)


def function():
    return eval("lambda a=0, *, b=0: a")


# None of these touches a dict that the guard reads.
UNVERSIONED = {
    "list item": (lambda: [0], Equals(X.item(0), 0), "x[0] = 1"),
    "last item": (lambda: [0], Equals(X.item(-1), 0), "x.append(1)"),
    "moved list": (lambda: [0], Equals(X.item(0), 0), "x[:] = [1] * 999; del x[1:]"),
    "absent item": (list, Absent(X.item(0)), "x.append(0)"),
    "list length": (list, Length(X, 0), "x.append(0)"),
    "deque": (lambda: deque([0, 1]), Equals(X.item(0), 0), "x.rotate()"),
    "set member": (lambda: {0}, Absent(X.member(1)), "x.add(1); x.remove(0)"),
    "set order": (lambda: {0}, KeyOrder(X, [0]), "x.add(1); x.remove(0)"),
    "bytearray": (bytearray, Length(X, 0), "x.append(0)"),
    "cell": (lambda: CellType(0), Equals(X.contents(), 0), "x.cell_contents = 1"),
    "empty cell": (CellType, Absent(X.contents()), "x.cell_contents = 1"),
    "slot": (lambda: having(Slotted(), slot=0), Equals(X.field(Slotted.slot), 0), "x.slot = 1"),
    "defaults": (function, Equals(X.default(0), 0), "x.__defaults__ = (1,)"),
    "keyword defaults": (function, Equals(X.keyword_default("b"), 0), "x.__kwdefaults__ = {'b': 1}"),
    "iterator": (lambda: iter([0, 1]), Equals(X.next_item(), 0), "next(x)"),
    "tensor": (Toy, TensorMatches(X, Toy, "float", "cpu", False, (), ()), "x.facts = type(x)(1).facts"),
}


@pytest.mark.parametrize(("make", "guard", "change"), UNVERSIONED.values(), ids=UNVERSIONED)
def test_state_that_has_no_version(make, guard, change):
    stamped = Stamped(value := make(), guard)
    exec(change, {"x": value})
    assert not stamped.passes()


def test_function_code():
    patched = function()
    checks = [CodeIs(X, patched.__code__), Is(X.field(FunctionType.__code__), patched.__code__)]
    both = [Stamped(patched, guard) for guard in checks]
    patched.__code__ = function().__code__
    assert [stamped.passes() for stamped in both] == [False, False]


@pytest.mark.parametrize(
    "change",
    ["x['a'] = 1", "x.update(a=1)", "x |= {'a': 1}", "x.pop('a')", "x.popitem()", "x.clear()",
     "x.__init__(a=1)", "x.setdefault('b')", "exec('global a; a = 1', x)", "exec('a = 1', {}, x)"],
)  # fmt: skip
def test_every_way_to_change_a_dict(change):
    stamped = Stamped(table := {"a": 0}, Equals(X.entry("a"), 0), Absent(X.entry("b")))
    exec(change, {"x": table})
    assert not stamped.passes()


REBORN = {
    "float": (lambda n: n + 0.5, Equals(X.item(0), 0.5)),
    "tuple": (lambda n: (n,), Equals(X.item(0).item(0), 0)),
    "dict": (lambda n: {"a": n}, Equals(X.item(0).entry("a"), 0)),
    "instance": (lambda n: having(Base(), a=n), Equals(X.item(0).attribute("a"), 0)),
    "frozenset": (lambda n: frozenset([n]), Absent(X.item(0).member(1))),
    "class": (lambda n: type("C", (), {"a": n}), Equals(X.item(0).class_entry("a"), 0)),
}


@pytest.mark.parametrize(("make", "guard"), REBORN.values(), ids=REBORN)
def test_a_new_object_at_the_address_of_the_old(make, guard):
    for _ in range(3):
        stamped = Stamped(box := [make(0)], guard)
        box[0] = None
        gc.collect(1)
        box[0] = make(1)
        assert not stamped.passes()


def test_a_new_class_at_the_address_of_the_old():
    owner = type("Old", (), {})()
    stamped = Stamped(owner, TypeIs(X, type(owner)))
    address, owner.__class__ = id(type(owner)), Base
    gc.collect()
    classes = [type("New", (), {}) for _ in range(500)]
    owner.__class__ = next((cls for cls in classes if id(cls) == address), classes[0])
    assert not stamped.passes()


def test_a_new_object_at_the_address_of_a_pinned_one():
    box = [Base()]
    stamped, watched = Stamped(box, Is(X.item(0), box[0])), weakref.ref(box[0])
    box[0] = None
    box[0] = Base()
    assert (watched(), stamped.passes()) == (None, False)


def test_a_harmless_change_gives_fresh_reads_and_skipping_resumes():
    owner = having(Base(), a=[1])
    stamped = Stamped(owner, Length(X.attribute("a"), 1), reads=[X.attribute("a").item(0)])
    owner.a = [2]
    assert stamped.check(stamped.values) == (2,)
    stamped.settle()


def test_a_change_rechecks_only_its_own_part():
    layers = [dict.fromkeys(range(100)) for _ in range(50)]
    check = Check([Is(ROOT.item(index).entry(key), None) for index in range(50) for key in range(100)])
    assert check([layers]) == ()
    in_full = check.steps_run
    layers[7]["unrelated"] = 0
    assert check([layers]) == ()
    assert 200 <= check.steps_run < in_full // 20
