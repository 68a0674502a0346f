"""Short texts for values and conditions. None runs any user code."""

import reprlib
from collections.abc import Sequence
from enum import Enum
from itertools import islice
from types import CodeType
from typing import Any

from graphlift_guards.expressions import Expression, render_expression, terms_of
from graphlift_sources.extend import show

_HEAP_TYPE = 1 << 9
_HAS_REFERENCES = 1 << 14
_LONGEST = 60


class Freed:
    """Stands in `Check.guards` for a weakly held object or class that has died."""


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


def condition_text(expression: Expression, values: Sequence[object]) -> str:
    if len(terms_of(expression)) > 40:  # Shared terms can make the text exponentially longer than this.
        return "a long condition"
    text = render_expression(expression, lambda source: source.name_given(values))
    return text[1:-1] if type(expression) is tuple and text.startswith("(") else text
