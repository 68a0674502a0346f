"""Sets and frozensets. The payload is a real set of keys, so it iterates in CPython's order."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from graphlift_effects import Emitter
from graphlift_guards import Absent, Length, Present
from graphlift_sources import Source
from graphlift_variables.base import Tracer, Variable
from graphlift_variables.errors import UNMODELLED, Unsupported, check_size
from graphlift_variables.instances import Instance
from graphlift_variables.keys import Address, emit_keys, is_plain, is_simple, key_of

_MOST_ORDERS_TRIED = 720


class Set(Instance):
    __slots__ = ("loaded", "order", "order_is_known", "reshapes", "storage")
    allocator = staticmethod(set.__new__)

    def __init__(self, tracer: Tracer, kind: type, source: Source | None = None, real: Any = None) -> None:
        super().__init__(tracer, kind, source, real)
        self.storage: Any = frozenset if frozenset in kind.__mro__ else set
        self.loaded: Any = None
        self.order: list[Any] | None = None
        """How an existing set iterates. Its table cannot be copied, so a write makes the order unknown."""
        self.order_is_known = True
        self.reshapes = 0

    @property
    def members(self) -> Any:
        """The keys, for reading only."""
        if self.loaded is None:
            tracer, source = self.tracer, self.source
            assert source is not None
            check_size(self.storage.__len__(self.real), source.name)
            values = list(self.storage.__iter__(self.real))
            tracer.require(Length(source, len(values)))
            self.order = [key_of(tracer, tracer.resolve(source.key_at(i), v)) for i, v in enumerate(values)]
            is_its_own_payload = self.kind is self.storage and all(map(is_plain, self.order))
            self.loaded = self.real if is_its_own_payload else self.storage(self.order)
        return self.loaded

    def size(self) -> int:
        return len(self.members)

    def writable(self) -> Any:
        if self.members is self.real:
            self.loaded = set(self.real)
        self.order, self.order_is_known = None, self.order_is_known and self.source is None
        self.reshapes += 1
        return self.loaded

    def key(self, variable: Variable) -> Any:
        key = key_of(self.tracer, variable)
        return key.constant() if type(key) is Address and self.source is not None else key

    def contains(self, key: Any) -> bool:
        if self.loaded is None and self.source is not None and is_plain(key):
            found: bool = self.storage.__contains__(self.real, key)
            self.tracer.require((Present if found else Absent)(self.source.member(key)))
            return found
        return key in self.members

    def in_order(self) -> Any:
        """What to iterate over, now that the order is observed."""
        members = self.members
        if len(members) > 1:
            if not self.order_is_known:
                raise Unsupported(UNMODELLED, "the order of a set that was passed in and then changed")
            if self.order is None:
                self.tracer.limit_to_process("it depends on the order of a set")
        return members if self.order is None or members is self.real else self.order

    def is_constant(self, depth: int = 0) -> bool:
        return depth > 0 and self.kind is self.storage and all(map(is_simple, self.members))

    def constant(self) -> Any:
        if self.kind is not self.storage or not all(map(is_plain, self.members)):
            return super().constant()
        self.in_order()
        return self.members

    def _display(self, out: Emitter) -> str:
        return f"[{', '.join(emit_keys(self.tracer, out, _insertion_order(list(self.loaded))))}]"

    def allocate(self, out: Emitter) -> str:
        if self.storage is set:
            return super().allocate(out)
        return f"frozenset.__new__({self.class_name(out)}, {self._display(out)})"

    def fill_payload(self, out: Emitter, name: str) -> None:
        if self.storage is set and self.loaded:
            out.line(f"set.update({name}, {self._display(out)})")


def _insertion_order(keys: list[Any]) -> Sequence[Any]:
    """An order of insertion that makes a new set iterate as `keys`, if one is found."""
    if all(map(is_plain, keys)):
        for order in itertools.islice(itertools.permutations(keys), _MOST_ORDERS_TRIED):
            if list(set(order)) == keys:
                return order
    return keys


def new_set(tracer: Tracer, members: Any, kind: type) -> Set:
    made = Set(tracer, kind)
    made.loaded = members
    return made
