"""A break forced at an instruction changes nothing. It tries points, polyfills, rebuilding and replay."""

import pytest

from exactness import assert_exact
from graphlift_interpreter.tracing.machine import Machine
from programs import PROGRAMS

_QUICK_SAMPLE = 40


def count_instructions(program, monkeypatch):
    counts = []
    release = Machine.release
    with monkeypatch.context() as patch:
        patch.setattr(Machine, "release", lambda self: counts.append(self.steps) or release(self))
        assert_exact(lambda wrap: wrap(program)(), breaks=None)
    return counts[0]


@pytest.mark.parametrize(
    "everywhere", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["some", "all"]
)
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_a_forced_break_changes_nothing(program, everywhere, monkeypatch):
    count = count_instructions(program, monkeypatch)
    assert count > 2
    for instruction in range(1, count + 1, 1 if everywhere else count // _QUICK_SAMPLE + 1):
        print("break at", instruction)
        assert_exact(lambda wrap: wrap(program)(), breaks=None, break_at=instruction)
