"""What `graphlift.explain` says, and the other ways of seeing what happened: logs, progress and pdb."""

import contextlib
import importlib
import inspect
import io
import json
import logging
import os
import pdb
import re
import sqlite3
import sys
import threading
import traceback
import warnings

import pytest
import torch
from torch import nn

import graphlift
from graphlift import progress


def compiled(function, **options):
    return graphlift.compile(function, **{"backend": "eager", **options})


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(offset for offset, line in enumerate(lines) if text in line)


def findings(function):
    return json.loads(graphlift.explain(function).to_json())


def branching(x):
    y = x * 2
    return y + 1 if y.sum() > 0 else y - 1


@pytest.fixture
def library(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "shelf.py").write_text(
        "import functools\n"
        "def total(x):\n"
        "    return 1 if (x * 2).sum() > 0 else 0\n"
        "def decorated(function):\n"
        "    @functools.wraps(function)\n"
        "    def wrapper(*args):\n"
        "        return function(*args)\n"
        "    return wrapper\n"
    )
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("shelf")
    del sys.modules["shelf"]


def test_a_function_that_was_not_called_says_so():
    assert str(graphlift.explain(compiled(branching))) == "branching: has not run yet"


@pytest.mark.parametrize("target", [branching, nn.ReLU(), 3])
def test_only_a_compiled_object_can_be_explained(target):
    with pytest.raises(TypeError, match=r"expected the result of graphlift\.compile"):
        graphlift.explain(target)


def test_explaining_changes_nothing():
    function = compiled(branching)
    function(torch.ones(2))
    state, first = torch.get_rng_state(), graphlift.explain(function)
    text = str(first)
    assert findings(function) == findings(function)
    assert torch.equal(state, torch.get_rng_state())
    function(torch.ones(2))
    assert graphlift.explain(function).captures == first.captures
    function(torch.ones(3))
    assert str(first) == text


def test_a_break_appears_once_with_its_count_cost_line_and_advice():
    function = compiled(branching)
    for x in (torch.ones(2), -torch.ones(2), torch.ones(2), torch.ones(5), torch.ones(2).double()):
        function(x)
    (found,) = findings(function)["breaks"]
    assert (found["code"], found["count"], found["library"]) == ("tensor-data", 5, None)
    assert found["user"] == {"filename": __file__, "line": line_of(branching, "if"), "function": "branching"}
    assert found["seconds"] > 0
    text = str(graphlift.explain(function))
    assert text.count("[tensor-data] (5 times, ") == text.count(found["advice"]) == 1


def test_a_break_in_a_loop_is_counted_for_each_turn():
    def loop(x):
        for _ in range(30):
            x = x + (1 if x.mean() > 0 else 2)
        return x

    function = compiled(loop)
    function(torch.ones(2))
    function(torch.ones(2))
    report = graphlift.explain(function)
    assert [each.count for each in report.breaks] == [60]
    assert not report.recompiles


def test_the_other_side_of_a_branch_is_no_recompile():
    function = compiled(branching)
    function(torch.ones(2))
    function(-torch.ones(2))
    assert not graphlift.explain(function).recompiles


def test_a_break_in_a_library_names_the_users_line_then_the_librarys(library):
    @library.decorated
    def step(x):
        return x + library.total(x + 1)

    function = compiled(step)
    function(torch.ones(2))
    place = f"test_explain.py:{line_of(step, 'total')} in step > shelf.py:3 in total: bool()"
    assert place in str(graphlift.explain(function))
    assert "wrapper" not in str(graphlift.explain(function))


def test_when_only_a_library_is_compiled_the_users_line_is_the_call(library):
    function = compiled(library.total)
    function(torch.ones(2))
    (found,) = findings(function)["breaks"]
    assert found["user"]["line"] == inspect.currentframe().f_lineno - 2
    assert found["library"]["function"] == "total"


def test_a_callable_object_written_in_c_is_named_as_the_user_knows_it():
    function = compiled(lambda x, query: (x + 1, query("SELECT 1")))
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        function(torch.ones(2), connection)
    assert "query, a sqlite3.Connection, is not written in Python" in str(graphlift.explain(function))


def test_different_breaks_on_one_line_are_all_named():
    function = compiled(lambda x: (x + 1) * (os.getpid() + os.getppid()))
    function(torch.ones(2))
    (found,) = graphlift.explain(function).breaks
    assert re.fullmatch(r"\S+getpid is not .*; \S+getppid is not .*", found.detail) and found.count == 2


def test_a_recompile_is_told_in_the_users_terms(library):
    @library.decorated
    def embed(input_ids):
        return input_ids * 2

    function = compiled(embed)
    for rows in (4, 4, 1):
        function(torch.ones(rows, 3))
    (found,) = findings(function)["recompiles"]
    assert found["cause"] == "input_ids.shape[0] was 4, now 1"
    assert (found["code"], found["count"], found["call"]) == ("shape-changed", 1, 3)
    assert found["user"]["filename"] == __file__ and found["seconds"] > 0


def test_one_change_that_fails_several_segments_is_one_recompile():
    function = compiled(branching)
    function(torch.ones(2))
    function(torch.ones(5))
    (found,) = graphlift.explain(function).recompiles
    assert (found.cause, found.count) == ("x.shape[0] was 2, now 5", 2)


def scaled(x, how=1, extras=(), activation=torch.relu):
    return activation(x) * (2 if how == "twice" else 1) + len(extras)


X, SETTINGS = torch.ones(2), {"scale": 2}


@pytest.mark.parametrize(
    ("before", "after", "code", "cause"),
    [
        ({"x": X}, {"x": X.double()}, "tensor-changed", "x.dtype was torch.float32, now torch.float64"),
        ({"x": X, "how": "once"}, {"x": X, "how": "twice"}, "value-changed", "how was 'once', now 'twice'"),
        ({"x": X}, {"x": X, "how": 1}, "call-changed", "the call's keywords were (x), now (x, how)"),
        ({"x": X, "extras": []}, {"x": X, "extras": [0]}, "contents-changed", "len(extras) was 0, now 1"),
        (
            {"x": X, "activation": torch.sin},
            {"x": X, "activation": torch.cos},
            "object-changed",
            "activation was",
        ),
    ],
)
def test_each_kind_of_change_has_its_code(before, after, code, cause):
    function = compiled(scaled)
    function(**before)
    function(**after)
    (found,) = graphlift.explain(function).recompiles
    assert found.reason.code == code and found.cause.startswith(cause)


def test_a_global_is_called_by_its_name(monkeypatch):
    function = compiled(lambda x: x * SETTINGS["scale"])
    function(X)
    monkeypatch.setitem(SETTINGS, "scale", 3)
    function(X)
    assert [each.cause for each in graphlift.explain(function).recompiles] == [
        "SETTINGS['scale'] was 2, now 3"
    ]


def test_a_recompile_is_measured_from_the_nearest_variant():
    function = compiled(scaled)
    for x in (X, X.clone().requires_grad_(), torch.ones(4)[::2]):
        function(x)
    assert graphlift.explain(function).recompiles[-1].cause == "x.stride(0) was 1, now 2"


def test_a_change_in_a_module_is_named_from_self():
    model = compiled(nn.Sequential(nn.Linear(2, 2), nn.Dropout()))
    model(X)
    model.eval()(X)
    with torch.no_grad():
        model(X)
    report = graphlift.explain(model)
    assert (report.name, report.calls) == ("Sequential", 3)
    assert [(each.reason.code, each.cause) for each in report.recompiles] == [
        ("value-changed", "self[1].training was True, now False"),
        ("mode-changed", "is_grad_enabled() was True, now False"),
    ]


def test_a_value_that_keeps_changing_takes_one_line_and_the_limit_another():
    function = compiled(scaled)
    with pytest.warns(RuntimeWarning, match="New variants run eagerly"):
        for number in range(30):
            function(X, f"v{number}")
    report = graphlift.explain(function)
    assert report.calls == 30
    assert "how was 'v0', now 'v1', then 'v2', 'v3', 'v4', ... [value-changed] (15 times" in str(report)
    assert len(str(report).splitlines()) == 5


def test_a_training_step_takes_under_twenty_lines():
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)

    @compiled
    def step(number, x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        if number % 5 == 0:
            print(f"step {number}: {loss.item():.3f}")
        return loss.item()

    for number, rows in enumerate([8] * 10 + [3] + [8] * 10 + [5]):
        step(number, torch.randn(rows, 4), torch.randint(3, (rows,)))
    text = str(graphlift.explain(step))
    assert "Graph breaks" not in text and "x.shape[0] was 8, now 3" in text
    assert len(text.splitlines()) < 20, text


def test_json_holds_the_whole_report():
    function = compiled(branching)
    function(X)
    report, data = graphlift.explain(function), findings(function)
    assert data == report.to_dict() and data.keys() == vars(report).keys()
    assert [each["operations"] for each in data["graphs"]] == [3, 1]
    assert data["graphs"][0]["code"].startswith("def forward")


def test_fullgraph_raises_the_text_of_the_report(library):
    def step(x):
        return x + library.total(x + 1)

    function = compiled(step)
    function(X)
    with pytest.raises(graphlift.GraphBreakError) as raised:
        compiled(step, fullgraph=True)(X)
    headline, advice = map(str.strip, str(raised.value).splitlines())
    lines = [line.strip() for line in str(graphlift.explain(function)).splitlines()]
    assert re.fullmatch(re.escape(headline) + r" \(1 time, .*\)", lines[2])
    assert lines[3] == advice
    assert len(raised.traceback) == 2


def test_an_operation_that_works_in_eager_is_not_said_to_raise():
    function = compiled(lambda x: (x + 1).to_sparse())
    function(X)
    assert [each.reason.code for each in graphlift.explain(function).breaks] == ["tensor-kind"]


def test_a_failed_backend_is_reported(monkeypatch):
    monkeypatch.delenv("GRAPHLIFT_STRICT")
    function = compiled(scaled, backend=lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning):
        function(X)
    assert re.search(
        "(?m)^Ran eagerly: the backend failed.*ZeroDivisionError", str(graphlift.explain(function))
    )


def break_and_recompile():
    function = compiled(branching)
    for rows in (2, 2, 3):
        function(torch.ones(rows))


def test_it_is_quiet_by_default(capfd, caplog):
    with warnings.catch_warnings(action="error"):
        break_and_recompile()
    assert capfd.readouterr() == ("", "")
    assert not [record for record in caplog.records if record.name.startswith("graphlift")]


def test_logging_tells_each_break_once_and_shows_code_on_request(caplog):
    with caplog.at_level(logging.DEBUG, "graphlift"):
        break_and_recompile()
    assert {"graphlift.capture", "graphlift.backend"} <= {record.name for record in caplog.records}
    told = [record.getMessage() for record in caplog.records if record.levelno == logging.INFO]
    assert sum("[tensor-data]" in message for message in told) == 1
    assert any("x.shape[0] was 2, now 3" in message for message in told)
    assert not any("def " in message for message in told)
    assert "def compiled_branching(" in caplog.text and "def forward(" in caplog.text


class Stream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal, self.flushed = is_terminal, threading.Event()

    def isatty(self):
        return self.is_terminal

    def flush(self):
        self.flushed.set()


def shown_while_compiling(monkeypatch, stream, patience, wait):
    def backend(module, _):
        stream.flushed.wait(wait)
        return module.forward

    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setattr(progress, "INTERVAL", 60)
    compiled(scaled, backend=backend)(X)
    return stream.getvalue()


def test_a_long_compile_shows_progress_on_a_terminal_and_erases_it(monkeypatch):
    shown = shown_while_compiling(monkeypatch, Stream(True), patience=0, wait=60)
    assert re.fullmatch(r"\r\x1b\[Kgraphlift: compiling a graph of \d+ nodes, \d+ s\r\x1b\[K", shown)


@pytest.mark.parametrize(("is_terminal", "patience"), [(False, 0), (True, 60)])
def test_no_progress_is_shown_in_a_file_or_for_a_short_compile(monkeypatch, is_terminal, patience):
    assert not shown_while_compiling(monkeypatch, Stream(is_terminal), patience, wait=0.05)


def test_generated_code_appears_in_a_traceback():
    def interrupted(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as raised:
        compiled(scaled, backend=lambda *_: interrupted)(X)
    entry = [each for each in traceback.extract_tb(raised.tb) if each.filename.startswith("<graphlift ")][-1]
    assert entry.name == "compiled_scaled" and "graph" in entry.line


def test_pdb_steps_into_generated_code_and_lists_it():
    function, screen = compiled(scaled), io.StringIO()
    expected = function(X)
    debugger = pdb.Pdb(
        stdin=io.StringIO("list\nnext\ncontinue\n"), stdout=screen, nosigint=True, readrc=False
    )
    assert torch.equal(debugger.runcall(function, X), expected)
    assert re.search(r"> <graphlift compiled_scaled \w+>\(2\)", screen.getvalue())
    assert re.search(r"1\s+def compiled_scaled\(", screen.getvalue())


def test_a_hint_asks_for_no_edit_of_a_library_and_prints_only_written_names():
    import gzip

    label = "a"

    def function(x):
        gzip.compress(b"a")
        torch._C.Graph(), torch._C._get_max_operator_version()
        return x + len(label)

    compiled = graphlift.compile(function, backend="eager")
    for label in ("a", "bb"):
        compiled(torch.ones(1))
    report = graphlift.explain(compiled)
    advice = {each.filename.endswith("gzip.py"): each.reason.advice for each in report.breaks}
    assert advice[True].startswith("The limit is graphlift's") and advice[False].startswith("Move the call")
    assert report.recompiles[0].cause == "label was 'a', now 'bb'"
    assert "pybind11" not in str(report)
