"""Guesses whether a frame can come to array work. A wrong guess costs capture, never correctness."""

from __future__ import annotations

import gc
import types
from collections import deque
from collections.abc import Iterable
from typing import Any

from graphlift_interpreter.domain import Domain
from graphlift_interpreter.tracing.frames import Frame, Scope
from graphlift_sources import Source
from graphlift_sources.extend import instance_dict
from graphlift_variables import Instance, Variable
from graphlift_variables.extend import CELL_CONTENTS, MISSING, Cell, Function, Heap, Lazy, class_lookup

_MOST_OBJECTS = 400
_OPAQUE = (type, types.ModuleType, types.CodeType, types.FrameType, Heap, Scope, Source)


def may_compute(frame: Frame, domain: Domain) -> bool:
    pending: deque[Any] = deque(
        [*frame.slots, *frame.stack, *_globals_named(frame.program.code, frame.scope.real)]
    )
    seen: dict[int, object] = {}
    if (receiver := _receiver(frame)) is not None:
        real = receiver.value if type(receiver) is Lazy else receiver.real
        if _has_only_attributes(type(real)):
            seen = {id(each): each for each in (receiver, receiver.peek(), real)}
            pending += _attributes_named(frame.program.code, real, set())
    while pending and len(seen) < _MOST_OBJECTS:
        value = pending.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        kind: Any = type(value)
        if value.is_array if issubclass(kind, Variable) else domain.may_compute(value):
            return True
        if kind is types.FunctionType:
            pending += [*(value.__closure__ or ()), *_globals_named(value.__code__, value.__globals__)]
        elif not issubclass(kind, _OPAQUE):
            if kind is Function and type(value.scope) is Scope:
                pending += _globals_named(value.code, value.scope.real)
            pending += [each for each in gc.get_referents(value)[:_MOST_OBJECTS] if type(each) is not str]
    return False


def _receiver(frame: Frame) -> Any:
    """The `self` of a method. A model reaches arrays, but not in each of its methods."""
    names = frame.program.slot_names
    value = frame.slots[names.index("self")] if "self" in names and frame.slots else None
    if value is not None and type(value.peek()) is Cell:
        value = value.peek().fields.get(CELL_CONTENTS)
    is_known = type(value) is Lazy or (type(value) is Instance and value.source is not None)
    return value if is_known else None


def _has_only_attributes(kind: type) -> bool:
    is_container = any(class_lookup(kind, name) is not MISSING for name in ("__iter__", "__getitem__"))
    return not is_container and not issubclass(kind, type) and class_lookup(kind, "__dict__") is not MISSING


def _attributes_named(code: types.CodeType, receiver: object, done: set[str]) -> Iterable[Any]:
    """What `code` may read from `receiver`, itself or through other methods."""
    own: Any = instance_dict(receiver)
    tables = [own, *(each for each in own.values() if type(each) is dict)]
    for name in set(_names(code)) - done:
        done.add(name)
        yield from (table[name] for table in tables if name in table)
        found = class_lookup(type(receiver), name)
        found = found.fget if type(found) is property else found
        yield found
        if type(found) is types.FunctionType:
            yield from _attributes_named(found.__code__, receiver, done)


def _names(code: types.CodeType) -> Iterable[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from _names(constant)


def _globals_named(code: types.CodeType, namespace: dict[str, Any]) -> Iterable[Any]:
    return [namespace[name] for name in _names(code) if name in namespace]
