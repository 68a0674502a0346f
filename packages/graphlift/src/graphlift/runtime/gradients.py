"""The call that a backward pass is in a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from graphlift.ir.metadata import dense_strides


def gradients(
    outputs: Sequence[torch.Tensor],
    inputs: Sequence[torch.Tensor],
    given: Sequence[torch.Tensor | None],
    layouts: Sequence[tuple[bool, tuple[int, ...]]],
    retain_graph: bool,
    create_graph: bool,
) -> list[torch.Tensor]:
    """`torch.autograd.grad`, whose results are laid out as the trace took them to be.

    A layout is True and an order of dimensions for a tensor that owns its memory, or False and strides.
    """
    with torch.autograd.set_multithreading_enabled(not _is_fake(outputs[0])):
        found = torch.autograd.grad(outputs, inputs, given, retain_graph, create_graph)
    taken = {each.untyped_storage() for each in given if each is not None}
    with torch.set_grad_enabled(create_graph):
        return [_laid_out(grad, *layout, taken) for grad, layout in zip(found, layouts, strict=True)]


def _is_fake(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, "fake_mode")


def _laid_out(grad: torch.Tensor, is_owned: bool, layout: tuple[int, ...], taken: set[Any]) -> torch.Tensor:
    if not is_owned:
        fits = all(size == 1 or a == b for size, a, b in zip(grad.shape, grad.stride(), layout, strict=True))
        return grad if fits else grad.new_empty_strided(grad.shape, layout).copy_(grad)
    if not grad.permute(layout).is_contiguous() or grad.untyped_storage() in taken:
        grad = grad.new_empty_strided(grad.shape, dense_strides(grad.shape, layout)).copy_(grad)
    taken.add(grad.untyped_storage())
    return grad
