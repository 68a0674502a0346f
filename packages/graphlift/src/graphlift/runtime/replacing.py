"""What a graph calls to give a tensor the memory of another."""

from __future__ import annotations

import torch


def assign_data(tensor: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    tensor.data = other
    return tensor


def set_memory(tensor: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return tensor.set_(other)  # type: ignore[call-overload, no-any-return]
