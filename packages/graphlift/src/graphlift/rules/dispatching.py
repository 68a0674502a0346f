"""Hands an operation to the `__torch_function__` that overrides it. Torch is asked what that is told."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from graphlift.compat import overrides, wrappers
from graphlift.rules import polyfills
from graphlift.tracing.overrides import Overridden
from graphlift.tracing.pending import Pending
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_variables import Constant, Outcome, Variable
from graphlift_variables.extend import (
    Class,
    Method,
    Number,
    Rule,
    Scalar,
    Slice,
    boolean,
    by_rule,
    call,
    exact_items,
    new_dict,
    new_tuple,
)

_DEVICE_OVERRIDE = overrides.DeviceMode.__torch_function__
_RAISE_TYPE_ERRORS = ("__getitem__", "__setitem__", "__get__")


def overridable(function: Any, rule: Rule) -> Rule:
    """`rule`, which is for a C function, or else the override of that function."""

    def either(tracer: TorchTracer, /, *args: Variable, **kwargs: Variable) -> Outcome | None:
        try:
            return by_rule(tracer, rule, args, kwargs)
        except Overridden:
            return dispatch(tracer, function, args, kwargs)

    return either


def dispatch(
    tracer: TorchTracer, function: Any, args: Sequence[Variable], kwargs: Mapping[str, Variable]
) -> Variable:
    """The override is traced whole. If it cannot be, it and the operation run for real."""
    state, name = tracer.recorder.overrides, function.__name__
    tensors = [each for each in _leaves([*args, *kwargs.values()]) if type(each) is Tensor]
    if _only_a_device_is_set(tracer) and function not in overrides.device_constructors():
        mode = state.stack.pop()
        try:
            outcome = call(tracer, _variable(tracer, function), args, kwargs)
        finally:
            state.stack.append(mode)
        if not isinstance(outcome, Variable):
            raise Overridden(name)
        return outcome
    others = [
        each
        for each in _leaves([*args, *kwargs.values()])
        if tracer.recorder.inputs.overrides_functions(each)
    ]
    if (
        any(tracer.lookup(tensor.kind, "__del__") for tensor in tensors)
        or len({each.kind for each in others}) > 1
    ):
        raise Overridden(name)
    real_kinds: dict[type, type] = {_Overrider: others[0].kind} if others else {}
    with overrides.DisableAll():
        doubles, named = [*map(_double, args)], {key: _double(value) for key, value in kwargs.items()}
    asked = state.subclasses_apply()
    with contextlib.nullcontext() if asked else overrides.DisableSubclasses():
        told = overrides.announcement(function, doubles, named)
    if told is None or [*map(id, told.args)] != [*map(id, doubles)]:
        raise Overridden(name)
    told = told._replace(types=tuple([real_kinds.get(kind, kind) for kind in told.types]))
    kinds = [kind for kind in told.types if asked and (kind in state.kinds or kind in real_kinds.values())]
    arguments = (
        boolean(name.endswith("__") and name not in _RAISE_TYPE_ERRORS),
        new_tuple(
            tracer, [next(each for each in (*tensors, *others) if each.kind is kind) for kind in kinds]
        ),
        _variable(tracer, told.function),
        new_tuple(tracer, [*map(tracer.wrap, told.types)]),
        new_tuple(tracer, args),
        *([new_dict(tracer, kwargs)] if kwargs else []),
    )
    result: Variable = tracer.call_atomic(tracer.wrap(polyfills.call_overrides), *arguments)
    return result


def _only_a_device_is_set(tracer: TorchTracer) -> bool:
    """Whether the top mode is the one behind `torch.device`, which passes most calls on as they are."""
    state = tracer.recorder.overrides
    if not state.modes_apply() or state.stack[-1].kind is not overrides.DeviceMode:
        return False
    return (
        getattr(tracer.lookup(overrides.DeviceMode, "__torch_function__"), "real", None) is _DEVICE_OVERRIDE
    )


def _variable(tracer: TorchTracer, function: Any) -> Variable:
    if type(function) is not types.MethodWrapperType:
        return tracer.wrap(function)
    descriptor = function.__self__
    return Method(
        Constant(getattr(type(descriptor), function.__name__)), Constant(descriptor), type(function)
    )


def _leaves(values: Sequence[Variable]) -> Iterator[Variable]:
    for value in values:
        value = value.force()
        parts = value.parts() if type(value) is Slice else exact_items(value)
        yield from [value] if parts is None else _leaves(parts)


class _Overrider:
    """The double of an object that is no tensor."""

    @classmethod
    def __torch_function__(cls, *told: Any) -> Any:
        return NotImplemented


def _double(value: Variable) -> Any:
    """An object that torch's argument parser takes for what `value` stands for."""
    value = value.force()
    if type(value) is Tensor:
        blank = torch.zeros([1] * len(value.meta.sizes), dtype=value.meta.dtype, device="cpu")
        if wrappers.can_flatten(value.kind):
            return wrappers.make_wrapper(value.kind, blank.shape, dtype=blank.dtype)
        return blank.as_subclass(value.kind)
    if type(value) is Number:
        return value.hint
    if type(value) is Pending:
        return value.kind(1)
    if type(value) is Slice:
        return slice(*map(_double, value.parts()))
    if type(value) is Scalar:
        return _double(value.payload)
    if type(value) is Class:
        return value.real
    if hasattr(value.kind, "__torch_function__"):
        return _Overrider()
    items = exact_items(value)
    return value.constant() if items is None else (list if value.kind is list else tuple)(map(_double, items))
