"""The text of a tensor, as in an f-string. It is made after the graph, unless the program looks at it."""

from __future__ import annotations

from typing import Any

import torch

from graphlift.rules.rulebook import RULES
from graphlift.tracing.printing import Snapshot, snapshot
from graphlift.tracing.recorder import TorchTracer
from graphlift_variables import Constant, Outcome, Variable
from graphlift_variables.extend import Lazy, Text, by_rule


def _formats(shown: Snapshot, specification: Variable) -> bool:
    """Whether `format` succeeds, whatever the tensor holds."""
    text = specification.constant() if specification.kind is str else "n"
    if text.endswith(("c", "n")) or shown.meta.device.type == "meta":
        return False
    if shown.meta.sizes or shown.kind is not torch.Tensor:
        return not text
    try:
        format(torch.zeros((), dtype=shown.meta.dtype, device="cpu"), text)
    except (TypeError, ValueError):
        return False
    return True


def _register(function: Any) -> None:
    for_others = RULES.rule_for(function)

    @RULES.call(function)
    def rule(tracer: TorchTracer, value: Variable, /, *rest: Variable) -> Outcome | None:
        is_tensor = issubclass(type(value.value), torch.Tensor) if type(value) is Lazy else value.is_array
        shown = snapshot(value.force()) if is_tensor else None
        if shown is None:
            return for_others and by_rule(tracer, for_others, (value, *rest), {})
        if rest and not (function is format and len(rest) == 1 and _formats(shown, rest[0])):
            return None
        return Text(tracer, function, (shown, *[Constant(each.constant()) for each in rest]))


for _function in (format, str, repr):
    _register(_function)
