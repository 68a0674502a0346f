"""Exceptions, context managers, generators and the iterators of the standard library."""

import contextlib
import functools
import gc
import itertools
import operator
import sys
import traceback
import weakref

import pytest

from exactness import attempt, exact, scenario
from graphlift_interpreter import Capturer, disable, graph_break


@exact(lambda: [[]])
def test_exceptions_are_chained(log):
    def fail(cause):
        try:
            {}["key"]
        except KeyError:
            raise ValueError(sys.exception()) from cause
        finally:
            log.append(sys.exception())

    return attempt(fail, None), attempt(fail, OSError(1)), attempt(fail, 1), sys.exception()


@scenario(captures=1)
def test_writes_before_an_escaping_exception_happen_once(wrap):
    def fail(log):
        log.append(1)
        raise KeyError(log)

    fail = wrap(fail)
    return attempt(fail, []), attempt(fail, [])


@contextlib.contextmanager
def logging(log):
    try:
        yield log.append("enter")
    except KeyError as error:
        log.append(error)
    finally:
        log.append("exit")


@exact(lambda: [[]])
def test_context_managers(log):
    with logging(log), contextlib.ExitStack() as stack:
        stack.callback(log.append, "callback")
        with contextlib.suppress(IndexError):
            log[9]
        raise KeyError(1)


def echoing(log):
    try:
        while True:
            log.append((yield len(log)))
    except KeyError:
        return "done"
    finally:
        log.append("finally")


def delegating(log):
    yield (yield from echoing(log))


@exact(lambda: [[]])
def test_generators(log):
    first, second = delegating(log), delegating(log)
    results = [next(first), first.send("a"), first.throw(KeyError), next(second), second.close()]
    return results, attempt(next, second), attempt(echoing(log).send, 1), list(first)


@exact(lambda: [[]])
def test_generators_that_escape(log):
    started = delegating(log)
    next(started)
    return started, delegating(log), (item for item in range(3))


@exact(lambda: [[3, 1, 2]])
def test_iterators_that_escape(items):
    made = [
        iter(items),
        reversed(items),
        zip(items, "ab"),
        map(abs, items),
        enumerate(items),
        iter({1: 2, 3: 4}),
    ]
    return [next(each) for each in made], made


@exact(lambda: [[3, 1, 2]])
def test_itertools_functools_and_operator(items):
    groups = [(key, list(group)) for key, group in itertools.groupby(items, lambda item: item % 2)]
    pairs = list(itertools.islice(itertools.product(items, itertools.chain("a", "b")), 1, None, 2))
    return groups, pairs, functools.reduce(operator.sub, items), sorted(pairs, key=operator.itemgetter(0))


class Token:
    pass


@pytest.mark.parametrize("how", ["traced", "at a break", "escaping"])
def test_an_exception_that_has_been_handled_keeps_nothing_alive(how):
    def fail(token):
        raise KeyError(token)

    def run(token):
        try:
            (disable(fail) if how == "at a break" else fail)(token)
        except KeyError:
            if how == "escaping":
                raise
            graph_break()

    compiled = Capturer().compile(run)
    attempt(compiled, Token())
    reference = weakref.ref(token := Token())
    gc.disable()
    try:
        attempt(compiled, token)
        del token
        assert reference() is None
    finally:
        gc.enable()


@exact(breaks=None)
def test_a_traceback_names_the_lines():
    def fail():
        return 1 / 0

    error = attempt(fail)
    return [(entry.name, entry.lineno, entry.line) for entry in traceback.extract_tb(error.__traceback__)]


@exact(lambda: [[]], breaks=None)
def test_an_error_at_a_break_drops_a_generator_whose_clean_up_breaks(log):
    def items():
        try:
            yield 1
        finally:
            log.append(len(bytearray(2)))

    def consume():
        for _ in items():
            bytearray(-1)

    try:
        consume()
    except ValueError:
        log.append("handled")


@exact(lambda: [[]])
def test_closing_a_generator_chains_the_error_that_is_being_handled(log):
    def items():
        try:
            yield 1
        finally:
            log.append(sys.exception().__context__)

    running = items()
    next(running)
    try:
        raise KeyError("outer")
    except KeyError:
        running.close()
