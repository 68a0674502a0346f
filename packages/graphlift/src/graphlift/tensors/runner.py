"""Runs a compiled graph. If it fails, what it did is taken back, so that Python can fail in its place."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from graphlift.compat import compilers, names
from graphlift.tensors.graph import Graph
from graphlift.tensors.modes import SavedAutocast

SMALL = 1 << 14
"""The most elements of an input that are copied before a graph writes to it."""


def float_tensor(value: float) -> torch.Tensor:
    return torch.scalar_tensor(value, dtype=torch.float64, device="cpu")


class Hazards(NamedTuple):
    """What a graph does besides computing its outputs."""

    written: tuple[int, ...]
    random_devices: tuple[torch.device, ...]
    switches_modes: bool
    has_effect: bool

    @property
    def needs_saving(self) -> bool:
        return bool(self.written or self.random_devices or self.switches_modes)


class _Saved:
    """The state that a graph is about to change."""

    __slots__ = ("autocast", "copies", "generators", "grad", "shapes", "small", "versions")

    def __init__(self, hazards: Hazards, casts: bool, inputs: Sequence[Any]) -> None:
        self.grad = torch.is_grad_enabled()
        self.autocast = SavedAutocast() if casts else None
        self.generators = [(each, each.get_state()) for each in map(_generator, hazards.random_devices)]
        self.small: list[torch.Tensor] = []
        self.versions: list[tuple[torch.Tensor, int | None]] = []
        for tensor in map(inputs.__getitem__, hazards.written):
            if tensor.numel() <= SMALL and tensor.is_leaf:
                self.small.append(tensor)
            else:
                self.versions.append(
                    (tensor, None if tensor.is_inference() else compilers.write_count(tensor))
                )
        self.shapes = [_form(tensor) for tensor in self.small]
        if self.small:
            with torch.no_grad():
                self.copies = names.scale_each(self.small, True)  # One call that copies any dtype exactly.

    def restore_modes(self) -> None:
        if self.autocast is not None:
            self.autocast.restore()
        names.set_grad_enabled(self.grad)

    def restore_data(self) -> bool:
        """Whether everything is now as it was."""
        is_untouched = all(
            count == compilers.write_count(t) and count is not None for t, count in self.versions
        )
        if not is_untouched or self.shapes != [_form(tensor) for tensor in self.small]:
            return False
        for position, tensor in enumerate(self.small):
            with torch.inference_mode(tensor.is_inference()), torch.no_grad():
                tensor.copy_(self.copies[position])
        for generator, state in self.generators:
            generator.set_state(state)
        return True


def _form(tensor: torch.Tensor) -> object:
    return tensor.shape, tensor.stride(), tensor.requires_grad


@functools.cache
def _generator(device: torch.device) -> torch.Generator:
    if device.type in ("cpu", "meta"):
        return torch.default_generator
    generator: torch.Generator = torch.get_device_module(device).default_generators[device.index]
    return generator


class Runner:
    def __init__(self, graph: Graph, hazards: Hazards, blame_backend: Callable[[Exception], None]) -> None:
        self.graph, self.hazards, self._blame_backend = graph, hazards, blame_backend
        self._casts = any(node.target is names.enter_autocast for node in graph.nodes)
        self.run: Callable[..., Any]
        self.is_compiled = False

    def run_as_is(self) -> None:
        self.run, self.is_compiled = self.graph.to_fx().forward, False

    def save(self, inputs: Sequence[Any]) -> _Saved:
        return _Saved(self.hazards, self._casts, inputs)

    def recover(self, failure: BaseException, inputs: Sequence[Any], saved: _Saved | None) -> Any:
        """The outputs, if it was the backend that failed; None if the segment is to run again natively."""
        if not self._take_back(failure, saved):
            raise failure
        if not self.is_compiled:
            return None
        plain = self.graph.to_fx().forward
        try:
            outputs = plain(*inputs)
        except Exception as error:
            if not self._take_back(error, saved):
                raise error from None
            return None
        self._blame_backend(failure)  # type: ignore[arg-type]
        self.run, self.is_compiled = plain, False
        return outputs

    def _take_back(self, failure: BaseException, saved: _Saved | None) -> bool:
        traceback.clear_frames(failure.__traceback__)  # A region of inference mode ends with its frame.
        if saved is not None:
            saved.restore_modes()
        if not isinstance(failure, Exception) or _ran_out_of_memory(failure) or self.hazards.has_effect:
            return False
        return saved is None or saved.restore_data()


def _ran_out_of_memory(failure: BaseException) -> bool:
    return isinstance(failure, (MemoryError, torch.OutOfMemoryError)) or "can't allocate memory" in str(
        failure
    )
