"""What a graph calls to test that it is on the path that was traced. If not, Python runs in its place."""

from __future__ import annotations

from typing import Any


class CheckFailed(Exception):
    """The data would have led the program elsewhere, most often to a `raise`."""


def require(condition: Any, expected: bool) -> None:
    if bool(condition) is not expected:
        raise CheckFailed


def power(base: Any, exponent: Any, is_float: bool) -> Any:
    """The type of a power depends on the signs of its operands."""
    result = base**exponent
    if type(result) is not (float if is_float else int):
        raise CheckFailed
    return result
