"""The writes of one trace to its inputs, and how a failure after them can be taken back.

A graph is wholly recoverable or not at all. One that is not may hold only operations whose failure would go
straight to the caller in plain Python too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from graphlift.compat import facts
from graphlift.ir.job import Recovery
from graphlift.tracing.breaks import FAILURE_ORDER
from graphlift.tracing.modes import Modes
from graphlift.tracing.tensor import Storage, Tensor
from graphlift_interpreter.extend import FrameTracer
from graphlift_sources import Source
from graphlift_variables import Unsupported

SMALL = 1 << 14
"""The most elements of an input that are always copied, if an operation can fail after a write to it."""
LARGE = 1 << 20
"""The most that are copied to spare a graph break. An input that is written whole is copied at any size."""
_COPIED_DTYPES = frozenset(
    {torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.bool}
    | {torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8}
)
"""Those that a multiplication by one copies exactly."""


_PARTIAL = ("setitem", *facts.INDEXES)


@dataclass
class _Written:
    owner: Tensor
    keeps_form: bool = True
    """Whether its metadata and its history are as they were."""
    is_repeatable: bool = True
    is_whole: bool = False
    protection: str = "watched"
    """The field of `Recovery` that lists it."""


class Writes:
    def __init__(self, tracer: FrameTracer, modes: Modes) -> None:
        self._tracer, self._modes = tracer, modes
        self.storages: list[Storage] = []
        """One for each write, in order."""
        self.inputs: dict[Source, _Written] = {}
        self.random_devices: set[torch.device] = set()
        self.generators: list[Source] = []
        self.given_grad: list[Source] = []
        self.acts_outside = self.need_apart = False
        self._unprotected: dict[Source, _Written] = {}
        self._is_recoverable, self._must_recover = True, False

    def note(self, tensor: Tensor, owner: Tensor | None, *, keeps_form: bool, name: str) -> None:
        """`owner` is the input whose memory `tensor` shares, and `name` the operation that writes."""
        storage = tensor.storage
        self.storages.append(storage)
        if owner is None or owner.source is None:
            return
        if name == "requires_grad_" and tensor is owner and not tensor.meta.requires_grad:
            self.given_grad.append(owner.source)
            return
        written = self._unprotected[owner.source] = self.inputs.setdefault(owner.source, _Written(owner))
        written.keeps_form &= keeps_form
        written.is_repeatable &= keeps_form and name in facts.OVERWRITE and not storage.was_read
        written.is_whole |= tensor is owner and not name.strip("_").startswith(_PARTIAL)

    def touch(self, storage: Storage, since: int) -> bool:
        """Whether a write after the first `since` may have changed `storage`. Two inputs may share memory."""
        return any(each is storage or (each.owner and storage.owner) for each in self.storages[since:])

    def before_failure(self, name: str, *, must_recover: bool = False) -> None:
        """An operation can fail here, after the writes so far. If its error is ours, it `must_recover`."""
        self._must_recover |= (
            must_recover or self._modes.are_switched() or self._tracer.could_notice_failure()
        )
        self._is_recoverable &= not self.acts_outside
        for source, written in list(self._unprotected.items()):
            protection = self._protection(written)
            if protection is None:
                self._is_recoverable = False
            else:
                written.protection = protection
                del self._unprotected[source]
        if self._must_recover and not self._is_recoverable:
            raise Unsupported(FAILURE_ORDER, f"{name} can fail after work that cannot be taken back")

    def _protection(self, written: _Written) -> str | None:
        meta = written.owner.meta
        size = math.prod(meta.sizes) if meta.is_static else math.inf
        can_copy = written.keeps_form and meta.dtype in _COPIED_DTYPES and not meta.may_overlap_itself
        can_copy = can_copy and meta.wrapping is None
        if can_copy and size <= SMALL:
            return "copied"
        if written.is_repeatable:
            return "rewritten"
        is_worth_it = written.is_whole or size <= LARGE
        return "copied" if can_copy and self._must_recover and is_worth_it else None

    def recovery(self, origins: Sequence[Any]) -> Recovery:
        places: dict[str, list[int]] = {"copied": [], "rewritten": [], "watched": []}
        for position, origin in enumerate(origins if self.inputs else ()):
            if isinstance(origin, Source) and origin in self.inputs:
                places[self.inputs[origin].protection if self._is_recoverable else "watched"].append(position)
        copied, rewritten, watched = map(tuple, places.values())
        devices = tuple(sorted(self.random_devices, key=str))
        drawn, given_grad = (
            tuple([at for at, each in enumerate(origins if sources else ()) if each in sources])
            for sources in (self.generators, self.given_grad)
        )
        # A second run would read what the first wrote, through the other input.
        needs_apart = self.need_apart or (self._must_recover and bool(rewritten))
        can_recover = self._is_recoverable
        return Recovery(copied, rewritten, watched, devices, can_recover, needs_apart, drawn, given_grad)
