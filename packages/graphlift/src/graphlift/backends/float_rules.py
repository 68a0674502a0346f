"""Ops on Python floats, restated as tensor arithmetic with the result dtypes that eager gives.

A 0-d float64 tensor promotes differently from a Python float, so no rule leaves promotion to torch. Each
asks the real op for its dtype, with 1.0 in place of the float, and casts every operand itself. The
compiler drops that probe as dead code.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

_HALF = (torch.float16, torch.bfloat16)


@dataclasses.dataclass(frozen=True, eq=False)
class Float:
    """A Python float, held in a 0-d float64 tensor."""

    tensor: Tensor


class Rule(NamedTuple):
    """`compute` has the torch function's signature; `floats` lists where it takes a `Float`."""

    compute: Callable[..., Tensor]
    floats: tuple[int | str, ...]


def _stand_in(value: Any) -> Any:
    return 1.0 if isinstance(value, Float) else value


def _probe(op: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    return op(*map(_stand_in, args), **{key: _stand_in(value) for key, value in kwargs.items()})


def _cast(value: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    if isinstance(value, Float):
        cast = value.tensor.to(dtype).to(device, non_blocking=True)
        # Inside one kernel, Inductor would skip the rounding to half precision.
        return (cast.view(torch.int16) ^ 0).view(dtype) if dtype in _HALF else cast
    if isinstance(value, Tensor):
        return value.to(dtype)
    return torch.scalar_tensor(value, dtype=dtype, device=device)


def _evaluate(formula: Callable[..., Tensor], like: Tensor, *operands: Any, widen: bool) -> Tensor:
    """With `widen`, a float keeps float32's precision beside half-precision tensors. Else it is rounded."""
    dtype = torch.float32 if widen and like.dtype in _HALF else like.dtype
    return formula(*(_cast(operand, dtype, like.device) for operand in operands)).to(like.dtype)


def _binary(op: Callable[..., Tensor], *, widen: bool) -> Rule:
    def compute(input: Any, other: Any, **kwargs: Any) -> Tensor:
        formula = functools.partial(op, **kwargs)
        like = _probe(formula, input, other)
        return _evaluate(
            formula, like, input, other, widen=widen and (isinstance(other, Float) or not like.is_cpu)
        )

    return Rule(compute, (0, 1, "other"))


def _scaled(op: Callable[..., Tensor]) -> Rule:
    def compute(input: Any, other: Any, legacy_other: Any = None, *, alpha: Any = None) -> Tensor:
        if legacy_other is not None:  # the deprecated `x.add(alpha, other)`
            alpha, other = other, legacy_other
        like = _probe(op, input, other)
        if alpha is None:
            return _evaluate(op, like, input, other, widen=not like.is_cpu)
        operands = [
            _cast(each, like.dtype, like.device) if like.is_cpu else each for each in (input, other, alpha)
        ]
        return _evaluate(lambda x, y, scale: op(x, y * scale), like, *operands, widen=True)

    return Rule(compute, (0, 1, "other", "alpha"))


def _comparison(op: Callable[..., Tensor]) -> Rule:
    def compute(input: Any, other: Any) -> Tensor:
        dtype = torch.result_type(_stand_in(input), _stand_in(other))
        device = (input if isinstance(input, Tensor) else other).device
        return op(_cast(input, dtype, device), _cast(other, dtype, device))

    return Rule(compute, (0, 1, "other"))


def _accumulated(op: Callable[..., Tensor], combine: Callable[..., Tensor]) -> Rule:
    def formula(total: Tensor, first: Tensor, second: Tensor, scale: Tensor) -> Tensor:
        return total + combine(scale * first, second)

    def compute(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Float) -> Tensor:
        return _evaluate(formula, op(input, tensor1, tensor2), input, tensor1, tensor2, value, widen=True)

    return Rule(compute, ("value",))


def _pow(input: Any, exponent: Any) -> Tensor:
    result = _evaluate(torch.pow, _probe(torch.pow, input, exponent), input, exponent, widen=False)
    return result if isinstance(input, Tensor) else result.contiguous()  # as eager's `2.0 ** x` is


def _lerp(input: Tensor, end: Tensor, weight: Float) -> Tensor:
    return _evaluate(torch.lerp, _probe(torch.lerp, input, end, weight), input, end, weight, widen=True)


def _clamp(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    like = _probe(torch.clamp, input, min, max)
    low, high = (None if bound is None else _cast(bound, like.dtype, like.device) for bound in (min, max))
    return torch.clamp(input.to(like.dtype), low, high)


def _where(condition: Tensor, input: Any, other: Any) -> Tensor:
    choose: Callable[..., Any] = functools.partial(torch.where, condition)
    return _evaluate(choose, _probe(choose, input, other), input, other, widen=False)


def _masked_fill(input: Tensor, mask: Tensor, value: Float) -> Tensor:
    return input.masked_fill(mask, _cast(value, input.dtype, input.device))


def _filled(like: Tensor, value: Float) -> Tensor:
    return torch.empty_like(like).copy_(_cast(value, like.dtype, like.device))


def _factory(op: Callable[..., Tensor], position: int, keyword: str) -> Rule:
    def compute(*args: Any, requires_grad: bool = False, **kwargs: Any) -> Tensor:
        value = args[position] if position < len(args) else kwargs[keyword]
        result = _filled(_probe(op, *args, **kwargs), value)
        return result.requires_grad_() if requires_grad else result

    return Rule(compute, (position, keyword))


def _reflected_div(input: Float, other: Tensor) -> Tensor:
    """`2.0 / x`, which Python's operator computes in two steps."""
    return RULES["mul"].compute(other.reciprocal(), input)


REFLECTED = {
    "mul": lambda input, other: RULES["mul"].compute(other, input),
    "div": _reflected_div,
}
"""What the operator does with a float on its left, where that is not what the function does."""
RULES: dict[str, Rule] = {
    "add": _scaled(torch.add),
    "sub": _scaled(torch.sub),
    "mul": _binary(torch.mul, widen=True),
    "div": _binary(torch.div, widen=True),
    "floor_divide": _binary(torch.floor_divide, widen=True),
    "remainder": _binary(torch.remainder, widen=False),
    "fmod": _binary(torch.fmod, widen=False),
    "pow": Rule(_pow, (0, 1, "exponent")),
    "eq": _comparison(torch.eq),
    "ne": _comparison(torch.ne),
    "lt": _comparison(torch.lt),
    "le": _comparison(torch.le),
    "gt": _comparison(torch.gt),
    "ge": _comparison(torch.ge),
    "addcmul": _accumulated(torch.addcmul, torch.mul),
    "addcdiv": _accumulated(torch.addcdiv, torch.div),
    "lerp": Rule(_lerp, (2, "weight")),
    "clamp": Rule(_clamp, (1, 2, "min", "max")),
    "clamp_min": Rule(_clamp, (1, "min")),
    "clamp_max": Rule(lambda input, max: _clamp(input, None, max), (1, "max")),
    "where": Rule(_where, (1, 2, "other")),
    "masked_fill": Rule(_masked_fill, (2, "value")),
    "fill": Rule(lambda input, value: _filled(input, value), (1, "value")),
    "full": _factory(torch.full, 1, "fill_value"),
    "full_like": _factory(torch.full_like, 1, "fill_value"),
    "new_full": _factory(Tensor.new_full, 2, "fill_value"),
    "scalar_tensor": _factory(torch.scalar_tensor, 0, "s"),
    "as_tensor": _factory(torch.as_tensor, 0, "data"),
    "tensor": _factory(torch.tensor, 0, "data"),
}
