"""All that one trace knows about objects: their variables, the guards on them, and the writes to them."""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any

import graphlift_sources as sources
from graphlift_effects import Journal, Write
from graphlift_guards import Absent, Distinct, Equals, Guard, Holds, Is, IsNot, Present, Same, TypeIs
from graphlift_sources import Source
from graphlift_variables.core.breaks import RAISES, UNMODELLED, Declined, Unsupported, check_size
from graphlift_variables.core.lazy import Lazy
from graphlift_variables.core.rulebook import MRO, Loader, Rules
from graphlift_variables.core.variable import NONE, Constant, Raised, Variable
from graphlift_variables.polyfills.primitives import MISSING, class_lookup
from graphlift_variables.semantics.loading import is_pinned, trusted_function
from graphlift_variables.values.classes import Class, is_fixed
from graphlift_variables.values.exceptions import copy_error, new_error
from graphlift_variables.values.instances import Instance
from graphlift_variables.values.keys import is_simple
from graphlift_variables.values.mappings import Dict, new_dict
from graphlift_variables.values.numbers import Number
from graphlift_variables.values.sequences import has_own_constructor, new_list, new_slice, new_tuple
from graphlift_variables.values.sets import new_set

_UNKNOWN: Any = object()
_PLAIN_ERRORS = (
    ArithmeticError,
    LookupError,
    TypeError,
    ValueError,
    RuntimeError,
    StopIteration,
    SyntaxError,
)
_NAMESPACE = type.__dict__["__dict__"].__get__


class Heap:
    """The part of a tracer that needs no frames."""

    def __init__(self, rules: Rules) -> None:
        self.rules: Rules = rules
        self.journal = Journal()
        self.steps = 0
        self.sealed_at = 0
        """If set, nothing that was made before this step may change."""
        self.borrowed: dict[object, tuple[Dict, object, Variable]] = {}
        """The entries that were set in spite of that, each with the value that it must get back."""
        self.recorder: Any = None
        self.state: dict[object, Any] = {}
        self.process_bound: str | None = None
        """Why this trace holds in this process only, if so."""
        self.known: dict[int, Any] = {}
        """The variable of each real mutable object, by its id."""
        self._guards: list[Guard] = []
        self.require = self._guards.append  # type: ignore[method-assign]  # The hottest call of a trace.
        self._wrapped: dict[int, tuple[object, Variable]] = {}
        self._loaders: dict[int, tuple[type, Loader | None]] = {}
        self._lookups: dict[tuple[int, str], Variable | None] = {}
        self._mros: dict[int, tuple[type, ...]] = {}
        self._changed_classes: set[int] = set()
        self._written: dict[int, Variable] = {}
        self._apart: dict[int, Variable] = {}

    def require(self, guard: Guard, /) -> None:
        self._guards.append(guard)

    def load(self, source: Source, value: object) -> Variable:
        return Lazy(self, source, value)

    def resolve(self, source: Source, value: Any) -> Variable:
        known: Any = self.known.get(id(value))
        if known is not None:
            if known.source is not source:
                self.require(Is(source, value) if _is_root_constant(known) else Same(known.source, source))
            return known  # type: ignore[no-any-return]
        kind = type(value)
        loader = self._loader(kind)
        if loader is None:
            return self._constant(source, value)
        if is_pinned(value):
            return self.pin(source, value)
        made = loader(self, source, value)
        if kind is not tuple and isinstance(made, Instance):
            self.known[id(value)] = made
        return made

    def _loader(self, kind: type) -> Loader | None:
        entry = self._loaders.get(id(kind))
        if entry is None:
            loader = None if self.rules.is_constant_type(kind) else self.rules.loader_for(kind)
            entry = self._loaders[id(kind)] = (kind, loader)
        return entry[1]

    def _constant(self, source: Source, value: Any) -> Variable:
        kind = type(value)
        if kind in self.rules.singletons:
            self.require(Is(source, value))
            return Constant(value)
        if (kind is int or kind is float or kind is str) and self.varies(source, value):
            if kind is not str:
                self.require(TypeIs(source, kind))
                return Number(self, source, value)
            self.before_fixing([source])
        self.require(Equals(source, value))
        return Constant(value, source)

    def pin(self, source: Source, value: object) -> Variable:
        if id(value) in self.known and not _is_root_constant(self.known[id(value)]):
            self.require(Is(source, value))
            return self.resolve(source, value)
        self.require(Is(source, value))
        return self.wrap(value)

    def wrap(self, value: Any) -> Variable:
        entry = self._wrapped.get(id(value))
        if entry is None:
            entry = self._wrapped[id(value)] = (value, self._wrap(value))
        return entry[1]

    def _wrap(self, value: Any) -> Variable:
        kind = type(value)
        loader = self._loader(kind)
        if loader is None:
            return Constant(value)
        if kind is tuple:
            return new_tuple(self, [self.wrap(item) for item in value])
        if kind is slice or (kind is frozenset and all(self._loader(type(item)) is None for item in value)):
            return self.adopt(value)
        if kind is types.FunctionType and "__graphlift_polyfill__" in value.__globals__:
            return self.known.get(id(value)) or trusted_function(self, value)
        root = sources.Constant(value)
        if id(value) in self.known:
            return self.resolve(root, value)
        made = loader(self, root, value)
        if isinstance(made, Instance):
            self.known[id(value)] = made
        return made

    def adopt(self, value: Any) -> Variable:
        kind = type(value)
        if self._loader(kind) is None:
            return Constant(value)
        if isinstance(value, Variable):
            return value
        if kind is slice:
            return new_slice(self, *map(self.adopt, (value.start, value.stop, value.step)))
        if kind is tuple or kind is list or (issubclass(kind, tuple) and has_own_constructor(kind)):
            check_size(len(value), f"the resulting {kind.__name__}")
            items = [self.adopt(item) for item in value]
            return new_list(self, items) if kind is list else new_tuple(self, items, kind)
        if kind is dict and all(map(is_simple, value)):
            return new_dict(self, {key: self.adopt(item) for key, item in value.items()})
        if kind is frozenset:
            return new_set(self, value, kind, frozenset, Constant(value))
        if kind is set:
            return new_set(self, set(value), kind, set, Constant(value))
        if is_pinned(value):
            return self.wrap(value)
        raise Unsupported(UNMODELLED, f"the result is a {kind.__name__}")

    def new_dict(self) -> Dict:
        return Dict(self, dict)

    def lookup(self, cls: type, name: str) -> Variable | None:
        found: Variable | None = self._lookups.get((id(cls), name), _UNKNOWN)
        if found is _UNKNOWN:
            found = self._lookups[id(cls), name] = self._look_up(cls, name)
        return found

    def _look_up(self, cls: type, name: str) -> Variable | None:
        if self._changed_classes and not self._changed_classes.isdisjoint(map(id, MRO.__get__(cls))):
            return next(filter(None, (self.class_entry(base, name) for base in self.mro(cls))), None)
        value = class_lookup(cls, name)
        if is_fixed(cls):
            return None if value is MISSING else self.wrap(value)
        source = self.wrap(cls).source
        assert source is not None
        if value is MISSING:
            self.require(Absent(source.class_attribute(name)))
            return None
        return self.resolve(source.class_attribute(name), value)

    def class_entry(self, cls: type, name: str) -> Variable | None:
        if is_fixed(cls):
            namespace = _NAMESPACE(cls)
            return self.wrap(namespace[name]) if name in namespace else None
        variable: Any = self.wrap(cls)
        found: Variable | None = variable.namespace().get(name)
        return found and found.force()

    def class_changed(self, cls: Class) -> None:
        self._wrapped[id(cls.real)] = (cls.real, cls)
        self._changed_classes.add(id(cls.real))
        self._lookups.clear()

    def mro(self, cls: type) -> tuple[type, ...]:
        mro = self._mros.get(id(cls))
        if mro is None:
            mro = self._mros[id(cls)] = MRO.__get__(cls)
            source = None if is_fixed(cls) else self.wrap(cls).source
            if source is not None:
                self.require(Equals(source.field(MRO), mro))
        return mro

    def error(self, cls: type[BaseException], *args: object) -> Raised:
        return Raised(new_error(self, cls, [self.adopt(argument) for argument in args]))

    def natively(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (Raised, Unsupported, RecursionError):
            raise
        except Exception as error:
            kind = type(error)
            if not (is_fixed(kind) and isinstance(error, _PLAIN_ERRORS)) or vars(error):
                raise Unsupported(RAISES, f"{kind.__name__}: {error}") from None
            made = copy_error(self, error)
        raise Raised(made)

    def write(self, function: Callable[..., object], target: Variable, *args: Variable) -> None:
        self.before_writing(target)
        if target.source is not None:
            self._written[id(target)] = target
            self.journal.record(Write(function, (target, *args)))

    def _is_sealed(self, target: Variable) -> bool:
        return target.source is not None or getattr(target, "born", 0) < self.sealed_at

    def borrows(self, table: Any, key: object) -> bool:
        found = table.get(key) if self.sealed_at and self._is_sealed(table) else None
        if found is not None:
            self.tell_apart(table)
            self.borrowed.setdefault((id(table), key), (table, key, found))
        return found is not None

    def before_writing(self, target: Variable) -> None:
        if self.sealed_at and self._is_sealed(target):
            raise Unsupported(UNMODELLED, f"a call that may have no effects changes a {target.kind.__name__}")

    def is_written(self, variable: Variable) -> bool:
        return id(variable) in self._written

    def tell_apart(self, variable: Variable) -> None:
        if variable.source is not None:
            self._apart[id(variable)] = variable

    def before_fixing(self, sources: Sequence[Source], *, is_hopeless: bool = False) -> None:
        """Nothing varies unless a subclass says so."""

    def before_recording(self) -> None:
        """Any operation may be recorded unless a subclass says otherwise."""

    def varies(self, source: Source, value: object) -> bool:
        return False

    def limit_to_process(self, why: str) -> None:
        self.process_bound = why

    def handled_exception(self) -> Variable:
        return NONE

    def module_name(self) -> Variable:
        raise Declined(UNMODELLED, "there is no calling module")

    def call_atomic(self, function: Variable, *args: Variable) -> Variable:
        raise Unsupported(UNMODELLED, "a call of Python code needs an interpreter")

    def guards(self) -> list[Guard]:
        """Every condition that the trace has assumed so far, each once."""
        unique: dict[object, Guard] = {}
        present = []
        guard: Any
        for guard in self._guards:
            kind = type(guard)
            if kind is Present:
                present.append(guard)
            elif kind is Same:
                unique[guard.a, guard.b] = guard
            elif kind is Holds or kind is Distinct:
                unique[id(guard)] = guard
            else:
                unique[kind, guard.source, id(guard.singleton) if kind is IsNot else None] = guard
        implied = {getattr(guard, "source", None) for guard in unique.values()}
        needed = {guard.source: guard for guard in present if guard.source not in implied}
        return [*unique.values(), *needed.values(), *self._distinctness()]

    def _distinctness(self) -> list[Guard]:
        """What was written to or compared must stay distinct from all that it could be confused with."""
        groups: dict[int, dict[int, Any]] = {}
        for key, variable in (self._written | self._apart).items():
            if not isinstance(variable, Class):
                groups.setdefault(id(variable.kind), {})[key] = variable
        others: dict[int, list[Source]] = {key: [] for key in groups}
        for other in self.known.values() if groups else ():
            group = groups.get(id(other.kind), {})
            if id(other) not in group and any(other.notices(writer) for writer in group.values()):
                others[id(other.kind)].append(other.source)
        return [
            Distinct([variable.source for variable in group.values()], others[key])
            for key, group in groups.items()
            if len(group) + len(others[key]) > 1
        ]


def _is_root_constant(variable: Variable) -> bool:
    return type(variable.source) is sources.Constant
