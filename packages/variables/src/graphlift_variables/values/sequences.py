"""Tuples, lists, deques and slices. A payload is a real container of variables, with CPython's methods."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Sequence
from typing import Any

from graphlift_effects import Emitter
from graphlift_guards import Length
from graphlift_sources import Source
from graphlift_variables.core.breaks import UNROLL_LIMIT, check_size
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import NONE, Constant, Variable
from graphlift_variables.polyfills.deques import MAXLEN
from graphlift_variables.values.instances import Instance, read
from graphlift_variables.values.numbers import compute

_SLICE_FIELDS = [slice.__dict__[name] for name in ("start", "stop", "step")]


def is_struct_sequence(kind: type) -> bool:
    """Whether `kind` is a named tuple written in C, such as `sys.version_info`."""
    return "n_sequence_fields" in kind.__dict__


def has_own_constructor(kind: type) -> bool:
    """Whether this C subclass of tuple refuses `tuple.__new__`, and is called with its items instead."""
    allocator = kind.__dict__.get("__new__")
    return kind is not tuple and type(allocator) is type(tuple.__new__)


class SequenceVariable(Instance):
    """The items of an existing sequence are read when first needed."""

    __slots__ = ("loaded",)
    storage: Any

    def __init__(self, tracer: Tracer, kind: type, source: Source | None = None, real: Any = None) -> None:
        super().__init__(tracer, kind, source, real)
        self.loaded: Any = None

    @property
    def items(self) -> Any:
        if self.loaded is None:
            assert self.source is not None
            size = self.storage.__len__(self.real)
            check_size(size, self.source.name)
            if size and self.storage is not tuple and self.tracer.varies(self._length_source(), size):
                is_history = type(self.storage.__getitem__(self.real, 0)) is float  # Such as of losses.
                self.tracer.before_fixing([self._length_source()], is_hopeless=is_history)
            self.tracer.require(Length(self.source, size))
            load, item = self.tracer.load, self.source.item
            self.loaded = self.hold(
                [load(item(i), v) for i, v in enumerate(self.storage.__iter__(self.real))]
            )
        return self.loaded

    def hold(self, items: list[Variable]) -> Any:
        """The payload that starts with the items of the real object."""
        return self.storage(items)

    def size(self) -> int:
        if self.loaded is None and self.source is not None and not self.tracer.is_written(self):
            size: int = self.storage.__len__(self.real)
            self.tracer.require(Length(self.source, size))
            return size
        return len(self.items)

    def length(self) -> Variable:
        """The result of `len`, which may vary."""
        if self.loaded is None and self.source is not None and not self.tracer.is_written(self):
            return self._length_before()
        return Constant(self.size())

    def _length_before(self) -> Variable:
        return self.tracer.load(self._length_source(), self.storage.__len__(self.real))

    def _length_source(self) -> Source:
        assert self.source is not None
        return self.source.query(self.storage.__len__)


class Tuple(SequenceVariable):
    __slots__ = ()
    storage = tuple

    def is_constant(self, depth: int = 0) -> bool:
        plain = self.kind is tuple or has_own_constructor(self.kind)
        return plain and all(item.is_constant(depth and depth - 1) for item in self.items)

    def constant(self) -> Any:
        if self.kind is not tuple and not has_own_constructor(self.kind):
            return super().constant()
        values = [item.constant() for item in self.items]
        return self.real if self.source and is_struct_sequence(self.kind) else self.kind(values)

    def allocate(self, out: Emitter) -> str:
        display = f"({out.values(self.loaded)}{',' * (len(self.loaded) == 1)})"
        if self.kind is tuple:
            return display
        if has_own_constructor(self.kind):
            return f"{self.class_name(out)}({display})"
        return f"tuple.__new__({self.class_name(out)}, {display})"


class List(SequenceVariable):
    __slots__ = ("appended",)
    storage: Any = list
    allocator = staticmethod(list.__new__)

    def __init__(self, tracer: Tracer, kind: type, source: Source | None = None, real: Any = None) -> None:
        super().__init__(tracer, kind, source, real)
        self.appended: list[Variable] = []

    def hold(self, items: list[Variable]) -> Any:
        return items + self.appended

    def append(self, item: Variable) -> None:
        """Appending to a history must not guard its length."""
        (self.appended if self.loaded is None else self.loaded).append(item)
        self.tracer.write(self.storage.append, self, item)

    def length(self) -> Variable:
        if self.loaded is not None or not self.appended or self.storage is not list:
            return super().length()
        before, added = self._length_before().force(), len(self.appended)
        return compute(self.tracer, "add", (before, Constant(added))) or Constant(before.constant() + added)

    def from_end(self, position: int) -> Variable | None:
        """The item at a negative position, where that can be had without guarding the length."""
        if self.loaded is not None or self.source is None or self.storage is not list:
            return None
        if -position <= len(self.appended):
            return self.appended[position]
        return read(self.tracer, self.source.item(position + len(self.appended)), self.real)

    def is_constant(self, depth: int = 0) -> bool:
        return depth > 0 and self.kind is list and all(item.is_constant(depth - 1) for item in self.items)

    def constant(self) -> Any:
        return [item.constant() for item in self.items] if self.kind is list else super().constant()

    def allocate(self, out: Emitter) -> str:
        return "[]" if self.kind is list else super().allocate(out)

    def fill_payload(self, out: Emitter, name: str) -> None:
        if self.loaded:
            out.line(f"list.extend({name}, [{out.values(self.loaded)}])")


class Deque(List):
    __slots__ = ()
    storage = deque
    allocator = staticmethod(deque.__new__)

    def hold(self, items: list[Variable]) -> Any:
        maxlen = self.field(MAXLEN)
        return deque(items + self.appended, maxlen.constant() if maxlen else None)

    def is_settable(self, descriptor: Any) -> bool:
        return descriptor is not MAXLEN

    def fill_payload(self, out: Emitter, name: str) -> None:
        out.line(f"{out.constant(deque.__init__)}({name}, [{out.values(self.loaded)}], {self.loaded.maxlen})")


class Slice(Instance):
    __slots__ = ()

    def parts(self) -> list[Variable]:
        return [self.field(descriptor) or NONE for descriptor in _SLICE_FIELDS]

    def is_constant(self, depth: int = 0) -> bool:
        return all(part.is_constant() for part in self.parts())

    def constant(self) -> Any:
        return slice(*[part.constant() for part in self.parts()])

    def allocate(self, out: Emitter) -> str:
        return f"slice({out.values(self.parts())})"

    def is_settable(self, descriptor: Any) -> bool:
        return False


def new_slice(tracer: Tracer, *parts: Variable) -> Slice:
    made = Slice(tracer, slice)
    made.fields = dict(zip(_SLICE_FIELDS, parts, strict=True))
    return made


def as_position(tracer: Tracer, key: Variable) -> Any:
    """The real int or slice that `key` stands for as an index, or None if it is neither."""
    if key.kind is int or key.kind is bool:
        return key.constant()
    key = key.force()
    if type(key) is not Slice:
        is_index = not key.is_array and tracer.lookup(key.kind, "__index__") is not None
        return tracer.call_atomic(Constant(operator.index), key).constant() if is_index else None
    if key.is_constant():
        return key.constant()
    parts = key.parts()
    if not all(part.kind is type(None) or tracer.lookup(part.kind, "__index__") for part in parts):
        return None
    if any(part.force().is_array for part in parts):
        return None
    step, start, stop = (as_position(tracer, parts[index]) for index in (2, 0, 1))
    return slice(start, stop, step)


def new_tuple(tracer: Tracer, items: Sequence[Variable], kind: type = tuple) -> Tuple:
    made = Tuple(tracer, kind)
    made.loaded = tuple(items)
    return made


def new_list(tracer: Tracer, items: list[Variable], kind: type = list) -> List:
    made = List(tracer, kind)
    made.loaded = items
    return made


def _numbers(numbers: range) -> list[Variable]:
    check_size(len(numbers[: UNROLL_LIMIT + 1]), "the start of this range")
    return list(map(Constant, numbers))


def known_values(variable: Variable) -> Any:
    """A plain list or tuple as a real one, if it is known to hold only ints and strings. Else None."""
    if type(variable) is not List and type(variable) is not Tuple:
        return None
    if variable.kind is not variable.storage or variable.loaded is None:
        return None
    items = [item.peek() for item in variable.loaded]
    values = [item.value for item in items if type(item) is Constant and item.kind in (int, str)]
    return variable.storage(values) if len(values) == len(items) else None


def exact_items(variable: Variable) -> Any:
    """The items of a range, or of a list or tuple that iterates as the built-in ones do, or None."""
    if type(variable) is not List and type(variable) is not Tuple:
        return _numbers(variable.value) if type(variable) is Constant and variable.kind is range else None
    if variable.kind is not variable.storage:
        iterate = variable.tracer.lookup(variable.kind, "__iter__")
        if iterate is None or not iterate.is_singleton(variable.storage.__iter__):
            return None
    return variable.items
