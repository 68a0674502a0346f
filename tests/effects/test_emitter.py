import collections
import inspect
import linecache
import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphlift_effects import CannotEmit, Emitter, Existing, Journal, Literal, Write, define
from graphlift_sources import Local


class NewList:
    def __init__(self, *items):
        self.items = list(items)

    def create(self, out):
        return "[]"

    def fill(self, out, name):
        out.line(f"list.extend({name}, [{out.values(self.items)}])")


class NewTuple(NewList):
    def create(self, out):
        return f"tuple([{out.values(self.items)}])"

    def fill(self, out, name):
        pass


def builder(item):
    out = Emitter()
    function = out.function("build", out.value(item))
    return lambda *values: function([source.fetch(values) for source in out.reads])


def test_one_description_is_one_object_and_two_are_two():
    shared = NewList()
    build = builder(NewTuple(shared, shared, NewList()))
    first, second, other = build()
    assert first is second and first is not other
    assert build()[0] is not first


def test_a_literal_stays_and_an_existing_value_follows_its_source():
    kept, one, two = [], object(), object()
    build = builder(NewTuple(Literal(kept), Existing(Local(0, "x"))))
    assert build(one) == (kept, one) and build(two) == (kept, two)
    assert build(one)[0] is kept


@pytest.mark.parametrize("start_at_tuple", [True, False])
def test_a_cycle_may_pass_through_an_immutable_object(start_at_tuple):
    inner = NewList()
    outer = NewTuple(inner)
    inner.items.append(outer)
    made = builder(outer if start_at_tuple else inner)()
    assert made[0][0] is made and made[0] is not made


def test_a_cycle_of_immutable_objects_is_refused():
    outer = NewTuple()
    outer.items.append(NewTuple(outer))
    with pytest.raises(CannotEmit, match="needed to create itself") as caught:
        builder(outer)
    assert caught.value.item is outer


def test_nesting_is_not_bound_by_the_recursion_limit():
    chain = NewList()
    for _ in range(3000):
        chain = NewList(chain)
    made, depth = builder(chain)(), 0
    while made:
        made, depth = made[0], depth + 1
    assert depth == 3000


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.booleans(), st.lists(st.integers(0, 20), max_size=4)), min_size=1, max_size=8))
def test_any_graph_of_lists_and_tuples_keeps_its_shape(layout):
    nodes = [NewTuple() if is_tuple else NewList() for is_tuple, _ in layout]
    for index, (is_tuple, edges) in enumerate(layout):
        # As in Python, a tuple can hold only the tuples that were made before it.
        allowed = [n for i, n in enumerate(nodes) if not is_tuple or i < index or type(n) is NewList]
        nodes[index].items = [Literal(index), *[allowed[edge % len(allowed)] for edge in edges if allowed]]
    made = builder(NewList(*nodes))()
    for index, node in enumerate(nodes):
        assert made[index][0] == index
        assert list(map(id, made[index][1:])) == [id(made[nodes.index(item)]) for item in node.items[1:]]


def test_a_new_object_is_complete_before_a_write_sees_it():
    seen = []
    journal = Journal()
    journal.record(Write(lambda value: seen.append(repr(value)), [NewList(NewList(Literal(1)))]))
    out = Emitter()
    journal.replay(out)
    out.function("replay")([])
    assert seen == ["[[1]]"]


def test_the_text_is_what_a_person_would_write():
    root = Local(0, "self")
    row = NewList(Literal("loss"), Existing(root.attribute("step")), Literal(0.5))
    out = Emitter([Local(1, "x")])
    assert not out.has_emitted(row)
    Write(list.append, [Existing(root.attribute("history")), row]).replay(out)
    assert out.has_emitted(row)
    assert out.source("step", out.value(row), ["graph(reads[0])"]).splitlines() == [
        "def step(reads):",
        "    history = reads[1]",
        "    step = reads[2]",
        "    graph(reads[0])",
        "    new = []",
        "    list.extend(new, ['loss', step, float_1])",
        "    list.append(history, new)",
        "    return new",
    ]
    assert [source.name for source in out.reads] == ["x", "self.history", "self.step"]


def test_a_source_is_read_once():
    out, source = Emitter(), Local(0, "x").entry("k")
    assert out.value(Existing(source)) == out.value(Existing(source)) == out.read(source)
    assert out.reads == [source]


def test_names_never_clash():
    names = ["x", "x", "x_2", "list", "reads", "class", "None", "new", "", "3", "é", "__debug__", "a.b[0]"]
    build = builder(
        NewList(*[Existing(Local(index, name)) for index, name in enumerate(names)], Literal(list))
    )
    assert build(*range(len(names))) == [*range(len(names)), list]


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, 1, -7, 10**30, 1.0, -0.0, float("nan"), "name", "two words", "it's\n", b"b", ..., (1,)),
        *(len, dict, dict.__setitem__, list.append, object.__new__, type.__call__, dict.fromkeys, [].append),
        *(collections.deque.append, collections.deque.__new__, type("list", (), {}), type(None), inspect),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_constant_comes_back_as_itself(value):
    assert builder(Literal(value))() is value


def test_emitting_a_constant_runs_none_of_its_code():
    def refuse(*_):
        raise AssertionError("user code ran")

    hooks = dict.fromkeys(("__getattribute__", "__eq__", "__hash__", "__bool__"), refuse)
    cls = type("Meta", (type,), hooks)("Touchy", (), hooks)
    instance = cls()
    made = builder(NewList(Literal(instance), Literal(cls)))()
    assert list(map(id, made)) == [id(instance), id(cls)]


def test_tracebacks_show_the_generated_line():
    out = Emitter()
    Write(list.pop, [Existing(Local(0, "queue"))]).replay(out)
    function = out.function("drain")
    linecache.checkcache()
    with pytest.raises(IndexError) as caught:
        function([[]])
    assert traceback.extract_tb(caught.tb)[-1].line == "list.pop(queue)"
    assert inspect.getsource(function) == out.source("drain")


def test_a_function_may_share_its_name_with_a_constant():
    assert define("scale", "def scale():\n    return scale\n", {"scale": 2})() == 2


@pytest.mark.parametrize("name", ["<lambda>", "class"])
def test_a_name_that_python_would_reject_is_refused(name):
    with pytest.raises(ValueError, match="cannot be the name of a function"):
        Emitter().function(name)
