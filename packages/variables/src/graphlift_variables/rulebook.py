"""How to trace what has no bytecode: callable to rule, and type to variable.

A rule is called as `rule(tracer, *args, **kwargs)` with variables. It returns the result, a `Call` to make
in its place, or None for "not this case"; arguments that do not fit its signature count as None.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any, TypeVar

from graphlift_sources import Source
from graphlift_variables.base import Outcome, Tracer, Variable

Rule = Callable[..., Outcome | None]
Loader = Callable[[Tracer, Source, Any], Variable]
R = TypeVar("R", bound=Rule)
L = TypeVar("L", bound=Loader)


class Rules:
    """A set of rules. Python's own are `PYTHON`; a plug-in adds to a copy."""

    def __init__(self, base: Rules | None = None) -> None:
        self._calls: dict[int, tuple[object, Rule]] = dict(base._calls) if base else {}
        self._finders: list[Callable[[Any], Rule | None]] = list(base._finders) if base else []
        self._loaders: dict[type, Loader] = dict(base._loaders) if base else {}
        self.values: set[type] = set(base.values) if base else set()
        """Immutable types whose instances are compared by value, and whose C methods are pure."""
        self.singletons: set[type] = set(base.singletons) if base else set()
        """Immutable types whose instances are compared by identity."""
        self.pure: dict[int, object] = dict(base.pure) if base else {}
        self.readable: set[type] = set(base.readable) if base else set()
        """C types outside the standard library whose getters have no side effects."""

    def call(self, *callables: object) -> Callable[[R], R]:
        """Use the decorated rule for calls of any of `callables`."""

        def register(rule: R) -> R:
            self._calls.update({id(each): (each, rule) for each in callables})
            return rule

        return register

    def finder(self, find: Callable[[Any], Rule | None]) -> Callable[[Any], Rule | None]:
        """Ask `find` about each function or class that has no rule of its own. Later finders go first."""
        self._finders.insert(0, find)
        return find

    def loader(self, *bases: type) -> Callable[[L], L]:
        """Use the decorated function to make, and guard, the variable for an instance of any of `bases`."""

        def register(loader: L) -> L:
            self._loaders.update(dict.fromkeys(bases, loader))
            return loader

        return register

    def fold(self, *callables: object) -> None:
        """Call these while tracing, whenever their arguments are constants."""
        self.pure.update({id(each): each for each in callables})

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


MRO: types.MemberDescriptorType = type.__dict__["__mro__"]
PYTHON = Rules()
