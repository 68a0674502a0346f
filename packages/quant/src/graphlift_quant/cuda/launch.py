"""Runs a fusion on torch's current stream, with workspace from torch's allocator."""

import functools
import threading

import torch

from graphlift_quant.cuda import frontend
from graphlift_quant.cuda.fusion import ALIGNMENT, FusionBuilder
from graphlift_quant.cuda.plans import PlanCache, build_plan, uid_of

_PLANS = PlanCache(capacity=512)
_IDLE_HANDLES: dict[torch.device, list[object]] = {}


class _ThreadHandles(dict[torch.device, object]):
    """Two threads must not use a handle at once. One that ends leaves its handles for the next."""

    def __missing__(self, device: torch.device) -> object:
        try:
            self[device] = _IDLE_HANDLES.setdefault(device, []).pop()
        except IndexError:
            frontend.check_capability(
                torch.cuda.get_device_name(device), torch.cuda.get_device_capability(device)
            )
            self[device] = frontend.load().create_handle()
        return self[device]

    # Handles are never destroyed: cached plans may refer to the one that built them.
    def __del__(self, idle: dict[torch.device, list[object]] = _IDLE_HANDLES) -> None:
        for device, handle in self.items():
            idle[device].append(handle)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.handles = _ThreadHandles()


_THREAD = _PerThread()


@functools.lru_cache(maxsize=4096)
def _on_device(scalars: tuple[float, ...], device: torch.device) -> torch.Tensor:
    """One aligned row for each number. The copy has finished on return, so any stream may read it."""
    rows = [[value] * (ALIGNMENT // 4) for value in scalars]
    return torch.tensor(rows, dtype=torch.float32, device=device)


def _filled(scalars: tuple[float, ...], device: torch.device) -> torch.Tensor:
    """The same, for a CUDA graph: it cannot record a copy from the host, or outlive an entry of the cache."""
    rows = torch.empty(len(scalars), ALIGNMENT // 4, dtype=torch.float32, device=device)
    for row, value in zip(rows, scalars, strict=True):
        row.fill_(value)
    return rows


def launch(call: FusionBuilder) -> None:
    fusion, device = call.fusion(), call.output.device
    with torch.cuda.device(device):
        handle = _THREAD.handles[device]
        stream = torch.cuda.current_stream(device)
        frontend.load().set_stream(handle=handle, stream=stream.cuda_stream)
        plan = _PLANS.get((fusion, device), lambda: build_plan(fusion, handle=handle))

        addresses = {uid_of(index): tensor.data_ptr() for index, tensor in call.tensors.items()}
        addresses[uid_of(len(fusion.nodes) - 1)] = call.output.data_ptr()
        if call.scalars:
            if torch.cuda.is_current_stream_capturing():
                scalars = _filled(tuple(call.scalars.values()), device)
            else:
                scalars = _on_device(tuple(call.scalars.values()), device)
                scalars.record_stream(stream)  # the cache may drop it while this stream still reads it
            for row, index in enumerate(call.scalars):
                addresses[uid_of(index)] = scalars.data_ptr() + row * ALIGNMENT
        workspace = torch.empty(plan.workspace_bytes, dtype=torch.uint8, device=device)
        with plan.turn:
            plan.graph.execute_plan_at_index(addresses, workspace.data_ptr(), plan.config, handle=handle)
