"""Sets and frozensets. The payload is a real set of keys, so it iterates in CPython's order.

That order depends on everything that was ever done to a set, so a new one is rebuilt by doing it all again.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from graphlift_effects import CannotEmit, Emitter
from graphlift_guards import Absent, Equals, Length, Present
from graphlift_sources import Source
from graphlift_variables.core.breaks import UNMODELLED, Unsupported, check_size
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import Variable
from graphlift_variables.values.instances import Instance
from graphlift_variables.values.keys import Address, Unhashable, is_plain, is_simple, key_of
from graphlift_variables.values.set_tables import replica_of, table_of


class Set(Instance):
    __slots__ = (
        "derived",
        "history",
        "loaded",
        "order",
        "ordered_by",
        "replayed",
        "reshapes",
        "storage",
    )

    def __init__(self, tracer: Tracer, kind: type, source: Source | None = None, real: Any = None) -> None:
        super().__init__(tracer, kind, source, real)
        self.storage: Any = frozenset if frozenset in kind.__mro__ else set
        self.loaded: Any = None
        self.order: list[Any] | None = None
        """How an existing set iterates, until it is written to."""
        self.ordered_by: set[Set] | None = set()
        """The existing sets whose tables decide the payload's order, or None if that order is not real."""
        self.reshapes = 0
        self.history: list[tuple[Any, Sequence[Variable]]] = []
        """The call that made a new set, then the methods that changed it, with their arguments."""
        self.derived: list[weakref.ref[Set]] = []
        """The new sets whose histories name this existing one as it is now."""
        self.replayed: tuple[Emitter | None, int] = (None, 0)
        """How many writes to an existing set that emitter has replayed."""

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
            are_plain = all(map(is_plain, self.order))
            if are_plain and self.kind is self.storage:
                self.loaded, self.ordered_by = self.real, {self}
            else:
                self._copy(self.order, are_plain and self.storage is set)
        return self.loaded

    def _copy(self, keys: list[Any], can_replicate: bool) -> None:
        replica = replica_of(self.real, keys) if can_replicate else None
        self.loaded = self.storage(keys) if replica is None else replica
        self.ordered_by = None if replica is None else {self}

    def take_order_from(self, operands: Sequence[Variable]) -> None:
        """Note that the payload was made or changed with these containers."""
        for operand in operands:
            operand = operand.force()
            if type(operand) is Set and self.ordered_by is not None:
                self.ordered_by = None if operand.ordered_by is None else self.ordered_by | operand.ordered_by

    def size(self) -> int:
        return len(self.members)

    def change(self, method: Any, keys: Sequence[Any], operands: Sequence[Variable]) -> Any:
        """Call `method` on the payload with `keys` now, and on the real set with `operands` later."""
        self.tracer.before_writing(self)
        if self.members is self.real:
            self._copy(list(self.real), True)
        result = self.tracer.natively(method, self.loaded, *keys)
        self.order = None
        self.reshapes += 1
        if self.source is None:
            self.remember(method, operands)
        else:
            self._write(method, operands)
        return result

    def _write(self, method: Any, operands: Sequence[Variable]) -> None:
        derived, self.derived = [made for each in self.derived if (made := each())], []
        version = self.reshapes

        def build_derived(out: Emitter) -> None:
            out.values(derived)
            out.settle()

        self.tracer.journal.record(_OnReplay(build_derived))
        self.tracer.write(method, self, *operands)
        self.tracer.journal.record(_OnReplay(lambda out: setattr(self, "replayed", (out, version))))

    def remember(self, function: Any, operands: Sequence[Variable]) -> None:
        self.history.append((function, operands))
        for operand in operands:
            if type(operand) is _AsItWas:
                operand.original.derived.append(weakref.ref(self))

    def snapshot(self) -> Variable:
        """What rebuilds it as it is now, whatever happens to it later."""
        if self.storage is frozenset:
            return self
        if self.source is not None:
            return _AsItWas(self)
        copy = Set(self.tracer, self.kind)
        copy.born = self.born
        for function, operands in self.history:
            copy.remember(function, [copy if operand is self else operand for operand in operands])
        return copy

    def key(self, variable: Variable) -> Any:
        try:
            key = key_of(self.tracer, variable)
        except Unhashable as cause:
            raise cause.error(self.tracer, variable, "set element") from None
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
        if self.order is None and len(members) > 1:
            self.require_table()
        return members if self.order is None or members is self.real else self.order

    def require_table(self) -> None:
        """The trace depends on where in its table each member is."""
        if self.ordered_by is None:
            raise Unsupported(UNMODELLED, "the order of a set that is made from one that was passed in")
        self.tracer.limit_to_process("it depends on the order of a set")
        for origin in self.ordered_by:
            assert origin.source is not None
            self.tracer.require(Equals(origin.source.query(table_of), table_of(origin.real)))

    def is_constant(self, depth: int = 0) -> bool:
        return depth > 0 and self.kind is self.storage and all(map(is_simple, self.members))

    def constant(self) -> Any:
        if self.kind is not self.storage or not all(map(is_plain, self.members)):
            return super().constant()
        self.in_order()
        return self.members

    def allocate(self, out: Emitter) -> str:
        function, operands = self.history[0]
        arguments = out.values(operands)
        if function is not set.__new__:
            out.settle()  # Keys must be complete to be hashed.
        return f"{out.constant(function)}({arguments})"

    def fill_payload(self, out: Emitter, name: str) -> None:
        for method, operands in self.history[1:]:
            arguments = out.values([self, *operands])
            out.settle()
            out.line(f"{out.constant(method)}({arguments})")


class _AsItWas(Instance):
    """An existing set, between the same two writes as when this was made."""

    __slots__ = ("original", "version")

    def __init__(self, original: Set) -> None:
        super().__init__(original.tracer, original.kind)
        self.original, self.version = original, original.reshapes

    def create(self, out: Emitter) -> str:
        emitter, version = self.original.replayed
        if self.version != (version if emitter is out else 0):
            raise CannotEmit(self, "a set is made from another that changes before and after")
        return out.value(self.original)


class _OnReplay:
    def __init__(self, action: Callable[[Emitter], None]) -> None:
        self.action = action

    def undo(self) -> None:
        """Nothing was done."""

    def replay(self, out: Emitter) -> None:
        self.action(out)


def new_set(tracer: Tracer, members: Any, kind: type, function: Any, *operands: Variable) -> Set:
    """The set that `function(*operands)` makes."""
    made = Set(tracer, kind)
    made.loaded = members
    made.remember(function, operands)
    return made
