"""Compiles pieces. Importing this module imports AOTAutograd, so only a process that compiles does."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence

from torch import fx

from graphlift.backends.kernels.artifacts import Batch, Built, InProcess, Order, Refusal
from graphlift.backends.lowering.lowered import Lowered, Rewrites, lowering_alone
from graphlift.compat import lowering
from graphlift.ir.pieces import Piece

_log = logging.getLogger("graphlift.backend")


def lower_each(orders: Sequence[Order], rewrites: Rewrites) -> Iterator[tuple[Piece, Lowered | Refusal]]:
    for piece, hints in orders:
        try:
            yield piece, Lowered(piece, hints, rewrites)
        except Exception as error:
            _log.debug("a piece cannot be lowered", exc_info=True)
            yield (
                piece,
                Refusal(f"a part cannot be traced: {type(error).__name__}: {error}".partition("\n")[0][:200]),
            )


def as_it_is(module: fx.GraphModule) -> InProcess:
    return InProcess(lowering.boxed(module))


def build_with_eager_kernels(orders: Sequence[Order]) -> Batch:
    results: list[Built | Refusal] = []
    with lowering_alone():
        for _, lowered in lower_each(orders, Rewrites()):
            if isinstance(lowered, Lowered):
                backwards = [as_it_is(each) if each else None for each in lowered.backwards]
                results.append(Built(lowered.wiring(), as_it_is(lowered.forward), backwards))
            else:
                results.append(lowered)
    return Batch(results, {})
