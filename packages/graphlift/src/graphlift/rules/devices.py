"""Questions about devices and processes, which `torch.autocast` and many models ask on every call."""

from __future__ import annotations

from typing import Any

import torch

from graphlift.rules.rulebook import RULES
from graphlift.tracing.recorder import TorchTracer
from graphlift_sources import Missing
from graphlift_variables import Variable

_QUERIES = (
    torch.cuda.is_available,
    torch.cuda.is_initialized,
    torch.cuda.device_count,
    torch.cuda.current_device,
    torch.cuda.is_bf16_supported,
    torch.cuda.is_current_stream_capturing,
    torch.cuda.get_device_capability,
    torch.accelerator.is_available,
    torch.backends.cudnn.is_available,
)
_ABOUT_PROCESSES = (
    ("is_initialized", "get_rank", "get_world_size") if torch.distributed.is_available() else ()
)


def _query(function: Any) -> None:
    @RULES.call(function)
    def rule(tracer: TorchTracer, /, *args: Variable) -> Variable | None:
        if not all(argument.is_constant() for argument in args):
            return None
        try:
            answer = tracer.recorder.modes.read(function, *[argument.constant() for argument in args])
        except Missing:
            return None  # There is no such device or group. Tracing the function leads to its error.
        return tracer.adopt(answer)


for _function in (*_QUERIES, *[getattr(torch.distributed, name) for name in _ABOUT_PROCESSES]):
    _query(_function)
