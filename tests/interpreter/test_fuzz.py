"""Generated programs behave under capture as they do in CPython. tests/fuzz/run.py runs many more."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzzing import properties
from fuzzing.shrinking import shrink
from fuzzing.strategies import assert_holds, programs, seeded
from fuzzing.writer import Program, Writer


@seeded(max_examples=60)
@given(programs())
def test_a_program_does_what_it_does_in_cpython(program):
    assert_holds(properties.same_as_cpython, program)


@seeded(max_examples=40)
@given(programs())
def test_a_change_between_calls_is_noticed(program):
    assert_holds(properties.same_after_a_change, program)


@seeded(max_examples=60)
@given(programs(), st.integers(1, 300))
def test_a_break_anywhere_changes_nothing(program, instruction):
    assert_holds(properties.same_with_a_break, program, instruction)


def test_a_seed_always_gives_the_same_program():
    first, second, other = (Writer(random.Random(seed).randrange).program() for seed in (1, 1, 2))
    assert first == second != other


APPENDS = Program("""
def fresh():
    return [[1]]
def change(l0):
    l0.append(2)
    return [l0]
def main(l0):
    unused = 1 + 2
    print(len(l0))
    try:
        raise KeyError(1)
    except KeyError:
        raise ValueError(l0, [l0])
""")


def _copies_arguments(main):
    return lambda items: main(list(items))


def _prints_twice(main):
    return lambda items: print() or main(items)


def _drops_the_context(main):
    def call(items):
        try:
            main(items)
        except ValueError as error:
            error.__context__ = None
            raise

    return call


@pytest.mark.parametrize("fault", [_copies_arguments, _prints_twice, _drops_the_context])
def test_a_faulty_capturer_is_caught_and_the_program_shrinks(fault):
    def fails(program):
        return properties.same_as_cpython(program, lambda main: (fault(main), list)).difference is not None

    assert fails(APPENDS)
    assert "1 + 2" not in shrink(APPENDS, fails).source
