"""Generates the Python function that rebuilds objects and replays writes.

Every object is created once, bare, and filled later, so identity and cycles survive. Whatever existed
before is read by the caller and handed in, so all reads come before any write.
"""

from __future__ import annotations

import builtins
import hashlib
import keyword
import linecache
import re
import types
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from graphlift_sources import Source

_LONGEST_LITERAL = 80
_RESERVED = frozenset({*dir(builtins), *keyword.kwlist, "reads"})
_C_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_NAMED = (types.FunctionType, types.BuiltinFunctionType, *_C_METHODS)
_class_name: Callable[[type], str] = type.__dict__["__name__"].__get__


class Emittable(Protocol):
    """A description of an object that the generated function needs."""

    def create(self, out: Emitter) -> str:
        """An expression for the bare object."""

    def fill(self, out: Emitter, name: str) -> None:
        """Add the lines that give the object called `name` its contents."""


class CannotEmit(Exception):
    """No generated code can rebuild `item` exactly."""

    def __init__(self, item: Emittable, why: str) -> None:
        super().__init__(why)
        self.item = item


class Emitter:
    """The body of one function, whose only argument is the tuple of the values of `reads`."""

    def __init__(self, first_reads: Sequence[Source] = ()) -> None:
        self.reads: list[Source] = list(first_reads)
        self.namespace: dict[str, Any] = {}
        self.replayed = False
        self._lines: list[str] = []
        self._read_names: dict[Source, str] = {}
        self._read_lines: list[str] = []
        self._constant_names: dict[int, str] = {}
        self._names: dict[int, tuple[Emittable, str | None]] = {}
        self._unfilled: deque[tuple[Emittable, str]] = deque()
        self._uses: dict[str, int] = {}
        self._atoms: set[str] = set()

    def fresh_name(self, hint: str) -> str:
        """An unused identifier that resembles `hint`."""
        words = re.findall(r"[A-Za-z][A-Za-z0-9]*(?:_[A-Za-z][A-Za-z0-9]*)*", hint)
        stem = words[-1] if words else "value"
        count = self._uses[stem] = self._uses.get(stem, 0) + 1
        name = stem if count == 1 and stem not in _RESERVED else f"{stem}_{count}"
        self._atoms.add(name)
        return name

    def read(self, source: Source) -> str:
        """The name of a value that exists before the function runs."""
        name = self._read_names.get(source)
        if name is None:
            name = self._read_names[source] = self.fresh_name(source.name)
            self._read_lines.append(f"{name} = reads[{len(self.reads)}]")
            self.reads.append(source)
        return name

    def constant(self, value: object, hint: str = "") -> str:
        """An expression for `value` itself, which the function then keeps alive."""
        text = _spelling(value)
        if text is None:
            text = self._constant_names.get(id(value))
        if text is None:
            text = self.fresh_name(hint or _name_of(value))
            self._constant_names[id(value)] = text
            self.namespace[text] = value
        self._atoms.add(text)
        return text

    def value(self, item: Emittable) -> str:
        """The name of `item`, which exists from here on but is filled only by `settle`."""
        known = self._names.get(id(item))
        if known is not None:
            if known[1] is None:
                raise CannotEmit(item, "it is needed to create itself")
            return known[1]
        self._names[id(item)] = (item, None)
        name = expression = item.create(self)
        if expression not in self._atoms:
            name = self.fresh_name("new")
            self._lines.append(f"{name} = {expression}")
        self._names[id(item)] = (item, name)
        self._unfilled.append((item, name))
        return name

    def values(self, items: Iterable[Emittable]) -> str:
        """The names of `items`, separated by commas."""
        return ", ".join([self.value(item) for item in items])

    def has_emitted(self, item: Emittable) -> bool:
        return id(item) in self._names

    def settle(self) -> None:
        """Fill every object created so far."""
        while self._unfilled:
            item, name = self._unfilled.popleft()
            item.fill(self, name)

    def line(self, statement: str) -> None:
        self._lines.append(statement)

    def source(self, name: str, result: str = "None", prologue: Iterable[str] = ()) -> str:
        """The function's text: the reads, `prologue`, the lines added so far, and `return result`."""
        self.settle()
        body = [*self._read_lines, *prologue, *self._lines, f"return {result}"]
        return "".join([f"def {name}(reads):\n", *(f"    {line}\n" for line in body)])

    def function(self, name: str, result: str = "None") -> Callable[[Sequence[object]], Any]:
        return define(name, self.source(name, result), self.namespace)


def define(name: str, source: str, namespace: dict[str, Any]) -> Callable[..., Any]:
    """The function `name` that `source` defines, with its text known to tracebacks and debuggers."""
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError(f"{name!r} cannot be the name of a function")
    filename = f"<graphlift {name} {hashlib.blake2b(source.encode(), digest_size=6).hexdigest()}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    defined: dict[str, Callable[..., Any]] = {}
    exec(compile(source, filename, "exec", dont_inherit=True), namespace, defined)
    return defined[name]


def _name_of(value: Any) -> str:
    """A hint for naming `value`, found without running any of its code."""
    kind = type(value)
    if issubclass(kind, _NAMED):
        return str(value.__name__)
    return _class_name(value) if issubclass(kind, type) else _class_name(kind).lower()


def _spelling(value: Any) -> str | None:
    """How Python source writes `value`, if it can."""
    kind = type(value)
    if value is None or kind is bool:
        return repr(value)
    if kind is int and 0 <= value <= 256:
        return repr(value)
    if kind is str and len(value) <= _LONGEST_LITERAL and value.isidentifier():
        return repr(value)
    is_c_function = kind is types.BuiltinFunctionType
    if kind is type or is_c_function:
        name: str = value.__name__
        if getattr(builtins, name, None) is value:
            return name
    if is_c_function and value.__name__ == "__new__":
        owner = value.__self__
    elif issubclass(kind, _C_METHODS):
        owner = value.__objclass__
    else:
        return None
    prefix = _spelling(owner)
    return prefix and f"{prefix}.{value.__name__}"
