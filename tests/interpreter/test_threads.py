"""Locks and thread-locals."""

import functools
import threading
import time

from exactness import attempt, scenario
from graphlift_interpreter import Capturer, history_of


def in_a_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(attempt(function)), daemon=True)
    thread.start()
    thread.join(60)
    return results


@scenario(captures=2)
def test_a_thread_local_belongs_to_the_calling_thread(wrap):
    local = threading.local()

    @wrap
    def enter(name):
        previous = getattr(local, "name", None)
        local.name = name
        return previous

    return enter("a"), enter("b"), in_a_thread(lambda: enter("c")), local.name


@scenario(captures=1)
def test_cached_properties_that_use_each_other(wrap):
    class Config:
        @functools.cached_property
        def width(self):
            return 4 * self.heads

        @functools.cached_property
        def heads(self):
            return 2

    read = wrap(lambda config: (config.width, vars(config)))
    return read(Config()), read(Config())


def test_locks_that_are_taken_in_turn_are_never_waited_for_together():
    first, second, log = threading.Lock(), threading.Lock(), []

    def work(entries):
        with first:
            entries.append("first")
        with second:
            entries.append("second")

    compiled = Capturer(fullgraph=True).compile(work)
    compiled(log)
    assert log == ["first", "second"] and not first.locked() and not second.locked()

    # Plain Python gets past `first`, and lets it go, while `second` is held elsewhere.
    with second:
        thread = threading.Thread(target=compiled, args=(log,), daemon=True)
        thread.start()
        for _ in range(60_000):
            if len(log) == 3:
                break
            time.sleep(0.001)
        assert log[2:] == ["first"] and first.acquire(timeout=60)
        first.release()
    thread.join(60)
    assert log[2:] == ["first", "second"] and history_of(compiled).captures == 1
