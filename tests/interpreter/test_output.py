"""`print`, `logging` and `warnings.warn` run after the graph as they would have in place, or else break."""

import contextlib
import functools
import io
import logging
import sys
import warnings

import pytest

from exactness import assert_exact, attempt, exact, scenario
from graphlift_interpreter import Capturer, GraphBreakError, graph_break


class Keep(logging.Handler):
    def __init__(self):
        super().__init__()
        self.seen = []

    def emit(self, record):
        place = record.pathname, record.funcName, record.lineno
        self.seen.append((record.levelname, record.getMessage(), *place, getattr(record, "tag", None)))


class Sink:
    def __init__(self):
        self.parts = []

    def write(self, text):
        self.parts.append(text)


class Counted:
    def __init__(self):
        self.shown = 0

    def __repr__(self):
        self.shown += 1
        return f"shown {self.shown} times"


def new_logger(level=logging.DEBUG):
    logger, handler = logging.Logger("output", level), Keep()
    logger.addHandler(handler)
    return logger, handler


@contextlib.contextmanager
def recording(action="always"):
    seen = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter(action)
        yield seen
    seen += [(str(each.message), each.category.__name__, each.filename, each.lineno) for each in caught]


@exact(lambda: ([1, "a"], {"k": (2.5, [None])}))
def test_print_shows_containers_as_they_were(items, table):
    made = {1, 2}
    print(items, table, made, int, ValueError("why"))
    items.append(made.pop())
    table["k"][1].clear()
    print(items, table, made, sep=" | ", end="!\n", flush=True)
    print()


@exact(*[lambda n=n: (n, f"name {n}") for n in range(6)], captures=1)
def test_printing_a_value_does_not_guard_it(number, name):
    print(number, name)


@exact(*[lambda n=n: (n + 0.5,) for n in range(6)], captures=2)
def test_text_made_of_a_changing_number(loss):
    print(f"loss {loss:.2f}", loss * 2)


@exact()
def test_output_comes_before_a_later_exception():
    def inner():
        print("before")
        raise KeyError(1)

    return attempt(inner)


def test_both_streams_and_an_open_file(capsys):
    def speak(file):
        print("out")
        print("err", file=sys.stderr)
        print("kept", file=file)

    compiled, file = Capturer(fullgraph=True).compile(speak), io.StringIO()
    compiled(file)
    compiled(file)
    assert (*capsys.readouterr(), file.getvalue()) == ("out\n" * 2, "err\n" * 2, "kept\n" * 2)


def test_a_stream_that_is_redirected_between_calls_is_followed():
    compiled = Capturer(fullgraph=True).compile(lambda: print("hello"))
    for sink in (Sink(), Sink()):
        with contextlib.redirect_stdout(sink):
            compiled()
        assert sink.parts == ["hello", "\n"]
    assert compiled.__graphlift__.history.captures == 1


@scenario(breaks=1)
def test_a_history_that_is_printed_stops_being_traced_again(wrap):
    @wrap
    def note(history):
        history.append(1)
        print(history)

    history = []
    for _ in range(40):
        note(history)
    assert not hasattr(note, "__graphlift__") or note.__graphlift__.history.captures <= 3


@exact(lambda: (Counted(),), breaks=1)
def test_a_repr_of_the_users_own_breaks(counted):
    print([counted])
    return counted.shown


@exact(breaks=1)
def test_a_container_that_holds_itself_breaks():
    items = []
    items.append(items)
    print(items)


@exact(lambda: (Sink(),), breaks=1)
def test_a_file_of_the_users_own_breaks(sink):
    print("a", file=sink)
    return len(sink.parts)


@exact(lambda: (Sink(),), breaks=None)
def test_a_stream_redirected_inside_the_call_is_up_to_date(sink):
    with contextlib.redirect_stdout(sink):
        print("a")
        first = len(sink.parts)
        print("b")
        return first, len(sink.parts)


@exact(breaks=None)
def test_bad_arguments_raise_in_place():
    logger, _ = new_logger()
    return [
        attempt(lambda: print(1, sep=3)),
        attempt(lambda: print(1, colour="red")),
        attempt(lambda: print(1, file=3)),
        attempt(lambda: logger.log("INFO", "text")),
        attempt(lambda: logger.info()),
        attempt(lambda: logger.info("text", extra={"name": 1})),
        attempt(lambda: warnings.warn("text", int)),
    ]


def test_fullgraph_names_what_cannot_be_put_off():
    with pytest.raises(GraphBreakError, match="a Counted is shown"):
        Capturer(fullgraph=True).compile(lambda value: print(value))(Counted())


@scenario(captures=1)
def test_records_keep_their_place_and_follow_level_and_filters(wrap):
    logger, handler = new_logger(logging.WARNING)

    def helper(items):
        logger.info("here %s", items)
        logger.warning("caller", stacklevel=2)
        logger.error("caller of the compiled function", stacklevel=3)

    @wrap
    def work():
        items = ["start"]
        helper(items)
        items.append("end")
        logger.log(logging.CRITICAL, "%(items)s", {"items": items}, extra={"tag": 7})
        items.clear()

    work()
    logger.setLevel(logging.INFO)
    logger._cache.clear()  # Only loggers from `getLogger` have theirs cleared for them.
    work()
    logger.addFilter(lambda record: record.levelno > logging.WARNING)
    work()
    assert len(handler.seen) == 9
    return handler.seen


@scenario(breaks=0)
def test_adapters_and_the_root_logger(wrap):
    logger, handler = new_logger()
    adapter = logging.LoggerAdapter(logger, {"tag": "adapted"})

    @wrap
    def work():
        adapter.warning("by adapter")
        logging.error("by %s", "module")

    logging.root.addHandler(handler)
    try:
        work()
        work()
    finally:
        logging.root.removeHandler(handler)
    return handler.seen


@scenario(breaks=1)
def test_a_record_with_a_traceback_breaks(wrap):
    logger, _ = new_logger()
    errors = []
    logger.addFilter(lambda record: errors.append(record.exc_info[1]))

    @wrap
    def work():
        try:
            raise KeyError("missing")
        except KeyError:
            logger.exception("failed")

    work()
    return errors


@pytest.mark.parametrize("breaks_between", [False, True])
def test_a_handler_added_inside_the_call_is_up_to_date(breaks_between):
    logger = logging.getLogger("graphlift_tests.output")

    def work(handler):
        logger.addHandler(handler)
        if breaks_between:
            graph_break()
        logger.error("seen")
        count = len(handler.seen)
        logger.removeHandler(handler)
        return count

    assert_exact(lambda wrap: wrap(work)(Keep()), breaks=None)


@scenario(captures=1)
def test_a_cached_logging_function_really_runs_and_in_order(wrap):
    class Library(logging.Logger):
        @functools.cache
        def warning_once(self, *args, **kwargs):
            self.warning(*args, **kwargs)

    logger, handler = Library("library"), Keep()
    logger.addHandler(handler)

    @wrap
    def work():
        logger.error("first")
        logger.warning_once("once %d", 1)
        logger.error("last")

    work()
    work()
    logger.warning_once("once %d", 1)
    hits = Library.warning_once.cache_info().hits
    Library.warning_once.cache_clear()
    work()
    return handler.seen, hits


@scenario(breaks=1)
def test_a_cached_function_with_other_effects_is_not_put_off(wrap):
    calls = []

    @functools.cache
    def note(text):
        print(text)
        calls.append(text)

    @wrap
    def work():
        note("a")
        return len(calls)

    return work(), work()


@pytest.mark.parametrize("action", ["always", "default", "once", "ignore"])
@pytest.mark.parametrize("stacklevel", [1, 2, 3, 4])
def test_warnings_keep_their_place(action, stacklevel):
    def helper():
        warnings.warn(f"old {action} {stacklevel}", FutureWarning, stacklevel)
        warnings.warn(message=DeprecationWarning("made"), stacklevel=stacklevel)

    def run(wrap):
        work = wrap(lambda: helper())
        with recording(action) as seen:
            for _ in range(3):
                (lambda: work())()
        warnings.onceregistry.clear()
        return seen

    assert_exact(run, captures=1)


@scenario(breaks=1)
def test_stacklevel_reaches_the_caller_after_a_break(wrap):
    @wrap
    def work():
        graph_break()
        warnings.warn("late", stacklevel=2)

    with recording() as seen:
        work()
        work()
    return seen


@pytest.mark.parametrize("fullgraph", [False, True])
def test_an_error_filter_raises_in_place(fullgraph):
    def work(steps):
        steps.append("before")
        try:
            warnings.warn("old")
            steps.append("after")
        except UserWarning:
            steps.append("caught")

    compiled = Capturer(fullgraph=fullgraph, strict=True).compile(work)
    for action in ("always", "error", "ignore", "error"):
        steps = []
        with recording(action) as seen:
            compiled(steps)
        assert steps == ["before", "caught" if action == "error" else "after"]
        assert len(seen) == (action == "always")


@exact(breaks=None)
def test_warnings_recorded_inside_the_call_are_up_to_date():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.warn("one")
        first = len(caught)
        warnings.warn("two")
        return first, len(caught)
