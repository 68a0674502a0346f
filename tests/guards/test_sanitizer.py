"""The rest of this folder again, on an extension built with AddressSanitizer."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROJECT = ROOT / "packages" / "guards"


def gcc_library(name):
    found = subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
    if not os.path.isabs(found):
        pytest.skip(f"g++ has no {name}")
    return found


@pytest.mark.asan
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs Linux and g++")
def test_no_memory_error(tmp_path):
    # The C++ runtime must be there when ASan starts, or it cannot follow exceptions.
    preload = f"{gcc_library('libasan.so')} {gcc_library('libstdc++.so')}"
    package = tmp_path / "graphlift_guards"
    shutil.copytree(PROJECT / "src" / package.name, package, ignore=shutil.ignore_patterns("*.so"))
    build = runpy.run_path(str(PROJECT / "build_native.py"))["build"]
    build(package, ("-fsanitize=address", "-O0", "-g1", "-D_GLIBCXX_ASSERTIONS"))
    # Python leaks on purpose at exit; test_lifetimes.py counts references instead.
    environment = {"LD_PRELOAD": preload, "PYTHONMALLOC": "malloc", "ASAN_OPTIONS": "detect_leaks=0"}
    script = (
        "import sys, graphlift_guards._native as native, pytest\n"
        f"assert native.__file__.startswith({str(tmp_path)!r})\n"
        "sys.exit(pytest.main(['-q', '-s', '-m', 'not asan and not slow', 'tests/guards']))"
    )
    environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path), str(ROOT / "packages/sources/src")])
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[:6000]
