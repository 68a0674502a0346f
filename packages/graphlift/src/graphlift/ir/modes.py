"""Grad mode, inference mode and autocast, as plain data."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from graphlift.compat import names
from graphlift.compat.autocast import open_blocks


class State(NamedTuple):
    grad: bool
    inference: bool
    autocast: tuple[tuple[str, torch.dtype], ...]
    """The devices that it is on for."""
    caches_casts: bool = True
    block: int = 0
    """Tells apart the outermost `autocast` blocks of a graph that is to use autocast's own cache."""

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


def leave_autocast() -> None:
    if not torch.autocast_decrement_nesting():
        torch.clear_autocast_cache()


class SavedAutocast:
    def __init__(self) -> None:
        self._depth, self._caches = open_blocks(), torch.is_autocast_cache_enabled()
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


class Switches:
    """Makes the calls that take a graph from one state to another, through `call(function, arguments)`."""

    def __init__(self, call: Callable[[Any, tuple[Any, ...]], Any], entry: State) -> None:
        self._call, self._entry, self.present = call, entry, entry
        self._regions: dict[Any, Callable[..., Any]] = {}
        """The open ones, outermost first, each with the function that leaves it."""

    def enter(self, wanted: State, *, keeps_casts: bool = False) -> None:
        """With `keeps_casts`, the block that is left has not ended in the program."""
        entry, present, call = self._entry, self.present, self._call
        grad: bool | None = present.grad
        if wanted[1:] != present[1:]:
            keeps_inference = wanted.inference == present.inference != entry.inference
            while len(self._regions) > keeps_inference:
                region, leave = self._regions.popitem()
                call(leave, (region,))
            if wanted.block != present.block != entry.block:
                call(torch.autocast_decrement_nesting if keeps_casts else leave_autocast, ())
            if present.block != wanted.block != entry.block:
                call(torch.autocast_increment_nesting, ())
            if wanted.inference != entry.inference and not keeps_inference:
                self._regions[call(names.enter_inference_mode, (wanted.inference,))] = (
                    names.exit_inference_mode
                )
            before, after = dict(entry.autocast), dict(wanted.autocast)
            for device in sorted(before.keys() | after.keys()) if wanted[2:4] != entry[2:4] else ():
                settings = device, after.get(device, before.get(device)), device in after, wanted.caches_casts
                self._regions[call(names.enter_autocast, settings)] = names.exit_autocast
            if wanted.inference != present.inference:
                grad = None  # Inference mode sets it, on the way in and on the way out.
        if wanted.grad is not grad:
            call(names.set_grad_enabled, (wanted.grad,))
        self.present = wanted
