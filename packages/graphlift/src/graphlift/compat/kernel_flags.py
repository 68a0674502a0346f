"""The flags that choose the kernels of attention and of cuDNN, and calls that are made under other ones."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.attention

from graphlift.compat import targets

_C: Any = torch._C
_KINDS = ("flash", "math", "mem_efficient", "cudnn", "overrideable")
ATTENTION = {getattr(_C, f"_get_{kind}_sdp_enabled"): getattr(_C, f"_set_sdp_use_{kind}") for kind in _KINDS}
"""Each getter, with its setter."""
BACKEND_NAMES: dict[str, str] = torch.nn.attention._backend_names
set_cudnn_flags: Any = torch.backends.cudnn.set_flags
CUDNN_GETTERS = {0: _C._get_cudnn_enabled, 4: _C._get_cudnn_allow_tf32}
"""Those that a trace can read, by their places among cuDNN's flags."""
PRECISION = 5
_COUNT = set_cudnn_flags.__code__.co_argcount


def cudnn_flags() -> tuple[Any, ...]:
    return tuple(set_cudnn_flags(*[None] * _COUNT))


def under_attention_flags(flags: tuple[bool, ...], name: str, /, *args: Any, **kwargs: Any) -> Any:
    before = [get() for get in ATTENTION]
    try:
        for put, value in zip(ATTENTION.values(), flags, strict=True):
            put(value)
        return targets.find(name)(*args, **kwargs)
    finally:
        for put, value in zip(ATTENTION.values(), before, strict=True):
            put(value)


def under_cudnn_flags(flags: tuple[Any, ...], name: str, /, *args: Any, **kwargs: Any) -> Any:
    before = set_cudnn_flags(*flags)
    try:
        return targets.find(name)(*args, **kwargs)
    finally:
        set_cudnn_flags(*before)
