"""Dicts and their subclasses.

An existing dict is read one key at a time, and each lookup guards that key alone. Its order is guarded only
when something observes it; the writes made until then are applied on top.
"""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from graphlift_effects import Emitter
from graphlift_guards import Absent, KeyOrder, Length, Present
from graphlift_sources import Source
from graphlift_variables.core.breaks import UNMODELLED, Unsupported, check_size
from graphlift_variables.core.lazy import Lazy
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import Variable
from graphlift_variables.values.instances import Instance
from graphlift_variables.values.keys import (
    Address,
    Unhashable,
    UserKey,
    emit_keys,
    is_plain,
    is_simple,
    key_of,
    variable_of,
)

_UNKNOWN: Any = object()


class Dict(Instance):
    __slots__ = ("complete", "entries", "is_surveyed", "owner", "pending", "reshapes", "storage")
    allocator = staticmethod(dict.__new__)

    def __init__(self, tracer: Tracer, kind: type, source: Source | None = None, real: Any = None) -> None:
        super().__init__(tracer, kind, source, real)
        self.storage: Any = dict if kind is dict or OrderedDict not in kind.__mro__ else OrderedDict
        self.complete = source is None
        self.entries: Any = self.storage() if source is None else {}
        """Every entry once complete. Before that, what is known, with None for an absent key."""
        self.pending: list[tuple[Any, Variable | None]] = []
        self.reshapes = 0
        self.is_surveyed = False
        """Whether more was asked of it than the keys in `entries`."""
        self.owner: Instance | None = None
        """The new object whose `__dict__` this is, once the program has seen it as a dict."""

    def get(self, key: Any) -> Variable | None:
        found: Variable | None = self.entries.get(key, _UNKNOWN)
        if found is not _UNKNOWN:
            return found
        if self.complete:
            return None
        assert self.source is not None
        if type(key) is str or is_plain(key):
            source, real_key = self.source.entry(key), key
        elif isinstance(key, Instance):
            if key.source is None:
                return None
            source, real_key = self.source.lookup(key.source), key.real
        else:
            return self.load().get(key)  # type: ignore[no-any-return]
        found = self.entries[key] = self._read(source, real_key)
        return found

    def get_varying(self, key: Lazy) -> Variable | None:
        """A lookup that guards its outcome, and not the key."""
        assert self.source is not None
        self.is_surveyed = True
        return self._read(self.source.lookup(key.source), key.value)

    def _read(self, source: Source, real_key: object) -> Variable | None:
        value = dict.get(self.real, real_key, _UNKNOWN)
        if value is _UNKNOWN:
            self.tracer.require(Absent(source))
            return None
        self.tracer.require(Present(source))
        return self.tracer.load(source, value)

    def key(self, variable: Variable) -> Any:
        try:
            key = key_of(self.tracer, variable)
        except Unhashable as cause:
            raise (
                cause.error(self.tracer, variable, "dict key") if self.storage is dict else cause
            ) from None
        if type(key) is Address and self.source is not None:  # It may hold that id as a plain int.
            return key.constant()
        if not self.complete and not is_plain(key) and not isinstance(key, Instance):
            self.load()
        return key

    def store(self, key: Any, value: Variable | None) -> None:
        """Set or delete an entry, leaving the replay to the caller."""
        if not self.complete:
            self.pending.append((key, value))
            self.entries[key] = value
            return
        size = len(self.entries)
        if value is None:
            del self.entries[key]
        else:
            self.entries[key] = value
        self.reshapes += len(self.entries) != size

    def set(self, key: Any, value: Variable) -> None:
        is_borrowed = self.tracer.borrows(self, key)
        self.store(key, value)
        if is_borrowed:
            return
        if self.source is not None:
            self.tracer.write(self.storage.__setitem__, self, variable_of(self.tracer, key), value)
        else:
            self.tracer.before_writing(self)

    def delete(self, key: Any) -> None:
        """Remove a key that is known to be present."""
        self.store(key, None)
        if self.source is not None:
            self.tracer.write(self.storage.__delitem__, self, variable_of(self.tracer, key))
        else:
            self.tracer.before_writing(self)

    def size(self) -> int:
        if self.complete or self.pending:
            return len(self.load())
        assert self.source is not None
        size = dict.__len__(self.real)
        self.is_surveyed = True
        self.tracer.require(Length(self.source, size))
        return size

    def notices(self, writer: Dict) -> bool:
        if self.complete or self.is_surveyed or writer.complete or not writer.pending:
            return True
        return any(type(key) is not str or key in self.entries for key, _ in writer.pending)

    def load(self) -> Any:
        """All the entries, in order."""
        if self.complete:
            return self.entries
        tracer, source = self.tracer, self.source
        assert source is not None
        check_size(dict.__len__(self.real), source.name)
        pairs = self._real_pairs()
        entries = self.storage()
        if all(is_simple(key) for key, _ in pairs):
            tracer.require(KeyOrder(source, tuple([key for key, _ in pairs])))
            for key, value in pairs:
                entries[key] = tracer.load(source.entry(key), value)
        else:
            tracer.require(Length(source, len(pairs)))
            for position, (key, value) in enumerate(pairs):
                found = key_of(tracer, tracer.resolve(source.key_at(position), key))
                entries[found] = tracer.load(source.value_at(position), value)
        self.entries, self.complete = entries, True
        for key, written in self.pending:
            if written is not None or key in entries:
                self.store(key, written)
        return entries

    def _real_pairs(self) -> list[tuple[Any, Any]]:
        with contextlib.suppress(KeyError):
            pairs = list(self.storage.items(self.real))
            if len(pairs) == dict.__len__(self.real):
                return pairs
        raise Unsupported(UNMODELLED, "an OrderedDict whose order disagrees with its entries")

    def is_constant(self, depth: int = 0) -> bool:
        if depth == 0 or self.kind is not dict:
            return False
        return all(is_simple(key) and value.is_constant(depth - 1) for key, value in self.load().items())

    def constant(self) -> Any:
        if self.kind is not dict or not all(map(is_plain, self.load())):
            return super().constant()
        return {key: value.constant() for key, value in self.entries.items()}

    def allocate(self, out: Emitter) -> str:
        if self.owner is not None:
            return self.owner.dict_expression(out)
        return "{}" if self.kind is dict else super().allocate(out)

    def display(self, out: Emitter) -> str:
        keys = emit_keys(self.tracer, out, self.entries)
        pairs = [f"{key}: {out.value(value)}" for key, value in zip(keys, self.entries.values(), strict=True)]
        return "{" + ", ".join(pairs) + "}"

    def fill_payload(self, out: Emitter, name: str) -> None:
        if self.owner is not None or not self.entries:
            return
        if self.storage is dict and not any(type(key) is UserKey for key in self.entries):
            out.line(f"dict.update({name}, {self.display(out)})")
            return
        store = out.constant(self.storage.__setitem__)
        for key, value in zip(emit_keys(self.tracer, out, self.entries), self.entries.values(), strict=True):
            out.line(f"{store}({name}, {key}, {out.value(value)})")


def new_dict(tracer: Tracer, entries: Mapping[Any, Variable], kind: type = dict) -> Dict:
    made = Dict(tracer, kind)
    made.entries.update(entries)
    return made


class View(Instance):
    """A live view of a dict's keys, values or items, or a read-only proxy of a mapping."""

    __slots__ = ("maker", "target")
    maker: Any
    """The C callable that makes this from `target`."""
    target: Variable

    def allocate(self, out: Emitter) -> str:
        return f"{out.constant(self.maker)}({out.value(self.target)})"


def new_view(tracer: Tracer, kind: type, maker: Any, target: Variable) -> View:
    made = View(tracer, kind)
    made.maker, made.target = maker, target
    return made
