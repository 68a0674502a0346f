"""What generated code, guards and reports look like. `GRAPHLIFT_UPDATE_GOLDEN=1` writes the files anew."""

import os
import re
import sys
from pathlib import Path

import pytest
import torch

import graphlift
from graphlift.api import caches_of
from graphlift.report.collecting import segments_of
from graphlift_guards.descriptions import describe

GOLDEN = Path(__file__).with_name("golden")
SOURCE = """\
def step(x, state, scale=2):
    y = (x * scale).relu()
    state["calls"] += 1
    state["seen"].append(y)
    return y if y.sum() > 0 else -y
"""


@pytest.fixture(scope="module")
def compiled():
    namespace = {}
    exec(compile(SOURCE, "step.py", "exec"), namespace)
    made, state = graphlift.compile(namespace["step"], backend="eager"), {"calls": 0, "seen": []}
    for rows in (2, 3, 4):
        made(torch.ones(rows, 2), state)
    return made


def segments(compiled):
    return [segment for _, segment in segments_of(caches_of(compiled)[0])]


def generated_code(compiled):
    return "\n".join(each.text for each in segments(compiled))


def guards(compiled):
    about_the_call = re.compile(r"\b(x|state|scale)\b")  # Those on torch's modes differ between its releases.
    lines = [
        [line for line in map(describe, each.check.guards) if about_the_call.search(line)]
        for each in segments(compiled)
    ]
    return "\n\n".join("\n".join(each) for each in lines if each)


def report(compiled):
    text = re.sub(r"[\d.]+ m?s\b", "TIME", str(graphlift.explain(compiled)))
    return re.sub(r"\S*test_golden.py:\d+", "CALLER", text)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="generated names follow the bytecode")
@pytest.mark.parametrize("render", [generated_code, guards, report])
def test_it_looks_as_recorded(render, compiled):
    file, text = GOLDEN / f"{render.__name__}.txt", render(compiled).strip() + "\n"
    if os.environ.get("GRAPHLIFT_UPDATE_GOLDEN") == "1":
        file.write_text(text)
    assert text == file.read_text()
