"""Build, and install as a user would: outside the checkout, each time into a new environment."""

import re
import subprocess
import tempfile
from pathlib import Path

import nox

from automation import snippets, staging
from automation.environments import CONSTRAINTS, virtual
from automation.examples import EXAMPLES, imported_packages
from automation.layers import LAYERS, ROOT, TOP, Layer


def build(session: nox.Session, python: Path, layer: Layer, dist: Path, *options: str) -> None:
    """Put the layer's sdist in `dist`, and a wheel made from that sdist."""
    with tempfile.TemporaryDirectory() as project:
        staging.stage(layer, Path(project))
        session.run(python, "-m", "build", *options, f"--outdir={dist}", project, silent=True)


def beside_torch(session: nox.Session, host: Path, dist: Path, home: Path) -> None:
    """Install the wheels into a new environment that borrows the other libraries of `host`, and use them."""
    python, alone = home / "bin/python", {"PYTHONPATH": None}
    pip = (host, "-m", "pip", f"--python={python}", "install", "--no-index")
    session.run(host, "-m", "venv", "--without-pip", home)
    session.run(*pip, "--no-deps", *dist.glob("*.whl"), env=alone, silent=True)
    # Python does not read the .pth files of a folder that is added so: the editable layers stay out of reach.
    query = "import pathlib, torch; print(pathlib.Path(torch.__file__).parents[1])"
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "host.pth").write_bytes(subprocess.check_output([host, "-c", query]))
    session.run(*pip, TOP.pin, env=alone, silent=True)  # Fails unless every requirement is now met.
    session.run(python.with_name("graphlift"), "demo", "--backend=eager", env=alone)
    for layer in LAYERS:
        if not layer.is_top and not layer.requirements:
            session.run(python, "-I", snippets.__file__, layer.project / "README.md")
    session.run(python, "-I", "-c", "import graphlift_quant; print(graphlift_quant.cpu_kernels())")


def from_wheels(session: nox.Session, layer: Layer, scratch: Path) -> None:
    """Install `layer` with only its declared dependencies, and run its README and its examples."""
    python = _install(session, scratch, f"wheel-{layer.name}", f"--find-links={ROOT / 'dist'}", layer.pin)
    if layer.is_top:
        session.run(python.with_name("graphlift"), "demo")
    else:
        session.run(python, "-I", snippets.__file__, layer.project / "README.md")
    _run_examples(session, python, layer)


def from_git(session: nox.Session, scratch: Path) -> None:
    """Install the whole product from the last commit, and run the demo."""
    python = _install(session, scratch, "git", f"git+{ROOT.as_uri()}")
    session.run(python.with_name("graphlift"), "demo")
    # Resolving an installed layer again follows its recorded siblings, which must outlive pip's clone.
    commit = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
    (metadata,) = python.parents[1].glob(f"lib/*/site-packages/{TOP.name}-*.dist-info/METADATA")
    siblings = re.findall(r"(?m)^Requires-Dist: graphlift-.*", metadata.read_text())
    if not siblings or not all(f"@{commit}#" in sibling for sibling in siblings):
        session.error(f"The layers are not pinned to commit {commit}: {siblings}")


def _run_examples(session: nox.Session, python: Path, layer: Layer) -> None:
    """Each may add the libraries that it imports itself, such as NumPy, but never another layer."""
    libraries = TOP.pyproject["dependency-groups"]["models"]
    for example in EXAMPLES:
        if example.layer == layer and not example.downloads:
            imported = imported_packages(example.script)
            if needed := [each for each in libraries if re.split("[<=>]", each)[0] in imported]:
                _pip_install(session, python, *needed)
            session.run(python, "-I", example.script)


def _pip_install(session: nox.Session, python: Path, *arguments: str) -> None:
    session.run(python, "-m", "pip", "install", f"--constraint={CONSTRAINTS}", *arguments, silent=True)


def _install(session: nox.Session, scratch: Path, name: str, *arguments: str) -> Path:
    python = virtual(session, name, home=scratch)
    _pip_install(session, python, *arguments)
    session.run(python, "-m", "pip", "check")
    return python
