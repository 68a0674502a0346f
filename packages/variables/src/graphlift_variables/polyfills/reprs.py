"""The repr of the built-in containers."""

from __future__ import annotations

import ctypes
from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace
from typing import Any

from ..primitives import type_name, untraceable
from .registry import replaces
from .versions import SINCE_3_12

__graphlift_polyfill__ = True

_KEYS: Any = type({}.keys())
_VALUES: Any = type({}.values())
_ITEMS: Any = type({}.items())
_enter = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object)(("Py_ReprEnter", ctypes.pythonapi))
_leave = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_ReprLeave", ctypes.pythonapi))


def show_once(write: Any, container: Any, instead: str) -> Any:
    """`write(container)`, or `instead` if that container is being shown already. A primitive."""
    if _enter(ctypes.py_object(container)):
        return instead
    try:
        return write(container)
    finally:
        _leave(ctypes.py_object(container))


def _listed(items: Any) -> str:
    shown = []
    for item in items:
        shown.append(str.__str__(repr(item)))
    return ", ".join(shown)


def _paired(items: Any) -> str:
    shown = []
    for key, value in list(items):
        shown.append(f"{key!r}: {value!r}")
    return "{" + ", ".join(shown) + "}"


@replaces(list.__repr__)
def list_repr(self: Any, /) -> Any:
    return show_once(lambda items: f"[{_listed(list.__iter__(items))}]", self, "[...]")


@replaces(tuple.__repr__)
def tuple_repr(self: Any, /) -> Any:
    end = ",)" if tuple.__len__(self) == 1 else ")"
    return show_once(lambda items: f"({_listed(tuple.__iter__(items))}{end}", self, "(...)")


@replaces(dict.__repr__)
def dict_repr(self: Any, /) -> Any:
    return show_once(lambda entries: _paired(dict.items(entries)), self, "{...}")


@replaces(set.__repr__, frozenset.__repr__)
def set_repr(self: Any, /) -> Any:
    name = type_name(type(self))

    def write(members: Any) -> str:
        if not (set if isinstance(members, set) else frozenset).__len__(members):
            return f"{name}()"
        inside = "{" + _listed(list(members)) + "}"
        return inside if type(members) is set else f"{name}({inside})"

    return show_once(write, self, f"{name}(...)")


@replaces(deque.__repr__)
def deque_repr(self: Any, /) -> Any:
    if type(self) is not deque:
        untraceable("the repr of a subclass of deque")
    limit = "" if self.maxlen is None else f", maxlen={self.maxlen}"
    return show_once(lambda items: f"deque([{_listed(list(items))}]{limit})", self, "[...]")


def _ordered(entries: Any) -> str:
    inside = _paired(entries.items()) if SINCE_3_12 else f"[{_listed(list(entries.items()))}]"
    return f"OrderedDict({inside})"


@replaces(OrderedDict.__repr__)
def ordered_dict_repr(self: Any, /) -> Any:
    if type(self) is not OrderedDict:
        untraceable("the repr of a subclass of OrderedDict")
    return show_once(_ordered, self, "...") if self else "OrderedDict()"


@replaces(defaultdict.__repr__)
def defaultdict_repr(self: Any, /) -> Any:
    if type(self) is not defaultdict:
        untraceable("the repr of a subclass of defaultdict")
    entries = dict_repr(self)
    return f"defaultdict({show_once(repr, self.default_factory, '...')}, {entries})"


@replaces(_KEYS.__repr__, _VALUES.__repr__, _ITEMS.__repr__)
def view_repr(self: Any, /) -> Any:
    return show_once(lambda view: f"{type_name(type(view))}([{_listed(list(view))}])", self, "...")


def _namespace(namespace: Any) -> str:
    shown = []
    for name, attribute in list(vars(namespace).items()):
        if type(name) is str and name:
            shown.append(f"{name}={attribute!r}")
    return f"namespace({', '.join(shown)})"


@replaces(SimpleNamespace.__repr__)
def namespace_repr(self: Any, /) -> Any:
    if type(self) is not SimpleNamespace:
        untraceable("the repr of a subclass of SimpleNamespace")
    return show_once(_namespace, self, "namespace(...)")
