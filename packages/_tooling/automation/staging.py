"""A layer as a project that stands alone: its own C++, exact pins on siblings, no trace of the checkout."""

import re
import shutil
from pathlib import Path

from automation.layers import ROOT, Layer

_BUILT = shutil.ignore_patterns("*.so", "__pycache__")


def stage(layer: Layer, destination: Path) -> None:
    shutil.copytree(layer.package, destination / layer.package.relative_to(layer.project), ignore=_BUILT)
    if layer.is_native:
        shutil.copytree(layer.csrc, destination / "csrc" / layer.name, ignore=_BUILT)
        shutil.copy(layer.build_script, destination)
    shutil.copy(layer.project / "README.md", destination)
    shutil.copy(ROOT / "LICENSE", destination)
    (destination / "pyproject.toml").write_text(released_pyproject(layer))


def released_pyproject(layer: Layer) -> str:
    text = (layer.project / "pyproject.toml").read_text()
    version = layer.pyproject["project"]["version"]
    text = re.sub(r"(?m)^(graphlift-\w+) = \{ path.*", rf'\1 = "{version}"', text)
    return re.sub(r'"_backend"\nbackend-path = .*', '"poetry.core.masonry.api"', text)
