"""Classes. One that existed is pinned by identity; a new one is a namespace over a real, empty shell.

The shell gives a new class its layout, MRO and slot descriptors. It never escapes.
"""

from __future__ import annotations

from typing import Any

from graphlift_effects import Emitter
from graphlift_sources.extend import class_dict
from graphlift_variables.core.variable import Constant, Variable
from graphlift_variables.polyfills import REAL_CLASSES
from graphlift_variables.polyfills.object_model import ABC_INIT, new_class
from graphlift_variables.values.instances import Instance

_IMMUTABLE_TYPE = 1 << 8
_FLAGS = type.__dict__["__flags__"].__get__


def is_fixed(cls: type) -> bool:
    """Whether the attributes of `cls` need no guards, because nothing changes them."""
    return bool(_FLAGS(cls) & _IMMUTABLE_TYPE) or (type(cls) is type and cls in REAL_CLASSES)


class Class(Instance):
    __slots__ = ("bases", "given", "skeleton")
    bases: Variable
    skeleton: dict[str, object]
    """What a new class is created from: its names in order, with None for what is set afterwards."""
    given: dict[str, Variable]
    """The entries that it must be created with, because setting them would run the metaclass's setters."""

    def namespace(self) -> Any:
        if self.attributes is None and self.source is not None:
            source = self.source.class_dict()
            self.attributes = self.tracer.resolve(source, source.get(self.real))
        return self.attributes

    def is_constant(self, depth: int = 0) -> bool:
        return self.source is not None and self.kind is type and (depth > 0 or is_fixed(self.real))

    def constant(self) -> Any:
        return self.real if self.source is not None else super().constant()

    def rename(self, descriptor: Any, text: str) -> None:
        """Set the name, qualified name or module of a new class. Its shell must show them too."""
        name, before = descriptor.__name__, set(vars(self.real))
        self.skeleton["__qualname__"] = self.real.__qualname__
        self.tracer.natively(descriptor.__set__, self.real, text)
        if name != "__name__":
            self.skeleton[name] = text
        if name == "__module__":
            self.attributes.store(name, Constant(text))
        for dropped in before - vars(self.real).keys():  # A class that has moved loses its first line.
            self.skeleton.pop(dropped, None)
            self.attributes.entries.pop(dropped, None)
        self.tracer.class_changed(self)

    def create(self, out: Emitter) -> str:
        return out.constant(self.real) if is_fixed(self.real) else super().create(out)

    def allocate(self, out: Emitter) -> str:
        given = "".join(f", {key!r}: {out.value(value)}" for key, value in self.given.items())
        namespace = f"{{**{out.constant(self.skeleton, 'skeleton')}{given}}}"
        arguments = f"{self.real.__name__!r}, {out.value(self.bases)}, {namespace}"
        make = _new_abstract_class if "_abc_impl" in vars(self.real) else new_class
        return f"{out.constant(make)}({self.class_name(out)}, {arguments})"

    def dict_expression(self, out: Emitter) -> str:
        return f"{out.constant(class_dict)}({out.value(self)})"

    def fill(self, out: Emitter, name: str) -> None:
        if self.source is not None:
            return
        made = vars(self.real)
        for key in made.keys() - self.attributes.entries.keys() - {"_abc_impl"}:
            out.line(f"type.__delattr__({name}, {key!r})")
        for key, value in self.attributes.entries.items():
            known = value.peek()
            is_shells = type(known) is Constant and key in made and made[key] is known.value
            if (not is_shells and key not in self.given) or key == "__abstractmethods__":
                out.line(f"type.__setattr__({name}, {key!r}, {out.value(value)})")


def _new_abstract_class(*arguments: Any) -> Any:
    cls = new_class(*arguments)
    ABC_INIT(cls)
    return cls


class Module(Instance):
    """A Python module, pinned by identity."""

    __slots__ = ()
