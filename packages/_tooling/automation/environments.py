"""Virtual environments under .nox/, shared between sessions and remade only when their inputs change.

Each function returns an interpreter that is ready to use, with current extensions built in place.
"""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import nox

from automation.layers import LAYERS, ROOT, TOP, TORCH_FREE, Layer

HOME = ROOT / ".nox"
CONSTRAINTS = ROOT / "constraints.txt"


def development(session: nox.Session) -> Path:
    """The pinned torch, every tool, and each layer as an editable install."""
    python = virtual(session, "development")
    install(
        session, python, "tools", *_requirements(LAYERS, "native", "test", "models", "tools"), pinned=True
    )
    # Siblings are path dependencies, which pip cannot make editable together: hence --no-deps.
    editable = [f"--editable={layer.project}" for layer in LAYERS]
    projects = [layer.project / "pyproject.toml" for layer in LAYERS]
    install(session, python, "layers", "--no-deps", "--no-build-isolation", *editable, inputs=projects)
    build_extensions(session, python, LAYERS)
    return python


def system(session: nox.Session, layers: Iterable[Layer]) -> Path:
    """The interpreter that runs nox, with nothing installed and no index needed."""
    python = Path(sys.executable)
    build_extensions(session, python, layers)
    return python


def torch_free(session: nox.Session, version: str) -> Path:
    """The given Python, with no torch."""
    base = _on_path(version) or conda(session, f"python-{version}", f"python={version}")
    python = virtual(session, f"torch-free-{version}", base)
    install(session, python, "tools", *_requirements(TORCH_FREE, "native", "test"))
    build_extensions(session, python, TORCH_FREE)
    return python


def conda_torch(session: nox.Session, version: str, torch: str | None = None) -> Path:
    """The given Python, with conda-forge's CPU build of that release of torch, or else of the newest."""
    name, package = f"python-{version}-torch-{torch or 'newest'}", f"pytorch-cpu={torch or '*'}"
    python = conda(session, name, f"python={version}", package, "pip")
    install(session, python, "tools", *_requirements(LAYERS, "native", "test", "models"))
    build_extensions(session, python, LAYERS)
    return python


def virtual(session: nox.Session, name: str, base: Path = Path(sys.executable), home: Path = HOME) -> Path:
    python = home / name / "bin" / "python"
    if not (python.parent / "pip").exists():
        session.run(base, "-m", "venv", "--clear", home / name)
    return python


def install(
    session: nox.Session,
    python: Path,
    step: str,
    *arguments: str,
    inputs: Iterable[Path] = (),
    pinned: bool = False,
) -> None:
    """`pip install`, unless this step last ran with the same arguments and input files."""
    if pinned:
        arguments, inputs = (f"--constraint={CONSTRAINTS}", *arguments), (CONSTRAINTS, *inputs)
    digest = hashlib.sha256(repr([arguments, *(path.read_bytes() for path in inputs)]).encode()).hexdigest()
    stamp = python.parents[1] / f"installed-{step}"
    if not stamp.exists() or stamp.read_text() != digest:
        session.run(python, "-m", "pip", "install", *arguments, silent=True)
        stamp.write_text(digest)


def build_extensions(session: nox.Session, python: Path, layers: Iterable[Layer]) -> None:
    query = "import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))"
    suffix = subprocess.check_output([python, "-c", query], text=True).strip()
    for layer in layers:
        if layer.is_native:
            built = layer.package / f"_native{suffix}"
            inputs = (layer.build_script, layer.project / "pyproject.toml", *layer.csrc.rglob("*"))
            edited = max(path.stat().st_mtime for path in inputs)
            if not built.exists() or built.stat().st_mtime < edited:
                session.run(python, layer.build_script)


def _requirements(layers: Iterable[Layer], *groups: str) -> list[str]:
    declared = TOP.pyproject["dependency-groups"]
    tools = [requirement for group in groups for requirement in declared[group]]
    return sorted({*tools, *(requirement for layer in layers for requirement in layer.requirements)})


def _on_path(version: str) -> Path | None:
    """A version manager's shim may be on PATH and yet not run; a distribution's Python may lack parts."""
    found = shutil.which(f"python{version}")
    complete = "import ensurepip, os, sysconfig; os.stat(sysconfig.get_path('include') + '/Python.h')"
    if found and subprocess.run([found, "-c", complete], capture_output=True).returncode == 0:
        return Path(found)
    return None


def conda(session: nox.Session, name: str, *packages: str) -> Path:
    prefix = HOME / "conda" / name
    stamp = prefix / "created"
    if not stamp.exists():
        if not shutil.which("micromamba"):
            session.error(f"This session needs {' '.join(packages)}. Install micromamba, which can fetch it")
        shutil.rmtree(prefix, ignore_errors=True)
        channel = ("--override-channels", "--channel", "conda-forge")
        session.run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, *packages)
        stamp.touch()
    return prefix / "bin" / "python"
