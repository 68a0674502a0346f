"""The text of a tensor, or of a number from one. It is made after the graph unless it is looked at."""

from __future__ import annotations

import math
import operator
import string
from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphlift.rules.rulebook import RULES
from graphlift.tracing.printing import Snapshot, snapshot
from graphlift.tracing.recorder import TorchTracer
from graphlift_variables import Constant, Outcome, Variable
from graphlift_variables.extend import Lazy, Number, Text, Tuple, by_rule, new_tuple

_AWKWARD: dict[type, object] = {int: 2**70, float: math.nan, bool: True, str: "", list: []}
"""If these can be formatted, any other value of their types can."""


def _is_deferred(value: Variable) -> bool:
    if type(value) is Lazy:
        return issubclass(type(value.value), torch.Tensor)
    if type(value) is Text:
        return any(map(_is_deferred, value.operands))
    return value.is_array or value.is_pending or type(value) is Snapshot


def _shown(value: Variable) -> Variable | None:
    """What will show after the graph as `value` does now."""
    value = value.peek() if type(value) is Text or value.is_pending else value.force()
    return value if type(value) in (Text, Number, Constant) else snapshot(value)


def _sample(shown: Any) -> object:
    if type(shown) is not Snapshot:
        return shown.value if type(shown) is Constant else _AWKWARD[shown.kind]
    if shown.meta.sizes or shown.kind is not torch.Tensor or shown.meta.device.type == "meta":
        return []  # It takes no specification either.
    dtype = shown.meta.dtype
    return (
        0j
        if dtype.is_complex
        else _AWKWARD[bool if dtype is torch.bool else float if dtype.is_floating_point else int]
    )


def _for_any_data(values: Sequence[Variable], attempt: Callable[..., str]) -> list[Variable] | None:
    """What is to be shown of `values`, if `attempt` would succeed whatever they turn out to hold."""
    shown = [each for each in map(_shown, values) if each is not None]
    if len(shown) < len(values):
        return None
    try:
        attempt(*map(_sample, shown))
    except (TypeError, ValueError, OverflowError, LookupError):
        return None
    return shown


def _conversion(tracer: TorchTracer, function: Any, value: Variable, *rest: Variable) -> Variable | None:
    if rest and not (function is format and len(rest) == 1 and rest[0].kind is str):
        return None
    specification = [each.constant() for each in rest]
    shown = _for_any_data([value], lambda sample: function(sample, *specification))
    return Text(tracer, function, (*shown, *map(Constant, specification))) if shown else None


def _percent(tracer: TorchTracer, function: Any, template: Variable, given: Variable) -> Variable | None:
    values = given.force().items if given.kind is tuple else [given]  # type: ignore[attr-defined]
    text = template.constant()
    shown = _for_any_data(values, lambda *samples: text % samples)
    return Text(tracer, operator.mod, (Constant(text), new_tuple(tracer, shown))) if shown else None


def _formatted(template: str, names: Sequence[str], *values: object) -> str:
    """The last values are the keywords `names`."""
    count = len(values) - len(names)
    return template.format(*values[:count], **dict(zip(names, values[count:], strict=True)))


def _braces(
    tracer: TorchTracer, function: Any, template: Variable, /, *args: Variable, **kwargs: Variable
) -> Variable | None:
    text, names = template.constant(), tuple(kwargs)

    def attempt(*samples: object) -> str:
        for _, field, specification, _ in string.Formatter().parse(text):
            if "." in (field or "") or "[" in (field or "") or "{" in (specification or ""):
                raise ValueError("a field looks into its value")
        return _formatted(text, names, *samples)

    shown = _for_any_data([*args, *kwargs.values()], attempt)
    return Text(tracer, _formatted, (Constant(text), tracer.adopt(names), *shown)) if shown else None


def _register(function: Any, defer: Callable[..., Variable | None], applies: Callable[..., bool]) -> None:
    for_others = RULES.rule_for(function)

    @RULES.call(function)
    def rule(tracer: TorchTracer, /, *args: Variable, **kwargs: Variable) -> Outcome | None:
        made = defer(tracer, function, *args, **kwargs) if args and applies(args, kwargs) else None
        return made or (for_others and by_rule(tracer, for_others, args, kwargs))


def _fills_percent(args: Any, kwargs: Any) -> bool:
    if len(args) != 2 or kwargs or args[0].kind is not str:
        return False
    given = args[1].peek()
    return any(map(_is_deferred, given.items if type(given) is Tuple and given.source is None else [given]))


for _function in (format, str, repr):
    _register(_function, _conversion, lambda args, kwargs: not kwargs and _is_deferred(args[0]))
_register(operator.mod, _percent, _fills_percent)
_register(
    str.format,
    _braces,
    lambda args, kwargs: args[0].kind is str and any(map(_is_deferred, (*args[1:], *kwargs.values()))),
)
