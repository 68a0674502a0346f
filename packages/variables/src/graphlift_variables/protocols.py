"""The polyfills that the host itself hands over to, when something must go on after user code has run."""

from __future__ import annotations

import _abc
import builtins
import sys
import types
from typing import Any

from graphlift_variables.polyfills.registry import replaces
from graphlift_variables.primitives import MISSING, is_subtype, lookup_special, type_name, untraceable

__graphlift_polyfill__ = True


def equal_keys(left: object, right: object) -> bool:
    return left is right or bool(left == right)


def call_special(obj: object, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return lookup_special(obj, name)(*args, **kwargs)


def discard_result(function: Any, /, *args: Any) -> None:
    function(*args)


def construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """type_call."""
    made = cls.__new__(cls, *args, **kwargs)
    if is_subtype(type(made), cls):
        result = lookup_special(made, "__init__")(*args, **kwargs)
        if result is not None:
            raise TypeError(f"__init__() should return None, not '{type_name(type(result))}'")
    return made


def attribute_or_hook(obj: object, name: str, getter: Any, /, *args: Any) -> Any:
    """slot_tp_getattr_hook."""
    try:
        return getter(*args)
    except AttributeError:
        pass
    return lookup_special(obj, "__getattr__")(name)


def attribute_or_default(default: object, getter: Any, /, *args: Any) -> Any:
    try:
        return getter(*args)
    except AttributeError:
        return default


def attribute_exists(getter: Any, /, *args: Any) -> bool:
    try:
        getter(*args)
    except AttributeError:
        return False
    return True


def object_ne(self: object, other: object, /) -> Any:
    equal = lookup_special(self, "__eq__")(other)
    return equal if equal is NotImplemented else not equal


@replaces(_abc._abc_instancecheck)
def abc_instance_check(cls: Any, value: object, /) -> Any:
    claimed = value.__class__
    return cls.__subclasscheck__(claimed) or (
        claimed is not type(value) and cls.__subclasscheck__(type(value))
    )


def run_class_body(body: Any, namespace: Any) -> None:
    exec(body.__code__, body.__globals__, namespace, closure=body.__closure__)


@replaces(builtins.__build_class__)
def build_class(body: Any, name: str, /, *bases: Any, **keywords: Any) -> Any:
    resolved = types.resolve_bases(bases)
    metaclass, namespace, keywords = types.prepare_class(name, resolved, keywords)
    if not is_subtype(type(namespace), dict):
        untraceable("a class namespace that is not a dict")
    run_class_body(body, namespace)
    if resolved is not bases:
        namespace["__orig_bases__"] = bases
    return metaclass(name, resolved, namespace, **keywords)


def new_class(metaclass: Any, name: Any, bases: Any, namespace: Any) -> Any:
    """The class, before any hook has seen it. Only a rule can make that."""
    return untraceable("a class that is made in two steps")


@replaces(type.__new__)
def type_new(metaclass: Any, name: Any, bases: Any, namespace: Any, /, **keywords: Any) -> Any:
    if keywords:
        untraceable("class keywords")
    cls = new_class(metaclass, name, bases, namespace)
    for key, value in list(dict.items(namespace)):
        set_name = lookup_special(value, "__set_name__")
        if set_name is not MISSING:
            set_name(cls, key)
    return cls


def import_is_needed(name: str) -> Any:
    return untraceable(f"the first import of {name}")


@replaces(builtins.__import__)
def import_(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    """The import of a module that is loaded already."""
    if level:
        package = globals.get("__package__")
        if not package or not fromlist or package.count(".") < level - 1:
            untraceable("this relative import")
        base = package.rsplit(".", level - 1)[0]
        name = f"{base}.{name}" if name else base
    module = sys.modules.get(name)
    if module is None:
        return import_is_needed(name)
    if not fromlist:
        return sys.modules[name.partition(".")[0]]
    for member in fromlist:
        if not hasattr(module, member) and hasattr(module, "__path__"):
            return import_is_needed(f"{name}.{member}")
    return module
