import gc
import weakref

import pytest

from graphlift_guards import Check, Dispatcher, Equals, Present
from graphlift_sources import Local, Probe

X, Y = Local(0, "x"), Local(1, "y")


def missed(values):
    return "miss", values


def case(dispatcher, number):
    check = Check([Equals(X, number)], [Y])
    dispatcher.add(check, lambda y: (number, y))
    return check


def test_the_passing_check_runs_on_its_reads_and_all_else_misses():
    dispatcher = Dispatcher(missed)
    values = (1, "y")
    assert dispatcher(values)[1] is values
    one, two = case(dispatcher, 1), case(dispatcher, 2)
    assert [dispatcher((x, "y")) for x in (1, 2, 1, 3)] == [(1, "y"), (2, "y"), (1, "y"), ("miss", (3, "y"))]
    assert (len(dispatcher), dispatcher.hits(one), dispatcher.hits(two)) == (2, 2, 1)


def test_the_latest_hit_is_tried_first():
    dispatcher = Dispatcher(missed)
    one, two, three = (case(dispatcher, number) for number in (1, 2, 3))
    assert dispatcher.checks == (three, two, one)
    dispatcher((1, None))
    assert dispatcher.checks == (one, three, two)
    dispatcher.add(Check([]), lambda: "anything")
    assert dispatcher((1, None)) == "anything"


def test_a_miss_tries_each_check_once():
    dispatcher, tried = Dispatcher(missed), []
    for number in range(3):
        dispatcher.add(Check([Equals(Probe(tried.append, number), "never")]), print)
    assert dispatcher(()) == ("miss", ())
    assert tried == [2, 1, 0]


def test_remove_and_clear():
    dispatcher = Dispatcher(missed)
    one, _ = case(dispatcher, 1), case(dispatcher, 2)
    dispatcher.remove(one)
    assert [dispatcher((x, 0))[0] for x in (1, 2)] == ["miss", 2]
    dispatcher.clear()
    assert (len(dispatcher), dispatcher((2, 0))[0]) == (0, "miss")


def test_a_check_that_is_removed_while_it_runs_is_not_taken():
    dispatcher = Dispatcher(missed)
    case(dispatcher, 1)
    dispatcher.add(Check([Present(Probe(dispatcher.clear))]), print)
    assert dispatcher((1, 0)) == ("miss", (1, 0))


def test_a_check_that_adds_and_reenters_leaves_the_others_in_reach():
    dispatcher, inner = Dispatcher(missed), []

    def meddle():
        if len(dispatcher) == 2:
            for number in range(10, 50):
                case(dispatcher, number)
            inner.append(dispatcher((10, "inner")))

    case(dispatcher, 1)
    dispatcher.add(Check([Equals(Probe(meddle), "never")]), print)
    assert dispatcher((1, "outer")) == (1, "outer")
    assert inner == [(10, "inner")]


def test_code_may_remove_itself():
    dispatcher = Dispatcher(missed)
    dispatcher.add(Check([], [X]), lambda x: (dispatcher.clear(), x))
    assert dispatcher((5,)) == (None, 5)


def test_errors_pass_through():
    dispatcher = Dispatcher(lambda values: values[5])
    with pytest.raises(IndexError):
        dispatcher(())
    dispatcher.add(Check([], [X]), lambda x: 1 / x)
    with pytest.raises(ZeroDivisionError):
        dispatcher((0,))


def test_native_recursion_is_bounded():
    dispatcher = Dispatcher(missed)
    dispatcher.miss = dispatcher
    with pytest.raises(RecursionError):
        dispatcher(())


def test_a_cycle_through_its_code_is_collected():
    class Point:
        def __init__(self):
            self.dispatcher = Dispatcher(self.run)
            self.dispatcher.add(Check([]), self.run)

        def run(self): ...

    watched = weakref.ref(Point())
    gc.collect()
    assert watched() is None


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda d, c: Dispatcher(3), TypeError, "miss must be callable, not int"),
        (lambda d, c: d.add(print, print), TypeError, "expected a Check"),
        (lambda d, c: d.add(Check([]), None), TypeError, "run must be callable"),
        (lambda d, c: d.add(c, print), ValueError, "already has this check"),
        (lambda d, c: d.remove(Check([])), ValueError, "does not have this check"),
        (lambda d, c: d.hits(Check([])), ValueError, "does not have this check"),
        (lambda d, c: d(1, 2), TypeError, "takes one argument"),
        (lambda d, c: d({}), TypeError, "list or tuple of values, not dict"),
        (lambda d, c: (delattr(d, "miss"), d(())), AttributeError, "miss"),
    ],
)
def test_bad_input_is_named(misuse, error, words):
    dispatcher = Dispatcher(missed)
    with pytest.raises(error, match=words):
        misuse(dispatcher, case(dispatcher, 1))
