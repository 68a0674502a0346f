"""What a graph calls to launch a Triton kernel of the user's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def launch(kernel: Any, grids: Sequence[tuple[Any, Any]], names: Sequence[str], *values: Any) -> None:
    """`grids` has the grid for each choice of an autotuner, and the last values are the keywords `names`."""

    def grid(chosen: dict[str, Any]) -> Any:
        return next(sizes for choice, sizes in grids if all(chosen[name] == value for name, value in choice))

    count = len(values) - len(names)
    kernel.run(*values[:count], grid=grid, warmup=False, **dict(zip(names, values[count:], strict=True)))
