"""Runs a compiled graph. If it fails, what it did is taken back, so that Python can fail in its place."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphlift.compat import autograd, names
from graphlift.ir.export import to_fx
from graphlift.ir.job import Job
from graphlift.ir.modes import SavedAutocast
from graphlift.runtime import generators
from graphlift.runtime.checks import CheckFailed
from graphlift.runtime.kept_casts import are_as_new, kept_casts
from graphlift.runtime.overlap import Overlap, pick


def float_tensor(value: float) -> torch.Tensor:
    return torch.scalar_tensor(value, dtype=torch.float64, device="cpu")


def needs_saving(job: Job) -> bool:
    graph, recovery = job.graph, job.recovery
    switches = any(node.modes not in (None, graph.modes) for node in graph.nodes)
    return switches or bool(
        recovery.is_possible and (recovery.written or recovery.random_devices or recovery.generators)
    )


class _Saved:
    """The state that a graph is about to change."""

    __slots__ = ("autocast", "copies", "counts", "generators", "own_generators")

    autocast: SavedAutocast | None
    copies: list[Sequence[torch.Tensor]]
    counts: list[int]
    generators: generators.States
    own_generators: Sequence[Callable[[], object]]


class NeverStarted(Exception):
    """Holds the error of a backend that gave nothing to run, or nothing if the inputs are unfit."""


class Runner:
    def __init__(self, job: Job, blame_backend: Callable[[Exception], None]) -> None:
        self.job, self._blame_backend = job, blame_backend
        self.run: Callable[..., Any]
        self.is_compiled = False
        graph, recovery = job.graph, job.recovery
        self._casts = any(node.modes and node.modes[2:] != graph.modes[2:] for node in graph.nodes)
        self._acts_outside = any(node.effects.acts_outside for node in graph.nodes)
        metas: list[Any] = [node.meta for node in graph.inputs]
        alike: dict[object, list[int]] = {}
        for position in recovery.copied:  # One launch copies all the tensors of a dtype and device.
            alike.setdefault((metas[position].dtype, metas[position].device), []).append(position)
        self._copied = [*map(pick, alike.values())]
        counted = [position for position in recovery.watched if not metas[position].inference]
        self._watched, self._is_blind = pick(counted), len(counted) < len(recovery.watched)

    def run_as_is(self) -> None:
        self.use(to_fx(self.job.graph).forward, is_compiled=False)

    def use(self, run: Callable[..., Any], *, is_compiled: bool) -> None:
        self.run, self.is_compiled = run, is_compiled
        if self.job.recovery.needs_apart:
            overlap = Overlap(self.job, self.job.recovery.written)

            def if_apart(*inputs: Any) -> Any:
                if overlap(inputs):
                    raise NeverStarted
                return run(*inputs)

            self.run = if_apart
        if self.job.casts:
            self.run = functools.partial(self._with_casts, self.run)

    def _with_casts(self, run: Callable[..., Any], *inputs: Any) -> Any:
        casts = kept_casts(self.job, inputs)
        if not are_as_new(self.job, inputs, casts):
            raise NeverStarted
        return run(*inputs, *casts)

    def fail_with(self, error: Exception) -> None:
        """The backend could not compile the graph. It is blamed once the graph has run without it."""

        def run(*inputs: Any) -> Any:
            raise NeverStarted(error)

        self.use(run, is_compiled=True)

    def save(self, inputs: Sequence[Any]) -> _Saved:
        saved, devices = _Saved(), self.job.recovery.random_devices
        saved.autocast = SavedAutocast() if self._casts else None
        saved.generators = generators.states_of(devices) if devices else []
        own = self.job.recovery.generators
        saved.own_generators = [generators.rewinder(inputs[position]) for position in own] if own else ()
        saved.counts = [*map(names.write_count, self._watched(inputs))]
        saved.copies = []
        if self._copied:
            names.set_grad_enabled(False)
            try:
                saved.copies = [names.scale_each(group(inputs), True) for group in self._copied]
            finally:
                names.set_grad_enabled(self.job.graph.modes.grad)
        return saved

    def recover(self, failure: BaseException, inputs: Sequence[Any], saved: _Saved | None) -> Any:
        """The outputs, if it was the backend that failed; None if the segment is to run again natively."""
        inputs = (*inputs, *kept_casts(self.job, inputs))
        if type(failure) is NeverStarted:
            if not failure.args:
                return None
            failure = failure.args[0]
        elif not self._take_back(failure, inputs, saved):
            raise failure
        if not self.is_compiled or type(failure) is CheckFailed:
            return None
        plain = to_fx(self.job.graph).forward
        try:
            outputs = plain(*inputs)
        except Exception as error:
            if not self._take_back(error, inputs, saved):
                raise error from None
            return None
        try:
            self._blame_backend(failure)  # type: ignore[arg-type]
        except Exception as error:
            self._take_back(error, inputs, saved)
            raise error from error.__cause__
        self.run_as_is()
        return outputs

    def _take_back(self, failure: BaseException, inputs: Sequence[Any], saved: _Saved | None) -> bool:
        traceback.clear_frames(failure.__traceback__)  # A region of inference mode ends with its frame.
        if saved is not None and saved.autocast is not None:
            saved.autocast.restore()
        names.set_grad_enabled(self.job.graph.modes.grad)
        if not isinstance(failure, Exception) or _ran_out_of_memory(failure):
            return False
        if not self.job.recovery.is_possible or autograd.ends_recomputation(failure):
            return False
        # What cannot be taken back comes after all that was expected to fail.
        is_expected = any(node.effects.is_fallible for node in self.job.graph.nodes)
        if (self._acts_outside or self._is_blind) and not is_expected:
            return False
        if saved is not None and self._has_written(inputs, saved, is_expected=is_expected):
            return False
        if saved is not None and not self._restore(inputs, saved):
            return False
        for position in self.job.recovery.given_grad:
            inputs[position].requires_grad_(False)
        return True

    def _has_written(self, inputs: Sequence[Any], saved: _Saved, *, is_expected: bool) -> bool:
        """To a watched input, whose count of writes says nothing if an earlier one was to its storage."""
        recovery = self.job.recovery
        earlier = {inputs[at].untyped_storage() for at in (*recovery.copied, *recovery.rewritten)}
        return any(
            names.write_count(tensor) != count and not (is_expected and tensor.untyped_storage() in earlier)
            for tensor, count in zip(self._watched(inputs), saved.counts, strict=True)
        )

    def _restore(self, inputs: Sequence[Any], saved: _Saved) -> bool:
        rewritten = self.job.recovery.rewritten
        if rewritten and Overlap(self.job, rewritten)(inputs):
            return False
        for group, copies in zip(self._copied, saved.copies, strict=True):
            for tensor, copy in zip(group(inputs), copies, strict=True):
                with torch.inference_mode(tensor.is_inference()):
                    tensor.data.copy_(copy)
        generators.restore(saved.generators)
        for rewind in saved.own_generators:
            rewind()
        return True


def _ran_out_of_memory(failure: BaseException) -> bool:
    return isinstance(failure, (MemoryError, torch.OutOfMemoryError)) or "can't allocate memory" in str(
        failure
    )
