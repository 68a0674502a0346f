"""Warns when a compiled graph uses a weight that has changed since the open `autocast` block cast it.

Eager goes on with the old cast until the outermost block ends. Compiled kernels make their own casts.
"""

from __future__ import annotations

import threading
import warnings
import weakref

import torch

from graphlift.compat import names, overrides

_block = threading.local()


def warn_of_changed_weight() -> None:
    warnings.warn(
        "graphlift: a weight was changed inside an autocast block and then used again. Plain Python would go "
        "on with its old values, and compiled code uses the new. End the block before the change, or pass "
        "cache_enabled=False",
        RuntimeWarning,
        stacklevel=2,
    )


def note_casts(*weights: torch.Tensor) -> None:
    with overrides.DisableAll():
        counts = _counts_in_this_block()
        for weight in weights:
            if weight.is_leaf:
                count = names.write_count(weight)
                if counts.setdefault(id(weight), (count, weight))[0] != count:
                    return warn_of_changed_weight()


def _counts_in_this_block() -> dict[int, tuple[int, torch.Tensor]]:
    """Torch does not tell one block from the next, so they hang on a tensor that only its cache holds."""
    marker = _block.marker() if hasattr(_block, "marker") else None
    if marker is None:
        marker = torch.empty(0, 0, dtype=torch.float32, device="cpu", requires_grad=True)
        with torch.no_grad(), torch.autocast("cpu", cache_enabled=True):
            torch.mm(marker, marker)
        _block.marker = weakref.ref(marker)
    return vars(marker).setdefault("counts", {})  # type: ignore[no-any-return]
