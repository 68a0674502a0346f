"""What has changed, for a guard that has failed. The native check decides which one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from graphlift_guards import guards
from graphlift_guards._native import equals
from graphlift_guards.changes import Change, Kind
from graphlift_guards.expressions import leaves_of
from graphlift_guards.guards import Guard
from graphlift_guards.texts import condition_text, short_text
from graphlift_sources import Missing, Source
from graphlift_sources.extend import facts_of, reads, show


@dataclass(frozen=True, slots=True)
class Failure:
    """The first guard that failed, and why, in the user's terms."""

    guard: Guard
    text: str
    change: Change = field(default=Change(Kind.UNSTABLE, "something"), compare=False)
    """The record that `text` was made from."""

    def __str__(self) -> str:
        return self.text


def explain(guard: Guard, values: Sequence[object]) -> Failure:
    change = _find_change(guard, values)._replace(source=getattr(guard, "source", None))
    return Failure(guard, str(change), change)


def _find_change(guard: Guard, values: Sequence[object]) -> Change:
    for source in _required_sources(guard):
        missing = _first_missing(source, values)
        if missing is not None:
            return Change(Kind.MISSING, missing.name_given(values))
    try:
        return _difference(guard, values)
    except Missing as error:
        return Change(Kind.STATED, str(error))


def _required_sources(guard: Any) -> Sequence[Source]:
    match guard:
        case guards.Same(a, b):
            return (a, b)
        case guards.Distinct(sources, apart_from):
            return (*sources, *apart_from)
        case guards.Holds(expression):
            return leaves_of(expression)
        case guards.Absent(source):
            return [needed for needed in (source.base, source.operand) if isinstance(needed, Source)]
    return (guard.source,)


def _first_missing(source: Source, values: Sequence[object]) -> Source | None:
    value: object = values
    for step in source.chain():
        try:
            value = step.fetch(values) if step.kind == "lookup" else step.get(value)
        except Missing:
            return step
    return None


def _difference(guard: Any, values: Sequence[object]) -> Change:
    match guard:
        case guards.Same(a, b):
            pair = f"{a.name_given(values)} and {b.name_given(values)}"
            return Change(Kind.SEVERAL_REPLACED, pair, "one object", "two")
        case guards.Distinct():
            return _aliases(guard, values)
        case guards.Holds():
            return _broken_condition(guard, values)
        case guards.Absent(source):
            return Change(Kind.REPLACED, source.name_given(values), "missing", "present")
    return _changed_value(guard, guard.source.name_given(values), guard.source.fetch(values))


def _changed_value(guard: Guard, name: str, value: object) -> Change:
    match guard:
        case guards.TypeIs(_, cls):
            return _replaced(f"type({name})", cls, type(value), "class")
        case guards.Is(_, obj):
            return _replaced(name, obj, value, "object")
        case guards.IsNot(_, singleton):
            return Change(Kind.NEGATED, name, short_text(singleton))
        case guards.Equals(_, expected):
            return _replaced(name, expected, value, "value")
        case guards.Length(_, n):
            try:
                return Change(
                    Kind.REPLACED, f"len({name})", str(n), str(reads.length(value)), aspect="length"
                )
            except Missing:
                return Change(Kind.NO_CONTAINER, name, f"length {n}", short_text(value))
        case guards.KeyOrder(_, keys):
            return _changed_keys(name, tuple(keys), value)
        case guards.CodeIs(_, code):
            if type(value) is not FunctionType:
                return Change(Kind.REPLACED, name, f"the function {short_text(code)}", short_text(value))
            return _replaced(name, code, value.__code__, "function")
        case guards.TensorMatches():
            return _changed_tensor(guard, name, value)
    return Change(Kind.UNSTABLE, name)


def _replaced(name: str, before: object, after: object, noun: str) -> Change:
    old, new = short_text(before), short_text(after)
    if old == new and type(before) is not type(after):
        return Change(Kind.REPLACED, f"type({name})", show(type(before)), show(type(after)))
    return Change(Kind.REPLACED, name, old, f"another {noun}" if old == new else new)


def _changed_keys(name: str, keys: tuple[object, ...], value: object) -> Change:
    try:
        found = tuple(reads.keys(value))
    except Missing:
        return Change(Kind.NO_CONTAINER, name, f"the keys {short_text(keys)}", short_text(value))
    for position, (before, after) in enumerate(zip(keys, found, strict=False)):
        if not equals(before, after):
            return _replaced(f"key {position} of {name}", before, after, "value")
    if len(found) > len(keys):
        return Change(Kind.GAINED_KEY, name, got=short_text(found[len(keys)]))
    if len(found) < len(keys):
        return Change(Kind.LOST_KEY, name, short_text(keys[len(found)]))
    return Change(Kind.UNSTABLE, name)


def _changed_tensor(guard: guards.TensorMatches, name: str, tensor: object) -> Change:
    if type(tensor) is not guard.kind:
        return _replaced(f"type({name})", guard.kind, type(tensor), "class")
    facts = facts_of(tensor)
    if not facts.plain:
        others = "sparse, nested, lazily conjugated or negated, or wrapped"
        return Change(Kind.REPLACED, name, "a plain tensor", others)
    sizes, strides = (
        zip(guard.sizes, facts.sizes, strict=False),
        zip(guard.strides, facts.strides, strict=False),
    )
    properties: list[tuple[str, str, object, object]] = [
        ("dtype", "", guard.dtype, facts.dtype),
        ("device", "", guard.device, facts.device),
        ("requires_grad", "", guard.requires_grad, facts.requires_grad),
        ("is_inference", "()", guard.inference, facts.inference),
        ("ndim", "", len(guard.sizes), len(facts.sizes)),
        *(("shape", f"[{dim}]", *pair) for dim, pair in enumerate(sizes)),
        *(("stride", f"({dim})", *pair) for dim, pair in enumerate(strides)),
    ]
    for aspect, suffix, before, after in properties:
        if before is not None and (type(before) is not type(after) or before != after):
            return Change(Kind.REPLACED, f"{name}.{aspect}{suffix}", str(before), str(after), aspect=aspect)
    return Change(Kind.UNSTABLE, name)


def _aliases(guard: guards.Distinct, values: Sequence[object]) -> Change:
    # The values stay in the table, so that no address is used twice.
    seen = {id(value := source.fetch(values)): (source, value) for source in guard.apart_from}
    for source in guard.sources:
        value = source.fetch(values)
        if id(value) in seen:
            pair = f"{seen[id(value)][0].name_given(values)} and {source.name_given(values)}"
            return Change(Kind.SEVERAL_REPLACED, pair, "two objects", "one")
        seen[id(value)] = (source, value)
    return Change(Kind.UNSTABLE, "an object")


def _broken_condition(guard: guards.Holds, values: Sequence[object]) -> Change:
    leaves = leaves_of(guard.expression)
    found = ", ".join(f"{each.name_given(values)} is {short_text(each.fetch(values))}" for each in leaves)
    condition = condition_text(guard.expression, values)
    return Change(Kind.REPLACED, condition, str(bool(guard.expected)), found or "it is not")
