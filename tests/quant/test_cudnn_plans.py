"""The real cuDNN chooses engines for, and compiles, every graph that the lowering makes. None is executed."""

import importlib.metadata
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.quant import cases

pytestmark = pytest.mark.cudnn_plans

ROOT = Path(__file__).resolve().parents[2]
ARCHITECTURES = ("sm80", "sm90")


def installed(distribution, name):
    (file,) = [file for file in importlib.metadata.files(distribution) if file.name.startswith(name)]
    return Path(file.locate())


def write_driver(folder, refused_loads):
    """A libcuda that accepts kernels, after refusing some, and otherwise reports that it is a stub."""
    bodies = {
        "cuLibraryLoadData": f"static int calls; *out = out; return calls++ < {refused_loads} ? 34 : 0;",
        "cuLibraryGetKernel": "*out = out; return 0;",
        "cuLibraryUnload": "return 0;",
        "cuKernelSetAttribute": "return 0;",
    }
    library = installed("nvidia-cudnn-cu13", "libcudnn_graph.so").read_bytes()
    names = {name.decode() for name in re.findall(rb"\0(cu[A-Z]\w+)(?=\0)", library)} | set(bodies)
    source = "".join(f"int {name}(void** out) {{ {bodies.get(name, 'return 34;')} }}\n" for name in names)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)


def build(folder, architecture, *names, refused_loads=0):
    """Returns the outcome of each case, and all that the process printed."""
    write_driver(folder, refused_loads)
    libraries = [
        folder,
        installed("nvidia-cudnn-cu13", "libcudnn.so").parent,
        installed("nvidia-cuda-runtime", "libcudart.so").parent,
    ]
    environment = os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
        "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]),
    }
    results = folder / "results.json"
    command = [sys.executable, "-m", "tests.quant.deviceless", architecture, results, *names]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert process.returncode == 0, process.stdout + process.stderr
    return json.loads(results.read_text()), process.stdout + process.stderr


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folders = [tmp_path_factory.mktemp(architecture) for architecture in ARCHITECTURES]
    with ThreadPoolExecutor() as pool:
        return dict(zip(ARCHITECTURES, pool.map(build, folders, ARCHITECTURES), strict=True))


@pytest.mark.parametrize("name", cases.FUSED)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_graph_builds(built, architecture, name):
    outcome = built[architecture][0][name]
    assert "error" not in outcome, outcome["error"]
    assert outcome["plan_bytes"] > 10_000  # it holds a compiled kernel


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_building_prints_nothing(built, architecture):
    assert built[architecture][1] == ""


def test_a_failed_config_is_logged_and_the_next_is_used(tmp_path):
    outcomes, printed = build(tmp_path, "sm80", "conv2d, relu", refused_loads=2)
    outcome = outcomes["conv2d, relu"]
    assert outcome["config"] >= 1
    assert [level for level, _ in outcome["log"]] == ["DEBUG"] * outcome["config"]
    assert printed == ""


def test_when_every_config_fails_one_error_lists_them(tmp_path):
    outcomes, printed = build(tmp_path, "sm80", "add", refused_loads=10**9)
    headline, *failures = outcomes["add"]["error"].splitlines()
    assert re.match(r"cuDNN 9\.\d+\.\d+ has no working engine for int8 add of \[1, 1, 1120\]", headline)
    assert "heuristic A, config 0: " in failures[0]
    assert "heuristic FALLBACK" in failures[-1]
    assert len(failures) == len(outcomes["add"]["log"])
    assert printed == ""
