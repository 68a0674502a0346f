"""The scoreboard notices what it is there to notice."""

import importlib

import pytest
import torch
from torch import nn

import graphlift
from automation.layers import ROOT
from benchmarks.accuracy.scores import Score, Setting, judge, read, verdict, write

FOLDER = ROOT / "benchmarks/accuracy"
SETTING = Setting("cpu", "eager", "static", "training")
PASS = Score("pass", 2, 3)


@pytest.fixture
def measuring(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module("measuring")


@pytest.mark.parametrize(
    ("expected", "found", "result"),
    [
        (PASS, PASS, "same"),
        (None, PASS, "new"),
        (PASS, Score("pass", 3, 3), "worse"),
        (PASS, Score("pass", 2, 4), "worse"),
        (PASS, Score("pass", 1, 4), "worse"),
        (PASS, Score("pass", 1, 3), "better"),
        (PASS, Score("fail_accuracy", 0, 1), "worse"),
        (PASS, Score("eager_fail_to_run"), "worse"),
        (Score("fail_accuracy", 2, 3), Score("fail_to_run"), "worse"),
        (Score("fail_to_run"), PASS, "better"),
    ],
)
def test_a_score_is_compared_by_status_and_then_by_counts(expected, found, result):
    assert verdict(expected, found) == result


@pytest.mark.parametrize(
    ("found", "status", "asks"), [(PASS, 0, False), (Score("pass", 9, 3), 1, False), (Score("pass"), 1, True)]
)
def test_any_change_fails_until_it_is_recorded(found, status, asks, tmp_path, capsys):
    path = tmp_path / "cpu-eager-static-training.csv"
    write(path, {"net": PASS, "other": PASS})

    def run(update):
        return judge([(SETTING, "net")], lambda jobs: [(found, "")], tmp_path, update=update)

    assert run(update=False) == status and ("--update" in capsys.readouterr().out) is asks
    assert read(path)["net"] == PASS
    assert run(update=True) == run(update=False) == 0
    assert read(path) == {"net": found, "other": PASS}


@pytest.mark.parametrize("row", ["net,passes,0,1", "net,pass,0", "net,pass,-1,1"])
def test_a_damaged_file_is_named_with_its_line(row, tmp_path):
    (tmp_path / "scores.csv").write_text(f"model,status,graph_breaks,graphs\n{row}\n")
    with pytest.raises(ValueError, match=r"scores\.csv:2"):
        read(tmp_path / "scores.csv")


class Net(nn.Linear):
    def __init__(self, finish):
        super().__init__(2, 2)
        self.finish = finish

    def forward(self, x):
        return self.finish(super().forward(x))


def _wrong_gradient(y):
    return y.detach() + (y - y.detach()) * 2 if graphlift.is_compiling() else y


@pytest.mark.parametrize(
    ("finish", "score", "note"),
    [
        (torch.sin, ("pass", 0, 1), ""),
        (lambda y: y * (1 if y.sum() > 0 else 2), ("pass", 1, 3), ""),
        (lambda y: y + 1e-3 * graphlift.is_compiling(), ("fail_accuracy", 0, 1), "output of call 1"),
        (_wrong_gradient, ("fail_accuracy", 0, 1), "weight.grad of call 1"),
        (lambda y: (y, y)[graphlift.is_compiling() :], ("fail_accuracy", 0, 1), "only one side has output.1"),
        (lambda y: [y][graphlift.is_compiling()], ("fail_to_run", 0, 0), "IndexError"),
        (lambda y: y.view(7), ("eager_fail_to_run", 0, 0), "RuntimeError"),
    ],
)
def test_each_status_is_found(finish, score, note, measuring):
    def build(setting):
        return Net(finish), lambda batch, scale: {"x": torch.randn(batch, 2)}

    found, text = measuring.measure(build, SETTING)
    assert found[:2] == score[:2] and found.graphs <= score[2] and text.startswith(note)


def test_eager_kernels_are_no_pass(measuring):
    def build(setting):
        return Net(lambda y: y[y > -9].sum()), lambda batch, scale: {"x": torch.randn(batch, 2)}

    found, text = measuring.measure(build, SETTING._replace(backend="aot_eager"))
    assert found.status == "fail_to_compile" and text
