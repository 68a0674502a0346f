import gc
import operator
import threading
import weakref

import pytest

from graphlift_sources import Constant, Local, Missing, Source
from graphlift_sources.steps import STEPS
from source_cases import CASES, FOUND, Base, Derived, advanced, forbidden, having

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def test_the_cases_cover_every_kind_of_step():
    kinds = {source.kind for case in CASES.values() for source in case.step(Local(0, "x")).chain()[1:]}
    assert kinds == set(STEPS)


@each_case
def test_fetch(case):
    value = case.value()
    source = case.step(Local(1, "x"))
    assert source.fetch([None, value]) == source.fetch((None, value)) == case.expected


@each_case
def test_name(case):
    assert case.step(Local(0, "x")).name == case.name


@pytest.mark.parametrize("name", [name for name in CASES if name != "type"])
def test_a_step_on_the_wrong_sort_of_value_is_missing(name):
    with pytest.raises(Missing, match="is missing: "):
        CASES[name].step(Local(0, "x")).fetch([None])


@each_case
def test_a_step_can_be_remade_from_its_data_and_is_interned(case):
    for source in case.step(Local(0, "x")).chain()[1:]:
        assert getattr(source.base, source.kind)(*source.arguments) is source


@pytest.mark.parametrize(
    "name",
    ["attribute", "entry", "value at", "ordered key at", "slot", "mro", "class entry", "contents", "default",
     "keyword default", "next of list", "iterated", "query", "parameter", "child", "lookup by value"],
)  # fmt: skip
def test_where_nothing_is_overridden_the_rendered_expression_gives_the_value(name):
    case, text = CASES[name], "values"
    for source in case.step(Local(0, "x")).chain():
        text = source.render(text)
    assert eval(text, {"values": [case.value()], "Base": Base}) == case.expected


def test_different_steps_are_different_sources():
    root = Local(0, "x")
    steps = [root.entry(0), root.item(0), root.key_at(0), root.value_at(0), root.member(0), root.size(0)]
    steps += [root.stride(0), root.entry("type"), root.type(), root.entry(("item", 0)), root.item(1)]
    steps += [root.query(operator.add, number) for number in (1, 1.0, True)]
    assert len(set(steps)) == len({step.path for step in steps}) == len(steps)
    assert root.entry(1) is root.entry(1.0) is root.entry(True)


def test_a_path_is_equal_across_trees():
    first, second = (Local(0, "x").attribute("a").query(isinstance, Base).type() for _ in range(2))
    assert first is not second
    assert first.path == second.path


def test_missing_names_the_first_absent_step():
    source = Local(0, "self").attribute("layers").item(3).attribute("weight")
    with pytest.raises(Missing, match=r"^self.layers\[3\] is missing: index out of range$"):
        source.fetch([having(Base(), layers=[])])


def test_a_class_entry_looks_in_one_class_only():
    with pytest.raises(Missing):
        Constant(Derived).class_entry("shared").fetch()


def test_peeking_leaves_the_iterator_alone():
    iterator = advanced([0, 1, 2])
    assert Local(0, "x").next_item().fetch([iterator]) == 1
    assert list(iterator) == [1, 2]


def test_a_lookup_takes_its_key_from_the_values_and_runs_no_hash():
    class Key:
        pass

    key = Key()
    table = {key: FOUND}
    Key.__hash__ = Key.__eq__ = forbidden
    source = Local(0, "table").lookup(Local(1, "key"))
    assert (source.fetch([table, key]), source.name) == (FOUND, "table[key]")
    with pytest.raises(Missing):
        source.fetch([table, Key()])


def test_a_thread_local_is_read_for_the_calling_thread():
    state, seen = having(threading.local(), a=1), []
    thread = threading.Thread(target=lambda: seen.append(Constant(state).instance_dict().fetch()))
    thread.start()
    thread.join()
    assert (seen, Constant(state).instance_dict().fetch()) == ([{}], {"a": 1})


def test_a_query_holds_classes_weakly_and_never_mistakes_a_new_one():
    root = Local(0, "x")
    for _ in range(5):
        cls = type("Short", (), {})
        assert root.query(isinstance, cls).fetch([cls()]) is True
        watched = weakref.ref(cls)
        del cls
        gc.collect()
        assert watched() is None


def test_a_chain_may_be_as_long_as_a_linked_list():
    source, value = Local(0, "x"), FOUND
    for _ in range(5000):
        source, value = source.item(0), [value]
    assert (source.fetch([value]), source.name) == (FOUND, "x" + "[0]" * 5000)


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda x: Source(), TypeError, "start from a root"),
        (lambda x: x.field(property()), TypeError, "member or getset descriptor, not property"),
        (lambda x: x.key_at(-1), ValueError, "cannot be -1"),
        (lambda x: x.value_at(-1), ValueError, "cannot be -1"),
        (lambda x: x.query(3), TypeError, "needs a callable, not int"),
        (lambda x: x.entry([]), TypeError, "unhashable"),
    ],
)
def test_bad_input_is_named(misuse, error, words):
    with pytest.raises(error, match=words):
        misuse(Local(0, "x"))
