"""Grad mode, inference mode and autocast, as plain data."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import torch

from graphlift.compat import names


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
