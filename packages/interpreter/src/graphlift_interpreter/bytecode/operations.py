"""The instructions that no single C function performs, as plain Python.

Each function is exact when it runs natively, error messages included. They are also traced, so none may
use the syntax that is lowered to itself.
"""

from __future__ import annotations

import sys
from types import CoroutineType, ModuleType
from typing import Any

from graphlift_variables.extend import (
    EXHAUSTED,
    MISSING,
    SINCE_3_12,
    SINCE_3_14,
    advance,
    class_lookup,
    is_subtype,
    lookup_special,
    type_name,
)

__graphlift_polyfill__ = True

_NO_CONTEXT_MANAGER = "object does not support the context manager protocol"


def _is_iterable(value: object) -> bool:
    cls = type(value)
    return class_lookup(cls, "__iter__") is not MISSING or class_lookup(cls, "__getitem__") is not MISSING


def _describe_callable(function: object) -> str:
    """As _PyObject_FunctionStr does it."""
    name = getattr(function, "__qualname__", MISSING)
    if name is MISSING:
        return str(function)
    module = getattr(function, "__module__", None)
    return f"{name!s}()" if module is None or module == "builtins" else f"{module!s}.{name!s}()"


def _start_unpacking(iterable: Any) -> Any:
    if not _is_iterable(iterable):
        raise TypeError(f"cannot unpack non-iterable {type_name(type(iterable))} object")
    return iter(iterable)


def _take(iterator: Any, count: int) -> list[Any]:
    items: list[Any] = []
    while len(items) < count:
        item = advance(iterator)
        if item is EXHAUSTED:
            break
        items.append(item)
    return items


def unpack(iterable: Any, count: int) -> tuple[Any, ...]:
    iterator = _start_unpacking(iterable)
    items = _take(iterator, count)
    if len(items) < count:
        raise ValueError(f"not enough values to unpack (expected {count}, got {len(items)})")
    if advance(iterator) is EXHAUSTED:
        return tuple(items)
    cls = type(iterable)
    if SINCE_3_14 and (cls is list or cls is tuple or cls is dict):
        raise ValueError(f"too many values to unpack (expected {count}, got {len(iterable)})")
    raise ValueError(f"too many values to unpack (expected {count})")


def unpack_starred(iterable: Any, before: int, after: int) -> tuple[Any, ...]:
    """The values of `before` targets, a starred one, and `after` more."""
    iterator = _start_unpacking(iterable)
    items = _take(iterator, before)
    rest = list(iterator) if len(items) == before else []
    found = len(items) + len(rest)
    if found < before + after:
        raise ValueError(f"not enough values to unpack (expected at least {before + after}, got {found})")
    split = len(rest) - after
    items.append(rest[:split])
    return tuple(items + rest[split:])


def extend_list(target: list[Any], iterable: Any) -> None:
    if not _is_iterable(iterable):
        raise TypeError(f"Value after * must be an iterable, not {type_name(type(iterable))}")
    target.extend(iterable)


def spread_arguments(function: object, iterable: Any) -> tuple[Any, ...]:
    if not _is_iterable(iterable):
        found = type_name(type(iterable))
        raise TypeError(f"{_describe_callable(function)} argument after * must be an iterable, not {found}")
    return tuple(iterable)


def _is_read_directly(mapping: object) -> bool:
    """Whether dict_merge copies the entries without calling `keys` and `__getitem__`."""
    cls = type(mapping)
    return is_subtype(cls, dict) and class_lookup(cls, "__iter__") is dict.__iter__


def merge_keywords(function: object, target: dict[Any, Any], mapping: Any) -> None:
    direct = _is_read_directly(mapping)
    try:
        for key in dict.keys(mapping) if direct else list(mapping.keys()):
            if key in target:
                callee = _describe_callable(function)
                raise TypeError(f"{callee} got multiple values for keyword argument '{key!s}'")
            target[key] = dict.__getitem__(mapping, key) if direct else mapping[key]
        return
    except AttributeError:
        found = type_name(type(mapping))
    raise TypeError(f"{_describe_callable(function)} argument after ** must be a mapping, not {found}")


def update_dict(target: dict[Any, Any], mapping: Any) -> None:
    try:
        if _is_read_directly(mapping):
            target.update(mapping)
        else:
            for key in list(mapping.keys()):
                target[key] = mapping[key]
        return
    except AttributeError:
        found = type_name(type(mapping))
    raise TypeError(f"'{found}' object is not a mapping")


def build_dict(keys_and_values: tuple[Any, ...]) -> dict[Any, Any]:
    built = {}
    for index in range(0, len(keys_and_values), 2):
        built[keys_and_values[index]] = keys_and_values[index + 1]
    return built


def join_strings(parts: tuple[str, ...]) -> str:
    return "".join(parts)


def _is_exception_class(value: Any) -> bool:
    return is_subtype(type(value), type) and is_subtype(value, BaseException)


def exception_matches(exception: BaseException, classes: Any) -> bool:
    matches = False
    for cls in tuple.__iter__(classes) if is_subtype(type(classes), tuple) else (classes,):
        if not _is_exception_class(cls):
            raise TypeError("catching classes that do not inherit from BaseException is not allowed")
        matches = matches or is_subtype(type(exception), cls)
    return matches


def _instantiate(value: Any, complaint: str) -> Any:
    if is_subtype(type(value), BaseException):
        return value
    if not _is_exception_class(value):
        raise TypeError(complaint)
    made = value()
    if not is_subtype(type(made), BaseException):
        raise TypeError(
            f"calling {value!r} should have returned an instance of BaseException, not {type(made)!r}"
        )
    return made


def make_exception(value: object) -> Any:
    """The instance that `raise value` raises."""
    return _instantiate(value, "exceptions must derive from BaseException")


def make_caused_exception(value: object, cause: object) -> Any:
    """The instance that `raise value from cause` raises."""
    exception = make_exception(value)
    if cause is not None:
        cause = _instantiate(cause, "exception causes must derive from BaseException")
    object.__setattr__(exception, "__cause__", cause)
    return exception


def active_exception() -> BaseException:
    """What a bare `raise` raises."""
    exception = sys.exception()
    if exception is None:
        raise RuntimeError("No active exception to reraise")
    return exception


def context_methods(manager: object) -> tuple[Any, Any]:
    """The bound `__enter__` and `__exit__`, as Python 3.13 and earlier look them up."""
    enter = lookup_special(manager, "__enter__")
    if enter is MISSING:
        raise TypeError(f"'{type_name(type(manager))}' {_NO_CONTEXT_MANAGER}")
    leave = lookup_special(manager, "__exit__")
    if leave is MISSING:
        raise TypeError(f"'{type_name(type(manager))}' {_NO_CONTEXT_MANAGER} (missed __exit__ method)")
    return enter, leave


def context_method(manager: object, name: str) -> Any:
    """The bound `__enter__` or `__exit__`, as Python 3.14 looks it up."""
    method = lookup_special(manager, name)
    if method is not MISSING:
        return method
    cls = type(manager)
    prefix = "" if cls.__module__ in ("builtins", "__main__") else f"{cls.__module__}."
    message = f"'{prefix}{cls.__qualname__}' {_NO_CONTEXT_MANAGER} (missed {name} method)"
    if _has_method(cls, "__aenter__") and _has_method(cls, "__aexit__"):
        message += " but it supports the asynchronous context manager protocol."
        message += " Did you mean to use 'async with'?"
    raise TypeError(message)


def _has_method(cls: type, name: str) -> bool:
    return class_lookup(type(class_lookup(cls, name)), "__get__") is not MISSING


def start_delegating(iterable: Any) -> Any:
    """The iterator that `yield from iterable` drives."""
    if type(iterable) is CoroutineType:
        raise TypeError("cannot 'yield from' a coroutine object in a non-coroutine generator")
    return iter(iterable)


def delegate_send(iterator: Any, value: object) -> tuple[bool, Any]:
    """Whether the iterator has finished, and what it returned or yielded."""
    try:
        return False, next(iterator) if value is None else iterator.send(value)
    except StopIteration as stop:
        return True, stop.value


def delegate_throw(iterator: Any, exception: Any) -> tuple[bool, Any] | None:
    """Like `delegate_send`, or None if the delegating generator must raise the exception itself."""
    if is_subtype(type(exception), GeneratorExit):
        close = getattr(iterator, "close", MISSING)
        if close is not MISSING:
            close()
        return None
    throw = getattr(iterator, "throw", MISSING)
    if throw is MISSING:
        return (True, exception.value) if SINCE_3_12 and is_subtype(type(exception), StopIteration) else None
    try:
        return False, throw(exception)
    except StopIteration as stop:
        return True, stop.value


def find_name(namespace: Any, name: str) -> Any:
    """The entry of a class body's namespace, or MISSING."""
    if type(namespace) is dict:
        return namespace.get(name, MISSING)
    try:
        return namespace[name]
    except KeyError:
        return MISSING


def delete_name(namespace: Any, name: str) -> None:
    try:
        del namespace[name]
        return
    except Exception:
        message = f"name '{name}' is not defined"
    raise NameError(message, name=name)


def delete_global(namespace: dict[str, Any], name: str) -> None:
    if dict.pop(namespace, name, MISSING) is MISSING:
        raise NameError(f"name '{name}' is not defined", name=name)


def set_up_annotations(namespace: Any) -> None:
    if find_name(namespace, "__annotations__") is MISSING:
        namespace["__annotations__"] = {}


def import_from(module: Any, name: str) -> Any:
    found = getattr(module, name, MISSING)
    if found is not MISSING:
        return found
    package = getattr(module, "__name__", None)
    if not isinstance(package, str):
        raise _import_error(module, None, name)
    # A circular import has registered the submodule but not yet bound it in its package.
    found = sys.modules.get(f"{package}.{name}", MISSING)
    if found is MISSING:
        raise _import_error(module, package, name)
    return found


def _import_error(module: Any, package: str | None, name: str) -> ImportError:
    path = module.__dict__.get("__file__") if is_subtype(type(module), ModuleType) else None
    origin = repr("<unknown module name>" if package is None else package)
    if not isinstance(path, str):
        path = None
    elif getattr(getattr(module, "__spec__", None), "_initializing", False):
        origin = f"partially initialized module {origin} (most likely due to a circular import)"
    message = f"cannot import name {name!r} from {origin} ({'unknown location' if path is None else path})"
    error = ImportError(message, name=package, path=path)
    if SINCE_3_12:
        object.__setattr__(error, "name_from", name)
    return error
