"""Integer tensors of no dimensions that were computed from Python's ints, as in `torch.div(length, window)`.

Their values are known, so `.item()`, a branch on one, or its use as a size needs no break.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch

from graphlift.tracing.tensor import Tensor
from graphlift_guards import OPERATIONS
from graphlift_variables import Constant, Tracer, Variable
from graphlift_variables.extend import List, Number, Slice, Tuple, compute, new_list, new_slice, new_tuple

_KINDS: dict[torch.dtype, type] = {torch.int64: int, torch.bool: bool}
_OPTIONS = {"rounding_mode", "dtype", "device"}
_LIMIT = Constant(2**63)
_COPIES = ("tensor", "as_tensor", "clone", "detach")
_PYTHON_NAMES = {
    **{name: name for name in ("add", "sub", "mul", "floordiv", "mod", "eq", "ne", "lt", "le", "gt", "ge")},
    "floor_divide": "floordiv",
    "remainder": "mod",
    "minimum": "min",
    "maximum": "max",
}


def known(value: Variable) -> Variable | None:
    """The int or bool that `value` holds, if it is such a tensor."""
    if type(value) is not Tensor or (number := value.storage.number) is None:
        return None
    return number if not value.meta.sizes and _KINDS.get(value.meta.dtype) is number.kind else None


def note(
    tracer: Tracer, name: str, args: Sequence[Variable], kwargs: Mapping[str, Variable], result: Tensor
) -> None:
    """Work out the value of `result`, which has no dimensions, if that can be done."""
    kind = _KINDS.get(result.meta.dtype)
    if kind is None or result.meta.device.type == "meta" or not kwargs.keys() <= _OPTIONS:
        return
    operands = [known(each) or each for each in (argument.force() for argument in args)]
    if not all(type(each) in (Constant, Number) and each.kind is int for each in operands):
        return
    number = None
    if name in _COPIES and len(operands) == 1:
        number = operands[0]
    elif len(operands) == 2:
        number = _calculate(tracer, name, operands, kwargs.get("rounding_mode"))
    if number is not None and number.kind is kind and (kind is bool or _fits(tracer, number)):
        result.storage.number = number
        if result.node is not None:
            result.node.must_run = False  # It cannot fail.


def _calculate(
    tracer: Tracer, name: str, operands: Sequence[Variable], rounding: Variable | None
) -> Variable | None:
    operation = _PYTHON_NAMES.get(name)
    if name in ("div", "divide") and rounding is not None:
        rounds_down = rounding.constant() == "floor" or all(
            _holds(tracer, "ge", each, Constant(0)) for each in operands
        )
        operation = "floordiv" if rounds_down else None
    return None if operation is None else _apply(tracer, operation, *operands)


def _apply(tracer: Tracer, operation: str, *operands: Variable) -> Variable | None:
    if any(type(each) is Number for each in operands):
        return compute(tracer, operation, operands)
    try:
        return Constant(OPERATIONS[operation](*[each.constant() for each in operands]))
    except ZeroDivisionError:
        return None


def _holds(tracer: Tracer, comparison: str, *operands: Variable) -> bool:
    outcome = _apply(tracer, comparison, *operands)
    return outcome is not None and outcome.is_singleton(True)


def _fits(tracer: Tracer, number: Variable) -> bool:
    """Beyond this, torch wraps round and Python does not."""
    size = _apply(tracer, "abs", number)
    return size is not None and _holds(tracer, "lt", size, _LIMIT)


def as_ints(tracer: Tracer, value: Variable) -> Variable:
    """`value` with each known tensor in it replaced by its int; itself if it holds none."""
    value = value.force()
    if type(value) is Slice:
        parts = value.parts()
    elif type(value) in (Tuple, List) and value.kind in (tuple, list):
        parts = value.items  # type: ignore[attr-defined]
    else:
        number = known(value)
        return number if number is not None and number.kind is int else value
    items = [as_ints(tracer, part) for part in parts]
    if all(item is part.force() for item, part in zip(items, parts, strict=True)):
        return value
    if type(value) is Slice:
        return new_slice(tracer, *items)
    return new_list(tracer, items) if value.kind is list else new_tuple(tracer, items)
