"""Plugs torch into the interpreter."""

from __future__ import annotations

import types

import torch

from graphlift.compat import tensor_access
from graphlift.tensors.compiling import Compiler
from graphlift.tensors.recorder import Recorder
from graphlift.tensors.rules import RULES
from graphlift.tensors.showing import snapshot
from graphlift_interpreter import Domain
from graphlift_variables import Tracer, Variable

_SIGNS_OF_WORK = (torch.Tensor, torch.nn.Module)


class TorchDomain(Domain):
    """One for each compiled function, whose graphs it keeps."""

    rules = RULES

    def __init__(self, compiler: Compiler, dynamic: bool | None) -> None:
        tensor_access.install()
        self.compiler, self.dynamic = compiler, dynamic

    def record(self, tracer: Tracer) -> Recorder:
        return Recorder(tracer, self.compiler, self.dynamic)

    def is_array(self, value: object) -> bool:
        return issubclass(type(value), torch.Tensor)

    def freeze(self, array: Variable) -> Variable | None:
        return snapshot(array)

    def may_compute(self, value: object) -> bool:
        if type(value) is types.ModuleType:
            return value.__name__.partition(".")[0] == "torch"
        return issubclass(type(value), _SIGNS_OF_WORK)
