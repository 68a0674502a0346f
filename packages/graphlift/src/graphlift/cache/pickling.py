"""Pickles that copy only what is known to be plain data. All else is found again by a path, or refused."""

from __future__ import annotations

import functools
import io
import itertools
import pickle
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy
import torch

from graphlift.cache.fingerprints import NotStorable, class_name, fingerprint_of, links_of, module_of
from graphlift.cache.object_paths import ObjectPaths, frames_root, holder_of, is_own, modules_root
from graphlift.compat.overrides import DisableAll
from graphlift.files.version import OWN_PACKAGES
from graphlift.ir.graph import Graph, Input, Node
from graphlift.ir.metadata import Meta
from graphlift_guards import Distinct, Guard, Is, IsNot, KeyOrder, TensorMatches
from graphlift_interpreter.extend import BASE, Break, Caller, Globals, Go, Point, Program, Step, decode
from graphlift_sources import Constant, Local, Probe, Source
from graphlift_sources.extend import show

_Reducer = Callable[[Any], Any]
_ATOMS = (types.NoneType, bool, int, float, bytes, tuple, types.EllipsisType, types.NotImplementedType)


class Mismatch(Exception):
    """An entry does not fit this process. `source` is where it differs, if that is one place."""

    def __init__(self, text: str, source: Source | None = None) -> None:
        super().__init__(text)
        self.source = source


def _as_usual(value: object) -> Any:
    return NotImplemented


def _source(source: Source) -> Any:
    if type(source) is Constant:
        _require_identity(source.get(None))
    make, arguments, *labelled = source.__reduce__()
    return (_labelled, (source.label, make, *arguments)) if labelled else (make, arguments)


def _labelled(label: str, make: Callable[..., Source], *arguments: object) -> Source:
    source = make(*arguments)
    source.label = label
    return source


def _with_sequences(value: Any) -> Any:
    kind, fields = value.__reduce__()
    return kind, tuple([tuple(field) if type(field) is list else field for field in fields])


def _on_identity(guard: Guard) -> Any:
    kind, (source, value) = guard.__reduce__()
    _require_identity(value)
    return kind, (source, value)


def _require_identity(value: Any) -> None:
    """A copy will not do for a value that was compared with `is`, unless there is only one."""
    kind = type(value)
    is_copied = kind in (str, bytes, float, complex, range, tuple) or (kind is frozenset and len(value) < 2)
    if is_copied or (kind is int and not -5 <= value <= 256):
        raise NotStorable(f"it depends on the identity of a {kind.__name__}")


def _by_fields(value: Any) -> Any:
    return type(value), tuple([getattr(value, name) for name in value.__dataclass_fields__])


def _numpy_scalar(kind: type, data: bytes) -> object:
    return numpy.frombuffer(data, kind)[0]


def _node(node: Node) -> Any:
    """It is filled after it is made, since its metadata may name a later node that reads its size."""
    kind: type = type(node)
    return _new_node, (kind,), tuple([getattr(node, name) for name in _slots(kind)]), None, None, _fill_node


def _new_node(kind: type) -> object:
    return object.__new__(kind)


def _fill_node(node: Node, state: Sequence[object]) -> None:
    kind: type = type(node)
    for name, value in zip(_slots(kind), state, strict=True):
        setattr(node, name, value)


@functools.cache
def _slots(kind: type) -> list[str]:
    return [name for cls in kind.__mro__[:-1] for name in vars(cls)["__slots__"]]


_EVERYWHERE: dict[type, _Reducer] = {
    **dict.fromkeys((Source, Local, Constant, Probe), _source),
    **dict.fromkeys((complex, range, slice, torch.device, torch.Size), _as_usual),
    **dict.fromkeys(
        (kind for kind in numpy.sctypeDict.values() if issubclass(kind, (numpy.number, numpy.bool_))),
        lambda scalar: (_numpy_scalar, (type(scalar), scalar.tobytes())),
    ),
}
_IN_SEGMENTS: dict[type, _Reducer] = {
    **_EVERYWHERE,
    **dict.fromkeys((*Guard.__subclasses__(), Go, Step), _as_usual),
    **dict.fromkeys((Distinct, KeyOrder, TensorMatches, Caller), _with_sequences),
    **dict.fromkeys((Is, IsNot), _on_identity),
    **dict.fromkeys((Break, Globals), _by_fields),
    Program: lambda program: (decode, (program.code,)),
}
_IN_GRAPHS: dict[type, _Reducer] = {
    **_EVERYWHERE,
    **dict.fromkeys((list, dict, Meta), _as_usual),
    **dict.fromkeys((Node, Input), _node),
    Graph: _by_fields,
}


def _anchors(point: Point, modules: Source, frames: Source) -> tuple[object, ...]:
    """What each process has its own of."""
    return point, point.cache, BASE, modules, frames


class Writer(pickle.Pickler):
    """Writes a series of pickles that share their objects."""

    reducers = _IN_SEGMENTS

    def __init__(self, point: Point, paths: ObjectPaths) -> None:
        self.file, self.paths = io.BytesIO(), paths
        super().__init__(self.file, pickle.HIGHEST_PROTOCOL)
        self.links: list[tuple[Source, object]] = []
        """Those of the objects that were pinned so far."""
        self._reducers = {id(kind): reducer for kind, reducer in self.reducers.items()}
        self._classes: dict[int, bytes] = {}
        self._copied = {*map(id, _ATOMS), *self._reducers}
        self._names: dict[int, tuple[object, Any]] = {}
        self._numbers: dict[int, int] = {}
        self._count = 0
        self.number(_anchors(point, paths.modules, paths.frames))

    def number(self, values: Iterable[object]) -> None:
        """Give each of `values` by its position in the reader's `numbered`. The caller keeps them alive."""
        addresses = list(map(id, values))
        self._numbers.update(zip(addresses, itertools.count(self._count)))
        self._count += len(addresses)

    def dump(self, value: object) -> None:
        with DisableAll():
            super().dump(value)

    def reduce(self, value: Any) -> Any:
        """How a source or a guard is made again."""
        recipe = self.reducer_override(value)
        return value.__reduce__() if recipe is NotImplemented else recipe

    def persistent_id(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            if " at 0x" in value:
                raise NotStorable("it uses the address of an object")
            return None
        if id(kind) in self._copied:
            return self._numbers.get(id(value))
        known = self._names.get(id(value))
        if known is None:
            known = self._names[id(value)] = value, self._name(value)
        return known[1]

    def reducer_override(self, value: Any) -> Any:
        reducer = self._reducers.get(id(type(value)))
        if reducer is None and issubclass(type(value), tuple):
            return type(value), tuple(value)
        return NotImplemented if reducer is None else reducer(value)

    def _name(self, value: Any) -> int | tuple[Source, bytes] | None:
        kind = type(value)
        if id(value) in self._numbers:
            return self._numbers[id(value)]
        if issubclass(kind, (type, types.FunctionType)) and is_own(value):
            return None
        if issubclass(kind, tuple) and str(module_of(kind)).partition(".")[0] in OWN_PACKAGES:
            if hasattr(kind, "_fields"):
                return None
        elif kind is frozenset and len(value) < 2:  # A larger one's copy might iterate in another order.
            return None
        fingerprint, path = fingerprint_of(value, self._classes), self._path(value)
        self.links += links_of(value)
        return path, fingerprint

    def _path(self, value: Any) -> Source:
        path = self.paths.to(value)
        if path is None:
            raise NotStorable(f"it holds {_describe(value)}, which another process could not recognise")
        return path


class GraphWriter(Writer):
    """A graph owns its lists and dicts. No guard covers what it calls, so that must be a library's."""

    reducers = _IN_GRAPHS

    def _path(self, value: Any) -> Source:
        if isinstance(value, type) and issubclass(value, torch.autograd.Function):
            return super()._path(value)  # Its backward is either covered by guards, or really called.
        path = self.paths.in_library(value)
        if path is None:
            raise NotStorable(f"its graph uses {_describe(value)}, whose behaviour no guard covers")
        return path


def _describe(value: object) -> str:
    if issubclass(type(value), (type, types.FunctionType, types.BuiltinFunctionType)):
        return f"the {'class' if isinstance(value, type) else 'function'} {show(value)}"
    return f"an object of type {class_name(type(value)).removeprefix('builtins.')}"


class Reader(pickle.Unpickler):
    """Reads what a `Writer` wrote. Objects that were distinct then must be distinct now."""

    def __init__(self, payload: bytes, point: Point, values: Sequence[object]) -> None:
        super().__init__(io.BytesIO(payload))
        self._values = values
        self.numbered = list(_anchors(point, modules_root(), frames_root(point.layout)))
        self._found: dict[int, object] = {}
        self._taken: set[int] = set()
        self._classes: dict[int, bytes] = {}

    def load(self) -> Any:
        with DisableAll():  # A user's mode would be shown every device that is made.
            return super().load()

    def persistent_load(self, name: Any) -> object:
        if type(name) is int:
            return self.numbered[name]
        if id(name) not in self._found:
            path, fingerprint = name
            value = path.fetch(self._values)
            if id(value) in self._taken or fingerprint_of(value, self._classes) != fingerprint:
                raise Mismatch(f"{path.name} is not what it was", holder_of(path))
            self._taken.add(id(value))
            self._found[id(name)] = value
        return self._found[id(name)]
