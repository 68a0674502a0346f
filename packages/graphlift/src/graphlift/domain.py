"""Plugs torch into the interpreter."""

from __future__ import annotations

import types
from typing import cast

import torch

from graphlift.backends.compilations import Compilations
from graphlift.compat import tensor_access
from graphlift.rules.rulebook import RULES
from graphlift.tracing.printing import snapshot
from graphlift.tracing.recorder import Recorder
from graphlift_interpreter import Domain
from graphlift_interpreter.extend import FrameTracer
from graphlift_variables import Tracer, Variable

_SIGNS_OF_WORK = (torch.Tensor, torch.nn.Module)


class TorchDomain(Domain):
    """One for each compiled function, whose graphs it keeps."""

    rules = RULES

    def __init__(self, compilations: Compilations, dynamic: bool | None) -> None:
        tensor_access.install()
        self.compilations = compilations
        self.dynamic = dynamic if compilations.abilities.takes_symbolic_sizes else False

    def record(self, tracer: Tracer) -> Recorder:
        return Recorder(cast(FrameTracer, tracer), self.compilations, self.dynamic)

    def is_array(self, value: object) -> bool:
        return issubclass(type(value), torch.Tensor)

    def freeze(self, array: Variable) -> Variable | None:
        return snapshot(array)

    def may_compute(self, value: object) -> bool:
        if type(value) is types.ModuleType:
            return value.__name__.partition(".")[0] == "torch"
        return issubclass(type(value), _SIGNS_OF_WORK)
