"""Compare captured Python with plain Python, and state how many breaks and captures that may take."""

from graphlift_interpreter import Capturer, history_of
from snapshots import first_difference, observe


def assert_exact(scenario, *, breaks=0, captures=None, break_at=None):
    """`scenario(wrap)` builds its own state, and calls what `wrap` makes of its functions.

    It runs once with plain functions and once with compiled ones. A count of None is not checked.
    """
    histories = []

    def capture(function):
        compiled = Capturer(strict=True, break_at=break_at).compile(function)
        histories.append(history_of(compiled))
        return compiled

    expected = observe(lambda: scenario(lambda function: function), ())
    assert expected["outcome"][1] == "'returned'", (
        f"the scenario fails in plain Python: {expected['outcome']}"
    )
    difference = first_difference(expected, observe(lambda: scenario(capture), ()))
    assert difference is None, difference
    found = [f"line {each.line}: {each.detail}" for history in histories for each in history.breaks]
    assert breaks is None or len(found) == breaks, found
    made = sum(history.captures for history in histories)
    assert captures is None or made == captures, f"{made} captures"


def exact(*makers, breaks=0, captures=None):
    """Make a test of a function. Each maker gives the arguments of one call; a lone one is used twice.

    The function must not raise: it wraps what may in `attempt`. By default, equal calls share one capture.
    """
    if len(makers) <= 1:
        makers = (*makers, *makers) or (tuple, tuple)
        captures = 1 if captures is None and breaks == 0 else captures

    def decorate(function):
        def scenario(wrap):
            call = wrap(function)
            return [(arguments := make(), call(*arguments)) for make in makers]

        def test():
            assert_exact(scenario, breaks=breaks, captures=captures)

        return test

    return decorate


def scenario(*, breaks=0, captures=None):
    """Make a test of a scenario, as `assert_exact` takes it."""
    return lambda function: lambda: assert_exact(function, breaks=breaks, captures=captures)


def attempt(function, *args, **keywords):
    """The result, or the exception."""
    try:
        return function(*args, **keywords)
    except Exception as error:
        return error
