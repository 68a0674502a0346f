"""Grad mode, inference mode and autocast as a trace switches them.

The real modes never change while tracing. A graph enters those that each operation needs and leaves them
before it returns; if the trace ends in other modes than it began in, its switches are replayed afterwards.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from graphlift.compat import autograd, names
from graphlift.tensors.graph import Node
from graphlift.tensors.reasons import FOREIGN_MODE, NESTED_GRAPH
from graphlift_effects import Emitter, Write
from graphlift_guards import Equals, Is
from graphlift_sources import Global, Probe
from graphlift_variables import Tracer, Unsupported, Variable

_DUAL_LEVEL = Global(*autograd.DUAL_LEVEL)


class State(NamedTuple):
    grad: bool
    inference: bool
    autocast: tuple[tuple[str, torch.dtype], ...]
    """The devices that it is on for."""
    caches_casts: bool = True

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self.inference != torch.is_inference_mode_enabled():
                stack.enter_context(torch.inference_mode(self.inference))
            stack.enter_context(torch.set_grad_enabled(self.grad))
            if self.autocast or names.is_any_autocast_enabled():
                stack.callback(SavedAutocast().restore)
                dtypes = dict(self.autocast)
                torch.set_autocast_cache_enabled(False)  # Fakes must not get into the real cache.
                for device in names.AUTOCAST_DEVICES:
                    torch.set_autocast_enabled(device, device in dtypes)
                    torch.set_autocast_dtype(device, dtypes.get(device, torch.get_autocast_dtype(device)))
            yield


class SavedAutocast:
    def __init__(self) -> None:
        torch.autocast_increment_nesting()
        self._depth, self._caches = torch.autocast_decrement_nesting(), torch.is_autocast_cache_enabled()
        self._devices = [
            (device, torch.is_autocast_enabled(device), torch.get_autocast_dtype(device))
            for device in names.AUTOCAST_DEVICES
        ]

    def restore(self) -> None:
        if torch.autocast_increment_nesting() > 1 and not self._depth:
            torch.clear_autocast_cache()
        while torch.autocast_decrement_nesting() > self._depth:
            pass
        torch.set_autocast_cache_enabled(self._caches)
        for device, enabled, dtype in self._devices:
            torch.set_autocast_enabled(device, enabled)
            torch.set_autocast_dtype(device, dtype)


class Modes:
    """The modes of one trace. Each is a getter with its arguments, and is guarded when it is first read."""

    def __init__(self, tracer: Tracer, nodes: list[Node]) -> None:
        self._tracer, self._nodes = tracer, nodes
        self._found: dict[tuple[Any, ...], Any] = {}
        self._changed: dict[tuple[Any, ...], Any] = {}
        self._switches: list[Write] = []
        self.flags_read: dict[str, object] = {}
        self.open_contexts = 0
        self.must_replay = False
        for getter, description in names.FOREIGN_MODES.items():
            if self.read(getter):
                raise Unsupported(FOREIGN_MODE, f"the call is made under {description}")
        tracer.require(Equals(_DUAL_LEVEL, level := _DUAL_LEVEL.get(None)))
        if level != -1:
            raise Unsupported(FOREIGN_MODE, "the call is made under forward-mode differentiation")
        self.settings = tuple([self.read(getter) for getter in names.SETTINGS])
        is_casting = self.read(names.is_any_autocast_enabled)
        self._autocast_devices = set(names.AUTOCAST_DEVICES if is_casting else names.AUTOCAST_UNREPORTED)
        self.entry = self.state = self._in_graph = self._current()
        self._regions: dict[Node, Callable[..., Any]] = {}
        """The open ones, outermost first, each with the function that leaves it."""
        self.switches_in_graph = False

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
        getters = names.SETTINGS_BY_OP.get(name, ())
        if names.HAS_CUDA and (names_device or name in names.DEVICE_MOVES):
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

    def log(self, function: Callable[..., object], *args: Variable) -> None:
        """Note the real call that makes a switch."""
        self._switches.append(Write(function, args))

    def _current(self) -> State:
        devices = [d for d in sorted(self._autocast_devices) if self.read(torch.is_autocast_enabled, d)]
        autocast = tuple([(device, self.read(torch.get_autocast_dtype, device)) for device in devices])
        caches = self.read(torch.is_autocast_cache_enabled) if autocast else True
        return State(
            self.read(torch.is_grad_enabled), self.read(torch.is_inference_mode_enabled), autocast, caches
        )

    def replay(self, out: Emitter) -> None:
        differs = any(self._found[key] != value for key, value in self._changed.items())
        if differs or self.open_contexts or self.must_replay:
            for switch in self._switches:
                switch.replay(out)

    @property
    def switches_inference(self) -> bool:
        """Whether an operation now would be in another inference mode than the one before."""
        return self.state.inference != self._in_graph.inference

    def enter_in_graph(self, *, is_first: bool) -> None:
        """Called before each operation is added. The modes of the first come before any size arithmetic."""
        if self.state != self._in_graph:
            position = 0 if is_first else len(self._nodes)
            self._nodes[position:position] = self._transition(self.state)
            self._in_graph, self.switches_in_graph = self.state, True

    @contextlib.contextmanager
    def nested(self, *, needs_grad: bool) -> Iterator[int]:
        """Gives the position from which the nodes are to be a graph that ends in the modes it began in."""
        outer = self.entry, self._regions, self.state, dict(self._changed), len(self._switches)
        self.assume((torch.is_grad_enabled,), needs_grad or self.state.grad)
        self.entry, self._in_graph, self._regions = self.state, self.state, {}
        yield len(self._nodes)
        if self.state != self.entry:
            raise Unsupported(
                NESTED_GRAPH, "a function that must be a graph of its own leaves a mode switched"
            )
        self.enter_in_graph(is_first=False)
        self.entry, self._regions, self.state, self._changed, count = outer
        self._in_graph = self.state
        del self._switches[count:]

    def leave_in_graph(self) -> list[Node]:
        regions = dict(self._regions)
        nodes = self._transition(self.entry)
        self._regions = regions
        return nodes

    def _transition(self, wanted: State) -> list[Node]:
        entry, nodes = self.entry, []
        grad: bool | None = self._in_graph.grad
        if wanted[1:] != self._in_graph[1:]:
            keeps_inference = wanted.inference == self._in_graph.inference != entry.inference
            while len(self._regions) > keeps_inference:
                region, leave = self._regions.popitem()
                nodes.append(Node(leave, (region,)))
            if wanted.inference != entry.inference and not keeps_inference:
                nodes.append(Node(names.enter_inference_mode, (wanted.inference,)))
                self._regions[nodes[-1]] = names.exit_inference_mode
            before, after = dict(entry.autocast), dict(wanted.autocast)
            for device in sorted(before.keys() | after.keys()) if wanted[2:] != entry[2:] else ():
                settings = device, after.get(device, before.get(device)), device in after, wanted.caches_casts
                nodes.append(Node(names.enter_autocast, settings))
                self._regions[nodes[-1]] = names.exit_autocast
            if wanted.inference != self._in_graph.inference:
                grad = None  # Inference mode sets it, on the way in and on the way out.
        if wanted.grad is not grad:
            nodes.append(Node(names.set_grad_enabled, (wanted.grad,)))
        return nodes
