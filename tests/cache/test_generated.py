"""Generated programs do what CPython does in a second process, whether or not one thing has changed."""

import os
import random

import pytest

from fuzzing import properties
from fuzzing.writer import Writer
from restarts import in_process, root

BATCH = 20


def verdicts(check, seeds):
    """The differences by seed, and how many segments were loaded. Each program has a cache of its own."""
    histories, differences, base = [], {}, root()

    def capture(function):
        compiled, breaks = properties.capture_tensors(function)
        histories.append(compiled.__graphlift__.history)
        return compiled, breaks

    for seed in seeds:
        os.environ["GRAPHLIFT_CACHE_DIR"] = str(base / str(seed))
        program = Writer(random.Random(seed).randrange, uses_torch=bool(seed % 2)).program()
        try:
            difference = check(program, capture).difference
        except properties.Unsuitable:
            continue
        if difference is not None:
            differences[seed] = f"{difference}{program}"
    return differences, sum(history.loads for history in histories)


@pytest.mark.parametrize("batch", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 50))])
def test_a_change_between_processes_is_noticed(batch):
    seeds = range(batch * BATCH, (batch + 1) * BATCH)
    differences, loads = in_process(verdicts, properties.same_as_cpython, seeds)
    assert not differences, "\n".join(differences.values())
    assert not loads
    for check in (properties.same_as_cpython, properties.same_when_changed_first):
        differences, loads = in_process(verdicts, check, seeds)
        assert not differences, "\n".join(differences.values())
        assert loads
