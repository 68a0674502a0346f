"""A break forced at an instruction changes nothing. It tries points, polyfills, rebuilding and replay at once."""

import pytest
from exactness import assert_exact
from programs import PROGRAMS

from graphlift_interpreter.machine import Machine

_QUICK_SAMPLE = 40


def count_instructions(program, monkeypatch):
    machines = []
    run = Machine.run
    with monkeypatch.context() as patch:
        patch.setattr(Machine, "run", lambda self: machines.append(self) or run(self))
        assert_exact(lambda wrap: wrap(program)(), breaks=None)
    return machines[0].steps


@pytest.mark.parametrize("everywhere", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["some", "all"])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_a_forced_break_changes_nothing(program, everywhere, monkeypatch):
    count = count_instructions(program, monkeypatch)
    assert count > 2
    for instruction in range(1, count + 1, 1 if everywhere else count // _QUICK_SAMPLE + 1):
        print("break at", instruction)
        assert_exact(lambda wrap: wrap(program)(), breaks=None, break_at=instruction)
