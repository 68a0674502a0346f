"""Turning objects into text: repr, str, format and join, and the defaults that objects and errors inherit."""

from __future__ import annotations

import os
from typing import Any

from .iteration import as_sequence
from .primitives import MISSING, class_lookup, is_subtype, lookup_special, type_name, untraceable
from .registry import replaces

__graphlift_polyfill__ = True

_ARGS = vars(BaseException)["args"]
_IMPORT_MESSAGE = vars(ImportError)["msg"]
_SYNTAX_ERROR_FIELDS = tuple(vars(SyntaxError)[name] for name in ("msg", "filename", "lineno"))
_OS_ERROR_FIELDS = tuple(vars(OSError)[name] for name in ("errno", "strerror", "filename"))


def _converted(value: Any, name: str) -> Any:
    text = lookup_special(value, name)()
    if type(text) is not str and not is_subtype(type(text), str):
        raise TypeError(f"{name} returned non-string (type {type_name(type(text))})")
    return text


@replaces(repr)
def repr_(value: Any, /) -> Any:
    return _converted(value, "__repr__")


@replaces(str)
def str_(object: Any = "") -> Any:
    return object if type(object) is str else _converted(object, "__str__")


@replaces(ascii)
def ascii_(value: Any, /) -> str:
    text = repr(value)
    return text if str.isascii(text) else str.encode(text, "ascii", "backslashreplace").decode("ascii")


@replaces(format)
def format_(value: Any, spec: Any = "", /) -> Any:
    if type(spec) is not str:
        return untraceable("a format specification that is not exactly a str")
    text = lookup_special(value, "__format__")(spec)
    if type(text) is not str and not is_subtype(type(text), str):
        raise TypeError(f"__format__ must return a str, not {type_name(type(text))}")
    return text


@replaces(object.__str__)
def object_str(self: Any, /) -> Any:
    return lookup_special(self, "__repr__")()


@replaces(object.__format__)
def object_format(self: Any, spec: Any, /) -> Any:
    if type(spec) is not str:
        return untraceable("a format specification that is not exactly a str")
    if spec:
        raise TypeError(f"unsupported format string passed to {type_name(type(self))}.__format__")
    return str(self)


def _register_scalar_format(base: Any, exact: Any) -> None:
    @replaces(base.__format__)
    def scalar_format(self: Any, spec: Any, /) -> Any:
        if type(self) is base or type(spec) is not str:
            return untraceable("formatting a value that is not a constant")
        if not spec:
            return str(self)
        try:
            return format(exact(self), spec)
        except ValueError:
            pass
        return untraceable("a format specification that does not fit")


for _base, _exact in ((int, int.__int__), (float, float.__float__), (str, str.__str__)):
    _register_scalar_format(_base, _exact)


@replaces(os.fspath)
def fspath(path: Any) -> Any:
    if is_subtype(type(path), str) or is_subtype(type(path), bytes):
        return path
    method = lookup_special(path, "__fspath__")
    if method is MISSING or method is None:
        return untraceable("something that is not a path")
    text = method()
    if not is_subtype(type(text), str) and not is_subtype(type(text), bytes):
        expected = f"expected {type_name(type(path))}.__fspath__() to return str or bytes"
        raise TypeError(f"{expected}, not {type_name(type(text))}")
    return text


@replaces(str.join)
def join(self: Any, iterable: Any, /) -> Any:
    if type(self) is not str:
        return untraceable("join on a subclass of str")
    parts = as_sequence(iterable, "can only join an iterable")
    joined = ""
    position = 0
    for part in parts:
        if type(part) is not str:
            if not is_subtype(type(part), str):
                found = type_name(type(part))
                raise TypeError(f"sequence item {position}: expected str instance, {found} found")
            part = str.__str__(part)
        joined = joined + self + part if position else part
        position += 1  # noqa: SIM113
    return joined


@replaces(BaseException.__str__, AttributeError.__str__, NameError.__str__)
def exception_str(self: Any, /) -> Any:
    if class_lookup(type(self), "args") is not _ARGS:
        return untraceable("an exception that overrides args")
    args = self.args
    if len(args) == 1:
        return str(args[0])
    return str(args) if args else ""


@replaces(KeyError.__str__)
def key_error_str(self: Any, /) -> Any:
    if class_lookup(type(self), "args") is not _ARGS:
        return untraceable("an exception that overrides args")
    args = self.args
    return repr(args[0]) if len(args) == 1 else exception_str(self)


@replaces(OSError.__str__)
def os_error_str(self: Any, /) -> Any:
    number, text, filename = [field.__get__(self) for field in _OS_ERROR_FIELDS]
    if filename is None and number is not None and text is not None:
        return f"[Errno {number!s}] {text!s}"
    if filename is not None or number is not None or text is not None or len(_ARGS.__get__(self)) > 1:
        return untraceable("an OSError with a file, or with some fields unset")
    return exception_str(self)


@replaces(SyntaxError.__str__)
def syntax_error_str(self: Any, /) -> Any:
    message, filename, line = [field.__get__(self) for field in _SYNTAX_ERROR_FIELDS]
    place = [str.rpartition(filename, os.sep)[2]] if is_subtype(type(filename), str) else []
    if type(line) is int:
        place.append(f"line {line}")
    return f"{message!s} ({', '.join(place)})" if place else str(message)


@replaces(ImportError.__str__)
def import_error_str(self: Any, /) -> Any:
    message = _IMPORT_MESSAGE.__get__(self)
    return message if type(message) is str else exception_str(self)


@replaces(BaseException.__repr__)
def exception_repr(self: Any, /) -> Any:
    if class_lookup(type(self), "args") is not _ARGS:
        return untraceable("an exception that overrides args")
    name = type(self).__name__
    args = self.args
    return f"{name}({args[0]!r})" if len(args) == 1 else f"{name}{args!r}"
