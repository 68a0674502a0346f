"""Runs a compiled graph. If it fails, what it did is taken back, so that Python can fail in its place."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from graphlift.compat import autograd, compilers, names
from graphlift.tensors import generators
from graphlift.tensors.graph import Graph
from graphlift.tensors.histories import Histories, Lineage, Start
from graphlift.tensors.modes import SavedAutocast

SMALL = 1 << 14
"""The most elements of an input that are copied before a graph writes to it."""
COPIED_DTYPES = frozenset(
    [
        torch.float64,
        torch.float32,
        torch.float16,
        torch.bfloat16,
        torch.bool,
        torch.int64,
        torch.int32,
        torch.int16,
        torch.int8,
        torch.uint8,
    ]
)
"""Those that a multiplication by one copies exactly."""


def float_tensor(value: float) -> torch.Tensor:
    return torch.scalar_tensor(value, dtype=torch.float64, device="cpu")


class Hazards(NamedTuple):
    """What a graph does besides computing its outputs."""

    copied: tuple[int, ...]
    """The inputs that it writes to, and that a copy would restore."""
    watched: tuple[int, ...]
    """The other inputs that it writes to."""
    random_devices: tuple[torch.device, ...]
    switches_modes: bool
    has_effect: bool
    lineage: Lineage | None
    """Given if a compiler makes the history of its outputs."""

    @property
    def needs_saving(self) -> bool:
        return bool(self.copied or self.watched or self.random_devices or self.switches_modes)


class _Saved:
    """The state that a graph is about to change."""

    __slots__ = ("autocast", "copies", "generators", "grad", "small", "versions")

    def __init__(self, hazards: Hazards, casts: bool, inputs: Sequence[Any]) -> None:
        self.grad = torch.is_grad_enabled()
        self.autocast = SavedAutocast() if casts else None
        self.generators = generators.states_of(hazards.random_devices)
        self.versions = [(each, _state(each)) for each in map(inputs.__getitem__, hazards.watched)]
        self.small: list[torch.Tensor] = [inputs[position] for position in hazards.copied]
        self.copies: Sequence[torch.Tensor] = ()
        if self.small:
            with torch.no_grad():
                self.copies = names.scale_each(self.small, True)  # One call that copies them all.

    def restore_modes(self) -> None:
        if self.autocast is not None:
            self.autocast.restore()
        names.set_grad_enabled(self.grad)

    def restore_data(self) -> bool:
        """Whether everything is now as it was."""
        if any(state is None or state != _state(tensor) for tensor, state in self.versions):
            return False
        for tensor, copy in zip(self.small, self.copies, strict=True):
            with torch.inference_mode(tensor.is_inference()):
                tensor.data.copy_(copy)
        generators.restore(self.generators)
        return True


def _state(tensor: torch.Tensor) -> object:
    """What any write would change; None for an inference tensor, which keeps no count."""
    return None if tensor.is_inference() else (compilers.write_count(tensor), tensor.requires_grad)


class _NeverStarted(Exception):
    """Holds the error of a backend that gave nothing to run."""


class Runner:
    def __init__(self, graph: Graph, hazards: Hazards, blame_backend: Callable[[Exception], None]) -> None:
        self.graph, self.hazards, self._blame_backend = graph, hazards, blame_backend
        self._casts = any(node.target is names.enter_autocast for node in graph.nodes)
        self.run: Callable[..., Any]
        self.is_compiled = False
        self._histories = hazards.lineage and Histories(graph, hazards.lineage)

    def run_as_is(self) -> None:
        self.run, self.is_compiled = self.graph.to_fx().forward, False

    def fail_with(self, error: Exception) -> None:
        """The backend could not compile the graph. It is blamed once the graph has run without it."""

        def run(*inputs: Any) -> Any:
            raise _NeverStarted(error)

        self.run, self.is_compiled = run, True

    def amend(self, inputs: Sequence[Any], outputs: Sequence[Any], saved: _Saved | None) -> None:
        """Give the outputs of a compiled graph the histories that eager's would have."""
        if self.is_compiled and self._histories:
            hazards = self.hazards
            start = Start({}, [])
            if saved is not None:
                start = Start(dict(zip(hazards.copied, saved.copies, strict=True)), saved.generators)
            is_lost = hazards.watched or (saved and any(each.requires_grad for each in saved.small))
            self._histories.amend(inputs, outputs, None if is_lost or hazards.has_effect else start)

    def save(self, inputs: Sequence[Any]) -> _Saved:
        return _Saved(self.hazards, self._casts, inputs)

    def recover(self, failure: BaseException, inputs: Sequence[Any], saved: _Saved | None) -> Any:
        """The outputs, if it was the backend that failed; None if the segment is to run again natively."""
        if type(failure) is _NeverStarted:
            failure = failure.args[0]
        elif not self._take_back(failure, saved):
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
        try:
            self._blame_backend(failure)  # type: ignore[arg-type]
        except Exception as error:
            self._take_back(error, saved)
            raise error from error.__cause__
        self.run_as_is()
        return outputs

    def _take_back(self, failure: BaseException, saved: _Saved | None) -> bool:
        traceback.clear_frames(failure.__traceback__)  # A region of inference mode ends with its frame.
        if saved is not None:
            saved.restore_modes()
        if not isinstance(failure, Exception) or _ran_out_of_memory(failure) or self.hazards.has_effect:
            return False
        return not autograd.ends_recomputation(failure) and (saved is None or saved.restore_data())


def _ran_out_of_memory(failure: BaseException) -> bool:
    return isinstance(failure, (MemoryError, torch.OutOfMemoryError)) or "can't allocate memory" in str(
        failure
    )
