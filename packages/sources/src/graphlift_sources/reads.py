"""Raw reads of CPython's storage. None goes through an override, and any object is a safe argument.

Types are tested with `issubclass(type(x), ...)`, because `isinstance` asks the object for `__class__`.
csrc/guards/steps.cpp makes the same reads natively; a test holds the two to the same answers.
"""

import ctypes
import gc
import threading
from collections import OrderedDict, deque
from collections.abc import Iterator
from itertools import islice
from types import CellType, MappingProxyType
from typing import Any


class Missing(LookupError):
    """The value that a source names is not there."""


_ABSENT = object()
_LIST_ITERATOR: type = type(iter([]))
_PEEKABLE: tuple[type, ...] = (_LIST_ITERATOR, *(type(iter(s)) for s in ((), range(0), range(1 << 80))))
_PROXIES: tuple[type, ...] = (MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
_SCALARS = (str, int, bool, float, bytes)
_mro_of = type.__dict__["__mro__"].__get__
_namespace_of = type.__dict__["__dict__"].__get__
# A class can hide its instances' dict behind a `__dict__` property; the C API cannot be fooled.
_generic_dict = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)(
    ("PyObject_GenericGetDict", ctypes.pythonapi)
)


def _builtin_base(value: object, *bases: type) -> Any:
    for base in bases:
        if issubclass(type(value), base):
            return base
    raise Missing(f"not a {' or '.join(base.__name__ for base in bases)}")


def instance_dict(owner: Any) -> object:
    if issubclass(type(owner), type):
        raise Missing("a class has no instance dict")
    try:
        if issubclass(type(owner), threading.local):
            return threading.local.__getattribute__(owner, "__dict__")
        return _generic_dict(ctypes.py_object(owner), None)
    except Exception as error:
        raise Missing("no instance dict") from error


def entry(mapping: Any, key: object) -> object:
    try:
        value = dict.get(mapping, key, _ABSENT)
    except Exception as error:
        raise Missing("not a dict, or its keys cannot be compared") from error
    if value is _ABSENT:
        raise Missing("no such key")
    return value


def lookup(mapping: Any, key: object) -> object:
    """Scalars are found by value and all else by identity, so that no `__hash__` runs."""
    kind = type(key)
    if any(kind is scalar for scalar in _SCALARS) or class_attribute(kind, "__hash__") is object.__hash__:
        return entry(mapping, key)
    for candidate, value in _builtin_base(mapping, dict).items(mapping):
        if candidate is key:
            return value
    raise Missing("no such key")


def item(sequence: object, index: int) -> object:
    base = _builtin_base(sequence, list, tuple, deque)
    size = base.__len__(sequence)
    if not -size <= index < size:
        raise Missing("index out of range")
    # Given a negative index, a deque would ask its subclass's `__len__`.
    return base.__getitem__(sequence, index % size)


def length(container: object) -> int:
    base = _builtin_base(container, dict, list, tuple, set, frozenset, deque, str, bytes, bytearray, range)
    try:
        return int(base.__len__(container))
    except OverflowError:
        raise Missing("too long to measure") from None


def keys(container: object) -> Iterator[object]:
    """The keys of a dict or a set in true order, which for an OrderedDict is not its dict's."""
    found: Iterator[object] = _builtin_base(container, OrderedDict, dict, set, frozenset).__iter__(container)
    return found


def _at(entries: Iterator[object], position: int) -> object:
    try:
        return next(islice(entries, position, None))
    except (StopIteration, KeyError):
        raise Missing("position out of range") from None


def key_at(container: object, position: int) -> object:
    return _at(keys(container), position)


def value_at(mapping: object, position: int) -> object:
    return _at(iter(_builtin_base(mapping, OrderedDict, dict).values(mapping)), position)


def member(container: object, key: object) -> object:
    base = _builtin_base(container, set, frozenset)
    try:
        found = base.__contains__(container, key)
    except Exception as error:
        raise Missing("its members cannot be compared") from error
    if not found:
        raise Missing("no such member")
    return key


def class_dict(cls: object) -> dict[str, object]:
    _builtin_base(cls, type)
    namespace: dict[str, object] = gc.get_referents(_namespace_of(cls))[0]
    return namespace


def class_attribute(cls: object, name: str) -> object:
    _builtin_base(cls, type)
    for base in _mro_of(cls) or ():
        value = _namespace_of(base).get(name, _ABSENT)
        if value is not _ABSENT:
            return value
    raise Missing("no such class attribute")


def proxied(view: object) -> object:
    _builtin_base(view, *_PROXIES)
    return gc.get_referents(view)[0]


def contents(cell: Any) -> object:
    _builtin_base(cell, CellType)
    try:
        return cell.cell_contents
    except ValueError:
        raise Missing("the cell is empty") from None


def next_item(iterator: Any) -> object:
    _builtin_base(iterator, *_PEEKABLE)
    _, (sequence,), *position = iterator.__reduce__()
    # From 3.12 a range iterator reports the range that is left, and None for its position.
    index = (position[0] or 0) if position else 0
    if type(sequence) is not range:
        return item(sequence, index)
    for value in sequence[index:]:
        return value
    raise Missing("the iterator is exhausted")


def iterated(iterator: Any) -> object:
    _builtin_base(iterator, _LIST_ITERATOR)
    _, (sequence,), *position = iterator.__reduce__()
    if not position:
        raise Missing("the iterator is exhausted")
    return sequence
