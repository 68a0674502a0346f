"""The decoder and `resume` against CPython, on the shared corpus."""

import sys

import pytest

from evaluator import Evaluator
from graphlift_interpreter.bytecode import Op
from programs import PROGRAMS, attempt

each_program = pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
each_extent = pytest.mark.parametrize(
    "repeats", [pytest.param(False, id="first-visits"), pytest.param(True, id="all", marks=pytest.mark.slow)]
)


def steps_of(program, repeats):
    evaluator = Evaluator()
    evaluator.run(program)
    return range(1, evaluator.steps + 1) if repeats else evaluator.first_visits.values()


@each_program
def test_the_neutral_instructions_mean_what_the_bytecode_does(program):
    assert Evaluator().run(program) == program()


@each_extent
@each_program
def test_cpython_can_take_over_at_any_step(program, repeats):
    expected = program()
    for step in steps_of(program, repeats):
        assert Evaluator(hand_over_at=step).run(program) == expected, step
        assert sys.exception() is None


def test_the_corpus_uses_every_op():
    evaluator = Evaluator()
    for program in PROGRAMS:
        evaluator.run(program)
    never_run = {Op.UNSUPPORTED} if sys.version_info >= (3, 12) else {Op.UNSUPPORTED, Op.SAVE_LOCAL}
    assert set(Op) - evaluator.ops == never_run


UNWINDING = {
    "comprehension_that_raises",
    "generator_throw_and_close",
    "nested_finally",
    "nested_handlers",
    "with_statements",
    "yield_from_delegates_throw_and_close",
}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("program", [each for each in PROGRAMS if each.__name__ in UNWINDING])
@each_extent
def test_an_error_handed_over_at_any_step_reaches_the_same_handler(program, repeats):
    for step in steps_of(program, repeats):
        expected = attempt(Evaluator(raise_at=step).run, program)
        assert attempt(Evaluator(raise_at=step, hand_over_at=step).run, program) == expected, step


NEWER_SYNTAX = {
    "type parameters": """
def program():
    bound = int
    def first[T: bound, *Ts, **P](items: list[T], default=0) -> T:
        return items[0]
    class Box[T](dict):
        label = T.__name__
        def size(self):
            return super().__len__()
    type Pair[T] = tuple[T, bound]
    return first([1]), first.__type_params__[0].__bound__, Box.label, Box(a=1).size(), repr(Pair.__value__)
""",
    "template strings": """
def program():
    width = 3
    template = t"a{width!r:>{width}}b"
    return template.strings, template.values, [t"{n}".values for n in range(2)]
""",
    "conditional annotations": """
def program():
    class Body:
        kept: int
        if len(""):
            dropped: str
    return Body.__annotations__
""",
}


@pytest.mark.parametrize("name", NEWER_SYNTAX)
def test_syntax_that_differs_between_versions(name):
    scope = {"__name__": __name__}
    try:
        exec(NEWER_SYNTAX[name], scope)
    except SyntaxError:
        pytest.skip(f"this Python has no {name}")
    program = scope["program"]
    for step in (None, *steps_of(program, repeats=False)):
        assert Evaluator(hand_over_at=step).run(program) == program(), step
