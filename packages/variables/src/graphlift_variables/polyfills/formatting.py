"""`%` and `str.format` with arguments that are not constants. Each becomes text, and C does the rest."""

from __future__ import annotations

import re
import string
from typing import Any

from ..primitives import is_subtype, untraceable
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


def brace_fields(template: str) -> tuple[tuple[str, Any, str, str | None], ...] | None:
    """Each literal, with the key, specification and conversion that follow it. None if it is unusual."""
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError:
        return None
    names = [name for _, name, _, _ in parts if name is not None]
    if "" in names and any(name.isdecimal() for name in names):
        return None
    positions = iter(range(len(parts)))
    fields = []
    for literal, name, specification, conversion in parts:
        if (
            re.search(r"[.\[]", name or "")
            or "{" in (specification or "")
            or (conversion or "s") not in "sra"
        ):
            return None
        key = next(positions) if name == "" else int(name) if name and name.isdecimal() else name
        fields.append((literal, key, specification or "", conversion))
    return tuple(fields)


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


@replaces(str.format)
def braces(self: Any, /, *args: Any, **keywords: Any) -> Any:
    fields = brace_fields(self) if type(self) is str else None
    if fields is None:
        return untraceable("this use of str.format")
    for _, key, _, _ in fields:
        if key >= len(args) if type(key) is int else key is not None and key not in keywords:
            untraceable("str.format with an argument missing")
    text = ""
    for literal, key, specification, conversion in fields:
        text += literal
        if key is not None:
            value = args[key] if type(key) is int else keywords[key]
            text += str.__str__(
                format(_CONVERTERS[conversion](value) if conversion else value, specification)
            )
    return text
