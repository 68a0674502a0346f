"""Optimizers and schedulers are traced as the Python that they are. These rules clear the way."""

from __future__ import annotations

from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from graphlift.compat import names, overrides
from graphlift.rules.rulebook import RULES
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_sources import Source
from graphlift_sources.extend import instance_dict
from graphlift_variables import Constant, Instance, Variable
from graphlift_variables.extend import FALSE, NONE, exact_items, new_dict, new_list, new_tuple

_load_object = RULES.loader_for(Optimizer)


class _FirstStep:
    """A step that makes the state of its optimizer is not likely to come again."""

    def __init__(self, tracer: TorchTracer, optimizer: Instance) -> None:
        self._tracer, self._optimizer = tracer, optimizer

    def settle(self) -> None:
        attributes = self._optimizer.attributes
        state = attributes and attributes.entries.get("state")
        if isinstance(state, Variable) and self._tracer.is_written(state.peek()):
            self._tracer.recorder.runs_once = True


@RULES.loader(Optimizer)
def _load_optimizer(tracer: TorchTracer, source: Source, value: Any) -> Variable:
    made = _load_object(tracer, source, value)
    groups = instance_dict(value).get("param_groups")  # type: ignore[attr-defined]
    if tracer.recorder is not None and type(groups) is list and isinstance(made, Instance):
        listed = source.instance_dict().entry("param_groups")
        tracer.expectations.paths.update(listed.item(at).entry("lr").path for at in range(len(groups)))
        tracer.recorder.assumptions.append(_FirstStep(tracer, made))
    return made


@RULES.loader(LRScheduler)
def _load_scheduler(tracer: TorchTracer, source: Source, value: Any) -> Variable:
    tracer.expectations.paths.update(
        source.instance_dict().entry(name).path for name in names.SCHEDULER_COUNTS
    )
    return _load_object(tracer, source, value)


@RULES.call(names.group_tensors)
def _group(tracer: TorchTracer, lists: Variable, with_indices: Variable = FALSE, /) -> Variable | None:
    """Torch sorts empty tensors of the same kinds, since the order of the groups is its own secret."""
    rows = [exact_items(row.force()) for row in exact_items(lists.force()) or ()]
    table = [[each.force() for each in row] for row in rows if row is not None]
    if len(table) < len(rows) or not all(
        type(x) is Tensor or x.is_singleton(None) for row in table for x in row
    ):
        return None

    def blank(value: Variable) -> torch.Tensor | None:
        meta = value.meta if type(value) is Tensor else None
        return torch.empty(0, dtype=meta.dtype, device=meta.device) if meta else None

    with overrides.DisableAll():
        found = tracer.natively(names.group_tensors, [[*map(blank, row)] for row in table], True)
    groups = {}
    for key, (_, places) in found.items():
        parts: list[Variable] = [new_list(tracer, [row[at] for at in places] if row else []) for row in table]
        indices = new_list(tracer, [*map(Constant, places)] if with_indices.constant() else [])
        groups[key] = new_tuple(tracer, [new_list(tracer, parts), indices])
    return new_dict(tracer, groups)


def _health_check(tracer: TorchTracer, optimizer: Variable, /) -> Variable | None:
    """It looks for a CUDA graph that is being recorded, and warns if every group is `capturable`."""
    if not names.HAS_CUDA or not tracer.recorder.modes.read(torch.cuda.is_initialized):
        return NONE
    groups = exact_items(optimizer.force().namespace().get("param_groups").force()) or ()  # type: ignore[attr-defined]
    flags = [group.force().get("capturable") for group in groups]
    is_quiet = any(flag is not None and flag.is_singleton(False) for flag in flags)
    is_quiet = is_quiet or optimizer.force().namespace().get(names.WARNED_OF_CAPTURE) is not None  # type: ignore[attr-defined]
    return (
        NONE if is_quiet and not tracer.recorder.modes.read(torch.cuda.is_current_stream_capturing) else None
    )


RULES.call(*names.OPTIMIZER_CHECKS)(_health_check)
