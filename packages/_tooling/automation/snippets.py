"""Runs the Python blocks of one Markdown page, in order and in one namespace: `snippets.py PAGE`.

A block is left out if the line above its fence is `<!-- needs a download -->` and `--download` is not given,
or if it is `<!-- needs a GPU -->` and there is none. Tracebacks give the page's own line numbers.
"""

import re
import sys
from pathlib import Path
from typing import NamedTuple

DOWNLOAD, GPU = "a download", "a GPU"
_BLOCK = re.compile(
    r"^(?: *<!-- needs (?P<needs>[^\n]*) -->\n+)?"
    r"(?P<indent> *)```(?:python|py)\n(?P<code>.*?)^(?P=indent)```",
    re.MULTILINE | re.DOTALL,
)


class Snippet(NamedTuple):
    code: str  # Padded with empty lines, to lie where it does in the page.
    needs: str | None


def read(page: Path) -> list[Snippet]:
    text = page.read_text()
    snippets = []
    for block in _BLOCK.finditer(text):
        if block["needs"] not in (None, DOWNLOAD, GPU):
            raise ValueError(f"{page}: a snippet may need {DOWNLOAD} or {GPU}, not {block['needs']}")
        padding = "\n" * text.count("\n", 0, block.start("code"))
        snippets.append(
            Snippet(padding + re.sub(f"(?m)^{block['indent']}", "", block["code"]), block["needs"])
        )
    return snippets


def _has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def _run(page: Path, downloads: bool) -> None:
    # A real __main__, so that pickle and dataclasses find the classes that a page defines.
    module = sys.modules["__main__"] = type(sys)("__main__")
    for code, needs in read(page):
        if needs is None or (downloads if needs == DOWNLOAD else _has_gpu()):
            exec(compile(code, str(page), "exec"), vars(module))


if __name__ == "__main__":
    _run(Path(sys.argv[1]), "--download" in sys.argv)
