"""Compiled pieces as plain data. Loading one that was built for the CPU imports nothing of Inductor."""

from __future__ import annotations

import hashlib
import importlib.machinery
import importlib.util
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from graphlift.compat import compilers
from graphlift.ir.pieces import Piece
from graphlift.runtime.draws import draw
from graphlift.runtime.wiring import Code, Kernel, Wiring
from graphlift_effects import define

MODULE = "graphlift_kernels"
_loaded: dict[str, ModuleType] = {}


Order = tuple[Piece, Sequence[int | None]]
"""A piece, and a likely value for each of its int inputs."""


def library_name(library: bytes) -> str:
    return hashlib.blake2b(library, digest_size=16).hexdigest()


def _import(name: str, fetch: Callable[[str], bytes]) -> ModuleType:
    if name not in _loaded:
        with tempfile.TemporaryDirectory(prefix="graphlift-") as folder:
            path = Path(folder, f"{name}.so")
            path.write_bytes(fetch(name))
            loader = importlib.machinery.ExtensionFileLoader(MODULE, str(path))
            module = loader.create_module(importlib.machinery.ModuleSpec(MODULE, loader, origin=str(path)))
            loader.exec_module(module)
        module.bind(compilers.data_pointer_reader())
        _loaded[name] = module
    return _loaded[name]


class Artifact(Protocol):
    def load(self, fetch: Callable[[str], bytes]) -> Kernel:
        """`fetch` gives a library by its name."""


class Native(NamedTuple):
    """Inductor's Python, which calls C++ kernels that were built with those of other graphs."""

    source: str
    constants: Mapping[str, Any]
    library: str
    kernels: Mapping[str, str]
    """For each that `source` calls, its name in the library."""

    def load(self, fetch: Callable[[str], bytes]) -> Kernel:
        functions = {name: getattr(_import(self.library, fetch), own) for name, own in self.kernels.items()}
        return define("kernel", self.source, {**self.constants, **functions, "draw": draw})()  # type: ignore[no-any-return]


class InProcess(NamedTuple):
    """A kernel that cannot leave this process."""

    kernel: Kernel

    def load(self, fetch: Callable[[str], bytes]) -> Kernel:
        return self.kernel

    def __reduce__(self) -> Any:
        raise TypeError("this kernel cannot be stored")


class Built(NamedTuple):
    wiring: Wiring
    forward: Artifact
    backwards: Sequence[Artifact | None]

    def load(self, fetch: Callable[[str], bytes]) -> Code:
        return Code(
            self.wiring,
            self.forward.load(fetch),
            [each.load(fetch) if each else None for each in self.backwards],
        )


class Refusal(NamedTuple):
    """A piece that cannot be lowered, and so runs with eager kernels."""

    why: str


class Batch(NamedTuple):
    """What became of some pieces that were compiled together."""

    results: list[Built | Refusal]
    libraries: dict[str, bytes]
