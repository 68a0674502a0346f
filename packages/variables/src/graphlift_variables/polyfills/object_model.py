"""The polyfills that the host itself hands over to, when something must go on after user code has run."""

from __future__ import annotations

import abc
import builtins
import contextlib
import sys
import types
from typing import Any

from graphlift_variables.polyfills.primitives import (
    MISSING,
    is_subtype,
    lookup_special,
    type_name,
    untraceable,
)
from graphlift_variables.polyfills.registry import replaces
from graphlift_variables.polyfills.versions import SINCE_3_12

__graphlift_polyfill__ = True

ABC_INIT, ABC_INSTANCE_CHECK, ABC_SUBCLASS_CHECK = (
    vars(abc)[f"_abc_{name}"] for name in ("init", "instancecheck", "subclasscheck")
)


def equal_keys(left: object, right: object) -> bool:
    return left is right or bool(left == right)


def call_special(obj: object, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return lookup_special(obj, name)(*args, **kwargs)


def call_method(obj: object, name: str, /, *args: Any) -> Any:
    return getattr(obj, name)(*args)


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


def any_is_abstract(*functions: object) -> bool:
    return any(getattr(function, "__isabstractmethod__", False) for function in functions)


def declare_abstract(cls: Any, names: frozenset[str]) -> None:
    """The rest of `abc_init`. For real, C works the names out again."""
    ABC_INIT(cls)


@replaces(ABC_INIT)
def abc_init(cls: Any, /) -> None:
    if "__abc_tpflags__" in cls.__dict__:
        untraceable("an abstract class that sets its own flags")
    names = []
    for name, value in list(cls.__dict__.items()):
        if type(value) is not str and getattr(value, "__isabstractmethod__", False):
            names.append(name)
    for base in cls.__bases__:
        for name in getattr(base, "__abstractmethods__", ()):
            if getattr(getattr(cls, name, None), "__isabstractmethod__", False):
                names.append(name)
    declare_abstract(cls, frozenset(names))


def new_abc_subclass_check(cls: Any, subclass: Any, /) -> Any:
    """For an abstract class that nothing has been registered with."""
    answer = cls.__subclasshook__(subclass)
    return is_subtype(subclass, cls) if answer is NotImplemented else answer


@replaces(ABC_INSTANCE_CHECK)
def abc_instance_check(cls: Any, value: object, /) -> Any:
    claimed = value.__class__
    return cls.__subclasscheck__(claimed) or (
        claimed is not type(value) and cls.__subclasscheck__(type(value))
    )


def run_class_body(body: Any, namespace: Any) -> None:
    exec(body.__code__, body.__globals__, namespace, closure=body.__closure__)


def class_cell(namespace: Any) -> Any:
    return dict.get(namespace, "__classcell__") if is_subtype(type(namespace), dict) else None


@replaces(builtins.__build_class__)
def build_class(body: Any, name: str, /, *bases: Any, **keywords: Any) -> Any:
    resolved = types.resolve_bases(bases)
    metaclass, namespace, keywords = types.prepare_class(name, resolved, keywords)
    run_class_body(body, namespace)
    if resolved is not bases:
        namespace["__orig_bases__"] = bases
    cell = class_cell(namespace)
    cls = metaclass(name, resolved, namespace, **keywords)
    if type(cell) is types.CellType and is_subtype(type(cls), type):
        _check_class_cell(cell, name, cls)
    return cls


def _check_class_cell(cell: Any, name: str, cls: type) -> None:
    try:
        found = cell.cell_contents
    except ValueError:
        found = MISSING
    if found is MISSING:
        advice = "Was __classcell__ propagated to type.__new__?"
        raise RuntimeError(f"__class__ not set defining {name!r} as {cls!r}. {advice}")
    if found is not cls:
        raise TypeError(f"__class__ set to {found!r} defining {name!r} as {cls!r}")


class _Interruption:
    """The first hook that `type.__new__` calls. It takes the class, and stops the others from running."""

    cls: Any = None

    def __set_name__(self, cls: type, name: str) -> None:
        self.cls = cls
        raise RuntimeError


def new_class(metaclass: Any, name: Any, bases: Any, namespace: Any) -> Any:
    """The class, before any hook has seen it."""
    key, interruption = "__graphlift_interruption__", _Interruption()
    with contextlib.suppress(RuntimeError):
        type.__new__(metaclass, name, bases, {key: interruption, **dict(dict.items(namespace))})
    cls, interruption.cls = interruption.cls, None
    type.__delattr__(cls, key)
    return cls


@replaces(type.__new__)
def type_new(metaclass: Any, name: Any, bases: Any, namespace: Any, /, **keywords: Any) -> Any:
    for base in bases if type(bases) is tuple else ():
        if type(base) is not metaclass and is_subtype(type(base), metaclass):
            return type(base).__new__(type(base), name, bases, namespace, **keywords)
    cls = new_class(metaclass, name, bases, namespace)
    for key, value in list(dict.items(namespace)):
        set_name = MISSING if type(value) is str else lookup_special(value, "__set_name__")
        if set_name is not MISSING:
            _name_attribute(set_name, cls, key, value)
    super(cls, cls).__init_subclass__(**keywords)
    return cls


def _name_attribute(set_name: Any, cls: type, key: str, value: object) -> None:
    try:
        set_name(cls, key)
    except BaseException as error:
        names = f"'{type_name(type(value))}' instance {key!r} in '{type_name(cls)}'"
        if not SINCE_3_12:
            raise RuntimeError(f"Error calling __set_name__ on {names}") from error
        error.add_note(f"Error calling __set_name__ on {names}")
        raise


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
