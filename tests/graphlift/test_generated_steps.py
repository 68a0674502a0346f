"""Whole training steps agree with eager after every step, and are whole."""

import pytest

from generated_steps import OPTIMIZERS, Run, compare


@pytest.mark.parametrize(
    ("seed", "backend"),
    [
        *((seed, "eager") for seed in range(3 * len(OPTIMIZERS))),
        *((seed, "aot_eager") for seed in range(0, 15, 3)),
    ],
)
def test_a_generated_step_is_eagers(seed, backend):
    report, run = compare(seed, backend), Run(seed)
    assert run.change in ("hook", "error") or not report.breaks, f"{run.name}\n{report}"
