"""The operations that run a graph several times. They are plain Python, around bodies that are compiled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint


def _as_traced(values: Sequence[torch.Tensor], needs_grad: Sequence[bool]) -> list[torch.Tensor]:
    dense = [each.contiguous() for each in values]
    pairs = zip(dense, needs_grad, strict=True)
    return [x.detach().requires_grad_().clone() if needs and not x.requires_grad else x for x, needs in pairs]


def repeated(condition: Any, body: Any, needs_grad: tuple[bool, ...], *inputs: Any) -> Any:
    """`while_loop`. The first inputs are carried, and `needs_grad` has an entry for each."""
    carried, found = inputs[: len(needs_grad)], inputs[len(needs_grad) :]
    while condition.forward(*(carried := _as_traced(carried, needs_grad)), *found)[0]:  # type: ignore[assignment]
        carried = body.forward(*carried, *found)
    return [each.clone() for each in carried]


def scanned(body: Any, needs_grad: tuple[bool, ...], sequences: int, *inputs: Any) -> Any:
    """`scan`. The inputs that are carried come first, and then the `sequences`."""
    count = len(needs_grad)
    carried, found, collected = inputs[:count], inputs[count + sequences :], []
    for items in zip(
        *(each.contiguous().unbind() for each in inputs[count : count + sequences]), strict=True
    ):
        outputs = body.forward(*_as_traced(carried, needs_grad), *items, *found)
        carried = outputs[:count]
        collected.append(outputs[count:])
    last = [each.clone() for each in _as_traced(carried, needs_grad)]
    return (*last, *(torch.stack(each).contiguous() for each in zip(*collected, strict=True)))


def reentered(first: Any, again: Any, given: int, keeps_draws: bool, *inputs: Any) -> Any:
    """Reentrant `checkpoint`, whose function runs `first` without gradients and `again` with them."""

    def function(*args: Any) -> Any:
        return tuple((again if torch.is_grad_enabled() else first).forward(*args, *inputs[given:]))

    return checkpoint(function, *inputs[:given], use_reentrant=True, preserve_rng_state=keeps_draws)
