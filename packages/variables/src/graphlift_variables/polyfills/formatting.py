"""`%` and `str.format` with arguments that are not constants. Each becomes text, and C does the rest."""

from __future__ import annotations

import _string  # type: ignore[import-not-found]
import re
from typing import Any

from .primitives import is_subtype, untraceable
from .registry import replaces

__graphlift_polyfill__ = True

_CONVERTERS = {"s": str, "r": repr, "a": ascii}
_PERCENT = re.compile(r"%([^a-zA-Z%]*)(.?)", re.DOTALL)


def percent_fields(template: str) -> tuple[tuple[str, ...], str] | None:
    """The conversion of each field, and the template with `s` for `r` and `a`. None if it is unusual."""
    fields = [(options, letter) for options, letter in _PERCENT.findall(template) if options or letter != "%"]
    if not all(re.fullmatch(r"[-+ #0]*\d*(\.\d+)?[srad-gxXi]", "".join(field)) for field in fields):
        return None
    plain = _PERCENT.sub(lambda found: f"%{found[1]}s" if found[2] in "ra" else found[0], template)
    return tuple(letter for _, letter in fields), plain


def brace_fields(template: str) -> tuple[tuple[Any, ...], int] | None:
    """The parts of a template, and how many positional arguments they need. None if it is unusual.

    A part is a literal, or a field's key, its attribute and index steps, its conversion, and the parts of
    its specification.
    """
    positions: list[int] = []
    are_written: set[bool] = set()

    def parse(text: str, depth: int) -> tuple[Any, ...]:
        parts: list[Any] = []
        for literal, name, specification, conversion in _string.formatter_parser(text):
            parts.append(literal)
            if name is not None:
                if depth > 1 or (conversion or "s") not in _CONVERTERS:
                    raise ValueError(template)
                key, steps = _string.formatter_field_name_split(name)
                if key == "" or type(key) is int:
                    are_written.add(key != "")
                    positions.append(key := len(positions) if key == "" else key)
                parts.append((key, tuple(steps), conversion, parse(specification, depth + 1)))
        return tuple(filter(None, parts))

    try:
        parts = parse(template, 0)
    except ValueError:
        return None
    return None if len(are_written) > 1 else (parts, max(positions, default=-1) + 1)


@replaces(str.__mod__)
def percent(self: Any, values: Any, /) -> Any:
    parsed = percent_fields(self) if type(self) is str else None
    values = tuple(tuple.__iter__(values)) if is_subtype(type(values), tuple) else (values,)
    if parsed is None or len(parsed[0]) != len(values):
        return untraceable("this use of % on a string")
    letters, template = parsed
    for position, letter in enumerate(letters):
        if letter not in _CONVERTERS and type(values[position]) not in (int, float, bool):
            untraceable("% with a number that is not exactly an int or a float")
    shown = []
    for position, letter in enumerate(letters):
        value = values[position]
        shown.append(str.__str__(_CONVERTERS[letter](value)) if letter in _CONVERTERS else value)
    return template % tuple(shown)


def _fill(parts: Any, args: Any, mapping: Any) -> str:
    text = ""
    for part in parts:
        if type(part) is str:
            text += part
            continue
        key, steps, conversion, specification = part
        value = args[key] if type(key) is int else mapping[key]
        for is_attribute, step in steps:
            value = getattr(value, step) if is_attribute else value[step]
        if conversion:
            value = _CONVERTERS[conversion](value)
        text += str.__str__(format(value, _fill(specification, args, mapping)))
    return text


def _format(template: Any, args: Any, mapping: Any) -> Any:
    parsed = brace_fields(template) if type(template) is str else None
    if parsed is None or parsed[1] > len(args):
        return untraceable("this use of str.format")
    return _fill(parsed[0], args, mapping)


@replaces(str.format)
def braces(self: Any, /, *args: Any, **keywords: Any) -> Any:
    return _format(self, args, keywords)


@replaces(str.format_map)
def braces_from_mapping(self: Any, mapping: Any, /) -> Any:
    return _format(self, (), mapping)
