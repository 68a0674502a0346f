"""Storage, modelled once: an instance is a class, an attribute dict, fields and an optional payload.

A field is whatever a C descriptor reads: a slot, a function's defaults, an exception's cause.
Subclasses of `Instance` add the payloads.
"""

from __future__ import annotations

import threading
import types
from collections.abc import Callable, Sequence
from typing import Any

from graphlift_effects import CannotEmit, Emitter
from graphlift_guards import Absent, Present
from graphlift_sources import Missing, Source
from graphlift_sources.extend import instance_dict
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import Constant, Variable
from graphlift_variables.polyfills import REAL_CLASSES
from graphlift_variables.polyfills.primitives import class_lookup

_IMMUTABLE_TYPE = 1 << 8
CELL_CONTENTS = types.CellType.__dict__["cell_contents"]
_DICT_OFFSET = type.__dict__["__dictoffset__"].__get__


def set_field(obj: object, owner: type, name: str, value: object) -> None:
    class_lookup(owner, name).__set__(obj, value)


def delete_field(obj: object, owner: type, name: str) -> None:
    class_lookup(owner, name).__delete__(obj)


class Instance(Variable):
    __slots__ = ("__weakref__", "attributes", "born", "fields", "kind", "real", "source", "tracer")

    allocator: Callable[..., Any] = staticmethod(object.__new__)

    def __init__(self, tracer: Tracer, kind: type, source: Source | None = None, real: Any = None) -> None:
        self.tracer, self.kind, self.source, self.real = tracer, kind, source, real
        self.attributes: Any = None
        self.fields: dict[Any, Variable | None] = {}
        self.born = tracer.steps

    def has_namespace(self) -> bool:
        return bool(_DICT_OFFSET(self.kind)) or issubclass(self.kind, threading.local)

    @property
    def has_given_namespace(self) -> bool:
        """Whether a dict has been assigned to its `__dict__`."""
        return any(descriptor.__name__ == "__dict__" for descriptor in self.fields)

    def namespace(self) -> Any:
        """The dict variable for `__dict__`, or None if the class has none."""
        if self.attributes is None and self.has_namespace():
            if self.source is None:
                self.attributes = self.tracer.new_dict()
                self.attributes.born = self.born
            else:
                source = self.source.instance_dict()
                self.attributes = self.tracer.resolve(source, source.get(self.real))
        return self.attributes

    def dict_expression(self, out: Emitter) -> str:
        return f"{out.constant(instance_dict)}({out.value(self)})"

    def notices(self, writer: Any) -> bool:
        """Whether the trace would have gone otherwise, had this been the same object as `writer`."""
        return True

    def field_source(self, source: Source, descriptor: Any) -> Source:
        return source.field(descriptor)

    def field(self, descriptor: Any) -> Variable | None:
        """What a C descriptor reads, or None if it is unset."""
        if descriptor in self.fields or self.source is None:
            return self.fields.get(descriptor)
        source = self.field_source(self.source, descriptor)
        found = self.fields[descriptor] = read(self.tracer, source, self.real)
        return found

    def set_field(self, descriptor: Any, value: Variable | None) -> None:
        self.tracer.before_writing(self)
        self.fields[descriptor] = value
        if self.source is not None:
            address = self.tracer.wrap(descriptor.__objclass__), Constant(descriptor.__name__)
            if value is None:
                self.tracer.write(delete_field, self, *address)
            else:
                self.tracer.write(set_field, self, *address, value)

    def create(self, out: Emitter) -> str:
        return self.allocate(out) if self.source is None else out.read(self.source)

    def class_name(self, out: Emitter) -> str:
        return out.value(self.tracer.wrap(self.kind))

    def allocate(self, out: Emitter) -> str:
        """An expression for a new, empty object. No user code runs: it was traced already."""
        if self.kind in REAL_CLASSES:
            return self._rebuild_real(out)
        return f"{out.constant(self.allocator)}({self.class_name(out)})"

    def fill(self, out: Emitter, name: str) -> None:
        if self.source is None and self.kind not in REAL_CLASSES:
            self.fill_payload(out, name)
            self.fill_fields(out, name)
            if self.attributes is not None and self.attributes.entries and not self.has_given_namespace:
                contents = self.attributes.display(out)
                out.line(f"{out.constant(instance_dict)}({name}).update({contents})")

    def fill_payload(self, out: Emitter, name: str) -> None:
        """A plain instance has none."""

    def fill_fields(self, out: Emitter, name: str) -> None:
        for descriptor, value in self.fields.items():
            if value is not None and self.is_settable(descriptor):
                owner = out.value(self.tracer.wrap(descriptor.__objclass__))
                arguments = f"{name}, {owner}, {descriptor.__name__!r}, {out.value(value)}"
                out.line(f"{out.constant(set_field)}({arguments})")

    def is_settable(self, descriptor: Any) -> bool:
        """Whether `fill` must set this field, because `allocate` did not."""
        return True

    def _rebuild_real(self, out: Emitter) -> str:
        """The C object that this stand-in is traced in place of."""
        real = REAL_CLASSES[self.kind]
        recipe = getattr(self.kind, "rebuilt_from", None)
        if recipe is None:
            raise CannotEmit(self, f"a {real.__name__} object cannot be rebuilt half way")
        arguments = []
        for entry in recipe:
            attribute = entry.strip("*=")
            part = out.value(self.attributes.entries[attribute])
            arguments.append(f"*{part}" if "*" in entry else f"{entry}{part}" if "=" in entry else part)
        out.settle()
        return f"{out.constant(real)}({', '.join(arguments)})"


def read(tracer: Tracer, source: Source, parent: object) -> Variable | None:
    """The value at `source` or None, with the guard that says which."""
    try:
        value = source.get(parent)
    except Missing:
        tracer.require(Absent(source))
        return None
    tracer.require(Present(source))
    return tracer.load(source, value)


class Built(Instance):
    """A new C object that its constructor's arguments describe: a property, a partial, a slice."""

    __slots__ = ("arguments", "constructor", "name")

    def __init__(
        self,
        tracer: Tracer,
        kind: type,
        arguments: Sequence[Variable],
        constructor: Any = None,
        **fields: Variable,
    ) -> None:
        super().__init__(tracer, kind)
        self.arguments, self.constructor = arguments, constructor
        self.name: Variable | None = None
        """What `__set_name__` was told."""
        base = next(base for base in kind.__mro__ if base.__flags__ & _IMMUTABLE_TYPE)
        self.fields = {class_lookup(base, name): value for name, value in fields.items()}

    def allocate(self, out: Emitter) -> str:
        constructor = self.class_name(out) if self.constructor is None else out.constant(self.constructor)
        arguments = out.values(self.arguments)
        out.settle()  # The constructor reads them.
        return f"{constructor}({arguments})"

    def fill_fields(self, out: Emitter, name: str) -> None:
        if self.name is not None:
            out.line(f"{name}.__set_name__(None, {out.value(self.name)})")


class Cell(Instance):
    __slots__ = ()

    def field_source(self, source: Source, descriptor: Any) -> Source:
        return source.contents()

    def allocate(self, out: Emitter) -> str:
        return f"{out.constant(types.CellType)}()"

    def fill_fields(self, out: Emitter, name: str) -> None:
        contents = self.fields.get(CELL_CONTENTS)
        if contents is not None:
            out.line(f"{name}.cell_contents = {out.value(contents)}")


class Scalar(Instance):
    """An instance of a subclass of int, float, str or bytes, such as an enum member."""

    __slots__ = ("payload",)
    payload: Variable

    def allocate(self, out: Emitter) -> str:
        allocator = out.constant(self.payload.kind.__new__)
        return f"{allocator}({self.class_name(out)}, {out.value(self.payload)})"


class Method(Variable):
    """A function or C method bound to its receiver."""

    __slots__ = ("function", "kind", "real", "receiver", "source")

    def __init__(self, function: Variable, receiver: Variable, kind: type = types.MethodType) -> None:
        self.function, self.receiver, self.kind = function, receiver, kind
        self.source, self.real = None, None

    def create(self, out: Emitter) -> str:
        if self.source is not None:
            return out.read(self.source)
        if (
            self.receiver.source is None
            and type(self.receiver) is Instance
            and self.receiver.kind in REAL_CLASSES
        ):
            raise CannotEmit(self.receiver, "a method of a built-in object is needed half way")
        function, receiver = out.value(self.function), out.value(self.receiver)
        if self.kind is types.MethodType:
            return f"{out.constant(types.MethodType)}({function}, {receiver})"
        if self.function.kind is types.ClassMethodDescriptorType:
            return f"{function}.__get__(None, {receiver})"
        return f"{function}.__get__({receiver}, type({receiver}))"
