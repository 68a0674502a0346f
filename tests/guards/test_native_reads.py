"""The native steps give the same answers as the Python ones, on any value at all."""

import pytest

from graphlift_guards import Absent, Check, Length, Present
from graphlift_sources import Local, Missing, reads
from source_cases import CASES, empty_values


def all_values():
    return [case.value() for case in CASES.values()] + empty_values()


def fetched(source, values):
    try:
        return (source.fetch(values),)
    except Missing:
        return None


@pytest.mark.parametrize("name", CASES)
def test_every_step_on_every_value(name):
    source = CASES[name].step(Local(0, "x"))
    read, absent = Check([], [source]), Check([Absent(source)])
    # A query calls what it is given, which for these values may be an override.
    for value in [CASES[name].value(), None] if source.kind == "query" else all_values():
        expected, found = fetched(source, [value]), read([value])
        assert (found is None) == (expected is None), type(value)
        assert found is None or found[0] is expected[0] or found == expected
        assert (absent([value]) is not None) == (expected is None and bool(fetched(source.base, [value])))


def test_length_of_every_value():
    for value in [*all_values(), "héllo", bytearray(2), range(1 << 80), range(2)]:
        try:
            expected = [reads.length(value)]
        except Missing:
            expected = []
        assert [n for n in range(-1, 7) if Check([Length(Local(0, "x"), n)])([value]) is not None] == expected


def test_reads_come_back_in_order_and_a_missing_one_is_explained():
    x, y = Local(0, "x"), Local(1, "y")
    check = Check([], [y, x.item(0), y])
    assert check([[1], 2]) == (2, 1, 2)
    failure = check.explain([[], 2])
    assert (type(failure.guard), str(failure)) == (Present, "x[0] is now missing")


def test_a_shared_prefix_is_fetched_once_and_a_failure_stops_the_check():
    calls = []
    shared = Local(0, "x").query(lambda value: calls.append(value) or value)
    check = Check([Length(shared, 50), *(Present(shared.item(index)) for index in range(50))])
    assert check([[0] * 50]) == ()
    assert (len(calls), check.steps_run) == (1, 53)
    assert check([[]]) is None
    assert check.steps_run == 3


def test_lookups_can_depend_on_lookups():
    table, key = Local(0, "table"), Local(1, "key")
    check = Check([], [table.lookup(table.lookup(key).item(0))])
    assert check([{"a": ["b"], "b": 5}, "a"]) == (5,)
    assert str(check.explain([{"a": ["c"]}, "a"])) == "table[table[key][0]] is now missing"


def test_a_chain_may_be_as_long_as_a_linked_list():
    source, value = Local(0, "x"), "end"
    for _ in range(20_000):
        source, value = source.item(0), [value]
    check = Check([], [source])
    assert check([value]) == check([value]) == ("end",)
