"""The scripts in docs/examples/, and what each needs in order to run."""

import ast
import dataclasses
from pathlib import Path

from automation.layers import LAYERS, ROOT, Layer
from automation.snippets import DOWNLOAD


def imported_packages(file: Path) -> set[str]:
    names: set[str] = set()
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


@dataclasses.dataclass(frozen=True)
class Example:
    script: Path

    @property
    def layer(self) -> Layer:
        """The highest layer that it imports."""
        imported = imported_packages(self.script)
        return next((layer for layer in reversed(LAYERS) if layer.module in imported), LAYERS[-1])

    @property
    def downloads(self) -> bool:
        """Whether it calls `from_pretrained`, or its docstring says that it needs a download."""
        text = self.script.read_text()
        summary = ast.get_docstring(ast.parse(text)) or ""
        return ".from_pretrained(" in text or f"needs {DOWNLOAD}" in summary.lower()


EXAMPLES = tuple(map(Example, sorted(ROOT.glob("docs/examples/*.py"))))
