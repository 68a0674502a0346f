"""The repr of a container that holds, at any depth, only built-in containers and scalars.

C finds cycles through per-thread state that Python cannot read, and a user's `__repr__` could lead back
into a container being shown. So no user code runs here: anything else goes to the real method.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace
from typing import Any

from ..primitives import class_lookup, untraceable
from .registry import replaces
from .versions import SINCE_3_12

__graphlift_polyfill__ = True

_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type, type(...)})
_KEYS: Any = type({}.keys())
_VALUES: Any = type({}.values())
_ITEMS: Any = type({}.items())


class _NeedsUserCode(Exception):
    pass


def _show(value: Any, around: tuple[Any, ...]) -> str:
    cls = type(value)
    if type(cls) is not type:
        raise _NeedsUserCode
    if cls in _SCALARS:
        return repr(value)
    method = class_lookup(cls, "__repr__")
    if type(method) is not type(list.__repr__) or method not in _WRITERS:
        raise _NeedsUserCode
    for outer in around:
        if outer is value:
            return _WRITERS[method](value, None)
    return _WRITERS[method](value, (*around, value))


def _listed(items: Any, around: Any) -> str:
    shown = []
    for item in items:
        shown.append(_show(item, around))
    return ", ".join(shown)


def _paired(items: Any, around: Any) -> str:
    shown = []
    for key, value in items:
        shown.append(f"{_show(key, around)}: {_show(value, around)}")
    return "{" + ", ".join(shown) + "}"


# Each writer is given the containers around its items, or None if the container is inside itself.


def _list(value: Any, around: Any) -> str:
    return "[...]" if around is None else f"[{_listed(list.__iter__(value), around)}]"


def _tuple(value: Any, around: Any) -> str:
    if around is None:
        return "(...)"
    comma = "," if tuple.__len__(value) == 1 else ""
    return f"({_listed(tuple.__iter__(value), around)}{comma})"


def _dict(value: Any, around: Any) -> str:
    return "{...}" if around is None else _paired(dict.items(value), around)


def _set(value: Any, around: Any) -> str:
    cls = type(value)
    if around is None or (cls is not set and cls is not frozenset):
        raise _NeedsUserCode
    if not value:
        return f"{cls.__name__}()"
    members = "{" + _listed(value, around) + "}"
    return members if cls is set else f"frozenset({members})"


def _deque(value: Any, around: Any) -> str:
    if type(value) is not deque:
        raise _NeedsUserCode
    if around is None:
        return "[...]"
    limit = "" if value.maxlen is None else f", maxlen={value.maxlen}"
    return f"deque([{_listed(value, around)}]{limit})"


def _ordered_dict(value: Any, around: Any) -> str:
    if type(value) is not OrderedDict:
        raise _NeedsUserCode
    if around is None:
        return "..."
    if not value:
        return "OrderedDict()"
    entries = _paired(value.items(), around) if SINCE_3_12 else f"[{_listed(value.items(), around)}]"
    return f"OrderedDict({entries})"


def _defaultdict(value: Any, around: Any) -> str:
    if type(value) is not defaultdict:
        raise _NeedsUserCode
    return f"defaultdict({_show(value.default_factory, ())}, {_dict(value, around)})"


def _view(value: Any, around: Any) -> str:
    return "..." if around is None else f"{type(value).__name__}([{_listed(value, around)}])"


def _namespace(value: Any, around: Any) -> str:
    if type(value) is not SimpleNamespace:
        raise _NeedsUserCode
    if around is None:
        return "namespace(...)"
    shown = []
    for name, attribute in vars(value).items():
        if type(name) is str and name:
            shown.append(f"{name}={_show(attribute, around)}")
    return f"namespace({', '.join(shown)})"


_WRITERS = {
    list.__repr__: _list,
    tuple.__repr__: _tuple,
    dict.__repr__: _dict,
    set.__repr__: _set,
    frozenset.__repr__: _set,
    deque.__repr__: _deque,
    OrderedDict.__repr__: _ordered_dict,
    defaultdict.__repr__: _defaultdict,
    SimpleNamespace.__repr__: _namespace,
    _KEYS.__repr__: _view,
    _VALUES.__repr__: _view,
    _ITEMS.__repr__: _view,
}


def _repr_by(write: Any) -> Any:
    def container_repr(self: Any, /) -> Any:
        try:
            return write(self, (self,))
        except _NeedsUserCode:
            pass
        return untraceable("the repr of a container that holds objects with their own repr")

    return container_repr


for _method, _write in _WRITERS.items():
    replaces(_method)(_repr_by(_write))
