"""Every check and build. `nox` lints, type-checks and tests; `nox -l` lists the other sessions.

nox -s tests -- guards            one layer
nox -s tests -- guards -k order   the rest goes to the tool
nox -s tests -- --system          with this Python as it is: no environment, no index
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).resolve().parent / "packages/_tooling"))

from automation import emulation, environments, installs
from automation.layers import LAYERS, ROOT, TOOLING, TOP, TORCH_FREE
from automation.request import Request

nox.options.default_venv_backend = "none"  # one environment, with one copy of torch, serves most sessions
nox.options.sessions = ["lint", "typecheck", "tests"]

PYTHONS = ("3.11", "3.12", "3.13", "3.14")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
PYTEST_IN_PARALLEL = ("-m", "pytest", "-q", f"--numprocesses={min(CORES, 8)}", "--dist=worksteal")


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, formatting and the direction of imports."""
    request = Request.of(session)
    python = request.python(builds=False)
    parents = ("packages", "tests", "benchmarks")
    paths = ["."] if request.everything else [path for parent in parents for path in request.folders(parent)]
    request.run(python, "-m", "ruff", "check", *paths, *request.arguments)
    request.run(python, "-m", "ruff", "format", "--check", *paths)
    request.run(python, python.with_name("lint-imports"))


@nox.session
def typecheck(session: nox.Session) -> None:
    """Run mypy in strict mode, and compare each extension with its stub."""
    request = Request.of(session)
    python = request.python()
    packages = [f"--package={layer.module}" for layer in request.layers]
    if request.everything:
        packages += ["--package=automation", "--module=noxfile", "--module=_backend", "--module=build_native"]
    request.run(python, "-m", "mypy", *packages, *request.arguments)
    if extensions := [f"{layer.module}._native" for layer in request.layers if layer.is_native]:
        request.run(python, "-m", "mypy.stubtest", "--mypy-config-file=pyproject.toml", *extensions)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests that need no GPU and no download. `-- -m pretrained` or `-- -m slow` runs others."""
    request = Request.of(session)
    _run_tests(request, request.python())


@nox.session(name="tests-pythons")
@nox.parametrize("version", PYTHONS, ids=PYTHONS)
def tests_pythons(session: nox.Session, version: str) -> None:
    """Test the torch-free layers, with no torch installed."""
    request = Request.of(session, TORCH_FREE)
    python = environments.torch_free(session, version)
    quick = ("-m", "not (slow or asan or pretrained)")
    request.run(python, *PYTEST_IN_PARALLEL, *quick, *request.folders("tests"), *request.arguments)


@nox.session(name="tests-newest")
def tests_newest(session: nox.Session) -> None:
    """Run the whole suite on the newest Python, with conda-forge's torch."""
    request = Request.of(session)
    _run_tests(request, environments.conda_torch(session, PYTHONS[-1]))


@nox.session(name="tests-oldest")
def tests_oldest(session: nox.Session) -> None:
    """Run the whole suite on the oldest Python and the oldest torch that the projects admit."""
    request = Request.of(session)
    floor = TOP.pyproject["tool"]["poetry"]["dependencies"]["torch"].removeprefix(">=")
    _run_tests(request, environments.conda_torch(session, PYTHONS[0], floor))


@nox.session(name="tests-gpu")
def tests_gpu(session: nox.Session) -> None:
    """Run the GPU tests and benchmarks. On an offline host, add `-- --system`, or run the script itself."""
    request = Request.of(session, ())
    probe = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    python = request.python(builds=False)
    if "cpu" not in request.arguments:
        if subprocess.run([python, "-c", probe]).returncode:
            session.error(
                f"tests-gpu needs an NVIDIA GPU and a CUDA build of torch, and {python} finds none. "
                "`-- --device cpu` and `nox -s tests-cudnn-plans` check what can be checked without one"
            )
        python = request.python(ROOT / "tests/quant/requirements-cudnn.txt")
    request.run(python, "tests/device/run.py", *request.arguments)


@nox.session(name="tests-cudnn-plans")
def tests_cudnn_plans(session: nox.Session) -> None:
    """Have the real cuDNN build every graph that quant ships. Needs no GPU."""
    request = Request.of(session, ())
    python = request.python(ROOT / "tests/quant/requirements-cudnn.txt")
    request.run(python, "-m", "pytest", "-q", "tests/quant", "-m", "cudnn_plans", *request.arguments)


@nox.session(name="tests-emulated")
@nox.parametrize("processor", ["arm", "avx-vnni"], ids=["arm", "avx-vnni"])
def tests_emulated(session: nox.Session, processor: str) -> None:
    """Check the int8 kernels of another instruction set against the reference, on x86-64."""
    request = Request.of(session, ())
    python, run = (
        request.python(builds=False),
        emulation.on_arm if processor == "arm" else emulation.with_avx_vnni,
    )
    with tempfile.TemporaryDirectory() as scratch, session.chdir(scratch):
        run(session, python, Path(scratch), request.arguments or [*emulation.KERNEL_TESTS])


@nox.session
def fuzz(session: nox.Session) -> None:
    """Compare generated programs with CPython."""
    _run_script(session, ROOT / "tests/fuzz/run.py")


@nox.session(name="fuzz-tensors")
def fuzz_tensors(session: nox.Session) -> None:
    """Compare generated tensor programs with plain Python. `-- --help` lists the options."""
    _run_script(session, ROOT / "tests/fuzz/run_tensors.py")


@nox.session(name="fuzz-operators")
def fuzz_operators(session: nox.Session) -> None:
    """Compare torch's samples of each operator, in several layouts, with plain Python."""
    _run_script(session, ROOT / "tests/fuzz/run_operators.py")


@nox.session
def cpython(session: nox.Session) -> None:
    """Run CPython's own tests under graphlift."""
    _run_script(session, ROOT / "tests/cpython/run.py")


@nox.session
def accuracy(session: nox.Session) -> None:
    """Compare real models with the expected results. `-- --update` rewrites those."""
    request, timm = Request.of(session, ()), ROOT / "benchmarks/accuracy/requirements.txt"
    python = request.python()
    if not request.system:
        environments.install(session, python, "timm", "--no-deps", f"-r{timm}", inputs=[timm])
    request.run(python, "benchmarks/accuracy/run.py", *request.arguments)


@nox.session
def bench(session: nox.Session) -> None:
    """Run each layer's benchmark."""
    request = Request.of(session, tuple(x for x in LAYERS if (ROOT / "benchmarks" / x.name).is_dir()))
    for folder in request.folders("benchmarks"):
        python = request.python(ROOT / folder / "requirements.txt")
        request.run(python, f"{folder}/run.py", *request.arguments)


@nox.session(name="bench-end-to-end")
def bench_end_to_end(session: nox.Session) -> None:
    """Time first starts, restarts and warm calls with the default backend, beside torch.compile."""
    _run_script(session, ROOT / "benchmarks/end_to_end/run.py")


@nox.session
def api(session: nox.Session) -> None:
    """Write docs/api.md from the docstrings."""
    request = Request.of(session, ())
    with session.chdir(TOOLING):
        request.run(request.python(), "-m", "automation.reference")


@nox.session
def build(session: nox.Session) -> None:
    """Put an sdist of each layer in dist/, and a wheel made from that sdist."""
    _build(Request.of(session))


@nox.session
def install(session: nox.Session) -> None:
    """Install each layer alone from its wheel, and everything from git; run the examples and the demo."""
    request = Request.of(session)
    _build(Request(session, LAYERS, [], everything=True, system=request.system))
    poetry = environments.virtual(session, "poetry")
    environments.install(session, poetry, "poetry", "poetry>=2.2,<3")
    for layer in request.layers:
        session.run(poetry, "-m", "poetry", "check", f"--project={layer.project}")
        with tempfile.TemporaryDirectory() as scratch, session.chdir(scratch):
            installs.from_wheels(session, layer, Path(scratch))
            if layer.is_top:
                installs.from_git(session, Path(scratch))


@nox.session(name="install-quick")
def install_quick(session: nox.Session) -> None:
    """Build the wheels and use them outside the checkout, with the tools and the torch already installed."""
    python = Request.of(session, ()).python(builds=False)
    with tempfile.TemporaryDirectory() as scratch, session.chdir(scratch):
        for layer in LAYERS:
            installs.build(session, python, layer, Path(scratch, "dist"), "--no-isolation")
        installs.beside_torch(session, python, Path(scratch, "dist"), Path(scratch, "environment"))


def _run_tests(request: Request, python: Path) -> None:
    paths = ["tests"] if request.everything else request.folders("tests")
    request.run(python, *PYTEST_IN_PARALLEL, *paths, *request.arguments)


def _run_script(session: nox.Session, script: Path) -> None:
    request = Request.of(session, ())
    request.run(request.python(script.with_name("requirements.txt")), script, *request.arguments)


def _build(request: Request) -> None:
    session = request.session
    python = environments.virtual(session, "build")
    environments.install(session, python, "build", "build>=1.2")
    if request.everything:
        shutil.rmtree(ROOT / "dist", ignore_errors=True)
    for layer in request.layers:
        installs.build(session, python, layer, ROOT / "dist")
