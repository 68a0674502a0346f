"""The calls behind `record_function`."""

from typing import Any

import torch

Range = torch.ScriptObject
is_on = torch._C._autograd._profiler_enabled


def open_range(name: str, args: str | None) -> Any:
    return torch.ops.profiler._record_function_enter_new(name, args)


def close_range(handle: Any) -> None:
    with torch._C.DisableTorchFunctionSubclass():
        torch.ops.profiler._record_function_exit._RecordFunction(handle)


def past_range(name: str, args: str | None) -> Any:
    handle = open_range(name, args)
    close_range(handle)
    return handle
