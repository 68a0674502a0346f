"""Compiled pieces by their structure: in this process, for every compiled function, and on disk."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import logging
import pickle
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from graphlift.backends.kernels.artifacts import Batch, Built, Order, Refusal
from graphlift.backends.kernels.compilers import KernelCompiler
from graphlift.compat import targets
from graphlift.ir.pieces import Piece
from graphlift.runtime.wiring import Code
from graphlift_guards.extend import fold_expression

_MOST_IN_PROCESS = 1024
_ADDRESS = re.compile(" at 0x[0-9a-f]+")
_log = logging.getLogger("graphlift.cache")


class Shelf(Protocol):
    """Somewhere that bytes outlive the process. It may lose any of them, and never raises."""

    def read(self, key: str) -> Iterator[bytes]: ...

    def write(self, key: str, payload: bytes) -> None: ...

    def reserved(self, key: str) -> contextlib.AbstractContextManager[object]:
        """Waits until no other process is inside for the same key."""


class Wanted(NamedTuple):
    key: str
    order: Order
    is_storable: bool


class _Known(NamedTuple):
    code: Code | Refusal
    keeps: object
    """Whatever the key names by its address."""


_known: collections.OrderedDict[str, list[_Known]] = collections.OrderedDict()


def forget() -> None:
    _known.clear()


def holds(conditions: Sequence[Any], inputs: Sequence[Any]) -> bool:
    try:
        return all(fold_expression(each, lambda position: inputs[int(position)]) for each in conditions)
    except ArithmeticError:
        return False


class Catalogue:
    def __init__(self, compiler: KernelCompiler, shelf: Shelf | None) -> None:
        self.compiler, self.shelf = compiler, shelf if compiler.is_slow else None

    def wanted(self, orders: Sequence[Order]) -> list[Wanted]:
        settings = repr(self.compiler.settings_key(set().union(*(piece.devices() for piece, _ in orders))))
        names: dict[int, str | None] = {}
        found = []
        for piece, hints in orders:
            strangers: list[object] = []

            def name_of(target: Any, piece: Piece = piece, strangers: list[object] = strangers) -> str:
                name = (
                    names[id(target)] if id(target) in names else names.setdefault(id(target), _name(target))
                )
                if name is None:
                    strangers.append(target)
                return name or f"{id(target)} in {id(self)}"

            # Code is tuned for the sizes at hand, though it serves others.
            text = f"{piece.digest(name_of)} {[hint and hint.bit_length() // 2 for hint in hints]} {settings}"
            key = hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
            found.append(Wanted(key, (piece, hints), not strangers and not _ADDRESS.search(settings)))
        return found

    def find(self, wanted: Wanted) -> Code | Refusal | None:
        """Without compiling."""
        for known in _known.get(wanted.key, ()):
            if isinstance(known.code, Refusal) or holds(known.code.wiring.conditions, wanted.order[1]):
                with contextlib.suppress(KeyError):
                    _known.move_to_end(wanted.key)
                return known.code
        for payload in self.shelf.read(wanted.key) if self.shelf and wanted.is_storable else ():
            try:
                built = pickle.loads(payload)
                if holds(built.wiring.conditions, wanted.order[1]):
                    return self._remember(wanted, built.load(self._stored_library))
            except Exception as error:
                _log.debug("the stored code of a piece cannot be loaded: %r", error)
        return None

    def is_shelved(self, wanted: Wanted) -> bool:
        payloads = self.shelf.read(wanted.key) if self.shelf and wanted.is_storable else ()
        for payload in payloads:
            with contextlib.suppress(Exception):
                built = pickle.loads(payload)
                library = getattr(built.forward, "library", "")
                if holds(built.wiring.conditions, wanted.order[1]) and (
                    not library or self._stored_library(library)
                ):
                    return True
        return False

    def missing(self, wanted: Sequence[Wanted]) -> list[Wanted]:
        distinct = {(each.key, *each.order[1]): each for each in wanted}
        return [each for each in distinct.values() if self.find(each) is None]

    def compile(self, wanted: Sequence[Wanted]) -> None:
        """Afterwards `find` knows them all. Processes that want the same take turns, so that one compiles."""
        with self.turn_at(missing := self.missing(wanted)):
            while missing := self.missing(missing):
                first = [
                    *{each.key: each for each in missing}.values()
                ]  # Its code may serve the other sizes.
                batch = self.compiler.build([each.order for each in first])
                self.adopt(first, batch)
                self.store(first, batch)
                missing = [each for each in missing if not any(each is done for done in first)]

    def turn_at(self, wanted: Sequence[Wanted]) -> contextlib.AbstractContextManager[object]:
        keys = [each.key for each in wanted if each.is_storable]
        return self.shelf.reserved(min(keys)) if self.shelf and keys else contextlib.nullcontext()

    def adopt(self, wanted: Sequence[Wanted], batch: Batch) -> None:
        for each, result in zip(wanted, batch.results, strict=True):
            self._remember(
                each, result.load(batch.libraries.__getitem__) if isinstance(result, Built) else result
            )

    def store(self, wanted: Sequence[Wanted], batch: Batch) -> None:
        pairs = zip(wanted, batch.results, strict=True)
        storable = [
            (each.key, result) for each, result in pairs if each.is_storable and isinstance(result, Built)
        ]
        if self.shelf is None or not storable:
            return
        for name, library in batch.libraries.items():
            self.shelf.write(name, library)
        for key, built in storable:
            try:
                self.shelf.write(key, pickle.dumps(built))
            except (TypeError, AttributeError, pickle.PicklingError) as error:
                _log.info("the code of a piece is not stored: %s", error)

    def _stored_library(self, name: str) -> bytes:
        assert self.shelf is not None
        return next(self.shelf.read(name))

    def _remember(self, wanted: Wanted, code: Code | Refusal) -> Code | Refusal:
        keeps = None if wanted.is_storable else (wanted.order, self)
        _known.setdefault(wanted.key, []).append(_Known(code, keeps))
        while len(_known) > _MOST_IN_PROCESS:
            _known.popitem(last=False)
        return code


def _name(target: Any) -> str | None:
    """A text that settles what lowering will make of a call."""
    own: str | None = getattr(target, "graphlift_identity", None) if isinstance(target, tuple) else None
    return own or targets.name_of(target) or targets.opaque_schema(target)
