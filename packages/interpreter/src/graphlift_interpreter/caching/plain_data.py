"""Arguments and results of a cached call that a segment can write down before it has done anything."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from graphlift_effects import Emitter
from graphlift_variables import Constant, Variable
from graphlift_variables.extend import Dict, List, Number, Tuple, is_simple


class Shape:
    """A variable with its parts as they are now."""

    def __init__(self, value: Variable) -> None:
        self.value: Any = value.force()
        self.keys, self.items = self._contents()
        self.parts = [*map(Shape, self.items)]

    def _contents(self) -> tuple[list[Any], list[Variable]]:
        value = self.value
        if type(value) is Dict and value.source is None:
            return list(value.entries), list(value.entries.values())
        is_open = type(value) is Tuple or (type(value) is List and value.source is None)
        return [], list(value.items) if is_open else []

    def walk(self) -> Iterator[Shape]:
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def is_container(self) -> bool:
        value = self.value
        if type(value) is Tuple:
            return not value.has_namespace()
        is_new = value.source is None and value.kind in (list, dict) and type(value) in (List, Dict)
        return is_new and all(map(is_simple, self.keys))

    @property
    def is_number_or_constant(self) -> bool:
        return type(self.value) in (Constant, Number)

    @property
    def can_be_compared(self) -> bool:
        is_old = self.value.source is not None and self.value.kind in (list, dict, set, frozenset)
        return is_old or self.is_container or self.is_number_or_constant

    def has_changed(self) -> bool:
        keys, items = self._contents()
        return keys != self.keys or [*map(id, items)] != [*map(id, self.items)]

    def text(self, out: Emitter) -> str:
        if not self.is_container:
            return str(self.value.create(out))
        items = [part.text(out) for part in self.parts]
        if self.value.kind is dict:
            items = [f"{out.constant(key)}: {item}" for key, item in zip(self.keys, items, strict=True)]
        listed = "".join(f"{item}, " for item in items)
        brackets = {dict: "{{{}}}", list: "[{}]", tuple: "({})"}.get(self.value.kind)
        if brackets is None:
            maker = getattr(self.value.kind, "_make", self.value.kind)
            return f"{out.constant(maker)}(({listed}))"
        return brackets.format(listed)
