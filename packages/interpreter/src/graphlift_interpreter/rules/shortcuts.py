"""Short cuts through the commonest operations that instructions are lowered to."""

from __future__ import annotations

from typing import Any

from graphlift_interpreter.bytecode import operations
from graphlift_interpreter.rulebook import RULES
from graphlift_variables import Tracer, Variable
from graphlift_variables.extend import (
    NONE,
    Class,
    Dict,
    boolean,
    derives,
    exact_items,
    join_strings,
    new_tuple,
)


@RULES.call(operations.unpack)
def _unpack(tracer: Tracer, iterable: Variable, count: Variable) -> Variable | None:
    items = exact_items(iterable.force())
    return new_tuple(tracer, items) if items is not None and len(items) == count.constant() else None


@RULES.call(operations.spread_arguments)
def _spread_arguments(tracer: Tracer, function: Variable, iterable: Variable) -> Variable | None:
    items = exact_items(iterable.force())
    return None if items is None else new_tuple(tracer, items)


@RULES.call(operations.extend_list)
def _extend_list(tracer: Tracer, target: Any, iterable: Variable) -> Variable | None:
    items = exact_items(iterable.force())
    for item in items or ():
        target.force().append(item)
    return None if items is None else NONE


@RULES.call(operations.merge_keywords)
def _merge_keywords(tracer: Tracer, function: Variable, target: Any, mapping: Variable) -> Variable | None:
    target, mapping = target.force(), mapping.force()
    if (
        type(mapping) is not Dict
        or mapping.kind is not dict
        or not target.load().keys().isdisjoint(mapping.load())
    ):
        return None
    for key, value in mapping.entries.items():
        target.set(key, value)
    return NONE


@RULES.call(operations.build_dict)
def _build_dict(tracer: Tracer, keys_and_values: Any) -> Variable:
    made: Dict = tracer.new_dict()
    items = keys_and_values.force().items
    for key, value in zip(items[::2], items[1::2], strict=True):
        made.set(made.key(key), value)
    return made


@RULES.call(operations.join_strings)
def _join_strings(tracer: Tracer, parts: Any) -> Variable | None:
    return join_strings(tracer, list(parts.force().items))


@RULES.call(operations.exception_matches)
def _exception_matches(tracer: Tracer, error: Variable, cls: Variable) -> Variable | None:
    cls = cls.force()
    if type(cls) is not Class or not derives(tracer, cls.real, BaseException):
        return None
    return boolean(derives(tracer, error.kind, cls.real))
