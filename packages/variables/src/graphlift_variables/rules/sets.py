"""The methods of set and frozenset, given built-in containers. The real methods do the algebra, on keys."""

from __future__ import annotations

from typing import Any

from graphlift_variables.base import NONE, NOT_IMPLEMENTED, Constant, Tracer, Variable, boolean
from graphlift_variables.keys import key_of, variable_of
from graphlift_variables.mappings import Dict
from graphlift_variables.rulebook import PYTHON
from graphlift_variables.rules.objects import class_to_make
from graphlift_variables.sequences import SequenceVariable, new_list
from graphlift_variables.sets import Set, new_set

_QUERIES = "union intersection difference symmetric_difference issubset issuperset isdisjoint copy"
_UPDATES = "update intersection_update difference_update symmetric_difference_update clear __init__"
_OPERATORS = "or and sub xor ror rand rsub rxor eq ne lt le gt ge"


def _keys(tracer: Tracer, container: Variable) -> Any:
    """A real container of the same sort that holds the keys of `container`, or None if it is not a plain one."""
    container = container.force()
    if type(container) is Set:
        return container.members
    if type(container) is Dict and container.kind is dict:
        return container.load()
    if isinstance(container, SequenceVariable) and container.kind in (list, tuple):
        return [key_of(tracer, item) for item in container.items]
    return None


def _result(tracer: Tracer, value: Any, operands: tuple[Variable, ...]) -> Variable:
    if type(value) is bool:
        return boolean(value)
    made = new_set(tracer, value, type(value))
    made.order_is_known = all(_has_true_order(operand.force()) for operand in operands)
    return made


def _has_true_order(operand: Variable) -> bool:
    """Whether the payload's table is laid out as the real set's is."""
    return type(operand) is not Set or (operand.order_is_known and operand.source is None)


def _snapshot(tracer: Tracer, keys: Any) -> Variable:
    return new_list(tracer, [variable_of(tracer, key) for key in keys])


def _register(method: Any, *, writes: bool, is_operator: bool) -> None:
    @PYTHON.call(method)
    def rule(tracer: Tracer, self: Set, /, *others: Variable) -> Variable | None:
        if is_operator and len(others) == 1 and type(others[0].force()) is not Set:
            return NOT_IMPLEMENTED
        operands = [_keys(tracer, other) for other in others]
        if None in operands:
            return None
        if not writes:
            copies_itself = method is frozenset.copy and self.kind is frozenset
            return (
                self
                if copies_itself
                else _result(tracer, tracer.natively(method, self.members, *operands), (self, *others))
            )
        if self.source is not None:
            replayed = [_snapshot(tracer, keys) for keys in operands]
            tracer.write(_IN_PLACE.get(method, method), self, *replayed)
        tracer.natively(method, self.writable(), *operands)
        self.order_is_known &= all(_has_true_order(other.force()) for other in others)
        return self if is_operator else NONE


_IN_PLACE: dict[Any, Any] = {
    set.__ior__: set.update,
    set.__iand__: set.intersection_update,
    set.__isub__: set.difference_update,
    set.__ixor__: set.symmetric_difference_update,
}
for _owner in (set, frozenset):
    for _name in _QUERIES.split():
        _register(getattr(_owner, _name), writes=False, is_operator=False)
    for _name in _OPERATORS.split():
        _register(getattr(_owner, f"__{_name}__"), writes=False, is_operator=True)
for _name in _UPDATES.split():
    _register(getattr(set, _name), writes=True, is_operator=False)
for _method in _IN_PLACE:
    _register(_method, writes=True, is_operator=True)


@PYTHON.call(set)
def _set(tracer: Tracer, iterable: Variable | None = None, /) -> Variable | None:
    keys = () if iterable is None else _keys(tracer, iterable)
    return None if keys is None else _result(tracer, tracer.natively(set, keys), (iterable or NONE,))


@PYTHON.call(set.__new__)
def _new_set(tracer: Tracer, cls: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
    return new_set(tracer, set(), class_to_make(tracer, cls, set))


@PYTHON.call(frozenset.__new__)
def _new_frozenset(tracer: Tracer, cls: Variable, iterable: Variable, /) -> Variable | None:
    keys = _keys(tracer, iterable)
    if keys is None:
        return None
    made = new_set(tracer, tracer.natively(frozenset, keys), class_to_make(tracer, cls, frozenset))
    made.order_is_known = _has_true_order(iterable.force())
    return made


@PYTHON.call(set.__len__, frozenset.__len__)
def _length(tracer: Tracer, self: Set, /) -> Variable:
    return Constant(self.size())


@PYTHON.call(set.__contains__, frozenset.__contains__)
def _contains(tracer: Tracer, self: Set, item: Variable, /) -> Variable | None:
    return (
        None
        if type(item.force()) is Set and item.kind is not frozenset
        else boolean(self.contains(self.key(item)))
    )


def _register_change(method: Any) -> None:
    @PYTHON.call(method)
    def change(tracer: Tracer, self: Set, item: Variable, /) -> Variable | None:
        if type(item.force()) is Set and item.kind is not frozenset:
            return None
        key = self.key(item)
        if method is set.remove and not self.contains(key):
            raise tracer.error(KeyError, item)
        method(self.writable(), key)
        tracer.write(method, self, item)
        return NONE


for _method in (set.add, set.discard, set.remove):
    _register_change(_method)


@PYTHON.call(set.pop)
def _pop(tracer: Tracer, self: Set, /) -> Variable | None:
    if self.source is not None:
        return None
    self.in_order()
    return variable_of(tracer, tracer.natively(self.writable().pop))
