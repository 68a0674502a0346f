"""Programs written against the released names and arguments keep working.

released/api.txt is what `tests/support/signatures.py` printed at 1c0da8a. Never edit or remove a line.
"""

from pathlib import Path

import pytest

import signatures

RELEASED = (Path(__file__).parent / "released/api.txt").read_text().splitlines()


@pytest.mark.parametrize("package", signatures.PACKAGES)
def test_every_released_name_takes_its_arguments(package):
    lines = [line for line in RELEASED if line.startswith(f"{package}.")]
    assert lines
    assert not {line: why for line in lines if (why := signatures.broken_by(line))}


@pytest.mark.parametrize(
    "line",
    [
        "graphlift.vanished",
        "graphlift.vanished.member",
        "graphlift.Report.vanished",
        "graphlift.explain(renamed)",
        "graphlift.GraphBreakError < builtins.KeyError",
    ],
)
def test_a_broken_promise_is_noticed(line):
    assert signatures.broken_by(line)


@pytest.mark.parametrize(
    ("old", "new", "fits"),
    [
        ("(a, /, b=1, *, c)", "(renamed, b=1, c=2, *rest, d=3)", True),
        ("(a, b)", "(b, a)", False),
        ("(a)", "(a, /)", False),
        ("(a)", "(*, a)", False),
        ("(a)", "(a, b)", False),
        ("(a=1)", "(a=2)", False),
        ("(a=...)", "(a)", False),
        ("(*, a)", "()", False),
        ("(*rest)", "(first=0, *rest)", False),
        ("(**rest)", "()", False),
    ],
)
def test_a_signature_may_only_widen(old, new, fits):
    assert (signatures.narrowed(signatures.parse(old), signatures.parse(new)) is None) == fits
