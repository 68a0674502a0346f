"""What follows `--` on nox's command line: layers first, then arguments for the session's tool."""

import dataclasses
import itertools
import os
from pathlib import Path

import nox

from automation import environments
from automation.layers import LAYERS, ROOT, Layer


@dataclasses.dataclass
class Request:
    session: nox.Session
    layers: tuple[Layer, ...]
    arguments: list[str]
    everything: bool
    system: bool

    @classmethod
    def of(cls, session: nox.Session, layers: tuple[Layer, ...] = LAYERS) -> "Request":
        """A session with no `layers` to choose from passes every word on."""
        words = [word for word in session.posargs if word != "--system"]
        known = {layer.name: layer for layer in layers}
        names = list(itertools.takewhile(lambda word: not word.startswith("-"), words)) if known else []
        for name in names:
            if name not in known:
                session.error(f"Unknown layer {name!r}. This session takes: {', '.join(known)}")
        chosen = tuple(known[name] for name in names)
        return cls(session, chosen or layers, words[len(names) :], not chosen, "--system" in session.posargs)

    def python(self, *requirement_files: Path, builds: bool = True) -> Path:
        """The interpreter to use. Under `--system`, nothing is installed."""
        if self.system:
            return environments.system(self.session, LAYERS if builds else ())
        python = environments.development(self.session)
        for file in requirement_files:
            if file.exists():
                step = "-".join(file.relative_to(ROOT).with_suffix("").parts)
                environments.install(self.session, python, step, f"-r{file}", inputs=[file], pinned=True)
        return python

    def run(self, python: Path, *arguments: str | Path) -> None:
        """Run `python` on the checkout's source, whether or not that is installed there."""
        sources = [str(layer.package.parent) for layer in LAYERS]
        # A host may supply its libraries through PYTHONPATH; they would not suit an environment of ours.
        if self.system and os.environ.get("PYTHONPATH"):
            sources.append(os.environ["PYTHONPATH"])
        path = os.pathsep.join([str(python.parent), os.environ["PATH"]])
        self.session.run(python, *arguments, env={"PYTHONPATH": os.pathsep.join(sources), "PATH": path})

    def folders(self, parent: str) -> list[str]:
        """The chosen layers' folders under `parent`, where they have one."""
        return [f"{parent}/{layer.name}" for layer in self.layers if (ROOT / parent / layer.name).is_dir()]
