"""The methods of set and frozenset, given built-in containers. The real methods do the algebra, on keys."""

from __future__ import annotations

from typing import Any

from graphlift_variables.core.breaks import UNMODELLED, Unsupported
from graphlift_variables.core.rulebook import PYTHON
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import NONE, NOT_IMPLEMENTED, Constant, Variable, boolean
from graphlift_variables.rules.objects import class_to_make
from graphlift_variables.values.keys import is_plain, key_of, variable_of
from graphlift_variables.values.mappings import Dict, new_dict
from graphlift_variables.values.sequences import SequenceVariable, new_tuple
from graphlift_variables.values.sets import Set, new_set

_QUERIES = "union intersection difference symmetric_difference issubset issuperset isdisjoint copy"
_UPDATES = "update intersection_update difference_update symmetric_difference_update clear __init__"
_OPERATORS = "or and sub xor ror rand rsub rxor eq ne lt le gt ge"


def _keys(tracer: Tracer, container: Variable) -> Any:
    """A real container of the same sort with the keys of `container`, or None if it is not a plain one."""
    container = container.force()
    if type(container) is Set:
        return container.members
    if type(container) is Dict and container.kind is dict:
        return container.load()
    if isinstance(container, SequenceVariable) and container.kind in (list, tuple):
        return [key_of(tracer, item) for item in container.items]
    return None


def _snapshot(tracer: Tracer, container: Variable) -> Variable:
    """A container that `_keys` has accepted, as it is now."""
    forced: Any = container.force()
    if type(forced) is Set:
        return forced.snapshot()
    if type(forced) is Dict:
        return new_dict(tracer, dict.fromkeys(forced.load(), NONE))
    return new_tuple(tracer, forced.items)


def _register(method: Any, *, writes: bool, is_operator: bool) -> None:
    @PYTHON.call(method)
    def rule(tracer: Tracer, self: Set, /, *others: Variable) -> Variable | None:
        if is_operator and len(others) == 1 and type(others[0].force()) is not Set:
            return NOT_IMPLEMENTED
        keys = [_keys(tracer, other) for other in others]
        if any(each is None for each in keys):
            return None
        if writes:
            operands = [self if other.force() is self else _snapshot(tracer, other) for other in others]
            self.change(method, keys, operands)
            self.take_order_from(others)
            return self if is_operator else NONE
        if method is frozenset.copy and self.kind is frozenset and not others:
            return self
        result = tracer.natively(method, self.members, *keys)
        if type(result) is bool:
            return boolean(result)
        snapshots = {id(each.force()): _snapshot(tracer, each) for each in (self, *others)}
        operands = [snapshots[id(each.force())] for each in (self, *others)]
        made = new_set(tracer, result, type(result), method, *operands)
        made.take_order_from((self, *others))
        return made


for _owner in (set, frozenset):
    for _name in _QUERIES.split():
        _register(getattr(_owner, _name), writes=False, is_operator=False)
    for _name in _OPERATORS.split():
        _register(getattr(_owner, f"__{_name}__"), writes=False, is_operator=True)
for _name in _UPDATES.split():
    _register(getattr(set, _name), writes=True, is_operator=False)
for _method in (set.__ior__, set.__iand__, set.__isub__, set.__ixor__):
    _register(_method, writes=True, is_operator=True)


@PYTHON.call(set)
def _set(tracer: Tracer, iterable: Variable | None = None, /) -> Variable | None:
    made = new_set(tracer, set(), set, set.__new__, tracer.wrap(set))
    if iterable is not None:
        keys = _keys(tracer, iterable)
        if keys is None:
            return None
        made.change(set.update, [keys], [_snapshot(tracer, iterable)])
        made.take_order_from([iterable])
    return made


@PYTHON.call(set.__new__)
def _new_set(tracer: Tracer, cls: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
    return new_set(tracer, set(), class_to_make(tracer, cls, set), set.__new__, cls)


@PYTHON.call(frozenset.__new__)
def _new_frozenset(tracer: Tracer, cls: Variable, iterable: Variable, /) -> Variable | None:
    keys = _keys(tracer, iterable)
    if keys is None:
        return None
    members, kind = tracer.natively(frozenset, keys), class_to_make(tracer, cls, frozenset)
    made = new_set(tracer, members, kind, frozenset.__new__, cls, _snapshot(tracer, iterable))
    made.take_order_from([iterable])
    return made


@PYTHON.call(set.__len__, frozenset.__len__)
def _length(tracer: Tracer, self: Set, /) -> Variable:
    return Constant(self.size())


@PYTHON.call(frozenset.__hash__)
def _hash(tracer: Tracer, self: Set, /) -> Variable | None:
    if not all(map(is_plain, self.members)):
        return None
    tracer.limit_to_process("it uses a hash")
    return Constant(hash(self.members))


def _sought(self: Set, item: Variable) -> Any:
    """The key to look for. A set that cannot be hashed stands for the frozenset of its members."""
    item = item.force()
    if type(item) is Set and item.storage is set:
        hasher = self.tracer.lookup(item.kind, "__hash__")
        if hasher is not None and hasher.is_singleton(None):
            item = new_set(self.tracer, frozenset(item.members), frozenset, frozenset, item.snapshot())
    return self.key(item)


@PYTHON.call(set.__contains__, frozenset.__contains__)
def _contains(tracer: Tracer, self: Set, item: Variable, /) -> Variable:
    return boolean(self.contains(_sought(self, item)))


def _register_change(method: Any) -> None:
    @PYTHON.call(method)
    def change(tracer: Tracer, self: Set, item: Variable, /) -> Variable:
        key = self.key(item) if method is set.add else _sought(self, item)
        if method is set.remove and not self.contains(key):
            raise tracer.error(KeyError, item)
        self.change(method, [key], [variable_of(tracer, key)])
        return NONE


for _name in ("add", "discard", "remove"):
    _register_change(getattr(set, _name))


@PYTHON.call(set.pop)
def _pop(tracer: Tracer, self: Set, /) -> Variable | None:
    has_choice = self.size() > 1
    if has_choice and not all(map(is_plain, self.members)):
        raise Unsupported(UNMODELLED, "the member that a set pops depends on where it is in memory")
    popped = self.change(set.pop, (), ())
    if has_choice:
        self.require_table()
    return variable_of(tracer, popped)


@PYTHON.call(sorted)
def _sorted(tracer: Tracer, members: Variable, /) -> Variable | None:
    """Nothing can tell in which order these were compared, so the set's own need not be known."""
    members = members.force()
    if type(members) is not Set or members.kind is not members.storage:
        return None
    return (
        tracer.adopt(sorted(members.members)) if set(map(type, members.members)) in ({int}, {str}) else None
    )
