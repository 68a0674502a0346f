"""The reduce protocol for instances whose only C state is a built-in container, so that `copy` is traced."""

from __future__ import annotations

import copyreg
from collections import OrderedDict, defaultdict, deque
from types import BuiltinFunctionType, SimpleNamespace
from typing import Any

from .dicts import has_plain_factory
from .primitives import MISSING, class_lookup, is_subtype, lookup_special, type_name, untraceable
from .registry import replaces

__graphlift_polyfill__ = True

_IMMUTABLE_TYPE = 1 << 8
_MODELLED = frozenset({object, list, dict, tuple, int, float, str, bytes})
_OBJECT_REDUCE = vars(object)["__reduce__"]
_NEW_OBJECT = vars(copyreg)["__newobj__"]
_NEW_OBJECT_WITH_KEYWORDS = vars(copyreg)["__newobj_ex__"]
_SLOT_NAMES = vars(copyreg)["_slotnames"]


def _has_unknown_c_state(cls: Any) -> bool:
    for base in cls.__mro__:
        if type(base) is type and base in _MODELLED:
            continue
        if base.__flags__ & _IMMUTABLE_TYPE or type(base.__dict__.get("__new__")) is BuiltinFunctionType:
            return True
    return False


def _new_arguments(instance: Any) -> tuple[Any, Any]:
    """_PyObject_GetNewArguments."""
    method = lookup_special(instance, "__getnewargs_ex__")
    if method is MISSING:
        method = lookup_special(instance, "__getnewargs__")
        args = () if method is MISSING else method()
        if not is_subtype(type(args), tuple):
            raise TypeError(f"__getnewargs__ should return a tuple, not '{type_name(type(args))}'")
        return args, {}
    both = method()
    if not is_subtype(type(both), tuple):
        raise TypeError(f"__getnewargs_ex__ should return a tuple, not '{type_name(type(both))}'")
    if len(both) != 2:
        raise ValueError(f"__getnewargs_ex__ should return a tuple of length 2, not {len(both)}")
    args, keywords = both
    returned = "item of the tuple returned by __getnewargs_ex__ must be"
    if not is_subtype(type(args), tuple):
        raise TypeError(f"first {returned} a tuple, not '{type_name(type(args))}'")
    if not is_subtype(type(keywords), dict):
        raise TypeError(f"second {returned} a dict, not '{type_name(type(keywords))}'")
    return args, keywords


@replaces(object.__reduce_ex__)
def reduce_ex(self: Any, protocol: Any, /) -> Any:
    cls = type(self)
    overridden = class_lookup(cls, "__reduce__") is not _OBJECT_REDUCE
    if type(protocol) is not int or (not overridden and (protocol < 2 or _has_unknown_c_state(cls))):
        return untraceable("reducing an object with state in C, or by an old protocol")
    reduce = self.__reduce__
    if overridden:
        return reduce()
    args, keywords = _new_arguments(self)
    state = self.__getstate__()
    items = iter(self) if is_subtype(cls, list) else None
    entries = iter(self.items()) if is_subtype(cls, dict) else None
    if keywords:
        return _NEW_OBJECT_WITH_KEYWORDS, (cls, args, keywords), state, items, entries
    return _NEW_OBJECT, (cls, *args), state, items, entries


@replaces(object.__getstate__)
def getstate(self: Any, /) -> Any:
    cls = type(self)
    state = (object.__getattribute__(self, "__dict__") or None) if cls.__dictoffset__ else None
    names = cls.__dict__.get("__slotnames__", MISSING)
    if names is MISSING:
        names = _SLOT_NAMES(cls)
    slots = {}
    for name in names or ():
        value = getattr(self, name, MISSING)
        if value is not MISSING:
            slots[name] = value
    return (state, slots) if slots else state


@replaces(vars(tuple)["__getnewargs__"])
def tuple_getnewargs(self: Any, /) -> Any:
    return (tuple.__getitem__(self, slice(None)),)


@replaces(set.__reduce__, frozenset.__reduce__)
def set_reduce(self: Any, /) -> Any:
    return type(self), (list(self),), self.__getstate__()


@replaces(deque.__reduce__)
def deque_reduce(self: Any, /) -> Any:
    state = self.__getstate__()
    return type(self), () if self.maxlen is None else ((), self.maxlen), state, iter(self)


@replaces(OrderedDict.__reduce__)
def ordered_dict_reduce(self: Any, /) -> Any:
    return type(self), (), self.__getstate__(), None, iter(self.items())


@replaces(defaultdict.__reduce__)
def defaultdict_reduce(self: Any, /) -> Any:
    if not has_plain_factory(self):
        untraceable("a defaultdict that intercepts its attributes")
    factory = self.default_factory
    return type(self), () if factory is None else (factory,), None, None, iter(self.items())


@replaces(SimpleNamespace.__reduce__)
def namespace_reduce(self: Any, /) -> Any:
    return type(self), (), object.__getattribute__(self, "__dict__")


@replaces(slice.__reduce__)
def slice_reduce(self: Any, /) -> Any:
    return slice, (self.start, self.stop, self.step)
