"""`dir`, and the names that objects, classes and modules list by default."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from .primitives import is_subtype, lookup_special, untraceable
from .registry import replaces

__graphlift_polyfill__ = True


@replaces(dir)
def dir_(value: Any, /) -> list[Any]:
    return sorted(lookup_special(value, "__dir__")())


def _add_names(names: dict[Any, Any], cls: Any) -> None:
    """merge_class_dict."""
    names.update(dict.fromkeys(getattr(cls, "__dict__", ())))
    for base in getattr(cls, "__bases__", ()):
        _add_names(names, base)


@replaces(object.__dir__)
def object_dir(self: Any, /) -> list[Any]:
    own: Any = getattr(self, "__dict__", None)
    names = dict.fromkeys(dict.keys(own)) if is_subtype(type(own), dict) else {}
    _add_names(names, getattr(self, "__class__", None))
    return list(names)


@replaces(vars(type)["__dir__"])
def class_dir(self: Any, /) -> list[Any]:
    names: dict[Any, Any] = {}
    _add_names(names, self)
    return list(names)


@replaces(ModuleType.__dir__)
def module_dir(self: Any, /) -> Any:
    if type(self) is not ModuleType:
        return untraceable("the names of a subclass of module")
    own = self.__dict__
    return own["__dir__"]() if "__dir__" in own else list(own)
