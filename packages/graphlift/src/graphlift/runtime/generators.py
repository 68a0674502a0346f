"""The states of the default generators, so that draws can be taken back or made again."""

from __future__ import annotations

import contextlib
import functools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

States = list[tuple[torch.device, torch.Tensor]]
_ON_HOST = ("cpu", "meta")


def states_of(devices: Iterable[torch.device]) -> States:
    """While a CUDA graph is being captured, that device's generator may not be read, and is left out."""
    states = []
    for device in devices:
        if device.type in _ON_HOST:
            states.append((device, torch.default_generator.get_state()))
        elif device.type != "cuda" or not torch.cuda.is_current_stream_capturing():
            states.append((device, torch.get_device_module(device).get_rng_state(device)))
    return states


def restore(states: States) -> None:
    for device, state in states:
        if device.type in _ON_HOST:
            torch.default_generator.set_state(state)
        else:
            torch.get_device_module(device).set_rng_state(state, device)


@contextlib.contextmanager
def rewound(states: States) -> Iterator[None]:
    """Draws again from `states`, and leaves the generators as they were."""
    present = states_of(device for device, _ in states)
    try:
        restore(states)
        yield
    finally:
        restore(present)


def rewinder(generator: Any) -> Callable[[], object]:
    """What takes a generator of the program's own back to where it is now."""
    if isinstance(generator, torch.Generator):
        return functools.partial(generator.set_state, generator.get_state())
    return functools.partial(generator.setstate, generator.getstate())


def draw_in_python(generator: random.Random, method: str, *args: Any) -> Any:
    return getattr(random.Random, method)(generator, *args)
