"""Gives the native `Check` the Python that it calls while compiling and explaining, never while passing."""

from graphlift_guards import _native, expressions, failures, guards
from graphlift_sources import Source, holding, steps, tensors

Check = _native.Check

_native.bind(
    guards=guards,
    source_type=Source,
    pin_type=holding.Pin,
    getter_of=steps.getter_of,
    facts_of=tensors.facts_of,
    is_tensor_type=tensors.is_tensor_type,
    lower=expressions.lower,
    explain=failures.explain,
    freed=failures.Freed,
)
