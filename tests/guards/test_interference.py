"""Objects that change or die during a check, and threads. test_sanitizer.py runs these under ASan."""

import gc
import sys
import threading
from collections import OrderedDict
from random import Random

import pytest

from graphlift_guards import Check, Dispatcher, Distinct, Equals, Is, KeyOrder, Length, Present, Same, TypeIs
from graphlift_sources import Local, Probe
from guard_reference import expected_result
from guard_worlds import World
from source_cases import Base, having

X, Y = Local(0, "x"), Local(1, "y")


class Meddler:
    """A key that equals any other of its kind, and runs its action when it is compared."""

    def __init__(self):
        self.action = None

    def __hash__(self):
        return 7

    def __eq__(self, other):
        for key in (self, other):
            if type(key) is Meddler and key.action:
                action, key.action = key.action, None
                action()
        return type(other) is Meddler


def refill(table):
    table.clear()
    table.update({str(index): [index] for index in range(200)})


@pytest.mark.parametrize("calls_before", [0, 8])
@pytest.mark.parametrize("action", [lambda table: table.clear(), refill, lambda table: table.pop("a")])
@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_a_dict_that_is_changed_by_comparing_its_keys(kind, action, calls_before):
    key = Meddler()
    table = kind({Meddler(): [0], "a": [1], "b": [2]})
    check = Check([KeyOrder(X, [key, "a", "b"])], [X.value_at(1).item(0), X.key_at(2), X.entry(key)])
    for _ in range(calls_before):
        assert check([table]) == (1, "b", [0])
    key.action = lambda: action(table)
    assert check([table]) is None
    assert key.action is None


def test_a_set_that_is_changed_by_comparing_its_members():
    key, members = Meddler(), {Meddler(), 100, 101, 102}
    check = Check(
        [KeyOrder(X, [key if type(member) is Meddler else member for member in members])], [X.key_at(3)]
    )
    assert check([members]) is not None
    key.action = members.clear
    assert check([members]) is None


@pytest.mark.parametrize("calls_before", [0, 8])
def test_objects_that_lose_their_last_reference_during_a_check_outlive_it(calls_before):
    key = Meddler()
    values = [having(Base(), key=Meddler(), inner=having(Base(), items=[[5.5 + calls_before]]))]
    items = X.attribute("inner").attribute("items")
    check = Check([Equals(X.attribute("key"), key), TypeIs(X, Base), Length(items, 1)], [items.item(0)])
    for _ in range(calls_before):
        check(values)
    key.action = values.clear
    assert check(values) == ([5.5 + calls_before],)
    assert values == []


@pytest.mark.parametrize("seed", range(15))
def test_random_changes_in_the_middle_of_a_check(seed):
    world, armed = World(Random(seed)), []

    def meddle(value):
        while armed:
            armed.pop()()

    for _ in range(4):
        plain = world.check()
        hooks = [Present(source.query(meddle)) for source, _ in world.random.choices(world.walk()[0], k=2)]
        check = Check([*plain.guards, *hooks], plain.reads)
        for _ in range(world.random.choice([0, 6])):
            check(world.values)
        armed += [world.change] * 5
        check(world.values)
        assert not armed
        # Whatever that call said, the next must be right.
        assert (check(world.values) is None) == (
            expected_result(check.guards, check.reads, world.values) is None
        )


def test_a_check_can_be_entered_again_from_inside_itself():
    inner = []

    def again(value):
        if value == [1]:
            inner.extend([check([[2], 0]), check([[2, 2], 0]), check([[3]] * 2)])

    check = Check([Length(X, 1), Present(X.query(again)), Distinct([X, Y])], [X.item(0)])
    assert [check([[1], 0]) for _ in range(3)] == [(1,)] * 3
    assert inner == [(2,), None, None] * 3


def test_a_finaliser_that_runs_as_the_check_lets_go_may_call_it():
    class Last:
        def __del__(self):
            seen.append(check([[0], "inner"]))

    seen = []
    check = Check([Present(X.item(0)), Present(X.query(list.clear))], [Y])
    assert check([[Last()], "outer"]) == ("outer",)
    assert seen == [("inner",)]


def test_the_collector_may_run_inside_a_check_that_only_the_call_holds():
    dispatcher = Dispatcher(lambda values: "miss")
    probe = Probe(lambda: (dispatcher.clear(), gc.collect(0)))
    dispatcher.add(Check([Present(probe), Equals(X, (1.5, "a"))], [X]), lambda x: x)
    assert dispatcher([(1.5, "a")]) == "miss"


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_an_interruption_is_no_mere_failure_and_leaves_the_check_usable(error):
    def read(value):
        if value:
            raise error

    check = Check([Present(X.query(read))], [X])
    with pytest.raises(error):
        check([1])
    assert check([0]) == (0,)


def in_threads(*workers):
    errors, interval = [], sys.getswitchinterval()

    def run(worker):
        try:
            worker()
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=run, args=(worker,)) for worker in workers]
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert errors == []


class Turnstile:
    """Holds a thread inside a check until another is inside too."""

    def __init__(self):
        self.barrier = threading.Barrier(2, timeout=60)

    def __call__(self, value):
        self.barrier.wait()


def test_two_threads_inside_one_check_each_get_their_own_answer():
    own = X.attribute("own")
    guards = [Present(X.query(Turnstile())), Same(own, Y), Is(X.attribute("none"), None), Distinct([X, Y])]
    check = Check(guards, [own.item(0)])

    def worker():
        model = having(Base(), own=[object()], none=None)
        for turn in range(100):
            expected = (model.own[0],) if turn % 7 else None
            assert check([model, model.own if expected else []]) == expected

    in_threads(worker, worker)


def test_each_thread_sees_its_own_thread_local():
    state, source = threading.local(), X.attribute("a")
    check = Check([TypeIs(X, threading.local), TypeIs(source, int), Length(X.instance_dict(), 1)], [source])

    def worker(number):
        state.a = number
        assert {check([state]) for _ in range(20)} == {(number,)}

    worker(0)
    in_threads(lambda: worker(1), lambda: worker(2))


def test_a_dispatcher_under_threads_that_call_add_and_remove():
    dispatcher = Dispatcher(lambda values: None)
    slow = X.query(lambda x: sum(x for _ in range(20)) // 20)

    def worker(number):
        for _ in range(150):
            check = Check([Equals(slow, number)], [X])
            dispatcher.add(check, lambda x: (number, x))
            assert [dispatcher((number,)) for _ in range(3)] == [(number, number)] * 3
            assert dispatcher.hits(check) == 3
            dispatcher.remove(check)
            assert dispatcher((number,)) is None

    in_threads(*(lambda number=number: worker(number) for number in range(4)))
    assert len(dispatcher) == 0
