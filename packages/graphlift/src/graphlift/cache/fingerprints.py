"""What tracing takes for granted about a pinned object, because within one process it cannot change.

Another process may put any object with the same fingerprint and links in its place: all else is guarded.
"""

from __future__ import annotations

import enum
import functools
import hashlib
import marshal
import operator
import re
import sys
import types
from typing import Any

import numpy
import torch

from graphlift.compat import markers, names, operators, targets
from graphlift.files.version import OWN_PACKAGES
from graphlift_sources import Constant, Source
from graphlift_sources.extend import class_dict, show
from graphlift_variables.extend import C_FIELDS, C_METHODS, MRO, TUPLE_GETTER, is_fixed

_KEYED_PACKAGES = frozenset({*OWN_PACKAGES, "torch", "numpy", *sys.stdlib_module_names})
DESCRIPTORS = (*C_METHODS, *C_FIELDS)
_KNOWN_BY_TEXT = (torch.dtype, torch.layout, torch.memory_format, torch.finfo, torch.iinfo, numpy.ufunc)
_SCALARS = (types.NoneType, types.EllipsisType, bool, int, float, complex, str, bytes)
_CODE_FIELDS = operator.attrgetter(
    *("co_code", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_flags", "co_exceptiontable"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount"),
    *("co_linetable", "co_firstlineno", "co_filename", "co_name", "co_qualname"),
)
_CLASS_FIELDS = [vars(type)[f"__{name}__"] for name in ("name", "qualname", "basicsize", "dictoffset")]
_FLAGS, _MODULE = vars(type)["__flags__"], vars(type)["__module__"]
_HAS_VERSION_TAG = 1 << 19
_METHODS = (
    types.FunctionType,
    types.BuiltinFunctionType,
    classmethod,
    staticmethod,
    types.NoneType,
    *C_METHODS,
)
_CACHED = type(functools.cache(print))
_WITHOUT_BACK_REFERENCES = 2


class NotStorable(Exception):
    """Its message says why a segment is left to be traced again."""


def digest(plain: Any) -> bytes:
    """Equal in any process for equal tuples and lists of scalars."""
    return hashlib.blake2b(marshal.dumps(plain, _WITHOUT_BACK_REFERENCES), digest_size=16).digest()


def is_keyed(module: object) -> bool:
    """Whether the module of this name belongs to a package whose version is part of every key."""
    return type(module) is str and module.partition(".")[0] in _KEYED_PACKAGES


def module_of(value: Any) -> object:
    """The name of the module that a class or function claims."""
    try:
        return _MODULE.__get__(value) if issubclass(type(value), type) else value.__module__
    except AttributeError:
        return None


def code_digest(code: types.CodeType) -> bytes:
    return digest((_CODE_FIELDS(code), [_constant(each) for each in code.co_consts]))


def _constant(value: Any) -> object:
    kind = type(value)
    if kind is types.CodeType:
        return [code_digest(value)]
    if kind is tuple:
        return tuple(map(_constant, value))
    if kind is frozenset:
        return ["set", *sorted(digest(_constant(member)) for member in value)]
    if kind is slice:
        return ["slice", _constant((value.start, value.stop, value.step))]
    if kind not in _SCALARS:
        raise NotStorable(f"a code object has a {kind.__name__} among its constants")
    return value


def fingerprint_of(value: Any, classes: dict[int, bytes]) -> bytes:
    """`classes` remembers the bases that were described before, for one entry."""
    if not issubclass(type(value), type):
        return digest((class_name(type(value)), _fingerprint(value)))
    for base in MRO.__get__(value):
        if id(base) not in classes:
            classes[id(base)] = digest(_class_fingerprint(base))
    return digest((class_name(type(value)), [classes[id(base)] for base in MRO.__get__(value)]))


def _fingerprint(value: Any) -> object:
    kind = type(value)
    if kind is types.CodeType:
        return code_digest(value)
    if kind is types.FunctionType:
        return _function_fingerprint(value)
    if kind is types.BuiltinFunctionType:
        return str(value.__module__), value.__qualname__
    if kind in DESCRIPTORS:
        return value.__name__, class_name(value.__objclass__)
    if kind is dict:
        return "__graphlift_polyfill__" in value, bool(value.get("__builtins__"))
    if issubclass(kind, (*names.OPERATOR_TYPES, *names.OPERATOR_HOLDERS)):
        return _operator_fingerprint(value)
    if issubclass(kind, types.ModuleType):
        return _summary(vars(value).get("__name__")), "__getattr__" in vars(value)
    return _value_fingerprint(value)


def _value_fingerprint(value: Any) -> object:
    kind = type(value)
    if kind in _KNOWN_BY_TEXT:
        return repr(value)
    if kind is re.Pattern:
        return value.pattern, value.flags
    if kind is TUPLE_GETTER:
        return _summary(value.__reduce__()[1])
    if kind is types.UnionType or kind is types.GenericAlias or _is_typings(value):
        return value.__qualname__ if kind is _CACHED else repr(value)
    if kind is type(numpy.prod) or issubclass(kind, enum.Enum):
        return vars(value).get("__name__") or value._name_
    return None


def is_known_by_value(value: object) -> bool:
    """Whether its fingerprint and links say all there is to know of it."""
    kinds = (*_KNOWN_BY_TEXT, re.Pattern, TUPLE_GETTER, types.UnionType, types.GenericAlias)
    return type(value) in kinds or _is_typings(value)


def _is_typings(value: Any) -> bool:
    """A hint, or a cache in which `typing` keeps some. All that is read of one is guarded."""
    maker = vars(value).get("__wrapped__") if type(value) is _CACHED else type(value)
    return module_of(maker) == "typing" and not isinstance(value, type)


def _operator_fingerprint(value: Any) -> object:
    name = names.operator_name(value)
    if not isinstance(value, names.OPERATOR_TYPES) or operators.is_keyed(value):
        return name
    schema = targets.opaque_schema(value)
    if schema is None:
        raise NotStorable(f"it uses the custom operator {name}, whose Python is traced without guards")
    registrations, fakes = operators.registrations(value)
    return schema, registrations, [*map(_function_fingerprint, fakes)]


def class_name(cls: type) -> str:
    return f"{module_of(cls)}.{_CLASS_FIELDS[1].__get__(cls)}"


def _class_fingerprint(cls: type) -> object:
    """Its layout, and which special methods it has. Of a C class, nothing at all is guarded."""
    identity = class_name(cls), [field.__get__(cls) for field in _CLASS_FIELDS]
    entries: Any = class_dict(cls)
    if not is_fixed(cls):
        special = [name for name in entries if type(name) is str and name.endswith("__")]
        members = [
            (name, type(entries[name]).__name__) for name in special if type(entries[name]) in _METHODS
        ]
        abstract = entries.get("__abstractmethods__")
        members += [(name, "abstract") for name in abstract] if type(abstract) is frozenset else []
    else:
        members = (
            [] if is_keyed(module_of(cls)) else [(name, _summary(each)) for name, each in entries.items()]
        )
    return identity, _FLAGS.__get__(cls) & ~_HAS_VERSION_TAG, sorted(members)


def _function_fingerprint(function: types.FunctionType) -> object:
    """A rule stands in for its body, so no guard covers its defaults, its closure or what it calls."""
    words, home = function.__code__.co_names, function.__globals__
    found = [home.get(word) for word in words]
    found += [vars(each).get(word) for each in found if type(each) is types.ModuleType for word in words]
    callees = [_summary(each) for each in found if callable(each)]
    cells = [_summary(_contents(cell)) for cell in function.__closure__ or ()]
    defaults = _summary((function.__defaults__, *(function.__kwdefaults__ or {}).items()))
    place = _summary((function.__module__, home.get("__name__")))
    return _summary(function), place, str(markers.mark_of(function)), defaults, cells, callees


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _summary(value: Any) -> str:
    if type(value) is types.FunctionType:
        return f"{value.__name__} {code_digest(value.__code__).hex()}"
    return repr(value) if type(value) in _KNOWN_BY_TEXT else show(value)


def links_of(value: Any) -> list[tuple[Source, object]]:
    """The objects that tracing reaches from `value` with no guard, and the way to each."""
    kind = type(value)
    if issubclass(kind, type) and kind is not type:
        return [(Constant(value).type(), kind)]
    if kind is dict and value.get("__builtins__"):  # A named tuple's are empty, and never consulted.
        return [(Constant(value).entry("__builtins__"), value["__builtins__"])]
    if kind in DESCRIPTORS and not is_fixed(value.__objclass__):
        return [(Constant(value).field(vars(kind)["__objclass__"]), value.__objclass__)]
    if kind is types.UnionType or kind is types.GenericAlias:
        fields = [name for name in ("__origin__", "__args__") if name in vars(kind)]
        return [(Constant(value).field(vars(kind)[name]), getattr(value, name)) for name in fields]
    return []
