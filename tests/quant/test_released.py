"""What commit 1c0da8a pickled still loads, and gives the same results. `released/make.py` wrote the files."""

from pathlib import Path

import pytest
import torch

import graphlift_quant as gq
from tests.quant.cases import on_each_set

FILES = Path(__file__).parent / "released"


def load(name):
    return torch.load(FILES / name, weights_only=False)


def test_packed_weights_give_the_same_bits():
    calls = load("calls.pt")
    assert len(calls) == 6
    for name, (op, arguments, expected) in calls.items():
        for found in on_each_set(lambda: getattr(gq, op)(*arguments)):
            assert torch.equal(found, expected), name


def test_a_second_copy_for_avx2_is_still_found():
    _, (_, weight), _ = load("calls.pt")["dynamic_linear"]
    assert weight.split_offset


@pytest.mark.parametrize(("which", "converted"), [(0, 1), (1, 2)])
def test_backends_still_convert(which, converted):
    model, image, *backends = load("backends.pt")
    torch.compiler.reset()
    with torch.no_grad():
        found = torch.compile(model, backend=backends[which])(image)
        torch.testing.assert_close(found, model(image), atol=0.02, rtol=0)
    assert len(backends[which].report.converted) == converted
