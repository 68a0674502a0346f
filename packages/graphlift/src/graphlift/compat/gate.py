"""Decides on each call whether a compiled object is simply the plain one, as it is under Dynamo.

One native check stands for "nothing has changed". Python runs only when that fails.
"""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Callable
from typing import Any

import torch

from graphlift.compat.compilers import is_being_traced
from graphlift_guards import Absent, Check, Dispatcher, Equals, Guard, Is
from graphlift_interpreter.extend import Compiled
from graphlift_sources import Constant, Global, Probe

_frames: Any = torch._C._dynamo.eval_frame
_dynamos_hook = _frames.get_eval_frame_callback
_dispatch_modes = torch._C._len_torch_dispatch_stack
_STANCES = "torch._dynamo.eval_frame"


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Dynamo leaves the frames of `function` alone, though not those that it calls."""
    actions = _frames._FrameAction
    _frames.set_code_exec_strategy(
        function.__code__, _frames._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
    )


class Gate:
    """`reset` is called at the first call after `torch.compiler.reset`."""

    def __init__(self, reset: Callable[[], None]) -> None:
        self._reset, self._epoch = reset, None
        self.is_bypassed = Dispatcher(self._look)

    def _look(self, values: object) -> bool:
        if _dynamos_hook() is not None:
            return True
        if _dispatch_modes():  # Reading a size of another tracer's tensor would fix it.
            return is_being_traced()
        modules = Constant(sys.modules)
        guards: list[Guard] = [Is(Probe(_dynamos_hook), None), Equals(Probe(_dispatch_modes), 0)]
        passed: Callable[[], object] = bool
        stances = getattr(sys.modules.get(_STANCES), "__dict__", {})
        if "_stance" in stances:
            if stances["_stance"].stance == "force_eager":
                return True
            guards.append(Equals(Global(stances, "_stance").attribute("stance"), stances["_stance"].stance))
            guards.append(self._same_epoch())
            passed = _generation_counter()
        else:
            guards.append(Absent(modules.entry(_STANCES)))
        self.is_bypassed.clear()
        self.is_bypassed.add(Check(guards), passed)
        return bool(passed())

    def _same_epoch(self) -> Guard:
        """A reset replaces a table of Dynamo's."""
        epoch = _tracker().dynamic_classes
        was_reset = _was_ever_reset() if self._epoch is None else epoch is not self._epoch
        self._epoch = epoch
        if was_reset:
            self._reset()
        return Is(Constant(_tracker()).class_entry("dynamic_classes"), epoch)


def _tracker() -> Any:
    return sys.modules["torch._dynamo.mutation_guard"].GenerationTracker


def _was_ever_reset() -> bool:
    table = getattr(sys.modules.get("torch._higher_order_ops.triton_kernel_wrap"), "kernel_side_table", None)
    return "id_to_kernel" in getattr(table, "__dict__", ())


def _generation_counter() -> Callable[[], object]:
    """Adds one, with no Python frame. CUDA graphs are replayed only once this says that a call has begun."""
    place = itertools.repeat(_tracker()), itertools.repeat("generation")
    return map(setattr, *place, map(operator.add, map(getattr, *place), itertools.repeat(1))).__next__


hide_from_dynamo(Gate._look)
Compiled._torchdynamo_inline = property(lambda self: self.function)  # type: ignore[attr-defined]
