"""Install as a user would: outside the checkout, each time into a new environment."""

import re
import subprocess
from pathlib import Path

import nox

from automation.environments import CONSTRAINTS, virtual
from automation.layers import ROOT, TOP, Layer


def from_wheels(session: nox.Session, layer: Layer, scratch: Path) -> None:
    """Install `layer` with only its declared dependencies, and run its example."""
    python = _install(session, scratch, f"wheel-{layer.name}", f"--find-links={ROOT / 'dist'}", layer.pin)
    if layer.is_top:
        session.run(python.with_name("graphlift"), "demo")
    else:
        example = scratch / f"example_{layer.name}.py"
        example.write_text(first_example(layer))
        session.run(python, "-I", example)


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


def first_example(layer: Layer) -> str:
    readme = layer.project / "README.md"
    block = re.search(r"(?ms)^```python\n(.*?)^```", readme.read_text())
    if block is None:
        raise ValueError(f"{readme} has no python block")
    return block[1]


def _install(session: nox.Session, scratch: Path, name: str, *arguments: str) -> Path:
    python = virtual(session, name, home=scratch)
    session.run(python, "-m", "pip", "install", "--quiet", f"--constraint={CONSTRAINTS}", *arguments)
    session.run(python, "-m", "pip", "check")
    return python
