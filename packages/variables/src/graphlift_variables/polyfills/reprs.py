"""The repr of the built-in containers."""

from __future__ import annotations

import ctypes
from collections import OrderedDict, defaultdict, deque
from types import MappingProxyType, SimpleNamespace
from typing import Any

from .deques import MAXLEN
from .dicts import has_plain_factory
from .primitives import type_name, untraceable
from .registry import replaces
from .versions import SINCE_3_12
from .views import viewed_dict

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


def _short_name(container: Any) -> str:
    return type_name(type(container)).rpartition(".")[2]


@replaces(deque.__repr__)
def deque_repr(self: Any, /) -> Any:
    name = _short_name(self)
    maxlen = MAXLEN.__get__(self)
    limit = "" if maxlen is None else f", maxlen={maxlen}"
    return show_once(lambda items: f"{name}([{_listed(list(items))}]{limit})", self, "[...]")


def _ordered(entries: Any) -> str:
    inside = _paired(dict(entries).items()) if SINCE_3_12 else f"[{_listed(list(entries.items()))}]"
    return f"{_short_name(entries)}({inside})"


@replaces(OrderedDict.__repr__)
def ordered_dict_repr(self: Any, /) -> Any:
    return show_once(_ordered, self, "...") if len(self) else f"{_short_name(self)}()"


@replaces(defaultdict.__repr__)
def defaultdict_repr(self: Any, /) -> Any:
    if not has_plain_factory(self):
        untraceable("a defaultdict that intercepts its attributes")
    entries = dict_repr(self)
    return f"{_short_name(self)}({show_once(repr, self.default_factory, '...')}, {entries})"


@replaces(_KEYS.__repr__, _VALUES.__repr__, _ITEMS.__repr__)
def view_repr(self: Any, /) -> Any:
    return show_once(lambda view: f"{type_name(type(view))}([{_listed(list(view))}])", self, "...")


def _namespace_name(namespace: Any) -> str:
    return "namespace" if type(namespace) is SimpleNamespace else type_name(type(namespace))


def _namespace(namespace: Any) -> str:
    shown = []
    for name, attribute in list(object.__getattribute__(namespace, "__dict__").items()):
        if type(name) is str and name:
            shown.append(f"{name}={attribute!r}")
    return f"{_namespace_name(namespace)}({', '.join(shown)})"


@replaces(SimpleNamespace.__repr__)
def namespace_repr(self: Any, /) -> Any:
    return show_once(_namespace, self, f"{_namespace_name(self)}(...)")


@replaces(MappingProxyType.__repr__)
def proxy_repr(self: Any, /) -> Any:
    return f"mappingproxy({viewed_dict(self)!r})"


@replaces(slice.__repr__)
def slice_repr(self: Any, /) -> Any:
    return f"slice({self.start!r}, {self.stop!r}, {self.step!r})"
