"""What a call has left behind, as a flat table of named values, and where two such tables differ."""

from __future__ import annotations

import collections
import inspect
import reprlib
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from graphlift.compat import names

Table = dict[str, Any]
TOLERANCE, COARSE_TOLERANCE = 1e-3, 5e-2
"""The second is for 16-bit floats."""
_SMALLEST_SCALE = 0.1
"""Noise in values that should be zero is not a difference."""
_MOST_VALUES, _DEEPEST = 100_000, 40
_SCALARS = (bool, int, float, complex, str, bytes, types.NoneType)
_ABSENT = "nothing"


def reachable(roots: Mapping[str, object]) -> Table:
    """Each tensor and scalar under `roots`; for any other object, a few words on what it is."""
    table: Table = {}
    seen: dict[int, object] = {}
    pending = [(name, value, 0) for name, value in reversed(list(roots.items()))]
    while pending and len(table) < _MOST_VALUES:
        name, value, depth = pending.pop()
        table[name] = _summary(value)
        if id(value) not in seen and depth < _DEEPEST:
            seen[id(value)] = value
            pending += reversed([(name + step, part, depth + 1) for step, part in _parts(value)])
    return table


def portable(table: Table) -> Table:
    """The table with copies of its tensors, fit to send to another process."""
    return {
        name: value.detach().clone() if torch.is_tensor(value) else value for name, value in table.items()
    }


def differences(eager: Table, other: Table, tolerance: float | None) -> Iterator[tuple[str, str]]:
    """The name of each value that differs, and how it does."""
    for name in {**eager, **other}:
        expected, found = eager.get(name, _ABSENT), other.get(name, _ABSENT)
        if type(expected) is type(found) is float:
            expected, found = (torch.tensor(each, dtype=torch.float64) for each in (expected, found))
        if torch.is_tensor(expected) and torch.is_tensor(found):
            if how := _tensor_difference(expected, found.detach(), tolerance):
                yield name, how
        elif (before := _text(expected)) != (after := _text(found)):
            yield name, f"is {after[:80]}, and in eager {before[:80]}"


def _summary(value: Any) -> Any:
    kind = type(value)
    if kind is float:
        return value
    if kind in _SCALARS:
        return reprlib.repr(value) if kind is int else repr(value)
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biufc" and value.dtype.isnative:
        return torch.tensor(np.array(value, order="C"))
    if kind is torch.Tensor or kind is torch.nn.Parameter:
        is_dense = value.layout is torch.strided and not (value.is_quantized or value.is_nested)
        if is_dense and not value.is_meta:
            return value
    is_sized = isinstance(value, (list, tuple, dict, set, frozenset, collections.deque))
    return f"a {kind.__qualname__}" + (f" of length {len(value)}" if is_sized else "")


def _parts(value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, torch.Tensor):
        yield from [(".grad", value.grad)] if value.is_leaf and value.requires_grad else []
    elif isinstance(value, BaseException):
        yield ".args", value.args
    elif isinstance(value, dict):
        for position, (key, item) in enumerate(dict.items(value)):
            yield f"[{key!r}]" if type(key) in _SCALARS else f"[<key {position}>]", item
    elif isinstance(value, (list, tuple, collections.deque)):
        yield from ((f"[{position}]", item) for position, item in enumerate(value))
    elif _has_state(value):
        for name, item in vars(value).items():
            if name in names.MEMBER_TABLES and isinstance(value, torch.nn.Module):
                yield from (
                    (f"[{key}]" if key.isdecimal() else f".{key}", each) for key, each in item.items()
                )
            elif not name.startswith("_"):  # Libraries keep caches there, which capture need not fill.
                yield f".{name}", item


def _has_state(value: object) -> bool:
    kind = type(value)
    is_standard = str(kind.__module__).partition(".")[0] in sys.stdlib_module_names
    is_code = isinstance(value, type) or inspect.ismodule(value) or hasattr(kind, "__graphlift__")
    return kind is types.SimpleNamespace or (bool(kind.__dictoffset__) and not is_standard and not is_code)


def _text(value: Any) -> str:
    return f"a {value.dtype} tensor of shape {tuple(value.shape)}" if torch.is_tensor(value) else str(value)


def _tensor_difference(expected: torch.Tensor, found: torch.Tensor, tolerance: float | None) -> str | None:
    if _text(expected) != _text(found):
        return f"is {_text(found)}, and in eager {_text(expected)}"
    if not expected.is_floating_point() and not expected.is_complex():
        count = int((expected != found).sum())
        return f"differs in {count} of {expected.numel()} elements" if count else None
    if tolerance is None:
        is_coarse = expected.element_size() < 4 or torch.is_autocast_enabled("cpu")
        tolerance = COARSE_TOLERANCE if is_coarse else TOLERANCE
    if expected.element_size() < 4:
        expected, found = expected.float(), found.float()
    is_same = (expected == found) | (expected.isnan() & found.isnan())
    if is_same.all():
        return None
    gap = float((expected - found)[~is_same].abs().max())
    scale = float(expected.abs().nan_to_num(0, 0).max())
    if gap <= tolerance * max(scale, _SMALLEST_SCALE):
        return None
    return f"differs by up to {gap:.3g}, where eager's values reach {scale:.3g}"
