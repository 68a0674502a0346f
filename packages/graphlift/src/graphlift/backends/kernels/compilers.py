"""The two kernel compilers. Importing this module imports neither AOTAutograd nor Inductor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from graphlift.backends.kernels.artifacts import Batch, Order
from graphlift.compat import machine


class KernelCompiler(Protocol):
    @property
    def is_slow(self) -> bool:
        """Whether its results are worth storing, and making in another process."""

    @property
    def records_launches(self) -> bool:
        """Whether each piece becomes a CUDA graph, which is tied to the addresses of its weights."""

    def settings_key(self, devices: set[torch.device]) -> object:
        """All else that it builds into a piece. Its `repr` is alike in any process, or holds an address."""

    def build(self, orders: Sequence[Order]) -> Batch: ...


class EagerKernels(NamedTuple):
    """Runs lowered graphs with eager kernels."""

    is_slow: bool = False
    records_launches: bool = False

    def settings_key(self, devices: set[torch.device]) -> object:
        return "eager kernels", machine.flags(), machine.changed_settings()

    def build(self, orders: Sequence[Order]) -> Batch:
        from graphlift.backends.kernels.building import build_with_eager_kernels

        return build_with_eager_kernels(orders)


class InductorKernels(NamedTuple):
    settings: Mapping[str, Any]
    is_slow: bool = True

    @property
    def records_launches(self) -> bool:
        changed = machine.changed_settings().get("torch._inductor.config", {})
        return bool({**changed, **self.settings}.get("triton.cudagraphs"))

    def settings_key(self, devices: set[torch.device]) -> object:
        hardware = machine.processor(), machine.compiler(), machine.accelerator(devices)
        return (
            sorted(self.settings.items()),
            machine.flags(),
            machine.changed_settings(),
            machine.variables(),
            hardware,
        )

    def build(self, orders: Sequence[Order]) -> Batch:
        from graphlift.backends.kernels.generating import build_with_inductor

        return build_with_inductor(orders, self.settings)
