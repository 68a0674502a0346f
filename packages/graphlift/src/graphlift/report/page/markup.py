"""HTML in which every string is text, unless `tag` made it."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from typing import NamedTuple, TypeAlias


class Markup(NamedTuple):
    html: str


Content: TypeAlias = "Markup | str | Iterable[Content] | None"


def tag(name: str, /, *content: Content, **attributes: object) -> Markup:
    """In an attribute's name a trailing underscore is dropped, and the others are hyphens."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{_html(content)}</{name}>")


def _html(content: Content) -> str:
    if isinstance(content, Markup):
        return content.html
    if isinstance(content, str):
        return escape(content)
    return "".join(map(_html, content or ()))
