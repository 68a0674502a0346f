"""Places in source code, and which of them are the user's own."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Sequence
from types import FrameType
from typing import NamedTuple

_OWN_PACKAGES = ("graphlift", "graphlift_interpreter", "graphlift_variables")
_INSTALLED = re.compile(r".*[\\/](?:site|dist)-packages[\\/]")
_STANDARD = os.path.dirname(functools.__file__) + os.sep


class Location(NamedTuple):
    filename: str
    line: int
    function: str

    @property
    def is_users(self) -> bool:
        return not _is_ours(self.filename) and _name_in_library(self.filename) is None

    def __str__(self) -> str:
        return f"{short_name(self.filename)}:{self.line} in {self.function}"


Stack = tuple[Location, ...]
"""Outermost first."""


def short_name(filename: str) -> str:
    """A library's file from its package down, and a user's from the working directory if it is in there."""
    try:
        here = os.getcwd() + os.sep
    except OSError:
        here = ""
    return _name_in_library(filename) or filename.removeprefix(here)


def users_line(stack: Sequence[Location]) -> Location | None:
    """The innermost frame outside libraries."""
    return next((location for location in reversed(stack) if location.is_users), None)


def library_line(stack: Sequence[Location]) -> Location | None:
    """The innermost frame, if that is a library's."""
    last = next((location for location in reversed(stack) if not _is_ours(location.filename)), None)
    return None if last is None or last.is_users else last


def with_caller(stack: Stack) -> Stack:
    """`stack`, led by the user's line that is running now if it has no such line of its own."""
    frame: FrameType | None = sys._getframe() if users_line(stack) is None else None
    while frame is not None:
        location = Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        if location.is_users:
            return (location, *stack)
        frame = frame.f_back
    return stack


def describe(stack: Sequence[Location]) -> str:
    return " > ".join(str(each) for each in (users_line(stack), library_line(stack)) if each) or "the call"


@functools.lru_cache(maxsize=4096)
def _is_ours(filename: str) -> bool:
    folders = [folder for name in _OWN_PACKAGES for folder in getattr(sys.modules.get(name), "__path__", ())]
    return filename.startswith(("<graphlift ", *(folder + os.sep for folder in folders)))


@functools.lru_cache(maxsize=4096)
def _name_in_library(filename: str) -> str | None:
    if filename.startswith("<frozen "):
        return filename
    if installed := _INSTALLED.match(filename):
        return filename[installed.end() :]
    return filename.removeprefix(_STANDARD) if filename.startswith(_STANDARD) else None
