"""The instructions of `match`, as plain Python that is exact natively and can be traced."""

from __future__ import annotations

from typing import Any

from graphlift_variables.extend import MISSING, SINCE_3_12, is_subtype, type_name

__graphlift_polyfill__ = True

_SEQUENCE_FLAG = 1 << 5
_MAPPING_FLAG = 1 << 6
_MATCHES_SELF_FLAG = 1 << 22
_NOT_A_CLASS = "called match pattern must be a " + ("class" if SINCE_3_12 else "type")


def is_sequence(subject: object) -> bool:
    return type(subject).__flags__ & _SEQUENCE_FLAG != 0


def is_mapping(subject: object) -> bool:
    return type(subject).__flags__ & _MAPPING_FLAG != 0


def match_keys(subject: Any, keys: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """The value of each key, or None if one is absent."""
    if not keys:
        return ()
    get = subject.get
    absent = object()
    seen = set()
    values = []
    for key in keys:
        if key in seen:
            raise ValueError(f"mapping pattern checks duplicate key ({key!r})")
        seen.add(key)
        value = get(key, absent)
        if value is absent:
            return None
        values.append(value)
    return tuple(values)


def match_class(subject: object, cls: Any, keywords: tuple[str, ...], count: int) -> tuple[Any, ...] | None:
    """The values for `count` positional sub-patterns and then the keyword ones, or None."""
    if not is_subtype(type(cls), type):
        raise TypeError(_NOT_A_CLASS)
    if not isinstance(subject, cls):
        return None
    values = []
    names = keywords
    if count:
        positional: Any = getattr(cls, "__match_args__", MISSING)
        if positional is MISSING:
            _check_count(cls, 1 if cls.__flags__ & _MATCHES_SELF_FLAG else 0, count)
            values.append(subject)
        elif type(positional) is tuple:
            _check_count(cls, len(positional), count)
            names = positional[:count] + keywords
        else:
            found = type_name(type(positional))
            raise TypeError(f"{type_name(cls)}.__match_args__ must be a tuple (got {found})")
    seen = []
    for name in names:
        if type(name) is not str:
            raise TypeError(f"__match_args__ elements must be strings (got {type_name(type(name))})")
        if name in seen:
            raise TypeError(f"{type_name(cls)}() got multiple sub-patterns for attribute {name!r}")
        seen.append(name)
        value = getattr(subject, name, MISSING)
        if value is MISSING:
            return None
        values.append(value)
    return tuple(values)


def _check_count(cls: type, allowed: int, given: int) -> None:
    if given > allowed:
        noun = "sub-pattern" if allowed == 1 else "sub-patterns"
        raise TypeError(f"{type_name(cls)}() accepts {allowed} positional {noun} ({given} given)")
