"""Python numbers that come from tensors: reading them, and Python's operators on them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch

from graphlift.compat import facts, names
from graphlift.rules.dispatching import overridable
from graphlift.rules.rulebook import RULES
from graphlift.tracing import counters, ranges, scalars
from graphlift.tracing.breaks import TENSOR_DATA, TENSOR_KIND
from graphlift.tracing.overrides import Overridden
from graphlift.tracing.pending import Pending
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_guards import OPERATIONS
from graphlift_variables import Call, Outcome, Unsupported, Variable
from graphlift_variables.extend import RAISES, boolean

CONVERSIONS: dict[Any, type] = {bool: bool, int: int, float: float, operator.index: int}
_NAMES = {
    **{function: name for name, function in OPERATIONS.items()},
    **{
        getattr(operator, f"__i{name}__"): name if name in OPERATIONS else f"{name}_"
        for name in facts.ARITHMETIC - {"matmul"}
    },
}


def _kind_of(tracer: TorchTracer, tensor: Tensor, name: str) -> type:
    if tracer.recorder.overrides.apply_to((tensor,)):
        raise Overridden(name)
    dtype = tensor.meta.dtype
    if dtype.is_complex or tensor.meta.device.type == "meta" or tracer.recorder.is_transformed:
        raise Unsupported(TENSOR_DATA, f"{name} needs a tensor's data")
    return bool if dtype is torch.bool else float if dtype.is_floating_point else int


def _may_have_several(tracer: TorchTracer, tensor: Tensor, name: str) -> bool:
    sizes = [tracer.recorder.number(term) for term in tensor.meta.sizes]
    if any(not size.is_pending and (getattr(size, "hint", None) or size.constant()) != 1 for size in sizes):
        raise Unsupported(RAISES, f"{name} is given a tensor that has not exactly one element")
    return any(size.is_pending or size.constant() != 1 for size in sizes)


def converted(tracer: TorchTracer, function: Any, tensor: Tensor) -> Outcome:
    """One of the `CONVERSIONS` of a tensor."""
    name = f"{function.__name__}() of a tensor"
    held, kind = _kind_of(tracer, tensor, name), CONVERSIONS[function]
    if (number := scalars.known(tensor) or counters.value_of(tracer, tensor)) is not None:
        return Call(tracer.wrap(function), (number,))
    if function is bool and (known := ranges.known_truth(tensor)) is not None:
        return boolean(known)
    if function is operator.index and held is float:
        raise Unsupported(RAISES, "a tensor of floats is used as an integer")
    can_fail = _may_have_several(tracer, tensor, name) or (kind is int and held is float)
    warns = function is float and tensor.meta.requires_grad and tracer.recorder.modes.state.grad
    target = "item" if kind is held is float and not warns and not can_fail else function
    made = tracer.recorder.numbers.read(target, f"{function.__name__}()", [tensor], kind, can_fail=can_fail)
    made.cause = TENSOR_DATA, f"{name} needs its data"
    return made


def _item(tracer: TorchTracer, tensor: Tensor) -> Variable:
    kind = _kind_of(tracer, tensor, "item()")
    if (known := scalars.known(tensor) or counters.value_of(tracer, tensor)) is not None:
        return known
    is_setting = str(tracer.frame.scope.real.get("__name__")).startswith(names.OPTIMIZERS)
    if is_setting and (known := counters.read_by_guard(tracer, tensor)) is not None:
        return known  # Optimizers keep their settings in such tensors, and branch on them.
    return tracer.recorder.numbers.read(
        "item", "item()", [tensor], kind, can_fail=_may_have_several(tracer, tensor, "item()")
    )


def _tolist(tracer: TorchTracer, tensor: Tensor) -> Variable:
    kind = _kind_of(tracer, tensor, "tolist()")
    return tracer.recorder.numbers.listed(tensor, kind) if tensor.meta.sizes else _item(tracer, tensor)


def _comparison(function: Any) -> Any:
    def answer(tracer: TorchTracer, *args: Variable, **kwargs: Variable) -> Variable:
        return tracer.recorder.test(function, function.__name__, args, kwargs)

    return answer


def _register(function: Any, answer: Any, *, takes_more: bool = False) -> None:
    def rule(tracer: TorchTracer, tensor: Variable, /, *args: Variable, **kwargs: Variable) -> Any:
        if type(tensor.force()) is not Tensor:
            raise Unsupported(TENSOR_KIND, f"{function.__name__} is called on a {tensor.kind.__name__}")
        return answer(tracer, tensor.force(), *args, **kwargs) if takes_more or not (args or kwargs) else None

    RULES.call(function)(overridable(function, rule))


_register(names.TensorBase.item, _item)
_register(names.TensorBase.tolist, _tolist)
for _conversion in CONVERSIONS:
    _register(
        getattr(names.TensorBase, f"__{_conversion.__name__}__"),
        lambda tracer, tensor, function=_conversion: converted(tracer, function, tensor),
    )
for _holder in (torch, names.TensorBase):
    _register(_holder.is_nonzero, lambda tracer, tensor: converted(tracer, bool, tensor))
    for _name in ("equal", "allclose"):
        _register(getattr(_holder, _name), _comparison(getattr(torch, _name)), takes_more=True)


def _operate(tracer: TorchTracer, function: Any, operands: Sequence[Variable]) -> Outcome | None:
    if function is not operator.getitem and function is not operator.setitem:
        for operand in operands:
            if operand.is_array and not operand.is_pending:
                return operand.operate(function, operands)
    if function is operator.pos and operands[0].kind is not bool:
        return operands[0]
    name = _NAMES.get(function)
    return None if name is None else tracer.recorder.numbers.calculate(name, operands)


Pending.operators = _operate
