"""How another process finds a pinned object again. A path is a source, so following one runs no code.

It starts at the imported modules, at the frames of the point, or at the values of the call. Nothing is
imported on the way. A path only proposes an object: its fingerprint and the guards decide.
"""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from graphlift.cache.fingerprints import DESCRIPTORS, is_keyed, is_known_by_value, module_of
from graphlift.compat import markers, names
from graphlift.files.version import OWN_PACKAGES
from graphlift_guards import CodeIs, Equals, Guard, Is, TensorMatches, TypeIs
from graphlift_interpreter.extend import Layout
from graphlift_sources import Constant, Missing, Source
from graphlift_sources.extend import class_dict
from graphlift_variables.extend import FIELDS, GLOBALS, MRO, POLYFILLS

_CODE, _CONSTANTS = FIELDS["__code__"], vars(types.CodeType)["co_consts"]
_QUALIFIED_NAME = vars(type)["__qualname__"]
_LISTED_MODULES = ("builtins", "types", "torch", "torch._C", "numpy")
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType)


def modules_root() -> Source:
    return Constant(sys.modules, "sys.modules")


def frames_root(layout: Layout) -> Source:
    return Constant(_parts(layout), "frames")


def _parts(layout: Layout) -> tuple[object, ...]:
    return tuple(part for shape in layout.frames for part in (shape.program.code, shape.globals.real))


def holder_of(path: Source) -> Source:
    """The source that is guarded, where a path ends at its class or its code."""
    return path.base if path.base and (path.kind == "type" or path.operand is _CODE) else path


def is_own(value: Any) -> bool:
    """Whether it is a function or class of graphlift's that plain pickling finds by name."""
    home = module_of(value)
    if type(home) is not str or home.partition(".")[0] not in OWN_PACKAGES:
        return False
    path = _qualified_name(value).split(".")
    return functools.reduce(lambda at, name: getattr(at, name, None), path, sys.modules.get(home)) is value


def _qualified_name(value: Any) -> str:
    return str(_QUALIFIED_NAME.__get__(value) if issubclass(type(value), type) else value.__qualname__)


class ObjectPaths:
    """The paths to what one segment pins."""

    def __init__(self, layout: Layout, guards: Iterable[Guard]) -> None:
        self.modules, self.frames = modules_root(), frames_root(layout)
        self._in_frames = {id(part): self.frames.item(index) for index, part in enumerate(_parts(layout))}
        self._seen: dict[int, Source] = {}
        for index, part in enumerate(_parts(layout)):
            self._note(self.frames.item(index), part)
        for guard in guards:
            self._note_guard(guard)

    def _note_guard(self, guard: Any) -> None:
        kind = type(guard)
        if kind is TypeIs or kind is TensorMatches:
            cls = guard.cls if kind is TypeIs else guard.kind
            if id(cls) not in self._seen and not _starts_at(guard.source, cls):
                self._note(guard.source.type(), cls)
        elif kind is CodeIs and id(guard.code) not in self._seen:
            self._note(guard.source.field(_CODE), guard.code)
        elif kind is Is or kind is Equals:
            value = guard.obj if kind is Is else guard.value
            if id(value) not in self._seen and not _starts_at(guard.source, value):
                self._note(guard.source, value)

    def _note(self, source: Source, value: Any) -> None:
        if self._seen.setdefault(id(value), source) is not source:
            return
        if type(value) is types.CodeType:
            for path, nested in _nested(source, value):
                self._seen.setdefault(id(nested), path)
        elif issubclass(type(value), type):
            self._note(source.type(), type(value))
            for index, base in enumerate(MRO.__get__(value)):
                self._note(source.field(MRO).item(index), base)

    def to(self, value: Any) -> Source | None:
        """Any path by which a stand-in for `value` may soundly be found."""
        if id(value) in self._in_frames:
            return self._in_frames[id(value)]
        kind, seen = type(value), self._seen.get(id(value))
        if kind is types.CodeType:
            return seen or self._first(value, self._in_polyfills(value))
        if kind is frozenset:
            is_in_code = seen and seen.base and seen.base.operand is _CONSTANTS
            return seen if is_in_code else self._first(value, self._listed(value))
        if kind is types.FunctionType:
            is_marked = markers.mark_of(value) and is_keyed(value.__globals__.get("__name__"))
            return self.in_library(value) or (seen if is_marked else None)
        if kind is dict:
            return self._first(value, self._by_name(value)) or (
                seen if seen and seen.operand is GLOBALS else None
            )
        if issubclass(kind, (type, types.ModuleType, types.BuiltinFunctionType, *DESCRIPTORS)):
            return self._first(value, self._by_name(value)) or seen
        return self.in_library(value) or (seen if is_known_by_value(value) else None)

    def in_library(self, value: Any) -> Source | None:
        """The path to something whose behaviour is settled by the versions in the key."""
        kind = type(value)
        if kind is types.FunctionType and not is_keyed(value.__globals__.get("__name__")):
            return None
        if issubclass(kind, (type, *_FUNCTIONS)) and not is_keyed(module_of(value) or "builtins"):
            return None
        return self._first(value, self._by_name(value))

    def _first(self, value: object, paths: Iterable[Source]) -> Source | None:
        for path in paths:
            try:
                if path.fetch() is value:
                    return path
            except Missing:
                continue
        return None

    def _by_name(self, value: Any) -> Iterator[Source]:
        kind = type(value)
        if issubclass(kind, names.OPERATOR_HOLDERS + names.OPERATOR_TYPES):
            path = self.modules.entry("torch").attribute("ops")
            for name in filter(None, names.operator_name(value).split(".")):
                path = path.query(getattr, name)  # torch makes these on first use.
            yield path
        elif issubclass(kind, (type, *_FUNCTIONS)):
            yield from self._by_qualified_name(value)
        elif kind in DESCRIPTORS:
            yield Constant(value.__objclass__).class_entry(value.__name__)
        elif kind is dict and type(value.get("__name__")) is str:
            yield self.modules.entry(value["__name__"]).instance_dict()
        elif issubclass(kind, types.ModuleType) and type(vars(value).get("__name__")) is str:
            yield self.modules.entry(vars(value)["__name__"])
        yield from self._listed(value)
        if kind is types.FunctionType:
            yield from self._in_polyfills(value)

    def _by_qualified_name(self, value: Any) -> Iterator[Source]:
        home, (first, *rest) = module_of(value), _qualified_name(value).split(".")
        if type(home) is str:
            module = self.modules.entry(home)
            yield functools.reduce(Source.class_entry, rest, module.attribute(first))
            if rest:
                yield module.attribute(rest[-1])
        if type(value) is types.BuiltinFunctionType and issubclass(type(value.__self__), type):
            yield Constant(value.__self__).class_entry(value.__name__)

    def _listed(self, value: object) -> Iterator[Source]:
        """Under any name. A library's variables may hold anything, so there only constants are looked for."""
        is_constant = issubclass(type(value), (type, types.BuiltinFunctionType)) or is_known_by_value(value)
        for home in (
            (*_LISTED_MODULES, *_own_modules()) if is_constant or _is_numpys(value) else _own_modules()
        ):
            name = _names_in(home).get(id(value))
            if name is not None:
                yield self.modules.entry(home).attribute(name)

    def _in_polyfills(self, value: object) -> Iterator[Source]:
        """No guard leads to a polyfill or its code, and some are closures that only the registry holds."""
        for home in _own_modules():
            namespace = vars(sys.modules[home])
            for name, each in list(namespace.items()) if "__graphlift_polyfill__" in namespace else ():
                if each is POLYFILLS:
                    table = self.modules.entry(home).attribute(name)
                    yield from (table.entry(real) for real, made in POLYFILLS.items() if made is value)
                elif type(each) in (type, types.FunctionType) and each.__module__ == home:
                    yield from _inside(self.modules.entry(home).attribute(name), each, value)


def _inside(source: Source, holder: Any, value: object) -> Iterator[Source]:
    if holder is value:
        yield source
    elif type(holder) is type:
        for name, member in class_dict(holder).items():
            if type(member) is types.FunctionType:
                yield from _inside(source.class_entry(name), member, value)
    elif type(value) is types.CodeType and holder.__code__.co_filename == value.co_filename:
        yield from (path for path, code in _nested(source.field(_CODE), holder.__code__) if code is value)


def _nested(source: Source, code: types.CodeType) -> Iterator[tuple[Source, object]]:
    """The code, and those of its constants that cannot be copied."""
    yield source, code
    for index, constant in enumerate(code.co_consts):
        if type(constant) is types.CodeType:
            yield from _nested(source.field(_CONSTANTS).item(index), constant)
        elif type(constant) is frozenset:
            yield source.field(_CONSTANTS).item(index), constant


def _starts_at(source: Source, value: object) -> bool:
    root = source.chain()[0]
    return type(root) is Constant and root.get(None) is value


def _is_numpys(value: object) -> bool:
    return str(module_of(type(value))).partition(".")[0] == "numpy"


@functools.cache
def _own_modules() -> tuple[str, ...]:
    return tuple(name for name in list(sys.modules) if name.partition(".")[0] in OWN_PACKAGES)


@functools.cache
def _names_in(module: str) -> dict[int, str]:
    """A hint, which every use checks."""
    return {id(value): name for name, value in reversed(list(vars(sys.modules[module]).items()))}
