"""Fixes what an argument will show later, when the trace has moved on and may have changed it."""

from __future__ import annotations

from typing import Any

from graphlift_interpreter.tracing.tracer import FrameTracer
from graphlift_variables import Constant, Reason, Unsupported, Variable
from graphlift_variables.extend import (
    ARGS,
    SCALARS,
    Class,
    Dict,
    Error,
    Lazy,
    List,
    Number,
    Set,
    Text,
    Tuple,
    has_own_constructor,
    is_simple,
    new_dict,
    new_list,
    new_tuple,
)

OUTPUT = Reason("output", "Show numbers, strings and tensors, and redirect output outside the function.")
_DEEPEST = 6
"""Nesting beyond this is most likely a cycle."""


def freeze(tracer: FrameTracer, value: Any, depth: int = 0) -> Variable:
    """A variable that shows as `value` does now, and runs none of the user's code to do so."""
    if type(value) is Text or (type(value) is Lazy and type(value.value) in SCALARS and value.kind):
        return value
    if value.peek().is_pending:
        return tracer.freeze(value.peek()) or value
    value = value.force()
    frozen: Variable | None = None
    if type(value) in (Constant, Number) or (type(value) is Class and value.kind is type):
        frozen = value
    elif value.is_array:
        frozen = tracer.freeze(value)
    elif type(value) is Error:
        frozen = value if _shows_plainly(tracer, value) else None
    elif depth < _DEEPEST:
        frozen = _copy(tracer, value, depth + 1)
    if frozen is None:
        raise Unsupported(
            OUTPUT, f"a {value.kind.__name__} is shown, and its text cannot be worked out later"
        )
    return frozen


def _shows_plainly(tracer: FrameTracer, error: Error) -> bool:
    arguments = error.field(ARGS)
    is_stock = all(type(tracer.lookup(error.kind, name)) is Constant for name in ("__str__", "__repr__"))
    return is_stock and arguments is not None and arguments.is_constant()


def _copy(tracer: FrameTracer, container: Any, depth: int) -> Variable | None:
    kind = container.kind
    if type(container) is Tuple and (kind is tuple or has_own_constructor(kind)):
        items = [freeze(tracer, item, depth) for item in container.items]
        is_same = all(ours is theirs.peek() for ours, theirs in zip(items, container.items, strict=True))
        return container if is_same else new_tuple(tracer, items, kind)
    if kind not in (list, dict, set, frozenset) or _keeps_growing(tracer, container):
        return None
    if type(container) is List:
        return new_list(tracer, [freeze(tracer, item, depth) for item in container.items])
    if type(container) is Dict and all(map(is_simple, container.load())):
        return new_dict(tracer, {key: freeze(tracer, item, depth) for key, item in container.entries.items()})
    if type(container) is Set and container.source is None and all(map(is_simple, container.members)):
        return container.snapshot()
    return None


def _keeps_growing(tracer: FrameTracer, container: Any) -> bool:
    """A copy guards the length, so one of a history would be traced again on every call."""
    if container.source is None:
        return False
    size = container.storage.__len__
    return type(tracer.resolve(container.source.query(size), size(container.real))) is Number
