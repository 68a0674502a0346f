"""Shape rules that torch lacks, for operations whose results have sizes that depend on data."""

from collections.abc import Callable
from typing import Any

import torch


def _new_size(fake: Any) -> Any:
    size = fake.fake_mode.shape_env.create_unbacked_symint()
    torch._check(size >= 0)
    return size


def _one_hot(tensor: torch.Tensor, num_classes: Any = -1) -> torch.Tensor:
    return tensor.new_empty((*tensor.shape, _new_size(tensor)))


FOR_DATA: dict[Any, Callable[..., Any]] = {torch.nn.functional.one_hot: _one_hot}
"""Each is called on fake tensors in place of the operation, whose node runs its own kernel."""
