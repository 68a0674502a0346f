"""What a resumed frame looks like from outside. `test_programs` checks what it computes."""

import inspect
import sys
import traceback
import types
import warnings
import weakref

import pytest

from graphlift_interpreter.bytecode import Op, call_site, decode, resume, resume_generator
from graphlift_variables.polyfills.primitives import UNBOUND


class Value:
    pass


def state(function, op, *, offset=0, **values):
    """The first arguments of `resume`, at the function's first `op`."""
    program = decode(function.__code__)
    pc = [instruction.op for instruction in program.instructions].index(op) + offset
    return program, pc, function.__globals__, [values.get(name, UNBOUND) for name in program.slot_names]


def test_the_frame_is_the_users():
    def function(a, /, b, *rest, c, **more):
        shared = None
        frame = sys._getframe()
        return frame.f_code, frame.f_lineno, frame.f_globals, dict(frame.f_locals), lambda: shared

    cell = types.CellType("contents")
    code, line, scope, names, read = resume(*state(function, Op.LOAD_GLOBAL, a=1, c=2, shared=cell), [])
    original = function.__code__
    assert (code.co_filename, code.co_qualname) == (original.co_filename, original.co_qualname)
    assert line == original.co_firstlineno + 3 and scope is globals()
    assert names == {"a": 1, "c": 2, "shared": "contents", "frame": names["frame"]}
    assert read.__closure__[0] is cell


def test_only_the_native_frame_keeps_the_values():
    def function(local, references):
        print(end="")
        del local
        return [reference() for reference in references]

    program, pc, scope, slots = state(function, Op.POP, local=Value())
    stack = [Value()]
    slots[1] = [weakref.ref(slots[0]), weakref.ref(stack[0])]
    assert resume(program, pc, scope, slots, stack) == [None, None]
    assert slots == stack == []


def test_an_error_keeps_its_context_and_gains_the_users_line():
    def function():
        print()

    error, context = KeyError(), ValueError()
    error.__context__ = context
    try:
        raise OSError
    except OSError:
        with pytest.raises(KeyError):
            resume(*state(function, Op.CALL), [print], error)
    assert error.__context__ is context
    last = traceback.extract_tb(error.__traceback__)[-1]
    assert (last.name, last.line) == ("function", "print()")


def test_an_error_in_the_middle_of_an_expansion_has_one_entry():
    def function(items):
        items[0] = 1

    with pytest.raises(IndexError) as caught:
        resume(*state(function, Op.APPLY), [[], 0, 1])
    entries = [(entry.name, entry.line) for entry in traceback.extract_tb(caught.tb)]
    assert entries[-1] == ("function", "items[0] = 1") and entries[-2][0] == "resume"


def counting(log):
    log.append("started")
    try:
        yield 1
    finally:
        log.append(sys.exception())


@pytest.mark.parametrize(
    ("name", "op", "offset", "expected", "rest"),
    [
        ("fresh", Op.LOAD_LOCAL, 0, inspect.GEN_CREATED, [1]),
        ("running", Op.LOAD_LOCAL, 0, inspect.GEN_CREATED, [1]),
        ("suspended", Op.YIELD, 1, inspect.GEN_SUSPENDED, []),
        ("finished", Op.RETURN, 0, inspect.GEN_CLOSED, []),
    ],
)
def test_making_a_generator_runs_nothing(name, op, offset, expected, rest):
    log = []
    generator = resume_generator(*state(counting, op, offset=offset, log=log), [], name)
    assert (generator.__name__, generator.__qualname__) == ("counting", "counting")
    assert inspect.getgeneratorstate(generator) == expected and log == []
    assert inspect.getgeneratorlocals(generator) == ({} if name == "finished" else {"log": log})
    assert list(generator) == rest


def test_a_generator_keeps_its_handled_exception_to_itself():
    log, handled = [], KeyError()
    generator = resume_generator(
        *state(counting, Op.YIELD, offset=1, log=log), [], "suspended", handled=handled
    )
    assert sys.exception() is None
    assert list(generator) == [] and log == [handled]


def test_a_suspended_yield_from_names_its_delegate():
    def outer(inner):
        yield from inner

    inner = iter([1, 2])
    generator = resume_generator(*state(outer, Op.YIELD, offset=1), [inner], "suspended")
    assert generator.gi_yieldfrom is inner and list(generator) == [1, 2]


def test_a_wrong_generator_state_is_refused():
    with pytest.raises(ValueError, match="no YIELD precedes"):
        resume_generator(*state(counting, Op.CALL), [], "suspended")
    with pytest.raises(ValueError, match="'paused' is not the state"):
        resume_generator(*state(counting, Op.CALL), [], "paused")


@pytest.mark.parametrize("offset", [-1, 0, 1, 5000])
def test_a_call_site_is_the_users_line(offset):
    code = counting.__code__
    line = code.co_firstlineno + offset
    assert call_site(code, line) is call_site(code, line)
    stub = types.FunctionType(call_site(code, line), globals())
    with warnings.catch_warnings(record=True, action="always") as caught:
        stub(warnings.warn, ("careful",), {"category": FutureWarning})
    assert [(each.filename, each.lineno, each.category) for each in caught] == [
        (__file__, line, FutureWarning)
    ]
    with pytest.raises(ValueError) as raised:
        stub(int, ("x",), {})
    last = traceback.extract_tb(raised.tb)[-1]
    assert (last.name, last.lineno, last.colno) == ("counting", line, None)
