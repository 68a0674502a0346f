"""What stands for a variable inside a real dict or set.

A key hashes and compares as its object would, so CPython's own tables decide what is the same key.
A constant, a class or a module is its own key; an object with the default hash is keyed by its variable.
"""

from __future__ import annotations

import types
from typing import Any, TypeGuard

from graphlift_effects import Emitter
from graphlift_guards import Is
from graphlift_variables.core.breaks import RAISES, UNKNOWN_VALUE, UNMODELLED, Unsupported
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import Constant, Variable
from graphlift_variables.polyfills.object_model import equal_keys
from graphlift_variables.polyfills.primitives import type_name
from graphlift_variables.polyfills.versions import SINCE_3_14
from graphlift_variables.values.classes import Class, Module
from graphlift_variables.values.instances import Instance, Method
from graphlift_variables.values.numbers import Number
from graphlift_variables.values.sequences import Tuple

_PLAIN_KEYS = frozenset({str, int, bool, bytes, types.NoneType})


class Address(Variable):
    """The result of `id`. It serves as a key, and compares, without its value being fixed."""

    __slots__ = ("target", "tracer")
    kind = int

    def __init__(self, tracer: Tracer, target: Instance | Method) -> None:
        self.tracer, self.target = tracer, target

    def is_constant(self, depth: int = 0) -> bool:
        return True

    def constant(self) -> Any:
        if self.target.source is None:
            raise Unsupported(UNKNOWN_VALUE, "the id of an object that does not exist yet")
        self.tracer.before_fixing([self.target.source])
        self.tracer.require(Is(self.target.source, self.target.real))
        self.tracer.limit_to_process("it uses the id of an object")
        return id(self.target.real)

    def __hash__(self) -> int:
        return hash(id(self.target if self.target.source is None else self.target.real))

    def __eq__(self, other: object) -> bool:
        if type(other) is Address:
            return self.target is other.target
        return type(other) is int and self.constant() == other

    def create(self, out: Emitter) -> str:
        return f"id({out.value(self.target)})"


class TupleKey(tuple[Any, ...]):
    variable: Variable


class MethodKey(TupleKey):
    """The kind, function and receiver of a bound method."""

    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return type(other) is MethodKey and tuple.__eq__(self, other)


class FrozenKey(frozenset[Any]):
    variable: Variable


class UserKey:
    """An object with its own `__hash__` and `__eq__`, which are traced when the table calls them."""

    def __init__(self, tracer: Tracer, variable: Variable) -> None:
        self.tracer, self.variable = tracer, variable
        self.hashed = self._ask(Constant(hash)).force()

    def _ask(self, function: Variable, *others: Variable) -> Variable:
        writes = len(self.tracer.journal)
        answer = self.tracer.call_atomic(function, self.variable, *others)
        if len(self.tracer.journal) != writes:  # The real table would ask again.
            raise Unsupported(UNMODELLED, f"hashing or comparing a {self.variable.kind.__name__} has effects")
        return answer

    def __hash__(self) -> int:
        return hash(self.hashed) if type(self.hashed) is Address else int(self.hashed.constant())

    def __eq__(self, other: object) -> bool:
        return bool(self._ask(self.tracer.wrap(equal_keys), variable_of(self.tracer, other)).constant())


class Unhashable(Unsupported):
    """From 3.14 on, the words of the error depend on what the key was for."""

    def __init__(self, kind: type) -> None:
        super().__init__(RAISES, f"a {kind.__name__} cannot be hashed")
        self.kind = kind

    def error(self, tracer: Tracer, key: Variable, role: str) -> Exception:
        module = key.kind.__module__
        name = (
            key.kind.__qualname__
            if module in ("builtins", "__main__")
            else f"{module}.{key.kind.__qualname__}"
        )
        return tracer.error(
            TypeError, f"cannot use '{name}' as a {role} (unhashable type: '{type_name(self.kind)}')"
        )


def key_of(tracer: Tracer, variable: Variable) -> Any:
    variable = variable.force()
    if type(variable) is Constant or type(variable) is Number:
        value = variable.constant()
        if type(value) not in _PLAIN_KEYS:
            tracer.natively(hash, value)
            if value != value:
                raise Unsupported(UNMODELLED, "nan as a key is found by identity")
        return value
    if type(variable) is Address:
        tracer.tell_apart(variable.target)
        return variable
    hasher = tracer.lookup(variable.kind, "__hash__")
    assert hasher is not None
    if variable.hashes_by_identity or (
        hasher.is_singleton(object.__hash__) and _inherits_equality(tracer, variable, object)
    ):
        if isinstance(variable, (Class, Module)) and variable.source is not None:
            return variable.real
        tracer.tell_apart(variable)
        return variable
    if (
        type(variable) is Tuple
        and hasher.is_singleton(tuple.__hash__)
        and _inherits_equality(tracer, variable, tuple)
    ):
        parts = tuple([key_of(tracer, item) for item in variable.items])
        if variable.kind is tuple and all(map(is_plain, parts)):
            return parts
        return _standing_for(TupleKey(parts), variable)
    if hasher.is_singleton(frozenset.__hash__) and _inherits_equality(tracer, variable, frozenset):
        return _standing_for(FrozenKey(variable.members), variable)  # type: ignore[attr-defined]
    if type(variable) is Method and _has_one_variable(receiver := variable.receiver.force()):
        tracer.tell_apart(receiver)  # It counts by identity, whatever its own hash is.
        parts = (variable.kind, key_of(tracer, variable.function), Address(tracer, receiver))
        return _standing_for(MethodKey(parts), variable)
    if hasher.is_singleton(None) and SINCE_3_14:
        raise Unhashable(variable.kind)
    return UserKey(tracer, variable)


def _has_one_variable(variable: Variable) -> TypeGuard[Instance]:
    return isinstance(variable, Instance) and variable.kind is not tuple


def _inherits_equality(tracer: Tracer, variable: Variable, base: type) -> bool:
    if variable.kind is base:
        return True
    found = tracer.lookup(variable.kind, "__eq__")
    return found is not None and found.is_singleton(base.__eq__)


def _standing_for(key: TupleKey | FrozenKey, variable: Variable) -> Any:
    key.variable = variable
    return key


def is_plain(key: object) -> bool:
    """Whether this key is the real object, so that a real dict can be asked for it."""
    return not isinstance(key, (Variable, TupleKey, FrozenKey, UserKey))


def is_simple(key: object) -> bool:
    """Whether a real key is one that a guard compares by value."""
    return type(key) in _PLAIN_KEYS


def variable_of(tracer: Tracer, key: Any) -> Variable:
    if type(key) in _PLAIN_KEYS:
        return Constant(key)
    if isinstance(key, Variable):
        return key
    return tracer.wrap(key) if is_plain(key) else key.variable


def emit_keys(tracer: Tracer, out: Emitter, keys: Any) -> list[str]:
    """Names for keys, complete enough to be hashed."""
    names = [out.value(variable_of(tracer, key)) for key in keys]
    if not all(map(is_plain, keys)):
        out.settle()
    return names
