"""Words for a guard that has failed. The native check decides which one; nothing here changes that."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import islice
from types import CodeType, FunctionType
from typing import Any

from graphlift_guards import guards
from graphlift_guards._native import equals
from graphlift_guards.expressions import Expression, render_expression, terms_of
from graphlift_guards.guards import Guard
from graphlift_sources import Missing, Source, reads
from graphlift_sources.steps import show
from graphlift_sources.tensors import facts_of

_CHANGED = "changed while it was being checked"
_HEAP_TYPE = 1 << 9
_HAS_REFERENCES = 1 << 14
_LONGEST = 60


class Freed:
    """Stands in `Check.guards` for a weakly held object or class that has died."""


@dataclass(frozen=True, slots=True)
class Failure:
    """The first guard that failed, and why, in the user's terms."""

    guard: Guard
    text: str

    def __str__(self) -> str:
        return self.text


def explain(guard: Guard, values: Sequence[object]) -> Failure:
    for source in _required_sources(guard):
        missing = _first_missing(source, values)
        if missing is not None:
            return Failure(guard, f"{missing.name_given(values)} is now missing")
    try:
        return Failure(guard, _reason(guard, values))
    except Missing as error:
        return Failure(guard, str(error))


def _required_sources(guard: Any) -> Sequence[Source]:
    match guard:
        case guards.Same(a, b):
            return (a, b)
        case guards.Distinct(sources, apart_from):
            return (*sources, *apart_from)
        case guards.Holds(expression):
            return [term for term in terms_of(expression) if isinstance(term, Source)]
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


def _reason(guard: Any, values: Sequence[object]) -> str:
    match guard:
        case guards.Same(a, b):
            return f"{a.name_given(values)} and {b.name_given(values)} were one object, now two"
        case guards.Distinct():
            return _aliases(guard, values)
        case guards.Holds():
            return _broken_condition(guard, values)
        case guards.Absent(source):
            return f"{source.name_given(values)} was missing, now present"
    return _change(guard, guard.source.name_given(values), guard.source.fetch(values))


def _change(guard: Guard, name: str, value: object) -> str:
    match guard:
        case guards.TypeIs(_, cls):
            return _replaced(f"type({name})", cls, type(value), "class")
        case guards.Is(_, obj):
            return _replaced(name, obj, value, "object")
        case guards.IsNot(_, singleton):
            return f"{name} was not {short_text(singleton)}, now it is"
        case guards.Equals(_, expected):
            return _replaced(name, expected, value, "value")
        case guards.Length(_, n):
            try:
                return f"len({name}) was {n}, now {reads.length(value)}"
            except Missing:
                return f"{name} had length {n}, now it is {short_text(value)}"
        case guards.KeyOrder(_, keys):
            return _changed_keys(name, tuple(keys), value)
        case guards.CodeIs(_, code):
            if type(value) is not FunctionType:
                return f"{name} was the function {short_text(code)}, now {short_text(value)}"
            return _replaced(name, code, value.__code__, "function")
        case guards.TensorMatches():
            return _changed_tensor(guard, name, value)
    return f"{name} {_CHANGED}"


def short_text(value: Any) -> str:
    """A short text that runs no user code."""
    text = _full_text(value)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."


def _full_text(value: Any, depth: int = 0) -> str:
    kind = type(value)
    if value is Freed:
        return "an object that has been freed"
    if kind is CodeType:
        return f"{value.co_qualname} (line {value.co_firstlineno})"
    if issubclass(kind, Enum):
        return f"{show(kind)}.{object.__getattribute__(value, '_name_')}"
    if kind is int:
        return reprlib.repr(value) if value.bit_length() < 1000 else "a huge int"
    if issubclass(kind, (tuple, frozenset)) or kind is slice:
        return "..." if depth > 2 else _container_text(value, depth + 1)
    # A C type that refers to no other object has a repr that can reach no user code.
    is_leaf = type(kind) is type and not kind.__flags__ & (_HEAP_TYPE | _HAS_REFERENCES)
    return repr(value) if is_leaf and kind.__hash__ is not None else show(value)


def _container_text(value: Any, depth: int) -> str:
    kind = type(value)
    if kind is slice:
        parts = [value.start, value.stop, value.step]
    else:
        base: Any = tuple if issubclass(kind, tuple) else frozenset
        parts = list(islice(base.__iter__(value), _LONGEST // 3))
    inner = ", ".join(_full_text(part, depth) for part in parts)
    return f"({inner}{',' if len(parts) == 1 else ''})" if kind is tuple else f"{show(kind)}({inner})"


def _replaced(name: str, before: object, after: object, noun: str) -> str:
    old, new = short_text(before), short_text(after)
    if old == new and type(before) is not type(after):
        return f"type({name}) was {show(type(before))}, now {show(type(after))}"
    return f"{name} was {old}, now {f'another {noun}' if old == new else new}"


def _changed_keys(name: str, keys: tuple[object, ...], value: object) -> str:
    try:
        found = tuple(reads.keys(value))
    except Missing:
        return f"{name} had the keys {short_text(keys)}, now it is {short_text(value)}"
    for position, (before, after) in enumerate(zip(keys, found, strict=False)):
        if not equals(before, after):
            return _replaced(f"key {position} of {name}", before, after, "value")
    if len(found) > len(keys):
        return f"{name} gained the key {short_text(found[len(keys)])}"
    return (
        f"{name} lost the key {short_text(keys[len(found)])}"
        if len(found) < len(keys)
        else f"{name} {_CHANGED}"
    )


def _changed_tensor(guard: guards.TensorMatches, name: str, tensor: object) -> str:
    if type(tensor) is not guard.kind:
        return _replaced(f"type({name})", guard.kind, type(tensor), "class")
    facts = facts_of(tensor)
    if not facts.plain:
        return f"{name} was a plain tensor, now sparse, nested, lazily conjugated or negated, or wrapped"
    properties: list[tuple[str, object, object]] = [
        ("dtype", guard.dtype, facts.dtype),
        ("device", guard.device, facts.device),
        ("requires_grad", guard.requires_grad, facts.requires_grad),
        ("is_inference()", guard.inference, facts.inference),
        ("ndim", len(guard.sizes), len(facts.sizes)),
        *((f"shape[{d}]", *pair) for d, pair in enumerate(zip(guard.sizes, facts.sizes, strict=False))),
        *((f"stride({d})", *pair) for d, pair in enumerate(zip(guard.strides, facts.strides, strict=False))),
    ]
    for what, before, after in properties:
        if before is not None and (type(before) is not type(after) or before != after):
            return f"{name}.{what} was {before}, now {after}"
    return f"{name} {_CHANGED}"


def _aliases(guard: guards.Distinct, values: Sequence[object]) -> str:
    # The values stay in the table, so that no address is used twice.
    seen = {id(value := source.fetch(values)): (source, value) for source in guard.apart_from}
    for source in guard.sources:
        value = source.fetch(values)
        if id(value) in seen:
            other = seen[id(value)][0]
            return f"{other.name_given(values)} and {source.name_given(values)} were two objects, now one"
        seen[id(value)] = (source, value)
    return f"an object {_CHANGED}"


def _broken_condition(guard: guards.Holds, values: Sequence[object]) -> str:
    terms = terms_of(guard.expression)
    found = ", ".join(
        f"{t.name_given(values)} is {short_text(t.fetch(values))}" for t in terms if isinstance(t, Source)
    )
    condition = condition_text(guard.expression, values)
    return f"{condition} was {bool(guard.expected)}, now {found or 'it is not'}"


def condition_text(expression: Expression, values: Sequence[object]) -> str:
    if len(terms_of(expression)) > 40:  # Shared terms can make the text exponentially longer than this.
        return "a long condition"
    text = render_expression(expression, lambda source: source.name_given(values))
    return text[1:-1] if type(expression) is tuple and text.startswith("(") else text
