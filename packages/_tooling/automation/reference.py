"""Writes docs/api.md from the docstrings of what each package exports: `python -m automation.reference`."""

import ast
import importlib
import importlib.util
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from automation.layers import LAYERS, ROOT, TOP, Layer

PAGE = ROOT / "docs/api.md"
_INTRODUCTION = """\
# API reference

Each package's `__all__`, with the first paragraph of each docstring; `help()` has the rest. Programs that
use these names keep working in later releases. `<package>.extend` is for building a layer on top, and may
change. `nox -s api` writes this page."""
_WIDTH = 120


def render() -> str:
    layers = (TOP, *(layer for layer in reversed(LAYERS) if not layer.is_top))
    return "\n\n".join([_INTRODUCTION, *(part for layer in layers for part in _section(layer))]) + "\n"


def _section(layer: Layer) -> Iterator[str]:
    package = importlib.import_module(layer.module)
    yield f"## `{layer.module}`"
    yield textwrap.fill(_summary(package.__doc__), _WIDTH)
    yield "\n".join(["| Name | What it is |", "|---|---|", *_rows(package, _assigned_docstrings(layer))])
    if importlib.util.find_spec(f"{layer.module}.extend"):
        names = sorted(importlib.import_module(f"{layer.module}.extend").__all__)
        yield textwrap.fill(f"`{layer.module}.extend`: {_listed(names)}", _WIDTH)


def _rows(module: ModuleType, assigned: dict[str, str], prefix: str = "") -> Iterator[str]:
    for name in sorted(module.__all__, key=str.lower):
        value = getattr(module, name)
        is_defined = inspect.isclass(value) or inspect.isroutine(value) or inspect.ismodule(value)
        text = _summary(value.__doc__ if is_defined else assigned.get(name))
        if inspect.isclass(value):
            if text.startswith(f"{name}("):  # What a dataclass or named tuple makes up for itself.
                text = ""
            if methods := _methods(value):
                text += f" Methods: {_listed(methods)}."
        cells = f"`{prefix}{name}{_arguments(value)}`", text.strip()
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
        if inspect.ismodule(value):
            yield from _rows(value, assigned, f"{name}.")


def _summary(docstring: str | None) -> str:
    return " ".join(inspect.cleandoc(docstring or "").partition("\n\n")[0].split())


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _methods(cls: type) -> list[str]:
    return sorted(name for name in vars(cls) if name[0] != "_" and inspect.isroutine(getattr(cls, name)))


def _arguments(value: Any) -> str:
    if not (inspect.isclass(value) or inspect.isroutine(value)) or getattr(value, "_is_protocol", False):
        return ""
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:  # An exception with no `__init__` of its own.
        return ""
    text = str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))
    return re.sub(r"<[\w.]+ object at 0x\w+>", "...", text)


def _assigned_docstrings(layer: Layer) -> dict[str, str]:
    """The strings that follow assignments, which Python itself does not keep."""
    found = {}
    for file in sorted(layer.package.rglob("*.py")):
        for pair in itertools.pairwise(ast.parse(file.read_text()).body):
            match pair:
                case (
                    ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)),
                    ast.Expr(ast.Constant(str(text))),
                ):
                    found[name] = text
    return found


if __name__ == "__main__":
    PAGE.write_text(render())
