"""Work for another process, and its answer, as files. They hold graphs and code, and no tensor's data."""

from __future__ import annotations

import io
import pickle
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from graphlift.backends.kernels.artifacts import Batch
from graphlift.backends.kernels.catalogue import Catalogue, Shelf, Wanted
from graphlift.backends.kernels.compilers import KernelCompiler
from graphlift.compat import machine, names, targets

_CALLABLES = (types.FunctionType, types.BuiltinFunctionType, *names.OPERATOR_TYPES)


class Errand(NamedTuple):
    compiler: KernelCompiler
    shelf: Shelf | None
    wanted: Sequence[Wanted]
    flags: list[Any]
    settings: dict[str, dict[str, Any]]


class Answer(NamedTuple):
    built: Sequence[int] = ()
    """Which of the wanted pieces `batch` holds. Another process has put the rest on the shelf."""
    batch: Batch | None = None
    failure: str | None = None


class _Writer(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        return targets.name_of(value) if isinstance(value, _CALLABLES) else None


class _Reader(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return targets.find(name)


def packed(catalogue: Catalogue, wanted: Sequence[Wanted]) -> bytes:
    file = io.BytesIO()
    _Writer(file).dump(
        Errand(catalogue.compiler, catalogue.shelf, wanted, machine.flags(), machine.changed_settings())
    )
    return file.getvalue()


def answer_path(path: Path) -> Path:
    return path.with_suffix(".answer")


def carry_out(path: Path) -> None:
    try:
        payload = pickle.dumps(_answer(_Reader(io.BytesIO(path.read_bytes())).load()))
    except Exception as error:
        payload = pickle.dumps(Answer(failure=f"{type(error).__name__}: {error}"))
    path.write_bytes(payload)
    path.replace(answer_path(path))


def _answer(errand: Errand) -> Answer:
    catalogue = Catalogue(errand.compiler, errand.shelf)
    machine.set_flags(errand.flags)
    with machine.settings_applied(errand.settings), catalogue.turn_at(errand.wanted):
        built = [at for at, each in enumerate(errand.wanted) if not catalogue.is_shelved(each)]
        if not built:
            return Answer()
        wanted = [errand.wanted[at] for at in built]
        batch = errand.compiler.build([each.order for each in wanted])
        catalogue.store(wanted, batch)
    return Answer(built, batch)
