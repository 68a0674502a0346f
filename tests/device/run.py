"""Everything that needs a GPU, in one command that needs no network and no nox. It writes one JSON file.

It builds the extensions if they are missing, and goes on past failures until its time is over.
"""

import argparse
import concurrent.futures
import contextlib
import importlib.machinery
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
SOURCES = [str(path) for path in sorted(ROOT.glob("packages/*/src"))]
TESTS = {
    "capture": ["tests/device/test_capture.py"],
    "int8 and Triton": [
        "tests/quant/test_devices.py",
        "tests/graphlift/test_int8.py",
        "tests/graphlift/test_triton_kernels.py",
    ],
}
BENCHMARKS = {
    name: ["benchmarks/end_to_end/run.py", "offline", "--match", name]
    for name in ("Decoding", "Policy", "Llama")
}
_PROBE = """
import json, sys, torch
names = {"python": sys.version, "torch": torch.__version__, "cuda": torch.version.cuda}
print(json.dumps(names | {"gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None}))
"""
_GRACE_SECONDS = 10


class Runs:
    def __init__(self, device, seconds, folder):
        self._device, self._deadline, self._folder = device, time.monotonic() + seconds, Path(folder)
        paths = [*SOURCES, *filter(None, [os.environ.get("PYTHONPATH")])]
        self._environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "HF_HUB_OFFLINE": "1"}

    def python(self, *arguments):
        """The exit status, or None if time ran out. An interrupt first lets it report what it has."""
        if time.monotonic() >= self._deadline:
            return None
        command = [sys.executable, *arguments]
        with subprocess.Popen(command, cwd=ROOT, env=self._environment, start_new_session=True) as child:
            try:
                return child.wait(self._deadline - time.monotonic())
            except (subprocess.TimeoutExpired, KeyboardInterrupt):
                os.killpg(child.pid, signal.SIGINT)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(_GRACE_SECONDS)
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                return None

    def tests(self, name):
        report = self._folder / f"{name}.xml"
        chosen = "gpu" if self._device == "cuda" else "not gpu and not pretrained"
        options = "-q", "--tb=short", "-p", "no:cacheprovider", "-m", chosen, f"--junitxml={report}"
        status = self.python("-m", "pytest", *options, "--continue-on-collection-errors", *TESTS[name])
        cases = ElementTree.parse(report).iter("testcase") if report.exists() else ()
        return {
            "status": status,
            "cases": {each.get("name"): _outcome(each) for each in cases if each.get("name")},
        }

    def benchmark(self, name, *command):
        report = self._folder / f"{name}.json"
        status = self.python(*command, "--device", self._device, "--json", report)
        return {"status": status, "figures": json.loads(report.read_text()) if report.exists() else {}}


def _outcome(case):
    return next((f"{each.tag}: {each.get('message')}" for each in case if each.get("message")), "passed")


def _build_missing(runs):
    for script in sorted(ROOT.glob("packages/[a-z]*/build_native.py")):
        built = script.parent.glob(f"src/*/_native{importlib.machinery.EXTENSION_SUFFIXES[0]}")
        if not any(built) and runs.python(script) != 0:
            sys.exit(f"{script} failed. Bring the extensions along, built for this Python, or pybind11.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--json", type=Path, default=Path("device-report.json"))
    parser.add_argument("--seconds", type=float, default=540, help="the time for all of it")
    parser.add_argument("--tests-only", action="store_true")
    options = parser.parse_args()
    machine = json.loads(subprocess.check_output([sys.executable, "-c", _PROBE]))
    if options.device == "cuda" and machine["gpu"] is None:
        sys.exit(f"{sys.executable} finds no NVIDIA GPU. `--device cpu` runs what has a meaning without one.")
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        runs = Runs(options.device, options.seconds, folder)
        _build_missing(runs)
        # Compiling takes most of the time, and occupies the processor. So things of one kind run at once.
        with concurrent.futures.ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 4)) as pool:
            results |= zip(TESTS, pool.map(runs.tests, TESTS), strict=True)
            if not options.tests_only:
                results["int8 against floats"] = runs.benchmark("int8", "benchmarks/quant/gpu.py")
                found = pool.map(lambda name: runs.benchmark(name, *BENCHMARKS[name]), BENCHMARKS)
                results |= zip(BENCHMARKS, found, strict=True)
    options.json.write_text(json.dumps({"machine": machine, "device": options.device, **results}, indent=1))
    for name, result in results.items():
        print(f"{name}: { {0: 'done', None: 'out of time'}.get(result['status'], 'failed') }")
    return any(result["status"] != 0 for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
