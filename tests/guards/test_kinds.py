"""Every kind of guard passes, fails, and says why."""

import enum
import math
import pickle
import weakref
from collections import OrderedDict, deque
from decimal import Decimal
from types import CellType, MethodType

import pytest

from graphlift_guards import (
    Absent,
    Check,
    CodeIs,
    Distinct,
    Equals,
    Guard,
    Holds,
    Is,
    IsNot,
    KeyOrder,
    Length,
    Present,
    Same,
    TensorMatches,
    TypeIs,
)
from graphlift_sources import Cell, Global, Local, Probe
from pinning import stored_and_loaded
from source_cases import Base, Derived, having, overriding, reordered
from toy_tensors import Toy

X, Y, Z = Local(0, "x"), Local(1, "y"), Local(2, "z")
A, B = Base(), Base()
Mode = enum.Enum("Mode", "TRAIN EVAL")
TOY = TensorMatches(X, Toy, "float", "cpu", False, (4, None), (2, 1), False)
OTHER_BASE = type("Base", (), {})
first, second = eval("lambda: 1"), eval("\nlambda: 2")

# The guard, values that pass, values that fail, and the words.
FAILURES = [
    (TypeIs(X, Base), [A], [Derived()], "type(x) was Base, now Derived"),
    (TypeIs(X, Base), [A], [OTHER_BASE()], "type(x) was Base, now another class"),
    (Is(X, A), [A], [B], "x was <Base>, now another object"),
    (Is(X, None), [None], [False], "x was None, now False"),
    (Is(X, Mode.TRAIN), [Mode.TRAIN], [Mode.EVAL], "x was Mode.TRAIN, now Mode.EVAL"),
    (Is(X, A), [A], [MethodType(first, overriding(object)())], "x was <Base>, now <method>"),
    (IsNot(X, None), [0], [None], "x was not None, now it is"),
    (Equals(X, 1), [1], [1.0], "x was 1, now 1.0"),
    (Equals(X, 1), [1], [True], "x was 1, now True"),
    (Equals(X, 1), [1], [10**5000], "x was 1, now a huge int"),
    (Equals(X, 0.0), [0.0], [-0.0], "x was 0.0, now -0.0"),
    (Equals(X, math.nan), [float("nan")], [1.0], "x was nan, now 1.0"),
    (Equals(X, "a"), ["a"], ["b" * 99], f"x was 'a', now '{'b' * 56}..."),
    (Equals(X, (1,)), [(1,)], [(1, (2.0,))], "x was (1,), now (1, (2.0,))"),
    (
        Equals(X, slice(1)),
        [slice(1)],
        [frozenset([overriding(object)()])],
        "x was slice(None, 1, None), now frozenset(<Ownobject>)",
    ),
    (Equals(X.attribute("a").entry("k"), 1), [having(Base(), a={"k": 1})], [B], "x.a is now missing"),
    (Length(X, 1), [overriding(list)([0])], [overriding(list)()], "len(x) was 1, now 0"),
    (Length(X, 0), [""], [None], "x had length 0, now it is None"),
    (Present(X.attribute("a")), [having(Base(), a=1)], [B], "x.a is now missing"),
    (Present(X.entry("k")), [{"k": None}], [{}], "x['k'] is now missing"),
    (Absent(X.attribute("a")), [B], [having(Base(), a=1)], "x.a was missing, now present"),
    (Absent(X.entry("k")), [{}], [{"k": None}], "x['k'] was missing, now present"),
    (Absent(X.item(0).entry("k")), [[{}]], [[]], "x[0] is now missing"),
    (Absent(X.member(1)), [{2}], [{1.0}], "x{1} was missing, now present"),
    (Absent(X.lookup(Y)), [{A: 0}, B], [{A: 0}, A], "x[y] was missing, now present"),
    (Absent(X.lookup(Y)), [{}, B], [{}], "y is now missing"),
    (Absent(Y), [0], [0, 0], "y was missing, now present"),
    (KeyOrder(X, "ab"), [{"a": 0, "b": 0}], [{"b": 0, "a": 0}], "key 0 of x was 'a', now 'b'"),
    (KeyOrder(X, "ab"), [OrderedDict(a=0, b=0)], [reordered(OrderedDict)], "key 0 of x was 'a', now 'b'"),
    (KeyOrder(X, "ba"), [reordered(overriding(OrderedDict))], [{"b": 0}], "x lost the key 'a'"),
    (KeyOrder(X, [1]), [{1}], [{1: 0, 2: 0}], "x gained the key 2"),
    (KeyOrder(X, [1]), [{1: 0}], [{True: 0}], "key 0 of x was 1, now True"),
    (KeyOrder(X, [1]), [{1: 0}], [[1]], "x had the keys (1,), now it is <list>"),
    (CodeIs(X, first.__code__), [first], [second], "x was <lambda> (line 1), now <lambda> (line 2)"),
    (
        CodeIs(X, first.__code__),
        [first],
        [eval("lambda: 1")],
        "x was <lambda> (line 1), now another function",
    ),
    (CodeIs(X, first.__code__), [first], [len], "x was the function <lambda> (line 1), now len"),
    (TOY, [Toy(4, 9)], [Toy(1, 8)], "x.shape[0] was 4, now 1"),
    (TOY, [Toy(4, 8)], [Toy(4)], "x.ndim was 2, now 1"),
    (TOY, [Toy(4, 8)], [Toy(4, 8, strides=(2, 3))], "x.stride(1) was 1, now 3"),
    (TOY, [Toy(4, 8)], [Toy(4, 8, dtype="int")], "x.dtype was float, now int"),
    (TOY, [Toy(4, 8)], [Toy(4, 8, device="gpu")], "x.device was cpu, now gpu"),
    (TOY, [Toy(4, 8)], [Toy(4, 8, requires_grad=True)], "x.requires_grad was False, now True"),
    (TOY, [Toy(4, 8)], [Toy(4, 8, inference=True)], "x.is_inference() was False, now True"),
    (
        TOY,
        [Toy(4, 8)],
        [Toy(4, 8, plain=False)],
        "x was a plain tensor, now sparse, nested, lazily conjugated or negated, or wrapped",
    ),
    (TOY, [Toy(4, 8)], [None], "type(x) was Toy, now NoneType"),
    (Same(X, Y), [A, A], [A, B], "x and y were one object, now two"),
    (Same(X, Y), [A, A], [A], "y is now missing"),
    (Distinct([X, Y, Z]), [A, B, 0], [A, B, A], "x and z were two objects, now one"),
    (Distinct([X], [Y, Z]), [A, B, B], [A, B, A], "z and x were two objects, now one"),
    (Holds(("eq", ("mod", X, 100), 0), False), [101], [200], "(x % 100) == 0 was False, now x is 200"),
    (
        Holds(("lt", X.size(0), Y)),
        [Toy(2), 3],
        [Toy(3), 3],
        "x.shape[0] < y was True, now x.shape[0] is 3, y is 3",
    ),
    (Holds(("floordiv", 1, X)), [1], [0], "1 // x was True, now x is 0"),
    (Holds(("is_int", X)), [1], ["1"], "type(x) is int was True, now x is '1'"),
]
each_failure = pytest.mark.parametrize("case", FAILURES, ids=[case[3][:50] for case in FAILURES])


def test_every_kind_has_a_failure():
    assert {type(case[0]).__name__ for case in FAILURES} == {kind.__name__ for kind in Guard.__subclasses__()}


@each_failure
def test_it_passes_fails_and_says_why(case):
    guard, passing, failing, words = case
    check = Check([Present(X), guard])
    for _ in range(2):
        assert (check(passing), check.explain(passing), check(failing)) == ((), None, None)
        failure = check.explain(failing)
        assert (type(failure.guard), str(failure)) == (type(guard), words)


@each_failure
def test_it_means_the_same_after_storage(case):
    guard, passing, failing, words = case
    check = Check([stored_and_loaded(guard, [(A, A)])])
    assert (check(passing), str(check.explain(failing))) == ((), words)


def test_a_check_is_stored_as_its_guards_and_reads():
    check = pickle.loads(pickle.dumps(Check([TypeIs(X, Base), Equals(X.attribute("a"), -0.0)], [X])))
    assert check.guards[1].source is check.reads[0].attribute("a")
    value = having(Base(), a=-0.0)
    assert (len(check), check([value]), check([having(Base(), a=0.0)])) == (2, (value,), None)
    with pytest.raises(pickle.PicklingError, match="no longer exists"):
        pickle.dumps(Check([Is(X, Base())]))


def test_roots_that_need_no_values():
    namespace, cell, state = {"lr": 1}, CellType(1), [1]
    guards = [
        Equals(Global(namespace, "lr"), 1),
        Absent(Global(namespace, "len")),
        Equals(Cell(cell, "c"), 1),
    ]
    check = Check([*guards, Equals(Probe(state.count, 1), 1)])
    assert check(()) == ()
    namespace["len"] = 0
    assert str(check.explain(())) == "len was missing, now present"
    del namespace["len"], cell.cell_contents
    assert str(check.explain(())) == "c is now missing"
    state.clear()
    assert str(check.explain(())) == "count(1) was 1, now 0"


def test_equality_tells_every_lookalike_apart():
    sources = """0; 0.0; -0.0; False; 0j; -0j; 1; 1.0; True; 2**70; 2.0**70; float("nan"); complex("nan")
    None; "a"; b"a"; (); (0,); (0.0,); (-0.0,); ((False,),); ((0,),); (float("nan"),); frozenset([1])
    frozenset([1.0]); frozenset([float("nan")]); frozenset([float("nan"), float("nan")]); frozenset([0, 8])
    slice(1); slice(1.0); range(0); range(1, 1); range(0, 1, 2); range(1); Decimal(0); Decimal("-0")
    Decimal("nan"); Mode.TRAIN; int"""
    texts = [text.strip() for text in sources.replace("\n", ";").split(";")]
    scope = {"Decimal": Decimal, "Mode": Mode}
    for expected in texts:
        check = Check([Equals(X, eval(expected, scope))])
        assert [text for text in texts if check([eval(text, scope)]) is not None] == [expected]


def test_two_guards_that_differ_only_in_how_they_hold_an_object_are_both_kept():
    check = Check([Is(X, A), Is(X, weakref.ref(A))])
    assert check([A]) is check([weakref.ref(A)]) is None


def test_relations_remember_nothing_of_a_failed_check():
    pool = [A, B, Base()]
    check = Check([Distinct([X, Y]), Same(X, Z), Length(Local(3, "late"), 0)])
    calls = [(x, y, z, late) for x in pool for y in pool for z in pool for late in ([], [0])]
    for before in calls:
        for x, y, z, late in calls:
            check(before)
            assert (check((x, y, z, late)) is not None) == (x is not y and x is z and not late)


def test_many_distinct_objects():
    items = [object() for _ in range(500)]
    check = Check([Distinct([X.item(index) for index in range(500)])])
    assert check([items]) == ()
    items[499] = items[17]
    assert check([items]) is None
    assert str(check.explain([items])) == "x[17] and x[499] were two objects, now one"


@pytest.mark.parametrize(
    ("guard", "error", "words"),
    [
        (X, TypeError, "expected a guard, not Local"),
        (Present("x"), TypeError, "expected a source, not str"),
        (Absent(None), TypeError, "expected a source, not NoneType"),
        (Distinct([X, 1]), TypeError, "expected a source, not int"),
        (TypeIs(X, A), TypeError, "needs a class, not an instance of Base"),
        (Equals(X, ([],)), TypeError, "only immutable values can be compared, not a list"),
        (Equals(X, deque()), TypeError, "only immutable values"),
        (KeyOrder(X, [Toy()]), TypeError, "a Toy cannot be compared by value"),
        (Length(X, "1"), TypeError, "integer"),
        (CodeIs(X, first), TypeError, "needs a code object, not function"),
        (Present(X.class_attribute(1)), TypeError, "must be a str"),
        (TensorMatches(X, Base, 0, 0, False, (), ()), TypeError, "is not a tensor type"),
        (TensorMatches(X, Toy, 0, 0, False, (1,), ()), ValueError, "1 sizes but 0 strides"),
        (Holds(("plus", X, 1)), ValueError, "unknown operation 'plus'"),
        (Holds(("add", X)), ValueError, "cannot take 1 operands"),
        (Holds("x"), TypeError, "an expression is a source"),
    ],
)
def test_a_bad_guard_is_refused_when_the_check_is_built(guard, error, words):
    with pytest.raises(error, match=words):
        Check([guard])


def test_bad_values_are_refused():
    check = Check([])
    assert check
    for call in (check, check.explain):
        with pytest.raises(TypeError, match="list or tuple of values, not dict"):
            call({})
    with pytest.raises(TypeError, match="takes one argument"):
        check()
