"""The sources that have no base. Roots are never interned: each starts a tree of its own."""

import sys
from collections.abc import Callable, Hashable
from types import CellType, ModuleType
from typing import Any

from graphlift_sources import reads
from graphlift_sources.source import Source
from graphlift_sources.steps import show, show_call
from graphlift_sources.weak import Call, pin, token, unpin


class _Root(Source):
    __slots__ = ("_name",)

    def __init__(self, kind: str, operand: object, name: str | None) -> None:
        self.kind = kind
        self.operand = operand
        self._name = name
        self.base = self.label = self._steps = None

    def render(self, parent: str) -> str:
        return str(self._name)

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.operand, self._name)

    def _recipe(self) -> tuple[Callable[..., Source], tuple[object, ...]]:
        return type(self), self.arguments


class Local(_Root):
    """`values[index]`, where `values` is the list or tuple given to `fetch` or to a check."""

    __slots__ = ()

    def __init__(self, index: int, name: str) -> None:
        _Root.__init__(self, "local", index, name)

    @property
    def index(self) -> int:
        return int(self.operand)

    def get(self, parent: object) -> object:
        return reads.item(parent, self.operand)

    def render(self, parent: str) -> str:
        return f"{parent}[{self.operand}]" if parent else str(self._name)

    def _token(self) -> Hashable:
        return (self.operand, self._name)


class Constant(_Root):
    """One object, held weakly if it allows that and is not code. Once it has died it is missing."""

    __slots__ = ("_address",)

    def __init__(self, value: object, name: str | None = None) -> None:
        _Root.__init__(self, "constant", pin(value), name)
        self._address = id(value)

    def get(self, parent: object) -> object:
        return unpin(self.operand)

    def render(self, parent: str) -> str:
        if self._name is not None:
            return self._name
        try:
            value = unpin(self.operand)
        except reads.Missing:
            return "<freed object>"
        return value.__name__ if type(value) is ModuleType else show(value)

    @property
    def arguments(self) -> tuple[object, ...]:
        return (unpin(self.operand), self._name)

    def _token(self) -> Hashable:
        return token(self.operand) if id(self.operand) == self._address else ("object", self._address)


class Global(_Root):
    """`namespace[name]`. It does not fall back to the builtins: they are another namespace."""

    __slots__ = ()

    def __init__(self, namespace: dict[str, Any], name: str) -> None:
        if not issubclass(type(namespace), dict):
            raise TypeError(f"a Global needs a dict, such as vars(module), not {show(type(namespace))}")
        _Root.__init__(self, "global", namespace, name)

    def get(self, parent: object) -> object:
        return reads.entry(self.operand, self._name)

    def _token(self) -> Hashable:
        return (id(self.operand), self._name)

    def _recipe(self) -> tuple[Callable[..., Source], tuple[object, ...]]:
        # A pickler can name a module, but would copy its dict.
        name = dict.get(self.operand, "__name__")
        module = sys.modules.get(name) if type(name) is str else None
        if issubclass(type(module), ModuleType) and reads.instance_dict(module) is self.operand:
            return _global_of, (module, self._name)
        return super()._recipe()


def _global_of(module: ModuleType, name: str) -> Global:
    return Global(vars(module), name)


class Cell(_Root):
    """What one closure cell holds."""

    __slots__ = ()

    def __init__(self, cell: CellType, name: str) -> None:
        if type(cell) is not CellType:
            raise TypeError(f"a Cell needs a closure cell, not {show(type(cell))}")
        _Root.__init__(self, "cell", cell, name)

    def get(self, parent: object) -> object:
        return reads.contents(self.operand)

    def _token(self) -> Hashable:
        return id(self.operand)


class Probe(_Root):
    """`function(*arguments)`, for a side-effect-free C function: how global modes are read."""

    __slots__ = ()

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        _Root.__init__(self, "probe", Call(function, arguments), None)

    def get(self, parent: object) -> object:
        return self.operand.run()

    def render(self, parent: str) -> str:
        return show_call(self.operand)

    @property
    def arguments(self) -> tuple[object, ...]:
        return tuple(self.operand.arguments)

    def _token(self) -> Hashable:
        return tuple(self.operand.token)
