"""Plugs torch into the interpreter."""

from __future__ import annotations

import types
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import torch

from graphlift.backends.compilations import Compilations
from graphlift.compat import switches, tensor_access
from graphlift.rules.distributed import learn_descriptions
from graphlift.rules.rulebook import RULES
from graphlift.tracing.printing import snapshot
from graphlift.tracing.recorder import Recorder
from graphlift_interpreter import Domain
from graphlift_interpreter.extend import Break, FrameTracer, Policy, Recompile
from graphlift_variables import Tracer, Variable

_SIGNS_OF_WORK = (torch.Tensor, torch.nn.Module)


class TorchDomain(Domain):
    """One for each compiled function, whose graphs it keeps."""

    rules = RULES

    def __init__(self, compilations: Compilations, dynamic: bool | None, limit: int | None = None) -> None:
        tensor_access.install()
        self.compilations, self._limit = compilations, limit
        self.dynamic = dynamic if compilations.abilities.takes_symbolic_sizes else False

    def record(self, tracer: Tracer) -> Recorder:
        learn_descriptions()
        return Recorder(cast(FrameTracer, tracer), self.compilations, self.dynamic)

    def running_early(self, tracer: Tracer, trial: Tracer) -> AbstractContextManager[object] | None:
        ours, its = tracer.recorder, trial.recorder
        if its is None or not its.size:
            return nullcontext()
        is_apart = not its.writes.inputs and not (its.inputs.used and ours.writes.inputs)
        is_quiet = not (its.writes.random_devices or its.writes.acts_outside or its.inputs.objects)
        is_plain = not (ours.overrides.stack or ours.overrides.entry or ours.overrides.disablers)
        return ours.modes.state.applied() if is_apart and is_quiet and is_plain else None

    def policy(self) -> Policy:
        return switches.policy(self._limit)

    def refuses_break(self, tracer: Tracer) -> bool:
        holder = switches.holder_of_break_switch()
        traced: Any = holder and cast(FrameTracer, tracer).known.get(id(holder))
        if traced and tracer.is_written(traced):
            return bool(traced.get(switches.BREAKS_ARE_ERRORS).is_singleton(True))
        return bool(holder and holder.get(switches.BREAKS_ARE_ERRORS))

    def announce(self, event: Break | Recompile, name: str) -> None:
        if isinstance(event, Break):
            if log := switches.artifact_logger("graph_breaks"):
                log.debug("Graph break in %s at %s", name, event)
        elif log := switches.artifact_logger("recompiles"):
            log.debug("Recompiling %s: %s", name, event.cause)

    def is_array(self, value: object) -> bool:
        return issubclass(type(value), torch.Tensor)

    def is_weight(self, value: object) -> bool:
        return issubclass(type(value), torch.nn.Parameter)

    def freeze(self, array: Variable) -> Variable | None:
        return snapshot(array)

    def may_compute(self, value: object) -> bool:
        if type(value) is types.ModuleType:
            return value.__name__.partition(".")[0] == "torch"
        return issubclass(type(value), _SIGNS_OF_WORK)
