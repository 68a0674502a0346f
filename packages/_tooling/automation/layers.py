"""The distributions of this repository. Every fact about one is read from its pyproject.toml."""

import dataclasses
import tomllib
from pathlib import Path
from typing import Any

TOOLING = Path(__file__).resolve().parents[1]
ROOT = TOOLING.parents[1]


@dataclasses.dataclass(frozen=True)
class Layer:
    name: str

    @property
    def is_top(self) -> bool:
        return self.name == "graphlift"

    @property
    def folder(self) -> Path:
        return ROOT / "packages" / self.name

    @property
    def project(self) -> Path:
        """The folder that holds pyproject.toml."""
        return ROOT if self.is_top else self.folder

    @property
    def module(self) -> str:
        return self.name if self.is_top else f"graphlift_{self.name}"

    @property
    def package(self) -> Path:
        return self.folder / "src" / self.module

    @property
    def pyproject(self) -> dict[str, Any]:
        return tomllib.loads((self.project / "pyproject.toml").read_text())

    @property
    def pin(self) -> str:
        project = self.pyproject["project"]
        return f"{project['name']}=={project['version']}"

    @property
    def build_script(self) -> Path:
        return self.folder / "build_native.py"

    @property
    def csrc(self) -> Path:
        return ROOT / "csrc" / self.name

    @property
    def is_native(self) -> bool:
        return self.csrc.is_dir()

    @property
    def requirements(self) -> list[str]:
        """What it needs from an index: its dependencies other than layers."""
        pyproject = self.pyproject
        declared = pyproject["tool"]["poetry"].get("dependencies", {})
        ranges = [
            name + spec for name, spec in declared.items() if isinstance(spec, str) and name != "python"
        ]
        return [*pyproject["project"].get("dependencies", ()), *ranges]


TORCH_FREE = tuple(map(Layer, ("sources", "guards", "effects", "variables", "interpreter")))
TOP = Layer("graphlift")
LAYERS = (*TORCH_FREE, Layer("quant"), TOP)
