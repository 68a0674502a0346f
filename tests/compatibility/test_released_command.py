"""Each command, flag and environment variable of the release still does its job."""

import json
import logging
import os
import subprocess
import sys
import tomllib
from importlib.metadata import EntryPoint

import pytest
import torch

import graphlift
from automation.layers import LAYERS, ROOT
from graphlift_interpreter import Capturer, Domain

SCRIPT = """
import sys, torch, graphlift

def function(x):
    y = x + 1
    graphlift.graph_break()
    return y * 2, "--wrong" in sys.argv or graphlift.is_compiling()

def off_by_a_hundredth(graph, inputs):
    return lambda *inputs: [each * 1.01 for each in graph(*inputs)]

backend = off_by_a_hundredth if "--wrong" in sys.argv else "eager"
print(sys.argv[1:], torch.compile(function, backend=backend)(torch.ones(1))[1])
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    target = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["graphlift"]
    main = EntryPoint("graphlift", target, "console_scripts").load()
    (tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHLIFT_CACHE", "on")  # `explain --check` may set it.
    logger = logging.getLogger("graphlift")
    level = logger.level
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", logger.propagate)

    def run(line, status=0):
        assert main(line.split()) == status
        logger.handlers.clear()
        return "".join(capfd.readouterr())

    yield run
    logger.setLevel(level)


def test_demo(command):
    assert "eager" in command("demo --backend eager")


def test_run(command):
    assert "['first', '--second'] True" in command("run script.py first --second")


@pytest.mark.parametrize("name", ["run", "explain"])
def test_verbose(command, name):
    quiet, short, long, twice = (
        len(command(f"{name} {flag} script.py").splitlines()) for flag in ("", "-v", "--verbose", "-vv")
    )
    assert quiet < min(short, long) and max(short, long) < twice


def test_explain(command, tmp_path):
    assert "graph_break" in command("explain --html page.html --json report.json script.py")
    assert "graph_break" in (tmp_path / "page.html").read_text()
    assert "graph_break" in json.dumps(json.loads((tmp_path / "report.json").read_text()))


def test_check_and_tolerance(command):
    command("explain --check script.py --wrong", status=1)
    command("explain --check --tolerance 0.1 script.py --wrong")


def stored_files(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size]


def test_the_cache_and_its_variables(command, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHLIFT_CACHE_DIR", str(tmp_path / "mine"))
    monkeypatch.setenv("GRAPHLIFT_CACHE_SIZE", "123")
    described = command("cache")
    assert str(tmp_path / "mine") in described and "123 MB" in described
    for off in ("0", "false", "no", "OFF"):
        monkeypatch.setenv("GRAPHLIFT_CACHE", off)
        command("run script.py")
        assert not stored_files(tmp_path / "mine")
    monkeypatch.setenv("GRAPHLIFT_CACHE", "1")
    command("run script.py")
    stored = stored_files(tmp_path / "mine")
    command("cache clear")
    assert len(stored_files(tmp_path / "mine")) < len(stored)
    monkeypatch.delenv("GRAPHLIFT_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert str(tmp_path / "xdg/graphlift") in command("cache")


class FailingDomain(Domain):
    def record(self, tracer):
        raise ZeroDivisionError("planted")


def failing_backend(graph, inputs):
    raise ZeroDivisionError("planted")


@pytest.mark.parametrize(
    "compile",
    [lambda f: graphlift.compile(f, backend=failing_backend), lambda f: Capturer(FailingDomain()).compile(f)],
    ids=["graphlift", "capturer"],
)
def test_strict(compile, monkeypatch):
    monkeypatch.setenv("GRAPHLIFT_STRICT", "1")
    with pytest.raises(Exception, match="planted"):
        compile(lambda x: x + 1)(torch.ones(1))
    monkeypatch.delenv("GRAPHLIFT_STRICT")
    with pytest.warns(Warning, match="planted"):
        assert compile(lambda x: x + 1)(torch.ones(1)) == 2


READ_ON_IMPORT = """
import runpy, torch, graphlift, graphlift_quant

inferred = []
op = torch.library.custom_op("released::op", lambda x: x + 1, mutates_args=(), schema="(Tensor x) -> Tensor")
op.register_fake(lambda x: inferred.append(1) or torch.empty_like(x))

def repeat(x):
    for _ in range(20):
        x = torch.ops.released.op(x)
    return x

graphlift.compile(repeat, backend="eager")(torch.ones(2))
print(graphlift_quant.cpu_kernels(), len(inferred) >= 20)
runpy.run_module("graphlift", run_name="__main__")
"""


def test_the_variables_that_are_read_on_import_and_python_dash_m():
    sources = [*(str(layer.package.parent) for layer in LAYERS), *sys.path]
    variables = {"GRAPHLIFT_QUANT_KERNELS": "portable", "GRAPHLIFT_CHECK_MEMO": "1"}
    environment = os.environ | variables | {"PYTHONPATH": os.pathsep.join(sources)}
    output = subprocess.check_output(
        [sys.executable, "-c", READ_ON_IMPORT, "cache"], env=environment, text=True
    )
    assert output.startswith("portable True\n") and os.environ["GRAPHLIFT_CACHE_DIR"] in output
