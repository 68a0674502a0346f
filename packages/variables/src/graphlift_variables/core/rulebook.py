"""How to trace what has no bytecode: callable to rule, and type to variable.

A rule is called as `rule(tracer, *args, **kwargs)` with variables. It returns the result, a `Call` to make
in its place, or None for "not this case"; arguments that do not fit its signature count as None.
"""

from __future__ import annotations

import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar

from graphlift_sources import Source
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import Call, Outcome, Variable

Rule = Callable[..., Outcome | None]
Loader = Callable[[Tracer, Source, Any], Variable]
Finder = Callable[[Any], Rule | None]
R = TypeVar("R", bound=Rule)
L = TypeVar("L", bound=Callable[..., Variable])


class _Types(set[type]):
    """A set whose additions reach the sets that were made from it."""

    def __init__(self, base: set[type] | None) -> None:
        super().__init__(base or ())
        self._heirs: list[weakref.ref[_Types]] = []
        if isinstance(base, _Types):
            base._heirs.append(weakref.ref(self, base._heirs.remove))

    def update(self, *groups: Iterable[type]) -> None:
        added = [kind for group in groups for kind in group]
        super().update(added)
        for reference in list(self._heirs):
            if (heir := reference()) is not None:
                heir.update(added)

    def add(self, kind: type) -> None:
        self.update([kind])

    def __ior__(self, kinds: Any) -> Self:  # type: ignore[misc, override]
        self.update(kinds)
        return self


class Rules:
    """A set of rules. Python's own are `PYTHON`, and a plug-in makes a set that builds on another.

    What is added to the base later is inherited too, unless this set has a rule of its own for the same.
    """

    def __init__(self, base: Rules | None = None) -> None:
        self._calls: dict[int, tuple[object, Rule]] = dict(base._calls) if base else {}
        self._finders: list[Finder] = list(base._finders) if base else []
        self._loaders: dict[type, Loader] = dict(base._loaders) if base else {}
        self.pure: dict[int, object] = dict(base.pure) if base else {}
        self.values: set[type] = _Types(base.values if base else None)
        """Immutable types whose instances are compared by value, and whose C methods are pure."""
        self.singletons: set[type] = _Types(base.singletons if base else None)
        """Immutable types whose instances are compared by identity."""
        self.readable: set[type] = _Types(base.readable if base else None)
        """C types outside the standard library whose getters have no side effects."""
        self._base = base  # What it inherits from further up comes through that.
        self._heirs: weakref.WeakSet[Rules] = weakref.WeakSet()
        if base is not None:
            base._heirs.add(self)

    def _set(self, table: str, key: object, value: object) -> None:
        earlier = getattr(self, table).get(key)
        getattr(self, table)[key] = value
        for heir in self._heirs:
            if getattr(heir, table).get(key) is earlier:
                heir._set(table, key, value)

    def call(self, *callables: object) -> Callable[[R], R]:
        """Use the decorated rule for calls of any of `callables`."""

        def register(rule: R) -> R:
            for each in callables:
                self._set("_calls", id(each), (each, rule))
            return rule

        return register

    def trace_as(self, function: object, stand_in: Callable[..., object]) -> None:
        """Trace calls of `function` as calls of `stand_in`."""
        self.call(function)(calling(stand_in))

    def finder(self, find: Finder) -> Finder:
        """Ask `find` about each function or class that has no rule of its own. Later finders go first."""
        self._insert_finder(find, len(self._finders))
        return find

    def _insert_finder(self, find: Finder, before_last: int) -> None:
        self._finders.insert(len(self._finders) - before_last, find)
        for heir in self._heirs:
            heir._insert_finder(find, before_last)

    def loader(self, *bases: type) -> Callable[[L], L]:
        """Use the decorated function to make, and guard, the variable for an instance of any of `bases`."""

        def register(loader: L) -> L:
            for base in bases:
                self._set("_loaders", base, loader)
            return loader

        return register

    def fold(self, *callables: object) -> None:
        """Call these while tracing, whenever their arguments are constants."""
        for each in callables:
            self._set("pure", id(each), each)

    def rule_for(self, function: object) -> Rule | None:
        known = self._calls.get(id(function))
        if known is not None:
            return known[1]
        for find in self._finders:
            rule = find(function)
            if rule is not None:
                return rule
        return None

    def loader_for(self, kind: type) -> Loader:
        loaders = {id(base): loader for base, loader in self._loaders.items()}
        mro = MRO.__get__(kind) or kind.__mro__  # A few C types have none until an attribute is read.
        return next(loaders[id(base)] for base in mro if id(base) in loaders)

    def is_constant_type(self, kind: type) -> bool:
        return type(kind).__hash__ is type.__hash__ and (kind in self.values or kind in self.singletons)


def calling(stand_in: Callable[..., object]) -> Rule:
    """The rule that traces `stand_in`, with the same arguments."""
    return lambda tracer, /, *args, **kwargs: Call(tracer.wrap(stand_in), args, kwargs)


MRO: types.MemberDescriptorType = type.__dict__["__mro__"]
PYTHON = Rules()
