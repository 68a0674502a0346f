"""Generated programs with tensor operations behave under graphlift as they do eagerly."""

from hypothesis import given

from fuzzing import properties
from fuzzing.strategies import assert_holds, programs, seeded


@seeded(max_examples=50)
@given(programs(uses_torch=True))
def test_a_program_does_what_it_does_eagerly(program):
    assert_holds(properties.same_as_cpython, program, properties.capture_tensors)


@seeded(max_examples=30)
@given(programs(uses_torch=True))
def test_a_change_between_calls_is_noticed(program):
    assert_holds(properties.same_after_a_change, program, properties.capture_tensors)
