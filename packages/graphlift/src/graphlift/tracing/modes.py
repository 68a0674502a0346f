"""Grad mode, inference mode and autocast as a trace switches them.

The real modes never change while tracing. Each node notes its own, and a graph leaves them as it
found them. If the trace ends in other modes than it began in, its switches are replayed afterwards.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from graphlift.compat import autograd, facts, kernel_flags, names
from graphlift.ir.modes import State, leave_autocast
from graphlift.tracing.breaks import FOREIGN_MODE, NESTED_GRAPH
from graphlift.tracing.casts import Casts
from graphlift_effects import Emitter, Write
from graphlift_guards import Equals, Is
from graphlift_sources import Global, Probe
from graphlift_variables import Tracer, Unsupported, Variable

DUAL_LEVEL = Global(*autograd.DUAL_LEVEL)


class Modes:
    """The modes of one trace. Each is a getter with its arguments, and is guarded when it is first read."""

    def __init__(self, tracer: Tracer, *, runs_as_is: bool) -> None:
        self._tracer = tracer
        self._found: dict[tuple[Any, ...], Any] = {}
        self._changed: dict[tuple[Any, ...], Any] = {}
        self._switches: list[Write] = []
        self.flags_read: dict[str, object] = {}
        self.open_contexts = 0
        self.must_replay = False
        for getter, description in names.FOREIGN_MODES.items():
            if self.read(getter):
                raise Unsupported(FOREIGN_MODE, f"the call is made under {description}")
        tracer.require(Equals(DUAL_LEVEL, level := DUAL_LEVEL.get(None)))
        if level != -1:
            raise Unsupported(FOREIGN_MODE, "the call is made under forward-mode differentiation")
        self.settings = tuple([self.read(getter) for getter in names.SETTINGS])
        is_casting = self.read(names.is_any_autocast_enabled)
        self._autocast_devices = set(names.AUTOCAST_DEVICES if is_casting else names.AUTOCAST_UNREPORTED)
        self.casts = Casts(uses_real_cache=runs_as_is, began_casting=is_casting)
        self.entry = self.state = self._current()

    def read(self, *key: Any) -> Any:
        if key in self._changed:
            return self._changed[key]
        if key not in self._found:
            source = Probe(*key)
            value = self._found[key] = source.get(None)
            self._tracer.require((Equals if type(value) in (int, str, tuple) else Is)(source, value))
        return self._found[key]

    def flags(self, name: str, names_device: bool) -> list[Any]:
        """The settings that only some operations depend on."""
        getters = facts.SETTINGS_BY_OP.get(name, ())
        if names.HAS_CUDA and (names_device or name in facts.DEVICE_MOVES):
            getters = (*getters, names.current_cuda_device)
        for getter in getters:
            self.flags_read[getter.__name__] = self.read(getter)
        return [self.read(getter) for getter in getters]

    def assume(self, key: tuple[Any, ...], value: object) -> None:
        self.read(*key)
        self._changed[key] = value
        if key[0] is torch.is_autocast_enabled:
            self._autocast_devices.add(key[1])
        self.state = self._current()

    def kernel_flags_for(self, name: str) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
        """If the trace has switched flags that the operation heeds: what calls it under them, and those."""
        if name in facts.ATTEND and any(map(self._is_switched, kernel_flags.ATTENTION)):
            return kernel_flags.under_attention_flags, tuple(map(self.read, kernel_flags.ATTENTION))
        if name in facts.USE_CUDNN and self._is_switched(kernel_flags.cudnn_flags):
            return kernel_flags.under_cudnn_flags, self.read(kernel_flags.cudnn_flags)
        return None

    def _is_switched(self, getter: object) -> bool:
        return (getter,) in self._changed and self._changed[getter,] != self._found[getter,]

    def log(self, function: Callable[..., object], *args: Variable) -> None:
        """Note the real call that makes a switch."""
        self._switches.append(Write(function, args))

    def _current(self) -> State:
        devices = [d for d in sorted(self._autocast_devices) if self.read(torch.is_autocast_enabled, d)]
        autocast = tuple([(device, self.read(torch.get_autocast_dtype, device)) for device in devices])
        caches = self.read(torch.is_autocast_cache_enabled) if autocast else True
        grad, inference = self.read(torch.is_grad_enabled), self.read(torch.is_inference_mode_enabled)
        return State(grad, inference, autocast, caches, self.casts.block(is_casting=bool(autocast)))

    def enter_autocast(self) -> None:
        self.open_contexts += 1
        self.casts.enter()
        self.log(torch.autocast_increment_nesting)
        self.state = self._current()

    def leave_autocast(self) -> None:
        self.open_contexts -= 1
        self.must_replay |= self.open_contexts < 0
        is_own = self.casts.leave()  # If so, the graph drops its casts.
        self.log(torch.autocast_decrement_nesting if is_own else leave_autocast)
        self.state = self._current()

    def are_switched(self) -> bool:
        """Whether the real modes, which are those of the entry, would have to be changed by now."""
        differs = any(self._found[key] != value for key, value in self._changed.items())
        return bool(differs or self.open_contexts or self.must_replay)

    def replay(self, out: Emitter) -> None:
        if self.are_switched():
            for switch in self._switches:
                switch.replay(out)

    @contextlib.contextmanager
    def nested(self, *, needs_grad: bool) -> Iterator[State]:
        """Gives the modes of a graph inside the graph, which must end in those."""
        outer = self.state, dict(self._changed), len(self._switches)
        self.assume((torch.is_grad_enabled,), needs_grad or self.state.grad)
        entry = self.state
        yield entry
        if self.state != entry:
            raise Unsupported(
                NESTED_GRAPH, "a function that must be a graph of its own leaves a mode switched"
            )
        self.state, self._changed, count = outer
        del self._switches[count:]
