"""Gives the native `Check` the Python that it calls while compiling and explaining, never while passing."""

from graphlift_guards import _native, expressions, failures, guards, texts
from graphlift_sources import Source
from graphlift_sources.extend import Pin, facts_of, getter_of, is_tensor_type

Check = _native.Check

_native.bind(
    guards=guards,
    source_type=Source,
    pin_type=Pin,
    getter_of=getter_of,
    facts_of=facts_of,
    is_tensor_type=is_tensor_type,
    lower=expressions.lower,
    explain=failures.explain,
    freed=texts.Freed,
)
